"""The 14 models in MediaPipe's package agree with LiteRT, or for custom ops with MediaPipe."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from exporting import assert_close, export, in_onnxruntime
from litert_runs import in_litert
from packaged_models import unpacked

import pullback

WITH_CUSTOM_OPS = [
    "face_landmark_with_attention", "selfie_segmentation", "selfie_segmentation_landscape",
]  # fmt: skip
OTHERS = [
    "face_detection_full_range_sparse", "face_detection_short_range", "face_landmark",
    "hand_landmark_full", "hand_landmark_lite", "hand_recrop", "iris_landmark",
    "palm_detection_full", "palm_detection_lite", "pose_detection", "pose_landmark_full",
]  # fmt: skip
# A sigmoid far below 1 turns a small error of its logit into a large share of its value.
NOISE = 1e-5
# On this model LiteRT's own kernels are 3e-4 from the result in float64, and XNNPACK's 1e-3.
TOLERANCES = {"pose_landmark_full": 1e-3}


@pytest.fixture(scope="module")
def package():
    return unpacked("mediapipe==0.10.14", (".tflite", ".so", ".0"))


def picture_for(graph):
    _, height, width, _ = graph.inputs[0].shape
    coarse = np.random.default_rng(0).integers(0, 256, (height // 16, width // 16, 3), np.uint8)
    return coarse.repeat(16, 0).repeat(16, 1)


def in_mediapipe(package, model, picture, shapes, folder):
    np.save(folder / "picture.npy", picture)
    script = Path(__file__).with_name("run_mediapipe.py")
    arguments = [package, model, str(len(shapes)), folder / "picture.npy", folder / "result.npz"]
    subprocess.run([sys.executable, script, *arguments], check=True)
    results = np.load(folder / "result.npz").values()
    return [result.reshape(shape) for result, shape in zip(results, shapes, strict=True)]


@pytest.mark.parametrize("name", WITH_CUSTOM_OPS + OTHERS)
def test_model(name, package, tmp_path):
    (path,) = package.rglob(f"{name}.tflite")
    graph = pullback.load(path)
    picture = picture_for(graph)
    x = picture[None] / np.float32(255)
    if name in WITH_CUSTOM_OPS:
        want = in_mediapipe(package, path, picture, [y.shape for y in graph.outputs], tmp_path)
    else:
        (want,) = in_litert(path.read_bytes(), [x])
    feeds = {graph.inputs[0].name: x}
    tolerance = TOLERANCES.get(name, 1e-4)
    assert_close(pullback.Session(graph, threads=1).run(feeds), want, tolerance, noise=NOISE)

    assert export(graph, tmp_path / "model.onnx")
    assert_close(in_onnxruntime(tmp_path / "model.onnx", feeds), want, tolerance, noise=NOISE)

    graph = graph.astype(np.float32)  # Gradients would overflow in the float16 of the weights.
    total = sum(pullback.sum(y) for y in graph.outputs)
    gradients = pullback.Session(graph, threads=1).run(
        feeds, pullback.grad(total, graph.parameters)
    )
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert np.mean([gradient.any() for gradient in gradients]) > 0.9
