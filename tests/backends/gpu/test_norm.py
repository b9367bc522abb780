"""Softmax and the norms on a device."""

import numpy as np
import onnx
import pytest
from beside_cpu import check, normal, planned_ops, rng
from onnx import TensorProto, helper
from onnx_models import graph_of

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


def batch_norm_model(path, channels, channels_last):
    weights = {name: normal(channels) for name in ("scale", "bias", "mean")}
    weights |= {"variance": np.ones(channels, "f"), "gain": normal(channels, 1, 1)}
    nodes = [
        helper.make_node(
            "Transpose", ["x"], ["t"], perm=[0, 3, 1, 2] if channels_last else range(4)
        ),
        helper.make_node("Add", ["t", "gain"], ["a"]),
        helper.make_node("Mul", ["a", "a"], ["h"]),
        helper.make_node("BatchNormalization", ["h", "scale", "bias", "mean", "variance"], ["n"]),
        helper.make_node("Relu", ["n"], ["r"]),
        helper.make_node("ReduceMean", ["r"], ["y"], axes=[2, 3], keepdims=0),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", None, None, None])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", channels])
    versions = [helper.make_opsetid("", 17)]
    model = helper.make_model(graph_of(nodes, [x], [y], weights), opset_imports=versions)
    onnx.save(model, path)
    return list(weights)


@pytest.mark.parametrize(
    ("batch", "channels", "side"),
    [(1, 3, 1), (4, 5, 6), (3, 2, 110), pytest.param(32, 64, 56, marks=pytest.mark.hardware)],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_batch_norms_train_as_on_the_cpu(device, batch, channels, side, channels_last, tmp_path):
    names = batch_norm_model(tmp_path / "m.onnx", channels, channels_last)
    shape = (batch, side, side, channels) if channels_last else (batch, channels, side, side)
    steps = [(normal(*shape) + 3, rng.integers(channels, size=batch)) for _ in range(3)]

    def trained(device):
        graph = pb.load(tmp_path / "m.onnx")
        sgd = pb.optim.SGD(0.1)
        trainer = pb.Trainer(graph, "cross_entropy", sgd, train_norms=True, device=device)
        for x, y in steps:
            trainer.step({"x": x}, y)
        return [pb.get_value(graph[name]) for name in names]

    np.testing.assert_allclose(
        *(np.concatenate(trained(d), None) for d in (device, "cpu")), 2e-5, 2e-6
    )
