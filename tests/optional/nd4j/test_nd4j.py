"""Real ND4J writes graphs and their values now, and opens the files that we tune."""

import os
import shutil
import subprocess

import pytest

import pullback
from bench.nd4j import java
from tests.helpers import nd4j_recordings as recordings

# Some of ND4J's ops write a little past their buffers. With pages of its own for each allocation,
# that does no harm.
PADDED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "0", "MALLOC_MMAP_MAX_": "10000000"}


def peer(*arguments):
    environment = os.environ | PADDED_MEMORY | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(java("Peer", *arguments), env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    done = peer("write", folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize("name", recordings.MODELS)
def test_model(name, written):
    recordings.check_model(written / f"{name}.fb")


@pytest.mark.parametrize("name", recordings.NAMESPACES)
def test_namespace(name, written):
    recordings.check_namespace(written / f"{name}.fb")


def test_kinks(written):
    recordings.check_kinks(written / "kinks.fb")


def test_random_namespace(written):
    recordings.check_draws(written / "random.fb")


def test_nd4j_opens_tuned_models_and_gives_our_values(written, tmp_path):
    paths = [tmp_path / f"{name}.fb" for name in ("mlp", "cnn", "lstm")]
    losses = [recordings.tune(written / path.name, path) for path in paths]
    done = peer("run", *paths)
    assert done.returncode == 0, done.stderr
    for path, ours in zip(paths, losses, strict=True):
        recordings.check_model(path)
        assert recordings.recording_of(path)["loss"] < 0.9 * ours[0]


def test_nd4j_opens_a_model_with_metadata_and_a_folded_scaling(written, tmp_path):
    source, tuned = written / "mlp.fb", tmp_path / "mlp.fb"
    batch = recordings.batch_of(source)
    table = {f"c{i}": column for i, column in enumerate(batch["input"].T)}
    table["kind"] = batch["label"].argmax(1)
    result = pullback.fine_tune(pullback.load(source), table, scale="minmax", lr=0.02, epochs=20)
    result.save(tuned)
    assert pullback.summary(pullback.load(tuned))["scaling"]["in_weights"]
    done = peer("run", tuned)
    assert done.returncode == 0, done.stderr
    recordings.check_model(tuned)
    assert recordings.recording_of(tuned)["loss"] == pytest.approx(result.after["loss"], 1e-4)


def test_nd4j_cannot_run_the_other_models_from_its_own_files(written, tmp_path):
    assert "LSTMLayer.configureWithSameDiff" in peer("run", written / "lstm_layer.fb").stderr
    loop = shutil.copyfile(written / "loop.fb", tmp_path / "loop.fb")
    assert peer("run", loop).returncode == 0
    assert "output" not in recordings.recording_of(loop)
