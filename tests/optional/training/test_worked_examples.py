"""The worked examples of docs/training.md, with no --lr, beside PyTorch at the best of three rates.

PyTorch gets the same examples, parameters, epochs and schedule. A single run's accuracy moves by
about a point with its seed, so each side's score is a mean over several seeds. `-s` shows them.
"""

import copy
import json
import math
import subprocess
from statistics import mean

import numpy as np
import pytest
import torch
from torch import nn
from transformers import BertModel

import pullback
from bench.models import fold_norms
from examples.transfer import prepare

SEEDS = range(4)


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def command(line):
    return json.loads(subprocess.check_output(["pullback", *line.split(), "--json"]))


def batches(data, order):
    for start in range(0, len(data), 32):
        feeds, labels = data.batch(order[start : start + 32].tolist())
        yield (
            {name: torch.from_numpy(array) for name, array in feeds.items()},
            torch.from_numpy(labels),
        )


def torch_score(module, rate, seed, epochs, training, test, metric):
    torch.manual_seed(seed)
    module = copy.deepcopy(module).eval()
    optimizer = torch.optim.Adam(
        [p for p in module.parameters() if p.requires_grad], rate, fused=True
    )
    steps = epochs * math.ceil(len(training) / 32)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda t: min(1, (t + 1) / math.ceil(steps / 10)) * (1 + math.cos(math.pi * t / steps)) / 2,
    )
    for _ in range(epochs):
        for feeds, labels in batches(training, torch.randperm(len(training))):
            y = module(*feeds.values())
            optimizer.zero_grad()
            regress = metric == "r2"
            (
                nn.MSELoss()(y, labels.float()) if regress else nn.CrossEntropyLoss()(y, labels)
            ).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        pairs = [
            (module(*feeds.values()), labels)
            for feeds, labels in batches(test, np.arange(len(test)))
        ]
    y, labels = (torch.cat(column) for column in zip(*pairs, strict=True))
    if metric == "r2":
        return (1 - ((y - labels) ** 2).mean(0) / labels.var(0, correction=0)).mean().item()
    return (y.argmax(1) == labels).float().mean().item()


def compare(model, data, options, module, rates, metric="accuracy"):
    test = data.replace(".csv", "-test.csv") if data.endswith(".csv") else f"{data}-test"
    ours = []
    for seed in SEEDS:
        run = command(f"train {model} --data {data} {options} --seed {seed} -o tuned.onnx")
        ours.append(command(f"eval tuned.onnx --data {test}")[metric])
        print(f"\n{model}, seed {seed}: {metric} {ours[-1]:.4f} with the learning rate {run['lr']}")
    graph = pullback.load("tuned.onnx")
    if "--scale" in options:
        # The tuned model scales its columns itself, and PyTorch needs them scaled.
        graph = pullback.load(model)
        pullback.load_dataset(data, graph, scale="standard").describe_in(graph)
    sets = pullback.load_dataset(data, graph).split(0.1)[0], pullback.load_dataset(test, graph)
    epochs = len(run["epochs"])
    theirs = {
        rate: [torch_score(module, rate, seed, epochs, *sets, metric) for seed in SEEDS]
        for rate in rates
    }
    print(f"PyTorch: {theirs}")
    assert mean(ours) >= max(map(mean, theirs.values())) - 0.02
    return mean(ours)


def test_resnet_with_a_new_head(tmp_path):
    module = fold_norms(prepare.resnet(tmp_path)).requires_grad_()
    module.fc = nn.Linear(512, 10)
    prepare.pictures(tmp_path)
    assert (
        compare("resnet18.onnx", "garments", "--new-head --size 64", module, [3e-5, 1e-4, 3e-4])
        >= 0.82
    )


class Adapted(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.a = nn.Linear(layer.in_features, 8, bias=False)
        self.b = nn.Linear(8, layer.out_features, bias=False)
        nn.init.zeros_(self.b.weight)

    def forward(self, x):
        return self.layer(x) + 2 * self.b(self.a(x))


class TextClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        source = "sentence-transformers/all-MiniLM-L6-v2"
        self.encoder = BertModel.from_pretrained(source, add_pooling_layer=False).requires_grad_(
            False
        )
        for parent in list(self.encoder.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.Linear):
                    setattr(parent, name, Adapted(child))
        self.head = nn.Linear(384, len(prepare.SECTIONS))

    def forward(self, ids, mask, types):
        states = self.encoder(input_ids=ids, attention_mask=mask, token_type_ids=types)[0]
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def test_lora_on_minilm(tmp_path):
    prepare.minilm(tmp_path)
    prepare.text(tmp_path)
    options = "--text description --new-head --lora 8"
    compare("minilm.onnx", "packages.csv", options, TextClassifier(), [3e-4, 1e-3, 3e-3])


def test_a_surrogate_with_unscaled_targets(tmp_path):
    module = prepare.surrogate(tmp_path)
    compare(
        "mlp.onnx", "beams.csv", "--scale standard --epochs 30", module, [1e-3, 3e-3, 1e-2], "r2"
    )
