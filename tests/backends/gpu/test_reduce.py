"""Reductions, searches, scans and sorts on a device."""

import itertools

import numpy as np
import pytest
from beside_cpu import check, normal, rng

import pullback as pb

VIEWS = {
    "plain": lambda x: x,
    "channels last": lambda x: pb.transpose(x, [0, 3, 1, 2]),
    "with gaps": lambda x: x[:, ::-2, 1:],
    "broadcast": lambda x: pb.broadcast_to(x[:, :1], x.shape),
}
# Rows and columns, short and long, few and many.
MATRICES = [(1, 1), (3, 70001), (70001, 3), (300, 37), (5, 2049), (1100, 130)]
LARGE = [pytest.param(shape, marks=pytest.mark.hardware) for shape in [(4096, 768), (2, 3000017)]]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_sums_over_any_axes(device, view):
    subsets = [axes for count in range(5) for axes in itertools.combinations(range(4), count)]
    check(
        device,
        lambda x: [pb.sum(view(x), list(axes), len(axes) % 2 == 0) for axes in subsets],
        normal(3, 9, 70, 11) + 1,
    )


@pytest.mark.parametrize("shape", MATRICES + LARGE, ids=str)
def test_reductions_of_matrices(device, shape):
    def reductions(x):
        along = [f(x, axis) for f in (pb.mean, pb.max, pb.argmax, pb.argmin) for axis in (0, 1)]
        return [*along, pb.sum(x), pb.sum_to_shape(x, [shape[1]]), pb.sum_to_shape(x, shape)]

    check(device, reductions, (normal(*shape) + 1).round())  # Rounding makes ties.


def test_nan_and_infinities(device):
    x = normal(5, 20000)
    x[0, [19000, 777]], x[1], x[2, [15000, 9]], x[3, 0] = np.nan, -np.inf, np.inf, np.nan
    check(device, lambda x: [f(x, 1) for f in (pb.sum, pb.max, pb.argmax, pb.argmin)], x)


@pytest.mark.parametrize(
    ("dtype", "reduce"),
    [
        ("float16", pb.mean),
        ("float64", pb.prod),
        ("int8", pb.mean),
        ("int64", pb.prod),
        ("uint64", pb.min),
        ("bool", pb.max),
    ],
)
def test_other_dtypes(device, dtype, reduce):
    x = rng.integers(1, 100, (2, 3000, 3)).astype(dtype)
    x = x / 1000 + 0.95 if dtype == "float64" else x
    check(device, lambda x: reduce(x, [0, 1]), x, tolerance=1e-3 if dtype == "float16" else 1e-12)


def test_empty_arrays(device):
    def results(x):
        return [pb.sum(x, 0), pb.max(x, 0), pb.mean(x, 1), pb.cumsum(x, 0), pb.argsort(x, 1)]

    check(device, results, normal(0, 3))


@pytest.mark.parametrize("shape", MATRICES, ids=str)
def test_scans(device, shape):
    def scans(x):
        ways = itertools.product((pb.cumsum, pb.cumprod), (0, 1), (False, True))
        results = [f(x, axis, exclusive=True, reverse=reverse) for f, axis, reverse in ways]
        return [*results, pb.cumsum((x * 1e15).astype("int64"), 1), *pb.grad(results[4], [x])]

    check(device, scans, 1 + normal(*shape) / 1000)


@pytest.mark.parametrize("shape", [(1, 1), (70, 64), (3, 4500), (2, 513)], ids=str)
def test_sorts_are_stable(device, shape):
    x = normal(*shape).round(1)  # It has zeros of both signs.
    x.flat[::97] = np.nan

    def orders(x):
        tops = [pb.top_k(x, min(k, shape[1]), largest=k == 5) for k in (0, 5, 100)]
        return [pb.argsort(x), pb.argsort(x, 0, True), pb.sort(x), *itertools.chain(*tops)]

    check(device, orders, x, tolerance=0)


@pytest.mark.parametrize("dtype", ["float64", "int8", "int64", "uint64"])
def test_sorts_of_other_dtypes(device, dtype):
    check(device, pb.argsort, rng.integers(-(2**62), 2**62, 300).astype(dtype))
