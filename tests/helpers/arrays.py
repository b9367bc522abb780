"""Seeded random arrays in every kind of layout, for comparisons with NumPy."""

import numpy as np

import pullback as pb

FLOATS = ["float16", "float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


def shapes(rng, count, *, min_rank=0, empty=True):
    """Mostly small shapes, and some that span several of the kernels' blocks."""
    lengths = [0] * empty + [1, 1, 2, 2, 3, 3, 5, 7, 17, 33]
    for index in range(count):
        shape = [int(length) for length in rng.choice(lengths, rng.integers(min_rank, 4))]
        if index % 4 == 3:
            shape = shape[:2]
            shape.insert(
                rng.integers(len(shape) + 1), int(rng.integers(200, 1200)) // max([1, *shape]) * 5
            )
        yield tuple(shape)


def broadcastable(rng, shape):
    """A shape that broadcasts to `shape`."""
    if rng.random() < 0.5:
        return shape
    return tuple(1 if rng.random() < 0.4 else n for n in shape[rng.integers(len(shape) + 1) :])


def sample(rng, shape, dtype, *, nonzero=False):
    """An array that may be transposed, reversed or stepped. Integers span their whole range."""
    plain = rng.random() < 0.3
    order = np.arange(len(shape)) if plain else rng.permutation(len(shape))
    steps = [1 if plain else int(rng.choice([1, 1, 1, 2, -1])) for _ in shape]
    size = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    if dtype == "bool":
        values = rng.random(size) < 0.5
    elif dtype in INTEGERS:
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size, dtype, endpoint=True)
        values = np.where(rng.random(size) < 0.5, values % 4, values)
    else:
        values = rng.normal(size=size)
    values = np.array(values, dtype)
    if nonzero:
        values[values == 0] = 1
    view = values[(*(slice(None, None, step) for step in steps), ...)]
    return view.transpose(np.argsort(order))


def assert_same(actual, expected, *, scale=0.0):
    """Equal in shape and dtype, and to 8 roundings of the larger of `expected` and `scale`."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    info = np.finfo(expected.dtype)
    tolerance = 8 * float(info.eps)
    np.testing.assert_allclose(
        actual, expected, tolerance, tolerance * max(scale, float(info.tiny))
    )


def as_list(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def assert_close(actual, expected, tolerance=1e-10):
    """For one array or several: equal in shape, and in value to `tolerance`."""
    for ours, theirs in zip(as_list(actual), as_list(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), tolerance, tolerance)


def check_in_graph(function, *arrays, order=2, static=False):
    """With lengths that are not known, `function` gives its eager values and true gradients."""
    graph = pb.Graph()
    feeds = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
    inputs = [
        graph.placeholder(name, x.dtype, x.shape if static else [None] * x.ndim)
        for name, x in feeds.items()
    ]
    outputs = as_list(function(*inputs))
    assert_close(
        pb.Session(graph, threads=1).run(feeds, outputs), as_list(function(*map(pb.Tensor, arrays)))
    )
    floats = [x for x in inputs if x.dtype.kind == "f"]
    for output in outputs:
        if floats and order and output.dtype.kind == "f":
            pb.check_gradients(output, floats, feeds, order=order)
