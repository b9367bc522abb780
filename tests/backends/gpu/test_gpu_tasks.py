"""Each command and task that runs a model takes a device."""

import numpy as np
import onnx
import pytest
from devices import traffic
from language_models import causal_model
from tiny import assert_same_weights, blobs, call, error_of, mlp, result, weights_of

import pullback
from pullback import onnx_backend

X, Y = blobs()
DATA = ["--data", "data.npz"]
COMMANDS = {
    "run": ["-i", "x.npy"],
    "grad": ["-i", "x.npy"],
    "explain": ["-i", "x.npy"],
    "check": ["-i", "x.npy"],
    "bench": ["--seconds", "0"],
    "eval": DATA,
    "train": [*DATA, "-o", "tuned.onnx"],
    "generate": ["--prompt", "Hello"],
}


@pytest.fixture(autouse=True)
def graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X[:1])
    np.savez("data.npz", x=X, y=Y)
    return pullback.load(mlp("mlp.onnx"))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_device_is_the_first_error(command):
    arguments = [argument.replace(".np", ".missing.np") for argument in COMMANDS[command]]
    assert '"tpu"' in error_of(command, "mlp.onnx", *arguments, "--device", "tpu")


@pytest.mark.parametrize("command", ["run", "grad", "explain"])
def test_commands_write_the_arrays_of_the_cpu(command, device):
    for on in (device, "cpu"):
        call(command, "mlp.onnx", *COMMANDS[command], "--device", on, "-o", f"{on}.npy")
    np.testing.assert_allclose(np.load(f"{device}.npy"), np.load("cpu.npy"), atol=1e-5)


def test_check_measures_the_device(device):
    call("check", "mlp.onnx", *COMMANDS["check"], "--device", device)


def test_the_profile_shows_devices_and_transfers(device):
    nodes = [onnx.helper.make_node(*node) for node in (("Neg", "x", "a"), ("Det", "a", "y"))]
    model = onnx.load("mlp.onnx")
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, "det.onnx")
    command = ["bench", "det.onnx", "--batch-size", 4, "--seconds", 0, "--profile"]
    steps = result(*command, "--device", device)["steps"]
    assert [s["device"].split(":")[0] for s in steps if s["op"] == "negative"] == [
        device.split(":")[0]
    ]
    assert [(s["device"], s["downloaded"]) for s in steps if s["downloaded"]] == [("cpu", 64)]
    assert "64 bytes down" in call(*command, "--device", device).stdout


TASKS = {
    "predict": lambda graph, **on: [*pullback.predict(graph, {"x": X}, **on).values()][-1],
    "evaluate": lambda graph, **on: pullback.evaluate(graph, ({"x": X}, Y), "cross_entropy", **on)[
        "loss"
    ],
    "explain": lambda graph, **on: pullback.explain(graph, {"x": X[:1]}, **on).attributions,
    "onnx_backend": lambda _, device: onnx_backend.run_model(
        onnx.load("mlp.onnx"), X, device.upper()
    ),
    "scipy": lambda graph, **on: pullback.ValueAndGrad(
        graph, graph["y"], [graph["x"]], {"x": X}, **on
    )(X.ravel())[1],
}


@pytest.mark.parametrize("task", TASKS)
def test_task(task, graph, device):
    with traffic() as moved:
        found = TASKS[task](graph, device=device)
    assert moved["downloaded"] > 0
    np.testing.assert_allclose(found, TASKS[task](graph, device="cpu"), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"lora": 2, "lr": 0.01}], ids=["whole", "lora"])
def test_fine_tune(options, graph, device):
    with traffic() as moved:
        ours = pullback.fine_tune(graph, "data.npz", epochs=2, device=device, **options)
    expected = pullback.fine_tune(graph, "data.npz", epochs=2, **options)
    assert moved["uploaded"] > X.nbytes
    assert ours.after == pytest.approx(expected.after, abs=1e-4)
    assert_same_weights(weights_of(ours.graph), weights_of(expected.graph), 1e-4)


@pytest.mark.parametrize(
    "form", ["cached", pytest.param("merged", marks=pytest.mark.hardware), "grouped"]
)
def test_a_cache_stays_on_the_device(form, device):
    path, tokens = causal_model(form), 12
    model = pullback.load(path)
    with traffic() as moved:
        text = pullback.generate(model, "Hello", max_tokens=tokens, device=device)
    assert text == pullback.generate(model, "Hello", max_tokens=tokens)
    assert moved["downloaded"] <= tokens * (model["logits"].shape[-1] * 4 + 64)
