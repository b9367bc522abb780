"""`pullback check` measures the chosen plan against float64, and finds where they part."""

import numpy as np
import pytest
from onnx import helper
from tiny import blobs, call, mlp, result, save_model, weights_in

X, _ = blobs(8)


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


def test_the_error_is_that_against_float64():
    found = result("check", mlp("m.onnx"), "-i", "x.npy")
    w = {name: np.float64(array) for name, array in weights_in("m.onnx").items()}
    exact = np.tanh(X @ w["fc0.weight"].T + w["fc0.bias"]) @ w["fc1.weight"].T + w["fc1.bias"]
    call("run", "m.onnx", "-i", "x.npy", "-o", "y.npy")
    error = np.abs(np.load("y.npy") - exact).max()
    [output] = found["outputs"]
    assert output["error"] == pytest.approx(error, 1e-6)
    assert output["relative_error"] == pytest.approx(error / np.abs(exact).max(), 1e-6)
    assert found["first_to_diverge"] is None
    assert "all are within 0.0001" in call("check", "m.onnx").stdout


@pytest.mark.parametrize(("before", "after"), [(0, 0), (9, 2), (3, 20)])
def test_the_node_that_cancels_is_named(before, after):
    """A branch beside it stays right, so the values that diverge do not all come last."""
    nodes = [helper.make_node("Identity", ["x"], ["a0"])]
    nodes += [helper.make_node("Sin", [f"a{i}"], [f"a{i + 1}"]) for i in range(before)]
    nodes.append(helper.make_node("Add", [f"a{before}", "large"], ["sum"]))
    nodes.append(helper.make_node("Sub", ["sum", "large"], ["b0"], "cancel"))
    nodes += [helper.make_node("Neg", [f"b{i}"], [f"b{i + 1}"]) for i in range(after)]
    nodes.append(helper.make_node("Identity", ["x"], ["c0"]))
    nodes += [helper.make_node("Cos", [f"c{i}"], [f"c{i + 1}"]) for i in range(40)]
    nodes.append(helper.make_node("Add", [f"b{after}", "c40"], ["y"]))
    save_model("m.onnx", nodes, {"x": ["n", 4]}, {"y": ["n", 4]}, {"large": np.float32([1e7])})
    found = result("check", "m.onnx", "-i", "x.npy")
    assert found["outputs"][0]["diverges"]
    assert found["first_to_diverge"] == {"value": "b0", "node": 'm.onnx: node "cancel" (Sub)'}
