"""whisper-tiny learns to write down the Zen of Python, as espeak-ng says it, beside PyTorch."""

import json
import re
import subprocess
import sys
import wave

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from language_models import write_rows
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
from optimum_exports import exported
from tiny import command_line

import pullback

NAME = "openai/whisper-tiny"
BATCH, RATE = 2, 2e-5


def speak(text, path):
    """Writes the sound at 16 kHz, so that all sides hear the same, and returns its samples."""
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", path, text], check=True)
    with wave.open(str(path)) as file:
        rate, said = file.getframerate(), np.frombuffer(file.readframes(-1), "<i2")
    count = len(said) * 16000 // rate
    samples = (np.fft.irfft(np.fft.rfft(said), count) * count / len(said) * 0.9).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return samples / np.float32(32768)


def word_error_rate(references, hypotheses):
    errors = 0
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        row = range(len(hypothesis.split()) + 1)
        for i, word in enumerate(reference.split()):
            above, row = row, [i + 1]
            for j, other in enumerate(hypothesis.split()):
                row.append(min(row[-1] + 1, above[j + 1] + 1, above[j] + (word != other)))
        errors += row[-1]
    return errors / sum(len(reference.split()) for reference in references)


def test_it_learns_as_pytorch_does(tmp_path):
    folder = exported(NAME, "automatic-speech-recognition-with-past")
    zen = subprocess.check_output([sys.executable, "-c", "import this"], text=True).splitlines()
    texts = [" ".join(re.findall("[a-z']+", line.lower())) for line in zen[2:]]
    sounds = [speak(text, tmp_path / f"{i}.wav") for i, text in enumerate(texts)]
    train, held_out = range(12), range(12, 17)
    for name, rows in [("train", train), ("held_out", held_out)]:
        write_rows(
            tmp_path / f"{name}.jsonl", [{"file": f"{i}.wav", "text": texts[i]} for i in rows]
        )
    data = ["--data", "train.jsonl", "--audio", "file", "--validation", "held_out.jsonl"]
    steps = ["--epochs", 1, "--batch-size", BATCH, "--lr", RATE, "--no-shuffle"]
    command = command_line("train", folder, *data, *steps, "-o", "tuned", "--json")
    found = json.loads(subprocess.check_output(command, cwd=tmp_path))

    torch.set_num_threads(1)
    processor = transformers.WhisperProcessor.from_pretrained(tmp_path / "tuned")
    processor.tokenizer.set_prefix_tokens("en", "transcribe", False)

    def batch_of(rows):
        heard = processor([sounds[i] for i in rows], sampling_rate=16000, return_tensors="pt")
        said = processor.tokenizer([texts[i] for i in rows], padding=True, return_tensors="pt")
        labels = said.input_ids.masked_fill(said.attention_mask == 0, -100)[:, 1:]
        return {**heard, "decoder_input_ids": said.input_ids[:, :-1]}, labels

    def loss_of(model, rows):
        inputs, labels = batch_of(rows)
        return torch.nn.functional.cross_entropy(model(**inputs).logits.transpose(1, 2), labels)

    peer = transformers.WhisperForConditionalGeneration.from_pretrained(NAME).eval()
    peer.model.encoder.embed_positions.requires_grad_(False)
    optimizer = torch.optim.Adam(peer.parameters(), RATE)
    for first in range(0, len(train), BATCH):
        loss_of(peer, train[first : first + BATCH]).backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        peer_loss = loss_of(peer, held_out).item()

    before, after = found["before"], found["after"]
    print(
        f"\nloss {before['loss']:.4f} to {after['loss']:.4f}, against {peer_loss:.4f};"
        f" word error rate {before['wer']:.3f} to {after['wer']:.3f}"
    )
    assert after["loss"] == pytest.approx(peer_loss, rel=0.03)
    assert after["wer"] < before["wer"]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    tuned = ORTModelForSpeechSeq2Seq.from_pretrained(tmp_path / "tuned", session_options=options)
    assert after["loss"] == pytest.approx(loss_of(tuned, held_out).item(), rel=1e-3)
    features = batch_of(held_out)[0]["input_features"]
    ids = tuned.generate(features, language="en", task="transcribe", max_new_tokens=256)
    heard = [text.strip() for text in processor.batch_decode(ids, skip_special_tokens=True)]
    assert after["wer"] == pytest.approx(word_error_rate([texts[i] for i in held_out], heard))
    predicted = pullback.predict(pullback.load(tmp_path / "tuned"), tmp_path / "12.wav", threads=1)
    assert list(predicted["text"]) == heard[:1]
