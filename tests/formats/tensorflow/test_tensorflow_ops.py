"""TensorFlow's ops, against its recorded answers and against finite differences."""

import base64
import gzip
import json
import re

import numpy as np
import pytest
from tensorflow_graphs import DATA, SHARED, constant, load, needs_shared, node, placeholder, run

import pullback

RECORDS = json.loads(gzip.decompress((DATA / "ops.json.gz").read_bytes()))

# Their gradients are TensorFlow's by convention, or their cases sit on a step.
CONVENTIONAL = re.compile("FakeQuant|StopGradient|Cholesky|Round|Rint")
# Where TensorFlow's own gradient is not the derivative, or leaves an output out.
WRONG_IN_TENSORFLOW = re.compile("FusedBatchNorm|LSTM|GRU|CrossEntropy")


def decode(arrays):
    return {
        name: np.array(array["values"], array["dtype"].replace("S", "O")).reshape(array["shape"])
        for name, array in arrays.items()
    }


def weights_for(array):
    return np.cos(np.arange(array.size)).reshape(array.shape).astype(array.dtype)


def check_record(record, path):
    path.write_bytes(base64.b64decode(record["graph"]))
    graph = pullback.load(path)
    feeds, outputs = decode(record["feeds"]), decode(record["outputs"])
    for optimize in (False, True):
        results = pullback.Session(graph, optimize=optimize).run(feeds, list(outputs))
        for got, want in zip(results, outputs.values(), strict=True):
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
            else:
                np.testing.assert_array_equal(got, want, strict=True)

    floats = {name: value for name, value in outputs.items() if value.dtype.kind == "f"}
    wrt = [graph[name] for name, value in feeds.items() if value.dtype.kind == "f"]
    if not floats or not wrt:
        return
    weighted = [graph[name] * weights_for(value) for name, value in floats.items()]
    total = sum(pullback.sum(part).astype("float32") for part in weighted)
    if not WRONG_IN_TENSORFLOW.search(record["op"]):
        for name, want in decode(record["gradients"]).items():
            (got,) = pullback.Session(graph).run(feeds, pullback.grad(total, [graph[name]]))
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4, strict=True)
    if not CONVENTIONAL.match(record["op"]):
        pullback.check_gradients(total, wrt, feeds, probes=3)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["op"])
def test_recorded_op(record, tmp_path):
    check_record(record, tmp_path / "graph.pb")


def test_compare_and_bitpack(tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)
    graph = load(
        tmp_path, placeholder("x"), constant("t", 0.1), node("y", "CompareAndBitpack", "x t")
    )
    assert run(graph, "y", x=x) == [np.packbits(x > 0.1, axis=-1).tolist()]


def test_first_version_of_top_k(tmp_path):
    graph = load(tmp_path, constant("x", [2.0, 5.0, 1.0, 3.0]), node("y", "TopK", "x", k=2))
    assert run(graph, "y y:1") == [[5, 3], [1, 3]]
    pullback.check_gradients(graph["y"], [graph["x"]])


FLOATS = {"dtype": np.float32}
# An op, its inputs after the shape, its attributes, and the mean and variance of its draws.
DISTRIBUTIONS = [
    ("RandomUniform", [], FLOATS, 1 / 2, 1 / 12),
    ("RandomStandardNormal", [], FLOATS, 0, 1),
    ("TruncatedNormal", [], FLOATS, 0, 0.7737),
    ("RandomUniformInt", [2, 8], {}, 4.5, 35 / 12),
    ("RandomGamma", [[0.5, 3.0]], {}, [0.5, 3], [0.5, 3]),
    ("RandomPoisson", [[0.5, 30.0]], FLOATS, [0.5, 30], [0.5, 30]),
    ("RandomPoissonV2", [[4.0]], {}, 4, 4),
]


@pytest.mark.parametrize("op, inputs, attributes, mean, variance", DISTRIBUTIONS)
def test_distribution(tmp_path, op, inputs, attributes, mean, variance):
    operands = [constant(f"c{i}", value) for i, value in enumerate([[20_000], *inputs])]
    names = " ".join(f"c{i}" for i in range(len(operands)))
    graph = load(tmp_path, *operands, node("y", op, names, seed=1, seed2=2, **attributes))
    session = pullback.Session(graph)
    (draws,), (again,) = session.run({}), session.run({})
    assert draws.shape[0] == 20_000
    assert not np.array_equal(draws, again)
    assert np.all(abs(draws.mean(0) - mean) < 0.04 * np.sqrt(variance))
    np.testing.assert_allclose(draws.var(0), variance, rtol=0.1)


def test_gamma_draws_grow_with_their_concentration_as_their_mean_does(tmp_path):
    nodes = (
        constant("shape", [20_000]),
        constant("a", 2.0),
        node("y", "RandomGamma", "shape a", seed=1),
    )
    graph = load(tmp_path, *nodes)
    gradient = pullback.grad(pullback.mean(graph["y"]), [graph["a"]])
    assert pullback.Session(graph).run({}, gradient)[0] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("op, inputs", [("RandomShuffle", "x"), ("RandomCrop", "x size")])
def test_random_rearrangement(tmp_path, op, inputs):
    x = np.arange(60, dtype=np.float32).reshape(6, 5, 2)
    size = constant("size", np.array([3, 2]))
    graph = load(tmp_path, constant("x", x), size, node("y", op, inputs, seed=1))
    session = pullback.Session(graph)
    fetches = [graph["y"], *pullback.grad(graph["y"], [graph["x"]], cotangent=graph["y"])]
    firsts = set()
    for _ in range(8):
        y, gradient = session.run({}, fetches)
        row, column = divmod(int(y[0, 0, 0]) // 2, 5)
        if op == "RandomCrop":
            np.testing.assert_array_equal(y, x[row : row + 3, column : column + 2], strict=True)
        else:
            np.testing.assert_array_equal(np.sort(y, 0), x)
        np.testing.assert_array_equal(gradient, np.where(np.isin(x, y), x, 0))
        firsts.add((row, column))
    assert len(firsts) > 1


# An op, its operands, and TensorFlow's gradient by each at a tie or a kink.
KINKS = [
    ("Maximum", [1.0, 1.0], [1, 0]),
    ("Minimum", [1.0, 1.0], [1, 0]),
    ("Relu", [0.0], [0]),
    ("Relu6", [[0.0, 6.0]], [[0, 0]]),
    ("Abs", [0.0], [0]),
    ("Round", [1.2], [0]),
    ("Rint", [1.2], [0]),
    ("Pow", [[-2.0], [2.0]], [[-4], [0]]),
    ("DivNoNan", [1.0, 0.0], [0, 0]),
    ("ClipByValue", [[1.0, 2.0], 1.0, 2.0], [[1, 1], 0, 0]),
]


@pytest.mark.parametrize("op, operands, gradients", KINKS)
def test_gradient_at_a_kink(tmp_path, op, operands, gradients):
    names = [f"c{i}" for i in range(len(operands))]
    graph = load(tmp_path, *map(constant, names, operands), node("y", op, " ".join(names)))
    found = pullback.grad(graph["y"], [graph[name] for name in names])
    assert [g.tolist() for g in pullback.Session(graph).run({}, found)] == gradients


PIXEL = [[[[1.0]]]]
# An op, its operands, its attributes, and what the error says.
REFUSED = [
    ("Gather", [[1.0, 2.0], -1], {}, "negative"),
    ("Gather", [[1.0, 2.0], 2], {}, "2"),
    ("Slice", [[1.0, 2.0], [1], [2]], {}, "reshape"),
    ("Split", [0, [1.0, 2.0, 3.0]], {"num_split": 2}, "split"),
    ("CheckNumerics", [np.inf], {"message": "the loss"}, "the loss: a value is infinite or NaN"),
    ("MatMul", [[1.0], [[1.0]]], {}, "must have 2 axes"),
    ("Add", [1.0], {}, "only 1 inputs"),
    ("Relu", [1.0], {"slope": 0.5}, 'attribute "slope"'),
    ("MirrorPad", [[1.0], [[0, 0]]], {"mode": "WRAP"}, 'mode="WRAP"'),
    ("Neg", [[1.0, 2.0]], {"T": np.complex64}, "complex numbers"),
    ("Cast", [1.0], {}, 'lacks the attribute "DstT"'),
    ("MirrorPad", [[1.0], [[0, 0]]], {}, 'lacks the attribute "mode"'),
    ("Conv2D", [PIXEL, PIXEL], {"strides": [1] * 4}, 'lacks the attribute "padding"'),
    ("Conv2D", [PIXEL, PIXEL], {"padding": "SAME"}, "no strides"),
    ("Conv2D", [PIXEL, PIXEL], {"strides": [1] * 4, "padding": "EXPLICIT"}, "no explicit_paddings"),
    ("MatMul", [[[1.0]], [[1.0]]], {"transpose_a": "true"}, '"transpose_a" has the wrong type'),
    ("LeakyRelu", [1.0], {"alpha": 1}, '"alpha" has the wrong type'),
    ("Squeeze", [[[1.0]]], {"squeeze_dims": [0.0]}, '"squeeze_dims" has the wrong type'),
    ("Slice", [[1.0, 2.0, 3.0], [-2], [1]], {}, "an index is negative"),
    ("Pad", [[1.0, 2.0], [[-1, 0]]], {}, "a padding is negative"),
    ("BatchToSpaceND", [[[1.0], [2.0]], [2], [[-1, 0]]], {}, "a padding or crop is negative"),
    ("GatherV2", [[[1.0]], [0], 1], {"batch_dims": -2}, "cannot have -2 batch axes"),
    ("DynamicPartition", [[1.0], [0]], {"num_partitions": -1}, "cannot have -1 outputs"),
    ("Bucketize", [[1.0]], {"boundaries": [2.0, 0.0]}, "not sorted"),
    ("StringToHashBucketStrong", [1], {"num_buckets": 2}, "no key"),
    ("StatelessRandomUniform", [[1], [1, 2]], {"dtype": np.int32}, "draws floats"),
    ("StatelessRandomUniformInt", [[1], [1, 2], 5, 3], {"dtype": np.int32}, "range is empty"),
]


@pytest.mark.parametrize("op, operands, attributes, message", REFUSED)
def test_refusal_names_the_node(tmp_path, op, operands, attributes, message):
    names = [f"c{i}" for i in range(len(operands))]
    nodes = *map(constant, names, operands), node("y", op, " ".join(names), **attributes)
    with pytest.raises(pullback.Error, match=message) as error:
        run(load(tmp_path, *nodes), "y")
    assert 'node "y"' in str(error.value)


@pytest.mark.parametrize("op, inputs", [("Pad", "x pairs"), ("SpaceToBatchND", "x vector pairs")])
def test_operand_that_stands_for_too_many_axes(tmp_path, op, inputs):
    operands = [
        placeholder("x", shape=(1, 1)),
        placeholder("vector", np.int32, (2**30,)),
        placeholder("pairs", np.int32, (2**30, 2)),
    ]
    with pytest.raises(pullback.Error, match=f'node "y" .*needs {2**30} axes'):
        load(tmp_path, *operands, node("y", op, inputs))


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_max_pools_of_integers(tmp_path, dtype):
    # Neighbours at either end of the range, which no float tells apart if they have 64 bits.
    steps = np.random.default_rng(0).integers(0, 5, (2, 3, 5, 2)).astype(dtype)
    x = np.stack([np.iinfo(dtype).min + steps[0], np.iinfo(dtype).max - steps[1]])
    window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    graph = load(
        tmp_path,
        placeholder("x", x.dtype.type, (None, 3, 5, 2)),
        constant("size", [1, 2, 2, 1]),
        node("a", "MaxPool", "x", **window),
        node("b", "MaxPoolV2", "x size size", padding="SAME"),
        node("c", "MaxPoolWithArgmax", "x", **window),
    )
    largest, places = np.zeros((2, 2, 3, 2), dtype), np.zeros((2, 2, 3, 2), int)
    for n, i, j, c in np.ndindex(largest.shape):
        part = np.s_[2 * i : 2 * i + 2, 2 * j : 2 * j + 2, c]
        largest[n, i, j, c] = x[n][part].max()
        places[n, i, j, c] = np.arange(30).reshape(3, 5, 2)[part].flat[x[n][part].argmax()]
    assert run(graph, "a b c c:1", x=x) == [largest.tolist()] * 3 + [places.tolist()]


def test_sparse_product_of_halves_is_single(tmp_path):
    half = node("half", "Cast", "x", DstT=np.float32).replace("DT_FLOAT", "DT_BFLOAT16")
    graph = load(tmp_path, constant("x", [[3.0]]), half, node("y", "SparseMatMul", "half x"))
    assert graph["y"].dtype == np.float32
    assert run(graph, "y") == [[[9]]]


def test_each_record_holds_the_ops_that_it_names():
    for record in RECORDS:
        for op in record["op"].split():
            assert bytes([0x12, len(op)]) + op.encode() in base64.b64decode(record["graph"]), op


@needs_shared
def test_every_op_that_nd4j_imports_is_tested():
    """Each of these tests checks values, and gradients wherever floats lead to floats."""
    tested = {op for record in RECORDS for op in record["op"].split()}
    tested |= {entry[0] for entry in DISTRIBUTIONS}
    tested |= {"CompareAndBitpack", "RandomShuffle", "RandomCrop", "TopK"}
    listed = set((SHARED / "nd4j" / "tensorflow-ops.txt").read_text().split())
    # These tell a checkpoint's keys and refuse to run, as test_tensorflow_files.py checks.
    assert listed - tested == {"SaveV2", "RestoreV2"}
