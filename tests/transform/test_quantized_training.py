"""Quantised files train, and are written back with the graph and the types that they had."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from quantized_models import (
    METHODS,
    changed_between,
    cross_entropy,
    examples,
    in_blocks,
    in_onnxruntime,
    network,
    quantized,
    structure_of,
    write,
)
from tiny import call, result, weights_in

import pullback

STATIC = [name for name in METHODS if name.startswith(("qdq", "qlinear")) and "blocks" not in name]
FILES = [
    *(("cnn", method) for method in [*STATIC, "dynamic"]),
    *(("mlp", method) for method in METHODS if method != "nbits_lookup"),
    *(("text", method) for method in ["dynamic", "qdq", "nbits_lookup"]),
    ("lstm", "dynamic_7_bits"),
]
TRAIN = "train", "q.onnx", "--data", "d.npz"


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepare(kind, method, **options):
    """Writes the model and its data, and returns the examples to validate on."""
    quantized(kind, method, **options)
    np.savez("d.npz", **dict(zip("xy", examples(kind), strict=True)))
    x, y = examples(kind, 48, seed=3)
    np.savez("v.npz", x=x, y=y)
    return x, y


def tune(*options, out="tuned.onnx"):
    return result(*TRAIN, "--validation", "v.npz", "--batch-size", 48, *options, "-o", out)


def loss_in(report, when="after"):
    return report[when]["loss"]


def parameters_of(path):
    return {entry["name"] for entry in pullback.summary(pullback.load(path))["parameters"]}


@pytest.mark.parametrize(("kind", "method"), FILES)
def test_every_weight_trains_and_onnx_runtime_gives_the_reported_loss(kind, method):
    x, y = prepare(kind, method)
    report = tune("--lr", 0.02, "--epochs", 10)
    assert structure_of("tuned.onnx") == structure_of("q.onnx")
    assert report["parameter_count"] >= sum(
        w.size for name, w in weights_in("float.onnx").items() if name.endswith(("weight", "bias"))
    )
    assert parameters_of("q.onnx") == parameters_of("tuned.onnx")
    assert parameters_of("q.onnx") <= changed_between("q.onnx", "tuned.onnx")
    assert loss_in(report) == min(epoch["validation_loss"] for epoch in report["epochs"])
    theirs = cross_entropy(in_onnxruntime("tuned.onnx", x), y)
    assert theirs == pytest.approx(loss_in(report), rel=0.05, abs=1e-4)
    # The old range of the logits would not allow this.
    assert theirs < 0.05 < 0.5 < loss_in(report, "before")


@pytest.mark.parametrize(("kind", "method"), FILES)
def test_masters_round_to_the_levels_that_they_came_from(kind, method):
    prepare(kind, method)
    tune("--lr", 0, "--epochs", 1)
    assert not changed_between("q.onnx", "tuned.onnx")
    # Now every weight is quantised again, but has moved by far less than a step.
    tune("--lr", 1e-7, "--epochs", 1)
    levels = [name for name, w in weights_in("q.onnx").items() if w.ndim > 1 and w.itemsize == 1]
    assert not changed_between("q.onnx", "tuned.onnx") & set(levels)


def test_a_bias_keeps_the_product_of_its_layers_scales():
    prepare("cnn", "qdq_channels")
    tune("--lr", 0.05, "--epochs", 4, "--freeze", "second.*")
    weights, nodes = weights_in("tuned.onnx"), onnx.load("tuned.onnx").graph.node
    scales = {n.output[0]: n.input[1] for n in nodes if n.op_type == "DequantizeLinear"}
    changed = changed_between("q.onnx", "tuned.onnx")
    assert not {name for name in changed if name.startswith("second.weight")}
    for layer in (node for node in nodes if node.op_type in ("Conv", "Gemm")):
        x, weight, bias = (scales[name] for name in layer.input)
        assert bias in changed
        np.testing.assert_array_equal(weights[bias], weights[x] * weights[weight])
    # The frozen bias has other levels, for the same values.
    old, name = weights_in("q.onnx"), "second.bias_quantized"
    want = old[name] * old[name + "_scale"]
    np.testing.assert_allclose(weights[name] * weights[name + "_scale"], want, atol=1e-3)


@pytest.mark.parametrize("method", ["qdq", "qlinear"])
def test_ranges_that_stand_for_relu_and_relu6_still_do(method):
    x, y = examples("cnn")
    METHODS[method](network("cnn"), "q.onnx", 4 * x)
    np.savez("d.npz", x=12 * x, y=y)
    call(*TRAIN, "--lr", 0.01, "--epochs", 2, "--keep-last", "-o", "tuned.onnx")
    before, after = weights_in("q.onnx"), weights_in("tuned.onnx")
    relu, relu6 = "bf" if method == "qdq" else "ae"
    assert after["x_scale"] > 2 * before["x_scale"]
    assert after[f"{relu}_scale"] > 2 * before[f"{relu}_scale"]
    assert after[f"{relu6}_scale"] == before[f"{relu6}_scale"] == np.float32(6 / 255)
    for name in (f"{relu}_zero_point", f"{relu6}_zero_point"):
        assert after[name] == np.iinfo(after[name].dtype).min


@pytest.mark.parametrize(("old", "new"), [(1, -30), (300, 1)])
def test_the_range_of_a_regression_follows_its_targets(old, new):
    x = np.random.default_rng(0).uniform(0, 1, (256, 4)).astype("f")
    weights = {"w": np.full((4, 1), old, "f"), "b": np.float32([old])}
    METHODS["qdq"](write("float.onnx", "y = Gemm(x, w, b)", "float[n,4]", weights), "q.onnx", x)
    targets = new * (x @ np.float32([[1], [0.5], [0.8], [1]]))
    np.savez("d.npz", x=x, y=targets)
    rate = abs(old - new) / 10
    call(
        *TRAIN,
        "--loss",
        "mse",
        "--lr",
        rate,
        "--schedule",
        "cosine",
        "--epochs",
        100,
        "-o",
        "t.onnx",
    )
    error = np.abs(in_onnxruntime("t.onnx", x) - targets).mean()
    # The weights' own steps stay as coarse as they were.
    assert error < 0.02 * abs(new) + old / 127 / 4


def test_a_scale_that_several_ranges_share_grows_for_all_of_them():
    rng = np.random.default_rng(0)
    body = """a = QuantizeLinear(x, s, middle) b = QLinearMatMul(a, s, middle, w, ws, wz, s, low)
        c = QLinearMatMul(b, s, low, v, ws, wz, s, middle) y = DequantizeLinear(c, s, middle)"""
    weights = {
        "w": rng.integers(-50, 50, (40, 16), np.int8),
        "v": rng.integers(-50, 50, (16, 3), np.int8),
        "s": np.float32(0.007),
        "ws": np.float32(0.004),
        "wz": np.int8(0),
        "middle": np.uint8(128),
        "low": np.uint8(0),
    }
    write("q.onnx", body, "float[n,40]", weights)
    x, y = examples("mlp")
    np.savez("d.npz", x=x, y=y)
    call(*TRAIN, "--lr", 0.01, "--epochs", 10, "-o", "tuned.onnx")
    assert changed_between("q.onnx", "tuned.onnx") == {"w", "v", "s"}
    assert cross_entropy(in_onnxruntime("tuned.onnx", x), y) < 0.01


def test_equal_constants_of_a_quantiser_and_its_dequantisers_change_together():
    """PyTorch gives each node constants of its own."""
    x, _ = prepare("cnn", "qdq")
    model = onnx.load("q.onnx")
    stored, nodes = {w.name: w for w in model.graph.initializer}, []
    for node in model.graph.node:
        for i, name in enumerate(node.input):
            if name in stored:
                node.input[i] = f"/Constant_{len(nodes)}"
                nodes.append(
                    onnx.helper.make_node("Constant", [], [node.input[i]], value=stored[name])
                )
        nodes.append(node)
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "g", model.graph.input, model.graph.output))
    options = "--lr", 0.02, "--epochs", 5
    tune(*options, out="shared.onnx")
    onnx.save(model, "q.onnx")
    tune(*options)
    np.testing.assert_array_equal(in_onnxruntime("tuned.onnx", x), in_onnxruntime("shared.onnx", x))


@pytest.mark.parametrize("more", [[], ["--lora", 2]])
@pytest.mark.parametrize("form", ["float16", "branch"])
def test_blocks_with_scales_in_float16_or_inside_a_branch(form, more):
    x, y = prepare("mlp", "nbits")
    product = "com.microsoft.MatMulNBits<K = 40, N = 48, block_size = 16>"
    stored = weights_in("q.onnx")
    weights = {"w": stored["first.weight_Q4"], "s": stored["first.weight_scales"]}
    if form == "float16":
        weights["s"] = weights["s"].astype(np.float16)
        body = f"a = Cast<to = 10>(x) b = {product}(a, w, s) y = Cast<to = 1>(b)"
    else:
        arms = [f"g{i} () => (float[n,48] r{i}) {{ r{i} = {product}(x, w, s) }}" for i in (0, 1)]
        weights["yes"] = np.array(True)
        body = f"y = If<then_branch = {arms[0]}, else_branch = {arms[1]}>(yes)"
    write("q.onnx", body, "float[n,40]", weights)
    report = tune(*more, "--lr", 0.02, "--epochs", 5)
    assert structure_of("tuned.onnx") == structure_of("q.onnx")
    theirs = cross_entropy(in_onnxruntime("tuned.onnx", x), y)
    assert theirs == pytest.approx(loss_in(report), rel=0.05, abs=1e-3)
    assert theirs < 0.1


@pytest.mark.parametrize("method", ["qdq", "qlinear_channels", "dynamic"])
def test_a_new_head_replaces_a_quantised_convolution(method):
    body = """a = Conv(x, w) b = Relu(a) c = Conv(b, v, bias) d = GlobalAveragePool(c)
        y = Flatten(d)"""
    rng = np.random.default_rng(0)
    shapes = {"w": (8, 2, 5, 5), "v": (7, 8, 1, 1), "bias": 7}
    weights = {name: rng.normal(0, 0.2, shape).astype("f") for name, shape in shapes.items()}
    x, y = examples("cnn")
    METHODS[method](write("float.onnx", body, "float[n,2,6,6]", weights), "q.onnx", x)
    np.savez("d.npz", x=x, y=y)
    call(*TRAIN, "--new-head", "--lr", 0.02, "--epochs", 5, "-o", "tuned.onnx")
    layer = {"qdq": "Conv", "qlinear_channels": "QLinearConv", "dynamic": "ConvInteger"}[method]
    assert [node.op_type for node in structure_of("tuned.onnx")[0]].count(layer) == 1
    assert weights_in("tuned.onnx")["head.weight"].shape == (8, 3)
    assert (weights_in("tuned.onnx")["w_quantized"] != weights_in("q.onnx")["w_quantized"]).any()
    assert cross_entropy(in_onnxruntime("tuned.onnx", x), y) < 0.1


@pytest.mark.parametrize("method", ["qdq", "qlinear"])
def test_quantised_probabilities_are_taken_for_probabilities(method):
    x, y = prepare("mlp", method, last="Softmax")
    report = tune("--lr", 0.003, "--epochs", 3)
    theirs = -np.log(in_onnxruntime("tuned.onnx", x)[range(len(y)), y]).mean()
    assert theirs == pytest.approx(loss_in(report), rel=0.05)
    assert theirs < loss_in(report, "before") / 2


def test_a_file_with_a_fixed_batch_and_a_range_that_cannot_change_trains_through_it():
    body = """a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z)
        c = DequantizeLinear(w, s, z) d = MatMul(b, c)
        e = QuantizeLinear(d, s, z) y = DequantizeLinear(e, s, z)"""
    levels = np.random.default_rng(0).integers(-9, 9, (40, 3), np.int8)
    write("q.onnx", body, "float[1,40]", {"w": levels, "s": np.float32(0.03), "z": np.int8(0)})
    x, y = examples("mlp")
    np.savez("d.npz", x=x, y=y)
    call(*TRAIN, "--lr", 0.02, "--epochs", 10, "-o", "tuned.onnx")
    assert changed_between("q.onnx", "tuned.onnx") == {"w"}
    logits = np.concatenate([in_onnxruntime("tuned.onnx", row[None]) for row in x[:30]])
    assert (logits.argmax(1) == y[:30]).mean() > 0.6
    assert cross_entropy(logits, y[:30]) < 1


def test_weights_of_seven_bits_stay_so():
    prepare("mlp", "dynamic_7_bits")
    tune("--lr", 0.1, "--epochs", 3)
    assert np.abs(weights_in("tuned.onnx")["first.weight_quantized"]).max() == 64
    assert "first.weight_scale" in changed_between("q.onnx", "tuned.onnx")


def test_a_bias_of_zeros_gets_a_scale_that_suits_what_it_learns():
    model = onnx.load(network("mlp"))
    [bias] = [w for w in model.graph.initializer if w.name == "first.bias"]
    bias.raw_data = bytes(len(bias.raw_data))
    onnx.save(model, "float.onnx")
    x, y = examples("mlp")
    METHODS["qlinear"]("float.onnx", "q.onnx", x)
    np.savez("d.npz", x=x, y=y)
    call(*TRAIN, "--lr", 0.001, "--epochs", 2, "-o", "tuned.onnx")
    assert weights_in("q.onnx")["first.bias_scale"] == 1
    assert weights_in("tuned.onnx")["first.bias_scale"] < 1e-3
    assert np.ptp(weights_in("tuned.onnx")["first.bias_quantized"]) > 250


@pytest.mark.parametrize("method", ["qdq_channels", "qlinear", "dynamic"])
def test_what_comes_before_the_trained_weights_keeps_its_bytes(method):
    prepare("cnn", method)
    report = tune("--lr", 0.1, "--epochs", 5, "--train", "fc.*")
    changed = changed_between("q.onnx", "tuned.onnx")
    assert any(name.startswith("fc.weight") for name in changed)
    assert all(name.startswith(("fc.", "y_")) for name in changed)
    assert loss_in(report) < 0.8 * loss_in(report, "before")


@pytest.mark.parametrize("method", ["qdq", "qlinear_channels", "dynamic"])
def test_a_new_head_trains_with_the_quantised_body(method):
    x, y = prepare("cnn", method)
    report = tune("--new-head", "--lr", 0.03, "--epochs", 10)
    before, after = weights_in("q.onnx"), weights_in("tuned.onnx")
    for name in ("first.weight_quantized", "second.weight_quantized"):
        assert after[name].dtype == before[name].dtype
        assert (after[name] != before[name]).any()
    theirs = cross_entropy(in_onnxruntime("tuned.onnx", x), y)
    assert theirs == pytest.approx(loss_in(report), rel=0.05, abs=1e-4)
    assert theirs < 0.1


@pytest.mark.parametrize(
    ("kind", "method", "more"), [("cnn", "qlinear", []), ("mlp", "nbits_zeros", ["--lora", 2])]
)
def test_a_resumed_run_writes_the_same_file(kind, method, more):
    prepare(kind, method)
    tune(*more, "--lr", 0.01, "--epochs", 4, out="whole.onnx")
    for epochs in (2, 4):
        tune(*more, "--lr", 0.01, "--epochs", epochs, "--checkpoint", "state", "--resume")
    assert Path("tuned.onnx").read_bytes() == Path("whole.onnx").read_bytes()


def test_fine_tune_needs_no_options_and_leaves_its_graph_alone():
    x, y = prepare("mlp", "qlinear")
    graph = pullback.load("q.onnx")
    tuned = pullback.fine_tune(graph, "d.npz", threads=1)
    tuned.save("tuned.onnx")
    graph.save("same.onnx")
    assert not changed_between("q.onnx", "same.onnx")
    [logits] = pullback.Session(tuned.graph).run({"x": x})
    np.testing.assert_array_equal(
        logits, pullback.Session(pullback.load("tuned.onnx")).run({"x": x})[0]
    )
    assert (logits.argmax(1) == y).all()


@pytest.mark.parametrize(("kind", "method"), [("cnn", "qdq"), ("cnn", "qlinear"), ("mlp", "nbits")])
def test_inspect_counts_what_the_float_model_has(kind, method):
    ours = pullback.summary(pullback.load(quantized(kind, method)))
    source = pullback.summary(pullback.load("float.onnx"))
    assert sorted(p["role"] for p in ours["parameters"]) == sorted(
        p["role"] for p in source["parameters"]
    )
    padding = 8 * 48 if method == "nbits" else 0
    assert ours["parameter_count"] == source["parameter_count"] + padding
    assert {p["role"] for p in ours["frozen"] if "scale" in p["name"]} == {"quantiser scale"}


@pytest.mark.parametrize(
    ("kind", "method"),
    [("cnn", "qdq_channels"), ("cnn", "qlinear"), ("mlp", "nbits_8"), ("text", "dynamic")],
)
def test_gradients_by_parameters_are_close_to_the_float_models(kind, method):
    quantized(kind, method)
    np.save("x.npy", examples(kind, 32, seed=2)[0])
    for name in ("q", "float"):
        call("grad", f"{name}.onnx", "-i", "x.npy", "--parameters", "-o", f"{name}.npz")
    ours, theirs = np.load("q.npz"), np.load("float.npz")
    assert len(ours) == len(theirs)
    for name, want in theirs.items():
        [got] = [value for key, value in ours.items() if key.startswith(name)]
        if method == "nbits_8" and got.ndim == 2:
            got = got.T[: len(want)]
        assert np.linalg.norm(got - want) < 0.15 * np.linalg.norm(want), name


def test_weights_before_arithmetic_on_levels_are_named_in_a_warning():
    body = """a = MatMul(x, w) b = QuantizeLinear(a, s) c = Min(b, top)
        d = DequantizeLinear(c, s) e = DequantizeLinear(v, vs) y = MatMul(d, e)"""
    rng = np.random.default_rng(0)
    weights = {
        "w": rng.normal(size=(40, 8)).astype("f"),
        "v": rng.integers(-99, 99, (8, 3), np.int8),
    }
    scales = {"s": np.float32(0.1), "vs": np.float32(0.01), "top": np.uint8(99)}
    write("q.onnx", body, "float[n,40]", weights | scales)
    np.savez("d.npz", **dict(zip("xy", examples("mlp"), strict=True)))
    done = call(*TRAIN, "--lr", 0.01, "--epochs", 2, "-o", "tuned.onnx")
    assert '1 weight cannot train, the last being "w"' in done.stderr
    assert changed_between("q.onnx", "tuned.onnx") - {"vs"} == {"v"}


@pytest.mark.parametrize(
    "method",
    ["nbits", "nbits_zeros", "nbits_8", "qdq_blocks", "dynamic", "qdq", "qlinear_channels"],
)
def test_the_written_file_keeps_what_lora_has_gained(method):
    x, y = prepare("mlp", method)
    np.savez("d.npz", x=x, y=y)
    # With one batch, the loss of an epoch is that of the thin matrices before its step.
    options = "--lora", 2, "--lr", 0.002, "--keep-last", "--epochs"
    unmerged = tune(*options, 9)["epochs"][-1]["loss"]
    report = tune(*options, 8)
    assert structure_of("tuned.onnx") == structure_of("q.onnx")
    assert report["parameter_count"] == 2 * (40 + 48 + 48 + 3)
    theirs = cross_entropy(in_onnxruntime("tuned.onnx", x), y)
    assert theirs == pytest.approx(loss_in(report), rel=0.01)
    before = loss_in(report, "before")
    assert before - theirs > 0.8 * (before - unmerged) > 0.02


def test_lora_adapts_float_and_quantised_matrices_of_one_file():
    x, y = prepare("mlp", "nbits")
    in_blocks(nodes_to_exclude=["d"])("float.onnx", "q.onnx", x)
    report = tune("--lora", 2, "--lr", 0.02, "--epochs", 5)
    assert {"fc.weight", "first.weight_Q4"} <= changed_between("q.onnx", "tuned.onnx")
    theirs = cross_entropy(in_onnxruntime("tuned.onnx", x), y)
    assert theirs == pytest.approx(loss_in(report), rel=0.01)
    assert theirs < 0.1
