"""Bfloat16 beside float32, on published models and real data. `-s` shows the figures."""

import csv

import numpy as np
import pytest
import torch
import transformers

import pullback
from examples.transfer import prepare

PRECISIONS = ["float32", "bfloat16"]
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_classes_agree(exact, rounded):
    if np.array_equal(exact, rounded):
        pytest.skip("this processor gains nothing from bfloat16, so nothing was rounded")
    share = np.mean(exact.argmax(1) == rounded.argmax(1))
    print(f"\n{share:.2%} of {len(exact)} predictions agree")
    assert share >= 0.99


def tuned_within_a_point(model, data, test, metric, **options):
    """Returns the model that was tuned in float32."""
    source = pullback.load(model)
    tuned = [pullback.fine_tune(source, data, precision=p, **options).graph for p in PRECISIONS]
    exact, rounded = (pullback.report(graph, test).metrics[metric] for graph in tuned)
    print(f"\n{model}: {metric} {exact:.4f} in float32, and {rounded:.4f} in bfloat16")
    assert rounded >= exact - 0.01
    return tuned[0]


def test_resnet(tmp_path):
    prepare.resnet(tmp_path)
    prepare.pictures(tmp_path)
    options = {"new_head": True, "size": 64, "lr": 1e-4}
    graph = tuned_within_a_point(
        "resnet18.onnx", "garments", "garments-test", "accuracy", **options
    )
    test = pullback.load_dataset("garments-test", graph)
    batches = [test.batch(list(range(i, i + 50)))[0] for i in range(0, len(test), 50)]
    sessions = [pullback.Session(graph, precision=precision) for precision in PRECISIONS]
    assert_classes_agree(*(np.concatenate([s.run(b)[0] for b in batches]) for s in sessions))


def test_lora_on_minilm(tmp_path):
    prepare.minilm(tmp_path)
    prepare.text(tmp_path)
    options = {"text": "description", "new_head": True, "lora": 8, "lr": 3e-3}
    tuned_within_a_point("minilm.onnx", "packages.csv", "packages-test.csv", "accuracy", **options)


def test_surrogate(tmp_path):
    prepare.surrogate(tmp_path)
    tuned_within_a_point(
        "mlp.onnx", "beams.csv", "beams-test.csv", "r2", scale="standard", epochs=30
    )


def test_distilbert(tmp_path):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    prepare.text(tmp_path)
    with open("packages-test.csv", newline="", encoding="utf-8") as file:
        texts = [row["description"] for row in csv.DictReader(file)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = [tokenizer(text, return_tensors="np")["input_ids"] for text in texts]
    module = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    axes = {"input_names": ["ids"], "dynamic_axes": {"ids": {1: "tokens"}}, "dynamo": False}
    torch.onnx.export(module, (torch.from_numpy(inputs[0]),), "model.onnx", **axes)
    graph = pullback.load("model.onnx")
    sessions = [pullback.Session(graph, precision=precision) for precision in PRECISIONS]
    assert_classes_agree(
        *(np.concatenate([s.run({"ids": x})[0] for x in inputs]) for s in sessions)
    )
