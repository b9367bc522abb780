"""The corners of the `.fb` format, on files that flat_graphs.py writes."""

import contextlib

import numpy as np
import pytest
from flat_graphs import VARIABLE, FlatGraph, flat_array
from nd4j_recordings import assert_matches, batch_of, run
from paths import DATA

import pullback as pb

X = np.arange(6, dtype="f").reshape(2, 3)


@pytest.fixture
def load(tmp_path):
    return lambda flat: pb.load(flat.save(tmp_path / "model.fb"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_weights_keep_their_layout(order, byte_order, dtype, tmp_path):
    def file_with(values, name):
        flat = FlatGraph().stored(
            "w", values.astype(dtype), VARIABLE, order=order, byte_order=byte_order
        )
        return flat.node("y", "neg", "w", dtype=dtype).save(tmp_path / name)

    graph = pb.load(file_with(X, "old.fb"))
    assert_matches(run(graph, ["y"])[0], -X.astype(dtype))
    wide = graph.astype("float64")
    pb.set_value(wide["w"], np.float64(X * X))
    wide.save(tmp_path / "saved.fb")
    assert (tmp_path / "saved.fb").read_bytes() == file_with(X * X, "new.fb").read_bytes()


def test_founding_ops(load):
    flat = FlatGraph().stored("c", X).stored("v", X, VARIABLE).input("x", [3])
    flat.node("c", "constant").node("same", "identity", "c").node("passed", "noop", "x")
    flat.node("write", "assign", "v", "x").node("copy", "old_assign", "c", "x")
    graph = load(flat.node("join", "noop", after=["write"]))
    feeds = {"x": np.float32([7, 8, 9])}
    rows = np.tile(feeds["x"], (2, 1))
    for name, expected in ("same", X), ("passed", feeds["x"]), ("copy", rows), ("c", X), ("v", X):
        assert_matches(run(graph, [name], feeds)[0], expected)
    assert_matches(
        run(graph, pb.grad(graph["copy"], [graph["x"]]), feeds)[0], np.float32([2, 2, 2])
    )
    assert run(graph, ["join"], feeds) == [None]
    assert_matches(run(graph, ["v"])[0], rows)


def test_recent_placeholder_without_a_shape_takes_any(load):
    flat = FlatGraph().input("x", []).node("y", "neg", "x")
    assert load(flat)["x"].shape == ()
    flat.nodes[0][23] = []
    assert_matches(run(load(flat), ["y"], {"x": X})[0], -X)


def test_assert_runs_only_when_it_is_needed(load):
    flat = FlatGraph().input("ok", [1], "bool").stored("x", X).node("check", "Assert", "ok")
    graph = load(flat.node("free", "neg", "x").node("guarded", "neg", "x", after=["check"]))
    assert_matches(run(graph, ["free"], {"ok": [False]})[0], -X)
    assert_matches(run(graph, ["guarded"], {"ok": [True]})[0], -X)
    for name in "check", "guarded":
        with pytest.raises(pb.Error, match='node "check"'):
            run(graph, [name], {"ok": [False]})


def test_loop_writes_a_tensor_array(load):
    flat = FlatGraph().input("x", [-1, 3]).stored("zero", np.int64(0)).stored("one", np.int64(1))
    flat.node("count", "size_at", "x", integers=[0], dtype="int64").node(
        "list", "create_list", outputs=2
    )
    for name, first in ("i", "zero"), ("flow", "list"):
        flat.node(f"{name}_in", "enter", first, frame="loop").node(
            name, "merge", f"{name}_in", f"{name}_next"
        )
        flat.node(f"{name}_if", "switch", name, "more", outputs=2).node(
            f"{name}_out", "exit", f"{name}_if"
        )
    flat.node("more", "less", "i", "count", dtype="bool").node("row", "gather", "x", "i_if:1")
    flat.node("squares", "square", "row").node("following", "add", "i_if:1", "one", dtype="int64")
    flat.node("write", "tensorarraywritev3", "list", "i_if:1", "squares", "flow_if:1")
    flat.node("i_next", "next_iteration", "following").node("flow_next", "next_iteration", "write")
    graph = load(
        flat.stored("all", np.int32([-1])).node("y", "gather_list", "list", "all", "flow_out")
    )
    y, dx = run(graph, ["y", *pb.grad(graph["y"], [graph["x"]])], {"x": X})
    assert_matches(y, X * X)
    assert_matches(dx, 2 * X)


def test_keras_attention(load):
    queries, values, keys = np.float32(np.random.default_rng(0).normal(size=(3, 2, 3, 4)))
    asked, seen = np.float32([[[1, 1, 0], [1, 1, 1]], [[1, 0, 1], [1, 1, 0]]])
    operands = {"q": queries, "v": values, "k": keys, "asked": asked, "seen": seen}
    flat = FlatGraph()
    for name, operand in operands.items():
        flat.stored(name, operand)
    flat.node("y", "dot_product_attention_v2", *operands, reals=[0.5, 0], flags=[1, 0])
    weights = np.exp(queries @ keys.swapaxes(1, 2) / 2) * np.tri(3, dtype="f") * seen[:, None]
    expected = weights / weights.sum(2, keepdims=True) @ values * asked[..., None]
    assert_matches(run(load(flat), ["y"])[0], expected)


def test_node_that_cannot_run_stops_only_the_runs_that_need_it(load):
    flat = FlatGraph().stored("x", X).node("fine", "neg", "x").node("rare", "skipgram", "x")
    graph = load(flat.node("short", "conv2d", "x").node("y", "add", "rare", "short"))
    assert_matches(run(graph, ["fine"])[0], -X)
    with pytest.raises(pb.Error, match=r'(?s)(?=.*skipgram)(?=.*integer arguments.*node "short")'):
        run(graph, ["y"])


@pytest.mark.parametrize("order, axes", [*enumerate([(2, 1, 0), (0, 1, 2), (0, 2, 1)])])
def test_causal_convolution_with_each_order_of_weights(order, axes, load):
    rng = np.random.default_rng(0)
    x, weight = np.float32(rng.normal(size=(1, 2, 6))), np.float32(rng.normal(size=(4, 2, 3)))
    flat = FlatGraph().stored("x", x).stored("w", weight.transpose(axes))
    flat.node("y", "conv1d", "x", "w", integers=[3, 1, 0, 1, 2, 0, order])
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (2, 0)]), 3, 2)
    assert_matches(run(load(flat), ["y"])[0], np.einsum("bitk,oik->bot", windows, weight))


@pytest.mark.parametrize(
    "op, inputs, integers, shape",
    [
        ("tri", "", [2, 2**40], (2, 2**40)),
        ("confusion_matrix", "ii", [2**20], (2**20, 2**20)),
        ("repeat", "i", [2**40, 1, 0], (2**40 + 1,)),
    ],
)
def test_loading_builds_nothing_as_large_as_an_argument_says(op, inputs, integers, shape, load):
    flat = FlatGraph().input("i", [2], "int32").node("y", op, *inputs, integers=integers)
    assert load(flat)["y"].shape == shape


# An op, its inputs, its arguments, and what the error says.
UNSUPPORTED_ARGUMENTS = [
    ("xw_plus_b", "xxx", {"integers": [0, 1, 0]}, "transposes an operand"),
    ("dropout", "xx", {"reals": [0.5]}, "a shape for its noise"),
    ("dropout", "x", {"reals": [0.5], "flags": [1]}, "is inverted"),
    ("image_resize", "xx", {"integers": [-(2**63)]}, "no method number"),
    ("crop_and_resize", "xxxx", {"integers": [2]}, "no method number 2"),
    ("softmax", "x", {"integers": [1, 0]}, r"softmax \(integer argument 1\)"),
    ("neg", "x", {"reals": [2]}, r"neg \(real argument 0\)"),
    ("add", "xx", {"flags": [0, 1]}, r"add \(boolean argument 1\)"),
    ("and", "xx", {"reals": [1]}, "another number than zero"),
]


@pytest.mark.parametrize("op, inputs, arguments, message", UNSUPPORTED_ARGUMENTS)
def test_unsupported_argument_is_refused(op, inputs, arguments, message, load):
    graph = load(FlatGraph().stored("x", X @ X.T).node("y", op, *inputs, **arguments))
    with pytest.raises(pb.Error, match=f'{message}.*node "y"'):
        run(graph, ["y"])


# An op, its inputs, its arguments, and its result.
ACCEPTED_ARGUMENTS = [
    ("add", "xx", {"flags": [0]}, X + X),
    ("reshape", "xi", {"integers": [-99, 3, 2]}, X.reshape(3, 2)),
    ("reduce_logsumexp", "x", {"integers": [1], "reals": [1]}, np.log(np.exp(X).sum(1))[:, None]),
]


@pytest.mark.parametrize("op, inputs, arguments, expected", ACCEPTED_ARGUMENTS)
def test_known_argument_is_accepted(op, inputs, arguments, expected, load):
    flat = FlatGraph().stored("x", X).stored("i", np.int64([3, 2]))
    assert_matches(run(load(flat.node("y", op, *inputs, **arguments)), ["y"])[0], expected)


def with_nested_frames(depth):
    flat = FlatGraph().stored("e0", X)
    for k in range(1, depth + 1):
        flat.node(f"e{k}", "enter", f"e{k - 1}", frame=f"f{k}")
    return flat


def without_placeholders(flat):
    del flat.root[5]
    return flat


def with_array(changes):
    return FlatGraph().stored("w", flat_array(X) | changes)


def layout(*numbers):
    return {0: np.array(numbers, np.int64)}


REFUSALS = {
    "beta3 and earlier": without_placeholders(FlatGraph()),
    '"w": its array is sparse or compressed': FlatGraph().stored("w", X, flags=4),
    '"w": ND4J\'s data type number 15': with_array({2: np.int8(15)}),
    '"w": its array has a damaged shape': with_array(layout(9, 2, 3, 3, 1, 0, 1, 99)),
    r"shape \[2,3\] does not fit": with_array(layout(2, 2, 3, 4, 1, 0, 1, 99)),
    r"shape \[6,6\] does not fit": with_array(layout(2, 6, 6, 0, 1, 0, 1, 99)),
    "strings are cut short": with_array({2: np.int8(50)}),
    '"s" is a sequence': FlatGraph().value("s", 4, {}),
    '"w": it has no value': FlatGraph().value("w", VARIABLE, {}),
    'two variables are named "w"': FlatGraph().stored("w", X).stored("w", X),
    '"y".*input 0 is a value that nothing makes': FlatGraph().node("y", "neg", "x"),
    '"y".*waits for "gone"': FlatGraph().node("y", "noop", after=["gone"]),
    '"y".*names no frame': FlatGraph().stored("x", X).node("y", "enter", "x"),
    '"e65".*PULLBACK_LIMITS=nesting': with_nested_frames(65),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message, load):
    with pytest.raises(pb.Error, match=rf"model\.fb: .*{message}"):
        load(REFUSALS[message])


def test_newer_container_is_named(tmp_path):
    (tmp_path / "model.sdnb").write_bytes(b"SDNB" + bytes(60))
    with pytest.raises(pb.Error, match="SDNB file, which is not supported"):
        pb.load(tmp_path / "model.sdnb")


def test_damage_is_an_error(tmp_path):
    def load_bytes(content):
        (tmp_path / "damaged.fb").unlink(missing_ok=True)
        (tmp_path / "damaged.fb").write_bytes(content)
        return pb.load(tmp_path / "damaged.fb")

    source = DATA / "nd4j" / "loop.fb"
    whole, rng = source.read_bytes(), np.random.default_rng(0)
    for length in range(8, len(whole) - 64, 499):
        with pytest.raises(pb.Error, match="damaged or cut short"):
            load_bytes(whole[:length])
    feeds = batch_of(source)
    for place in rng.integers(len(whole), size=200):
        with contextlib.suppress(pb.Error):
            graph = load_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
            [output] = run(graph, ["output"], feeds, time_limit=0.05)
            assert output.shape[0] == 5
