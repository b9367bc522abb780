"""Models that others trained, against ONNX Runtime and against PyTorch with the same parameters."""

import copy
import functools

import numpy as np
import onnxruntime
import pytest
import torch
from transformers import BertModel

import pullback
from bench.models import HiddenStates, fold_norms
from bench.workloads import CACHE
from examples.transfer import prepare

FOLDER = CACHE / "models" / "real"
EMBEDDINGS = "/embeddings/word_embeddings/Gather_output_0"
RNG = np.random.default_rng(0)


def tokens(batch, length):
    mask = np.arange(length) < RNG.integers(length // 2 + 1, length + 1, (batch, 1))
    return {
        "input_ids": RNG.integers(1000, 30000, (batch, length)),
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": RNG.integers(2, size=(batch, length)),
    }


def images(batch, size):
    return {"x": RNG.standard_normal((batch, 3, size, size), np.float32)}


def adopt_parameters(module, graph):
    """Gives each of the module's parameters its value in the file, which may hold it transposed.

    Exporters rename weights and fold norms in their own rounding, so they are matched by value.
    Returns, for each, the graph's name for it and whether it is transposed.
    """
    stored = pullback.Session(graph).run({}, graph.parameters)
    left = {p.name: array for p, array in zip(graph.parameters, stored, strict=True)}
    places = {}
    for name, parameter in module.named_parameters():
        value = parameter.detach().numpy()
        [(key, flipped)] = [
            (key, flipped)
            for key, array in left.items()
            for flipped in ([False, True] if array.ndim == 2 else [False])
            if (view := array.T if flipped else array).shape == value.shape
            and np.allclose(view, value, rtol=1e-4, atol=1e-6)
        ]
        array = left.pop(key)
        parameter.data = torch.tensor(array.T if flipped else array).contiguous()
        places[name] = key, flipped
    assert not left
    return places


@functools.cache
def model(name):
    FOLDER.mkdir(parents=True, exist_ok=True)
    if name == "resnet18":
        module = fold_norms(prepare.resnet(FOLDER))
    else:
        prepare.minilm(FOLDER)
        source = "sentence-transformers/all-MiniLM-L6-v2"
        module = HiddenStates(BertModel.from_pretrained(source, add_pooling_layer=False))
    path = FOLDER / f"{name}.onnx"
    return path, module.eval().requires_grad_(), adopt_parameters(module, pullback.load(path))


def assert_agrees_with_onnxruntime(graph, path, feeds):
    [want] = onnxruntime.InferenceSession(path).run(None, feeds)
    [got] = pullback.Session(graph).run(feeds)
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * np.abs(want).max())
    return got


def as_torch(feeds):
    return {name: torch.from_numpy(array) for name, array in feeds.items()}


@pytest.mark.parametrize(
    ("name", "feeds"),
    [("minilm", tokens(*shape)) for shape in [(1, 1), (1, 7), (3, 33), (8, 128), (2, 512)]]
    + [("resnet18", images(*shape)) for shape in [(1, 224), (3, 224), (2, 97)]],
)
def test_outputs(name, feeds):
    path, _, _ = model(name)
    assert_agrees_with_onnxruntime(pullback.load(path), path, feeds)


# In float32, rounding decides on which side of zero a few of ResNet's activations fall.
@pytest.mark.parametrize(
    ("name", "dtype", "feeds"),
    [
        ("minilm", "float32", tokens(3, 21)),
        ("resnet18", "float64", images(2, 224)),
        ("resnet18", "float32", images(2, 64)),
    ],
)
def test_gradients(name, dtype, feeds):
    path, module, places = model(name)
    module = copy.deepcopy(module).double()
    inputs = as_torch(feeds)
    if name == "minilm":
        x = inputs["inputs_embeds"] = module.encoder.embeddings.word_embeddings(
            inputs.pop("input_ids")
        )
    else:
        x = inputs["x"] = inputs["x"].double().requires_grad_()
    output = module(**inputs)
    cotangent = RNG.standard_normal(output.shape)
    want = torch.autograd.grad(output, [x, *module.parameters()], torch.from_numpy(cotangent))

    graph = pullback.load(path).astype(dtype)
    wrt = [
        graph[EMBEDDINGS if name == "minilm" else "x"],
        *(graph[key] for key, _ in places.values()),
    ]
    got = pullback.Session(graph).run(
        feeds, pullback.grad(graph.outputs[0], wrt, cotangent=cotangent)
    )
    np.testing.assert_allclose(got[0], want[0], rtol=0, atol=1e-4 * want[0].abs().max().item())
    largest = max(gradient.abs().max().item() for gradient in want[1:])
    for (key, flipped), ours, theirs in zip(places.values(), got[1:], want[1:], strict=True):
        assert np.abs((ours.T if flipped else ours) - theirs.numpy()).max() <= 1e-4 * largest, key


@pytest.mark.parametrize(
    ("name", "loss", "feeds", "labels"),
    [
        ("minilm", "mse", tokens(4, 24), RNG.standard_normal((4, 24, 384), np.float32)),
        ("resnet18", "cross_entropy", images(2, 224), RNG.integers(1000, size=2)),
    ],
)
def test_ten_steps_of_adam_and_the_tuned_file(name, loss, feeds, labels, tmp_path):
    path, module, _ = model(name)
    module = copy.deepcopy(module)
    function = torch.nn.functional.mse_loss if loss == "mse" else torch.nn.functional.cross_entropy
    optimizer = torch.optim.Adam(module.parameters(), rate := 1e-4 if name == "minilm" else 2e-6)
    want = []
    for _ in range(10):
        optimizer.zero_grad()
        value = function(module(**as_torch(feeds)), torch.from_numpy(labels))
        value.backward()
        optimizer.step()
        want.append(value.item())

    graph = pullback.load(path)
    trainer = pullback.Trainer(graph, loss, pullback.optim.Adam(rate))
    np.testing.assert_allclose([trainer.step(feeds, labels) for _ in range(10)], want, rtol=1e-3)
    assert want[-1] < 0.95 * want[0]
    graph.save(tmp_path / "tuned.onnx")
    assert_agrees_with_onnxruntime(graph, tmp_path / "tuned.onnx", feeds)
