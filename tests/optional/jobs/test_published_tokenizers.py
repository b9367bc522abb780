"""Published tokenisers against the `tokenizers` package."""

from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizer_checks import assert_agrees

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "openai/whisper-tiny",
]


@pytest.mark.parametrize("model", MODELS)
def test_agrees_on_seeded_text(model):
    assert_agrees(Path(hf_hub_download(model, "tokenizer.json")).read_text("utf-8"), 2000)
