"""Which models are causal language models."""

import json
from pathlib import Path

import pytest
from language_models import FORMS, causal_model, encoder_decoder, write_rows
from text_models import encoder
from tiny import call, error_of, result


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", FORMS)
def test_a_cache_or_a_trial_shows_a_causal_model(form):
    found = result("inspect", causal_model(form))["language_model"]
    assert found["causal"]
    assert ("trial run" if form in ("plain", "fixed") else "cache") in found["source"]


def test_inspect_shows_an_encoder_with_its_decoder():
    text = call("inspect", encoder_decoder()).stdout
    assert "Language model: causal (it has an encoder and a decoder)" in text


def test_an_encoder_is_no_language_model():
    assert result("inspect", encoder())["language_model"] is None
    assert "no output has a score for each token" in error_of(
        "generate", encoder(), "--prompt", "a"
    )


@pytest.mark.parametrize("flags", [[], ["--task", "generation"]])
def test_a_masked_model_never_learns_shifted_labels(flags):
    model = causal_model("masked")
    # Not even if its configuration says otherwise.
    Path("config.json").write_text(json.dumps({"architectures": ["BertForCausalLM"]}))
    assert not result("inspect", model)["language_model"]["causal"]
    data = write_rows("a.jsonl", [{"text": "one two"}])
    error = error_of("train", model, "--data", data, "--text", "text", *flags, "-o", "t.onnx")
    assert "depend on later tokens" in error
