"""Each rewrite fires on its pattern and on no look-alike, and changes no answer."""

import math

import numpy as np
import pytest
from pullback._core import _internal
from targets import target  # noqa: F401

import pullback as pb


class Bench:
    def __init__(self):
        self.graph, self.feeds, self.rng = pb.Graph(), {}, np.random.default_rng(0)

    def values(self, shape):
        return self.rng.normal(size=shape).astype("float32")

    def input(self, *shape):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.values(shape)
        return self.graph.placeholder(name, "float32", shape)

    def weight(self, *shape):
        return self.graph.constant(self.values(shape))

    def steps(self, *fetches):
        """The plan's steps, once its results have been compared with the plain plan's."""
        session = pb.Session(self.graph)
        plain = pb.Session(self.graph, optimize=False).run(self.feeds, fetches)
        for actual, expected in zip(session.run(self.feeds, fetches), plain, strict=True):
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)
        return _internal.planned_ops(session, self.feeds, list(fetches))


@pytest.fixture
def bench():
    return Bench()


def normalized(x, *, axis=-1, second_axis=-1, other=None):
    centered = x - pb.mean(x if other is None else other, axis, keepdims=True)
    return centered / pb.sqrt(pb.mean(centered**2, second_axis, keepdims=True) + 1e-5)


def softmax(x, axis, second_axis):
    weights = pb.exp(x - pb.max(x, axis, keepdims=True))
    return weights / pb.sum(weights, second_axis, keepdims=True)


def log_softmax(x, axis, second_axis, other=None):
    shifted = x - pb.max(x, axis, keepdims=True)
    total = pb.sum(pb.exp(shifted if other is None else other), second_axis, keepdims=True)
    return shifted - pb.log(total)


ROOT_TWO = math.sqrt(2)
PATTERNS = [
    ("standardize", True, lambda x, y: normalized(x)),
    ("standardize", True, lambda x, y: normalized(x, axis=2, second_axis=2)),
    ("standardize", False, lambda x, y: normalized(x, axis=1, second_axis=1)),
    ("standardize", False, lambda x, y: normalized(x, second_axis=1)),
    ("standardize", False, lambda x, y: normalized(x, other=y)),
    ("gelu", True, lambda x, y: x * (pb.erf(x / ROOT_TWO) + 1) * 0.5),
    ("gelu", True, lambda x, y: (0.5 * x) * (1 + pb.erf(x * (1 / ROOT_TWO)))),
    ("gelu", True, lambda x, y: x * (0.5 * pb.erfc(-x / ROOT_TWO))),
    ("silu", True, lambda x, y: pb.sigmoid(x) * x),
    ("silu", False, lambda x, y: pb.sigmoid(x) * y),
    ("hard_swish", True, lambda x, y: x * pb.hard_sigmoid(x)),
    ("hard_swish", False, lambda x, y: x * pb.hard_sigmoid(x, 0.2)),
    ("hard_swish", False, lambda x, y: x * pb.clip(x * (1 / 6) + 0.5, 0, 0.9)),
    ("hard_swish", False, lambda x, y: y * pb.hard_sigmoid(x)),
    ("gelu", False, lambda x, y: x * (pb.erf(x / 1.414) + 1) * 0.5),
    ("gelu", False, lambda x, y: y * (pb.erf(x / ROOT_TWO) + 1) * 0.5),
    ("gelu", False, lambda x, y: x * (pb.erf(x / ROOT_TWO) + 1) * 0.25),
    ("softmax", True, lambda x, y: softmax(x, 1, -2)),
    ("softmax", False, lambda x, y: softmax(x, 1, 2)),
    ("log_softmax", True, lambda x, y: log_softmax(x, 1, -2)),
    ("log_softmax", False, lambda x, y: log_softmax(x, 1, 2)),
    ("log_softmax", False, lambda x, y: log_softmax(x, 1, 1, other=y)),
]


@pytest.mark.parametrize(("op", "fires", "build"), PATTERNS)
def test_patterns(bench, op, fires, build):
    x = bench.input(2, 4, 4)
    y = build(x, bench.input(2, 4, 4))
    assert (op in bench.steps(y)) == fires
    bench.steps(*pb.grad(y, [x], cotangent=bench.values((2, 4, 4))))


def test_no_pattern_crosses_a_wrt_or_a_feed(bench):
    x = bench.input(3, 5)
    inner = pb.erf(x / ROOT_TWO)
    y = x * (inner + 1) * 0.5
    (slope,) = pb.Session(bench.graph).run(bench.feeds, pb.grad(y, [inner]))
    np.testing.assert_allclose(slope, bench.feeds["x0"] / 2)
    (fed,) = pb.Session(bench.graph).run({**bench.feeds, inner: np.ones((3, 5))}, [y])
    np.testing.assert_allclose(fed, bench.feeds["x0"])


def test_convolution_takes_in_its_norm_residual_and_clamp(bench):
    y = pb.conv(bench.input(2, 3, 6, 6), bench.weight(4, 3, 3, 3)) + bench.weight(4, 1, 1)
    scale, bias, mean = (bench.weight(4) for _ in range(3))
    y = pb.batch_norm(y, scale, bias, mean, pb.exp(bench.weight(4)))
    assert bench.steps(pb.clip(y + bench.input(2, 4, 4, 4), 0, 6)) == ["conv_layer"]


def test_fusion_sees_through_channels_last_transposes(bench):
    y = pb.conv(pb.transpose(bench.input(2, 6, 6, 3), [0, 3, 1, 2]), bench.weight(4, 3, 3, 3))
    y = pb.transpose(y, [0, 2, 3, 1]) * bench.weight(4) - bench.weight(4) + bench.input(2, 4, 4, 4)
    assert [step for step in bench.steps(pb.relu(y)) if step != "transpose"] == ["conv_layer"]


@pytest.mark.parametrize("shape", [(4,), (4, 1), (1, 1, 4, 4), (3, 2, 4, 4, 4)])
def test_an_operand_along_another_axis_is_no_bias(bench, shape):
    y = pb.conv(bench.input(2, 3, 6, 6), bench.weight(4, 3, 3, 3))
    assert bench.steps(y * bench.weight(*shape)) == ["conv_layer", "multiply"]
    assert bench.steps(y + bench.weight(*shape)) == ["conv_layer", "add"]


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("activation", [pb.gelu, pb.hard_swish, pb.sigmoid, pb.silu, pb.tanh])
def test_every_kind_of_product_takes_in_an_activation(bench, activation):
    image = bench.input(2, 20, 17, 18) / 8
    for product in [
        bench.input(13, 700) / 32 @ bench.weight(700, 70),
        bench.input(2, 40) @ pb.transpose(bench.input(50, 40)),
        pb.conv(image, bench.weight(70, 20, 3, 3) / 4),
        pb.conv(image, bench.weight(6, 10, 2, 5), groups=2),
        pb.conv(image, bench.weight(20, 1, 3, 3), groups=20),
        # With few channels, a pass of its own is faster.
        pb.conv_transpose(image, bench.weight(20, 70, 3, 3) / 4, [35, 37], strides=[2, 2]),
    ]:
        assert bench.steps(activation(product))[-1].endswith("_layer")


@pytest.mark.parametrize(
    ("before", "options", "folds"),
    [
        ([0, 1, 2, 0], {}, True),
        ([0, 1, 2, 0], {"value": 1}, False),
        ([0, 1, 2, 0], {"mode": "edge"}, False),
        ([1, 1, 2, 0], {}, False),
        ([0, -1, 2, 0], {}, False),
    ],
)
def test_a_convolution_takes_in_zeros_around_its_image(bench, before, options, folds):
    padded = pb.pad(bench.input(2, 6, 7, 3), before, [0, 0, 1, 0], **options)
    y = pb.conv(pb.transpose(padded, [0, 3, 1, 2]), bench.weight(4, 3, 3, 3), strides=[2, 1])
    assert (bench.steps(y) == ["transpose", "conv_layer"]) == folds


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("seed", range(9))
def test_separable_layers_run_in_bands(bench, seed):
    random = np.random.default_rng(seed)
    wide = int(random.integers(70, 120))
    shape = (int(random.integers(1, 4)), 5, *map(int, random.integers(70, 90, 2)))

    def layer(x, *weight, **window):
        y = pb.conv(x, bench.weight(*weight) / math.prod(weight[1:]) ** 0.5, **window)
        return random.choice([pb.relu, pb.silu])(y + bench.weight(weight[0], 1, 1))

    y = layer(bench.input(*shape), wide, 5, 1, 1) if seed % 3 else bench.input(1, wide, *shape[2:])
    y = layer(
        y,
        *(wide, 1, *map(int, random.integers(1, 6, 2))),
        groups=wide,
        strides=random.integers(1, 3, 2).tolist(),
        dilations=random.integers(1, 3, 2).tolist(),
        before=random.integers(0, 7, 2).tolist(),
        after=random.integers(0, 7, 2).tolist(),
    )
    if seed % 3 != 1:
        y = pb.conv(y, bench.weight(7, wide, 1, 1) / 10)
        y = y + bench.input(*y.shape)
    assert bench.steps(y) == ["separable_layers"]


def test_a_relu_is_gated_after_its_pool(bench):
    x = bench.input(2, 3, 9, 8)
    pooled = pb.max_pool(pb.relu(x), [3, 3], strides=[2, 2], before=[1, 1])
    steps = bench.steps(*pb.grad(pb.sum(pb.exp(pooled)), [x]))
    assert (steps.count("max_pool"), steps[-1]) == (1, "max_unpool")


def test_a_fetched_product_is_not_fused_away(bench):
    product = bench.input(5, 3) @ bench.weight(3, 4)
    y = pb.relu(product + bench.weight(4))
    assert bench.steps(y) == ["matmul_layer"]
    assert bench.steps(y, product) == ["matmul_layer", "add+relu"]


def test_chains_have_several_outputs_but_no_cycles(bench):
    gate = pb.sigmoid(bench.input(4, 4) + 1)
    assert bench.steps(gate, pb.tanh(gate) * gate) == ["add+sigmoid+tanh+multiply"]
    assert bench.steps(pb.sum(gate, 0) * gate) == ["add+sigmoid", "sum", "multiply"]


def test_twins_constants_and_dead_code_cost_no_steps(bench):
    x = bench.input(4, 4)
    folded = pb.reshape(pb.exp(bench.weight(16)), pb.shape_of(x))
    pb.sum(x, 1)
    assert bench.steps(pb.sum(x, 0) * folded, pb.identity(pb.sum(x, 0))) == ["sum", "multiply"]


def test_a_loop_drops_unused_state_and_packs_its_weight_once(bench):
    def body(count, h, weight, unused):
        return count + 1, pb.tanh(h @ pb.transpose(weight)), weight, pb.cumsum(unused, 0)

    x = bench.input(2, 3)
    state = pb.while_loop(lambda count, *_: count < 3, body, [0, x, bench.weight(3, 3), x])
    assert set(bench.steps(state[1])) - {""} == {"matmul_layer", "add+less"}


def test_what_can_fail_stays_in_a_region_that_may_not_run():
    graph = pb.Graph()
    flag, table = graph.placeholder("flag", "bool", []), graph.constant(np.arange(3))
    divisor = graph.constant(np.zeros(3, "int64"))
    chosen = pb.cond(flag, lambda: pb.take(table, 7) + table // divisor, lambda: table)
    looped, _ = pb.while_loop(
        lambda _, again: again, lambda y, again: (y + table // divisor, ~again), [table, flag]
    )
    session = pb.Session(graph)
    for result in session.run({"flag": False}, [chosen, looped]):
        assert result.tolist() == [0, 1, 2]
    for fetch in (chosen, looped):
        with pytest.raises(pb.Error):
            session.run({"flag": True}, [fetch])
