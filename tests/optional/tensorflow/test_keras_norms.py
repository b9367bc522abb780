"""The batch norms of a Keras model's serving signature, against Keras in training."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import pullback


def test_norms_take_the_same_course(tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([keras.Input((5, 5, 2), name="x"), layers.Conv2D(3, 3)])
    model.add(layers.BatchNormalization(momentum=0.9))
    for layer in layers.ReLU(), layers.Flatten(), layers.Dense(4):
        model.add(layer)
    model.add(layers.BatchNormalization(momentum=0.9, scale=False))
    model.add(layers.Dense(2))
    model.export(tmp_path / "model", verbose=False)
    model.compile(keras.optimizers.SGD(0.05), "mse", run_eagerly=True)

    graph = pullback.load(tmp_path / "model")
    trainer = pullback.Trainer(graph, "mse", pullback.optim.SGD(0.05), train_norms=True)
    rng = np.random.default_rng(0)
    x, y = rng.normal(1, 2, (5, 8, 5, 5, 2)).astype("f"), rng.normal(size=(5, 8, 2)).astype("f")
    for images, values in zip(x, y, strict=True):
        model.reset_metrics()
        expected = model.train_on_batch(images, values)
        assert trainer.step({"x": images}, values) == pytest.approx(expected, 1e-4)
    graph.save(tmp_path / "tuned")
    tuned = tf.saved_model.load(tmp_path / "tuned")
    np.testing.assert_allclose(tuned.serve(x[0]), model(x[0]), atol=1e-4)
