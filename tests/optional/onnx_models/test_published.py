"""Models that others made, against ONNX Runtime."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers import optimizer

import pullback

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "pullback" / "models"
rng = np.random.default_rng(0)


def cached(name, write):
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        write(partial := path.with_suffix(".partial.onnx"))
        partial.rename(path)
    return path


class Pair:
    """One file in both runtimes."""

    def __init__(self, path):
        self.graph = pullback.load(path)
        self.ours = pullback.Session(self.graph, threads=2)
        self.theirs = onnxruntime.InferenceSession(path)

    def agreed(self, feeds, tolerance=1e-4):
        """Our outputs, which differ from theirs by no more than this share of their largest."""
        results = self.ours.run(feeds)
        for got, want in zip(results, self.theirs.run(None, feeds), strict=True):
            limit = tolerance * np.abs(want).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=limit, strict=True)
        return results


def voice_detector():
    def write(path):
        command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", CACHE]
        subprocess.run([*command, "silero-vad==6.3"], check=True)
        with zipfile.ZipFile(next(CACHE.glob("silero_vad-*.whl"))) as wheel:
            path.write_bytes(wheel.read("silero_vad/data/silero_vad.onnx"))

    return cached("silero_vad.onnx", write)


def vowel(rate, batch, samples):
    phase = 2 * np.pi * 140 * np.arange(samples) / rate
    harmonics = sum(np.sin(k * phase) / k for k in range(1, 12))
    return (0.2 * harmonics + rng.normal(0, 0.02, (batch, samples))).astype(np.float32)


@pytest.mark.parametrize(("rate", "chunk", "batch"), [(16000, 576, 1), (8000, 288, 3)])
def test_silero_vad(rate, chunk, batch):
    pair = Pair(voice_detector())
    state = np.zeros((2, batch, 128), np.float32)
    for audio in np.split(vowel(rate, batch, 6 * chunk), 6, axis=1):
        feeds = {"input": audio.copy(), "state": state, "sr": np.array(rate)}
        _, state = pair.agreed(feeds)
    wrt = [pair.graph["input"], pair.graph["state"]]
    for output in pair.graph.outputs:
        pullback.check_gradients(output, wrt, feeds)


@pytest.mark.parametrize("phonemes", [11, 40])
def test_piper_voice(phonemes):
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    feeds = {
        "input": rng.integers(1, 100, (1, phonemes)),
        "input_lengths": np.array([phonemes]),
        "scales": np.float32([0, 1, 0]),  # Noise, length and the noise of durations.
    }
    Pair(hf_hub_download("rhasspy/piper-voices", name)).agreed(feeds, 1e-3)


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def forward(self, tokens, past):
        cache = transformers.DynamicCache()
        for i, (key, value) in enumerate(past):
            cache.update(key, value, i)
        logits = self.model(tokens, past_key_values=cache, use_cache=True).logits
        return logits, torch.stack([torch.stack([x.keys, x.values]) for x in cache.layers])


def test_distilgpt2_with_a_cache():
    def write(path):
        example = (torch.ones(2, 3, dtype=torch.int64), torch.zeros(6, 2, 2, 12, 4, 64))
        free = torch.export.Dim.DYNAMIC
        shapes = ({0: free, 1: free}, {2: free, 4: free})
        torch.onnx.export(
            Decoder().eval(), example, path, dynamic_shapes=shapes, external_data=False
        )

    pair = Pair(cached("distilgpt2.onnx", write))
    tokens, past = rng.integers(0, 50000, (2, 7)), np.zeros((6, 2, 2, 12, 0, 64), np.float32)
    for _ in range(4):
        logits, past = pair.agreed({"tokens": tokens, "past": past})
        tokens = logits[:, -1:].argmax(-1)
    assert past.shape[4] == 10


def test_whisper_encoder():
    features = rng.normal(0, 0.5, (1, 80, 3000)).astype(np.float32)

    def write(path):
        encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval()
        torch.onnx.export(encoder, (torch.from_numpy(features),), path, external_data=False)

    Pair(cached("whisper_tiny_encoder.onnx", write)).agreed({"input_features": features}, 1e-3)


def minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def sentences(batch, length):
    return {
        "input_ids": rng.integers(1000, 20000, (batch, length)),
        "attention_mask": (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }


def test_minilm_with_fused_ops():
    def write(path):
        optimizer.optimize_model(minilm(), num_heads=12, hidden_size=384).save_model_to_file(
            str(path)
        )

    Pair(cached("minilm_fused.onnx", write)).agreed(sentences(3, 20))


def test_quantised_minilm():
    """One value that rounds the other way changes every layer after it, so each product is also
    compared on its own, from ONNX Runtime's input to it."""

    def write(path):
        # With 7-bit weights, ONNX Runtime's 16-bit sums of pairs cannot saturate.
        quantization.quantize_dynamic(minilm(), path, reduce_range=True)

    path = cached("minilm_quantised.onnx", write)
    feeds = sentences(2, 16)
    pair = Pair(path)
    [got], [want] = pair.ours.run(feeds), pair.theirs.run(None, feeds)
    assert np.sum(got * want) / np.linalg.norm(got) / np.linalg.norm(want) > 0.99

    model = onnx.load(path)
    sources = {
        n.output[0]: n.input[0] for n in model.graph.node if n.op_type == "DynamicQuantizeLinear"
    }
    products = [n.output[0] for n in model.graph.node if n.op_type == "MatMulInteger"]
    names = [*sources.values(), *products]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    values = dict(
        zip(
            names,
            onnxruntime.InferenceSession(model.SerializeToString()).run(names, feeds),
            strict=True,
        )
    )
    results = pair.ours.run({name: values[name] for name in sources.values()}, products)
    assert len(products) == 36
    for name, result in zip(products, results, strict=True):
        np.testing.assert_array_equal(result, values[name], strict=True)
