"""A query that sees no key has the same result and gradients in every plan."""

import numpy as np
import pytest
from onnx.helper import make_node
from onnx_models import model_of, one_node
from pullback._core import _internal
from targets import target  # noqa: F401

import pullback as pb
from pullback import onnx_backend

HEADS, DEPTH = 2, 4
LENGTHS = [3, 5, 4, 6, 19]  # From the fourth on, a session's plan has unknown axes.


def batch(length, dtype):
    rng = np.random.default_rng(length)
    feeds = {name: rng.normal(size=(HEADS, length, DEPTH)).astype(dtype) for name in "qkv"}
    sees = np.tril(np.ones((length, length), bool))
    sees[1] = False
    return feeds | {"sees": sees}


def reference(feeds):
    """The result, and the gradients of its sum, with zeros for a query that sees no key."""
    q, k, v = (feeds[name].astype(np.float64).reshape(HEADS, -1, DEPTH) for name in "qkv")
    weights = np.exp(q @ k.mT / 2) * feeds["sees"]
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    d_weights = v.sum(-1)[:, None]
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True)) / 2
    return [weights @ v, d_scores @ k, d_scores.mT @ q, weights.mT @ np.ones_like(q)]


def traced(attention, dtype):
    graph = pb.Graph()
    q, k, v = (graph.placeholder(name, dtype, [HEADS, None, DEPTH]) for name in "qkv")
    y = attention(q, k, v, graph.placeholder("sees", "bool", [None, None]))
    return graph, [y, *pb.grad(y, [q, k, v])]


def added(q, k, sees, lowest=-np.inf):
    return q @ pb.swapaxes(k, 1, 2) * 0.5 + pb.where(sees, 0, pb.full([], lowest, q.dtype))


def filled(q, k, sees):
    return pb.where(sees, q @ pb.swapaxes(k, 1, 2) * 0.5, -np.inf)


def without_nan(weights):
    return pb.where(pb.isnan(weights), 0, weights)


def without_masked_rows(scores):
    """How PyTorch decomposes its safe softmax."""
    is_masked = pb.all(pb.equal(scores, -np.inf), -1, keepdims=True)
    return pb.where(is_masked, 0, pb.softmax(scores))


def spelled_softmax(x):
    weights = pb.exp(x - pb.max(x, -1, keepdims=True))
    return weights / pb.sum(weights, -1, keepdims=True)


def in_double(x):
    return pb.astype(pb.softmax(pb.astype(x, "float64")), x.dtype)


GUARDED = {
    "added": lambda q, k, v, sees: without_nan(pb.softmax(added(q, k, sees))) @ v,
    "filled": lambda q, k, v, sees: without_nan(pb.softmax(filled(q, k, sees))) @ v,
    "by rows": lambda q, k, v, sees: without_masked_rows(added(q, k, sees)) @ v,
    "masked again": lambda q, k, v, sees: pb.where(sees, pb.softmax(added(q, k, sees)), 0) @ v,
    "spelled out": lambda q, k, v, sees: without_nan(spelled_softmax(added(q, k, sees))) @ v,
    "cast": lambda q, k, v, sees: without_nan(in_double(added(q, k, sees))) @ v,
    "function": lambda q, k, v, sees: pb.attention(q, k, v, mask=sees),
}
TOLERANCES = {"float16": 2e-2, "float32": 1e-5, "float64": 1e-12}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", GUARDED)
def test_guarded_row_gives_zeros(name, dtype, optimize):
    graph, fetches = traced(GUARDED[name], dtype)
    session = pb.Session(graph, threads=1, optimize=optimize)
    for feeds in (batch(length, dtype) for length in LENGTHS):
        for got, want in zip(session.run(feeds, fetches), reference(feeds), strict=True):
            np.testing.assert_allclose(got, want, TOLERANCES[dtype], TOLERANCES[dtype])


def with_mask_of(lowest):
    return lambda q, k, v, sees: pb.softmax(added(q, k, sees, lowest(q.dtype))) @ v


def ignoring_masked_rows(q, k, v, sees):
    return pb.where(pb.any(sees, -1, keepdims=True), pb.softmax(added(q, k, sees)) @ v, 0)


def with_wide_softmax(q, k, v, sees):
    return in_double(added(q, k, sees, float(np.finfo(q.dtype).min))) @ v


ALIKE = {
    "unguarded": with_mask_of(lambda dtype: -np.inf),
    "lowest finite": with_mask_of(lambda dtype: float(np.finfo(dtype).min)),
    "lowest finite, cast": with_wide_softmax,
    "guarded result": ignoring_masked_rows,
    "infinite cotangent": lambda *operands: pb.sqrt(pb.abs(GUARDED["added"](*operands))),
}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", ALIKE)
def test_plans_have_their_nans_in_the_same_places(name, dtype):
    graph, fetches = traced(ALIKE[name], dtype)
    plain, optimised = (pb.Session(graph, threads=1, optimize=flag) for flag in (False, True))
    for feeds in (batch(length, dtype) for length in LENGTHS):
        for got, want in zip(optimised.run(feeds, fetches), plain.run(feeds, fetches), strict=True):
            np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
            if name != "infinite cotangent":  # Its slopes magnify rounding errors.
                np.testing.assert_allclose(got, want, TOLERANCES[dtype], TOLERANCES[dtype])


@pytest.mark.parametrize(
    "attention", [GUARDED["added"], ALIKE["unguarded"], ALIKE["lowest finite"]]
)
def test_static_plan_is_fused(attention):
    graph, fetches = traced(attention, "float32")
    steps = _internal.planned_ops(pb.Session(graph), batch(3, "float32"), fetches)
    assert {"attention", "attention_backward"} <= set(steps)


@pytest.mark.parametrize("optimize", [False, True])
def test_second_derivative_and_that_of_the_mask(optimize):
    graph = pb.Graph()
    feeds = batch(3, "float64")
    feeds["bias"] = np.where(feeds.pop("sees"), 0.25, -np.inf)
    q, k, v, bias = (graph.placeholder(name, "float64", x.shape) for name, x in feeds.items())

    def derivatives(y):
        first = pb.grad(pb.sin(y), [q, bias])
        return [*first, *pb.grad(pb.sum(pb.sin(first[0])), [q, k, v, bias])]

    got = derivatives(without_nan(pb.softmax(q @ pb.swapaxes(k, 1, 2) * 0.5 + bias)) @ v)
    want = derivatives(pb.attention(q, k, v, mask=bias))  # In this one no NaN arises.
    session = pb.Session(graph, optimize=optimize)
    np.testing.assert_allclose(
        *(np.concatenate(session.run(feeds, x), None) for x in (got, want)), 0, 1e-12, False
    )


@pytest.mark.parametrize("optimize", [False, True])
def test_nan_that_is_read_stays_in_the_gradient(optimize):
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [2, 3])
    slope = pb.grad(pb.softmax(x), [x], cotangent=np.float32([[0, 1, 0], [0, 0, 0]]))
    [got] = pb.Session(graph, optimize=optimize).run({x: np.full((2, 3), np.nan)}, slope)
    np.testing.assert_array_equal(got, [[np.nan] * 3, [0] * 3])


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("mask", ["sees", "bias"])
def test_attention_op(mask, optimize):
    def batched(length):
        feeds = batch(length, "float32")
        return feeds | {name: feeds[name][None] for name in "qkv"}

    nodes = [
        make_node("Where", ["sees", "zero", "never"], ["bias"]),
        make_node("Attention", ["q", "k", "v", mask], ["y"]),
    ]
    weights = {"zero": np.float32(0), "never": np.float32(-np.inf)}
    model = model_of(nodes, batched(7), ["y"], weights, opset=23)
    for axis in (axis for x in model.graph.input for axis in x.type.tensor_type.shape.dim):
        if axis.dim_value == 7:
            axis.dim_param = "length"
    graph = onnx_backend.prepare(model).graph
    fetches = [graph["y"], *pb.grad(graph["y"], [graph[name] for name in "qkv"])]
    session = pb.Session(graph, threads=1, optimize=optimize)
    assert ("attention" in _internal.planned_ops(session, batched(3), fetches)) == optimize
    for feeds in map(batched, LENGTHS):
        for got, want in zip(session.run(feeds, fetches), reference(feeds), strict=True):
            np.testing.assert_allclose(got[0], want, 1e-5, 1e-5)


def test_attention_op_hides_no_nan_of_its_own():
    q = np.float32([[[[np.nan], [np.nan], [1]]]])
    sees = np.array([[False] * 3, [True] * 3, [True] * 3])
    model, feeds = one_node("Attention", q, np.ones_like(q), np.ones_like(q), sees, opset=23)
    np.testing.assert_allclose(onnx_backend.run_model(model, feeds)[0].ravel(), [0, np.nan, 1])
