"""The tuned kernels of products, convolutions, recurrences and attention, on odd shapes."""

import itertools
from functools import partial

import numpy as np
import pytest
from arrays import sample
from pullback._core import _internal
from targets import target  # noqa: F401

import pullback as pb

pytestmark = pytest.mark.usefixtures("target")

# The largest error, as a share of the largest result.
TOLERANCES = {"float32": 5e-6, "float64": 1e-13}


def assert_close(actual, expected, case, noise=0.0):
    assert actual.shape == expected.shape, case
    bound = TOLERANCES[actual.dtype.name] * np.abs(expected).max(initial=0)
    assert np.abs(actual - expected).max(initial=0) <= max(bound, noise), case


def run(function, *arrays, frozen=(), threads=1, optimize=True):
    """The results of `function` in a plan, for which the `frozen` operands are constants."""
    graph = pb.Graph()
    feeds = {f"x{i}": x for i, x in enumerate(arrays) if i not in frozen}
    operands = [
        graph.constant(x) if i in frozen else graph.placeholder(f"x{i}", x.dtype, x.shape)
        for i, x in enumerate(arrays)
    ]
    return pb.Session(graph, threads=threads, optimize=optimize).run(feeds, function(*operands))


def with_gradients(function, cotangent):
    def both(*operands):
        y = function(*operands)
        return [y, *pb.grad(y, list(operands), cotangent=cotangent)]

    return both


def wide(*arrays):
    return [x.astype("float64") for x in arrays]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def matrix_sizes(rng):
    """Sizes around those of vectors, tiles and blocks, and a few that span many blocks."""
    yield from [(7, 700, 1100), (130, 90, 1300), (1, 530, 900), (30, 20, 5000), (800, 1, 70)]
    for _ in range(60):
        lengths = [0, 1, 1, 2, 3, 7, 16, 32, 64, *rng.integers(1, 40, 5), *rng.integers(40, 200, 3)]
        yield tuple(int(length) for length in rng.choice(lengths, 3))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_matmul(dtype):
    rng = np.random.default_rng(0)
    batches = [((), ())] * 4 + [((3,), ()), ((2, 1), (3,)), ((), (2,)), ((2,), (1, 1))]
    for index, (rows, columns, depth) in enumerate(matrix_sizes(rng)):
        left, right = batches[0] if depth > 200 else pick(rng, *batches)
        a = sample(rng, (*left, rows, depth), dtype)
        b = sample(rng, (*right, depth, columns), dtype)
        product = np.matmul(*wide(a, b))
        bias, addend = sample(rng, (columns,), dtype), sample(rng, product.shape, dtype)
        case = (a.shape, a.strides, b.shape, b.strides)
        assert_close(pb.matmul(a, b).numpy(), product, case)
        for frozen in ((), (1,)):
            (y,) = run(
                lambda a, b, bias, addend: [pb.relu(a @ b + bias + pb.negative(addend))],
                *(a, b, bias, addend),
                frozen=frozen,
                threads=1 + index % 3,
            )
            assert_close(y, np.maximum(product + bias - addend, 0), case)
        (y,) = run(lambda a, b: [a @ b], a, b, threads=3)
        assert_close(y, product, case)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integer_sums_wrap(dtype):
    rng = np.random.default_rng(1)
    for left, right in [((5, 9), (9, 21)), ((2, 1, 3, 4), (3, 4, 2)), ((7,), (2, 7, 3))]:
        a, b = sample(rng, left, dtype), sample(rng, right, dtype)
        np.testing.assert_array_equal(pb.matmul(a, b).numpy(), a @ b, strict=True)


def centered_product(a, b, a_zero, b_zero):
    return (a.astype("int32") - a_zero) @ (b.astype("int32") - b_zero)


@pytest.mark.parametrize("left", ["uint8", "int8"])
@pytest.mark.parametrize("right", ["uint8", "int8"])
def test_quantised_products_are_exact(left, right):
    rng = np.random.default_rng(8)

    def planned(*operands):
        results = [centered_product(*operands)]
        assert "matmul_int8" in _internal.resolved_ops(results, lowered=True)
        return results

    for rows, columns, depth in [(1, 300, 701), (131, 70, 1030), (5, 1, 1027), (3, 400, 3)]:
        a, b = sample(rng, (2, rows, depth), left), sample(rng, (depth, columns), right)
        # The largest products, pairs of which would saturate 16 bits.
        a[0, 0], b[:, 0] = np.iinfo(left).max, np.iinfo(right).max
        shapes = pick(rng, (), (rows, 1)), pick(rng, (), (columns,))
        zeros = [np.array(rng.integers(-128, 256, shape), "int32") for shape in shapes]
        (y,) = run(planned, a, b, *zeros, frozen=(1,), threads=2)
        np.testing.assert_array_equal(y, centered_product(a, b, *zeros), strict=True)


def test_zero_points_along_the_sum_are_not_taken_out_of_it():
    rng = np.random.default_rng(9)
    a, b = sample(rng, (40, 40), "uint8"), sample(rng, (40, 40), "int8")
    for shapes in [((40,), ()), ((), (40, 1))]:
        zeros = [np.array(rng.integers(9, size=shape), "int32") for shape in shapes]
        (y,) = run(lambda *x: [centered_product(*x)], a, b, *zeros, frozen=(1,))
        np.testing.assert_array_equal(y, centered_product(a, b, *zeros))


def test_clamp_keeps_nan():
    a = np.array([[np.nan], [np.inf], [-np.inf]], "float32")
    (y,) = run(lambda a, b: [pb.clip(a @ b, 0, 6)], a, np.ones((1, 21), "float32"), frozen=(1,))
    np.testing.assert_array_equal(y, np.tile([[np.nan], [6], [0]], 21))


@pytest.mark.parametrize("high", [np.inf, 2])
@pytest.mark.parametrize(
    ("shape", "weight", "groups"),
    [
        ((9, 21), (21, 5), 0),
        ((2, 19, 5, 4), (19, 1, 3, 3), 19),
        ((1, 21, 23, 22), (40, 21, 3, 3), 1),
    ],
)
def test_gradient_of_a_clamp_is_fused(shape, weight, groups, high):
    rng = np.random.default_rng(10)
    x, weight = sample(rng, shape, "float32").round(), sample(rng, weight, "float32")

    def gradient(x, weight):
        y = pb.relu(x) if high == np.inf else pb.clip(x, 0, high)
        results = pb.grad(pb.conv(y, weight, groups=groups) if groups else y @ weight, [x])
        assert not {"where", "chain"} & _internal.resolved_ops(results, lowered=True)
        return results

    (actual,), (expected,) = (run(gradient, x, weight, optimize=o) for o in (True, False))
    assert_close(actual, expected, shape)
    np.testing.assert_array_equal(actual != 0, (x > 0) & (x < high))


def convolve(x, weight, cotangent, groups, strides, dilations, before, after):
    """A convolution and both gradients, a tap at a time."""
    x, weight, cotangent = wide(x, weight, cotangent)
    results = [np.zeros(array.shape) for array in (cotangent, x, weight)]
    y, dx, x, cotangent = (
        array.reshape(len(x), groups, -1, *array.shape[2:])
        for array in (*results[:2], x, cotangent)
    )
    dw, weight = (w.reshape(groups, -1, *w.shape[1:]) for w in (results[2], weight))
    for tap in itertools.product(*map(range, weight.shape[3:])):
        axes = zip(y.shape[3:], strides, tap, dilations, before, strict=True)
        places = [np.arange(count) * step + k * gap - pad for count, step, k, gap, pad in axes]
        inside = [(at >= 0) & (at < length) for at, length in zip(places, x.shape[3:], strict=True)]
        source = (..., *np.ix_(*(at[keep] for at, keep in zip(places, inside, strict=True))))
        result = (..., *np.ix_(*map(np.flatnonzero, inside)))
        read, given = (part.reshape(*part.shape[:3], -1) for part in (x[source], cotangent[result]))
        y[result] += (weight[(..., *tap)] @ read).reshape(y[result].shape)
        dx[source] += (weight[(..., *tap)].swapaxes(1, 2) @ given).reshape(dx[source].shape)
        dw[(..., *tap)] = (given @ read.swapaxes(2, 3)).sum(0)
    return results


def check_convolution(rng, dtype, batch, groups, inputs, outputs, size, kernel, **window):
    axes = zip(size, kernel, *window.values(), strict=True)
    lengths = [
        (n + lead + tail - (k - 1) * gap - 1) // step + 1 for n, k, step, gap, lead, tail in axes
    ]
    if min(lengths) < 1:
        return
    x = sample(rng, (batch, groups * inputs, *size), dtype)
    weight = sample(rng, (groups * outputs, inputs, *kernel), dtype)
    cotangent = sample(rng, (batch, groups * outputs, *lengths), dtype)
    bias = sample(rng, (groups * outputs, *[1] * len(size)), dtype)
    case = (x.shape, x.strides, weight.shape, weight.strides, groups, window)
    expected = convolve(x, weight, cotangent, groups, **window)

    def conv(x, weight):
        return pb.conv(x, weight, groups=groups, **window)

    actual = run(with_gradients(conv, cotangent), x, weight, threads=pick(rng, 1, 2, 3))
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, case)
    (y,) = run(
        lambda x, weight, bias, addend: [pb.relu(conv(x, weight) + bias + addend)],
        *(x, weight, bias, cotangent),
        frozen=(1, 2),
        threads=pick(rng, 1, 2, 3),
    )
    assert_close(y, np.maximum(expected[0] + bias + cotangent, 0), case)


def any_window(rng, rank):
    choices = {
        "strides": [1, 1, 2, 3],
        "dilations": [1, 1, 1, 2],
        "before": [0, 0, 1, 2, 4, -1],
        "after": [0, 0, 1, 3, -1],
    }
    return {name: rng.choice(values, rank).tolist() for name, values in choices.items()}


def plain_window(before, after, stride=1):
    return {"strides": [stride] * 2, "dilations": [1, 1], "before": before, "after": after}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("kind", ["dense", "grouped", "small groups", "depthwise"])
def test_convolutions(kind, dtype):
    rng = np.random.default_rng(2)
    for _ in range(30):
        rank = pick(rng, 1, 2, 2, 2, 3)
        few, many = int(rng.integers(2, 6)), int(rng.integers(2, 80))
        channels = {
            "dense": (1, pick(rng, 1, 3, 16, many), int(rng.integers(1, 80))),
            "grouped": (few, pick(rng, 2, 4, 8, 19), pick(rng, 1, 4, 8, 21)),
            "small groups": (int(rng.integers(2, 20)), *[pick(rng, 2, 4, 8)] * 2),
            "depthwise": (many, 1, pick(rng, 1, 1, few)),
        }[kind]
        size = rng.integers(1, [500, 18, 7][rank - 1], rank).tolist()
        kernel = rng.choice([1, 2, 3, 3, 5 if rank < 3 else 1], rank).tolist()
        batch = pick(rng, 1, 1, 2, 3)
        check_convolution(rng, dtype, batch, *channels, size, kernel, **any_window(rng, rank))


@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "size", "kernel", "window"),
    [
        # Pointwise, and filters of several chunks.
        (2, 70, 150, [9, 5], [1, 1], plain_window([0, 0], [0, 0])),
        (1, 1100, 70, [5, 4], [1, 1], plain_window([0, 0], [0, 0], stride=2)),
        (1, 500, 130, [7, 6], [3, 3], plain_window([1, 1], [1, 1], stride=2)),
        # Winograd: a filter in pieces, a whole one, and many groups of tiles.
        (1, 250, 140, [14, 15], [3, 3], plain_window([1, 1], [1, 1])),
        (3, 21, 70, [37, 29], [3, 3], plain_window([0, 2], [3, 1])),
        (2, 33, 17, [61, 66], [3, 3], plain_window([-1, 4], [0, -2])),
    ],
)
def test_large_convolutions(batch, inputs, outputs, size, kernel, window):
    rng = np.random.default_rng(3)
    check_convolution(rng, "float32", batch, 1, inputs, outputs, size, kernel, **window)


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("operand", ["image", "weight", "cotangent"])
@pytest.mark.parametrize(("inputs", "outputs", "size"), [(250, 140, [14, 15]), (21, 70, [37, 29])])
def test_winograd_keeps_a_special_value_to_its_readers(inputs, outputs, size, operand, value):
    rng = np.random.default_rng(11)
    shapes = {
        "image": (1, inputs, *size),
        "weight": (outputs, inputs, 3, 3),
        "cotangent": (1, outputs, *size),
    }
    arrays = {name: rng.uniform(-1, 1, shape).astype("float32") for name, shape in shapes.items()}
    arrays[operand][(0, 17, 1, 1) if operand == "weight" else (0, 17, 4, 11)] = value
    x, weight, cotangent = arrays.values()
    window = plain_window([1, 1], [1, 1])
    with np.errstate(invalid="ignore"):
        expected = convolve(x, weight, cotangent, 1, **window)
    conv = partial(pb.conv, **window)
    actual = run(with_gradients(conv, cotangent), x, weight, threads=2, optimize=False)
    # Here the result takes the place of the addend, which a second try must not find overwritten.
    actual += run(lambda x, w, c: [pb.relu(conv(x, w) + 2 * c)], x, weight, cotangent, frozen=(1,))
    expected.append(np.maximum(expected[0] + 2 * cotangent, 0))
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=5e-4)


def test_convolution_of_no_channels_is_its_bias():
    x, weight = np.zeros((2, 0, 4), "float32"), np.zeros((3, 0, 2), "float32")
    bias = np.array([[1], [2], [3]], "float32")
    (y,) = run(lambda x, w, b: [pb.conv(x, w) + b], x, weight, bias)
    np.testing.assert_array_equal(y, np.broadcast_to(bias, (2, 3, 3)))


def check_against_expansion(function, arrays, cotangent, threads, frozen, noise=0.0):
    expected = run(with_gradients(function, *wide(cotangent)), *wide(*arrays), optimize=False)
    actual = run(with_gradients(function, cotangent), *arrays, threads=threads)
    actual += run(lambda *x: [function(*x)], *arrays, threads=threads, frozen=frozen)
    for pair in zip(actual, [*expected, expected[0]], strict=True):
        assert_close(*pair, [(x.shape, x.strides) for x in arrays], noise)


def lstm(*operands):
    hidden, cell = pb.lstm(*operands)
    return hidden + cell


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("function", "gates"), [(lstm, 4), (pb.gru, 3)])
def test_recurrences(function, gates, dtype):
    rng = np.random.default_rng(4)
    sizes = [(1, 1, 1), (4, 2, 5), (5, 29, 37), (3, 1, 270), (3, 2, 320), (0, 2, 3)]
    for steps, batch, width in sizes:
        arrays = [
            sample(rng, (steps, batch, gates * width), dtype),
            sample(rng, (gates * width, width), dtype) / width**0.5,
            sample(rng, (batch, width) if gates == 4 else (width,), dtype),
            sample(rng, (batch, width), dtype),
        ]
        cotangent = sample(rng, (steps, batch, width), dtype)
        check_against_expansion(function, arrays, cotangent, threads=2, frozen=(1,))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_interpolation(interpolation, dtype):
    rng = np.random.default_rng(6)
    for _ in range(10):
        x = sample(rng, rng.integers(1, [4, 40, 30, 30]).tolist(), dtype)
        size = rng.integers(1, 70, 2).tolist()
        resize = partial(pb.resize, size=size, axes=[2, 3], interpolation=interpolation)
        cotangent = sample(rng, (*x.shape[:2], *size), dtype)
        check_against_expansion(resize, [x], cotangent, threads=2, frozen=())


def attention(queries, keys, values, mask):
    return pb.softmax(queries @ keys * 0.25 + mask) @ values


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_attention(dtype):
    rng = np.random.default_rng(5)
    for batch, shared, length, positions, depth, width, mask in [
        ((2, 3), (2, 3), 7, 9, 5, 4, (2, 1, 1, 9)),
        ((2, 3), (2, 1), 1, 33, 16, 32, ()),
        ((), (), 131, 700, 8, 3, (131, 700)),
        ((3,), (), 20, 1, 1, 1, (20, 1)),
        ((2,), (2,), 0, 4, 3, 2, (4,)),
    ]:
        shapes = [(*batch, length, depth), (*shared, depth, positions), (*shared, positions, width)]
        arrays = [sample(rng, shape, dtype) for shape in (*shapes, mask)]
        cotangent = sample(rng, (*batch, length, width), dtype)
        # Softmax ignores a mask that is equal for all keys, so its gradient is only rounding error.
        noise = TOLERANCES[dtype] if mask[-1:] in [(), (1,)] else 0
        check_against_expansion(attention, arrays, cotangent, threads=2, frozen=(), noise=noise)


def guarded_attention(queries, keys, values, mask, fill=0):
    weights = pb.softmax(queries @ keys + mask)
    return pb.where(pb.isnan(weights), fill, weights) @ values


@pytest.mark.parametrize("function", [attention, guarded_attention])
def test_attention_with_masked_and_undefined_rows(function):
    rng = np.random.default_rng(6)
    arrays = [sample(rng, shape, "float32") for shape in [(5, 4), (4, 19), (19, 3), (5, 19)]]
    mask = arrays[3]
    mask[0, 1:], mask[1], mask[2], mask[3, 17] = -np.inf, np.finfo("float32").min, -np.inf, np.nan
    fused, plain = (run(lambda *x: [function(*x)], *arrays, optimize=o)[0] for o in (True, False))
    np.testing.assert_allclose(fused, plain, atol=1e-6)
    assert np.isnan(fused).any(1).tolist() == [False, False, *[function is attention] * 2, False]


@pytest.mark.parametrize(
    ("raised", "function"),
    [
        (True, attention),
        (True, guarded_attention),
        (False, lambda q, k, v, m: guarded_attention(q, k, v, m, fill=1)),
        (True, lambda q, k, v, m: pb.softmax(m + (q * 0.5) @ (0.5 * k) / 3) @ v),
        (True, lambda q, k, v, m: pb.softmax(q @ k) @ v),
        (False, lambda q, k, v, m: pb.softmax(q @ k, 0) @ v),
        (False, lambda q, k, v, m: pb.softmax((q @ k + m) * 0.5) @ v),
        (False, lambda q, k, v, m: pb.softmax(q @ k * m) @ v),
        (False, lambda q, k, v, m: pb.softmax(3 / (q @ k)) @ v),
        (False, lambda q, k, v, m: pb.softmax(q @ k + pb.stack([m, v])) @ v),
        (False, lambda q, k, v, m: pb.log_softmax(q @ k) @ v),
        (False, lambda q, k, v, m: v @ pb.softmax(q @ k)),
    ],
)
def test_only_attention_is_raised(raised, function):
    rng = np.random.default_rng(7)
    arrays = [sample(rng, (4, 4), "float64") for _ in range(4)]

    def checked(*operands):
        results = [function(*operands)]
        assert ("attention" in _internal.resolved_ops(results)) == raised
        return results

    assert_close(*(run(checked, *arrays, optimize=o)[0] for o in (True, False)), raised)
