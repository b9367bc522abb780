"""Optimizers against their papers' formulas. tests/optional/training follows PyTorch too."""

import math

import numpy as np
import pytest

import pullback
from pullback import optim

RATE = 0.05


def averages(s, g, beta1=0.9, beta2=0.999):
    s["m"] = beta1 * s["m"] + (1 - beta1) * g
    s["v"] = beta2 * s["v"] + (1 - beta2) * g * g
    return s["m"] / (1 - beta1 ** s["t"]), s["v"] / (1 - beta2 ** s["t"])


def momentum(s, g, nesterov=False):
    s["m"] = 0.8 * s["m"] + g
    return g + 0.8 * s["m"] if nesterov else s["m"]


def adam(s, g, beta1=0.9, beta2=0.999, eps=1e-8):
    m, v = averages(s, g, beta1, beta2)
    return m / (np.sqrt(v) + eps)


def amsgrad(s, g):
    m, _ = averages(s, g, beta2=0.5)
    s["u"] = np.maximum(s["u"], s["v"])
    return m / (np.sqrt(s["u"] / (1 - 0.5 ** s["t"])) + 1e-8)


def adamax(s, g):
    s["u"] = np.maximum(0.999 * s["u"], np.abs(g) + 1e-8)
    return averages(s, g)[0] / s["u"]


def nadam(s, g):
    _, v = averages(s, g)
    mu = [0.9 * (1 - 0.5 * 0.96 ** (0.004 * t)) for t in range(1, s["t"] + 2)]
    ahead = mu[-1] * s["m"] / (1 - math.prod(mu)) + (1 - mu[-2]) * g / (1 - math.prod(mu[:-1]))
    return ahead / (np.sqrt(v) + 1e-8)


def adabelief(s, g):
    m, _ = averages(s, g)
    s["u"] = 0.999 * s["u"] + 0.001 * (g - s["m"]) ** 2 + 1e-8
    return m / (np.sqrt(s["u"] / (1 - 0.999 ** s["t"])) + 1e-8)


def scaled(s, g, decay, gain, eps):
    s["v"] = decay * s["v"] + gain * g * g
    return g / (np.sqrt(s["v"]) + eps)


def adadelta(s, g):
    s["v"] = 0.9 * s["v"] + 0.1 * g * g
    step = g * np.sqrt((s["u"] + 1e-6) / (s["v"] + 1e-6))
    s["u"] = 0.9 * s["u"] + 0.1 * step * step
    return step


def clipped(g, norm):
    return g * min(1, norm / (np.linalg.norm(g) + 1e-6))


# An optimizer, what it subtracts for each unit of rate, and options for the trainer.
CASES = {
    "sgd": (optim.SGD(RATE), lambda s, g: g),
    "momentum": (optim.SGD(RATE, momentum=0.8), momentum),
    "nesterov": (optim.SGD(RATE, momentum=0.8, nesterov=True), lambda s, g: momentum(s, g, True)),
    "adam": (optim.Adam(RATE), adam),
    "betas": (optim.Adam(RATE, betas=(0.5, 0.6), eps=0.1), lambda s, g: adam(s, g, 0.5, 0.6, 0.1)),
    "l2": (optim.Adam(RATE, weight_decay=0.3), lambda s, g: adam(s, g + 0.3 * s["w"])),
    "l1": (optim.SGD(RATE, l1=0.3), lambda s, g: g + 0.3 * np.sign(s["w"])),
    "adamw": (optim.AdamW(RATE), lambda s, g: adam(s, g) + 0.01 * s["w"]),
    "decoupled": (
        optim.SGD(RATE, momentum=0.8, weight_decay=0.3, decoupled=True),
        lambda s, g: momentum(s, g) + 0.3 * s["w"],
    ),
    "amsgrad": (optim.AMSGrad(RATE, betas=(0.9, 0.5)), amsgrad),
    "adamax": (optim.Adamax(RATE), adamax),
    "nadam": (optim.NAdam(RATE), nadam),
    "adabelief": (optim.AdaBelief(RATE), adabelief),
    "adagrad": (optim.Adagrad(RATE), lambda s, g: scaled(s, g, 1, 1, 1e-10)),
    "rmsprop": (optim.RMSprop(RATE), lambda s, g: scaled(s, g, 0.99, 0.01, 1e-8)),
    "adadelta": (optim.Adadelta(RATE), adadelta),
    "clip_norm": (optim.SGD(RATE), lambda s, g: clipped(g, 2), {"clip_norm": 2}),
    "clip_value": (optim.SGD(RATE), lambda s, g: g.clip(-0.5, 0.5), {"clip_value": 0.5}),
}


def linear(start):
    """A graph whose gradient is whatever is fed."""
    graph = pullback.Graph()
    weight = graph.variable(start, "w")
    graph.set_outputs([pullback.sum(weight * graph.placeholder("g", start.dtype, start.shape))])
    return graph


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "size", "threads"), [("f8", 37, 1), ("f4", 70001, 2)])
def test_trajectory(name, dtype, size, threads):
    optimizer, change, *options = CASES[name]
    rng = np.random.default_rng(0)
    # Far enough from zero that rounding never decides a sign.
    state = {"w": (3 + rng.random(size)) * rng.choice([-1, 1], size), "m": 0, "v": 0, "u": 0}
    graph = linear(state["w"].astype(dtype))
    trainer = pullback.Trainer(graph, lambda y, _: y, optimizer, threads=threads, **dict(*options))
    for state["t"] in range(1, 7):
        gradient = (rng.uniform(0.01, 0.8, size) * rng.choice([-1, 1], size)).astype(dtype)
        trainer.step({"g": gradient})
        state["w"] = state["w"] - RATE * change(state, gradient.astype("f8"))
    [got] = pullback.Session(graph).run({}, ["w"])
    np.testing.assert_allclose(got, state["w"], rtol=1e-12 if dtype == "f8" else 2e-6)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (optim.exponential(8, 0.5), [8, 4, 2, 1, 0.5]),
        (optim.inverse(1, 1, 2), [1, 1 / 4, 1 / 9, 1 / 16, 1 / 25]),
        (optim.polynomial(9, 3, 2), [9, 4, 1, 0, 0]),
        (optim.logistic(1, math.log(3), 2), [0.9, 0.75, 0.5, 0.25, 0.1]),
        (optim.staircase(1, 2), [1, 1, 0.1, 0.1, 0.01]),
        (optim.piecewise({0: 3, 1: 2, 4: 5}), [3, 2, 2, 2, 5]),
        (optim.cyclic(1, 3, 4), [1, 2, 3, 2, 1]),
        (optim.cosine(5, 3, 1), [5, 4, 2, 1, 1]),
        (optim.Schedule(6).warm_up(3), [2, 4, 6, 6, 6]),
        (lambda step: step % 2, [0, 1, 0, 1, 0]),
    ],
)
def test_schedules(schedule, rates):
    graph = linear(np.zeros(1))
    trainer = pullback.Trainer(graph, lambda y, _: y, optim.SGD(schedule))
    losses = [trainer.step({"g": np.ones(1)}) for _ in range(6)]
    np.testing.assert_allclose(-np.diff(losses), rates, atol=1e-12)


def test_a_schedule_can_count_epochs():
    optimizer = optim.SGD(optim.exponential(4, 0.5).by_epoch())
    trainer = pullback.Trainer(linear(np.zeros(1)), lambda y, _: y, optimizer)
    history = trainer.fit([({"g": np.ones(1)},)] * 3, epochs=3)
    assert [epoch.lr for epoch in history.epochs] == [4, 2, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.Adam(-1), "learning rate must be 0 or more"),
        (lambda: optim.Adam(math.nan), "learning rate"),
        (lambda: optim.Adam(betas=(1, 0.9)), "first beta"),
        (lambda: optim.Adam(eps=0), "eps"),
        (lambda: optim.SGD(nesterov=True), "needs a momentum"),
        (lambda: optim.cosine(1, 0), "1 step or more"),
        (lambda: optim.piecewise({1: 1}), "step 0"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(pullback.Error, match=message):
        make()
