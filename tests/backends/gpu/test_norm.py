"""Layer norm and RMS norm on a device."""

import numpy as np
import pytest
from beside_cpu import check, normal, planned_ops

import pullback as pb

SHAPES = [(1, 1), (300, 10), (301, 768), (9, 9001), (2100, 5)]
SHAPES += [pytest.param(shape, marks=pytest.mark.hardware) for shape in [(4096, 768), (9, 50257)]]


def rms_norm(x):
    return x / pb.sqrt(pb.mean(x * x, -1, True) + 1e-5)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("norm", [pb.layer_norm, rms_norm], ids=["layer", "rms"])
def test_norms(device, shape, norm):
    def results(x, g):
        ys = norm(x), norm(x.T).T
        return [*ys, *(pb.grad(y, [x], cotangent=g)[0] for y in ys)]

    check(device, results, normal(*shape), normal(*shape), tolerance=2e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("float64", 1e-13)])
def test_other_dtypes(device, dtype, tolerance):
    x = normal(9, 300, dtype=dtype)
    check(device, lambda x: [pb.softmax(x), pb.layer_norm(x)], x, tolerance=tolerance)


@pytest.mark.parametrize(
    "shape", [(3, 5, 40), (2, 700, 70), pytest.param((32, 128, 768), marks=pytest.mark.hardware)]
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_norm_takes_in_its_neighbours(device, shape, dynamic):
    def block(x, branch, g, scale, bias):
        scale, bias = (pb.reshape(vector, shape[-1:]) for vector in (scale, bias))
        total = x + branch
        y = pb.tanh(pb.layer_norm(total, scale, bias)) + total
        return [y, *pb.grad(y, [total, scale, bias], cotangent=g)]

    arrays = normal(*shape), normal(*shape), normal(*shape), normal(shape[-1]), normal(shape[-1])
    check(device, block, *arrays, tolerance=1e-5, dynamic=dynamic)
    ops = planned_ops(device, block, *arrays, dynamic=dynamic)
    assert {"norm_layer", "norm_layer_backward", "scale_gradients"} <= set(ops)
    assert dynamic or not {"standardize", "standardize_backward", "sum_to_shape"} & set(ops)


def test_a_fused_norm_broadcasts_and_takes_no_rows(device):
    def block(x, branch):
        return rms_norm(x + branch) * np.arange(6, dtype="f")

    for rows in (1, 4), (4, 1), (0, 1):
        check(device, block, normal(rows[0], 6), normal(rows[1], 6), dynamic=True)
