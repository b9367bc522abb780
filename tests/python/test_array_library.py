"""Subscripts, views, statistics, printing and shared memory, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from arrays import assert_close, assert_same, check_in_graph, sample, shapes

import pullback as pb


def subscript(rng, shape):
    """A random valid subscript, in which all arrays of indices broadcast together."""
    entries, count, axis = [], int(rng.integers(1, 4)), 0
    masked = rng.random() < 0.3
    may_pick = rng.random() < 0.7
    while axis < len(shape):
        length, kind = shape[axis], rng.integers(7)
        if kind == 0:
            entries.append(None)
            continue
        if kind == 1 and not any(entry is ... for entry in entries):
            entries.append(...)
            axis += int(rng.integers(3))
            continue
        if kind == 2 and length:
            entries.append(int(rng.integers(-length, length)))
        elif kind in (3, 4) and may_pick and masked:
            entries.append(rng.random(shape[axis : axis + rng.integers(3)]) < 0.6)
            axis += entries[-1].ndim - 1
            may_pick = False
        elif kind in (3, 4) and may_pick and length:
            entries.append(rng.integers(-length, length, [(count,), (2, 1), ()][rng.integers(3)]))
        else:
            start, stop = (
                None if rng.random() < 0.4 else int(rng.integers(-length - 2, length + 3))
                for _ in "ab"
            )
            entries.append(slice(start, stop, int(rng.choice([1, 1, 2, -1, -3]))))
        axis += 1
    return tuple(entries)


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_subscripts_read_and_write(dtype):
    rng = np.random.default_rng(len(dtype))
    for shape in [*shapes(rng, 200), *[(3, 4, 2, 5)] * 200]:
        x, index = sample(rng, shape, dtype), subscript(rng, shape)
        assert_same(pb.asarray(x)[index], x[index])
        values = sample(rng, x[index].shape[rng.integers(2) :], dtype)
        expected = x.copy()
        expected[index] = values.copy()
        assert_same(pb.replace_at(x, index, values), expected)
        pb.asarray(x)[index] = values
        assert_same(x, expected)


def test_subscripts_in_a_graph():
    rng = np.random.default_rng(1)
    for _ in range(40):
        x = rng.normal(size=(3, 4, 2, 3))
        index = subscript(rng, x.shape)
        check_in_graph(
            lambda x, y, i=index: [x[i], pb.replace_at(x, i, y)], x, np.array(2.0), order=1
        )
    check_in_graph(lambda x, i: x[x[:, 0] > 0][i:, ..., i], rng.normal(size=(9, 3)), np.array(1))


def test_views_write_through():
    x = pb.zeros([4, 5])
    expected = np.zeros((4, 5), "float32")
    for array in x, expected:
        array.T[1] = 1
        array[::-2, None, 2:] += 2
        array.reshape(-1)[::7] *= 3
        array[array == 0] = -1
        array[1:] -= array[:-1]
        array[[0, 0, 2]] **= 2
        array[[1]][:] = 9  # A copy.
    assert_same(x, expected)
    words = pb.array(["a", "b", "c"])
    words[[2, 0]] = ["x", "yy"]
    assert words.tolist() == ["yy", "b", "x"]


@pytest.mark.parametrize("size", [6, 90])
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum", "hypot"])
def test_out(name, size):
    base = np.random.default_rng(2).normal(size=(3, size, size))
    for pick in [
        lambda x: (x[0], x[1], x[2]),
        lambda x: (x[0], x[1], x[0]),
        lambda x: (x[0], x[0].T, x[0]),
        lambda x: (x[0], x[0, 3], x[0]),
        lambda x: (x[0], 2.0, x[1].T),
        lambda x: (x[0, 0], x[1], x[2, ::-1]),
        lambda x: (x[0, :-1], x[1, 1:], x[0, 1:]),
    ]:
        results = [base.copy(), base.copy()]
        for library, x in zip((pb, np), results, strict=True):
            a, b, out = pick(x)
            getattr(library, name)(a, b, out=out)
            library.tanh(out, out=out)
        assert_same(*results, scale=1)


def test_in_place_arithmetic_leaves_a_graph_value_alone():
    graph = pb.Graph()
    x = y = graph.placeholder("x", "float32", [])
    total = start = pb.ones([])
    y += 1
    total += y
    assert pb.Session(graph).run({"x": np.float32(2)}, [x, y, total]) == [2, 3, 4]
    assert start.item() == 1


def test_orders():
    x = np.arange(24.0).reshape(2, 3, 4)
    for y in pb.array(x, order="F"), pb.asfortranarray(x), pb.asarray(x).copy("F"):
        assert_same(y, x)
        assert y.numpy().flags.f_contiguous
        assert (y + 1).numpy().flags.f_contiguous
        assert y.copy().numpy().flags.c_contiguous


X = np.random.default_rng(3).normal(size=(3, 4, 5))
IDS = np.array([2, 0, 2, 5, 0])
TIES = np.array([[3, 1, 3], [0, 1, 0], [3, 1, 3], [2, 2, 2]])

# Each runs with Pullback and with NumPy as `m`.
SAME_AS_NUMPY = {
    "var": lambda m, x: [m.var(x), m.var(x, (0, 2), keepdims=True, ddof=1), x.var(1)],
    "std": lambda m, x: [m.std(x), x.std(-1, ddof=1)],
    "methods": lambda m, x: [
        x.sum(),
        x.max(1),
        x.argmax(),
        x.argmin(1),
        x.cumsum(),
        x.mT,
        x.transpose(1, 2, 0).ravel(),
        x.reshape(2, -1),
    ],
    "average": lambda m, x: [m.average(x, 1, m.exp(x)), m.average(x)],
    "ptp": lambda m, x: m.ptp(x, 1),
    "count_nonzero": lambda m, x: m.count_nonzero(x > 0, (0, 1)),
    "median": lambda m, x: [m.median(x), m.median(x, 1), m.median(x, -1)],
    "quantile": lambda m, x: [m.quantile(x, np.array([0, 0.3, 1]), 1), m.percentile(x, 37.5)],
    "cov": lambda m, x: [m.cov(x[0]), m.cov(x[0, 0]), m.corrcoef(x[1])],
    "histogram": lambda m, x: [*m.histogram(x, 7), *m.histogram(x[0, 0, :1], 2)],
    "roll": lambda m, x: [m.roll(x, 2, 1), m.roll(x, -13)],
    "repeat": lambda m, x: [m.repeat(x, 2, -1), m.repeat(x, [0, 3, 0, 1], 1), m.repeat(x, 0)],
    "rot90": lambda m, x: [m.rot90(x, turns, (2, 0)) for turns in range(-1, 3)],
    "diff": lambda m, x: [m.diff(x, axis=1), m.diff(x > 0)],
    "array_split": lambda m, x: m.array_split(x, 3, -1),
    "stacks": lambda m, x: [
        m.hstack([x, x]),
        m.hstack([x[0, 0], x[1, 1]]),
        m.vstack([x[0, 0], x[1]]),
    ],
    "nonzero": lambda m, x: m.nonzero(x > 1),
    "compress": lambda m, x: m.compress(x[0, :, 0] > 0, x, 1),
    "meshgrid": lambda m, x: [
        *m.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0]),
        *m.meshgrid(x[0, 0], x[0, :, 0], indexing="ij"),
    ],
    "linspace": lambda m, x: [
        m.linspace(x[0, 0], 2, 4, dtype="float64"),
        m.linspace(x[0, 0, 0], 5, 3, endpoint=False, dtype="float64"),
        m.linspace(x[0, 0], 5, 1, dtype="float64"),
    ],
    "full_like": lambda m, x: m.full_like(x, 3),
    "logarithms": lambda m, x: [m.log2(x * x), m.log10(x * x), m.exp2(x), m.trunc(3 * x)],
    "hypot": lambda m, x: [m.hypot(x, x[0]), m.logaddexp(x, x[0])],
    "isclose": lambda m, x: [m.isclose(x, x[0], 0.5, 0.1), m.allclose(x, x + 1e-9)],
    "unique": lambda m, x: [m.unique(x), m.unique(m.floor(x))],
    "isin": lambda m, x: m.isin(m.floor(x), np.array([0.0, -2.0])),
    "searchsorted": lambda m, x: m.searchsorted(m.sort(x[0, 0]), x),
    "bincount": lambda m, x: m.bincount(IDS, x[0, 0], 8),
}


@pytest.mark.parametrize("name", SAME_AS_NUMPY)
def test_same_as_numpy(name):
    function = SAME_AS_NUMPY[name]
    assert_close(function(pb, pb.asarray(X)), function(np, X))
    check_in_graph(lambda x: function(pb, x), X, order=1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_extremes():
    x = np.array([0, 1e-200, -3, 1e200, np.inf, -np.inf, np.nan])
    for name in "hypot", "logaddexp", "isclose":
        assert_same(
            getattr(pb, name)(x[:-1, None], x[:-1]), getattr(np, name)(x[:-1, None], x[:-1])
        )
    assert_same(pb.median(x), np.median(x))
    assert_same(pb.median(x[2:5]), np.median(x[2:5]))
    assert_same(pb.unique(np.tile(x, 2)), np.unique(x))
    assert_same(pb.var(np.array([1, 2, 4])), np.float32(np.var([1, 2, 4])))
    assert_same(pb.std(np.array([0, 1000], "float16")), np.float16(500))


@pytest.mark.parametrize(
    "x", [TIES, TIES.astype("float16"), TIES.astype(str), TIES[:0], np.tile(TIES, (200, 1))]
)
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_unique(x, axis):
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    ours = [part.tolist() for part in pb.unique_all(x, axis)]
    assert ours == [values.tolist(), first.tolist(), inverse.ravel().tolist(), counts.tolist()]
    values, first, inverse, _ = map(np.asarray, pb.unique_all(x, axis, sorted=False))
    assert first.tolist() == sorted(ours[1])
    assert values.take(inverse, axis).ravel().tolist() == x.ravel().tolist()


@pytest.mark.parametrize("k", [0, 3, 900, 1000])
def test_top_k(k):
    x = np.random.default_rng(4).integers(0, 300, (1000, 2))
    for largest in True, False:
        indices = np.argsort(-x if largest else x, 0, kind="stable")[:k]
        assert_close(
            pb.top_k(x, k, 0, largest=largest), [np.take_along_axis(x, indices, 0), indices]
        )


def test_searchsorted_puts_values_beside_their_equals():
    rows = np.sort(TIES)
    for side in "left", "right":
        expected = [
            np.searchsorted(row, values, side) for row, values in zip(rows, TIES, strict=True)
        ]
        assert_same(pb.searchsorted(rows, TIES, right=side == "right"), np.array(expected))


def test_segments_may_be_empty_and_leave_slices_out():
    x, ids = np.array([1.0, 2, 4, 8]), np.array([2, -1, 0, 2])
    assert pb.segment_sum(x, ids).tolist() == [4, 0, 9]
    assert pb.segment_max(x, ids, 4).tolist() == [4, -np.inf, 8, -np.inf]
    assert pb.segment_mean(x.reshape(2, 2), ids.reshape(2, 2)).tolist() == [4, 0, 4.5]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_bits(dtype):
    x = sample(np.random.default_rng(5), (40,), dtype)
    width = 8 * x.itemsize
    words = [format(value % 2**width, f"0{width}b") for value in x.tolist()]
    assert pb.bitwise_count(x).tolist() == [word.count("1") for word in words]
    for count in 0, 3, width + 1, -2:
        turned = pb.rotate_left(x, count)
        assert [value % 2**width for value in turned.tolist()] == [
            int(word[count % width :] + word[: count % width], 2) for word in words
        ]
        assert_same(pb.rotate_right(turned, count), x)
    assert pb.bitcast(x, "uint8").numpy().tobytes() == x.tobytes()
    assert_same(pb.bitcast(pb.bitcast(x, "uint8"), dtype), x)


@pytest.mark.parametrize(
    ("x", "options", "text"),
    [
        (np.float32(0.1), {}, "0.1"),
        (np.zeros((0, 2)), {}, "[]"),
        (
            np.array([[1.5, -20], [np.nan, 1 / 3]]),
            {"precision": 3},
            "[[  1.5   -20    ]\n [nan       0.333]]",
        ),
        (np.array([True, False]), {}, "[ true false]"),
        (np.array([2**64 - 1], "uint64"), {}, "[18446744073709551615]"),
        (np.array(["a\n", "b"]), {}, '["a\\n" "b"  ]'),
    ],
)
def test_printing(x, options, text):
    assert pb.to_string(x, **options) == text


@pytest.mark.parametrize("shape", [(5,), (2, 2, 3), (60,), (40, 50), (11, 12, 13)])
def test_integers_print_as_in_numpy(shape):
    x = np.arange(np.prod(shape)).reshape(shape) - 4
    assert pb.to_string(x, line_width=75) == str(x)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint32", "bool"])
def test_memory_is_shared(dtype):
    x = pb.astype(pb.arange(12).reshape(3, 4), dtype).T[::2]
    for shared in np.from_dlpack(x), np.asarray(memoryview(x)), pb.from_dlpack(x.numpy()).numpy():
        assert_same(shared, x.numpy())
        assert np.shares_memory(shared, x.numpy())
        assert shared.flags.writeable
    assert not np.shares_memory(np.from_dlpack(x, copy=True), x.numpy())


def test_dlpack_keeps_bfloat16_and_read_only_arrays():
    x = np.ones(3, ml_dtypes.bfloat16)
    assert pb.from_dlpack(pb.asarray(x)).dtype == x.dtype
    frozen = np.broadcast_to(np.ones(1), [1])
    assert not np.from_dlpack(pb.from_dlpack(frozen)).flags.writeable
    assert not np.from_dlpack(pb.broadcast_to(pb.ones([1]), [3])).flags.writeable
    with pytest.raises(BufferError):
        memoryview(pb.array(["a"]))


def test_numpy_functions_take_tensors():
    x = pb.asarray(X)
    assert_same(np.sum(x, axis=0), X.sum(0))
    assert_same(np.concatenate([x, x]), np.concatenate([X, X]))


@pytest.mark.parametrize(
    ("dtype", "start", "stop", "step"),
    [
        ("int64", -(2**63), 2**63 - 1, 2**62),
        ("int64", 2**63 - 1, -(2**63), -(2**61) - 1),
        ("int64", 2**63 - 1, -(2**63), 1),
        ("int64", 2**63 - 1, -(2**63), 2),
        ("int64", -(2**63), 2**63 - 1, -1),
        ("int64", -(2**63) + 2, -(2**63), -1),
        ("int64", 5, -(2**63), -(2**63)),
        ("uint64", 2**63 - 2, 2**63 + 2, 1),
        ("uint64", 1, 2**64 - 1, 2**63 + 1),
        ("int8", -128, 127, 50),
        *(("int64", a, b, step) for a in (-7, 0, 6) for b in (-6, 0, 7) for step in (-3, 1, 3)),
    ],
)
def test_arange_counts_like_range(dtype, start, stop, step):
    expected = np.array(range(start, stop, step), dtype)
    bounds = [np.array(bound, dtype) for bound in (start, stop, step)]
    assert_same(pb.arange(*bounds), expected)
    graph = pb.Graph()
    inputs = [graph.placeholder(name, dtype, []) for name in ("start", "stop", "step")]
    feeds = dict(zip(inputs, bounds, strict=True))
    assert_same(pb.Session(graph).run(feeds, [pb.arange(*inputs)])[0], expected)


@pytest.mark.parametrize("step", [1, 2])
def test_arange_refuses_more_than_an_array_holds(step):
    with pytest.raises(pb.Error):
        pb.arange(-(2**63), 2**63 - 1, step)


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_no_axis_means_all_elements(shape):
    x = np.cos(np.arange(np.prod(shape))).reshape(shape)
    assert_same(pb.cumsum(x), np.cumsum(x))
    assert_same(pb.asarray(x).cumprod(), x.cumprod())
    assert_same(pb.repeat(x, 2), np.repeat(x, 2))
    assert_same(pb.roll(x, 2), np.roll(x, 2))
    for keepdims in (False, True) if x.size else ():
        assert_same(pb.argmax(x, keepdims=keepdims), np.argmax(x, keepdims=keepdims))
        assert_same(pb.asarray(x).argmin(keepdims=keepdims), x.argmin(keepdims=keepdims))


def divide_in_place(x):
    x /= 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x[3], "index 3 is out of range"),
        (lambda x: x[[0, 1], [0, 4]], "index 4 is out of range"),
        (lambda x: x[0, 0, 0], "too many"),
        (lambda x: x[..., ...], "one ellipsis"),
        (lambda x: x[[0.5]], "must be an integer"),
        (lambda x: x[0.5:], "must be an integer"),
        (lambda x: x[::0], "step 0"),
        (lambda x: x[np.ones(4, bool)], "mask must have the shape"),
        (lambda x: x.__setitem__([0, 3], 1), "index 3 is out of range"),
        (lambda x: x.__setitem__([0, 1], np.ones(3, int)), "broadcast"),
        (divide_in_place, r"cannot write f32\[3,4\] into i64\[3,4\]"),
        (lambda x: pb.add(x, 1, out=pb.broadcast_to(x[0], x.shape)), "repeats its elements"),
        (lambda x: pb.top_k(x, 5), "top 5"),
        (lambda x: pb.quantile(x, 1.5), "from 0 to 1"),
        (lambda x: pb.bincount(x - 1), "negative"),
        (lambda x: pb.segment_sum(x, [0, 1, 2], 2), "segment id"),
        (lambda x: pb.invert_permutation([0, 0]), "not a permutation"),
        (lambda x: pb.bitcast(x > 0, "int16"), "cannot read"),
    ],
)
def test_errors_leave_the_array_alone(call, message):
    x = pb.zeros([3, 4], "int64")
    with pytest.raises(pb.Error, match=message):
        call(x)
    assert not x.any()
