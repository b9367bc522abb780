"""Models are exported together with a gradient, and run in Pullback and in ONNX Runtime."""

import json

import numpy as np
import pytest
from exporting import assert_close, export, in_onnxruntime, in_pullback
from paths import EXPORTED, SHARED
from test_exported import batches, feeds_of

import pullback

CASES = [
    path.parent
    for kind in ("tf-flow", "reported")
    for path in sorted(SHARED.glob(f"cases/{kind}/*/case.json"))
    if "before" not in json.loads(path.read_text())
]


@pytest.mark.skipif(not CASES, reason=f"{SHARED} is missing")
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_recorded_case(folder, tmp_path):
    case = json.loads((folder / "case.json").read_text())
    data = np.load(folder / "data.npz")
    graph = pullback.load(folder / case["model"])
    feeds = {graph[name].name: data[f"in_{i}"] for i, name in enumerate(case["inputs"])}
    outputs = [graph[name] for name in case["outputs"]]
    expected = [(data[f"out_{i}"], 1) for i in range(len(outputs))]
    if "grad" in case:
        wrt = [graph[name] for name in case["grad"]["wrt"]]
        outputs += pullback.grad(graph[case["grad"]["of"]], wrt, cotangent=data["seed"])
        expected += [(data[f"grad_{i}"], 10) for i in range(len(wrt))]

    path = tmp_path / "case.onnx"
    assert export(graph, path, outputs)
    for run in (in_pullback, in_onnxruntime):
        for optimize in (False, True):
            for got, (want, slack) in zip(run(path, feeds, optimize), expected, strict=True):
                rtol, atol = case["rtol"] * slack, case["atol"] * slack
                np.testing.assert_allclose(got, want, rtol, atol, strict=True)


@pytest.mark.parametrize("source", sorted(EXPORTED.glob("*.onnx")), ids=lambda path: path.stem)
def test_exported_model(source, tmp_path):
    graph = pullback.load(source)
    plain, derived = tmp_path / "plain.onnx", tmp_path / "gradient.onnx"
    assert export(graph, plain)
    gradients = pullback.grad(pullback.square(graph.outputs[0]), graph.parameters)
    assert export(graph, derived, gradients)
    batch = batches(source)[-1]
    feeds = feeds_of(graph, batch)
    expected = pullback.Session(graph, threads=1).run(feeds, gradients)
    # Softmax ignores the bias of attention's keys, so that gradient is only rounding error.
    noise = np.finfo(np.float32).eps * max(np.abs(gradient).max() for gradient in expected)
    for run in (in_pullback, in_onnxruntime):
        assert_close(run(plain, feeds)[0], batch["output"].astype(np.float32), 2e-5)
        assert_close(run(derived, feeds), expected, 1e-4, noise=noise)
