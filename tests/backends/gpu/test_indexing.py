"""Gathers and scatters on a device."""

import numpy as np
import pytest
from beside_cpu import check, normal, rng

import pullback as pb


@pytest.mark.parametrize("shape", [(), (0,), (7,), (40, 9)], ids=str)
@pytest.mark.parametrize(("dtype", "index"), [("float32", "int64"), ("float16", "int32")])
def test_take(device, shape, dtype, index):
    def taken(x, indices):
        views = x, pb.transpose(x, [2, 0, 1]), x[::-1, 1::2]
        return [pb.take(view, indices, axis) for view in views for axis in range(3)]

    indices = rng.integers(-5, 5, shape).astype(index)
    check(device, taken, normal(5, 11, 6, dtype=dtype), indices, tolerance=0)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_take_along_axis_and_its_gradient(device, axis):
    def taken(x, indices):
        y = pb.take_along_axis(x, pb.transpose(indices), axis)
        return [y, *pb.grad(y * y, [x])]

    check(device, taken, normal(9, 30, 8), rng.integers(-8, 8, (7, 29, 8)))


@pytest.mark.parametrize("count", [1, 200, 2500])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_scatter_with_repeated_indices(device, count, dtype, axis):
    def scattered(x, indices, updates):
        x, updates = (x, updates) if axis == 0 else (x.T, updates.T)
        ways = "replace", "add", "multiply", "min", "max"
        return [pb.scatter(x, indices, u, axis, how) for how in ways for u in (updates, x[0, 0])]

    # Half are one index, as padding is.
    indices = np.where(rng.random(count) < 0.5, 3, rng.integers(-700, 700, count))
    x, updates = normal(700, 5), normal(count, 5)
    if dtype == "float32":
        x, updates = 1 + x / 100, 1 + updates / 100
        updates[-1, 0] = np.nan
    else:
        x, updates = (x * 9).astype(dtype), (updates * 9).astype(dtype)
    check(device, scattered, x, indices, updates, tolerance=1e-5)


@pytest.mark.parametrize(
    "sizes", [(50, 33, 4, 300), pytest.param((30522, 768, 32, 128), marks=pytest.mark.hardware)]
)
def test_an_embeddings_gradient_is_the_same_in_every_run(device, sizes):
    words, depth, *batch = sizes
    arrays = normal(words, depth), rng.zipf(1.3, batch) % words, normal(*batch, depth)

    def gradient(table, ids, g):
        return pb.grad(pb.take(table, ids), [table], cotangent=g)

    first, second = (check(device, gradient, *arrays, tolerance=1e-5) for _ in range(2))
    np.testing.assert_array_equal(first[0], second[0])


@pytest.mark.parametrize("count", [3, 600])
@pytest.mark.parametrize("bad", [9, -10, 2**40])
@pytest.mark.parametrize(
    "use",
    [pb.take, lambda x, i: pb.scatter(x, i, x[0]), lambda x, i: pb.take_along_axis(x[:, 0], i, 0)],
    ids=["take", "scatter", "take_along_axis"],
)
def test_a_bad_index_is_an_error(device, use, bad, count):
    graph = pb.Graph()
    y = use(graph.placeholder("x", "float32", [9, 4]), graph.placeholder("i", "int64", [count]))
    session = pb.Session(graph, device=device)
    feeds = {"x": normal(9, 4), "i": np.zeros(count, "int64")}
    (before,) = session.run(feeds, [y])
    with pytest.raises(pb.Error, match=f"index {bad} is out of range for an axis of length 9"):
        session.run(feeds | {"i": np.append(feeds["i"][1:], bad)}, [y])
    np.testing.assert_array_equal(session.run(feeds, [y])[0], before)
