"""Reductions, scans, sorting and normalisation against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from arrays import FLOATS, assert_same, broadcastable, sample, shapes

import pullback as pb

NUMBERS = [*FLOATS, "int8", "uint16", "int32", "uint32", "int64", "uint64"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def some_axes(rng, shape):
    return tuple(
        int(axis) - len(shape) * int(rng.integers(2))
        for axis in np.flatnonzero(rng.random(len(shape)) < 0.6)
    )


def wide(x):
    return x.astype("float64") if x.dtype.kind == "f" else x


def limits(dtype):
    if dtype == "bool":
        return False, True
    return (-np.inf, np.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@pytest.mark.parametrize("dtype", [*NUMBERS, "bool"])
def test_reductions(dtype):
    rng = np.random.default_rng(0)
    for shape in shapes(rng, 80):
        x, axes, keepdims = sample(rng, shape, dtype), some_axes(rng, shape), bool(rng.integers(2))
        lowest, highest = limits(dtype)
        assert_same(
            pb.max(x, axes, keepdims=keepdims), x.max(axes, keepdims=keepdims, initial=lowest)
        )
        assert_same(
            pb.min(x, axes, keepdims=keepdims), x.min(axes, keepdims=keepdims, initial=highest)
        )
        assert_same(pb.any(x, axes), x.any(axes))
        assert_same(pb.all(x, axes), x.all(axes))
        if dtype == "bool":
            continue
        total = wide(x).sum(axes, keepdims=keepdims).astype(dtype)
        assert_same(pb.sum(x, axes, keepdims=keepdims), total, scale=x.size**0.5)
        if dtype in FLOATS:
            assert_same(pb.mean(x, axes), wide(x).mean(axes).astype(dtype), scale=1)
        if x.size < 30 or dtype not in FLOATS:
            assert_same(pb.prod(x, axes), wide(x).prod(axes).astype(dtype))


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint16", "uint32", "int64"])
def test_extremes_of_nothing_are_the_limits(dtype):
    x, info = pb.zeros([0], dtype), ml_dtypes.iinfo(dtype)
    assert (pb.max(x).item(), pb.min(x).item()) == (info.min, info.max)


def test_sum_to_shape():
    rng = np.random.default_rng(1)
    for shape in [*shapes(rng, 80), (4, 9, 21, 21), (3, 5, 2, 7, 2, 3)]:
        x, target = sample(rng, shape, "int32"), broadcastable(rng, shape)
        padded = (1,) * (len(shape) - len(target)) + target
        axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
        assert_same(pb.sum_to_shape(x, target), x.sum(axes, "int32").reshape(target))


@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_000,), 0), ((1_000_000, 3), 0), ((70_000, 40), 0)]
)
def test_long_sums_are_accurate(shape, axis):
    x = np.full(shape, 0.1, "float32")
    assert_same(pb.sum(x, axis), wide(x).sum(axis).astype("float32"))
    assert_same(pb.cumsum(x, axis)[-1], wide(x).sum(axis).astype("float32"))


@pytest.mark.parametrize("length", [3, 40, 5000])
@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_nan_wins(name, length):
    x = np.random.default_rng(2).random((4, length), "float32")
    x[0, 0] = x[1, -1] = x[2, length // 2] = x[2, -1] = np.nan
    for axis in 0, 1:
        assert_same(getattr(pb, name)(x, axis), getattr(np, name)(x, axis))


@pytest.mark.parametrize("dtype", [*NUMBERS, "bool"])
def test_orders(dtype):
    rng = np.random.default_rng(3)
    for shape in shapes(rng, 40, min_rank=1, empty=False):
        x, axis = sample(rng, shape, dtype), int(rng.integers(-len(shape), len(shape)))
        assert_same(pb.argmax(x, axis), x.argmax(axis))
        assert_same(pb.argmin(x, axis), x.argmin(axis))
        assert_same(pb.argsort(x, axis), x.argsort(axis, kind="stable"))
        opposite = -x if dtype in FLOATS else ~x
        assert_same(pb.argsort(x, axis, descending=True), opposite.argsort(axis, kind="stable"))
        assert_same(pb.sort(x, axis), np.sort(x, axis))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64", "uint64"])
def test_long_rows_sort_with_ties_and_extremes(dtype):
    floats = dtype.startswith("float")
    limits = (np.finfo if floats else np.iinfo)(dtype)
    special = [np.nan, -np.nan, np.inf, -np.inf, -0.0, -3] * floats
    choices = np.array([limits.min, limits.max, *range(40), *special], dtype)
    x = np.random.default_rng(0).choice(choices, (3, 3000))
    np.testing.assert_array_equal(pb.sort(x), np.sort(x))
    np.testing.assert_array_equal(pb.sort(x, descending=True), np.sort(x)[:, ::-1])
    np.testing.assert_array_equal(pb.argsort(x), np.argsort(x, kind="stable"))


def test_nan_sorts_last_and_zeros_tie():
    x = np.array([np.nan, 0.0, np.inf, -0.0, -np.nan, -np.inf, 0.0])
    assert pb.argsort(x).numpy().tolist() == [5, 1, 3, 6, 2, 0, 4]


@pytest.mark.parametrize("dtype", ["float64", "int8", "int32", "uint64"])
def test_scans(dtype):
    rng = np.random.default_rng(4)
    for shape in shapes(rng, 40, min_rank=1):
        x, axis = sample(rng, shape, dtype), int(rng.integers(len(shape)))
        assert_same(pb.cumsum(x, axis), x.cumsum(axis, dtype))
        assert_same(pb.cumprod(x, axis), x.cumprod(axis, dtype))
        later = np.flip(np.flip(x, axis).cumsum(axis, dtype), axis) - x
        assert_same(pb.cumsum(x, axis, exclusive=True, reverse=True), later, scale=x.size)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_and_layer_norm(dtype):
    rng = np.random.default_rng(5)
    for shape in shapes(rng, 40, min_rank=1, empty=False):
        x, axis = sample(rng, shape, dtype), int(rng.integers(len(shape)))
        logs = wide(x) - np.logaddexp.reduce(x.astype(np.longdouble), axis, keepdims=True)
        assert_same(pb.softmax(x, axis), np.exp(logs).astype(dtype))
        assert_same(pb.log_softmax(x, axis), logs.astype(dtype), scale=1)
        centered = wide(x) - wide(x).mean(-1, keepdims=True)
        expected = centered / np.sqrt(wide(x).var(-1, keepdims=True) + 0.1)
        assert_same(pb.layer_norm(x, epsilon=0.1), expected.astype(dtype), scale=2)


def test_softmax_on_extremes():
    x = np.array(
        [[1e30, 0, -np.inf], [-np.inf] * 3, [1, np.nan, 2], [-1e4, -1e4, -np.inf]], "float32"
    )
    expected = np.array([[1, 0, 0], [np.nan] * 3, [np.nan] * 3, [0.5, 0.5, 0]], "float32")
    assert_same(pb.softmax(x), expected)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("dtype", "gap"), [("float32", 30), ("float64", 200)])
@pytest.mark.parametrize("length", [2, 16, 37])
def test_log_softmax_near_zero_keeps_its_digits(length, dtype, gap, optimize):
    graph = pb.Graph()
    y = pb.log_softmax(graph.placeholder("x", dtype, [length, length]))
    [got] = pb.Session(graph, optimize=optimize).run({"x": np.eye(length) * gap}, [y])
    np.testing.assert_allclose(np.diag(got), -(length - 1) * np.exp(-gap), 1e-6)
