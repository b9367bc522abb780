"""Each op case again, in the forms that the recording lacks."""

import numpy as np
import pytest
import record_ops
import tensorflow as tf
from op_cases import CASES, Ref

import pullback

# These need a length of their filter before the run, and are refused without it.
NEED_LENGTHS = {"DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput", "Dilation2D"}


def is_grouped(case):
    """Only the numbers of channels tell that a convolution has groups."""
    if case.op != "Conv2D" or "data_format" in case.arguments:
        return False
    return case.arguments["input"].shape[-1] != case.arguments["filter"].shape[-2]


def compare(graph_def, feeds, outputs, path):
    path.write_bytes(graph_def.SerializeToString())
    results = pullback.Session(pullback.load(path)).run(feeds, outputs)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        expected = session.run(outputs, feeds)
    for got, want in zip(results, expected, strict=True):
        if np.asarray(want).dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
        elif np.asarray(want).dtype.kind != "O":
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
@pytest.mark.parametrize("known", ["rank", "nothing"])
def test_with_unknown_shapes(case, known, tmp_path):
    """Integer vectors keep their lengths, as shapes and bounds do in real graphs."""

    def shape_of(array):
        if array.dtype.kind != "f" or case.op == "ParallelConcat" or is_grouped(case):
            return array.shape
        return [None] * array.ndim if known == "rank" else None

    try:
        compare(*record_ops.build(case, shape_of), tmp_path / "graph.pb")
    except pullback.Error as error:
        assert "does not support" in str(error)
        assert case.op in NEED_LENGTHS, error


def fits_a_function(case):
    return not case.producer and not any(
        isinstance(value, Ref) for value in case.arguments.values()
    )


@pytest.mark.parametrize("case", list(filter(fits_a_function, CASES)), ids=lambda case: case.op)
def test_in_a_function(case, tmp_path):
    """A function refers to an op's outputs by their names."""
    function = tf.function(lambda: record_ops.add_op(case, tf.constant), autograph=False)
    with tf.Graph().as_default() as graph:
        outputs = [output.name for output in function()]
    compare(graph.as_graph_def(), {}, outputs, tmp_path / "graph.pb")
