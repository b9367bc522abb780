"""What users have stored opens in every later release.

Each folder of tests/data/stored holds what one release wrote, and never changes. When a format gets
a new version, add a folder: `python test_stored.py FOLDER`, with tests/helpers on PYTHONPATH.
"""

import contextlib
import csv
import json
import math
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import keras_files
import numpy as np
import onnx
import pandas as pd
import picture_tables
import pytest
import sounds
import tflite_models
from language_models import causal_model
from model_files import TENSORFLOW, describe
from paths import DATA, ROOT
from text_models import transformer, write_columns
from tiny import assert_same_weights, blobs, call, mlp, result, save_model, weights_in

import pullback

MODELS = (".onnx", ".tflite", ".keras", ".h5", ".zip")
X, LABELS = blobs(24)
MATRIX = np.array([[4.0, 1.0], [1.0, 3.0]])
TRAIN = ["train", "start.onnx", "--data", "table.csv", "--scale", "standard", "--seed", 1]
TRAIN += ["--lr", 0.05, "--batch-size", 5, "--checkpoint", "state", "--resume"]


def write(folder):
    folder.mkdir()
    mlp(folder / "start.onnx")
    rows = [",".join([*map(str, x), "uvw"[label]]) for x, label in zip(X, LABELS, strict=True)]
    (folder / "table.csv").write_text("\n".join(["a,b,c,d,kind", *rows, ""]))
    call(*TRAIN, "--epochs", 4, "--keep-checkpoints", 0, "-o", "tuned.onnx", cwd=folder)
    for later in sorted(folder.glob("state/*"))[2:]:
        later.unlink()
    call("run", "tuned.onnx", "-i", "table.csv", "-o", "predicted.csv", cwd=folder)
    graph = pullback.Graph()
    a = graph.placeholder("a", "float64", [2, 2])
    outputs = {"factor": pullback.linalg.cholesky(a), "lgamma": pullback.lgamma(a)}
    graph.export_onnx(folder / "own_ops.onnx", outputs)
    with tempfile.TemporaryDirectory() as scratch:
        source = pullback.load(TENSORFLOW / "saved_v1")
        describe(source, ["u", "v"], Path(scratch)).save(folder / "saved_model")
    write_with_companions(folder / "companions.onnx")
    call("train", TENSORFLOW.parent / "nd4j/mlp.fb", *TRAIN[2:12], "-o", "tuned.fb", cwd=folder)
    call("run", "tuned.fb", "-i", "table.csv", "-o", "predicted_by_samediff.csv", cwd=folder)
    write_jobs(folder / "jobs")


def write_jobs(folder):
    """For each kind of data: a tuned model, a table, and what `run` printed for it."""
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for i in (1, 2):
            sounds.write_wav(f"{i}.wav", sounds.tone(900 * i, 0.05))
            picture_tables.write_picture(f"{i}.png", np.full((8, 16, 3), 99 * i))

        def tune(name, model, flags, **columns):
            tuned = folder / f"{name}{Path(model).suffix}"
            table = write_columns(f"{name}.jsonl", **columns)
            flags += " --lr 0.03 --epochs 60"
            call("train", model, "--data", table, *flags.split(), "-o", tuned)
            call("run", tuned, "-i", table, "-o", folder / f"{name}.csv")
            shutil.copy(table, folder)

        states = transformer("last_hidden_state")
        tune("pairs", states, "--text a --text b", a=["ax", "by"], b=["the cz", "of dw"])
        tune(
            "tags",
            states,
            "--new-head",
            tokens=[["ax", "the"], ["by"]],
            tags=[["B-A", "O"], ["B-B"]],
        )
        tune("answers", causal_model(), "", prompt=["a", "b"], answer=["x", "y"])
        mlp("mlp.onnx")
        columns = {"port": ["C", "Q", "C"], "age": [1, None, 3], "alone": ["Yes", "No", "No"]}
        tune("columns", "mlp.onnx", "--one-hot port --missing mean", **columns, label=[*"uvw"])
        tune("sound", sounds.wav2vec2(), "--audio file", file=["1.wav", "2.wav"], text=["a", "b"])
        reader = picture_tables.reader(character="a\nb\nc")
        tune("lines", reader, "--image file", file=["1.png", "2.png"], text=["ab", "c"])
        for model in other_formats():
            columns = {name: X[:6, i].tolist() for i, name in enumerate("abcd")}
            tune(
                model.suffix[1:], model, "--scale standard --new-head", **columns, kind=[*"uvwuvw"]
            )
        tflite_models.written("points.tflite", tflite_models.cnn("points", 15))
        points = {f"{axis}{i}": [1 + i, 2] for i in range(5) for axis in "xyz"}
        tune("depths", "points.tflite", "--image file", file=["1.png", "2.png"], **points)
        for path in Path().glob("[12].*"):
            shutil.copy(path, folder)


def other_formats():
    """Models of four features, in the current folder."""
    yield Path(tflite_models.written("m.tflite", tflite_models.mlp()))
    for name, version in (("m.keras", "3.4.0"), ("m.h5", "2.9.0")):
        layers = [
            keras_files.source(4),
            keras_files.dense("a", 4, 6, "tanh"),
            keras_files.dense("b", 6, 2),
        ]
        yield keras_files.write(Path(name), layers, version=version)
    with zipfile.ZipFile(DATA / "dl4j/recordings.zip") as recordings:
        yield Path(recordings.extract("model_regressor/model.zip"))


def write_with_companions(path):
    nodes = [onnx.helper.make_node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)]
    pictures = {"size": {"shortest_edge": 20}, "crop_size": 16, "resample": 3, "image_mean": 0.5}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps({"id2label": dict(enumerate("rgb"))}))
        Path(scratch, "preprocessor_config.json").write_text(json.dumps(pictures))
        shapes = {"x": ["n", 3, "h", "w"]}, {"y": ["n", 3]}
        pullback.load(save_model(Path(scratch, "m.onnx"), nodes, *shapes, {})).save(path)


@pytest.fixture(params=sorted(ROOT.glob("tests/data/stored/*")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def test_a_checkpoint_resumes(stored):
    assert "resum" in call(*TRAIN, "--epochs", 4, "-o", "resumed.onnx").stderr
    expected = weights_in("tuned.onnx")
    resumed = weights_in("resumed.onnx")
    assert_same_weights({name: resumed[name] for name in expected}, expected, 1e-4)
    assert_predicts_as_stored("resumed.onnx")


def test_a_tuned_model_remembers_its_columns_scaling_and_classes(stored):
    assert_predicts_as_stored("tuned.onnx")


def test_further_training_puts_a_stored_scaling_into_the_model(stored):
    call("train", "tuned.onnx", "--data", "table.csv", "--lr", 0, "--epochs", 1, "-o", "again.onnx")
    assert_predicts_as_stored("again.onnx")
    [scores] = pullback.Session(pullback.load("again.onnx")).run({"x": X})
    expected = np.loadtxt("predicted.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3))
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def assert_predicts_as_stored(model, predicted="predicted.csv"):
    now = call("run", model, "-i", "table.csv").stdout
    actual, expected = (
        np.array([*csv.reader(text.splitlines())]) for text in (now, Path(predicted).read_text())
    )
    assert actual[0].tolist() == expected[0].tolist() == ["kind", "u", "v", "w"]
    assert actual[:, 0].tolist() == expected[:, 0].tolist()
    np.testing.assert_allclose(np.float32(actual[1:, 1:]), np.float32(expected[1:, 1:]), atol=1e-4)


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/data/stored/*/tuned.fb")))
def test_a_samediff_file_remembers_its_columns_and_the_scaling_in_its_weights(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    assert_predicts_as_stored(path, "predicted_by_samediff.csv")
    assert result("inspect", path)["scaling"]["in_weights"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/data/stored/*/saved_model")))
def test_a_savedmodel_remembers_its_classes(path):
    assert result("inspect", path)["preparation"]["labels"][0]["classes"] == ["u", "v"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/data/stored/*/companions.onnx")))
def test_a_model_remembers_what_its_companions_said(path):
    summary = result("inspect", path)
    assert summary["classes"]["names"] == ["r", "g", "b"]
    assert summary["pictures"]["recipe"] == (
        "16x16 by centre crop from a shortest edge of 20 (bicubic); "
        "pixels from 0 to 1, minus 0.5, divided by 0.5"
    )


@pytest.mark.parametrize(
    "model",
    sorted(path for path in ROOT.glob("tests/data/stored/*/jobs/*") if path.suffix in MODELS),
    ids=lambda path: f"{path.parts[-3]}-{path.stem}",
)
def test_a_model_remembers_its_job(model, tmp_path):
    [table] = [path for end in (".jsonl", ".tsv") if (path := model.with_suffix(end)).exists()]
    call("run", model, "-i", table, "-o", tmp_path / "now.csv")
    now, then = pd.read_csv(tmp_path / "now.csv"), pd.read_csv(model.with_suffix(".csv"))
    pd.testing.assert_frame_equal(now, then, atol=1e-4)


def test_ops_of_our_own_domain_run(stored):
    assert "ai.pullback" in [opset.domain for opset in onnx.load("own_ops.onnx").opset_import]
    factor, lgamma = pullback.Session(pullback.load("own_ops.onnx")).run({"a": MATRIX})
    np.testing.assert_allclose(factor, np.linalg.cholesky(MATRIX), atol=1e-12)
    np.testing.assert_allclose(lgamma, np.vectorize(math.lgamma)(MATRIX), atol=1e-12)


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
