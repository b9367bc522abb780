"""The worked examples of docs/text.md. PyTorch takes the same batches at the same learning rate.

Neither side uses dropout, and both start a new head at zero.
"""

import json
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from optimum_exports import CACHE, exported
from scipy import stats
from seqeval.metrics import f1_score
from text_references import embeddings, run_elsewhere, tags_elsewhere
from tiny import call
from torch.nn import functional

from examples.text import prepare

DATA = CACHE / "data/text"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
    DATA.mkdir(parents=True, exist_ok=True)


def columns_of(name):
    rows = [json.loads(line) for line in (DATA / f"{name}.jsonl").read_text().splitlines()]
    return {key: [row[key] for row in rows] for key in rows[0]}


def tune(model, name, rate, batch_size, *flags):
    """One epoch of the command. Returns the metrics on the test data, before and after."""
    data = ["--data", DATA / f"{name}.jsonl", "--validation", DATA / f"{name}-test.jsonl"]
    steps = ["--lr", rate, "--batch-size", batch_size, "--epochs", 1, "--no-shuffle"]
    done = call("train", model, *data, *flags, *steps, "-o", "tuned.onnx", "--json", timeout=900)
    report = json.loads(done.stdout)
    return report["before"], report["after"]


def tune_in_torch(module, loss_of, name, rate, batch_size):
    columns = columns_of(name).values()
    optimizer = torch.optim.Adam(module.eval().parameters(), rate)
    start = time.process_time()
    for first in range(0, len(next(iter(columns))), batch_size):
        optimizer.zero_grad()
        loss_of(*(column[first : first + batch_size] for column in columns)).backward()
        optimizer.step()
    print(f"\nPyTorch trained for {time.process_time() - start:.1f} s")
    module.requires_grad_(False)


def assert_learned_alike(metric, before, after, by_onnx_runtime, by_torch):
    print(f"{metric}: {before[metric]:.4f}, then {after[metric]:.4f}; PyTorch {by_torch:.4f}")
    assert after[metric] == pytest.approx(by_onnx_runtime, abs=0.003)
    assert after[metric] > max(before[metric], by_torch - 0.02)
    assert after["loss"] < before["loss"]


def minilm():
    """The published ONNX file with its tokeniser, and the same model in PyTorch."""
    tokenizer = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    module = transformers.AutoModel.from_pretrained(MINILM)
    encode = transformers.AutoTokenizer.from_pretrained(MINILM)

    def embed(texts):
        feeds = encode(texts, padding=True, return_tensors="pt")
        states = module(**feeds).last_hidden_state
        return functional.normalize((states * feeds.attention_mask[..., None]).sum(1))

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tokenizer, module, embed


def test_minilm_learns_which_description_a_package_has():
    prepare.packages(DATA)
    model, tokenizer, module, embed = minilm()
    before, after = tune(model, "matches", 5e-5, 32, "--text", "name", "--text", "description")

    def loss(names, texts):
        logits = 20 * embed(names) @ embed(texts).T
        return functional.cross_entropy(logits, torch.arange(len(names)))

    tune_in_torch(module, loss, "matches", 5e-5, 32)
    names, texts = columns_of("matches-test").values()

    def accuracy(embed):
        nearest = np.argmax(np.asarray(embed(names) @ embed(texts).T), 1)
        return np.mean(np.array(texts)[nearest] == texts)

    ours = accuracy(lambda column: embeddings("tuned.onnx", column, tokenizer=tokenizer))
    assert_learned_alike("retrieval_accuracy", before, after, ours, accuracy(embed))


def test_minilm_learns_how_alike_words_are():
    prepare.similarities(DATA)
    model, tokenizer, module, embed = minilm()
    before, after = tune(model, "simlex", 1e-4, 32, "--text", "first", "--text", "second")

    def loss(firsts, seconds, scores):
        cosines = (embed(firsts) * embed(seconds)).sum(1)
        return functional.mse_loss(cosines, torch.tensor(scores) / 10)

    tune_in_torch(module, loss, "simlex", 1e-4, 32)
    firsts, seconds, scores = columns_of("simlex-test").values()

    def spearman(embed):
        return stats.spearmanr((embed(firsts) * embed(seconds)).sum(1), scores)[0]

    ours = spearman(lambda column: embeddings("tuned.onnx", column, tokenizer=tokenizer))
    assert_learned_alike("spearman", before, after, ours, spearman(embed))


def test_a_cross_encoder_learns_whether_a_description_fits():
    prepare.packages(DATA)
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    files = exported(name, "text-classification")
    pair = ["--text", "name", "--text", "description"]
    before, after = tune(files / "model.onnx", "relevance", 5e-5, 32, *pair)
    module = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    encode = transformers.AutoTokenizer.from_pretrained(name)

    def score(names, texts):
        return module(**encode(names, texts, padding=True, return_tensors="pt")).logits[:, 0]

    def loss(names, texts, labels):
        wanted = torch.tensor(labels).float()
        return functional.binary_cross_entropy_with_logits(score(names, texts), wanted)

    tune_in_torch(module, loss, "relevance", 5e-5, 32)
    names, texts, labels = columns_of("relevance-test").values()
    pairs = list(zip(names, texts, strict=True))
    rows = run_elsewhere("tuned.onnx", pairs, tokenizer=files / "tokenizer.json")
    ours = np.mean(np.array([outputs["logits"][0] > 0 for _, outputs in rows]) == labels)
    theirs = np.mean((score(names, texts).numpy() > 0) == labels)
    assert_learned_alike("accuracy", before, after, ours, theirs)


def test_bert_learns_the_parts_of_an_address():
    prepare.addresses(DATA)
    name = "google-bert/bert-base-cased"
    files = exported(name, "feature-extraction")
    before, after = tune(files / "model.onnx", "addresses", 1e-4, 8, "--new-head")
    names = sorted({tag for tags in columns_of("addresses")["ner_tags"] for tag in tags})
    module = transformers.AutoModelForTokenClassification.from_pretrained(
        name, num_labels=len(names)
    )
    torch.nn.init.zeros_(module.classifier.weight)
    encode = transformers.AutoTokenizer.from_pretrained(name)

    def score(sentences):
        """The logits of each sentence's words."""
        feeds = encode(sentences, is_split_into_words=True, padding=True, return_tensors="pt")
        return [
            row[[feeds.word_ids(i).index(word) for word in range(len(sentences[i]))]]
            for i, row in enumerate(module(**feeds).logits)
        ]

    def loss(sentences, labels):
        wanted = [names.index(tag) for tags in labels for tag in tags]
        return functional.cross_entropy(torch.cat(score(sentences)), torch.tensor(wanted))

    tune_in_torch(module, loss, "addresses", 1e-4, 8)
    sentences, labels = columns_of("addresses-test").values()
    ours = tags_elsewhere("tuned.onnx", sentences, names, tokenizer=files / "tokenizer.json")
    theirs = [[names[i] for i in logits.argmax(1)] for logits in score(sentences)]
    assert_learned_alike(
        "entity_f1", before, after, f1_score(labels, ours), f1_score(labels, theirs)
    )
