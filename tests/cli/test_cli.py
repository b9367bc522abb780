"""The command, doing its jobs."""

import csv
import io
import json
import os
import pty
import shutil
import subprocess

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from paths import EXPORTED
from tiny import (
    COMMAND,
    assert_same_weights,
    blobs,
    call,
    command_line,
    mlp,
    result,
    save_model,
    weights_in,
)

import pullback

X, Y = blobs(120)
NAMES = np.array(["=1+1", "bee", "cat, wild"])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlp("m.onnx")
    np.save("x.npy", X[:5])
    np.savez("d.npz", x=X, y=Y)
    write_table("t.csv", "abcd", X, {"kind": NAMES[Y]})


def write_table(path, names, x, labels):
    with open(path, "w", newline="") as file:
        rows = [[*row, *rest] for row, *rest in zip(x, *labels.values(), strict=True)]
        csv.writer(file).writerows([[*names, *labels], *rows])


def reference(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


def values_of(*arguments):
    return {entry["name"]: np.array(entry["values"]) for entry in result(*arguments)["results"]}


@pytest.mark.parametrize("command", ["inspect", "run", "grad", "train", "eval", "bench"])
def test_help_has_examples(command):
    text = call(command, "--help").stdout
    assert all(
        word in text for word in ["--json", "--threads", "--dtype", f"  pullback {command} "]
    )


def test_inspect():
    found = result("inspect", "m.onnx")
    assert (found["inputs"][0]["shape"], found["ops"]["Gemm"]) == ([None, 4], 2)
    assert [p["role"] for p in found["parameters"]] == ["weight", "bias"] * 2
    assert "Parameters: 67 in 4 tensors" in call("inspect", "m.onnx").stdout


def test_inspect_shows_what_is_unsupported():
    nodes = [helper.make_node("Relu", ["x"], ["y"]), helper.make_node("Odd", ["x"], ["spare"])]
    save_model("u.onnx", nodes, {"x": [2]}, {"y": [2]}, {})
    [entry] = result("inspect", "u.onnx")["unsupported"]
    assert "Odd" in entry["op"]
    assert not entry["needed"]


def test_inspect_shows_and_draws_loops_and_branches():
    def body(nodes, inputs, outputs):
        describe = helper.make_empty_tensor_value_info
        return helper.make_graph(nodes, "body", [*map(describe, inputs)], [*map(describe, outputs)])

    arms = {
        f"{arm}_branch": body([helper.make_node(op, ["s"], [arm])], [], [arm])
        for arm, op in [("then", "Sin"), ("else", "Cos")]
    }
    step = [
        helper.make_node("Less", ["i", "n"], ["early"]),
        helper.make_node("If", ["early"], ["t"], 'a "b"', **arms),
    ]
    loop = helper.make_node("Loop", ["n", "", "x"], ["y"], "spin", body=body(step, "ics", "ct"))
    save_model("l.onnx", [loop], {"x": [2]}, {"y": [2]}, {"n": np.array(3)})
    [outer] = result("inspect", "l.onnx")["control_flow"]
    assert (outer["kind"], [inner["kind"] for inner in outer["inside"]]) == ("loop", ["branch"])
    assert '  loop: node "spin" (Loop)' in call("inspect", "l.onnx").stdout
    drawing = call("inspect", "l.onnx", "--dot").stdout
    assert drawing.count("subgraph cluster") == 3
    if shutil.which("dot"):
        done = subprocess.run(["dot", "-Tsvg"], input=drawing, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("feed", ["x.npy", "x=x.npy", "first.npz", f"x={X[:5].tolist()}", "x.csv"])
@pytest.mark.parametrize("batch", ["n", 1, 2])
def test_run(feed, batch):
    np.savez("first.npz", x=X[:5], other=Y)
    np.savetxt("x.csv", X[:5], delimiter=",")
    got = values_of("run", mlp("b.onnx", batch=batch), "-i", feed)
    np.testing.assert_allclose(got["y"], reference("m.onnx", X[:5]), atol=1e-6)


def test_run_writes_by_extension():
    want = reference("m.onnx", X[:5])
    for name, read in {
        "y.npy": np.load,
        "y.NPZ": lambda path: np.load(path)["y"],
        "y.safetensors": lambda path: pullback.load_arrays(path)["y"],
        "y.csv": lambda path: np.loadtxt(path, delimiter=",", skiprows=1),
    }.items():
        call("run", "m.onnx", "-i", "x.npy", "-o", name)
        np.testing.assert_allclose(read(name), want, atol=1e-6)
    call(
        "run",
        "m.onnx",
        "-i",
        "x.npy",
        "--fetch",
        "z0",
        "--fetch",
        "h1",
        "--dtype",
        "f64",
        "-o",
        "z.npz",
    )
    inner = np.load("z.npz")
    np.testing.assert_allclose(inner["h1"], np.tanh(inner["z0"]), rtol=1e-14)


@pytest.mark.parametrize("batch", ["n", 1, 2])
def test_grad(batch):
    weights = weights_in("m.onnx")
    cotangent = X[5:10, :3]
    np.save("c.npy", cotangent)
    hidden = np.tanh(X[:5] @ weights["fc0.weight"].T + weights["fc0.bias"])
    inner = cotangent @ weights["fc1.weight"] * (1 - hidden**2)
    arguments = ["grad", mlp("b.onnx", batch=batch), "-i", "x.npy", "--cotangent", "c.npy"]
    got = values_of(*arguments, "--wrt", "x", "--wrt", "z0", "--wrt", "fc0.weight")
    want = {"x": inner @ weights["fc0.weight"], "z0": inner, "fc0.weight": inner.T @ X[:5]}
    assert_same_weights(got, want, 1e-5)
    assert list(values_of(*arguments)) == ["x"]
    assert list(values_of(*arguments, "--parameters")) == list(weights)[1:]


@pytest.mark.parametrize("path", sorted(EXPORTED.glob("*batch1.onnx")), ids=lambda path: path.stem)
def test_exports_with_a_batch_of_one_run_and_evaluate_on_any(path):
    recording = np.load(EXPORTED / (path.name.split(".")[0] + ".npz"))
    feeds = {key[6:]: array for key, array in recording.items() if key.startswith("input/")}
    np.savez("e.npz", **feeds, want=recording["output"] + 1)
    [got] = values_of("run", path, "-i", "e.npz").values()
    np.testing.assert_allclose(got, recording["output"], atol=1e-4)
    loss = result("eval", path, "--data", "e.npz", "--label", "want", "--loss", "mse")["loss"]
    assert loss == pytest.approx(1, 1e-4)


def test_train_with_no_other_flag_and_what_the_model_then_remembers():
    done = call("train", "m.onnx", "--data", "t.csv", "-o", "tuned.onnx")
    for choice in [
        'cross_entropy on "y"',
        "67 parameters",
        "found by trials",
        "12 for validation",
    ]:
        assert choice in done.stderr
    assert (reference("tuned.onnx", X).argmax(1) == Y).mean() > 0.9
    # Columns and classes are found by name, in whatever order they come and however few.
    write_table("other.csv", "dcba", X[1::3, ::-1], {"note": Y[1::3], "KIND": NAMES[Y[1::3]]})
    want = reference("tuned.onnx", X[1::3]).argmax(1)
    assert result("eval", "tuned.onnx", "--data", "other.csv")["accuracy"] == (want == 1).mean()
    header, *rows = csv.reader(io.StringIO(call("run", "tuned.onnx", "-i", "t.csv").stdout))
    assert header == ["kind", "'=1+1", "bee", "cat, wild"]
    assert [row[0] for row in rows] == [header[1 + i] for i in reference("tuned.onnx", X).argmax(1)]


def test_train_follows_the_trainer():
    settings = ["--lr", 0.1, "--optimizer", "sgd", "--epochs", 2, "--batch-size", 50, "--seed", 3]
    call(
        "train",
        "m.onnx",
        "--data",
        "d.npz",
        "--validation",
        0,
        "--freeze",
        "*0.b*",
        *settings,
        "-o",
        "a.onnx",
    )
    graph = pullback.load("m.onnx")
    chosen = ["fc0.weight", "fc1.weight", "fc1.bias"]
    trainer = pullback.Trainer(
        graph, "cross_entropy", pullback.optim.SGD(0.1), parameters=chosen, seed=3
    )
    trainer.fit(({"x": X}, Y), epochs=2, batch_size=50)
    graph.save("b.onnx")
    assert_same_weights(weights_in("a.onnx"), weights_in("b.onnx"))
    call(
        "train",
        mlp("f.onnx", batch=4),
        "--data",
        "d.npz",
        "--validation",
        0,
        "--freeze",
        "*0.b*",
        *settings,
        "-o",
        "f.onnx",
    )
    assert_same_weights(weights_in("f.onnx") | {"rows": [-1, 4]}, weights_in("b.onnx"))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_seed_gives_the_same_file(threads, tmp_path):
    mlp("wide.onnx", (4, 300, 300, 3))
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        settings = ["--epochs", 1, "--lr", 0.01, "--seed", seed, "--threads", threads]
        call("train", "wide.onnx", "--data", "d.npz", *settings, "-o", name)
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c


@pytest.mark.parametrize(
    ("width", "last", "labels", "loss"),
    [
        (3, None, np.eye(3)[Y], "cross_entropy"),
        (3, "ArgMax", Y, "cross_entropy"),
        (3, "Sigmoid", X[:, :3] > 0, "binary_cross_entropy"),
        (3, None, X[:, :3], "mse"),
        (1, None, Y == 1, "binary_cross_entropy"),
        (1, None, Y, "mse"),
    ],
)
def test_the_loss_is_chosen_from_the_model_and_the_labels(width, last, labels, loss):
    np.savez("e.npz", x=X, y=labels)
    assert (
        result("eval", mlp("w.onnx", (4, width), last=last), "--data", "e.npz")["loss_name"] == loss
    )


def test_scaled_targets_come_back_in_their_units():
    x = X * [1e3, 1, 1e-3, 1] + [5e4, 0, 0, 300]
    targets = {"force": 2e5 + 1e4 * X[:, 0], "gap": 1e-4 * (X[:, 2] - X[:, 3])}
    write_table("s.csv", "abcd", x, targets)
    call(
        "train", mlp("r.onnx", (4, 16, 2)), "--data", "s.csv", "--scale", "standard", "-o", "r.onnx"
    )
    call("run", "r.onnx", "-i", "s.csv", "-o", "p.csv")
    predictions = np.genfromtxt("p.csv", delimiter=",", names=True)
    errors = [np.sqrt(np.mean((predictions[name] - targets[name]) ** 2)) for name in targets]
    found = result("eval", "r.onnx", "--data", "s.csv")
    np.testing.assert_allclose(found["details"]["rmse"], errors, rtol=1e-3)
    assert found["r2"] > 0.98
    write_table("bare.csv", "abcd", x, {})
    assert "no column holds labels" in call("eval", "r.onnx", "--data", "bare.csv", status=1).stderr
    why = result("explain", "r.onnx", "-i", "s.csv", "--row", 2, "--target", "force")
    assert why["score"] == pytest.approx(predictions["force"][2], 1e-5)
    assert why["total"] == pytest.approx(why["score"] - why["baseline_score"], 1e-2)


def test_a_model_does_not_remember_the_path_of_its_scaling(tmp_path):
    (tmp_path / "s.json").write_text(json.dumps({"a": {"offset": 1, "scale": 2}}))
    options = ["--scale", tmp_path / "s.json", "--lr", 0.01, "--epochs", 1]
    call("train", "m.onnx", "--data", "t.csv", *options, "-o", "tuned.onnx")
    remembered = result("inspect", "tuned.onnx")["preparation"]
    assert remembered["scaling"] == {"a": {"offset": 1, "scale": 2}}
    assert "s.json" not in json.dumps(remembered)


def test_scores_for_each_pixel_name_no_class(tmp_path):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    save_model("p.onnx", nodes, {"x": ["n", 2, 2]}, {"y": ["n", 2, 2]}, {})
    (tmp_path / "classes.txt").write_text("sea\nland\n")
    (tmp_path / "p.csv").write_text("1,2,3,4\n")
    lines = call("run", "p.onnx", "-i", "p.csv", "--classes", "classes.txt").stdout.splitlines()
    assert lines == ["y[0],y[1],y[2],y[3]", "1,2,3,4"]


def test_a_model_remembers_which_output_was_trained():
    nodes = [helper.make_node("MatMul", ["x", w], [y]) for w, y in ("up", "vq")]
    weights = {"u": np.ones((4, 1), "f"), "v": np.zeros((4, 1), "f")}
    save_model("two.onnx", nodes, {"x": ["n", 4]}, {"p": ["n", 1], "q": ["n", 1]}, weights)
    write_table("s.csv", "abcd", X, {"force": 1000 + 50 * X[:, 0]})
    options = ["--output", "q", "--scale", "standard", "--lr", 0.05, "--validation", 0]
    call("train", "two.onnx", "--data", "s.csv", *options, "-o", "tuned.onnx")
    assert result("eval", "tuned.onnx", "--data", "s.csv")["output"] == "q"
    got = values_of("run", "tuned.onnx", "-i", "s.csv")
    np.testing.assert_allclose(got["q"][:, 0], 1000 + 50 * X[:, 0], atol=2)
    assert abs(got["p"].mean()) < 1e-4


def test_several_inputs_and_outputs():
    nodes = [
        helper.make_node("Concat", ["p", "q"], ["both"], axis=1),
        helper.make_node("Mul", ["both", "gain"], ["h"]),
        helper.make_node("MatMul", ["h", "u"], ["kind"]),
        helper.make_node("MatMul", ["h", "v"], ["size"]),
    ]
    weights = {"u": np.zeros((4, 3), "f"), "v": np.zeros((4, 1), "f")}
    inputs = {"p": ["n", 2], "q": ["n", 2], "gain": ["n", 1]}
    save_model("two.onnx", nodes, inputs, {"size": ["n", 1], "kind": ["n", 3]}, weights)
    write_table("s.csv", "abcd", X, {"k": NAMES[Y], "s": X[:, 3]})
    columns = [
        "--features",
        "q=a,b",
        "--features",
        "p=c,d",
        "--label",
        "kind=k",
        "--label",
        "size=s",
        "--validation",
        0,
    ]
    after = result(
        "train", "two.onnx", "--data", "s.csv", *columns, "-i", "gain=2", "-o", "o.onnx"
    )["after"]
    assert [output["loss_name"] for output in after["outputs"]] == ["cross_entropy", "mse"]
    np.testing.assert_allclose(weights_in("o.onnx")["v"].ravel(), [0, 0.5, 0, 0], atol=0.02)


def test_a_worse_result_is_said_plainly():
    np.savez("wrong.npz", x=X, y=(Y + 1) % 3)
    done = call(
        "train",
        "m.onnx",
        "--data",
        "d.npz",
        "--validation",
        "wrong.npz",
        "--lr",
        0.1,
        "-o",
        "o.onnx",
    )
    assert "worse than the original" in done.stderr


def test_the_progress_bar_is_only_for_terminals():
    arguments = ["train", "m.onnx", "--data", "d.npz", "--lr", 0.01, "-o", "o.onnx"]
    assert "\x1b" not in call(*arguments).stderr
    ours, theirs = pty.openpty()
    subprocess.run(
        command_line(*arguments, "--epochs", 2), stderr=theirs, stdout=theirs, check=True
    )
    assert b"\repoch 1/2 [##..............] loss " in os.read(ours, 4096)


def test_bench():
    found = result(
        "bench", "m.onnx", "--batch-size", 16, "--seconds", 0, "--profile", "--trace", "t.json"
    )
    assert sum(step["flops"] for step in found["steps"]) >= 2 * 16 * (4 * 8 + 8 * 3)
    seconds = [step["seconds"] for step in found["steps"]]
    assert seconds == sorted(seconds, reverse=True)
    with open("t.json") as file:
        assert len(json.load(file)["traceEvents"]) == len(seconds)
    assert "GFLOP/s" in call("bench", "m.onnx", "--train", "--seconds", 0, "--profile").stdout


def test_the_example_in_cpp():
    program = COMMAND.resolve().with_name("fine_tune")
    printed = subprocess.check_output([program, "m.onnx", "t.csv", "tuned.onnx"], text=True)
    assert float(printed.split()[1]) > 0.8
    assert result("eval", "tuned.onnx", "--data", "t.csv")["accuracy"] > 0.8


def test_a_very_wide_scaled_table():
    """Work that grew with the square of the columns would not end in time."""
    width = 150_000
    x = np.random.default_rng(0).integers(1, 99, (4, width))
    x[0] += 100
    write_table("t.csv", [f"gene {i}" for i in range(width)], x, {"label": [0, 1, 2, 0]})
    mlp("m.onnx", (width, 3))
    options = ["--scale", "standard", "--lr", 0, "--epochs", 1]
    call("train", "m.onnx", "--data", "t.csv", *options, "-o", "tuned.onnx")
    call("convert", "tuned.onnx", "folded.onnx", "--fold-scale")
    expected = reference("m.onnx", np.float32((x - x.mean(0)) / x.std(0)))
    for model in ("tuned.onnx", "folded.onnx"):
        [found] = result("run", model, "-i", "t.csv")["results"]
        np.testing.assert_allclose(found["values"], expected, atol=1e-4)
    accuracy = np.mean(expected.argmax(1) == [0, 1, 2, 0])
    assert f'"accuracy": {accuracy:g}' in call("eval", model, "--data", "t.csv", "--json").stdout
