"""The graphs in ../shared/samples give TensorFlow's values, with the same random weights."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_graphs import SHARED, needs_shared

import pullback

v1 = tf.compat.v1
SAMPLES = SHARED / "samples" / "tensorflow"
# The shape of the input of a sample that does not state it.
SHAPES = {"lenet_frozen.pb": [2, 784]}


def read_graph(path):
    graph_def, data = v1.GraphDef(), path.read_bytes()
    if data.startswith(b"node"):
        return text_format.Parse(data, graph_def)
    graph_def.ParseFromString(data)
    return graph_def


@needs_shared
@pytest.mark.parametrize(
    "path",
    [path for path in sorted(SAMPLES.glob("*")) if path.name != "max_log_reg.pb.txt"],
    ids=lambda path: path.name,
)
def test_sample(path):
    graph = pullback.load(path)
    rng = np.random.default_rng(0)
    with tf.Graph().as_default() as reference, v1.Session() as theirs:
        tf.import_graph_def(read_graph(path), name="")
        feeds = {}
        for op in reference.get_operations():
            if op.type in ("Placeholder", "RandomUniform"):
                (tensor,) = op.outputs
                shape = SHAPES.get(path.name) or [n or 3 for n in tensor.shape]
                feeds[tensor.name] = rng.random(shape).astype(tensor.dtype.as_numpy_dtype)
        ours = pullback.Session(graph)
        names = {op.name for op in reference.get_operations()}
        steps = [name for name in ("init", "GradientDescent", "train") if name in names]
        initializers = [name for name in names if name.endswith("/Assign") and "save" not in name]
        outputs = [value.name + ("" if ":" in value.name else ":0") for value in graph.outputs]
        for targets in [initializers, *([step] for step in steps)]:
            theirs.run(targets, feeds)
            ours.run(feeds, targets)
        assert outputs
        # One at a time, since TensorFlow clears an element of a TensorArray that it has read.
        for name, got in zip(outputs, ours.run(feeds, outputs), strict=True):
            want = theirs.run(name, feeds)
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)
