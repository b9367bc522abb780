"""What needs a rank waits for it, and then gives the same values and gradients."""

import numpy as np
import pytest
from exporting import assert_close
from onnx_models import without_ranks
from onnx_nodes import CASES, PASSING, feeds_of, gradients_of

import pullback as pb
from pullback import onnx_backend

X = np.sin(np.arange(96, dtype=np.float32)).reshape(2, 4, 2, 6)


def results_of(graph, feeds, optimize=True):
    session = pb.Session(graph, threads=1, optimize=optimize)
    return session.run(feeds, graph.outputs + gradients_of(graph))


# An expanded test has the ops of many others.
@pytest.mark.parametrize("name", [name for name in PASSING if "_expanded" not in name])
def test_onnx_node(name):
    model, feeds = CASES[name].model, feeds_of(name)
    graph = onnx_backend.prepare(without_ranks(model)).graph
    expected = results_of(onnx_backend.prepare(model).graph, feeds)
    tolerance = 1e-2 if any(y.dtype.itemsize == 2 for y in graph.outputs) else 1e-4
    # These multiply a cotangent near 1e-13 by p - 1, where p is within a rounding of 1.
    noise = 1e-19 if name.startswith("test_sce_small_loss_float32") else 0
    for optimize in (False, True):
        assert_close(results_of(graph, feeds, optimize), expected, tolerance, noise=noise)


FUNCTIONS = {
    "batch_to_space": lambda x: pb.batch_to_space(x, [2], [3]),
    "compress": lambda x: pb.compress(np.array([True, False]), x, -2),
    "depth_to_space": lambda x: pb.depth_to_space(x, 2),
    "diag": lambda x: pb.diag(pb.sum(x, [0, 1]), 1),
    "dilation": lambda x: pb.dilation(x, X[0, :, :, :2]),
    "dot": lambda x: pb.dot(x, pb.swapaxes(x, 2, 3)),
    "einsum": lambda x: pb.einsum("...ij,...kj", x, x),
    "extract_patches": lambda x: pb.extract_patches(x, [2, 2]),
    "hstack": lambda x: pb.hstack([x, x]),
    "pad": lambda x: pb.pad(x, [0, 1, 0, 2], [1, 0, 0, -1], mode="reflect"),
    "sort": pb.sort,
    "space_to_batch": lambda x: pb.space_to_batch(x, [2], [3]),
    "space_to_depth": lambda x: pb.space_to_depth(x, 2),
}


def traced(function, shape):
    graph = pb.Graph()
    graph.set_outputs([function(graph.placeholder("x", "float32", shape))])
    return graph


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    unknown, known = (traced(FUNCTIONS[name], shape) for shape in (None, X.shape))
    assert_close(results_of(unknown, {"x": X}), results_of(known, {"x": X}), 1e-5)


def test_rank_that_only_the_data_tells():
    graph = traced(lambda x: pb.hstack([pb.squeeze(x[:, pb.argwhere(x[0] > 0)[:, 0]])] * 2), [2, 2])
    session = pb.Session(graph)
    assert session.run({"x": np.float32([[1, 0], [3, 4]])})[0].tolist() == [1, 3, 1, 3]
    assert session.run({"x": np.float32([[1, 2], [3, 4]])})[0].tolist() == [
        [1, 2, 1, 2],
        [3, 4, 3, 4],
    ]


def test_export_says_that_it_needs_the_rank(tmp_path):
    with pytest.raises(pb.Error, match=r"needs the rank of f32\[...\]"):
        traced(FUNCTIONS["hstack"], None).export_onnx(tmp_path / "model.onnx")
