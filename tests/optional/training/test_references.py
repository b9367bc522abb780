"""Optimizers and losses against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import pullback

RNG = np.random.default_rng(0)
X, START = RNG.normal(size=(9, 5)), RNG.normal(size=(5, 4))
CLASSES, SOFT = RNG.integers(4, size=9), RNG.dirichlet(np.ones(4), 9)
WEIGHTS = [1, 2, 0.5, 3]


def assert_same_course(ours, make_theirs, loss, function, labels):
    weight = torch.tensor(START, requires_grad=True)
    theirs = make_theirs([weight])
    graph = pullback.Graph()
    graph.set_outputs([graph.placeholder("x", "float64", [None, 5]) @ graph.variable(START, "w")])
    trainer = pullback.Trainer(graph, loss, ours)
    for _ in range(30):
        theirs.zero_grad()
        value = function(torch.tensor(X) @ weight, torch.tensor(labels))
        value.backward()
        theirs.step()
        assert trainer.step({"x": X}, labels) == pytest.approx(value.item(), 1e-6)
    np.testing.assert_allclose(
        pullback.Session(graph).run({}, ["w"])[0], weight.detach(), atol=1e-6
    )


@pytest.mark.parametrize("decay", [{}, {"weight_decay": 0.1}])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        (name, {})
        for name in [
            "Adam",
            "AdamW",
            "AMSGrad",
            "Adamax",
            "NAdam",
            "Adagrad",
            "RMSprop",
            "Adadelta",
        ]
    ]
    + [("SGD", {}), ("SGD", {"momentum": 0.9}), ("SGD", {"momentum": 0.9, "nesterov": True})],
)
def test_optimizers(name, options, decay):
    def theirs(weights):
        if name == "AMSGrad":
            return torch.optim.Adam(weights, amsgrad=True, **decay)
        return getattr(torch.optim, name)(weights, **options, **decay)

    ours = getattr(pullback.optim, name)(**options, **decay)
    assert_same_course(ours, theirs, "mse", functional.mse_loss, SOFT)


@pytest.mark.parametrize(
    ("labels", "ignored"), [(CLASSES, {}), (CLASSES, {"ignore_index": 2}), (SOFT, {})]
)
def test_cross_entropy_with_all_its_options(labels, ignored):
    loss = pullback.Loss("cross_entropy", class_weights=WEIGHTS, label_smoothing=0.1, **ignored)
    function = torch.nn.CrossEntropyLoss(
        torch.tensor(WEIGHTS).double(), label_smoothing=0.1, **ignored
    )
    assert_same_course(
        pullback.optim.SGD(0.1), lambda w: torch.optim.SGD(w, 0.1), loss, function, labels
    )


def test_ctc():
    logits = torch.tensor(RNG.normal(size=(3, 9, 4)), requires_grad=True)
    labels = np.array([[1, 1, 2, 3], [3, 0, 0, 0], [2, 1, 0, 0]])
    scores = logits.log_softmax(-1).transpose(0, 1)
    want = functional.ctc_loss(scores, torch.tensor(labels), [9] * 3, [4, 1, 2])
    want.backward()
    graph = pullback.Graph()
    graph.set_outputs([graph.variable(logits.detach().numpy(), "z")])
    trainer = pullback.Trainer(graph, "ctc", pullback.optim.SGD(1))
    assert trainer.step({}, labels) == pytest.approx(want.item())
    np.testing.assert_allclose(graph["z"].numpy(), (logits - logits.grad).detach())
