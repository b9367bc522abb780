"""Each of TFLite's ops against NumPy, with its gradient and its export."""

import numpy as np
import pytest
from exporting import assert_close, export, in_onnxruntime, in_pullback
from tflite_cases import CASES

import pullback


@pytest.fixture(scope="module", params=CASES)
def loaded(request, tmp_path_factory):
    case = CASES[request.param]
    path = tmp_path_factory.mktemp("op") / "model.tflite"
    path.write_bytes(case.writer.to_bytes())
    names = [x.name for x in pullback.load(path).inputs]
    return case, path, dict(zip(names, case.feeds, strict=True))


def test_values(loaded):
    case, path, feeds = loaded
    for optimize in (False, True):
        session = pullback.Session(pullback.load(path), threads=1, optimize=optimize)
        for want in case.runs:
            assert_close(session.run(feeds), want, 1e-5)


def test_gradients(loaded):
    case, path, feeds = loaded
    graph = pullback.load(path)
    wrt = [x for x in [*graph.inputs, *graph.parameters] if x.dtype == np.float32]
    outputs = [y for y in graph.outputs if y.dtype == np.float32]
    if case.smooth and wrt and outputs:
        total = sum(pullback.sum(pullback.sin(y)) for y in outputs)
        pullback.check_gradients(total, wrt, feeds, probes=2)


def test_export(loaded):
    case, path, feeds = loaded
    exported = path.with_suffix(".onnx")
    run = in_onnxruntime if export(pullback.load(path), exported) else in_pullback
    assert_close(run(exported, feeds), case.runs[0], 1e-5)
