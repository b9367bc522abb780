"""Builds models in Keras 3 and in tf-keras, and compares Pullback with them."""

import os
from dataclasses import dataclass

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras

import pullback

VERSIONS = {"keras3": keras, "tf_keras": tf_keras}
rng = np.random.default_rng(0)


def reals(*shape):
    return rng.normal(size=(3, *shape)).astype(np.float32)


def padded(*shape):
    """Sequences with rows of zeros at the end, at the start and in between."""
    x = reals(*shape)
    x[0, -2:] = x[1, :2] = x[2, 1] = 0
    return x


def ids(length, count=7):
    x = rng.integers(1, count, (3, length), dtype=np.int32)
    x[0, -2:] = x[1, :1] = x[2, 1] = 0
    return x


@dataclass
class Case:
    build: object  # From a Keras and its input tensors to the outputs.
    inputs: tuple
    versions: tuple = tuple(VERSIONS)
    containers: tuple = (".keras", ".h5")
    tolerance: float = 2e-5
    gradients: bool = True
    exports: bool = True
    cannot_reopen: tuple = ()  # Each Keras and container in which it fails on its own file.


def functional(k, build, inputs):
    kinds = ["string" if x.dtype.kind in "UO" else x.dtype.name for x in inputs]
    tensors = [k.Input(x.shape[1:], dtype=kind) for x, kind in zip(inputs, kinds, strict=True)]
    return k.Model(tensors if len(tensors) > 1 else tensors[0], build(k, *tensors))


def randomize(model):
    """Fresh layers have zeros and ones, which would hide weights that were mixed up."""
    for weight in model.weights:
        name = getattr(weight, "name", "")
        value = weight.numpy() if name else None
        if name and value.dtype.kind == "f" and "summary" not in name and "idf" not in name:
            noise = rng.normal(size=value.shape) * 0.3
            weight.assign((abs(noise) + 0.5 if "var" in name else noise).astype(value.dtype))
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def as_list(outputs):
    return [np.asarray(y) for y in tf.nest.flatten(outputs)]


def call(model, inputs):
    tensors = [tf.convert_to_tensor(x) for x in inputs]
    return model(tensors if len(tensors) > 1 else tensors[0], training=False)


def feeds_of(graph, inputs):
    return {tensor.name: x for tensor, x in zip(graph.inputs, inputs, strict=True)}


def run(graph, inputs, **options):
    return pullback.Session(graph, threads=1, **options).run(feeds_of(graph, inputs), graph.outputs)


def assert_same(got, wanted, tolerance=2e-5):
    assert len(got) == len(wanted)
    for ours, theirs in zip(got, wanted, strict=True):
        assert ours.shape == theirs.shape
        if theirs.dtype.kind in "OSU":
            assert ours.ravel().tolist() == [text.decode() for text in theirs.ravel()]
            continue
        assert ours.dtype == theirs.dtype
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        size = max(1, np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * size)


def assert_same_gradients(graph, model, inputs, tolerance):
    """By the inputs; and by the weights, which have no names in common, as sorted norms."""
    tensors = [tf.convert_to_tensor(x) for x in inputs]
    floats = [i for i, x in enumerate(inputs) if x.dtype.kind == "f"]
    with tf.GradientTape() as tape:
        tape.watch([tensors[i] for i in floats])
        y = tf.nest.flatten(call(model, tensors))[0]
    if not y.dtype.is_floating or not (floats or model.trainable_weights):
        return
    seed = rng.normal(size=y.shape).astype(y.dtype.as_numpy_dtype)
    weights = [getattr(w, "_value", w) for w in model.trainable_weights]
    sources = [tensors[i] for i in floats] + weights
    theirs = tape.gradient(y, sources, tf.constant(seed), unconnected_gradients="zero")
    theirs = [tf.convert_to_tensor(g).numpy() for g in theirs]
    wrt = [graph.inputs[i] for i in floats] + graph.parameters
    gradients = pullback.grad(graph.outputs[0], wrt, cotangent=seed)
    ours = pullback.Session(graph, threads=1).run(feeds_of(graph, inputs), gradients)
    count = len(floats)
    assert_same(ours[:count], theirs[:count], tolerance)
    norms = [np.sort([np.linalg.norm(g) for g in side[count:]]) for side in (ours, theirs)]
    assert_same(norms[:1], norms[1:], tolerance)


def load_in(k, path, **options):
    return k.models.load_model(str(path), **options)


def check(k, model, case, path):
    """Our outputs and gradients are Keras's, and Keras gives ours from the file that we tune."""
    inputs = case.inputs
    model.save(str(path))
    graph = pullback.load(path)
    wanted = as_list(call(model, inputs))
    assert_same(run(graph, inputs), wanted, case.tolerance)
    if path.suffix == ".keras" or ".keras" not in case.containers:
        assert_same(run(graph, inputs, optimize=False), wanted, case.tolerance)
        if case.gradients:
            assert_same_gradients(graph, model, inputs, 10 * case.tolerance)
        if case.exports:
            graph.save(path.with_suffix(".onnx"))
            session = onnxruntime.InferenceSession(path.with_suffix(".onnx"))
            assert_same(session.run(None, feeds_of(graph, inputs)), wanted, case.tolerance)
    if not graph.parameters:
        return
    for weight in graph.parameters:
        value = pullback.get_value(weight)
        pullback.set_value(weight, (value + rng.normal(size=value.shape) * 0.1).astype(value.dtype))
    tuned = path.with_name("tuned" + path.suffix)
    graph.save(tuned)
    if (k, path.suffix) in case.cannot_reopen:
        with pytest.raises((TypeError, ValueError)):
            load_in(k, path)
        assert_same(run(graph, inputs), run(pullback.load(tuned), inputs))
    else:
        assert_same(run(graph, inputs), as_list(call(load_in(k, tuned), inputs)), case.tolerance)
