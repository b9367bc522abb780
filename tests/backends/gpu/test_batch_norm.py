"""Batch norms that train on a device."""

import numpy as np
import onnx
import pytest
from beside_cpu import normal, rng
from devices import traffic
from onnx import TensorProto, helper
from onnx_models import graph_of

import pullback as pb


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
            with traffic() as moved:
                trainer.step({"x": x}, y)
        assert moved["downloaded"] <= 16, "more than the loss and the gradient's norm came back"
        return [pb.get_value(graph[name]) for name in names]

    np.testing.assert_allclose(
        *(np.concatenate(trained(d), None) for d in (device, "cpu")), 2e-5, 2e-6
    )
