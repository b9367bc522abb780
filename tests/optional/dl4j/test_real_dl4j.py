"""Real DL4J writes archives and their values now, and opens the archives that we tune."""

import os
import subprocess
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import pullback
from bench.nd4j import java
from tests.helpers import dl4j_recordings as recordings
from tests.helpers.paths import DATA, SHARED

NEWEST = Path(__file__).parent
OLDEST, BETA7 = NEWEST / "0.9.1", NEWEST / "1.0.0-beta7"
RECORDED = sorted(path.name for path in zipfile.Path(DATA / "dl4j/recordings.zip").iterdir())


def peer(*arguments, project=NEWEST):
    line = java("Peer" if project == NEWEST else "OldPeer", *arguments, project=project)
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    for project in NEWEST, OLDEST, BETA7:
        peer("write", folder, project=project)
    return folder


def test_the_recordings_have_every_case(cases):
    assert sorted(path.name for path in cases.iterdir()) == RECORDED


@pytest.mark.parametrize("name", RECORDED)
def test_case(name, cases):
    recordings.check_case(cases / name)


@pytest.mark.parametrize("project", [NEWEST, OLDEST], ids=["M2.1", "0.9.1"])
def test_dl4j_restores_tuned_models_gives_our_outputs_and_trains_on(project, cases, tmp_path):
    # M2.1 misreads an old file's convolution over steps, and refuses an old graph without dropout.
    names = [name for name in recordings.TUNINGS if name not in ("old", "head_old_branches")]
    if project == OLDEST:
        names = [name for name in recordings.TUNINGS if "old" in name]
    graphs = {name: recordings.tune(name, cases, tmp_path / name).graph for name in names}
    if project == OLDEST:
        for name in names:  # It reads no arrays in the newer form.
            source = cases / recordings.TUNINGS[name][0] / "x0.bin"
            (tmp_path / name / "x0.bin").write_bytes(source.read_bytes())
    peer("train", *(tmp_path / name for name in names), project=project)
    for name, graph in graphs.items():
        recordings.check_outputs(tmp_path / name, graph)


def test_dl4j_restores_the_tuned_samples(tmp_path):
    shapes = {"080_MLP_1": [3], "080_LSTM_1": [3, 4], "080_CG_LSTM_1": [3, 4], "MLPMoon": [2]}
    shapes |= {"Cnn3dSynthetic": [3, 8, 8, 8], "RnnCsvSequenceClassification2": [1, 4]}
    if not (SHARED / "samples/dl4j").exists():
        pytest.skip("there are no samples")
    for name, shape in shapes.items():
        graph = pullback.load(SHARED / f"samples/dl4j/{name}.zip")
        for weight in graph.parameters:
            pullback.set_value(weight, np.sin(pullback.get_value(weight)) / 2)
        (tmp_path / name).mkdir()
        graph.save(tmp_path / name / "model.zip")
        x = recordings.waves([2, *shape]).astype("f")
        pullback.save_arrays(tmp_path / name / "x0.bin", {"": x})
    peer("run", *(tmp_path / name for name in shapes))
    for name in shapes:
        recordings.check_outputs(tmp_path / name)


def test_nd4j_reads_our_arrays_and_we_read_its_copies(tmp_path):
    names = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
    dtypes = [*names, "float16", ml_dtypes.bfloat16, "float32", "float64"]
    arrays = [(np.arange(24).reshape(2, 3, 4) % 7).astype(dtype) for dtype in dtypes]
    arrays += [np.array(-2.5), np.array([1.5], "f")]
    paths = [tmp_path / f"{i}.bin" for i in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        pullback.save_arrays(path, {"": array})
    peer("copy", *paths)
    for path, array in zip(paths, arrays, strict=True):
        np.testing.assert_array_equal(pullback.load_arrays(path)[""], array, strict=True)
