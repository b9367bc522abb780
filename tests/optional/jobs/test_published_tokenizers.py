"""Published tokenisers against the `tokenizers` package."""

import time
import timeit
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from pullback._core import _internal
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


@pytest.mark.parametrize("model", [MODELS[0], MODELS[6], MODELS[8]])
def test_speed(model):
    description = Path(hf_hub_download(model, "tokenizer.json")).read_text("utf-8")
    text = Path("/usr/share/common-licenses/GPL-3").read_text("utf-8")

    def seconds(work):
        return min(timeit.repeat(work, timer=time.process_time, repeat=3, number=1))

    makers = _internal.Tokenizer, tokenizers.Tokenizer.from_str
    loading = [seconds(lambda make=make: make(description)) for make in makers]
    ours, theirs = (make(description) for make in makers)
    theirs.no_truncation()
    # Truncation keeps the time for making Python's lists out of it.
    times = seconds(lambda: ours.encode([text], max_tokens=8)), seconds(lambda: theirs.encode(text))
    speeds = [len(text) / 1e6 / one for one in times]
    print(
        "\n{}: loads in {:.3f} s and {:.3f} s; {:.1f} and {:.1f} MB/s".format(
            model, *loading, *speeds
        )
    )
    assert loading[0] < 3 * loading[1]
    assert speeds[0] > speeds[1]
