import numpy as np
from cases import Case, between, bools, integers, op, positives, reals

import pullback as pb


def reduction(name, x, axis, keepdims=False, **options):
    ours, theirs = getattr(pb, name), getattr(np, name)
    return Case(
        name,
        lambda x: ours(x, axis, keepdims=keepdims),
        lambda x: theirs(x, axis, keepdims=keepdims),
        x,
        **options,
    )


def recurrence(a, b):
    states = np.zeros_like(a)
    for i in range(1, a.shape[1]):
        states[:, i] = a[:, i - 1] * states[:, i - 1] + b[:, i - 1]
    return states


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardize(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def batch_norm(x, *per_channel):
    scale, bias, mean, variance = (vector[:, None, None] for vector in per_channel)
    return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias


WITH_ZEROS = np.array([[0.5, 0, 2, -1], [0, 1.5, 0, 3], [1, 2, -0.5, 0.25]])

CASES = [
    *(
        reduction(name, between(0.5, 1.6, 2, 3, 4), *how)
        for name in ("sum", "prod", "max", "min", "mean")
        for how in ((None,), ((0, -1), True), (1,))
    ),
    reduction("prod", WITH_ZEROS, 1),
    reduction("sum", reals(0, 3), 0, order=0),
    reduction("max", bools(3, 4), 0),
    *(reduction(name, integers(-5, 5, 3, 4), -1) for name in ("sum", "prod", "max", "min")),
    *(
        reduction(name, integers(0, 3, 4, 6), axis)
        for name in ("argmax", "argmin")
        for axis in (0, -1)
    ),
    Case(
        "sum_to_shape",
        lambda x: pb.sum_to_shape(x, [3, 1]),
        lambda x: x.sum((0, 2))[:, None],
        reals(2, 3, 4),
    ),
    Case("exclusive_cumsum", lambda x: pb.cumsum(x, 1), lambda x: x.cumsum(1), reals(2, 4, 3)),
    Case(
        "exclusive_cumsum",
        lambda x: pb.cumsum(x, 0, reverse=True),
        lambda x: x[::-1].cumsum(0)[::-1],
        reals(4, 3),
    ),
    Case("exclusive_cumprod", lambda x: pb.cumprod(x, -1), lambda x: x.cumprod(-1), WITH_ZEROS),
    Case(
        "recurrence", op("recurrence", axis=1, reverse=False), recurrence, reals(2, 4), reals(2, 4)
    ),
    Case("argsort", pb.argsort, lambda x: np.argsort(x, kind="stable"), integers(0, 4, 3, 9)),
    Case("sort", lambda x: pb.sort(x, 0, descending=True), lambda x: -np.sort(-x, 0), reals(4, 3)),
    Case("", lambda x: pb.var(x, 1), lambda x: x.var(1), reals(3, 4)),
    Case("", lambda x: pb.logsumexp(x, 0), lambda x: np.log(np.exp(x).sum(0)), reals(3, 4)),
    Case(
        "softmax", pb.softmax, lambda x: softmax(x, -1), reals(3, 19), backward="softmax_backward"
    ),
    Case("softmax", lambda x: pb.softmax(x, 1), lambda x: softmax(x, 1), reals(2, 3, 4)),
    Case("log_softmax", pb.log_softmax, lambda x: np.log(softmax(x, -1)), reals(3, 19)),
    Case(
        "log_softmax", lambda x: pb.log_softmax(x, 0), lambda x: np.log(softmax(x, 0)), reals(3, 4)
    ),
    Case(
        "standardize",
        pb.layer_norm,
        lambda x, scale, bias: standardize(x) * scale + bias,
        reals(2, 3, 11),
        reals(11),
        reals(11),
        backward="standardize_backward",
    ),
    Case(
        "idle_dropout",
        op("idle_dropout", rate=0.5, kind=0, shared_axes=[]),
        lambda x: x,
        reals(2, 3),
    ),
    Case(
        "batch_norm",
        pb.batch_norm,
        batch_norm,
        reals(2, 3, 2, 2),
        reals(3),
        reals(3),
        reals(3),
        positives(3),
    ),
]

ELSEWHERE = dict.fromkeys(
    ["training_norm", "training_norm_backward", "batch_statistics", "update_statistics"],
    "train/test_training_mode.py::test_norms_agree_with_numpy",
) | dict.fromkeys(
    ["norm_layer", "norm_layer_backward", "scale_gradients"],
    "backends/gpu/test_norm.py::test_a_norm_takes_in_its_neighbours",
)
