"""What the tests of ONNX import share: small models, and the runtimes that they are compared on."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from pullback import onnx_backend


def describe(name, array):
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


def graph_of(nodes, inputs, outputs, weights=None):
    """`inputs` holds descriptions, and `outputs` names or descriptions."""
    return helper.make_graph(
        nodes,
        "graph",
        inputs,
        [helper.make_empty_tensor_value_info(y) if isinstance(y, str) else y for y in outputs],
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )


def model_of(nodes, feeds, outputs, weights=None, opset=21, **fields):
    versions = {"": opset, "ai.onnx.ml": 4, "com.microsoft": 1, "local": 1}
    return helper.make_model(
        graph_of(nodes, [describe(*feed) for feed in feeds.items()], outputs, weights),
        opset_imports=[helper.make_opsetid(*version) for version in versions.items()],
        ir_version=10,
        **fields,
    )


def one_node(op, *inputs, outputs=1, opset=21, fed=1, **attributes):
    """A model and its feeds. The first `fed` inputs are fed, and the others stored or None."""
    domain, _, op = op.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    arrays = [(name, np.asarray(x)) for name, x in zip(names, inputs, strict=True) if name]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    feeds = dict(arrays[:fed])
    return model_of([node], feeds, results, dict(arrays[fed:]), opset), feeds


def without_ranks(model):
    """A copy that does not tell the shapes of its inputs."""
    copied = onnx.ModelProto.FromString(model.SerializeToString())
    for x in copied.graph.input:
        if x.type.HasField("tensor_type"):
            x.type.tensor_type.ClearField("shape")
    return copied


def run(model, feeds, **options):
    return list(onnx_backend.run_model(model, feeds, threads=1, **options))


def run_onnxruntime(model, feeds):
    """`model` may be a path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_same(got, want, tolerance=2e-5):
    """Compares arrays, and lists and dicts of them."""
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        np.testing.assert_allclose([got[key] for key in want], list(want.values()), 0, tolerance)
    elif isinstance(want, list):
        for mine, theirs in zip(got, want, strict=True):
            assert_same(mine, theirs, tolerance)
    elif want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def assert_gives(model, feeds, want, tolerance=2e-5):
    for optimize in (False, True):
        assert_same(run(model, feeds, optimize=optimize), want, tolerance)


def assert_agrees_with_onnxruntime(model, feeds, tolerance=2e-5):
    assert_gives(model, feeds, run_onnxruntime(model, feeds), tolerance)
