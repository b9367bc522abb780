"""Runs op_cases.py and program_cases.py in TensorFlow, and writes the answers to ops.json.gz."""

import base64
import gzip
import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from op_cases import CASES, Complex, Ref, Resource, floats
from program_cases import PROGRAMS

v1 = tf.compat.v1


def add_op(case, feed):
    """Adds the case's op to the default graph, and returns its outputs."""
    variables, ready = [], []

    def operand(value):
        if isinstance(value, tuple):
            return [operand(part) for part in value]
        if isinstance(value, Complex):
            return tf.complex(feed(value.real), feed(value.imaginary))
        if isinstance(value, Resource):
            name = f"variable{len(variables)}"
            handle = tf.raw_ops.VarHandleOp(
                dtype=tf.float32, shape=value.value.shape, shared_name=name
            )
            ready.append(tf.raw_ops.AssignVariableOp(resource=handle, value=value.value))
            variables.append(lambda: tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32))
            return handle
        if isinstance(value, Ref):
            ref = tf.raw_ops.VariableV2(dtype=tf.float32, shape=value.value.shape)
            variables.append(lambda: tf.identity(ref))
            return tf.raw_ops.Assign(ref=ref, value=value.value)
        return feed(value) if isinstance(value, np.ndarray) else value

    arguments = {name: operand(value) for name, value in case.arguments.items()}
    with tf.control_dependencies(ready):
        result = getattr(tf.raw_ops, case.op)(**arguments)
    outputs = [] if isinstance(result, tf.Operation) else tf.nest.flatten(result)
    with tf.control_dependencies(outputs or [result]):
        outputs = [*outputs, *(read() for read in variables)]
    if case.after:
        outputs = [kept for kept in map(case.after, outputs) if kept is not None]
    return outputs


def weights_for(array):
    """The cotangent of an output. The tests use the same."""
    return np.cos(np.arange(array.size)).reshape(array.shape).astype(array.dtype)


def run(graph, feeds, outputs, differentiates=True):
    """TensorFlow's outputs, and its gradients by the floats that are fed, where it has any."""
    with graph.as_default(), v1.Session() as session:
        values = [np.asarray(value) for value in session.run(outputs, feeds)]
        if not differentiates:
            return values, {}
        reals = {o: v for o, v in zip(outputs, values, strict=True) if v.dtype.kind == "f"}
        wrt = [name for name, value in feeds.items() if value.dtype.kind == "f"]
        try:
            gradients = tf.gradients(
                [graph.get_tensor_by_name(name) for name in reals],
                [graph.get_tensor_by_name(name) for name in wrt],
                [tf.constant(weights_for(value)) for value in reals.values()],
            )
            found = zip(wrt, gradients, strict=True)
            dense = {name: tf.convert_to_tensor(g) for name, g in found if g is not None}
            return values, session.run(dense, feeds)
        except (LookupError, NotImplementedError, ValueError, tf.errors.OpError):  # It has none.
            return values, {}


def graph_of_version(producer):
    """An empty graph that still has the ops of an old version of the format."""
    with tf.Graph().as_default() as graph:
        if producer:
            old = v1.GraphDef()
            old.versions.producer = producer
            tf.import_graph_def(old)
    return graph


def build(case, shape_of=lambda array: array.shape):
    """The case's graph, its feeds and the names of its outputs."""
    feeds = {}

    def feed(array):
        placeholder = v1.placeholder(array.dtype, shape_of(array), name="x")
        feeds[placeholder.name] = array
        return placeholder

    with graph_of_version(case.producer).as_default() as graph:
        outputs = [output.name for output in add_op(case, feed)]
    return graph.as_graph_def(), feeds, outputs


def encode(array):
    array = np.asarray(array)
    if array.dtype.kind in "OS":
        return {"dtype": "S", "shape": array.shape, "values": [s.decode() for s in array.ravel()]}
    number = (lambda x: float(str(x))) if array.dtype.kind == "f" else (lambda x: x.item())
    return {
        "dtype": array.dtype.name,
        "shape": array.shape,
        "values": list(map(number, array.flat)),
    }


def record(op, graph_def, feeds, outputs, answers):
    values, gradients = answers
    return {
        "op": op,
        "graph": base64.b64encode(graph_def.SerializeToString(deterministic=True)).decode(),
        "feeds": {name: encode(value) for name, value in feeds.items()},
        "outputs": {name: encode(value) for name, value in zip(outputs, values, strict=True)},
        "gradients": {name: encode(value) for name, value in gradients.items()},
    }


def record_case(case):
    graph_def, feeds, outputs = build(case)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return record(case.op, graph_def, feeds, outputs, run(graph, feeds, outputs))


def record_program(program):
    """The graph keeps only the nodes that the outputs need."""
    (v1.enable_control_flow_v2 if program.functional else v1.disable_control_flow_v2)()
    with graph_of_version(program.producer).as_default() as graph:
        outputs = program.build(v1.placeholder(tf.float32, [4, 3], name="x"))
    needed = v1.graph_util.extract_sub_graph(graph.as_graph_def(), [y.op.name for y in outputs])
    feeds, names = {"x:0": floats(4, 3)}, [y.name for y in outputs]
    # TensorFlow cannot differentiate these ops, nor twice through Switch and Merge.
    is_plain = not program.producer and "Stack" not in program.ops and "Grad" not in program.ops
    return record(program.ops, needed, feeds, names, run(graph, feeds, names, is_plain))


def main():
    records = [*map(record_case, CASES), *map(record_program, PROGRAMS)]
    text = json.dumps(records, separators=(",", ":"))
    Path(__file__).with_name("ops.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
