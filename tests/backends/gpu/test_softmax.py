"""Softmax on a device."""

import numpy as np
import pytest
from beside_cpu import check, normal

import pullback as pb

SHAPES = [(1, 1), (300, 10), (301, 768), (9, 9001), (2100, 5)]
SHAPES += [pytest.param(shape, marks=pytest.mark.hardware) for shape in [(4096, 768), (9, 50257)]]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax(device, shape, axis):
    def results(x, g):
        y = pb.softmax(x, axis)
        return [y, pb.log_softmax(x, axis), *pb.grad(y, [x], cotangent=g)]

    check(device, results, 3 * normal(*shape), normal(*shape), tolerance=5e-6)


@pytest.mark.parametrize("length", [5, 3000])
def test_softmax_of_masked_and_extreme_rows(device, length):
    x, g = normal(6, length), normal(6, length)
    x[0], x[1, :-1], x[2, 1], x[3, 2], x[4], g[0] = -np.inf, -np.inf, np.inf, np.nan, -40, 0
    x[4, 3] = 0

    def results(x, g):
        y = pb.softmax(x)
        return [y, pb.log_softmax(x), *pb.grad(y, [x], cotangent=g)]

    logs = check(device, results, x, g)[1]
    np.testing.assert_allclose(logs[4, 3], -(length - 1) * np.exp(-40), 1e-5)
