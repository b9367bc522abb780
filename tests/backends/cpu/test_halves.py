"""Float16 and bfloat16 in an optimised plan: small weights, and arithmetic in float32."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from arrays import sample
from pullback._core import _internal
from targets import target  # noqa: F401

import pullback as pb

pytestmark = [
    pytest.mark.usefixtures("target"),
    pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16]),
]


def traced(function, x, *weights, known=True):
    graph = pb.Graph()
    fed = graph.placeholder("x", x.dtype, x.shape if known else [None, *x.shape[1:]])
    return graph, function(fed, *map(graph.constant, weights))


def run(function, x, *weights, threads=1, optimize=True):
    graph, y = traced(function, x, *weights)
    return pb.Session(graph, threads=threads, optimize=optimize).run({"x": x}, [y])[0]


def steps_of(function, x, *weights):
    graph, y = traced(function, x, *weights)
    return _internal.planned_ops(pb.Session(graph), {"x": x}, [y])


def assert_as_precise_as_float32(function, *arrays, threads=1):
    """Beside the plain plan in float64, on the same numbers."""
    got = run(lambda *given: function(*given).astype("float32"), *arrays, threads=threads)
    want = run(function, *(x.astype("float64") for x in arrays), optimize=False)
    bound = 5e-6 * np.abs(want).max(initial=0)
    np.testing.assert_allclose(got, want, 0, bound, err_msg=str([x.shape for x in arrays]))


def every_number(half):
    return np.arange(2**16, dtype=np.uint16).view(half)


def test_casts_round_to_the_nearest_even(half):
    with np.errstate(all="ignore"):
        numbers = every_number(half).astype("float32")
        np.testing.assert_array_equal(pb.astype(every_number(half)[3:], "float32"), numbers[3:])
        ties = numbers[:-1] / 2 + numbers[1:] / 2
        near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        far = np.float32([65519.99, 65520, 3.4e38, -1e30, 1e-30])
        low_nan = np.uint32([0x7F800001, 0xFFFFFFFF]).view("float32")
        x = np.concatenate([far, low_nan, numbers, ties, *near])
        got = pb.astype(x, half).numpy()
        np.testing.assert_array_equal(got.astype("float32"), x.astype(half).astype("float32"))


def test_every_number_survives_as_a_weight(half):
    weight = every_number(half)[None]
    got = run(lambda x, w: x @ w.astype("float32"), np.ones((1, 1), "float32"), weight)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got, weight.astype("float32"))


def test_products(half):
    rng = np.random.default_rng(0)
    sizes = [(7, 700, 1100), (130, 90, 1300), (1, 530, 900), (30, 20, 5000), (3, 0, 4), (3, 4, 0)]
    sizes += [(rows, columns, 13) for rows in range(1, 8) for columns in (1, 17, 33, 63, 64, 131)]
    for index, (rows, columns, depth) in enumerate(sizes):
        shapes = (rows, depth), (depth, columns), (columns,), (rows, columns)
        assert_as_precise_as_float32(
            lambda x, w, bias, addend: pb.relu(x @ w * 0.75 + bias + addend),
            *(sample(rng, shape, half) for shape in shapes),
            threads=1 + index % 3,
        )


@pytest.mark.parametrize(
    ("layer", "image", "kernel"),
    [(pb.matmul, (1, 512), (512, 512)), (pb.conv, (1, 256, 2, 2), (256, 256, 2, 2))],
)
def test_weights_stay_small(layer, image, kernel, half):
    x = np.full(image, 1 / np.prod(image), half)
    weights = [np.full(kernel, i, half) for i in range(16)]
    graph, y = traced(lambda x, *weights: sum(layer(x, w) for w in weights), x, *weights)
    session = pb.Session(graph, threads=1, memory_limit=24 * weights[0].nbytes)
    assert (session.run({"x": x}, [y])[0] == sum(range(16))).all()


CONVOLUTIONS = {
    "direct": ((1, 3, 13, 11), (19, 3, 7, 7), {"strides": [2, 2]}),
    "in chunks": ((1, 150, 5, 4), (70, 150, 3, 3), {"dilations": [2, 1]}),
    "pointwise": ((2, 17, 5, 3), (33, 17, 1, 1), {}),
    "winograd": ((1, 67, 14, 15), (70, 67, 3, 3), {}),
    "winograd, resident": ((2, 35, 27, 26), (33, 35, 3, 3), {}),
    "depthwise": ((2, 19, 7, 9), (19, 1, 3, 3), {"groups": 19}),
    "small groups": ((1, 20, 7, 5), (20, 4, 3, 3), {"groups": 5}),
    "groups": ((2, 6, 23), (9, 2, 4), {"groups": 3}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(name, half):
    image, kernel, window = CONVOLUTIONS[name]
    rng = np.random.default_rng(0)
    x, w = sample(rng, image, half), sample(rng, kernel, half)
    assert_as_precise_as_float32(partial(pb.conv, **window), x, w, threads=2)


def test_winograd_keeps_an_infinity_to_its_windows(half):
    rng = np.random.default_rng(0)
    x, w = sample(rng, (1, 67, 14, 15), half), sample(rng, (70, 67, 3, 3), half)
    x[0, 5, 6, 7] = np.inf
    got, want = (run(pb.conv, x, w, optimize=flag).astype("float32") for flag in (True, False))
    np.testing.assert_allclose(got, want, 0.01, 1e-3)


def test_layers_fuse_as_in_float32(half):
    def block(x, widen, depthwise, narrow, scale, shift):
        y = pb.clip(pb.batch_norm(pb.conv(x, widen), scale, shift, shift, pb.abs(scale)), 0, 6)
        y = pb.conv(y, depthwise, groups=48, before=[1, 1], after=[1, 1])
        return pb.conv(pb.relu(y), narrow) + x

    rng = np.random.default_rng(0)
    shapes = (1, 9, 41, 39), (48, 9, 1, 1), (48, 1, 3, 3), (9, 48, 1, 1), (48,), (48,)
    x, *weights = (sample(rng, shape, half) for shape in shapes)
    assert steps_of(block, x, *weights) == ["astype", "separable_layers", "astype"]
    assert_as_precise_as_float32(block, x, *weights)


def test_masked_attention_is_fused_and_rounds_its_scores(half):
    def attention(x, keys, values, mask):
        return pb.softmax(x @ keys * 0.5 + mask) @ values

    rng = np.random.default_rng(0)
    # The scores are exact, so that both plans round the same sums.
    shapes = (2, 5, 3), (2, 3, 19), (2, 19, 7)
    x, keys, values = ((rng.integers(-3, 4, shape) / 2).astype(half) for shape in shapes)
    lowest = float(ml_dtypes.finfo(half).min)
    mask = np.array([0, lowest, -300, -np.inf, 0])[:, None].repeat(19, 1).astype(half)
    mask[4, 7:] = lowest
    operands = x, keys, values, mask
    assert "attention" in steps_of(attention, *operands)
    got, want = (run(attention, *operands, optimize=on).astype("float32") for on in (True, False))
    np.testing.assert_allclose(got, want, 0, 4 * float(ml_dtypes.finfo(half).eps))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x.astype("float32") / 3).astype(x.dtype).astype("float32"),
        lambda x, y: pb.equal(x * y, pb.max(pb.stack([x * y, x]), 0)),
        lambda x, y: pb.floor(x * y * 64),
        lambda x, y: (x * y * 64).astype("int32"),
        lambda x, y: pb.isinf(x * float(ml_dtypes.finfo(x.dtype).max)),
    ],
)
def test_casts_and_decisions_see_rounded_values(function, half):
    rng = np.random.default_rng(0)
    x, y = sample(rng, (999,), half), sample(rng, (999,), half)
    np.testing.assert_array_equal(run(function, x, y), run(function, x, y, optimize=False))


def test_loops_branches_and_gradients(half):
    def slope(x, w):
        def step(i, y):
            return i + 1, pb.cond(i > 0, lambda: pb.tanh(y @ w) + x * x, lambda: y * x)

        y = pb.while_loop(lambda i, y: i < 3, step, (0, x * 0.5))[1]
        return pb.concatenate([pb.ravel(g) for g in pb.grad(pb.sum(y * y), [x, w])])

    rng = np.random.default_rng(0)
    x, w = (rng.uniform(-0.5, 0.5, shape).astype(half) for shape in [(3, 7), (7, 7)])
    want = run(slope, x.astype("float64"), w.astype("float64"), optimize=False)
    graph, y = traced(slope, x, w, known=False)
    session = pb.Session(graph, threads=1)
    for rows in (1, 2, 4, 5, 3):  # The last plan has an unknown axis.
        (got,) = session.run({"x": np.resize(x, (rows, 7))}, [y])
    bound = 4 * float(ml_dtypes.finfo(half).eps) * np.abs(want).max()
    np.testing.assert_allclose(got.astype("float64"), want, 0, bound)
