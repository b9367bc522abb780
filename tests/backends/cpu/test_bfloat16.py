"""Products, convolutions and recurrences at `precision="bfloat16"`, on odd shapes."""

import numpy as np
import pytest
from arrays import sample
from targets import assert_uses_tiles, on_kernels
from test_products import any_window, assert_close, convolve, plain_window, wide, with_gradients

import pullback as pb

ROUNDING = {"amx", "avx512_bf16"}
rounding_row = on_kernels(lambda name: name in ROUNDING)
any_row = on_kernels(lambda name: True)
where_it_rounds = pytest.mark.usefixtures("rounding_row")


def rounded(x):
    """The nearest bfloat16, with ties to even."""
    bits = np.ascontiguousarray(x).view("uint32")
    nearest = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("float32")
    return np.where(np.isnan(x), x, nearest)


def multiplied(*arrays):
    """The operands of a layer that is sure to round them."""
    return wide(*map(rounded, arrays))


def run(function, *arrays, frozen=(), precision="bfloat16", **options):
    graph = pb.Graph()
    feeds = {f"x{i}": x for i, x in enumerate(arrays) if i not in frozen}
    operands = [
        graph.constant(x) if i in frozen else graph.placeholder(f"x{i}", x.dtype, x.shape)
        for i, x in enumerate(arrays)
    ]
    return pb.Session(graph, precision=precision, **options).run(feeds, function(*operands))


@pytest.mark.parametrize(
    ("rows", "columns", "depth", "frozen"),
    [
        *[(*size, (1,)) for size in [(1, 1, 16), (2, 530, 901), (7, 700, 1100), (13, 17, 33)]],
        *[(*size, (1,)) for size in [(30, 20, 5001), (803, 33, 71), (130, 90, 2300)]],
        *[(*size, ()) for size in [(64, 65, 25), (131, 70, 1031), (70, 450, 777), (801, 129, 64)]],
    ],
)
@where_it_rounds
def test_matmul(rows, columns, depth, frozen):
    rng = np.random.default_rng(depth)
    for index in range(6):
        a, b = sample(rng, (rows, depth), "float32"), sample(rng, (depth, columns), "float32")
        bias, addend = sample(rng, (columns,), "float32"), sample(rng, (rows, columns), "float32")
        (y,) = run(
            lambda a, b, bias, addend: [pb.relu(a @ b + bias + addend)],
            *(a, b, bias, addend),
            frozen=frozen,
            threads=1 + index % 3,
        )
        expected = np.maximum(np.matmul(*multiplied(a, b)) + bias + addend, 0)
        assert_close(y, expected, (a.strides, b.strides))


@where_it_rounds
@pytest.mark.parametrize("orders", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(("count", "threads"), [(2, 1), (3, 2), (8, 2)])
def test_stacks_of_matrices(orders, count, threads):
    rng = np.random.default_rng(count)
    a, b = (
        (x.mT.copy().mT if by_columns else x)
        for shape, by_columns in zip([(65, 131), (131, 81)], orders, strict=True)
        for x in [rng.normal(size=(count, *shape)).astype("float32")]
    )
    (y,) = run(lambda a, b: [a @ b], a, b, threads=threads)
    assert_close(y, np.matmul(*multiplied(a, b)), orders)


@pytest.mark.parametrize("frozen", [(), (1,)])
@pytest.mark.parametrize("order", ["C", "F"])
@where_it_rounds
def test_nan_and_infinity_reach_only_their_own_sums(order, frozen):
    rng = np.random.default_rng(1)
    a, b = (
        np.array(rng.normal(size=size), "float32", order=order) for size in [(65, 33), (33, 67)]
    )
    a[3, 0], a[9, 32], a[20, 7], b[0, 5], b[32, 66] = np.inf, -np.inf, np.nan, np.nan, np.inf
    (y,) = run(lambda a, b: [a @ b], a, b, frozen=frozen)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(y, np.einsum("ik,kj", *multiplied(a, b)), rtol=0, atol=1e-5)


def check_convolution(rng, batch, groups, inputs, outputs, size, kernel, window):
    x = sample(rng, (batch, groups * inputs, *size), "float32")
    weight = sample(rng, (groups * outputs, inputs, *kernel), "float32")

    def conv(x, weight):
        return pb.conv(x, weight, groups=groups, **window)

    cotangent = sample(rng, conv(x, weight).shape, "float32")
    case = (x.shape, x.strides, weight.shape, weight.strides, groups, window)
    expected = convolve(*multiplied(x, weight, cotangent), groups, **window)
    threads = int(rng.integers(1, 4))
    actual = run(with_gradients(conv, cotangent), x, weight, threads=threads)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, case)
    (y,) = run(
        lambda x, weight, addend: [pb.relu(conv(x, weight) + addend)],
        *(x, weight, cotangent),
        frozen=(1,),
        threads=threads,
    )
    assert_close(y, np.maximum(expected[0] + cotangent, 0), case)


@pytest.mark.parametrize("rank", [1, 2, 3])
@where_it_rounds
def test_convolutions_and_their_gradients(rank):
    rng = np.random.default_rng(rank)
    for groups, inputs, outputs in [(1, 13, 37), (1, 70, 15), (3, 14, 22), (1, 32, 80)] * 2:
        size = rng.integers(9, 12, rank) * (12 if rank == 1 else 1)
        kernel, batch = [2, *rng.integers(1, 4, rank - 1)], int(rng.integers(3, 6))
        check_convolution(rng, batch, groups, inputs, outputs, size, kernel, any_window(rng, rank))


@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "size", "kernel", "window"),
    [
        (2, 71, 150, [9, 5], [1, 1], plain_window([0, 0], [0, 0])),
        (2, 2201, 70, [9, 7], [1, 1], plain_window([0, 0], [0, 0], stride=2)),
        (3, 501, 130, [7, 6], [3, 3], plain_window([1, 1], [1, 1], stride=2)),
        (2, 250, 140, [5, 5], [3, 3], plain_window([1, 1], [1, 1])),
        (2, 3, 64, [30, 31], [7, 7], plain_window([3, 3], [3, 3], stride=2)),
    ],
)
@where_it_rounds
def test_large_convolutions(batch, inputs, outputs, size, kernel, window):
    check_convolution(np.random.default_rng(4), batch, 1, inputs, outputs, size, kernel, window)


@where_it_rounds
def test_only_the_pointwise_layers_around_a_depthwise_one_are_rounded():
    rng = np.random.default_rng(5)
    shapes = [(1, 25, 40, 41), (75, 25, 1, 1), (75, 1, 3, 3), (30, 75, 1, 1)]
    x, first, middle, last = (rng.normal(size=shape).astype("float32") for shape in shapes)
    (y,) = run(
        lambda x, a, b, c: [pb.conv(pb.conv(pb.conv(x, a), b, groups=75), c)],
        *(x, first, middle, last),
        frozen=(1, 2, 3),
    )
    between = pb.conv(pb.conv(*multiplied(x, first)), *wide(middle), groups=75).numpy()
    expected = pb.conv(*multiplied(between.astype("float32"), last)).numpy()
    # The few values that lie half way between two others may be rounded either way.
    assert np.median(np.abs(y - expected)) < 1e-6 * np.abs(expected).max()
    assert np.abs(y - expected).max() < 2e-3 * np.abs(expected).max()


@pytest.mark.parametrize(("function", "gates"), [(lambda *x: pb.lstm(*x)[0], 4), (pb.gru, 3)])
def test_recurrences_follow_float32(function, gates, rounding_row):
    rng = np.random.default_rng(9)
    # Large layers take long on the model of AMX.
    large = [(2, 35, 130)] if rounding_row == "amx" else [(3, 2, 320), (2, 50, 600)]
    for steps, batch, width in [(5, 29, 37), (3, 1, 271), *large]:
        third = (batch, width) if gates == 4 else (width,)
        shapes = [(steps, batch, gates * width), (gates * width, width), third, (batch, width)]
        arrays = [sample(rng, shape, "float32") for shape in shapes]
        arrays[1] = arrays[1] / width**0.5
        both = with_gradients(function, sample(rng, (steps, batch, width), "float32"))
        expected = run(both, *arrays, precision="float32")
        actual = run(both, *arrays, threads=2)
        actual += run(lambda *x: [function(*x)], *arrays, threads=2, frozen=(1,))
        for y, z in zip(actual, [*expected, expected[0]], strict=True):
            error = np.abs(y - z).max() / np.abs(z).max()
            assert 1e-5 < error < 2e-2, (steps, batch, width)


def attend(queries, keys, values, cotangent, causal):
    """Attention and its gradients, with the operands of each product rounded."""

    def product(a, b):
        return np.matmul(*multiplied(a.astype("float32"), b.astype("float32")))

    scale = queries.shape[-1] ** -0.5
    scores = product(queries, keys.mT) * scale
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:]), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    d_weights = product(cotangent, values.mT)
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True)) * scale
    return [
        product(weights, values),
        product(d_scores, keys),
        product(d_scores.mT, queries),
        product(weights.mT, cotangent),
    ]


@where_it_rounds
@pytest.mark.parametrize(
    ("length", "positions", "depth", "width", "causal"),
    [(37, 41, 25, 27, False), (131, 701, 32, 70, False), (108, 108, 64, 33, True)],
)
def test_attention(length, positions, depth, width, causal):
    rng = np.random.default_rng(12)
    shapes = [(length, depth), (positions, depth), (positions, width), (length, width)]
    for threads, order in [(1, (0, 1, 2)), (2, (1, 0, 2)), (2, (0, 2, 1))]:
        arrays = [rng.normal(size=(2, *shape)).astype("float32") for shape in shapes]
        *operands, cotangent = (x.transpose(order).copy().transpose(order) for x in arrays)
        both = with_gradients(lambda *x: pb.attention(*x, causal=causal), cotangent)
        actual = run(both, *operands, threads=threads)
        for y, z in zip(actual, attend(*arrays, causal), strict=True):
            # The few weights that lie half way between two others may be rounded either way.
            assert np.median(np.abs(y - z)) < 1e-6 * np.abs(z).max()
            assert np.abs(y - z).max() < 2e-3 * np.abs(z).max()


@where_it_rounds
def test_attention_keeps_a_nan_to_its_query_and_gives_zeros_without_keys():
    queries, keys, values = np.random.default_rng(13).normal(size=(3, 49, 33)).astype("float32")
    queries[5, 32] = np.nan
    mask = np.ones((49, 49), bool)
    mask[7] = False
    (y,) = run(lambda *x: [pb.attention(*x[:3], mask=x[3])], queries, keys, values, mask)
    assert np.isnan(y).any(1).nonzero()[0].tolist() == [5]
    assert not y[7].any()


@where_it_rounds
def test_short_sums_float64_and_the_plain_plan_are_not_rounded():
    rng = np.random.default_rng(6)
    for depth, dtype, optimize in [
        (15, "float32", True),
        (99, "float64", True),
        (99, "float32", False),
    ]:
        a, b = sample(rng, (70, depth), dtype), sample(rng, (depth, 80), dtype)
        for frozen in [(), (1,)]:
            (y,) = run(lambda a, b: [a @ b], a, b, frozen=frozen, optimize=optimize)
            assert_close(y, np.matmul(*wide(a, b)), (depth, dtype, optimize))


def test_winograd_stays_on_large_images_unless_tiles_are_faster(rounding_row):
    rng = np.random.default_rng(10)
    x, weight = sample(rng, (1, 64, 58, 58), "float32"), sample(rng, (64, 64, 3, 3), "float32")
    for frozen in [(), (1,)]:
        (y,) = run(lambda x, weight: [pb.conv(x, weight)], x, weight, frozen=frozen)
        operands = multiplied if rounding_row == "amx" else wide
        assert_close(y, pb.conv(*operands(x, weight)).numpy(), frozen)


def test_nothing_changes_where_nothing_is_gained(any_row):
    a, b = np.random.default_rng(7).normal(size=(2, 70, 70)).astype("float32")
    with assert_uses_tiles(any_row == "amx"):
        y, z = (run(lambda a, b: [a @ b], a, b, precision=p)[0] for p in ("float32", "bfloat16"))
    assert np.array_equal(y, z) != (any_row in ROUNDING)


@where_it_rounds
def test_training_follows_float32():
    rng = np.random.default_rng(8)
    x, first, second = (
        rng.normal(size=shape).astype("float32") for shape in [(96, 80), (80, 72), (72, 5)]
    )

    def losses(precision):
        graph = pb.Graph()
        weights = [graph.variable(w / 9) for w in (first, second)]
        y = pb.tanh(graph.placeholder("x", "float32", x.shape) @ weights[0]) @ weights[1]
        trainer = pb.Trainer(
            graph, "mse", pb.optim.Adam(1e-3), parameters=weights, output=y, precision=precision
        )
        return [trainer.step({"x": x}, x[:, :5]) for _ in range(30)]

    exact, fast = losses("float32"), losses("bfloat16")
    assert fast != exact
    np.testing.assert_allclose(fast, exact, rtol=5e-3)


def test_an_unknown_precision_is_refused():
    with pytest.raises(pb.Error, match='"float16", but must be "float32" or "bfloat16"'):
        pb.Session(pb.Graph(), precision="float16")


def test_a_checkpoint_resumes_at_another_precision(tmp_path):
    rng = np.random.default_rng(11)
    x, weight = (rng.normal(size=shape).astype("float32") for shape in [(128, 40), (40, 30)])

    def fit(precision, epochs):
        graph = pb.Graph()
        w = graph.variable(weight, "w")
        y = graph.placeholder("x", "float32", (None, 40)) @ w
        trainer = pb.Trainer(
            graph, "mse", pb.optim.Adam(0.01), parameters=[w], output=y, precision=precision
        )
        return trainer.fit(({"x": x}, x[:, :30]), epochs=epochs, checkpoint=tmp_path, resume=True)

    fit("bfloat16", 1)
    history = fit("float32", 2)
    assert history.resumed_steps == 4
    assert history.epochs[1].loss < history.epochs[0].loss
