"""Tuning gives a file in the same container, by every route."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from keras_files import Layer, dense, hdf5_in, reals, run, source, write
from PIL import Image
from random_tasks import check_routes, random_task
from tiny import blobs, call, result

import pullback

X, LABELS = blobs()


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=X, y=LABELS)


def norm(name, width):
    weights = [np.ones(width, "f"), np.zeros(width, "f"), np.zeros(width, "f"), np.ones(width, "f")]
    return Layer("BatchNormalization", name, {"momentum": 0.5}, weights)


@pytest.mark.parametrize(
    ("seed", "name", "version"),
    [(0, "a.keras", "3.4.0"), (1, "a.h5", "2.9.0"), (2, "a.h5", "2.2.4"), (3, "a.h5", "1.2.2")],
)
def test_a_fitted_scaling_goes_into_the_file(seed, name, version):
    task = random_task(seed)
    layers = [source(len(task.layers[0][0]))]
    for i, weights in enumerate(task.layers):
        activation = "tanh" if i + 1 < len(task.layers) else "linear"
        layers.append(Layer("Dense", f"fc{i}", {"activation": activation}, list(weights)))
    check_routes(task, write(Path(name), layers, version=version))


@pytest.mark.parametrize("name", ["model.h5", "model.keras", "model"])
def test_new_head_keeps_frozen_layers(name):
    frozen = dense("frozen", 4, 6, "tanh", reads=["x"], trainable=False)
    layers = [source(4, reads=[]), frozen, dense("other", 6, 2, reads=["frozen"])]
    layers += [dense("hidden", 6, 6, "tanh", ["frozen"]), dense("y", 6, 7, "softmax", ["hidden"])]
    path = write(Path(name), layers, outputs=["y", "other"], loss="mse")
    tuned = Path(f"tuned{path.suffix}")
    flags = ["--data", "data.npz", "--new-head", "--output", "y", "--lr", 0.05, "--epochs", 20]
    call("train", path, *flags, "-o", tuned)
    graph = pullback.load(tuned)
    assert [each.name for each in graph.outputs] == ["y"]
    assert "other" not in graph
    np.testing.assert_array_equal(pullback.get_value(graph["frozen/kernel"]), frozen.weights[0])
    np.testing.assert_allclose(run(graph, X).sum(1), 1, 1e-5)
    assert result("eval", tuned, "--data", "data.npz")["accuracy"] > 0.9
    with hdf5_in(tuned) as file:
        assert not any(key.startswith("optimizer") for key in file)

    call("convert", tuned, "tuned.onnx")
    [theirs] = onnxruntime.InferenceSession("tuned.onnx").run(None, {"x": X})
    np.testing.assert_allclose(theirs, run(graph, X), atol=1e-6)


def test_a_head_pools_the_pixels_of_a_model_without_a_top():
    convolution = Layer("Conv2D", "maps", {"use_bias": False}, [reals(2, 2, 3, 4)])
    graph = pullback.load(write(Path("model.keras"), [source(5, 6, 3), convolution]))
    pictures, weight = reals(2, 5, 6, 3), reals(4, 2)
    wanted = run(graph, pictures).mean((1, 2)) @ weight
    graph = pullback.with_new_head(graph, 2)
    pullback.set_value(graph["head.weight"], weight)
    graph.save("tuned.keras")
    for model in (graph, "tuned.keras"):
        np.testing.assert_allclose(run(model, pictures), wanted, atol=1e-5)


def test_the_compiled_loss_is_the_default():
    path = write(Path("model.h5"), [source(4), dense("y", 4, 1)], loss="mean_absolute_error")
    np.savez("values.npz", x=X, y=X[:, :1] * 1.5)
    found = result("eval", path, "--data", "values.npz")
    assert found["loss"] == pytest.approx(np.abs(run(path, X) - X[:, :1] * 1.5).mean(), 1e-4)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Dropout", {"rate": 0.5}),
        ("AlphaDropout", {"rate": 0.5}),
        ("GaussianDropout", {"rate": 0.5}),
        ("GaussianNoise", {"stddev": 1.0}),
    ],
)
def test_noise_acts_only_in_training(kind, settings):
    path = write(Path("model.keras"), [source(4), Layer(kind, "noise", settings), dense("y", 4, 3)])
    tuned = []
    for dropout in (False, True):
        options = {"lr": 0.05, "epochs": 2, "seed": 0, "keep_last": True, "dropout": dropout}
        tuned.append(pullback.fine_tune(pullback.load(path), "data.npz", **options).graph)
    assert np.abs(run(tuned[0], X) - run(tuned[1], X)).max() > 1e-2
    np.testing.assert_array_equal(run(tuned[1], X), run(tuned[1], X))


def test_spatial_dropout_drops_whole_channels():
    noise = Layer("SpatialDropout1D", "y", {"rate": 0.5}, reads=["x"])
    entry = noise.entry("2")
    entry["inbound_nodes"][0][0][3]["training"] = True
    noise.entry = lambda _: entry
    path = write(Path("model.h5"), [source(5, 64, reads=[]), noise], outputs=["y"])
    y = run(path, np.ones((2, 5, 64), "f"))
    assert set(y.ravel()) == {0, 2}
    assert (y == y[:, :1]).all()


def test_norms_update_their_statistics_unless_frozen():
    frozen = norm("frozen", 4)
    frozen.settings["trainable"] = False
    path = write(Path("model.h5"), [source(4), frozen, norm("live", 4), dense("y", 4, 3)])
    flags = ["--data", "data.npz", "--train-norms", "--lr", 0.01, "--epochs", 8, "--keep-last"]
    call("train", path, *flags, "-o", "tuned.h5")
    graph = pullback.load("tuned.h5")
    assert not pullback.get_value(graph["frozen/moving_mean"]).any()
    np.testing.assert_allclose(pullback.get_value(graph["live/moving_mean"]), X.mean(0), atol=0.5)


def test_lora_is_merged_on_saving():
    path = write(Path("model.keras"), [source(4), dense("hidden", 4, 8, "tanh"), dense("y", 8, 3)])
    flags = ["--data", "data.npz", "--lora", 2, "--lr", 0.05, "--epochs", 20]
    call("train", path, *flags, "-o", "tuned.keras")
    assert len(pullback.load("tuned.keras").parameters) == 4
    assert result("eval", "tuned.keras", "--data", "data.npz")["accuracy"] > 0.9


@pytest.mark.parametrize(("scale", "wanted"), [(1 / 255, 0.2), (2, 0.4)])
def test_a_model_that_rescales_bytes_is_given_them(scale, wanted):
    layers = [source(6, 6, 3), Layer("Resizing", "small", {"height": 4, "width": 4})]
    layers += [Layer("Rescaling", "unit", {"scale": scale}), Layer("GlobalAveragePooling2D", "y")]
    Image.new("RGB", (6, 6), (51, 51, 51)).save("grey.png")
    call("run", write(Path("model.keras"), layers), "-i", "grey.png", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), wanted, 1e-5)


def test_a_new_head_for_classes_gives_probabilities_behind_an_old_sigmoid():
    layers = [source(4), dense("hidden", 4, 6, "tanh"), dense("y", 6, 1, "sigmoid")]
    flags = ["--data", "data.npz", "--new-head", "--lr", 0.05, "--epochs", 3]
    call("train", write(Path("model.h5"), layers), *flags, "-o", "tuned.h5")
    np.testing.assert_allclose(run(Path("tuned.h5"), X).sum(1), 1, 1e-5)


def test_a_pattern_thaws_frozen_layers_but_not_their_statistics():
    frozen = norm("base_norm", 6)
    frozen.settings["trainable"] = False
    layers = [source(4), dense("base_fc", 4, 6, trainable=False), frozen, dense("y", 6, 3)]
    flags = ["--data", "data.npz", "--train", "base_*", "--lr", 0.01, "--epochs", 1]
    call("train", write(Path("model.h5"), layers), *flags, "-o", "tuned.h5")
    old, new = pullback.load("model.h5"), pullback.load("tuned.h5")
    changed = {
        name
        for name in ("base_fc/kernel", "base_norm/gamma", "base_norm/moving_mean", "y/kernel")
        if not np.array_equal(pullback.get_value(old[name]), pullback.get_value(new[name]))
    }
    assert changed == {"base_fc/kernel", "base_norm/gamma"}
