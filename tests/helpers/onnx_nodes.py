"""The node tests of the onnx package, and those of them that Pullback fails."""

import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import pullback


def read_exceptions():
    """The kind of failure of each listed test. It is in the brackets that open the test's group."""
    kinds = {}
    for line in (Path(__file__).parent / "onnx_suite_exceptions.txt").read_text().splitlines():
        if line.startswith("["):
            kind = line[1 : line.index("]")]
        elif line.startswith("test_"):
            kinds[line] = kind
    return kinds


EXCEPTIONS = read_exceptions()
with warnings.catch_warnings(action="ignore"):
    CASES = {
        case.name: case for case in sorted(load_model_tests(kind="node"), key=lambda c: c.name)
    }

PASSING = [name for name in CASES if name not in EXCEPTIONS]


def model_of_case(name):
    """A copy, which may be changed."""
    return onnx.ModelProto.FromString(CASES[name].model.SerializeToString())


def recorded(name):
    """The inputs and the outputs of a test, as arrays, lists of them, or None."""

    def plain(x):
        if isinstance(x, onnx.TensorProto):
            return numpy_helper.to_array(x)
        return np.asarray(x) if isinstance(x, np.generic) else x

    return [list(map(plain, side)) for side in CASES[name].data_sets[0]]


def feeds_of(name):
    declared = CASES[name].model.graph.input
    return {x.name: value for x, value in zip(declared, recorded(name)[0], strict=False)}


def gradients_of(graph):
    """Those of the first float output's cube. A normalised output has a constant sum of squares."""

    def floats(values):
        return [x for x in values if x.kind == "array" and x.dtype == np.float32]

    return [
        dx
        for y in floats(graph.outputs)[:1]
        for dx in pullback.grad(y * y * y, floats(graph.inputs))
    ]
