"""What TensorFlow's converter writes for Keras's layers agrees with Keras and with LiteRT."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from exporting import assert_close, export, in_onnxruntime
from litert_runs import in_litert
from optimum_exports import CACHE

import pullback

FOLDER = CACHE / "models" / "tflite-keras"


def converted_models():
    """They are converted once, and then kept."""
    if not (FOLDER / "done").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        script = Path(__file__).with_name("convert_keras.py")
        subprocess.run([CACHE / "tensorflow" / "bin" / "python", script, FOLDER], check=True)
        (FOLDER / "done").touch()
    return sorted(FOLDER.glob("*.tflite"))


@pytest.mark.parametrize("path", converted_models(), ids=lambda path: path.stem)
def test_layer(path, tmp_path):
    *arrays, want = np.load(path.with_suffix(".npz")).values()
    graph = pullback.load(path)
    # The converter changes the order of the inputs.
    names = [x.name for x in graph.inputs]
    feeds = {name: arrays[sorted(names).index(name)] for name in names}
    if export(graph, tmp_path / "model.onnx"):
        assert_close(in_onnxruntime(tmp_path / "model.onnx", feeds), [want], 1e-4)
    session = pullback.Session(graph, threads=1)
    runs = [session.run(feeds) for _ in range(2)]
    assert_close(runs[0], [want], 1e-4)

    model = path.read_bytes()
    if path.stem.startswith("stateful"):
        assert_close(runs, in_litert(model, list(feeds.values()), runs=2), 1e-4)
        return
    assert_close(runs[1], [want], 1e-4)
    if b"Flex" not in model:  # LiteRT's package lacks TensorFlow's own ops.
        assert_close(runs[:1], in_litert(model, list(feeds.values())), 1e-4)
    wrt = [x for x in graph.inputs if x.dtype == np.float32]
    if wrt and want.dtype == np.float32:
        pullback.check_gradients(pullback.sum(pullback.sin(graph.outputs[0])), wrt, feeds, probes=2)
