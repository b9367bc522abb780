"""Runs a function of arrays on a GPU, and compares it with the CPU's plain plan in float64."""

import numpy as np

import pullback as pb

# The largest error, as a share of the largest result.
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 3e-6, "float64": 1e-13}


def prepare(function, arrays, frozen=(), known=True, **options):
    """A session, feeds and fetches. `frozen` operands are constants."""
    graph = pb.Graph()
    feeds = {f"x{i}": x for i, x in enumerate(arrays) if i not in frozen}
    operands = [
        graph.constant(x)
        if i in frozen
        else graph.placeholder(f"x{i}", x.dtype, x.shape if known else [None] * x.ndim)
        for i, x in enumerate(arrays)
    ]
    return pb.Session(graph, **options), feeds, function(*operands)


def results_of(function, arrays, **options):
    session, feeds, fetches = prepare(function, arrays, **options)
    return session.run(feeds, fetches)


def ops_of(function, arrays, **options):
    session, feeds, fetches = prepare(function, arrays, **options)
    return sorted(step["op"] for step in session.profile(feeds, fetches))


def assert_near(actual, expected, tolerance=None):
    """NaNs and infinities must lie in the same places."""
    assert actual.shape == expected.shape
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    bound = (tolerance or TOLERANCES[actual.dtype.name]) * largest
    np.testing.assert_allclose(actual.astype("float64"), expected, rtol=0, atol=bound)


def assert_like_cpu(device, function, *arrays, tolerance=None, **options):
    expected = results_of(function, [x.astype("float64") for x in arrays], optimize=False)
    actual = results_of(function, arrays, device=device, **options)
    for result, reference in zip(actual, expected, strict=True):
        assert result.dtype == arrays[0].dtype
        assert_near(result, reference, tolerance)


def with_gradients(function):
    """The function's last operand becomes the cotangent of its result."""

    def both(*operands):
        y = function(*operands[:-1])
        return [y, *pb.grad(y, list(operands[:-1]), cotangent=operands[-1])]

    return both


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def channels_last(image):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(image, 1, -1)), -1, 1)


def check_with_gradients(device, function, *arrays, **options):
    shape = function(*(x.astype("float64") for x in arrays)).shape
    cotangent = normal(*shape, dtype=arrays[0].dtype, seed=1)
    assert_like_cpu(device, with_gradients(function), *arrays, cotangent, **options)
