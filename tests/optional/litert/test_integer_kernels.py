"""Quantised operators give the integers of LiteRT's reference kernels, also after tuning.

`-s` shows the figures of the worked example in docs/quantised.md.
"""

import gzip
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from litert_runs import in_litert
from paths import SHARED
from PIL import Image
from tflite_files import TfliteReader
from tflite_levels import KERNEL_CASES, NETWORKS, Levels, bounded, kernel_model, patterns

import pullback

FASHION = Path("/usr/share/datasets/fashion-mnist")
RESNET = SHARED / "cases" / "tflite" / "pretrainedResnet_quant" / "model.tflite"


def assert_as_reference(path, runs, steps=0):
    """`runs` has the feeds of each run of one interpreter."""
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    sessions = [
        pullback.Session(pullback.load(path), optimize=each, threads=1) for each in (False, True)
    ]
    for feeds in runs:
        for port in interpreter.get_input_details():
            interpreter.set_tensor(port["index"], feeds[port["name"]])
        interpreter.invoke()
        expected = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        for session in sessions:
            np.testing.assert_allclose(
                session.run(feeds)[0], expected, rtol=0, atol=steps + 1e-5, strict=True
            )


@pytest.mark.parametrize(("name", "dtype"), KERNEL_CASES)
def test_kernel(tmp_path, name, dtype):
    model, path = kernel_model(tmp_path, name, dtype)
    runs = [model.feeds() for _ in range(7 if name == "svdf" else 1)]
    # docs/quantised.md lists this among the operators that may be a level off.
    assert_as_reference(path, runs, steps=int(name == "lstm_projection"))


@pytest.mark.parametrize(("name", "dtype"), [(n, d) for n in NETWORKS for d in NETWORKS[n][0]])
def test_tuned_file(tmp_path, name, dtype):
    model = Levels(dtype)
    path = model.save(tmp_path / "model.tflite", NETWORKS[name][1](model))
    out = tmp_path / "tuned.tflite"
    pullback.fine_tune(pullback.load(path), patterns(model), out=out, epochs=4, lr=0.01, threads=1)
    assert_as_reference(out, [model.feeds()])


@pytest.mark.parametrize("scale", [0.004, 0.0625, 0.08, 0.3])
@pytest.mark.parametrize("name", ["LOGISTIC", "TANH", "SOFTMAX"])
def test_every_level_of_16_bits(tmp_path, name, scale):
    model, levels = Levels("int16"), np.arange(-(2**15), 2**15, dtype=np.int16)
    y = bounded(name, scale, [2**16, 2], {0: 1.0} if name == "SOFTMAX" else None)(model)
    feeds = {"x0": np.column_stack([levels, np.full_like(levels, 2**15 - 1)])}
    assert_as_reference(model.save(tmp_path / "model.tflite", y), [feeds])


def garments(part, folder):
    pixels = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:2008]
    pictures = [Image.frombytes("L", (28, 28), pixels[784 * i :][:784]) for i in range(2000)]
    for i, label in enumerate(labels):
        (folder / f"class{label}").mkdir(parents=True, exist_ok=True)
        pictures[i].save(folder / f"class{label}" / f"{i}.png")
    return pictures, list(labels)


@pytest.mark.skipif(not RESNET.exists(), reason="MLPerf Tiny's ResNet is not at hand")
def test_mlperf_tiny_resnet_learns_garments(tmp_path):
    garments("train", tmp_path / "garments")
    pictures, labels = garments("t10k", tmp_path / "garments-test")
    out = tmp_path / "garments.tflite"
    result = pullback.fine_tune(
        pullback.load(RESNET), tmp_path / "garments", new_head=True, out=out, threads=1
    )
    tuned = TfliteReader(out.read_bytes())
    assert {*map(tuned.dtype, tuned.tensors())} == {"int8", "int32"}
    resized = [each.convert("RGB").resize((32, 32), Image.BILINEAR) for each in pictures]
    levels = (np.stack(resized).astype(int) - 128).astype(np.int8)
    accuracy = np.mean(in_litert(out.read_bytes(), [levels])[0][0].argmax(1) == labels)
    print(f"\n{result.before} -> {result.after}; LiteRT: {accuracy:.2%}")
    assert accuracy > 0.7
