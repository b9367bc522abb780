"""Comparisons with the cases that Peer.java in tests/optional/dl4j writes, a folder for each."""

import json
import zipfile

import numpy as np
import onnxruntime

import pullback as pb

# Some of ND4J's activations have constants in float32, whatever their operand.
TOLERANCES = {"float64": 1e-7, "float32": 1e-5, "float16": 3e-3}


def arrays_in(folder, letter):
    return [pb.load_arrays(path)[""] for path in sorted(folder.glob(f"{letter}?.bin"))]


def feeds_for(graph, folder):
    return dict(zip([value.name for value in graph.inputs], arrays_in(folder, "x"), strict=True))


def run(graph, feeds, fetches=None):
    return pb.Session(graph, threads=1).run(feeds, fetches or graph.outputs)


def assert_close(ours, theirs, tolerance=None):
    for a, b in zip(ours, theirs, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), (a, b)
        bound = tolerance or TOLERANCES[b.dtype.name]
        np.testing.assert_allclose(a, b, rtol=bound, atol=bound)


def check_outputs(folder, graph=None):
    assert not (folder / "error.txt").exists(), (folder / "error.txt").read_text()
    graph = graph or pb.load(folder / "model.zip")
    assert_close(run(graph, feeds_for(graph, folder)), arrays_in(folder, "y"))


def waves(shape):
    return np.sin(np.arange(1, np.prod(shape, dtype=int) + 1)).reshape(shape)


def slopes_in(path):
    return {name: float(slope) for name, slope in map(str.split, path.read_text().splitlines())}


def our_slopes(folder):
    """Each parameter's gradient of the outputs along their waves, along its own waves."""
    graph = pb.load(folder / "model.zip")
    outputs = zip(graph.outputs, arrays_in(folder, "y"), strict=True)
    total = sum(pb.sum(output * waves(recorded.shape)) for output, recorded in outputs)
    if not graph.parameters:
        return {}
    gradients = run(graph, feeds_for(graph, folder), pb.grad(total, graph.parameters))
    return {
        weight.name: float(np.sum(gradient * waves(gradient.shape)))
        for weight, gradient in zip(graph.parameters, gradients, strict=True)
    }


def check_gradients(folder, backpropagated):
    """Against differences of DL4J's outputs, and perhaps against its own backward pass too."""
    ours = our_slopes(folder)
    for kind in ["differences", "backpropagated"] if backpropagated else ["differences"]:
        theirs = slopes_in(folder / f"{kind}.txt")
        for name, slope in ours.items():
            np.testing.assert_allclose(slope, theirs[name], 1e-6, 1e-6, err_msg=name)


def check_export(folder, path):
    """ONNX Runtime has few kernels for float64."""
    graph = pb.load(folder / "model.zip").astype("float32")
    graph.export_onnx(path)
    feeds = {name: x.astype("f") for name, x in feeds_for(graph, folder).items()}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    theirs = onnxruntime.InferenceSession(path, options).run(None, feeds)
    assert_close(theirs, [y.astype("f") for y in arrays_in(folder, "y")], 3e-3)


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, json.dumps(contents) if isinstance(contents, dict) else contents)
    return path


def configuration_of(path):
    return json.loads(members_of(path)["configuration.json"])
