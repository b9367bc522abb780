"""What the tests of export share."""

import numpy as np
import onnx
import onnxruntime

import pullback

STANDARD_DOMAINS = {"", "ai.onnx.ml"}


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def op_types(path):
    return [node.op_type for node in nodes_of(onnx.load(path).graph)]


def export(graph, path, outputs=None):
    """Exports and checks. Returns whether the file has standard ops only."""
    named = None if outputs is None else {f"result{i}": y for i, y in enumerate(outputs)}
    graph.export_onnx(path, named)
    onnx.checker.check_model(path, full_check=True)
    return {opset.domain for opset in onnx.load(path).opset_import} <= STANDARD_DOMAINS


def in_pullback(path, feeds, optimize=True):
    graph = pullback.load(path)
    session = pullback.Session(graph, threads=1, optimize=optimize)
    return session.run({x.name: feeds[x.name] for x in graph.inputs})


def in_onnxruntime(path, feeds, optimize=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {x.name: feeds[x.name] for x in session.get_inputs()})


def assert_close(got, want, tolerance, *, noise=0.0):
    """Compares arrays, and lists of them. `tolerance` is a share of an array's largest element.

    An error up to `noise` also passes. That is for results in which larger terms cancel.
    """
    if isinstance(want, list):
        for ours, theirs in zip(got, want, strict=True):
            assert_close(ours, theirs, tolerance, noise=noise)
    elif want is None or isinstance(want, dict):
        assert got == want
    elif want.dtype.kind in "OSU":
        np.testing.assert_array_equal(got.astype(str), want.astype(str))
    elif want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, strict=True)
    else:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        got, want = got.astype(np.float64), want.astype(np.float64)
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=max(tolerance * scale, noise))
