"""Batch norms and dropout against PyTorch in train mode."""

import numpy as np
import onnx
import pytest
import torch
from tiny import weights_in
from torch import nn

import pullback

RNG = np.random.default_rng(0)


def exported(model, example, path, *, dynamic=True, **options):
    axes = {"x": {0: "n"}, "y": {0: "n"}} if dynamic else None
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
    torch.onnx.export(
        model,
        torch.tensor(example),
        path,
        dynamo=False,
        do_constant_folding=False,
        **names,
        **options,
    )
    return path


@pytest.mark.parametrize("dynamic", [True, False])
def test_norms_take_the_same_course(dynamic, tmp_path):
    """The model is fresh, so its exporter merges the norms' equal tensors."""
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, momentum=0.3), nn.ReLU()),
        *(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4, affine=False), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(16, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3)),
    )
    x, y = RNG.normal(1, 2, (10, 8, 3, 6, 6)).astype("f"), RNG.integers(3, size=(10, 8))
    graph = pullback.load(exported(model.eval(), x[0, :1], tmp_path / "m.onnx", dynamic=dynamic))
    ours = pullback.Trainer(graph, "cross_entropy", pullback.optim.SGD(0.05), train_norms=True)
    theirs = torch.optim.SGD(model.train().parameters(), 0.05)
    for images, labels in zip(x, y, strict=True):
        theirs.zero_grad()
        loss = nn.functional.cross_entropy(model(torch.tensor(images)), torch.tensor(labels))
        loss.backward()
        theirs.step()
        assert ours.step({"x": images}, labels) == pytest.approx(loss.item(), 1e-4)
    graph.save(tmp_path / "tuned.onnx")
    saved = weights_in(tmp_path / "tuned.onnx")
    for name, value in model.state_dict().items():
        if not name.endswith("num_batches_tracked"):
            np.testing.assert_allclose(saved[name], value, atol=1e-4, err_msg=name)


def test_dropout_gives_the_same_mean_loss(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.6), nn.Linear(16, 2))
    x, y = RNG.normal(size=(20_000, 8)).astype("f"), np.zeros((20_000, 2), "f")
    mode = torch.onnx.TrainingMode.TRAINING
    proto = onnx.load(exported(model, x[:1], tmp_path / "m.onnx", training=mode))
    # The exporter keeps a Dropout only while it is on, so it is switched off here.
    [dropout] = [node for node in proto.graph.node if node.op_type == "Dropout"]
    del dropout.input[2]
    onnx.save(proto, tmp_path / "m.onnx")
    for is_on in True, False:
        graph = pullback.load(tmp_path / "m.onnx")
        trainer = pullback.Trainer(graph, "mse", pullback.optim.SGD(0.0), dropout=is_on)
        expected = model.train(is_on)(torch.tensor(x)).square().mean().item()
        assert trainer.step({"x": x}, y) == pytest.approx(expected, 0.03)
