"""Models are tuned by the command, and TensorFlow gives our outputs from the saved files."""

import json
import subprocess
from pathlib import Path

import keras
import make_models
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_graphs import DATA, SHARED, needs_shared

import pullback

v1 = tf.compat.v1
COMMAND = Path(pullback.__file__).parent / "bin" / "pullback"


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def command(*arguments):
    line = [COMMAND, *map(str, arguments), "--json", "--threads", "1"]
    finished = subprocess.run(line, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def tune(model, folder, output, feeds, labels, rate=0.01):
    """Trains until the loss has fallen by a fifth or more, and returns the saved model."""
    np.savez(folder / "data.npz", **feeds, labels=labels)
    options = ["--data", folder / "data.npz", "--label", "labels", "--output", output]
    tuned = folder / model.name
    command("train", model, *options, "--epochs", 30, "--lr", rate, "--seed", 1, "-o", tuned)
    assert command("eval", tuned, *options)["loss"] < 0.8 * command("eval", model, *options)["loss"]
    return tuned


def ours(model, feeds, outputs):
    return pullback.Session(pullback.load(model)).run(feeds, outputs)


def theirs(model, feeds, outputs):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(make_models.read_graph(model), name="")
        return session.run([f"{n}:0" for n in outputs], {f"{n}:0": v for n, v in feeds.items()})


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", make_models.MODELS)
def test_each_container(name, tmp_path):
    x = normal(16, 4, 3)
    output = "output_0" if name == "saved_keras" else "y"
    tuned = tune(DATA / name, tmp_path, output, {"x": x}, (x.sum((1, 2)) > 0).astype(int), 0.03)
    assert_close(ours(tuned, {"x": x}, [output])[0], make_models.run(tuned, x))


def test_frozen_keras_statistics_stay_as_they_were(tmp_path):
    model = DATA / "frozen_keras.pb"
    tuned = tune(model, tmp_path, "y", {"x": normal(16, 4, 3)}, np.arange(16) % 2, 0.03)

    def arrays(path):
        constants = (node for node in make_models.read_graph(path).node if node.op == "Const")
        return {tf.make_ndarray(node.attr["value"].tensor).tobytes() for node in constants}

    graph = pullback.load(model)
    parameters = {value.tobytes() for value in pullback.Session(graph).run({}, graph.parameters)}
    vectors = {array for array in arrays(model) if len(array) == 4 * 4}
    assert arrays(model) - arrays(tuned) == parameters
    # Of the vectors with an entry for each channel, the bias, the scale and the shift are trained.
    assert len(vectors & parameters) == 3
    assert len(vectors - parameters) >= 2


def test_keras_variables_are_all_tuned(tmp_path):
    tuned = tune(
        DATA / "saved_keras", tmp_path, "output_0", {"x": normal(16, 4, 3)}, np.arange(16) % 2
    )
    graph = pullback.load(tuned)
    weights = {value.tobytes() for value in pullback.Session(graph).run({}, graph.parameters)}
    model = tf.saved_model.load(str(tuned))
    assert {variable.numpy().tobytes() for variable in model.trainable_variables} == weights


@needs_shared
def test_saved_lstm(tmp_path):
    model = SHARED / "cases/tf-flow/saved_lstm/saved_model"
    x = normal(16, 6, 3)
    tuned = tune(model, tmp_path, "output_0", {"x": x}, x[..., :2].cumsum(1) / 3)
    assert_close(ours(tuned, {"x": x}, ["output_0"])[0], make_models.run(tuned, x))


@needs_shared
def test_frozen_dynamic_rnn(tmp_path):
    model = SHARED / "cases/tf-flow/dynamic_rnn_v1/model.pb"
    feeds = {"x": normal(12, 5, 4), "lengths": np.arange(12, dtype=np.int32) % 5 + 1}
    tuned = tune(model, tmp_path, "out1", feeds, np.tile(np.float32([0.3, -0.3]), (12, 3)))
    feeds = {name: value[:3] for name, value in feeds.items()}
    assert_close(ours(tuned, feeds, ["out0"]), theirs(tuned, feeds, ["out0"]))


@needs_shared
def test_lenet_behind_its_argmax(tmp_path):
    model = SHARED / "samples/tensorflow/lenet_frozen.pb"
    feeds, labels = {"input": np.random.default_rng(0).random((10, 784), np.float32)}, np.arange(10)
    tuned = tune(model, tmp_path, "output", feeds, labels, rate=0.001)
    scores = make_models.read_graph(tuned).node[-1].input[0]
    for got, want in zip(
        *(run(tuned, feeds, ["output", scores]) for run in (ours, theirs)), strict=True
    ):
        assert_close(got, want)


def test_a_frozen_keras_layer_stays_frozen(tmp_path):
    layers = [keras.layers.Dense(4, name="body"), keras.layers.Dense(2, name="head")]
    model = keras.Sequential([keras.Input([3]), *layers])
    layers[0].trainable = False
    model.export(str(tmp_path / "model"), verbose=False)
    assert sorted(x.shape for x in pullback.load(tmp_path / "model").parameters) == [(2,), (4, 2)]
