"""Sound as transformers prepares it, and wav2vec2 as optimum exports it, on synthetic speech."""

import subprocess
import wave

import numpy as np
import pytest
from onnx_models import run_onnxruntime
from optimum_exports import exported
from picture_tables import write_table
from tiny import call, result
from transformers import AutoFeatureExtractor, Wav2Vec2Processor

import pullback

SENTENCES = [
    "The gradient flows backwards.",
    "A model's weights are stored in one file.",
    "Every tensor has a shape, and a type.",
    "Fine-tuning takes few steps.",
]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for i, sentence in enumerate(SENTENCES):
        subprocess.run(["espeak-ng", "-w", f"{i}.wav", sentence], check=True)
    return write_table("t.csv", [{"file": f"{i}.wav", "text": x} for i, x in enumerate(SENTENCES)])


def waveform(path):
    """At 16 kHz, through a model that gives back what it is fed."""
    graph = pullback.Graph()
    graph.set_outputs([graph.placeholder("x", "float32", [None, None]) * 1])
    data = pullback.load_dataset(path, graph, labelled=False, sample_rate=16000)
    [samples] = data.batch([0])[0]["x"]
    with wave.open(path) as file:
        assert abs(len(samples) - file.getnframes() * 16000 / file.getframerate()) < 1
    return samples


def test_whispers_features_equal_its_extractors(table):
    folder = exported("openai/whisper-tiny", "automatic-speech-recognition-with-past")
    data = pullback.load_dataset(
        table, pullback.load(folder / "encoder_model.onnx"), labelled=False
    )
    clips = [waveform(f"{i}.wav") for i in range(4)]
    want = AutoFeatureExtractor.from_pretrained(folder)(clips, sampling_rate=16000).input_features
    got = data.batch([0, 1, 2, 3])[0]["input_features"]
    print(f"the largest difference is {np.abs(got - want).max():.2g}")
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_wav2vec2_reads_and_learns(table):
    folder = exported("facebook/wav2vec2-base-960h", "automatic-speech-recognition")
    processor = Wav2Vec2Processor.from_pretrained(folder)

    def transcripts(model):
        fed = [processor(waveform(f"{i}.wav"), sampling_rate=16000).input_values for i in range(4)]
        scores = [run_onnxruntime(model, {"input_values": np.float32(x)})[0][0] for x in fed]
        return [" ".join(processor.decode(x.argmax(-1)).split()) for x in scores]

    def predicted(model):
        return list(pullback.predict(pullback.load(model), table, threads=1)["text"])

    model = folder / "model.onnx"
    assert predicted(model) == transcripts(model)
    before = result("eval", model, "--data", table)
    flags = "--audio file --lora 8 --lr 3e-4 --epochs 4 --batch-size 2 -o tuned.onnx"
    call("train", model, "--data", table, *flags.split())
    assert predicted("tuned.onnx") == transcripts("tuned.onnx")
    after = result("eval", "tuned.onnx", "--data", table)
    print(f"CER on the training data: before {before['cer']:.3f}, after {after['cer']:.3f}")
    assert after["loss"] < 0.7 * before["loss"]
