"""Which axis counts examples, and that every task cuts along it and along no other."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import run_onnxruntime
from tiny import assert_same_weights, call, save_model, weights_of

import pullback
from pullback import Trainer, optim

STEPS, COUNT = 5, 7
X = np.random.default_rng(0).normal(size=(STEPS, COUNT, 3)).astype("f")
CLASSES = np.random.default_rng(1).integers(4, size=(STEPS, COUNT))


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f")


def recurrent(path, batch, steps=STEPS, op="LSTM", last=False):
    """PyTorch's layout: [steps, batch, 3] to [steps, batch, 4], or to the last state."""
    gates = {"LSTM": 16, "RNN": 4}[op]
    weights = {"w": random(1, gates, 3), "r": random(1, gates, 4), "axis": np.array([1 - last])}
    nodes = [
        helper.make_node(op, ["x", "w", "r"], ["all", "last"], "cell", hidden_size=4),
        helper.make_node("Squeeze", ["last" if last else "all", "axis"], ["y"]),
    ]
    output = [batch, 4] if last else [steps, batch, 4]
    return save_model(path, nodes, {"x": [steps, batch, 3]}, {"y": output}, weights)


def run(model, feeds, *options):
    np.savez(model.with_suffix(".npz"), **feeds)
    call("run", model, "-i", model.with_suffix(".npz"), "-o", model.with_suffix(".npy"), *options)
    return np.load(model.with_suffix(".npy"))


def built(shape, function):
    graph = pullback.Graph()
    graph.set_outputs([graph.set_name(function(graph.placeholder("x", "float32", shape)), "y")])
    return graph


def attend(x):
    x = pullback.swapaxes(x, 0, 1)
    return pullback.swapaxes(pullback.softmax(x @ pullback.swapaxes(x, 1, 2)) @ x, 0, 1)


def flat_round_trip(x):
    return pullback.reshape(pullback.tanh(pullback.ravel(x)), pullback.shape_of(x))


@pytest.mark.parametrize(
    ("shape", "function", "axis"),
    [
        ([None, 3], lambda x: x @ random(3, 2), 0),
        ([6, 3], lambda x: x @ random(3, 2), 0),
        ([1, 3], lambda x: pullback.ravel(x @ random(3, 2)), 0),
        ([None, 3], lambda x: x - pullback.mean(x, 0), 0),
        ([None, 3], lambda x: pullback.sum(x * x), 0),
        ([6, 3], lambda x: pullback.flip(pullback.flip(x, 0) * 2, 0), 0),
        ([6, 3], lambda x: x + np.zeros((6, 3), "f"), 0),
        ([None, None, 3], attend, 1),
        ([5, 1, 3], attend, 1),
        ([5, 2, 3], attend, 1),
        ([None, None, 3], lambda x: attend(flat_round_trip(x)), 1),
        ([None, None, 3], lambda x: attend(pullback.reshape(x, [6, -1, 3])), 1),
        ([None, None, 3], lambda x: pullback.mean(x, 0), 1),
        ([5, None, 3], lambda x: x[-1], 1),
        ([5, 1, 3], lambda x: x + random(5, 1, 3), 1),
        ([3, None], lambda x: random(2, 3) @ x, 1),
        ([4], lambda x: x * 2, None),
        ([6, 3], lambda x: x + random(6, 3), None),
        ([6, 3], lambda x: x - pullback.mean(x, 0), None),
        ([None, 3], lambda x: pullback.cumsum(x, 0), None),
        ([None, 3], lambda x: x - pullback.roll(x, 1, 0), 0),
        ([None, 3], lambda x: pullback.concatenate([x[:1], x[1:] - x[:-1]]), None),
    ],
)
def test_the_axis(shape, function, axis):
    assert pullback.summary(built(shape, function))["examples"]["axis"] == axis


@pytest.mark.parametrize(("function", "axis"), [(pullback.tanh, 0), (attend, 1)])
def test_dropout_does_not_hide_the_axis(function, axis):
    graph = pullback.Graph()
    x = flat_round_trip(graph.placeholder("x", "float32", [5, 2, 3]))
    kept = pullback.random.Generator(graph=graph).uniform([5, 2, 3]) > 0.2
    graph.set_outputs([pullback.where(kept, function(x), 0)])
    assert pullback.summary(graph)["examples"]["axis"] == axis


@pytest.mark.parametrize("order", [1, -1])
def test_a_stored_first_state_does_not_hide_the_axis(order):
    def model(x):
        def step(state, inputs):
            state = pullback.tanh(state + inputs)
            return state, state

        return pullback.scan(step, random(2, 3), x[::order])[1][::order]

    assert pullback.summary(built([5, 2, 3], model))["examples"]["axis"] == 1


@pytest.mark.parametrize("op", ["LSTM", "RNN"])
@pytest.mark.parametrize(("steps", "batch"), [("t", "n"), ("t", 1), (5, 1), (5, 3), (5, "n")])
@pytest.mark.parametrize("last", [False, True])
def test_a_recurrent_layer_has_its_examples_second(op, steps, batch, last, tmp_path):
    model = recurrent(tmp_path / "m.onnx", batch, steps, op, last)
    twin = recurrent(tmp_path / "twin.onnx", "n", op=op, last=last)
    [want] = run_onnxruntime(twin, {"x": X})
    for options in ([], ["--batch-size", 2]):
        np.testing.assert_allclose(run(model, {"x": X}, *options), want, atol=1e-5)


@pytest.mark.parametrize("op", ["LSTM", "RNN"])
@pytest.mark.parametrize("steps", [1, 5])
def test_steps_are_never_cut(op, steps, tmp_path):
    graph = pullback.load(recurrent(tmp_path / "m.onnx", 1, steps, op))
    with pytest.raises(pullback.Error, match=r"must be f32\[\d,1,3\].* examples along axis 1"):
        pullback.predict(graph, {"x": random(10, 1, 3)})


@pytest.mark.parametrize("batch", [1, 3])
def test_derivatives_and_explanations_are_those_of_an_open_batch(batch, tmp_path):
    fixed, twin = (pullback.load(recurrent(tmp_path / f"{n}.onnx", n)) for n in (batch, "n"))
    for options in ({"wrt": "x", "parameters": True}, {"jacobian": True, "per_example": True}):
        got, want = (pullback.differentiate(g, {"x": X}, **options) for g in (fixed, twin))
        for name in want:
            np.testing.assert_allclose(got[name], want[name], atol=1e-5)
    whole = pullback.differentiate(twin, {"x": X}, jacobian=True)["x"]
    np.testing.assert_allclose(got["x"], np.einsum("tncsnf->ntcsf", whole), atol=1e-5)

    baseline = random(*X.shape)
    found = pullback.explain(fixed, {"x": X}, baseline=baseline, steps=16)
    for i in range(COUNT):
        alone = pullback.explain(twin, {"x": X[:, [i]]}, baseline=baseline[:, [i]], steps=16)
        assert found.targets[i] == alone.targets[0]
        np.testing.assert_allclose(found.attributions[:, [i]], alone.attributions, atol=1e-5)


def cross_entropy(logits, classes):
    chosen = np.take_along_axis(logits, classes[..., None], -1)[..., 0]
    return np.log(np.exp(logits).sum(-1)) - chosen


@pytest.mark.parametrize("batch", [1, 3, "n"])
@pytest.mark.parametrize("layout", [np.asarray, np.transpose, np.ravel])
def test_a_step_takes_labels_in_any_layout_that_fits(batch, layout, tmp_path):
    twin = recurrent(tmp_path / "twin.onnx", "n")
    [logits] = run_onnxruntime(twin, {"x": X})
    graph, want = pullback.load(recurrent(tmp_path / "m.onnx", batch)), pullback.load(twin)
    loss = Trainer(graph, "cross_entropy", optim.SGD(0.5)).step({"x": X}, layout(CLASSES))
    assert loss == pytest.approx(cross_entropy(logits, CLASSES).mean(), 1e-5)
    hot = np.eye(4, dtype="f")[CLASSES]
    by_hand = Trainer(want, lambda y, _: -4 * hot * pullback.log_softmax(y), optim.SGD(0.5))
    by_hand.step({"x": X})
    assert_same_weights(weights_of(graph), weights_of(want), 1e-5)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_function_and_a_mask_keep_the_layout(batch, tmp_path):
    [y] = run_onnxruntime(recurrent(tmp_path / "twin.onnx", "n"), {"x": X})
    path, labels = recurrent(tmp_path / "m.onnx", batch), random(STEPS, COUNT, 4)
    for loss in ("mse", lambda y, t: pullback.square(y - t)):
        for mask in (CLASSES, CLASSES[0]):
            got = Trainer(pullback.load(path), loss, optim.SGD(0.1)).step({"x": X}, labels, mask)
            weights = np.broadcast_to(mask[..., None], y.shape)
            assert got == pytest.approx(np.average((y - labels) ** 2, weights=weights), 1e-5)


@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("count", [STEPS, COUNT])
def test_data_sets_are_cut_along_the_examples(batch, last, count, tmp_path):
    x, classes = X[:, :count], CLASSES[-1, :count] if last else CLASSES[:, :count]
    graph = pullback.load(recurrent(tmp_path / "m.onnx", batch, "t", last=last))
    [logits] = run_onnxruntime(recurrent(tmp_path / "twin.onnx", "n", last=last), {"x": x})
    tuned = pullback.fine_tune(graph, {"x": x, "y": classes}, batch_size=2, epochs=20, lr=0.05)
    assert tuned.before["loss"] == pytest.approx(cross_entropy(logits, classes).mean(), 1e-5)
    assert tuned.after["loss"] < 0.9 * tuned.before["loss"]


@pytest.mark.parametrize("batch", [1, None])
def test_an_output_may_merge_steps_and_examples(batch):
    def model(x):
        state = pullback.zeros([pullback.shape_of(x)[1], 4])
        hidden = pullback.gru(x @ random(3, 12), random(12, 4), random(4), state)
        return pullback.reshape(hidden, [-1, 4])

    graph = built([STEPS, batch, 3], model)
    graph.set_outputs([graph["y"] + graph.variable(np.zeros(4, "f"), "bias")])
    tuned = pullback.fine_tune(graph, {"x": X, "y": CLASSES}, batch_size=3, epochs=1, lr=0.1)
    want = cross_entropy(model(X).numpy(), CLASSES.ravel()).mean()
    assert tuned.before["loss"] == pytest.approx(want, 1e-5)


def test_arrays_that_are_cut_along_the_first_axis_are_refused(tmp_path):
    trainer = Trainer(pullback.load(recurrent(tmp_path / "m.onnx", "n", "t")), "mse", optim.SGD(1))
    with pytest.raises(pullback.Error, match=r"along axis 1.*load_dataset"):
        trainer.fit(({"x": X}, random(STEPS, COUNT, 4)))


def test_the_rows_of_one_sequence_stay_together(tmp_path):
    graph = built([None, 1], lambda x: pullback.cumsum(x, 0))
    steps = np.arange(100.0) / 8
    got = pullback.predict(graph, {"step": steps})["y"]
    np.testing.assert_allclose(got, steps.cumsum())
    np.savez(tmp_path / "data.npz", x=steps[:, None], y=steps.cumsum()[:, None] + 0.5)
    data = pullback.load_dataset(tmp_path / "data.npz", graph)
    assert pullback.evaluate(graph, data, "mse", batch_size=8)["loss"] == pytest.approx(0.25)
    with pytest.raises(pullback.Error, match="one example"):
        pullback.predict(graph, {"x": steps[:, None]}, batch_size=8)


def test_one_sequence_trains_whole():
    graph = pullback.Graph()
    x, w = graph.placeholder("x", "float32", [None, 2]), graph.variable(random(2, 1), "w")
    graph.set_outputs([graph.set_name(pullback.cumsum(x @ w, 0), "y")])
    a, b = random(2, 150)
    table = {"a": a, "b": b, "y": (2 * a - b).cumsum()}
    tuned = pullback.fine_tune(graph, table, epochs=400, lr=0.05)
    np.testing.assert_allclose(weights_of(tuned.graph)["w"], [[2], [-1]], atol=0.01)


@pytest.mark.parametrize("form", [0, 1])
def test_a_state_is_cut_where_it_meets_the_examples(form, tmp_path):
    def model(batch):
        operands = ["x", "w", "r", "", "", "h"]
        nodes = [
            helper.make_node("GRU", operands, ["", "y"], hidden_size=4, linear_before_reset=form)
        ]
        inputs = {"x": [STEPS, batch, 3], "h": [1, batch, 4]}
        weights = {"w": random(1, 12, 3), "r": random(1, 12, 4)}
        return save_model(tmp_path / f"{batch}.onnx", nodes, inputs, {"y": [1, batch, 4]}, weights)

    feeds = {"x": X, "h": random(1, COUNT, 4)}
    got = run(model(1), feeds)
    np.testing.assert_allclose(got, run_onnxruntime(model("n"), feeds)[0], atol=1e-5)
