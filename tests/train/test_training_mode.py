"""Dropout and batch statistics in training steps, against NumPy."""

import numpy as np
import onnx
import pytest
import tensorflow_graphs as tf
from flat_graphs import FlatGraph
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnx_models import graph_of, run_onnxruntime
from ranks import on_ranks
from tiny import assert_same_weights, blobs, error_of, result, weights_in

import pullback as pb
from pullback import Trainer, optim

CE = "cross_entropy"
X, Y = blobs(12)
RNG = np.random.default_rng(3)
SHAPES = {"w0": (4, 6), "scale": 6, "bias": 6, "mean": 6, "variance": 6, "w1": (6, 3)}
WEIGHTS = {name: RNG.normal(size=shape).astype("f") for name, shape in SHAPES.items()}
WEIGHTS["variance"] = WEIGHTS["variance"] ** 2 + 1
TRAINED = ["w0", "scale", "bias", "w1"]
MOMENTUM, EPSILON, RATE = 0.75, 2**-6, 0.1


def floats(name, shape=None):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def save(path, nodes, weights, shapes=(["n", 4], ["n", 3]), opset=17, **fields):
    graph = graph_of(nodes, [floats("x", shapes[0])], [floats("y", shapes[1])], weights)
    versions = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    onnx.save(helper.make_model(graph, opset_imports=versions, ir_version=8, **fields), path)
    return path


def norm(x="h", y="normed", suffix=""):
    operands = [x, *(name + suffix for name in ("scale", "bias", "mean", "variance"))]
    return make_node("BatchNormalization", operands, [y], momentum=MOMENTUM, epsilon=EPSILON)


def network(path, middle=None, weights=None, batch="n", **fields):
    """Two dense layers. `middle`, by default a batch norm, makes "normed" from "h"."""
    nodes = [make_node("MatMul", ["x", "w0"], ["h"]), *(middle or [norm()])]
    nodes += [make_node("Tanh", ["normed"], ["t"]), make_node("MatMul", ["t", "w1"], ["y"])]
    return save(path, nodes, WEIGHTS | (weights or {}), ([batch, 4], [batch, 3]), **fields)


def with_dropout(path, **options):
    return network(path, [norm(y="n"), make_node("Dropout", ["n"], ["normed"])], **options)


def state_of(graph, names=WEIGHTS):
    return {name: pb.get_value(graph[name]) for name in names}


def loss_of(state, x, y):
    h = x @ state["w0"]
    mean, variance = (h.mean(0), h.var(0)) if len(x) > 1 else (state["mean"], state["variance"])
    t = np.tanh((h - mean) / np.sqrt(variance + EPSILON) * state["scale"] + state["bias"])
    logits = t @ state["w1"]
    return np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(y)), y])


def observe(state, h, correction=0, momentum=MOMENTUM):
    for name, seen in ("mean", h.mean(0)), ("variance", h.var(0, ddof=correction)):
        state[name] = momentum * state[name] + (1 - momentum) * seen


def reference(updates, correction=0, pooled=False, momentum=MOMENTUM):
    """SGD by central differences. Each update lists the rows that are normalised together."""
    state = {name: value.astype("d") for name, value in WEIGHTS.items()}
    for parts in updates:
        rows = np.concatenate([np.arange(len(X))[part] for part in parts])
        following = {name: value.copy() for name, value in state.items()}
        for name in TRAINED:
            for index in np.ndindex(state[name].shape):
                for step in 1e-6, -1e-6:
                    moved = state | {name: state[name].copy()}
                    moved[name][index] += step
                    total = sum(loss_of(moved, X[p], Y[p]) * len(X[p]) for p in parts)
                    following[name][index] -= RATE * total / len(rows) / (2 * step)
        for part in [rows] if pooled else parts:
            if len(X[part]) > 1:
                observe(following, X[part] @ state["w0"], correction, momentum)
        state = following
    return state


def trained(graph, parts, **options):
    options.setdefault("parameters", TRAINED)
    trainer = Trainer(graph, CE, optim.SGD(RATE), train_norms=True, threads=1, **options)
    for part in parts:
        trainer.step({"x": X[part]}, Y[part])
    return state_of(graph)


# The last batch has one example.
STEPS = [slice(6), slice(6, 11), slice(11, 12)]


@pytest.mark.parametrize("batch", ["n", 1])
@pytest.mark.parametrize(("producer", "correction"), [("", 0), ("pytorch", 1)])
def test_norms_agree_with_numpy(producer, correction, batch, tmp_path):
    graph = pb.load(network(tmp_path / "m.onnx", batch=batch, producer_name=producer))
    want = reference([[part] for part in STEPS], correction)
    assert_same_weights(trained(graph, STEPS, parameters=None), want, 1e-5)


def branch(taken):
    arms = [graph_of([norm(y="a")], [], [floats("a")])]
    arms.append(graph_of([make_node("Identity", ["h"], ["b"])], [], [floats("b")]))
    node = make_node("If", ["flag"], ["normed"], then_branch=arms[0], else_branch=arms[1])
    return {"middle": [node], "weights": {"flag": np.array(taken)}}


def loop():
    """Each of its two steps normalises the same values."""
    inputs = [helper.make_tensor_value_info("i", TensorProto.INT64, [])]
    inputs += [helper.make_tensor_value_info("go", TensorProto.BOOL, []), floats("old")]
    body = graph_of([norm(y="new")], inputs, [inputs[1], floats("new")])
    node = make_node("Loop", ["times", "", "h"], ["normed"], body=body)
    return {"middle": [node], "weights": {"times": np.array(2)}}


def function():
    operands = list(norm().input)
    versions = [helper.make_opsetid("", 17)]
    body = helper.make_function("local", "Norm", operands, ["normed"], [norm()], versions)
    return {
        "middle": [make_node("Norm", operands, ["normed"], domain="local")],
        "functions": [body],
    }


@pytest.mark.parametrize("batch", ["n", 1])
@pytest.mark.parametrize(
    "place", [branch(True), loop(), function()], ids=["if", "loop", "function"]
)
def test_norms_inside_other_nodes(place, batch, tmp_path):
    graph = pb.load(network(tmp_path / "m.onnx", batch=batch, **place))
    assert_same_weights(trained(graph, STEPS), reference([[part] for part in STEPS]), 1e-5)


def test_a_norm_that_does_not_run_keeps_its_statistics(tmp_path):
    state = trained(pb.load(network(tmp_path / "m.onnx", **branch(False))), STEPS)
    assert (state["mean"] == WEIGHTS["mean"]).all()
    assert (state["w0"] != WEIGHTS["w0"]).all()


def test_each_accumulated_step_moves_the_statistics(tmp_path):
    graph = pb.load(network(tmp_path / "m.onnx"))
    assert_same_weights(trained(graph, STEPS[:2], accumulate=2), reference([STEPS[:2]]), 1e-5)


def test_peers_share_their_running_statistics(tmp_path):
    path = network(tmp_path / "m.onnx")
    states = on_ranks(lambda peers: trained(pb.load(path), [STEPS[peers.rank]] * 2, peers=peers))
    assert_same_weights(states[0], states[1], 0)
    assert_same_weights(states[0], reference([STEPS[:2]] * 2, pooled=True), 1e-5)


def test_padding_is_left_out_of_the_statistics(tmp_path):
    want = dict(WEIGHTS)
    observe(want, X[:8] @ WEIGHTS["w0"])
    got = trained(pb.load(network(tmp_path / "m.onnx", batch=4)), [slice(10)])
    for name in "mean", "variance":
        np.testing.assert_allclose(got[name], want[name], atol=1e-5)


def test_statistics_span_the_positions(tmp_path):
    x = RNG.normal(3, 2, size=(1, 6, 2, 5)).astype("f")
    graph = pb.load(save(tmp_path / "m.onnx", [norm("x", "y")], WEIGHTS, [x.shape] * 2))
    trainer = Trainer(graph, "mse", optim.SGD(0.0), parameters=["scale"], train_norms=True)
    h = np.moveaxis(x, 1, -1).reshape(-1, 6)
    y = (h - h.mean(0)) / np.sqrt(h.var(0) + EPSILON) * WEIGHTS["scale"] + WEIGHTS["bias"]
    assert trainer.step({"x": x}, 0 * x) == pytest.approx(np.mean(y**2), 1e-5)
    want = dict(WEIGHTS)
    observe(want, h)
    assert_same_weights(state_of(graph), want, 1e-5)


def test_a_failed_step_changes_no_statistics(tmp_path):
    graph = pb.load(network(tmp_path / "m.onnx"))
    trainer = Trainer(graph, CE, optim.SGD(RATE), train_norms=True)
    with pytest.raises(pb.Error, match="the loss is NaN"):
        trainer.step({"x": X * np.nan}, Y)
    trainer.step({"x": X}, Y)
    assert_same_weights(state_of(graph), reference([[slice(12)]]), 1e-5)


@pytest.mark.parametrize(
    ("parameters", "moved"),
    [(["scale2", "w1"], {"mean2"}), (["w1"], {"mean", "mean2"}), (None, {"mean", "mean2"})],
)
def test_a_frozen_norm_stays_frozen_unless_all_are(parameters, moved, tmp_path):
    second = {name + "2": WEIGHTS[name] * 2 for name in norm().input[1:]}
    graph = pb.load(network(tmp_path / "m.onnx", [norm(y="n"), norm("n", suffix="2")], second))
    trained(graph, STEPS, parameters=parameters)
    after = state_of(graph, ["mean", "mean2"])
    assert {name for name in after if (after[name] != (WEIGHTS | second)[name]).any()} == moved


def test_a_statistic_that_is_also_a_bias_is_refused(tmp_path):
    node = make_node("BatchNormalization", ["h", "scale", "mean", "mean", "variance"], ["normed"])
    with pytest.raises(pb.Error, match='cannot update "mean"'):
        trained(pb.load(network(tmp_path / "m.onnx", [node])), STEPS, parameters=None)


def test_a_fed_value_takes_the_place_of_its_layers(tmp_path):
    graph = pb.load(with_dropout(tmp_path / "m.onnx"))
    trainer = Trainer(graph, CE, optim.SGD(0.0), dropout=True, train_norms=True)
    assert trainer.step({"t": np.zeros((12, 6), "f")}, Y) == pytest.approx(np.log(3))
    assert_same_weights(state_of(graph), WEIGHTS, 0)


TENSORFLOW_NORMS = {
    "fused": [
        tf.constant("shape", [-1, 1, 1, 6]),
        tf.node("image", "Reshape", "h shape"),
        tf.node(
            "norm",
            "FusedBatchNormV3",
            "image scale bias mean variance",
            is_training=False,
            epsilon=EPSILON,
        ),
        tf.node("normed", "Squeeze", "norm", squeeze_dims=[1, 2]),
    ],
    "spelled out": [
        tf.constant("epsilon", EPSILON),
        tf.node("add", "AddV2", "variance epsilon"),
        tf.node("rsqrt", "Rsqrt", "add"),
        tf.node("factor", "Mul", "rsqrt scale"),
        tf.node("scaled", "Mul", "h factor"),
        tf.node("shift", "Mul", "mean factor"),
        tf.node("sub", "Sub", "bias shift"),
        tf.node("normed", "AddV2", "scaled sub"),
    ],
}


@pytest.mark.parametrize(("form", "correction"), [("fused", 1), ("spelled out", 0)])
def test_norms_of_tensorflow(form, correction, tmp_path):
    nodes = [tf.constant(name, value) for name, value in WEIGHTS.items()]
    nodes += [tf.placeholder("x", shape=(None, 4)), tf.node("h", "MatMul", "x w0")]
    nodes += [tf.node("t", "Tanh", "normed"), tf.node("y", "MatMul", "t w1")]
    graph = tf.load(tmp_path, *nodes, *TENSORFLOW_NORMS[form])
    want = reference([[part] for part in STEPS], correction, momentum=0.9)
    assert_same_weights(trained(graph, STEPS, output="y"), want, 1e-5)
    graph.save(tmp_path / "tuned.pbtxt")
    assert_same_weights(state_of(pb.load(tmp_path / "tuned.pbtxt")), want, 1e-5)


ONES = np.ones((1, 4000), "f")


def onnx_dropout(opset, *operands, **attributes):
    def load(folder):
        nodes = [make_node("Mul", ["x", "w"], ["h"]), make_node("Abs", ["ratio"], ["computed"])]
        nodes.append(make_node("Dropout", ["h", *operands], ["y", "mask"], **attributes))
        weights = {"w": ONES, "ratio": np.array(0.25, "f"), "training": np.array(False)}
        return pb.load(save(folder / "m.onnx", nodes, weights, [ONES.shape] * 2, opset))

    return load


def tensorflow_dropout(folder):
    """As `tf.layers.dropout` writes it for a flag that is fed."""
    return tf.load(
        folder,
        tf.placeholder("x", shape=ONES.shape),
        tf.constant("w", ONES),
        tf.node("h", "Mul", "x w"),
        tf.constant("no", False),
        tf.node("training", "PlaceholderWithDefault", "no", dtype=np.bool_, shape=()),
        tf.node("switch", "Switch", "h training"),
        tf.node("dropout/shape", "Shape", "switch:1"),
        tf.node("dropout/draw", "RandomUniform", "dropout/shape", dtype=np.float32),
        tf.constant("dropout/rate", 0.25),
        tf.constant("dropout/factor", 4 / 3),
        tf.node("dropout/kept", "GreaterEqual", "dropout/draw dropout/rate"),
        tf.node("dropout/mask", "Cast", "dropout/kept", DstT=np.float32),
        tf.node("dropout/scaled", "Mul", "switch:1 dropout/factor"),
        tf.node("dropout/result", "Mul", "dropout/scaled dropout/mask"),
        tf.node("same", "Identity", "switch"),
        tf.node("y", "Merge", "same dropout/result"),
    )


DROPOUTS = {
    "opset 6": (onnx_dropout(6, ratio=0.25, is_test=1), 0.25),
    "opset 10": (onnx_dropout(10, ratio=0.25), 0.25),
    "no ratio": (onnx_dropout(13), 0.5),
    "stored ratio": (onnx_dropout(13, "ratio"), 0.25),
    "computed ratio": (onnx_dropout(13, "computed"), 0.25),
    "flag and seed": (onnx_dropout(22, "ratio", "training", seed=7), 0.25),
    "tensorflow": (tensorflow_dropout, 0.25),
}


def masks(graph, seed=0):
    """What two steps multiply by. With this loss and learning rate, each weight falls by that."""
    trainer = Trainer(
        graph,
        lambda y, _: pb.sum(y),
        optim.SGD(1.0),
        parameters=["w"],
        output="y",
        seed=seed,
        dropout=True,
    )
    weights = [pb.get_value(graph["w"])]
    for _ in range(2):
        trainer.step({"x": ONES})
        weights.append(pb.get_value(graph["w"]))
    return -np.diff(weights, axis=0)


@pytest.mark.parametrize("name", DROPOUTS)
def test_dropout_works_in_steps_only(name, tmp_path):
    load, ratio = DROPOUTS[name]
    graph = load(tmp_path)
    first, second = seen = masks(graph)
    np.testing.assert_allclose(seen[seen != 0], 1 / (1 - ratio), 1e-6)
    assert np.mean(first == 0) == pytest.approx(ratio, abs=0.03)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(ratio**2, abs=0.03)
    assert (masks(load(tmp_path)) == seen).all()
    assert (masks(load(tmp_path), seed=1) != seen).any()
    assert (pb.Session(graph).run({"x": ONES}, ["y"])[0] == pb.get_value(graph["w"])).all()


def test_the_dropout_of_samediff_is_always_on(tmp_path):
    flat = FlatGraph().input("x", ONES.shape).stored("w", ONES).node("h", "multiply", "x", "w")
    path = flat.node("y", "dropout_inverted", "h", reals=[0.75]).save(tmp_path / "m.fb")
    assert np.mean(masks(pb.load(path)) == 0) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("batch", ["n", 1])
@pytest.mark.parametrize(("dtype", "accumulate"), [("float32", 1), ("float64", 3)])
def test_a_resumed_run_ends_the_same(dtype, accumulate, batch, tmp_path):
    path = with_dropout(tmp_path / "m.onnx", batch=batch)
    x, y = blobs(40)

    def fit(**options):
        graph = pb.load(path).astype(dtype)
        modes = {"dropout": True, "train_norms": True, "accumulate": accumulate}
        trainer = Trainer(graph, CE, optim.Adam(0.05), threads=1, **modes)
        history = trainer.fit(
            ({"x": x}, y), epochs=2, batch_size=6, validation=0.2, keep_best=True, **options
        )
        return state_of(graph), history.interrupted

    interrupted = True
    while interrupted:
        going = iter([True, True, True, False])
        state, interrupted = fit(
            checkpoint=tmp_path / "state", resume=True, on_step=lambda _, g=going: next(g)
        )
    assert_same_weights(state, fit()[0], 0)


def test_the_best_epoch_keeps_its_statistics(tmp_path):
    graph = pb.load(network(tmp_path / "m.onnx"))
    seen = []
    history = Trainer(graph, CE, optim.SGD(RATE), train_norms=True).fit(
        ({"x": X}, Y),
        epochs=20,
        validation=({"x": X}, (Y + 1) % 3),
        keep_best=True,
        on_epoch=lambda _: seen.append(state_of(graph)),
    )
    assert history.best_epoch < 19
    assert_same_weights(state_of(graph), seen[history.best_epoch], 0)


@pytest.fixture
def table(tmp_path):
    x, y = blobs(97)
    path = tmp_path / "data.csv"
    np.savetxt(path, np.c_[x + 5, y], "%g", ",", header="a,b,c,d,label", comments="")
    return path


@pytest.mark.parametrize(
    "flags", [[], ["--lora", 2], ["--new-head"], ["--scale", "standard"], ["--freeze", "w0"]]
)
def test_the_saved_file_is_for_inference(flags, table, tmp_path):
    model, tuned = with_dropout(tmp_path / "m.onnx"), tmp_path / "tuned.onnx"
    options = ["--data", table, "--validation", table, "--epochs", 15, "-o", tuned]
    report = result("train", model, *options, "--dropout", "--train-norms", *flags)
    rows = np.loadtxt(table, "f", delimiter=",", skiprows=1)
    [logits] = run_onnxruntime(tuned, {"x": rows[:, :4]})
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(97), rows[:, 4].astype(int)]
    assert report["after"]["loss"] == pytest.approx(losses.mean(), 1e-3)
    assert report["after"]["loss"] < 0.8 * report["before"]["loss"]
    assert (weights_in(tuned)["mean"] != WEIGHTS["mean"]).all()
    assert {"Dropout", "BatchNormalization"} < {n.op_type for n in onnx.load(tuned).graph.node}


def test_the_search_for_a_rate_leaves_the_statistics_alone(table, tmp_path):
    graph = pb.load(with_dropout(tmp_path / "m.onnx"))
    options = {
        "dropout": True,
        "train_norms": True,
        "epochs": 2,
        "schedule": "constant",
        "warmup": 0,
    }
    searched = pb.fine_tune(graph, table, **options)
    told = pb.fine_tune(graph, table, lr=searched.lr, **options)
    assert_same_weights(state_of(searched.graph), state_of(told.graph), 0)


def test_idle_dropout_hides_nothing(table, tmp_path):
    """The model tunes as it does without its Dropout nodes."""

    def tuned(op):
        nodes = [make_node(op, ["x"], ["d"]), make_node("MatMul", ["d", "w0"], ["h"])]
        nodes += [make_node(op, ["h"], ["e"]), make_node("Relu", ["e"], ["t"])]
        nodes += [make_node(op, ["t"], ["f"]), make_node("MatMul", ["f", "w1"], ["z"])]
        nodes += [make_node(op, ["z"], ["g"]), make_node("Softmax", ["g"], ["p"])]
        path = save(tmp_path / "m.onnx", [*nodes, make_node(op, ["p"], ["y"])], WEIGHTS)
        return [
            pb.fine_tune(pb.load(path), table, epochs=2, lr=0.01, **options).after["loss"]
            for options in ({}, {"new_head": True}, {"scale": "standard"}, {"lora": 2})
        ]

    assert tuned("Dropout") == tuned("Identity")


def test_errors_of_the_command(table, tmp_path):
    model = network(tmp_path / "m.onnx", [make_node("Relu", ["h"], ["normed"])])
    train = ["train", model, "--data", table, "-o", tmp_path / "tuned.onnx"]
    assert "m.onnx has no dropout for --dropout" in error_of(*train, "--dropout")
    assert "m.onnx has no batch norm" in error_of(*train, "--train-norms")
    assert "two examples" in error_of(*train, "--train-norms", "--batch-size", 1, status=2)


def test_a_checkpoint_remembers_the_mode(table, tmp_path):
    graph = pb.load(with_dropout(tmp_path / "m.onnx"))
    options = {"epochs": 1, "lr": 0.01, "checkpoint": tmp_path / "state"}
    pb.fine_tune(graph, table, dropout=True, **options)
    with pytest.raises(pb.Error, match="whose dropout was true"):
        pb.fine_tune(graph, table, resume=True, **options)


def test_a_quantised_file_gets_its_statistics(table, tmp_path):
    nodes = [make_node("DequantizeLinear", ["levels", "step"], ["w"])]
    nodes += [make_node("MatMul", ["h", "w"], ["g"]), norm("g", "n")]
    nodes.append(make_node("Dropout", ["n"], ["normed"]))
    weights = {"levels": RNG.integers(-99, 99, (6, 6), "int8"), "step": np.array(0.01, "f")}
    graph = pb.load(network(tmp_path / "m.onnx", nodes, weights))
    tuned = pb.fine_tune(graph, table, dropout=True, train_norms=True, epochs=15, lr=0.03)
    tuned.save(tmp_path / "tuned.onnx")
    assert tuned.after["loss"] < 0.8 * tuned.before["loss"]
    assert (weights_in(tmp_path / "tuned.onnx")["mean"] != WEIGHTS["mean"]).all()


def test_float16_follows_float32(tmp_path):
    graph = pb.load(network(tmp_path / "m.onnx")).astype("float16")
    assert_same_weights(trained(graph, STEPS[:2]), reference([STEPS[:1], STEPS[1:2]]), 0.02)


def test_a_norm_that_was_exported_in_training_mode_gets_its_statistics(tmp_path):
    node = norm()
    node.output.extend(["running_mean", "running_variance"])
    node.attribute.append(helper.make_attribute("training_mode", 1))
    graph = pb.load(network(tmp_path / "m.onnx", [node]))
    trained(graph, STEPS[:2])
    graph.save(tmp_path / "tuned.onnx")
    want = reference([[part] for part in STEPS[:2]])
    assert_same_weights(state_of(pb.load(tmp_path / "tuned.onnx")), want, 1e-5)
