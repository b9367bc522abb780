"""Models as PyTorch and tf2onnx write them, against what their frameworks recorded."""

import numpy as np
import onnx
import pytest
from onnx_models import run_onnxruntime
from paths import EXPORTED

import pullback

MODELS = sorted(EXPORTED.glob("*.onnx"))

every_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)


def batches(path):
    """The recording as the export takes it: whole and then in part, or an example at a time."""
    recording = np.load(EXPORTED / (path.name.split(".")[0] + ".npz"))
    count = len(recording["output"])
    if "batch1" in path.name:
        parts = [slice(i, i + 1) for i in range(count)]
    else:
        parts = [slice(count), slice(1, count)]
    return [{key: array[part] for key, array in recording.items()} for part in parts]


def feeds_of(graph, batch):
    return {x.name: batch[f"input/{x.name}"].astype(x.dtype) for x in graph.inputs}


def assert_close(got, want):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * np.abs(want).max())


@every_model
@pytest.mark.parametrize("optimize", [False, True], ids=["plain", "optimised"])
def test_values_and_gradients(path, optimize):
    graph = pullback.load(path)
    session = pullback.Session(graph, threads=1, optimize=optimize)
    for batch in batches(path):
        wrt = [x for x in graph.inputs if f"gradient/{x.name}" in batch]
        cotangent = batch["cotangent"].astype(np.float32)
        gradients = pullback.grad(graph.outputs[0], wrt, cotangent=cotangent) if wrt else []
        feeds = feeds_of(graph, batch)
        assert_close(session.run(feeds)[0], batch["output"])
        for x, got in zip(wrt, session.run(feeds, gradients), strict=True):
            assert_close(got, batch[f"gradient/{x.name}"])


@every_model
def test_saving_changes_only_the_weights(path, tmp_path):
    graph = pullback.load(path)
    batch = batches(path)[0]
    feeds = feeds_of(graph, batch)
    trainer = pullback.Trainer(graph, "mse", pullback.optim.Adam(1e-3), threads=1)
    trainer.step(feeds, (batch["output"] + batch["cotangent"]).astype(np.float32))
    [tuned] = pullback.Session(graph, threads=1).run(feeds)
    assert np.abs(tuned - batch["output"]).max() > 1e-4 * np.abs(tuned).max()

    saved = tmp_path / "tuned.onnx"
    graph.save(saved)
    assert_close(run_onnxruntime(saved, feeds)[0], tuned)
    assert without_weights(saved) == without_weights(path)


def without_weights(path):
    model = onnx.load(path)
    for tensor in onnx.external_data_helper._get_all_tensors(model):
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.raw_data = b""
            del tensor.float_data[:]
    return model
