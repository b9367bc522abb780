"""Every importer, given operands that do not suit it, loads its node or names it in an error."""

import re

import numpy as np
import pytest
from flat_graphs import FlatGraph
from tensorflow_graphs import constant, load, node, placeholder
from tiny import result

import pullback as pb

# For each attempt, the names of its operands.
OPERANDS = ["", "x", "i i", "x i x", "u u u u u u", "e e e e"]


def ops_of(file_format):
    listing = result("ops")
    rows = [*listing["ops"], listing["composed"]]
    return [name for row in rows for name in row[file_format]]


@pytest.mark.parametrize("operands", OPERANDS)
def test_tensorflow(operands, tmp_path):
    sources = [
        constant("x", [[1.0, 2.0]]),
        constant("i", -1),
        constant("e", np.zeros(0, np.int32)),
        placeholder("u"),
    ]
    errors = []
    for op in ops_of("tensorflow"):
        try:
            pb.Session(load(tmp_path, *sources, node("y", op, operands))).run({"u": 1.0}, ["y"])
        except pb.Error as error:
            errors.append((op, str(error)))
    assert len(errors) > 100
    assert [(op, message) for op, message in errors if '"y"' not in message] == []


@pytest.mark.parametrize("number", [0, -1, 2**62])
@pytest.mark.parametrize("operands", OPERANDS)
def test_samediff(operands, number, tmp_path):
    def error_of(op, integer=16, real=4):
        flat = FlatGraph().stored("x", np.float32([[1, 2]])).stored("i", np.int32(-1))
        flat.stored("e", np.zeros(0, np.int32)).input("u", [-1, -1, -1, -1])
        flat.node("y", op, *operands.split(), integers=[number] * integer, reals=[number] * real)
        try:
            graph = pb.load(flat.save(tmp_path / "model.fb"))
            pb.Session(graph).run({"u": np.ones((1, 1, 1, 1), "f")}, ["y"])
        except pb.Error as error:
            # Drop the arguments that the op does not take, so that it runs.
            if extra := re.search(r"\((integer|real) argument (\d+)\)", str(error)):
                counts = {"integer": integer, "real": real, extra[1]: int(extra[2])}
                return error_of(op, **counts)
            return str(error)

    errors = [(op, message) for op in ops_of("samediff") if (message := error_of(op))]
    assert len(errors) > 30
    assert [(op, message) for op, message in errors if '"y"' not in message] == []
