"""Metadata, checkpoints, data and models that are well-formed, but senseless or too demanding."""

import json
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image
from safetensors import numpy as safetensors
from safetensors import safe_open
from tiny import assert_same_weights, blobs, call, error_of, mlp, result, save_model, weights_of

import pullback

X, Y = blobs(12)


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def remembering(path, **preparation):
    model = onnx.load(path)
    text = json.dumps({"version": 1} | preparation)
    helper.set_model_props(model, {"pullback.preparation": text})
    onnx.save(model, path)
    return path


def passing(shape, element=TensorProto.FLOAT):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    return save_model("m.onnx", nodes, {"x": (element, shape)}, {"y": (element, shape)}, {})


@pytest.mark.parametrize(
    ("preparation", "message"),
    [
        ({"version": 99}, "its version is 99"),
        ({"version": None}, "its version is null"),
        ({"labels": [{"output": 3}]}, "expected a string"),
        ({"features": [{"input": "x", "columns": []}]}, '"x" has no columns'),
        ({"scaling": {"a": {"offset": 1, "scale": 0}}}, '"a" cannot become'),
        ({"scaling": {"a": 3}}, "expected an object"),
        ({"text": {"column": "a", "max_tokens": -5}}, "may have no tokens"),
    ],
)
def test_metadata_that_makes_no_sense(preparation, message):
    Path("t.csv").write_text("a,b,c,d,y\n1,2,3,4,0\n")
    graph = pullback.load(remembering(mlp("m.onnx"), **preparation))
    with pytest.raises(pullback.Error, match=f'm.onnx: the metadata "pullback.prep.*{message}'):
        pullback.load_dataset("t.csv", graph)


def test_the_scaling_of_targets_must_fit_the_output():
    Path("t.csv").write_text("a,b,c,d\n1,2,3,4\n5,6,7,8\n")
    labels = [{"output": "y", "columns": ["p", "q"]}]
    features = [{"input": "x", "columns": list("abcd")}]
    scaling = {"p": {"offset": 1, "scale": 2}}
    remembering(mlp("m.onnx"), features=features, labels=labels, scaling=scaling)
    assert "2 columns does not fit f32[2,3]" in error_of("run", "m.onnx", "-i", "t.csv")


def test_scaling_that_would_give_wrong_numbers():
    Path("t.csv").write_text("a,b\n1e308,0\n-1e308,1\n")
    with pytest.raises(pullback.Error, match='t.csv: the column "a" cannot become'):
        pullback.load_dataset("t.csv", pullback.load(passing(["n", 1])), scale="minmax")
    Path("t.csv").write_text("a,b\n3,0\n")
    Path("s.json").write_text(json.dumps({"a": {"offset": 0, "scale": 2}}))
    graph = pullback.load(passing(["n", 1], TensorProto.INT64))
    with pytest.raises(pullback.Error, match="scaled numbers cannot feed"):
        pullback.load_dataset("t.csv", graph, scale="s.json")


def save_picture(path):
    Path(path).parent.mkdir(parents=True)
    Image.new("RGB", (2, 2), (200, 0, 0)).save(path)


def test_a_recipe_for_pictures_is_checked():
    save_picture("data/cat/a.png")
    recipe = {"size": [2, 2], "range": [0], "mean": [0], "std": [1]}
    path = remembering(
        passing(["n", 3, 2, 2]), pictures=recipe | {"center_crop": False, "bgr": False}
    )
    with pytest.raises(pullback.Error, match="m.onnx: its recipe for pictures: the range"):
        pullback.load_dataset("data", pullback.load(path))


def test_pixels_must_fit_an_input_of_integers():
    save_picture("data/cat/a.png")
    data = pullback.load_dataset("data", pullback.load(passing(["n", 3, 2, 2], TensorProto.INT8)))
    with pytest.raises(pullback.Error, match='200 does not fit the input "x"'):
        data.batch([0])


def test_links_among_pictures_do_not_lead_in_circles():
    save_picture("data/cat/a.png")
    for name in ("again", "and again"):
        Path("data/cat", name).symlink_to(".")
    assert "a second time" in error_of("eval", passing(["n", 3, 2, 2]), "--data", "data")


def test_a_pipe_among_arrays_is_not_waited_for():
    Path("data").mkdir()
    np.save("data/x.npy", X)
    np.save("data/y.npy", Y)
    os.mkfifo("data/z.npy")
    assert result("eval", mlp("m.onnx"), "--data", "data")["examples"] == 12


def test_billions_of_empty_rows_take_no_time():
    Path("empty.idx").write_bytes(struct.pack(">HBB2I", 0, 8, 2, 2**31 - 1, 0))
    assert "holds no numbers" in error_of("run", passing(["n", "m"]), "-i", "empty.idx")
    np.save("x.npy", np.zeros((2**40, 0), "f"))
    run = ["run", "m.onnx", "-i", "x.npy"]
    assert call(*run).stdout.endswith("\n[]\n")
    assert result(*run)["results"][0]["values"] == []
    assert "is no table" in error_of(*run, "-o", "y.csv")


def test_finding_the_parameters_of_long_chains():
    graph = pullback.Graph()
    x, choice = graph.placeholder("x", "float32", [1, 2]), graph.placeholder("c", "bool", [])
    weight = graph.constant(np.ones((2, 1), "f"), "w")
    for _ in range(60):
        weight = pullback.cond(choice, lambda w=weight: w, lambda w=weight: w)
    y = x @ weight
    for _ in range(100_000):
        y = y * 2
    graph.set_outputs([y + graph.constant(np.ones(1, "f"), "b")])
    assert [parameter.name for parameter in graph.parameters] == ["w", "b"]


def fit(graph, epochs):
    trainer = pullback.Trainer(graph, "cross_entropy", pullback.optim.NAdam(), threads=1)
    options = {"checkpoint": "state", "resume": True, "validation": 0.25, "keep_best": True}
    return trainer.fit(({"x": X}, Y), epochs=epochs, **options)


def forge_checkpoint(facts, changes):
    """Changes the one checkpoint, and gives it the checksum that fits. `None` removes an array."""
    [path] = Path("state").iterdir()
    with safe_open(path, "numpy") as file:
        text = json.dumps(json.loads(file.metadata()["pullback.checkpoint"]) | facts)
    arrays = {k: v for k, v in (safetensors.load_file(path) | changes).items() if v is not None}
    total = zlib.crc32(b"".join([text.encode(), *(arrays[k].tobytes() for k in sorted(arrays))]))
    safetensors.save_file(arrays, path, {"pullback.checkpoint": text, "pullback.crc32": str(total)})


@pytest.mark.parametrize(
    ("facts", "changes", "message"),
    [
        ({"version": 3}, {}, "its version is 3"),
        ({"orders": {"0/weight": [0, 10**9]}}, {}, "no order of the axes"),
        ({"orders": {"0/weight": [0]}}, {}, "no order of the axes"),
        ({"orders": {"none": []}}, {}, 'lacks the array "none"'),
        ({"step": -3}, {}, '"step" cannot be -3'),
        ({"best_epoch": 1}, {}, '"best_epoch" cannot be 1'),
        ({"updates": -1}, {}, '"updates" cannot be -1'),
        ({"loss_scale": 0}, {}, '"loss_scale" cannot be 0'),
        ({"epochs": [[1]]}, {}, "4 numbers, not 1"),
        ({"orders": {}}, {"losses": None}, 'lacks the array "losses"'),
        ({}, {"1/weight": np.zeros(1, "f")}, r'weight of "fc0.bias" is f32\[1\], not f32\[8\]'),
        ({}, {"1/weight": np.zeros(8, "u1")}, r'weight of "fc0.bias" is u8\[8\]'),
        ({}, {"1/state1": np.zeros(1, "f")}, r'state1 of "fc0.bias" is f32\[1\]'),
        ({}, {"best/1/weight": np.zeros(1, "f")}, r'weight of "fc0.bias" is f32\[1\]'),
    ],
)
def test_a_checkpoint_that_makes_no_sense_changes_nothing(facts, changes, message):
    fit(pullback.load(mlp("m.onnx")), 1)
    forge_checkpoint(facts, changes)
    graph = pullback.load("m.onnx")
    with pytest.raises(pullback.Error, match=f"state/checkpoint-.*{message}"):
        fit(graph, 2)
    assert_same_weights(weights_of(graph), weights_of(pullback.load("m.onnx")), 0)


def test_a_checkpoint_may_count_any_number_of_updates():
    fit(pullback.load(mlp("m.onnx")), 1)
    forge_checkpoint({"updates": 2**50}, {})
    assert fit(pullback.load("m.onnx"), 2).resumed_steps == 1


def test_a_checkpoint_is_not_written_through_a_link():
    Path("state").mkdir()
    Path("private").write_text("mine")
    Path("state/checkpoint-000001-0000000000.safetensors").symlink_to("../private")
    fit(pullback.load(mlp("m.onnx")), 1)
    assert Path("private").read_text() == "mine"
