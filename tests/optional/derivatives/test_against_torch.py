"""Jacobians and Hessians of exported models, against PyTorch's in float64."""

import numpy as np
import pytest
import torch
from torch import nn

import pullback


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3)

    def forward(self, x):
        return self.lstm(x)[0][-1]


class Loop(nn.Module):
    """Its length depends on the data, which a traced export would lose, so it is built in code."""

    def forward(self, x):
        y = x
        while bool(y.sum() < 20):
            y = y * 1.5 + torch.sin(y * x).abs() + 1
        return y

    @staticmethod
    def graph():
        graph = pullback.Graph()
        x = graph.placeholder("x", "float64", [3])
        body = lambda y: y * 1.5 + abs(pullback.sin(y * x)) + 1  # noqa: E731
        graph.set_outputs(pullback.while_loop(lambda y: pullback.sum(y) < 20, body, [x]))
        return graph


MODELS = {
    "mlp": (
        lambda: nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 6), nn.Softmax(-1)),
        (2, 4),
    ),
    "cnn": (
        lambda: nn.Sequential(
            nn.Conv2d(1, 3, 2),
            nn.SiLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(12, 2),
            nn.Tanh(),
        ),
        (1, 1, 5, 5),
    ),
    "lstm": (Recurrent, (4, 1, 2)),
    "loop": (Loop, (3,)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_jacobian_and_hessian(name, tmp_path):
    torch.manual_seed(0)
    make, shape = MODELS[name]
    module, x = make().eval(), torch.rand(shape)
    if name == "loop":
        graph = Loop.graph()
    else:
        torch.onnx.export(module, (x,), tmp_path / "model.onnx", input_names=["x"], dynamo=False)
        graph = pullback.load(tmp_path / "model.onnx").astype("float64")
    module, x = module.double(), x.double()

    def first(at):
        return torch.autograd.functional.jacobian(module, at, create_graph=True)

    expected = [first(x), torch.autograd.functional.jacobian(first, x)]
    fetches = [
        derive(graph.outputs[0], graph["x"]) for derive in (pullback.jacobian, pullback.hessian)
    ]
    for ours, theirs in zip(
        pullback.Session(graph).run({"x": x.numpy()}, fetches), expected, strict=True
    ):
        np.testing.assert_allclose(
            ours, theirs.detach().numpy(), rtol=1e-9, atol=1e-12, strict=True
        )
