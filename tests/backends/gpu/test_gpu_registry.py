"""Every case of the registry on the device: values against NumPy, gradients against the CPU.

Each dtype and each kind of plan needs kernels of its own, which PoCL is slow to compile. So it runs
the optimised plan in float32, and real hardware runs the others too.
"""

import numpy as np
import pytest
from test_registry import (
    CASES,
    Traced,
    assert_same,
    differentiated,
    expected_for,
    float_types,
    scattered,
)

import pullback

GRADIENT_TOLERANCES = {np.float64: 1e-10, np.float32: 1e-4}


def gradients_of(traced):
    """With cotangents that are fed, a case needs no kernels but its own."""
    floats = [y for y in traced.outputs if y.kind == "array" and y.dtype.kind == "f"]
    random, terms = np.random.default_rng(0), []
    for i, (y, value) in enumerate(zip(floats, traced.run(floats), strict=True)):
        cotangent = traced.graph.placeholder(f"cotangent{i}", y.dtype, value.shape)
        traced.feeds[cotangent] = random.uniform(0.5, 1.5, value.shape).astype(y.dtype)
        terms.append(pullback.sum(y * cotangent).astype(traced.floats[0].dtype))
    return pullback.grad(sum(terms[1:], terms[0]), traced.floats) if terms else []


def check(case, device, dtype, *, optimize=True, dynamic=False):
    traced = Traced(case, dtype, dynamic=dynamic)
    values = expected_for(case, list(traced.feeds.values()), dtype)
    gradients = gradients_of(traced) if differentiated(case) and dtype != np.float16 else []
    session = pullback.Session(traced.graph, threads=1, optimize=optimize, device=device)
    count, expected = len(traced.outputs), traced.run(gradients)
    for layout in (np.copy, scattered):
        feeds = {x: layout(array) for x, array in traced.feeds.items()}
        results = session.run(feeds, traced.outputs + gradients)
        assert_same(results[:count], values, dtype)
        for ours, theirs in zip(results[count:], expected, strict=True):
            tolerance = GRADIENT_TOLERANCES[dtype] * np.abs(theirs).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_case(case, device):
    check(case, device, np.float32 if np.float32 in float_types(case) else np.float64)


@pytest.mark.hardware
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_case_in_other_dtypes_and_plans(case, device):
    check(case, device, np.float64, optimize=False, dynamic=True)
    if np.float16 in float_types(case):
        check(case, device, np.float16)
