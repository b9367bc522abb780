"""t5-small takes a few steps from its folder, beside PyTorch, and optimum runs the result."""

import calendar

import onnxruntime
import pytest
import torch
import transformers
from optimum.onnxruntime import ORTModelForSeq2SeqLM
from optimum_exports import exported

import pullback

NAME = "google-t5/t5-small"
SOURCES = [f"shorten: {name}" for name in [*calendar.day_name, *calendar.month_name[1:6]]]
TARGETS = [*calendar.day_abbr, *calendar.month_abbr[1:6]]


def test_it_learns_as_pytorch_does(tmp_path):
    graph = pullback.load(exported(NAME, "text2text-generation-with-past"))
    data = {"source": SOURCES, "target": TARGETS}
    steps = {"epochs": 1, "batch_size": 4, "lr": 1e-4, "no_shuffle": True, "threads": 1}
    found = pullback.fine_tune(graph, data, text="source", label="target", **steps)
    found.save(tmp_path / "tuned")

    torch.set_num_threads(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "tuned")
    peer = transformers.AutoModelForSeq2SeqLM.from_pretrained(NAME).eval()

    def loss_of(model, rows):
        inputs = tokenizer(
            SOURCES[rows], text_target=TARGETS[rows], padding=True, return_tensors="pt"
        )
        labels = inputs.pop("labels")
        shifted = peer.prepare_decoder_input_ids_from_labels(labels)
        logits = model(**inputs, decoder_input_ids=shifted).logits
        return torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels, ignore_index=0)

    optimizer = torch.optim.Adam(peer.parameters(), steps["lr"])
    for first in range(0, len(SOURCES), 4):
        loss_of(peer, slice(first, first + 4)).backward()
        optimizer.step()
        optimizer.zero_grad()
    expected = loss_of(peer, slice(None)).item()
    print(f"\nloss {found.before['loss']:.4f} to {found.after['loss']:.4f}, against {expected:.4f}")
    assert found.after["loss"] == pytest.approx(expected, rel=0.03)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    prompt = "translate English to German: The house is wonderful."
    said = pullback.generate(pullback.load(tmp_path / "tuned"), prompt, max_tokens=20, threads=1)
    for merged in (True, False):
        how = {"use_merged": merged, "session_options": options}
        tuned = ORTModelForSeq2SeqLM.from_pretrained(tmp_path / "tuned", **how)
        assert found.after["loss"] == pytest.approx(loss_of(tuned, slice(None)).item(), rel=1e-4)
        ids = tuned.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=20)
        assert said == tokenizer.decode(ids[0], skip_special_tokens=True)
