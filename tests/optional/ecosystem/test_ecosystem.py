"""Pullback inside PyTorch and SciPy, and its explanations beside PyTorch's."""

import copy

import numpy as np
import pytest
import scipy.optimize
import torch
import torchvision
from manual_samples import CURRENT, PROMISED, run_samples

import pullback


def loaded(module, example, path):
    axes = {"x": {0: "n"}}
    torch.onnx.export(module, (example,), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return pullback.load(path)


@pytest.fixture
def twins(tmp_path):
    torch.manual_seed(0)
    layers = [torch.nn.Conv1d(2, 3, 3), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(9, 2)]
    theirs = torch.nn.Sequential(*layers)
    graph = loaded(theirs, torch.zeros(1, 2, 5), tmp_path / "model.onnx").astype("float64")
    return pullback.torch.Module(graph), theirs.double()


def test_module_has_derivatives_of_two_orders(twins):
    ours, theirs = twins
    x = torch.randn(2, 2, 5, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(ours(x=x), theirs(x))
    assert torch.autograd.gradcheck(ours, [x])
    assert torch.autograd.gradgradcheck(ours, [x])
    assert len(ours.graph.inputs) == 1
    with pytest.raises(TypeError, match="takes the inputs"):
        ours(x, x)


def test_module_trains_inside_another(twins, tmp_path):
    x, head = torch.randn(8, 2, 5, dtype=torch.float64), torch.nn.Linear(2, 1).double()
    results = []
    for body in twins:
        model = torch.nn.Sequential(body, copy.deepcopy(head))
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
        for _ in range(5):
            optimizer.zero_grad()
            (model(x) - 1).square().mean().backward()
            optimizer.step()
        results.append(body(x).detach().numpy())
    np.testing.assert_allclose(*results, rtol=1e-9)
    twins[0].write_back().save(tmp_path / "tuned.onnx")
    [saved] = pullback.Session(pullback.load(tmp_path / "tuned.onnx")).run({"x": x.numpy()})
    np.testing.assert_allclose(saved, results[1], atol=1e-5)


def test_module_differentiates_the_draw_that_it_made():
    graph = pullback.Graph()
    x, generator = graph.placeholder("x", "float64", [64]), pullback.random.Generator(graph=graph)
    noise = generator.normal([64], dtype="float64")
    graph.set_outputs([noise, generator.dropout(x, 0.5) ** 3])
    module = pullback.torch.Module(graph)
    x = torch.ones(64, dtype=torch.float64, requires_grad=True)
    torch.manual_seed(0)
    results = [module(x)[1] for _ in range(2)]
    assert not torch.equal(*results)
    for y in results:
        [slope] = torch.autograd.grad(y.sum(), x, create_graph=True)
        torch.testing.assert_close(slope, 3 * y)
        torch.testing.assert_close(torch.autograd.grad(slope.sum(), x)[0], 6 * y)
    torch.manual_seed(0)
    assert torch.equal(module(x)[1], results[0])


def test_module_with_integers():
    graph = pullback.Graph()
    rows = pullback.take(
        graph.variable(np.eye(3), "table"), graph.placeholder("ids", "int64", [None])
    )
    graph.set_outputs([pullback.argmax(rows, 1), rows])
    module = pullback.torch.Module(graph)
    found, rows = module(torch.tensor([2, 2, 0]))
    rows.sum().backward()
    assert found.tolist() == [2, 2, 0]
    assert module.weights[0].grad[:, 0].tolist() == [1, 0, 2]


@pytest.mark.parametrize("method", ["L-BFGS-B", "trust-ncg"])
def test_scipy_finds_the_minimum_of_rosenbrock(method):
    graph = pullback.Graph()
    x = graph.placeholder("x", "float64", [None])
    terms = 100 * pullback.square(x[1:] - x[:-1] ** 2) + pullback.square(1 - x[:-1])
    f = pullback.ValueAndGrad(graph, terms, [x], {"x": [1.3, 0.7, 0.8, 1.9]})
    options = {"hessp": f.hessp} if method == "trust-ncg" else {}
    result = scipy.optimize.minimize(f, f.start, jac=True, method=method, tol=1e-12, **options)
    np.testing.assert_allclose(result.x, 1, atol=1e-5)


def test_gradcam_on_resnet18(tmp_path):
    torch.manual_seed(0)
    model, x = torchvision.models.resnet18().eval(), torch.randn(2, 3, 224, 224)
    graph = loaded(model, x, tmp_path / "resnet18.onnx")
    maps = []
    model.layer4.register_forward_hook(lambda _layer, _inputs, output: maps.append(output))
    scores, targets = model(x).max(1)
    [slopes] = torch.autograd.grad(scores.sum(), maps)
    expected = (slopes.mean((2, 3), keepdim=True) * maps[0]).sum(1).relu().detach().numpy()

    found = pullback.explain(graph, {"x": x.numpy()}, "gradcam")
    assert found.targets.tolist() == targets.tolist()
    assert expected.max() > 0
    np.testing.assert_allclose(found.attributions, expected, rtol=0, atol=1e-4 * expected.max())


@pytest.mark.parametrize(("manual", "page"), [(CURRENT, "pytorch"), (PROMISED, "c-api")])
def test_the_manuals_samples_that_need_pytorch(manual, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_samples(page, manual[page]) == set()
