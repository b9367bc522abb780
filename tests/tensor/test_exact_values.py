"""Integers beyond 2^53, and bools of any byte, on each way in and out."""

import json

import numpy as np
import pytest
import tensorflow_graphs as tf
from flat_graphs import FlatGraph
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper
from safetensors import numpy as safetensors
from tiny import call, error_of, result, save_model

import pullback as pb

N = 2**53 + 1
LONG = [("int64", N), ("int64", -N), ("int64", 2**63 - 1), ("int64", -(2**63))]
LONG += [("uint64", N), ("uint64", 2**64 - 1)]
MISFITS = [("int64", 2**63), ("int64", -(2**63) - 1), ("uint64", 2**64), ("uint64", -N)]
MISFITS += [("int32", N)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def passing(dtype, width=2):
    kind = (helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["n", width])
    nodes = [helper.make_node("Identity", ["id"], ["y"])]
    return save_model("m.onnx", nodes, {"id": kind}, {"y": kind}, {})


def written(text, path="t.csv"):
    with open(path, "w") as file:
        file.write(text)
    return path


FEEDS = {
    "list": lambda n: f"id=[[{n}, 1]]",
    "table": lambda n: written(f"a,b\n{n},1\n"),
    "table of floats": lambda n: written(f"a,b\n{n}.00,1.0\n"),
    "grouped digits": lambda n: written(f"a;b\n{n:,};1\n"),
}


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_the_command_keeps_long_integers(feed):
    for dtype, n in LONG:
        assert result("run", passing(dtype), "-i", feed(n))["results"][0]["values"] == [[n, 1]]
    for dtype, n in MISFITS:
        assert "id" in error_of("run", passing(dtype), "-i", feed(n))


@pytest.mark.parametrize(("dtype", "n"), LONG)
def test_the_command_writes_long_integers(dtype, n):
    assert str(n) in call("run", passing(dtype), "-i", f"id={n}").stdout
    for name in ("y.csv", "y.json", "y.npy"):
        call("run", "m.onnx", "-i", f"id={n}", "-o", name)
    with open("y.json") as file:
        assert json.load(file)["results"][0]["values"] == [[n, n]]
    for name in ("y.csv", "y.npy"):
        assert pb.load_arrays(name)[""].tolist() == [[n, n]]


@pytest.mark.parametrize("number", [f"{N}.5", "9.007199254740993e15"])
def test_a_float_that_may_be_rounded_is_no_integer(number):
    assert "does not fit" in error_of("run", passing("int64"), "-i", f"id={number}")
    assert "t.csv:2" in error_of("run", "m.onnx", "-i", written(f"a,b\n{number},1\n"))


def test_an_array_of_uint64_does_not_wrap():
    np.savez("d.npz", x=np.array([[2**63, 1]], "u8"))
    data = pb.load_dataset("d.npz", pb.load(passing("int64")), labelled=False)
    with pytest.raises(pb.Error, match=f"{2**63}, which does not fit int64"):
        pb.Session(pb.load("m.onnx")).run(data.batch([0])[0])


def test_a_table_with_long_integers_here_and_there():
    rows = np.arange(3 * 70_000).reshape(-1, 3)
    rows[5::7] += 2**62 + 1
    np.savetxt("t.csv", rows, "%d", ",", header="a,b,label", comments="")
    assert_array_equal(pb.load_arrays("t.csv")[""], rows, strict=True)
    feeds, labels, *_ = pb.load_dataset("t.csv", pb.load(passing("int64"))).batch([4, 5, 69_998])
    assert_array_equal(np.c_[feeds["id"], np.ravel(labels)], rows[[4, 5, 69_998]], strict=True)


def test_long_integers_beside_fractions():
    written(f"a,b\n{N},0.5\n")
    with pytest.raises(pb.Error, match=f"t.csv: float64 would round {N}"):
        pb.load_arrays("t.csv")
    assert result("run", passing("float64"), "-i", "t.csv")["results"][0]["values"] == [
        [float(N), 0.5]
    ]


def computed(dtype, function):
    graph = pb.Graph()
    return pb.Session(graph).run({}, [function(graph.variable(np.zeros(2, dtype)))])[0]


FROM_PYTHON = {
    "array": lambda dtype, n: pb.array([n, 1], dtype),
    "among floats": lambda dtype, n: pb.array([n, 1.0], dtype),
    "scalar": lambda dtype, n: pb.Tensor(n, dtype),
    "full": lambda dtype, n: pb.full([2], n, dtype),
    "full_like": lambda dtype, n: pb.full_like(np.zeros(2, dtype), n),
    "add": lambda dtype, n: pb.zeros([2], dtype) + n,
    "where": lambda dtype, n: pb.where([True], n, pb.zeros([1], dtype)),
    "clip": lambda dtype, n: pb.clip(pb.zeros([1], dtype), n, n),
    "pad": lambda dtype, n: pb.pad(np.zeros(1, dtype), [1], [0], value=n),
    "replace_at": lambda dtype, n: pb.replace_at(np.zeros(2, dtype), slice(None), [n, 1]),
    "write": lambda dtype, n: pb.TensorArray(dtype, 1).write(0, [n, 1]).read(0),
    "assign": lambda dtype, n: computed(dtype, lambda v: pb.assign(v, [n, 1])),
    "folded": lambda dtype, n: computed(dtype, lambda v: pb.zeros_like(v) + n),
    "feed": lambda dtype, n: pb.Session(pb.load(passing(dtype))).run({"id": [[n, 1]]})[0],
    "call": lambda dtype, n: pb.load(passing(dtype))([[n, 1]]),
}


@pytest.mark.parametrize("make", FROM_PYTHON.values(), ids=FROM_PYTHON)
def test_pythons_integers_arrive_or_are_refused(make):
    for dtype, n in LONG:
        array = np.asarray(make(dtype, n))
        assert (array.dtype, array.ravel().tolist()[0]) == (dtype, n)
    for dtype, n in MISFITS:
        with pytest.raises((pb.Error, OverflowError)):
            make(dtype, n)


NEIGHBOURS = np.array([[N + 2, N, N + 1], [N - 1, N + 4, N]])
ON_INTEGERS = {
    "arange": lambda xp, _: xp.arange(N, N + 7, 2),
    "astype": lambda _, x: x.astype("uint64").astype("int64"),
    "sum": lambda xp, x: xp.sum(x, 0),
    "max": lambda xp, x: xp.max(x, 1),
    "argmin": lambda xp, x: xp.argmin(x, 1),
    "cumsum": lambda xp, x: xp.cumsum(x, 1),
    "sort": lambda xp, x: xp.sort(x),
    "searchsorted": lambda xp, x: xp.searchsorted(xp.sort(x[0]), x[1]),
    "matmul": lambda _, x: x @ np.array([1, -1, 1]),
    "einsum": lambda xp, x: xp.einsum("ij->j", x),
    "power": lambda _, x: x**1 + (x - N + 1) ** 27 % 1000,
    "division": lambda _, x: x // 3 * 3 + x % 3,
    "abs": lambda _, x: abs(-x),
    "round": lambda xp, x: xp.round(x),
    "comparison": lambda _, x: x > N,
}


@pytest.mark.parametrize("function", ON_INTEGERS.values(), ids=ON_INTEGERS)
def test_ops_keep_long_integers(function):
    expected = function(np, NEIGHBOURS)
    assert_array_equal(function(pb, pb.array(NEIGHBOURS)).numpy(), expected, strict=True)


def test_linspace_does_not_round_integers():
    assert pb.linspace(N - 4, N - 2, 3, dtype="int64").tolist() == [N - 4, N - 3, N - 2]
    with pytest.raises(pb.Error, match="would round"):
        pb.linspace(N, N + 2, 3, dtype="int64")


@pytest.mark.parametrize(("dtype", "n"), LONG)
def test_long_integers_are_printed(dtype, n):
    x = pb.Tensor(n, dtype)
    assert (str(x), int(x), x.item()) == (str(n), n, n)


def tensor(*values):
    return helper.make_tensor("", TensorProto.INT64, [len(values)], values)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Constant", [], {"value_int": N}),
        ("Constant", [], {"value_ints": [N]}),
        ("ConstantOfShape", [[1]], {"value": tensor(N)}),
        ("Range", [N, N + 1, 1], {}),
        ("Cast", [str(N)], {"to": TensorProto.INT64}),
        ("Pad", [[0], [1, -1], N], {}),
        ("OneHot", [0, 1, [0, N]], {}),
        ("ReduceL1", [[-N]], {}),
        ("ReduceMean", [[N - 1, N + 1]], {}),
        ("Clip", [0, N], {}),
    ],
)
def test_onnx_keeps_long_integers(op, inputs, attributes):
    weights = {f"w{i}": np.array(value) for i, value in enumerate(inputs)}
    nodes = [helper.make_node(op, list(weights), ["y"], **attributes)]
    save_model("m.onnx", nodes, {}, {"y": (TensorProto.INT64, None)}, weights)
    assert pb.Session(pb.load("m.onnx")).run()[0].item() == N


BYTES = np.random.default_rng(0).choice(np.uint8([0, 0, 1, 2, 4, 128, 255]), (2, 150))
ODD, PLAIN = BYTES.view(bool), BYTES != 0
ON_BOOLS = {
    "to floats": lambda _, x: x.astype("float32"),
    "to integers": lambda _, x: x.astype("int32"),
    "not": lambda _, x: ~x,
    "and": lambda _, x: x[0] & x[1],
    "or": lambda _, x: x[0] | x[1],
    "xor": lambda _, x: x[0] ^ x[1],
    "equal": lambda xp, x: xp.equal(x[0], x[1]),
    "less": lambda _, x: x[0] < x[1],
    "at least": lambda _, x: x[0] >= x[1],
    "minimum": lambda xp, x: xp.minimum(x[0], x[1]),
    "where": lambda xp, x: xp.where(x, np.ones(150, "f"), np.zeros(150, "f")),
    "all": lambda xp, x: xp.all(x, 0),
    "any": lambda xp, x: xp.any(x, 0),
    "count": lambda xp, x: xp.count_nonzero(x, 1),
    "argmax": lambda xp, x: xp.argmax(x, 1),
    "sort": lambda xp, x: xp.sort(x),
    "argwhere": lambda xp, x: xp.argwhere(x),
    "diff": lambda xp, x: xp.diff(x),
    "taken": lambda _, x: x[:, [3, 4, 5]].astype("int32"),
}


@pytest.mark.parametrize("function", ON_BOOLS.values(), ids=ON_BOOLS)
def test_any_byte_but_zero_is_true(function):
    expected = function(np, PLAIN)
    graph = pb.Graph()
    y = function(pb, graph.placeholder("x", bool, ODD.shape))
    results = [pb.Session(graph, optimize=flag).run({"x": ODD}, [y])[0] for flag in (True, False)]
    results += [function(pb, share(ODD)).numpy() for share in (pb.asarray, pb.from_dlpack)]
    for got in results:
        assert_array_equal(got, expected, strict=True)


def from_tensorflow(folder):
    return pb.Session(tf.load(folder, tf.constant("x", ODD))).run({}, ["x"])[0]


def from_samediff(folder):
    path = FlatGraph().stored("x", ODD, byte_order="<").save(folder / "m.fb")
    return pb.Session(pb.load(path)).run({}, ["x"])[0]


def from_onnx(folder):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    path = save_model(folder / "m.onnx", nodes, {}, {"y": (TensorProto.BOOL, None)}, {"x": ODD})
    return pb.Session(pb.load(path)).run()[0]


def from_npz(folder):
    np.savez_compressed(folder / "a.npz", x=np.asfortranarray(ODD))
    return pb.load_arrays(folder / "a.npz")["x"]


def from_safetensors(folder):
    safetensors.save_file({"x": ODD}, folder / "a.safetensors")
    return pb.load_arrays(folder / "a.safetensors")["x"]


def from_a_constant(_):
    return pb.Graph().constant(ODD).numpy()


@pytest.mark.parametrize(
    "read", [from_tensorflow, from_samediff, from_onnx, from_npz, from_safetensors, from_a_constant]
)
def test_stored_bools_become_0_or_1(read, tmp_path):
    assert_array_equal(read(tmp_path).view("u1"), PLAIN.view("u1"))
