"""The loss functions against NumPy, in graphs of unknown shape, and against finite differences."""

import itertools
from functools import partial

import numpy as np
import pytest
from arrays import assert_close, check_in_graph

import pullback as pb
from pullback import losses

RNG = np.random.default_rng(0)
REALS, OTHERS = RNG.normal(size=(2, 3, 4)) * 2
SHARES, LABELS = RNG.uniform(0.1, 0.9, size=(2, 3, 4))
CLASSES = np.array([3, 0, 1])
WEIGHTS = np.array([[2.0], [0.0], [0.5]])


def log_softmax(x):
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def binary(p, y, weight=1):
    return -weight * y * np.log(p) - (1 - y) * np.log(1 - p)


def over_pairs(p, y):
    pairs = itertools.combinations(range(p.shape[-1]), 2)
    return np.mean([((p[:, i] - p[:, j]) - (y[:, i] - y[:, j])) ** 2 for i, j in pairs], 0)


CASES = {
    "absolute_difference": (losses.absolute_difference, lambda p, y: abs(p - y), REALS, OTHERS),
    "squared_error": (losses.squared_error, lambda p, y: (p - y) ** 2, REALS, OTHERS),
    "huber": (
        partial(losses.huber, delta=1.5),
        lambda p, y: np.where(abs(p - y) < 1.5, (p - y) ** 2 / 2, 1.5 * abs(p - y) - 1.125),
        REALS,
        OTHERS,
    ),
    "pairwise_squared_error": (losses.pairwise_squared_error, over_pairs, REALS, OTHERS),
    "cosine_distance": (
        partial(losses.cosine_distance, axis=0),
        lambda p, y: 1 - (p * y).sum(0),
        REALS,
        OTHERS,
    ),
    "l2": (losses.l2, lambda x: (x * x).sum() / 2, REALS),
    "hinge": (losses.hinge, lambda p, y: np.maximum(0, 1 - (2 * y - 1) * p), REALS, LABELS),
    "log_loss": (losses.log_loss, binary, SHARES, LABELS),
    "log_loss_epsilon": (
        partial(losses.log_loss, epsilon=0.1),
        lambda p, y: -y * np.log(p + 0.1) - (1 - y) * np.log(1.1 - p),
        SHARES,
        LABELS,
    ),
    "log_poisson": (
        losses.log_poisson,
        lambda r, k: -np.log(np.exp(r * k - np.exp(r))),
        SHARES,
        LABELS,
    ),
    "sigmoid_cross_entropy": (
        partial(losses.sigmoid_cross_entropy, smoothing=0.2, positive_weight=3),
        lambda x, y: binary(1 / (1 + np.exp(-x)), 0.8 * y + 0.1, 3),
        REALS,
        LABELS,
    ),
    "softmax_cross_entropy": (
        partial(losses.softmax_cross_entropy, smoothing=0.2),
        lambda x, y: -((0.8 * y + 0.05) * log_softmax(x)).sum(-1),
        REALS,
        LABELS,
    ),
    "sparse_softmax_cross_entropy": (
        losses.sparse_softmax_cross_entropy,
        lambda x, y: -log_softmax(x)[range(3), y],
        REALS,
        CLASSES,
    ),
    "weighted": (losses.weighted, lambda x, w: (x * w).sum() / 12, REALS, WEIGHTS + 1),
    "weighted_by_weight": (
        partial(losses.weighted, reduction="mean_by_weight"),
        lambda x, w: (x * w).sum() / 10,
        REALS,
        WEIGHTS,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradients(name):
    ours, reference, *operands = CASES[name]
    assert_close(ours(*operands), reference(*operands))
    check_in_graph(ours, *operands)


def test_reductions():
    assert_close(losses.weighted(REALS, WEIGHTS, "none"), REALS * WEIGHTS)
    assert_close(losses.weighted(REALS, WEIGHTS, "sum"), (REALS * WEIGHTS).sum())
    assert_close(losses.weighted(REALS, WEIGHTS), (REALS * WEIGHTS).sum() / 8)
    assert_close(losses.weighted(REALS, 0), 0)


def test_certainty_costs_nothing():
    certain = np.array([1.0, 0.0])
    assert_close(losses.log_loss(certain, certain), [0, 0] * np.ones(2))
    assert_close(losses.softmax_cross_entropy(np.array([0, -np.inf]), certain), 0)
    assert_close(losses.sigmoid_cross_entropy(np.array([800.0, -800]), certain), np.zeros(2))


def over_all_paths(scores, labels, blank):
    total = 0.0
    for path in itertools.product(range(scores.shape[1]), repeat=len(scores)):
        if [symbol for symbol, _ in itertools.groupby(path) if symbol != blank] == labels:
            total += np.exp(scores[range(len(path)), list(path)].sum())
    return -np.log(total)


@pytest.mark.parametrize("blank", [0, 3])
def test_ctc(blank):
    scores = log_softmax(RNG.normal(size=(4, 5, 4)))
    labels = np.array([[1, 1, 2], [2, 1, -1], [0, 0, 0], [2, 9, 9]])
    steps, lengths = np.array([5, 3, 4, 1]), np.array([3, 2, 0, 1])
    expected = [
        over_all_paths(scores[b, : steps[b]], list(labels[b, : lengths[b]]), blank)
        for b in range(4)
    ]
    ctc = partial(losses.ctc, blank=blank)
    assert_close(ctc(scores, labels, steps, lengths), np.array(expected))
    check_in_graph(ctc, scores, labels, steps, lengths, order=1)


def test_ctc_without_a_path_or_with_bad_labels():
    scores = log_softmax(RNG.normal(size=(1, 2, 3)))
    assert np.asarray(losses.ctc(scores, [[1, 1]], [2], [2])) == np.inf
    for labels, steps, message in ([0, 1], 2, "blank"), ([1, 3], 2, "range"), ([1, 2], 3, "steps"):
        with pytest.raises(pb.Error, match=message):
            losses.ctc(scores, [labels], [steps], [2])
