"""Writes a small model in each of TensorFlow's containers, and its answers to models.npz.

Each maps `x`, which is [batch, 4, 3], to two logits.
"""

import shutil
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from record_ops import graph_of_version
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1 = tf.compat.v1
HERE = Path(__file__).parent
SPEC = tf.TensorSpec([None, 4, 3], name="x")
rng = np.random.default_rng(0)


def weight(*shape):
    return rng.normal(0, 0.5, shape).astype(np.float32)


def placeholder():
    return v1.placeholder(tf.float32, SPEC.shape, name="x")


def write_graph(graph_def, path):
    tf.io.write_graph(graph_def, str(path.parent), path.name, as_text=path.suffix == ".pbtxt")


class Cell:
    """The least that `dynamic_rnn` takes for a cell."""

    state_size = output_size = 5

    def __init__(self, kernel, bias):
        self.kernel, self.bias = kernel, bias

    def __call__(self, x, state):
        state = tf.tanh(tf.concat([x, state], 1) @ self.kernel + self.bias)
        return state, state

    def zero_state(self, batch, dtype):
        return tf.zeros([batch, self.state_size], dtype)


def recurrent(make):
    cell = Cell(make("kernel", weight(8, 5)), make("bias", weight(5)))
    states, _ = v1.nn.dynamic_rnn(cell, placeholder(), dtype=tf.float32)
    return tf.matmul(tf.reduce_mean(states, 1), make("head", weight(5, 2)), name="y")


def dynamic_rnn(path):
    """Frozen, with Switch and Merge and version 3 of TensorArray."""
    with tf.Graph().as_default() as graph:
        recurrent(lambda name, value: tf.constant(value, name=name))
    write_graph(graph.as_graph_def(), path)


def old_tensor_arrays(path, suffix, producer):
    """Before version 3 an array had no flow of its own, and a constant stood in."""

    def op(name, **arguments):
        return getattr(tf.raw_ops, f"TensorArray{name}{suffix}")(**arguments)

    with graph_of_version(producer).as_default() as graph:
        kernel, steps, floats = tf.constant(weight(3, 2), name="kernel"), tf.range(4), tf.float32
        source, target, pieces = (op("", size=size, dtype=floats) for size in (4, 4, 2))
        rows = tf.transpose(placeholder(), [1, 0, 2])
        filled = op("Scatter", handle=source, indices=steps, value=rows, flow_in=0.0)

        def step(i, flow):
            value = tf.tanh(
                op("Read", handle=source, index=i, flow_in=filled, dtype=floats) @ kernel
            )
            return i + 1, op("Write", handle=target, index=3 - i, value=value, flow_in=flow)

        count = op("Size", handle=source, flow_in=filled)
        invariants = [tf.TensorShape([]), tf.TensorShape(None)]
        _, flow = v1.while_loop(lambda i, _: i < count, step, [0, 0.0], invariants)
        stacked = op("Gather", handle=target, indices=steps, flow_in=flow, dtype=floats)
        cut = op("Split", handle=pieces, value=stacked, lengths=[1, 3], flow_in=0.0)
        joined, _ = op("Concat", handle=pieces, flow_in=cut, dtype=floats)
        tf.reduce_sum(joined * [[[1.0]], [[2.0]], [[3.0]], [[4.0]]], 0, name="y")
    write_graph(graph.as_graph_def(), path)


def checkpoint(path):
    """With its training step, reference variables, and a weight that is stored in slices."""

    def variable(name, value):
        parts = v1.fixed_size_partitioner(2) if name == "head" else None
        draw = v1.random_normal_initializer(stddev=0.5, seed=1)
        return v1.get_variable(
            name, value.shape, initializer=draw, partitioner=parts, use_resource=False
        )

    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.nn.l2_loss(recurrent(variable)))
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver()
        saver.save(session, str(path.with_suffix("")), write_state=False, write_meta_graph=False)
        saver.export_meta_graph(str(path), strip_default_attrs=True)


def saved_v1(path):
    """The checkpoint's keys are not the variables' names."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, SPEC.shape, name="input")
        kernel = v1.Variable(weight(12, 2), name="kernel", use_resource=True)
        scale = v1.Variable([2.0, 3.0], name="scale", trainable=False, use_resource=False)
        y = tf.reshape(x, [-1, 12]) @ kernel * scale
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        saver = v1.train.Saver({"scale": kernel, "kernel": scale}, sharded=True)
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, saver=saver)
        builder.save()


class Module(tf.Module):
    def __init__(self, notes):
        self.kernel, self.head = tf.Variable(weight(5, 2)), tf.Variable(weight(2, 2))
        self.calls = tf.Variable(0, trainable=False)
        self.notes = tf.saved_model.Asset(notes)

    @tf.function(input_signature=[SPEC])
    def serve(self, x):
        def step(i, state, states):
            mixed = tf.concat([x[:, i], state], 1) @ self.kernel
            mixed = tf.cond(i < 2, lambda: mixed, lambda: mixed * 0.5)
            state = tf.switch_case(
                i, [lambda: tf.sin(mixed), lambda: -mixed, lambda: tf.tanh(mixed)]
            )
            return i + 1, state, states.write(i, state)

        first = (0, tf.zeros([tf.shape(x)[0], 2]), tf.TensorArray(tf.float32, 0, dynamic_size=True))
        _, _, states = tf.while_loop(lambda i, *_: i < 4, step, first)
        return {"y": tf.reduce_sum(states.stack(), 0) @ self.head}

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32, name="times")])
    def count(self, times):
        def step(i):
            self.calls.assign_add(1)
            return [i + 1]

        tf.while_loop(lambda i: i < times, step, [0])
        return {"calls": self.calls.read_value()}


def saved_v2(path):
    """With While, If, Case and TensorList, two signatures, an asset and several shards."""
    with tempfile.TemporaryDirectory() as folder:
        notes = Path(folder, "notes.txt")
        notes.write_text("An asset.\n")
        module = Module(str(notes))
        shards = tf.train.experimental.MaxShardSizePolicy(max_shard_size=32)
        options = tf.saved_model.SaveOptions(experimental_sharding_callback=shards)
        signatures = {"serving_default": module.serve, "count": module.count}
        tf.saved_model.save(module, str(path), signatures, options)


def keras_cnn():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    x = keras.Input(SPEC.shape[1:], name="x")
    hidden = layers.Conv2D(4, 2, padding="same")(layers.Reshape((4, 3, 1))(x))
    norm = layers.BatchNormalization(name="norm")
    hidden = layers.Flatten()(layers.MaxPooling2D()(layers.ReLU()(norm(hidden))))
    model = keras.Model(x, layers.Dense(2)(hidden))
    norm.set_weights([1 + weight(4) / 2, weight(4), weight(4), 0.5 + abs(weight(4))])
    return model


def saved_keras(path):
    keras_cnn().export(str(path), input_signature=[SPEC], verbose=False)


def frozen_keras(path):
    model = keras_cnn()
    function = tf.function(lambda x: tf.identity(model(x), name="y")).get_concrete_function(SPEC)
    write_graph(convert_variables_to_constants_v2(function).graph.as_graph_def(), path)


def with_switch_and_merge(make):
    def wrapped(path):
        v1.disable_control_flow_v2()
        try:
            make(path)
        finally:
            v1.enable_control_flow_v2()

    return wrapped


MODELS = {
    "dynamic_rnn.pbtxt": with_switch_and_merge(dynamic_rnn),
    "tensor_array_v1.pb": with_switch_and_merge(lambda path: old_tensor_arrays(path, "", 15)),
    "tensor_array_v2.pb": with_switch_and_merge(lambda path: old_tensor_arrays(path, "V2", 19)),
    "frozen_keras.pb": frozen_keras,
    "trained.meta": with_switch_and_merge(checkpoint),
    "saved_v1": saved_v1,
    "saved_v2": saved_v2,
    "saved_keras": saved_keras,
}


def read_graph(path):
    graph_def = v1.GraphDef()
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), graph_def)
    graph_def.ParseFromString(path.read_bytes())
    return graph_def


def run(path, x):
    """What TensorFlow gives for a model in any of the containers."""
    if path.is_dir():
        model = tf.saved_model.load(str(path))
        (y,) = model.signatures["serving_default"](x=tf.constant(x)).values()
        return y.numpy()
    with tf.Graph().as_default(), v1.Session() as session:
        if path.suffix == ".meta":
            v1.train.import_meta_graph(str(path)).restore(session, str(path.with_suffix("")))
        else:
            tf.import_graph_def(read_graph(path), name="")
        return session.run("y:0", {"x:0": x})


def main():
    answers = {"x": weight(3, 4, 3) * 2}
    for name, make in MODELS.items():
        shutil.rmtree(HERE / name, ignore_errors=True)
        make(HERE / name)
        answers[name] = run(HERE / name, answers["x"])
    np.savez(HERE / "models.npz", **answers)


if __name__ == "__main__":
    main()
