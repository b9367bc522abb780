"""Walks the registry: every op can be exported, and each case runs elsewhere with its gradient."""

import numpy as np
import pytest
from exporting import assert_close, export, in_onnxruntime, in_pullback
from test_registry import CASES, OPS, Traced, differentiated

import pullback


def test_every_op_has_an_export():
    # A user's kernel is code, which no file holds.
    missing = [name for name, op in OPS.items() if not op["exportable"]]
    assert missing == ["custom"], "add these to a table in src/formats/onnx/export"


@pytest.mark.parametrize("case", CASES, ids=repr)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_case_round_trips(case, dynamic, tmp_path):
    # ONNX Runtime has most kernels only for float32.
    traced = Traced(case, np.float32 if case.narrow else np.float64, dynamic=dynamic)
    outputs = [y for y in traced.outputs if y.kind == "array"]
    if not outputs:
        outputs = traced.outputs
    elif differentiated(case) and any(y.dtype.kind == "f" for y in outputs):
        parts = [pullback.ravel(y) for y in outputs if y.dtype.kind == "f"]
        total = pullback.concatenate([y.astype(parts[0].dtype) for y in parts])
        outputs += pullback.grad(pullback.square(total), traced.floats)
    expected = traced.run(outputs)
    feeds = {x.name: value for x, value in traced.feeds.items()}

    path = tmp_path / "case.onnx"
    is_standard = export(traced.graph, path, outputs)
    assert_close(in_pullback(path, feeds), expected, 1e-5)
    # ONNX Runtime's MaxPool passes over NaN, about which the specification is silent.
    pools_nan = "max_" in case.name and any(np.isnan(x).any() for x in case.inputs)
    # Its StringSplit differs from ONNX's reference on trailing spaces and on the empty string.
    if is_standard and not pools_nan and "string_split" not in case.name:
        assert_close(in_onnxruntime(path, feeds), expected, 1e-5)
