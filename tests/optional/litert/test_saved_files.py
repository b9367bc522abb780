"""Stock LiteRT opens what Pullback saves, and gives Pullback's outputs."""

import csv
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from packaged_models import unpacked
from paths import ROOT
from picture_tables import write_table
from PIL import Image
from tflite_files import TfliteReader, unzipped, zipped
from tflite_levels import NETWORKS, Levels, patterns
from tflite_models import COLOURS, described_cnn, mlp, normal, write_colours, written
from tiny import blobs

import pullback

X, LABELS = blobs()
QUICK = {"epochs": 3, "lr": 0.03, "threads": 1, "out": "tuned.tflite"}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mediapipe_model(name):
    return next(unpacked("mediapipe==0.10.14", ".tflite").rglob(f"{name}.tflite"))


def runner(path):
    """With LiteRT's default delegate, as an app has it."""
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()

    def run(x):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]

    return run


def assert_agrees(graph, path, x):
    ours = pullback.Session(graph, threads=1).run({graph.inputs[0]: x}, graph.outputs)
    for got, want in zip(runner(path)(x), ours, strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, atol=2e-4 * np.abs(want).max())


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("storage", ["float32", "float16", "sparse", "sparse float16"])
def test_a_tuned_and_scaled_model(storage, outside):
    model = mlp(storage, outputs=1, softmax=False).to_bytes(outside=outside)
    rows = [dict(zip("abcdy", (*(100 * x), 500 + 70 * x[0]), strict=True)) for x in X]
    graph = pullback.load(written("model.tflite", model))
    result = pullback.fine_tune(graph, write_table("table.csv", rows), scale="standard", **QUICK)
    assert_agrees(result.graph, "tuned.tflite", 100 * X[:1])
    by_signature = Interpreter("tuned.tflite").get_signature_runner()(x=100 * X)["y"]
    [want] = pullback.Session(result.graph).run({"x": 100 * X}, ["y"])
    np.testing.assert_allclose(by_signature, want, rtol=1e-4)


@pytest.mark.parametrize("ending", ["dense", "convolution", "features"])
def test_a_new_head(ending):
    graph = pullback.load(written("model.tflite", described_cnn(ending)))
    result = pullback.fine_tune(graph, write_colours(), new_head=True, **QUICK)
    assert_agrees(result.graph, "tuned.tflite", normal(0, 1, 8, 8, 3))


@pytest.mark.parametrize(
    "name", ["face_detection_full_range_sparse", "face_landmark", "palm_detection_full"]
)
def test_new_weights_in_a_published_model(name):
    graph = pullback.load(mediapipe_model(name))
    for weight in graph.parameters:
        pullback.set_value(weight, pullback.get_value(weight) * 0.99)
    graph.save("saved.tflite")
    assert_agrees(graph, "saved.tflite", normal(0, *graph.inputs[0].shape))
    before, after = mediapipe_model(name).read_bytes(), Path("saved.tflite").read_bytes()
    assert TfliteReader(after).metadata() == TfliteReader(before).metadata()
    assert unzipped(after) == unzipped(before)
    assert len(after) < 1.05 * len(before)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_a_quantised_new_head(dtype):
    model = Levels(dtype)
    graph = pullback.load(model.save(Path("model.tflite"), NETWORKS["network"][1](model)))
    result = pullback.fine_tune(graph, patterns(model), new_head=True, **QUICK)
    x = model.feeds()["x0"][:1]
    [got], [want] = runner("tuned.tflite")(x), pullback.Session(result.graph).run({"x0": x})
    # The default delegate rounds otherwise than the reference kernels.
    np.testing.assert_allclose(got.astype(int), want, atol=0.02 * np.iinfo(dtype).max)


def in_mediapipe(task, model, picture):
    package = unpacked("mediapipe==0.10.14", (".so", ".0"))
    script = Path(__file__).with_name("run_mediapipe_task.py")
    return subprocess.check_output([sys.executable, script, package, task, model, picture])


def test_mediapipe_names_the_classes_of_a_new_head():
    graph = pullback.load(written("model.tflite", described_cnn()))
    pullback.fine_tune(graph, write_colours(), new_head=True, **QUICK | {"epochs": 10})
    for colour in COLOURS:
        ranking = in_mediapipe("image_classifier", "tuned.tflite", f"colours/{colour}/0.png")
        assert min(COLOURS, key=lambda name: ranking.index(name.encode())) == colour


def test_mediapipe_opens_a_saved_bundle():
    members = {
        "hand_detector.tflite": mediapipe_model("palm_detection_full").read_bytes(),
        "hand_landmarks_detector.tflite": mediapipe_model("hand_landmark_lite").read_bytes(),
    }
    graph = pullback.load(written("a.task", zipped(members)), signature="hand_landmarks_detector")
    pullback.set_value(graph.parameters[0], pullback.get_value(graph.parameters[0]) / 2)
    graph.save("saved.task")
    assert in_mediapipe("hand_landmarker", "saved.task", f"{write_colours()}/red/0.png") == b""


def distance_in_litert(path):
    """The mean distance from the true points, in the pictures' pixels."""
    run, distances = runner(path), []
    with Path("hands-test.csv").open() as file:
        for name, *cells in list(csv.reader(file))[1:]:
            picture = Image.open(name)
            x = np.float32(picture.resize((224, 224), Image.Resampling.BILINEAR))[None] / 255
            found = run(x)[0].reshape(21, 3)[:, :2] * picture.width / 224
            distances.append(np.linalg.norm(found - np.float32(cells).reshape(21, 2), axis=1))
    return np.mean(distances)


def test_the_hand_landmarks_of_the_manual():
    runpy.run_path(str(ROOT / "examples/hands/prepare.py"))["write_tables"](Path())
    model = mediapipe_model("hand_landmark_lite")
    pullback.fine_tune(pullback.load(model), "hands.csv", out="tuned.tflite")
    assert distance_in_litert("tuned.tflite") < distance_in_litert(model) / 2
