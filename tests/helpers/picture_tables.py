"""Tables that name pictures, and tiny models for them."""

import csv
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from PIL import Image
from tiny import save_model

node = helper.make_node


def write_table(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_picture(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.uint8(pixels))
    picture.save(path, **options)
    return str(path)


def segmenter(weight, bias, *, size=(16, 16), stride=1, last=None, channels_last=False):
    """Scores for each pixel from its own colour: `weight` is [classes, 3]."""
    order = [0, 3, 1, 2] if channels_last else [0, 1, 2, 3]
    nodes = [
        node("Transpose", ["x"], ["t"], perm=order),
        node("AveragePool", ["t"], ["p"], kernel_shape=[stride] * 2, strides=[stride] * 2),
        node("Conv", ["p", "w", "b"], ["c"]),
        node("Transpose", ["c"], ["s"], perm=np.argsort(order).tolist()),
        node(last or "Identity", ["s"], ["y"]),
    ]
    shape = ["n", *size, 3] if channels_last else ["n", 3, *size]
    weights = {"w": np.float32(weight)[..., None, None], "b": np.float32(bias)}
    return save_model("m.onnx", nodes, {"x": shape}, {"y": list("nabc")}, weights)


def classifier(width, size=(16, 16)):
    """Two convolutions, a mean and a dense layer."""
    rng = np.random.default_rng(0)
    nodes = [
        node("Conv", ["x", "k"], ["c"], pads=[1] * 4),
        node("Relu", ["c"], ["r"]),
        node("Conv", ["r", "l"], ["d"], strides=[2, 2]),
        node("Relu", ["d"], ["f"]),
        node("ReduceMean", ["f"], ["m"], axes=[2, 3], keepdims=0),
        node("Gemm", ["m", "w", "b"], ["y"]),
    ]
    shapes = {"k": (8, 3, 3, 3), "l": (8, 8, 2, 2), "w": (8, width), "b": (width,)}
    weights = {name: np.float32(rng.normal(size=shape) / 5) for name, shape in shapes.items()}
    return save_model("m.onnx", nodes, {"x": ["n", 3, *size]}, {"y": ["n", width]}, weights)


INKS = {"a": (255, 0, 0), "b": (0, 255, 0), "c": (0, 0, 255), " ": (255, 255, 255)}


def reader(order="_abc ", *, bgr=False, layout=(0, 2, 1), gain=4, **metadata):
    """A step for every 4 columns, at a height of 8. `order` has the blank as "_"."""
    inks = np.array([INKS.get(letter, (0, 0, 0)) for letter in order]) / 127.5 - 1
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], strides=[8, 4]),
        node("Squeeze", ["c", "axis"], ["s"]),
        node("Transpose", ["s"], ["t"], perm=layout),
        node("Softmax", ["t"], ["y"], axis=layout.index(1)),
    ]
    filters = np.broadcast_to(inks[:, :: -1 if bgr else 1, None, None], (len(order), 3, 8, 4))
    weights = {"w": np.float32(filters * gain / 32), "b": np.float32([x == "_" for x in order])}
    shape = [["n", len(order), "t"][axis] for axis in layout]
    weights["axis"] = np.array([2])
    save_model("m.onnx", nodes, {"x": ["n", 3, 8, "w"]}, {"y": shape}, weights)
    model = onnx.load("m.onnx")
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "m.onnx")
    return "m.onnx"
