"""A plan whose lengths are unknown fuses what its static twin does, and still broadcasts."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from shared_plans import assert_like_static_twin, kernels, sharing_session
from tiny import save_model

import pullback as pb

rng = np.random.default_rng(0)
SIZES = [(1 + i % 3, 2 + i) for i in range(50)]


def normal(*shape):
    return rng.normal(size=shape).astype("f")


def graph_of(function, **shapes):
    graph = pb.Graph()
    inputs = {name: graph.placeholder(name, "float32", shape) for name, shape in shapes.items()}
    graph.set_outputs([function(lambda *shape: graph.constant(normal(*shape) / 4), **inputs)])
    return graph


def assert_like_plain_plan(graph, warm_up, feeds):
    shared = sharing_session(graph, warm_up)
    [want] = pb.Session(graph, optimize=False).run(feeds)
    for _ in range(2):
        np.testing.assert_allclose(shared.run(feeds)[0], want, atol=1e-4, strict=True)
    return {op for op, _ in kernels(shared, feeds)}


def attention(weight, q, k, mask):
    return pb.softmax(q @ pb.swapaxes(k, -1, -2) * 0.5 + mask) @ pb.concatenate([k, k], -1)


def encoder(weight, x, mask):
    """As exporters write it: each reshape reads the shape of its operand."""

    def dense(h):
        return h @ weight(16, 16) + weight(16)

    def heads(h):
        return pb.transpose(
            pb.reshape(h, pb.concatenate([pb.shape_of(h)[:2], [2, 8]])), [0, 2, 1, 3]
        )

    scores = heads(dense(x)) @ pb.swapaxes(heads(dense(x)), -1, -2) / 8**0.5 + mask
    mixed = pb.transpose(pb.softmax(scores) @ heads(dense(x)), [0, 2, 1, 3])
    h = x + dense(pb.reshape(mixed, pb.concatenate([pb.shape_of(x)[:2], [-1]])))
    flat = dense(pb.reshape(h, [-1, 16]))
    return h + pb.reshape(flat, pb.concatenate([pb.shape_of(h)[:2], pb.shape_of(flat)[1:]]))


def inverted_residual(weight, x):
    wide = pb.clip(pb.conv(x, weight(96, 16, 1, 1)) + weight(96, 1, 1), 0, 6)
    wide = pb.clip(pb.conv(wide, weight(96, 1, 3, 3), 96, padding="same_upper"), 0, 6)
    return x + pb.conv(wide, weight(16, 96, 1, 1))


def test_an_encoder():
    graph = graph_of(encoder, x=[None, None, 16], mask=[None, 1, 1, None])
    feeds = [{"x": normal(n, t, 16), "mask": normal(n, 1, 1, t)} for n, t in SIZES]
    found = assert_like_static_twin(graph, feeds)
    assert found == {("matmul_layer", 3): 3, ("matmul_layer", 4): 2, ("attention", 4): 1}


def test_an_inverted_residual():
    graph = graph_of(inverted_residual, x=[None, 16, None, None])
    found = assert_like_static_twin(graph, [{"x": normal(n, 16, t, t + 1)} for n, t in SIZES])
    assert [op for op, _ in found] == ["separable_layers"]


def test_a_convolution_whose_shape_is_read_keeps_its_epilogue():
    def patches(weight, x):
        y = pb.relu(pb.conv(x, weight(8, 3, 2, 2)) + weight(8, 1, 1))
        return pb.reshape(y, pb.concatenate([pb.shape_of(y)[:2], [-1]]))

    graph = graph_of(patches, x=[None, 3, None, None])
    found = assert_like_static_twin(graph, [{"x": normal(n, 3, t, t)} for n, t in SIZES])
    assert found == {("conv_layer", 3): 1}


def quantised_product(tmp_path):
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]),
        helper.make_node("MatMulInteger", ["q", "w", "zero", "w_zero"], ["y"]),
    ]
    weights = {"w": rng.integers(-128, 128, (41, 33), np.int8), "w_zero": np.array(3, np.int8)}
    shapes = {"x": ["n", "t", "k"]}, {"y": (TensorProto.INT32, ["n", "t", 33])}
    return pb.load(save_model(tmp_path / "m.onnx", nodes, *shapes, weights))


def test_a_quantised_product(tmp_path):
    feeds = [{"x": normal(n, t, 41)} for n, t in SIZES]
    assert ("matmul_int8", 4) in assert_like_static_twin(quantised_product(tmp_path), feeds, 0)


def test_a_quantised_product_checks_its_depth(tmp_path):
    session = sharing_session(
        quantised_product(tmp_path), [{"x": normal(n, t, 41)} for n, t in SIZES]
    )
    with pytest.raises(pb.Error, match="cannot multiply"):
        session.run({"x": normal(2, 99, 40)})


@pytest.mark.parametrize("rows", [(1, 7), (3, 1), (1, 1), (3, 7), (0, 7)])
@pytest.mark.parametrize("other", [(1, 7), (3, 1), (3, 7), (1, 1)])
def test_a_residual_of_another_shape(rows, other):
    if rows[0] == 0 and other[0] != 1:
        other = (0, other[1])
    shape = [None, None, 4]
    graph = graph_of(lambda w, x, r: pb.relu(x @ w(4, 4) + w(4) + r), x=shape, r=shape)
    warm_up = [{"x": normal(n, t, 4), "r": normal(n, t, 4)} for n, t in SIZES[:5]]
    feeds = {"x": normal(*rows, 4), "r": normal(*other, 4)}
    assert assert_like_plain_plan(graph, warm_up, feeds) == {"matmul_layer"}


@pytest.mark.parametrize(("image", "other"), [((1, 3, 3), (2, 9, 5)), ((2, 9, 9), (1, 1, 7))])
def test_a_convolution_with_a_residual_of_another_shape(image, other):
    def feeds(x, r):
        return {"x": normal(x[0], 4, *x[1:]), "r": normal(r[0], 4, *r[1:])}

    shape = [None, 4, None, None]
    graph = graph_of(lambda w, x, r: pb.tanh(pb.conv(x, w(4, 4, 3, 3)) + r), x=shape, r=shape)
    warm_up = [feeds((n, t + 2, t + 2), (n, t, t)) for n, t in SIZES[:5]]
    assert assert_like_plain_plan(graph, warm_up, feeds(image, other)) == {"conv_layer"}


def test_a_gate_after_a_residual_that_is_larger_than_the_product():
    def gated(weight, x, other):
        return pb.where(weight(5, 4) * other[0] <= 0, 0, x @ weight(4, 4) + weight(5, 4))

    graph = graph_of(gated, x=[None, 4], other=[None])
    warm_up = [{"x": normal(1 + 4 * (t % 2), 4), "other": normal(t)} for _, t in SIZES[:5]]
    assert_like_plain_plan(graph, warm_up, {"x": normal(1, 4), "other": normal(9)})


def test_a_residual_that_does_not_fit_is_an_error():
    graph = graph_of(lambda w, x, r: x @ w(4, 4) + r, x=[None, 4], r=[None, 4])
    session = sharing_session(graph, [{"x": normal(t, 4), "r": normal(t, 4)} for _, t in SIZES[:5]])
    with pytest.raises(pb.Error, match="broadcast"):
        session.run({"x": normal(20, 4), "r": normal(30, 4)})


@pytest.mark.parametrize("queries", [(1, 9), (3, 1), (1, 1), (3, 9)])
@pytest.mark.parametrize("mask", [(3, 9, 5), (1, 1, 5), (3, 9, 1)])
def test_a_mask_of_another_shape(queries, mask):
    graph = graph_of(attention, q=[None, None, 4], k=[None, None, 4], mask=[None, None, None])
    warm_up = [
        {"q": normal(n, t, 4), "k": normal(n, t, 4), "mask": normal(n, t, t)} for n, t in SIZES[:5]
    ]
    feeds = {"q": normal(*queries, 4), "k": normal(1, 5, 4), "mask": normal(*mask)}
    assert assert_like_plain_plan(graph, warm_up, feeds) == {"attention"}

    loss = pb.sum(graph.outputs[0] ** 2)
    gradients = pb.grad(loss, graph.inputs)
    shared = pb.Session(graph)
    for earlier in warm_up:
        shared.run(earlier, gradients)
    plain = pb.Session(graph, optimize=False).run(feeds, gradients)
    for got, want in zip(shared.run(feeds, gradients), plain, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-3, strict=True)
