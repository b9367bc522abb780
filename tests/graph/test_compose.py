"""Models as parts: calling one inside another graph, and cutting one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from paths import EXPORTED
from pullback._core import _internal

import pullback

WEIGHT, X = np.random.default_rng(0).normal(size=(2, 3, 3))


@pytest.fixture
def model():
    graph = pullback.Graph()
    x = graph.placeholder("x", "float64", [None, 3])
    hidden = graph.set_name(pullback.tanh(x @ graph.constant(WEIGHT, "w")), "hidden")
    graph.set_outputs([graph.set_name(hidden * graph.placeholder("gain", "float64", []), "y")])
    return graph


def test_call_on_data_runs_at_once(model):
    assert_allclose(model(X, 2), 2 * np.tanh(X @ WEIGHT))
    assert_allclose(model({"x": X}, outputs=["hidden"]), np.tanh(X @ WEIGHT))


def test_calls_share_one_copy_of_the_weights(model):
    graph = pullback.Graph()
    x = graph.placeholder("x", "float64", None)
    with pullback.name_scope("block"):
        once = model(x, 2)
    twice = pullback.while_loop(lambda i, _: i < 1, lambda i, y: (i + 1, model(y, 1)), [0, once])[1]
    graph.set_outputs([twice])
    assert graph.parameters == [graph["block/w"]]
    assert_allclose(graph(X), np.tanh(2 * np.tanh(X @ WEIGHT) @ WEIGHT))
    pullback.check_gradients(twice, [x, graph["block/w"]], {x: X}, order=2)
    pullback.set_value(graph["block/w"], np.zeros((3, 3)))
    assert not graph(X).numpy().any()
    assert_allclose(model["w"].numpy(), WEIGHT)


def test_models_with_the_same_names_stay_apart(model):
    other = model.clone()
    pullback.set_value(other["w"], -WEIGHT)
    graph = pullback.Graph()
    x = graph.placeholder("x", "float64", [3, 3])
    graph.set_outputs([model(x, 1) - other(x, 1)])
    assert_allclose(graph(X), 2 * np.tanh(X @ WEIGHT))


def test_bad_call(model):
    graph = pullback.Graph()
    with pytest.raises(pullback.Error, match=r'"x" is f64\[\?,3\], but was given f32\[2,3\]'):
        model(graph.placeholder("a", "float32", [2, 3]), 1)
    with pytest.raises(pullback.Error, match='no feed was given for "gain"'):
        model(graph.placeholder("b", "float64", [2, 3]))


def test_cut(model):
    front, back = model.cut(outputs=["hidden"]), model.cut(inputs=["hidden"])
    assert [[value.name for value in part.inputs] for part in (front, back)] == [
        ["x"],
        ["hidden", "gain"],
    ]
    assert "w" not in back
    assert_allclose(back(front(X), 3), model(X, 3))


@pytest.mark.parametrize("path", sorted(EXPORTED.glob("*_batch1.onnx")), ids=lambda path: path.stem)
def test_vmap_frees_a_baked_batch(path):
    model = pullback.load(path).astype("float64")
    recorded = np.load(EXPORTED / f"{path.name.split('.')[0]}.npz")
    batches = [recorded[f"input/{value.name}"] for value in model.inputs]
    graph = pullback.Graph()
    inputs = [
        graph.placeholder(value.name, value.dtype, [None, *value.shape]) for value in model.inputs
    ]
    y = pullback.vmap(lambda *example: model(*example, outputs=model.outputs[:1]), *inputs)
    graph.set_outputs([y])
    weights = graph.parameters
    feeds = {value: batch[:, None] for value, batch in zip(inputs, batches, strict=True)}
    fetches = [y, *pullback.grad(y * y, weights)]
    outputs, *gradients = pullback.Session(graph, threads=1).run(feeds, fetches)
    assert "while" not in _internal.resolved_ops(fetches) - _internal.resolved_ops(model.outputs)

    one = model.outputs[0]
    fetches = [one, *pullback.grad(one * one, [model[weight.name] for weight in weights])]
    session = pullback.Session(model, threads=1)
    examples = [
        session.run(dict(zip(model.inputs, example, strict=True)), fetches)
        for example in zip(*feeds.values(), strict=True)
    ]
    expected, *parts = (np.stack(column) for column in zip(*examples, strict=True))
    assert_allclose(outputs, expected, atol=1e-10)
    for gradient, part in zip(gradients, parts, strict=True):
        assert_allclose(gradient, part.sum(0), atol=1e-9)
