"""A small model of each format, and ways to tell whether files and models have changed."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
from paths import ROOT
from tiny import mlp

import pullback

TENSORFLOW = ROOT / "tests/data/tensorflow"
#: The extension of each kind of model.
KINDS = {
    "onnx": ".onnx",
    "external": ".onnx",
    "graphdef": ".pb",
    "metagraph": ".meta",
    "saved_v1": "",
    "saved_v2": "",
    "samediff": ".fb",
}


def make(kind, stem):
    """Writes the model, with all of its files, and returns its path."""
    path = Path(f"{stem}{KINDS[kind]}")
    if kind == "onnx":
        mlp(path)
    elif kind == "external":
        data = {"save_as_external_data": True, "location": f"{path.name}.data"}
        onnx.save(onnx.load(mlp(path, (4, 80, 3))), path, size_threshold=256, **data)
    elif kind == "metagraph":
        for file in TENSORFLOW.glob("trained.*"):
            shutil.copy(file, f"{stem}{file.suffix}")
    elif kind.startswith("saved"):
        shutil.copytree(TENSORFLOW / kind, path)
    else:
        shutil.copy(
            TENSORFLOW / ("frozen_keras.pb" if kind == "graphdef" else "../nd4j/mlp.fb"), path
        )
    return path


def retrained(path, seed):
    """The graph, with weights that follow from `seed`."""
    graph, rng = pullback.load(path), np.random.default_rng(seed)
    for weight in graph.parameters:
        pullback.set_value(weight, rng.random(weight.shape, np.float32))
    return graph


def describe(graph, classes, scratch):
    """Makes a graph remember the names of classes."""
    arrays = {x.name: np.zeros([1, *x.shape[1:]], x.dtype) for x in graph.inputs}
    np.savez(scratch / "described.npz", **arrays, target=[0])
    data = pullback.load_dataset(scratch / "described.npz", graph, labels="target", classes=classes)
    data.describe_in(graph)
    return graph


def identity(graph, scratch):
    """A graph's weights, and the classes that it remembers."""
    values = pullback.Session(graph, threads=1).run({}, graph.parameters)
    arrays = {x.name: np.zeros([1, *x.shape[1:]], x.dtype) for x in graph.inputs}
    np.savez(scratch / "probe.npz", **arrays, target=[0])
    classes = pullback.load_dataset(scratch / "probe.npz", graph, labels="target").classes
    return sorted(value.tobytes() for value in values), classes


def save_quietly(graph, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return graph.save(path)


def contents(folder="."):
    """The bytes and the mode of each file below a folder, and where each link leads."""
    return {
        path: path.readlink() if path.is_symlink() else (path.read_bytes(), path.stat().st_mode)
        for path in Path(folder).rglob("*")
        if path.is_symlink() or not path.is_dir()
    }
