"""Whole models train on the device as they do on the CPU."""

import subprocess

import numpy as np
import pytest
from devices import LOSS_AND_NORM, traffic
from paths import EXPORTED
from tiny import (
    HAS_MPI,
    assert_same_weights,
    blobs,
    call,
    mlp,
    under_mpirun,
    weights_in,
    weights_of,
)

import pullback
from pullback import optim

MODELS = {
    "mlp": "torch_mlp.dynamo25",
    "cnn": "torch_resnet.script15_unfolded",
    "lstm": "torch_lstm_deep.script17",
    "transformer": "torch_bert.script14",
}
# The others in that folder, by more exporters.
EXPORTS = sorted({path.stem for path in EXPORTED.glob("*.onnx")} - set(MODELS.values()))
OPTIMIZERS = {
    name: kind(0.01)
    for name, kind in vars(optim).items()
    if isinstance(kind, type) and issubclass(kind, optim.Optimizer) and kind is not optim.Optimizer
} | {
    "nesterov": optim.SGD(0.01, momentum=0.9, nesterov=True, weight_decay=0.1, l1=0.01),
}
# A step also uploads its rate and the like.
MOST_SCALAR_BYTES = 256


def batch_for(model):
    with np.load(EXPORTED / f"{model.split('.')[0]}.npz") as recorded:
        feeds = {k.removeprefix("input/"): recorded[k] for k in recorded if k.startswith("input/")}
        return feeds, recorded["cotangent"]


def train(model, device, steps=4, **options):
    graph = pullback.load(EXPORTED / f"{model}.onnx")
    optimizer = optim.SGD(0.02, momentum=0.9)
    trainer = pullback.Trainer(graph, "mse", optimizer, threads=1, device=device, **options)
    losses = [trainer.step(*batch_for(model)) for _ in range(steps)]
    return trainer, losses, weights_of(graph)


def assert_trains_as_on_the_cpu(model, device, **options):
    trainer, losses, weights = train(model, device, **options)
    _, expected_losses, expected = train(model, "cpu", **options)
    assert losses[-1] != losses[0]
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-4)
    assert_same_weights(weights, expected, 2e-5)
    return trainer


@pytest.mark.parametrize("kind", MODELS)
def test_only_the_batch_and_the_loss_cross(kind, device):
    trainer = assert_trains_as_on_the_cpu(MODELS[kind], device)
    feeds, labels = batch_for(MODELS[kind])
    with traffic() as moved:
        steps = trainer.profile(feeds, labels)
    assert [step["op"] for step in steps if step["downloaded"]] == []
    assert [step["op"] for step in steps if step["flops"] and step["device"] == "cpu"] == []
    batch = labels.nbytes + sum(x.nbytes for x in feeds.values())
    assert labels.nbytes <= moved["uploaded"] <= batch + MOST_SCALAR_BYTES
    assert moved["downloaded"] == LOSS_AND_NORM


@pytest.mark.hardware
@pytest.mark.parametrize("model", EXPORTS)
def test_other_exports(model, device):
    assert_trains_as_on_the_cpu(model, device)


def test_norms_train_on_each_batch(device):
    assert_trains_as_on_the_cpu(MODELS["cnn"], device, train_norms=True)


def test_bfloat16_stays_near_float32(device):
    rounded = train(MODELS["transformer"], device, precision="bfloat16")[1]
    np.testing.assert_allclose(rounded, train(MODELS["transformer"], "cpu")[1], rtol=0.02)


def fitted(path, device, optimizer, *, fit=None, **options):
    graph, (x, y) = pullback.load(path), blobs()
    trainer = pullback.Trainer(
        graph, "cross_entropy", optimizer, threads=1, device=device, **options
    )
    trainer.fit(({"x": x}, y), **{"batch_size": 16, "epochs": 2} | (fit or {}))
    return graph


@pytest.fixture
def model(tmp_path):
    return mlp(tmp_path / "model.onnx")


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(name, model, device):
    ours, expected = (weights_of(fitted(model, on, OPTIMIZERS[name])) for on in (device, "cpu"))
    assert_same_weights(ours, expected, 1e-5)


@pytest.mark.parametrize("batch", ["n", 5])
@pytest.mark.parametrize("options", [{"accumulate": 3}, {"clip_norm": 0.1, "clip_value": 0.02}])
def test_sums_and_clipping(batch, options, tmp_path, device):
    model = mlp(tmp_path / "model.onnx", batch=batch)
    ours, expected = (fitted(model, on, optim.SGD(0.1), **options) for on in (device, "cpu"))
    assert_same_weights(weights_of(ours), weights_of(expected), 1e-5)


def test_saving_writes_the_weights_of_the_device(model, tmp_path, device):
    graph = fitted(model, device, optim.Adam(0.01))
    graph.save(tmp_path / "tuned.onnx")
    expected = weights_of(fitted(model, "cpu", optim.Adam(0.01)))
    saved = weights_in(tmp_path / "tuned.onnx")
    assert_same_weights({name: saved[name] for name in expected}, expected, 1e-5)


@pytest.mark.parametrize("resumes_on_device", [True, False])
def test_a_checkpoint_resumes_on_any_device(resumes_on_device, model, tmp_path, device):
    adam, state = optim.Adam(0.01), {"checkpoint": tmp_path / "state"}
    fitted(model, device, adam, fit=state | {"epochs": 1})
    second = device if resumes_on_device else "cpu"
    resumed = fitted(model, second, adam, fit=state | {"resume": True})
    whole = fitted(model, device, adam)
    assert_same_weights(weights_of(resumed), weights_of(whole), 0 if resumes_on_device else 1e-5)


def test_the_best_epoch_is_kept(model, device):
    x, y = blobs()
    fit = {"validation": ({"x": x}, (y + 1) % 3), "keep_best": True, "epochs": 3}
    ours, expected = (fitted(model, on, optim.Adam(0.01), fit=fit) for on in (device, "cpu"))
    assert_same_weights(weights_of(ours), weights_of(expected), 1e-5)


@pytest.mark.skipif(not HAS_MPI, reason="this build has no MPI")
def test_two_ranks(model, tmp_path, device):
    np.savez(tmp_path / "data.npz", **dict(zip("xy", blobs(), strict=True)))
    command = ["train", model, "--data", tmp_path / "data.npz", "--lr", 0.01, "--epochs", 2, "-o"]
    call(*command, tmp_path / "alone.onnx")
    ranks = under_mpirun(*command, tmp_path / "ranks.onnx", "--device", device.split(":")[0])
    done = subprocess.run(ranks, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    assert "on 2 processes" in done.stderr
    assert_same_weights(*(weights_in(tmp_path / f"{n}.onnx") for n in ("ranks", "alone")), 1e-5)
