"""Writes small Keras files without Keras."""

import io
import json
import zipfile
from dataclasses import dataclass, field

import h5py
import numpy as np

import pullback

rng = np.random.default_rng(0)


def reals(*shape):
    return rng.normal(size=shape).astype(np.float32)


@dataclass
class Layer:
    kind: str
    name: str
    settings: dict = field(default_factory=dict)
    weights: list = field(default_factory=list)
    reads: list | None = None  # The names of other layers, in a Functional model.

    def entry(self, version):
        config = {"name": self.name, "trainable": True, **self.settings}
        entry = {"class_name": self.kind, "config": config}
        if self.reads is None:
            return entry
        ports = [[name, 0, 0] for name in self.reads]
        if version >= "3":
            tensors = [
                {"class_name": "__keras_tensor__", "config": {"keras_history": port}}
                for port in ports
            ]
            call = {"args": tensors if len(ports) == 1 else [tensors], "kwargs": {}}
        else:
            call = [[*port, {}] for port in ports]
        return entry | {"name": self.name, "inbound_nodes": [call] if ports else []}


def source(*shape, name="x", dtype="float32", reads=None):
    settings = {"batch_input_shape": [None, *shape], "dtype": dtype}
    return Layer("InputLayer", name, settings, reads=reads)


def dense(name, inputs, units, activation="linear", reads=None, **settings):
    weights = [reals(inputs, units) / inputs**0.5, reals(units) / 10]
    return Layer(
        "Dense", name, {"units": units, "activation": activation, **settings}, weights, reads
    )


def config_of(layers, version, outputs=None):
    """A Sequential model, or with the names of `outputs` a Functional one."""
    config = {"name": "model", "layers": [layer.entry(version) for layer in layers]}
    if outputs is None:
        return {"class_name": "Sequential", "config": config}
    config["input_layers"] = [[each.name, 0, 0] for each in layers if each.kind == "InputLayer"]
    config["output_layers"] = [[name, 0, 0] for name in outputs]
    return {"class_name": "Functional", "config": config}


def write_h5(path, layers, version="2.9.0", outputs=None, loss=None, ending=":0", **storage):
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = version
        if version >= "2":
            file.attrs["backend"] = "tensorflow"
        file.attrs["model_config"] = json.dumps(config_of(layers, version, outputs))
        if loss:
            file.attrs["training_config"] = json.dumps({"loss": loss})
            file["optimizer_weights/moments:0"] = reals(3)
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = np.array([layer.name for layer in layers], "S")
        for layer in layers:
            group = root.create_group(layer.name)
            names = [f"{layer.name}/w{i}{ending}" for i in range(len(layer.weights))]
            group.attrs["weight_names"] = np.array(names, "S")
            for name, weight in zip(names, layer.weights, strict=True):
                group.create_dataset(name, data=weight, **storage)
    return path


def archive_files(layers, version="3.4.0", outputs=None, loss=None):
    config = config_of(layers, version, outputs)
    weights = io.BytesIO()
    with h5py.File(weights, "w") as file:
        if loss:
            config["compile_config"] = {"loss": loss}
            file["optimizer/vars/0"] = reals(3)
        for i, layer in enumerate(layers):
            earlier = sum(each.kind == layer.kind for each in layers[:i])
            group = f"layers/{layer.kind.lower()}{f'_{earlier}' if earlier else ''}/vars"
            for number, weight in enumerate(layer.weights):
                file[f"{group}/{number}"] = weight
    return {
        "metadata.json": json.dumps({"keras_version": version}).encode(),
        "config.json": json.dumps(config).encode(),
        "model.weights.h5": weights.getvalue(),
    }


def write_archive(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def write(path, layers, **options):
    """In the container that the name says; without an extension, as a folder."""
    if path.suffix == ".h5":
        return write_h5(path, layers, **options)
    files = archive_files(layers, **options)
    if path.suffix:
        return write_archive(path, files)
    path.mkdir()
    for name, content in files.items():
        (path / name).write_bytes(content)
    return path


def hdf5_in(path):
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            return h5py.File(io.BytesIO(archive.read("model.weights.h5")))
    return h5py.File(path if path.suffix else path / "model.weights.h5")


def run(graph, *inputs):
    graph = graph if isinstance(graph, pullback.Graph) else pullback.load(graph)
    feeds = dict(zip((each.name for each in graph.inputs), inputs, strict=True))
    results = pullback.Session(graph, threads=1).run(feeds, graph.outputs)
    return results[0] if len(results) == 1 else results
