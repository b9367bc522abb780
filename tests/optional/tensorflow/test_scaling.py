"""TensorFlow, fed raw values, gives our results from a model that was tuned on scaled columns."""

import keras
import pytest
import tensorflow as tf
from google.protobuf import text_format
from random_tasks import check_routes, random_task

v1 = tf.compat.v1


def dense_layers(layers, store):
    x = y = v1.placeholder(tf.float32, [None, len(layers[0][0])], name="x")
    for i, (weight, bias) in enumerate(layers):
        y = tf.nn.bias_add((tf.tanh(y) if i else y) @ store(weight), store(bias))
    return x, tf.identity(y, name="y")


def graph_def(layers, name):
    with tf.Graph().as_default() as graph:
        dense_layers(layers, tf.constant)
    as_text = name.endswith(".pbtxt")
    tf.io.write_graph(graph, ".", name, as_text=as_text)

    def run(path, x):
        proto = v1.GraphDef()
        contents = path.read_bytes()
        text_format.Parse(contents, proto) if as_text else proto.ParseFromString(contents)
        with tf.Graph().as_default(), v1.Session() as session:
            tf.import_graph_def(proto, name="")
            return session.run("y:0", {"x:0": x})

    return name, run


def serve(path, x):
    loaded = tf.saved_model.load(str(path))
    [y] = loaded.signatures["serving_default"](tf.constant(x)).values()
    return y.numpy()


def saved_v1(layers):
    with tf.Graph().as_default(), v1.Session() as session:
        x, y = dense_layers(layers, v1.Variable)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, "model", {"features": x}, {"result": y})
    return "model", serve


def saved_keras(layers):
    dense = [keras.layers.Dense(len(bias), "tanh") for _, bias in layers[:-1]]
    dense.append(keras.layers.Dense(len(layers[-1][1])))
    model = keras.Sequential([keras.Input([len(layers[0][0])]), *dense])
    model.set_weights([array for layer in layers for array in layer])
    model.export("model", verbose=False)

    def run(path, x):
        # Both ways to call the model must agree.
        loaded = tf.saved_model.load(str(path))
        direct = loaded.serve(tf.constant(x)).numpy()
        assert (direct == serve(path, x)).all()
        return direct

    return "model", run


FORMATS = {
    "binary": lambda layers: graph_def(layers, "model.pb"),
    "text": lambda layers: graph_def(layers, "model.pbtxt"),
    "saved_v1": saved_v1,
    "saved_keras": saved_keras,
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", FORMATS)
def test_all_routes_agree(kind, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = random_task(seed)
    check_routes(task, *FORMATS[kind](task.layers))
