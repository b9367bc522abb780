"""SmolLM2-135M learns paragraphs of Python's reference manual with LoRA, beside PEFT."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import pytest
import torch
import transformers
from language_models import Reference, write_rows
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from optimum_exports import exported
from tiny import command_line

import pullback

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
EPOCHS, BATCH, RATE = 2, 4, 3e-4


@dataclass
class Run:
    result: dict
    epoch_seconds: np.ndarray
    """Of the processor."""
    peak_megabytes: float


def peak_of(pid):
    """Watches a process until it ends. Its `ru_maxrss` would start at the peak of this one."""
    peak = 0
    while found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
        peak = int(found[1]) / 1024
        time.sleep(0.05)
    return peak


def measured(command):
    """Runs a command that prints JSON, and that reports its optimizer and each epoch."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*map(str, command)], **pipes) as process:
        marks, lines = [], []
        peak = ThreadPoolExecutor(1).submit(peak_of, process.pid)
        for line in process.stderr:
            lines.append(line)
            if line.startswith(("optimizer", "epoch")):
                fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
                marks.append((int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"))
        output = process.stdout.read()
        megabytes = peak.result()
    assert process.returncode == 0, "".join(lines)
    return Run(json.loads(output), np.diff(marks), megabytes)


@pytest.fixture(scope="module")
def folder():
    return exported(NAME, "text-generation-with-past")


@pytest.fixture(scope="module")
def tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def work(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("smollm2")
    paragraphs = [part for name in sorted(topics) for part in topics[name].split("\n\n")]
    texts = dict.fromkeys(" ".join(part.split()) for part in paragraphs[:900])
    rows = [{"text": text} for text in texts if 56 <= len(tokenizer(text).input_ids) < 72]
    write_rows(folder / "train.jsonl", rows[:16])
    write_rows(folder / "held_out.jsonl", rows[16:24])
    yield folder
    shutil.rmtree(folder)


def tune(model, work, out):
    steps = ["--epochs", EPOCHS, "--batch-size", BATCH, "--lr", RATE, "--no-shuffle"]
    data = ["--data", work / "train.jsonl", "--text", "text"]
    return measured(command_line("train", model, *data, "--lora", 8, *steps, "-o", out, "--json"))


def loss_of(model, data, *flags):
    return measured(command_line("eval", model, "--data", data, *flags, "--json")).result["loss"]


def runtime_loss(model, data, tokenizer):
    reference = Reference(model, head_size=64)
    texts = [json.loads(line)["text"] for line in data.read_text().splitlines()]
    losses = [reference.losses([*tokenizer(t).input_ids, tokenizer.eos_token_id]) for t in texts]
    return np.concatenate(losses).mean()


@pytest.fixture(scope="module")
def ours(folder, work):
    return tune(folder / "model.onnx", work, work / "tuned.onnx")


@pytest.fixture(scope="module")
def peer(work):
    script = Path(__file__).with_name("language_peer.py")
    files = [work / "train.jsonl", work / "held_out.jsonl"]
    return measured([sys.executable, script, NAME, *files, EPOCHS, BATCH, RATE])


def report(title, run, peer):
    print(
        f"\n{title}: epochs of {run.epoch_seconds} s and {run.peak_megabytes:.0f} MB;"
        f" PEFT {peer.epoch_seconds} s and {peer.peak_megabytes:.0f} MB"
    )


def test_it_learns_as_peft_does(ours, peer, work, tokenizer):
    loss = loss_of(work / "tuned.onnx", work / "held_out.jsonl")
    report(f"float32, held-out loss {loss:.4f} against {peer.result['loss']:.4f}", ours, peer)
    assert ours.result["parameter_count"] == peer.result["parameter_count"]
    assert ours.result["after"]["loss"] < 0.95 * ours.result["before"]["loss"]
    assert loss == pytest.approx(peer.result["loss"], rel=0.03)
    expected = runtime_loss(work / "tuned.onnx", work / "held_out.jsonl", tokenizer)
    assert loss == pytest.approx(expected, rel=1e-4)
    assert ours.peak_megabytes <= peer.peak_megabytes


@pytest.mark.usefixtures("ours")
def test_a_long_text_does_not_suffer(folder, work, tokenizer):
    licence = Path("/usr/share/common-licenses/GPL-3").read_text()
    text = tokenizer.decode(tokenizer(licence).input_ids[:3000])
    data = write_rows(work / "long.jsonl", [{"text": text}])
    before, after = (
        loss_of(model, data, "--max-tokens", 3000)
        for model in (folder / "model.onnx", work / "tuned.onnx")
    )
    print(f"\n3,000 tokens: the loss goes from {before:.4f} to {after:.4f}")
    assert after < 1.01 * before


def test_greedy_generation_equals_transformers(folder, tokenizer):
    torch.set_num_threads(1)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    graph, prompt = pullback.load(folder), "The capital of France is"
    chat = [{"role": "user", "content": "Name three colours."}]
    rendered = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    for given, text in [(prompt, prompt), (chat, rendered)]:
        inputs = tokenizer(text, return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=24, do_sample=False)[0]
        expected = tokenizer.decode(ids[inputs.input_ids.shape[1] :], skip_special_tokens=True)
        assert pullback.generate(graph, given, max_tokens=24, threads=1) == expected


def test_it_learns_in_four_bits(folder, peer, work, tokenizer):
    quantizer = MatMulNBitsQuantizer(onnx.load(folder / "model.onnx"), block_size=32)
    quantizer.process()
    packed = work / "packed"
    shutil.copytree(folder, packed, ignore=shutil.ignore_patterns("*.onnx"))
    onnx.save(quantizer.model.model, packed / "model.onnx")
    del quantizer
    run = tune(packed / "model.onnx", work, work / "packed.onnx")
    before, after = (run.result[when]["loss"] for when in ("before", "after"))
    report(f"4 bits, loss {before:.4f} to {after:.4f}", run, peer)
    assert after < 0.95 * before
    expected = runtime_loss(work / "packed.onnx", work / "train.jsonl", tokenizer)
    assert after == pytest.approx(expected, rel=1e-3)
    assert run.peak_megabytes <= peer.peak_megabytes
