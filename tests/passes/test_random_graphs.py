"""Random graphs: every way to compute one must agree. PULLBACK_GRAPHS sets how many to try."""

import os

import numpy as np
import pytest
from exporting import export, in_onnxruntime, in_pullback
from random_graphs import RandomGraph

import pullback as pb

BATCHES = 10
COUNT = int(os.environ.get("PULLBACK_GRAPHS", "400"))


def assert_close(actual, expected, seed):
    for result, reference in zip(actual, expected, strict=True):
        tolerance = 2e-4 if reference.dtype == "float32" else 1e-9
        scale = np.abs(reference[np.isfinite(reference)]).max(initial=0)
        noise = 16 * np.finfo(reference.dtype).eps  # What is left when terms near 1 cancel.
        np.testing.assert_allclose(
            result, reference, 0, max(tolerance * scale, noise), err_msg=f"seed {seed}", strict=True
        )


def check_export(case, values, expected, path, seed):
    standard = export(case.graph, path, values)
    assert_close(in_pullback(path, case.feeds), expected, seed)
    # ONNX Runtime lacks many ops in float64.
    if standard and case.dtype == "float32" and case.runtimes_agree:
        assert_close(in_onnxruntime(path, case.feeds, optimize=False), expected, seed)


def check(seed, path):
    extremes = seed % 5 == 4
    case = RandomGraph(seed, "float32" if seed % 2 else "float64", extremes=extremes)
    outputs = [value for value, _ in case.outputs]
    total = sum(pb.sum(pb.sin(output)) for output in outputs)
    # At an infinity, equal formulas for a derivative need not give the same NaNs.
    gradients = [] if extremes else pb.grad(total, case.leaves[:: 1 + seed % 3])
    plain = pb.Session(case.graph, optimize=False).run(case.feeds, outputs + gradients)
    assert_close(plain[:2], [data for _, data in case.outputs], seed)
    session = pb.Session(case.graph, threads=1 + seed % 2)
    assert_close(session.run(case.feeds, outputs), plain[:2], seed)
    assert_close(session.run(case.feeds, outputs + gradients), plain, seed)
    if seed % 3 == 0:
        check_export(case, outputs + gradients, plain, path, seed)
    if not extremes and seed % 4 == 2:
        pb.check_gradients(total, case.leaves[:2], case.feeds, order=2, probes=2)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_graphs(batch, tmp_path):
    for seed in range(batch, COUNT, BATCHES):
        try:
            check(seed, tmp_path / "graph.onnx")
        except pb.Error as error:
            pytest.fail(f"seed {seed}: {error}")
