"""Metrics against scikit-learn, on the cases where a definition has to choose."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import pullback

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
P, YES = RNG.random((40, 3)), RNG.integers(2, size=(40, 3))


def with_column(array, value):
    return np.c_[array[:, :-1], np.full(len(array), value)]


def assert_metrics(got, want):
    for name, value in want.items():
        assert_allclose(got[name], value, rtol=1e-12, atol=1e-15, err_msg=name)


def counting(labels, choices, average):
    values = metrics.precision_recall_fscore_support(labels, choices, average=average)
    want = dict(zip(["precision", "recall", "f1"], values, strict=False))
    return want | {"accuracy": metrics.accuracy_score(labels, choices)}


def areas(labels, p):
    return {
        "roc_auc": metrics.roc_auc_score(labels, p),
        "pr_auc": metrics.average_precision_score(labels, p),
    }


QUESTIONS = {
    "ordinary": (P, YES),
    "unused label": (with_column(P, 0.1), with_column(YES, 0)),
    "never true": (P, with_column(YES, 0)),
    "always true": (P, with_column(YES, 1)),
    "never predicted": (with_column(P, 0.1), YES),
    "on the threshold": (np.round(P * 2) / 2, YES),
    "closer than float32": (1 - P * 1e-10, YES),
    "nothing at all": (P * 0, YES * 0),
    "two examples": (P[:2], YES[:2]),
}


@pytest.mark.parametrize(("p", "labels"), QUESTIONS.values(), ids=QUESTIONS)
def test_several_labels(p, labels):
    want = counting(labels, p > 0.5, "macro") | areas(labels, p)
    want["hamming_loss"] = metrics.hamming_loss(labels, p > 0.5)
    assert_metrics(pullback.measure_classes(p, labels), want)


@pytest.mark.parametrize(("p", "labels"), QUESTIONS.values(), ids=QUESTIONS)
def test_two_classes(p, labels):
    p, labels = p[:, -1], labels[:, -1]
    want = counting(labels, p > 0.5, "binary") | areas(labels, p)
    want["mcc"] = metrics.matthews_corrcoef(labels, p > 0.5)
    assert_metrics(pullback.measure_classes(p, labels), want)
    assert_metrics(pullback.measure_classes(np.c_[1 - p, p], labels), want)


def test_a_mask_counts_each_pixel():
    got = pullback.measure_classes(P.reshape(4, 1, 10, 3), YES.reshape(4, 1, 10, 3))
    assert_metrics(got, {"accuracy": metrics.accuracy_score(YES.ravel(), P.ravel() > 0.5)})


SCORES, CLASSES = RNG.dirichlet(np.ones(5), 60), np.arange(60) % 5
CHOICES = {
    "unused class": (with_column(SCORES, 0), CLASSES % 4),
    "never true": (SCORES, CLASSES % 4),
    "never predicted": (with_column(SCORES, 0), CLASSES),
    "one class": (np.eye(5)[CLASSES * 0], CLASSES * 0),
    "ties": (np.round(SCORES * 3) / 3, np.minimum(CLASSES, 3)),
    "one example": (SCORES[:1], CLASSES[:1]),
}


@pytest.mark.parametrize(("p", "labels"), CHOICES.values(), ids=CHOICES)
def test_many_classes(p, labels):
    want = counting(labels, p.argmax(1), "macro")
    want["mcc"] = metrics.matthews_corrcoef(labels, p.argmax(1))
    want["top_2_accuracy"] = metrics.top_k_accuracy_score(labels, p, k=2, labels=range(5))
    got = pullback.measure_classes(p, labels, top_k=2)
    assert_metrics(got, want)
    for index in np.union1d(labels, p.argmax(1)):
        own = {name: values[index] for name, values in got.details.items()}
        assert_metrics(own, areas(labels == index, p[:, index]))


VALUES = RNG.normal(size=(40, 3))
TARGETS = {
    "constant target": (P, with_column(VALUES, 2)),
    "constant and met": (with_column(P, 2), with_column(VALUES, 2)),
    "only a constant": (P[:, 0], np.full(40, 2.0)),
    "constant prediction": (P * 0, VALUES),
    "one example": (P[:1], VALUES[:1]),
    "integers": (YES, YES[::-1]),
    "overflow": (with_column(P, 1e200), VALUES),
}


@pytest.mark.parametrize(("predictions", "labels"), TARGETS.values(), ids=TARGETS)
def test_values(predictions, labels):
    got = pullback.measure_values(predictions, labels)
    for name, metric in [
        ("mse", metrics.mean_squared_error),
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ]:
        assert_metrics(got, {name: metric(labels, predictions)})
        assert_metrics(got.details, {name: metric(labels, predictions, multioutput="raw_values")})


def test_a_label_of_nan_is_refused():
    with pytest.raises(pullback.Error, match="a label is NaN"):
        pullback.measure_values(P, with_column(VALUES, np.nan))


@pytest.mark.parametrize("digits", [2, 15])
def test_areas_of_more_scores_than_stay_in_memory(digits):
    rng = np.random.default_rng(1)
    scores = rng.random((100_000, 3)).round(digits)
    labels = (rng.random(scores.shape) < scores).astype(int)
    found = pullback.measure_classes(scores, labels)
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, scores), 1e-12)
    assert found["pr_auc"] == pytest.approx(metrics.average_precision_score(labels, scores), 1e-12)
