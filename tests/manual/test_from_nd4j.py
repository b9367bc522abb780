"""Runs docs/from-nd4j.md: its names exist, and its expressions have true values and gradients."""

import colorsys
import configparser
import functools
import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest
from arrays import as_list, assert_close, check_in_graph
from paths import ROOT, SHARED

import pullback as pb

LISTED = SHARED / "nd4j" / "samediff-ops.txt"
GUIDE, NAMESPACES = (ROOT / "docs" / "from-nd4j.md").read_text().split("## The op namespaces")
REFERENCES = configparser.ConfigParser(interpolation=None, delimiters="=")
REFERENCES.read(Path(__file__).with_name("nd4j_references.ini"))


def rows_of(text):
    """What is quoted on each side of each row of the tables with two columns."""
    for cells in re.findall(r"^\| ([^|]*`[^|]*) \| ([^|]*) \|$", text, re.MULTILINE):
        yield [re.findall("`(.+?)`", cell) for cell in cells]


def expressions():
    for section in NAMESPACES.split("### ")[1:]:
        for names, ours in rows_of(section):
            namespace = section.split(":")[0]
            for group in [names] if ours else [[name] for name in names]:
                yield namespace, group, ours[0] if ours else f"{group[0]}(x)"


EXPRESSIONS = list(expressions())
rng = np.random.default_rng(0)
SHAPES = {
    "x": (3, 4), "y": (3, 4), "v": (4,), "weights": (4, 5), "bias": (5,), "images": (2, 4, 4, 6),
    "volumes": (1, 4, 2, 3, 3), "filters": (4, 4, 2, 2), "steps3": (3, 1, 6), "steps4": (3, 1, 8),
    "r3": (6, 2), "r4": (8, 2), "state": (1, 2), "cell": (1, 2),
}  # fmt: skip
ARRAYS = {name: rng.normal(size=shape) for name, shape in SHAPES.items()} | {
    "p": rng.uniform(0.1, 0.9, (3, 4)),
    "q": rng.uniform(0.1, 0.9, (3, 4)),
    "colors": rng.uniform(0.1, 0.9, (2, 3, 3)),
    "a": np.array([[4, 1.1, -0.5], [0.7, 3, 0.2], [-0.4, 0.9, 2]]),
    "boxes": np.array([[0.1, 0.12, 0.5, 0.72], [0.1, 0.15, 0.55, 0.7], [0.6, 0.6, 0.9, 0.9]]),
    "i": np.array([[-7, 0, 3, 2**30], [1, 2, 3, 4], [9, -(2**31), 5, 0]], "int32"),
    "j": np.array([[1, 0, 3, 5], [0, 2, 31, 0], [7, 1, 2, 9]], "int32"),
    "mask": np.array([[0, 1, 1, 0], [0, 0, 0, 0], [1, 1, 1, 1]], bool),
    "ids": np.array([0, 0, 2]),
    "groups": np.array([1, 0, 1]),
    "order": np.array([2, 0, 1]),
    "lengths": np.array([2, 4, 1]),
    "places": np.array([[0, 1], [2, 3], [1, 0], [2, 2]]),
}
NUMBERS = {"axis": 1, "count": 5, "shape": [4000]}
# The `x` of a function that the usual one would not suit.
SPECIAL_X = {
    **dict.fromkeys(["acos", "asin", "atanh", "log", "log1p", "sqrt", "rsqrt"], ARRAYS["p"]),
    **dict.fromkeys(["isFinite", "isInfinite", "isNaN"], np.array([0, np.inf, -np.inf, np.nan])),
    **dict.fromkeys(["relu6", "hardSigmoid"], 6 * ARRAYS["x"]),
    "acosh": 1 / ARRAYS["p"],
}

YIQ = np.array(
    [
        [0.299, 0.587, 0.114],
        [0.59590059, -0.27455667, -0.32134392],
        [0.2115, -0.52273617, 0.31119955],
    ]
)
YUV = np.array(
    [
        [0.299, 0.587, 0.114],
        [-0.14714119, -0.28886916, 0.43601035],
        [0.61497538, -0.51496512, -0.10001026],
    ]
)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def slope(function, x):
    return (function(x + 1e-6) - function(x - 1e-6)) / 2e-6


def updated(combine, x, index, values):
    x = x.copy()
    combine.at(x, index, values) if combine else x.__setitem__(index, values)
    return x


def rotated(x, count):
    doubled = x.astype("uint32").astype("uint64") * np.uint64(2**32 + 1)
    return (doubled >> (32 - count % 32).astype("uint64")).astype("int32")


def real_eigensystem(a):
    """With the largest entry of each vector positive."""
    values, vectors = np.linalg.eig(a)
    return values, vectors * np.sign(vectors[abs(vectors).argmax(0), range(len(a))])


def windows(x, *kernel):
    return np.lib.stride_tricks.sliding_window_view(x, kernel, tuple(range(2, x.ndim)))


def correlated(x, filters):
    inner = [1, *range(x.ndim, 2 * x.ndim - 2)], list(range(1, x.ndim))
    return np.moveaxis(np.tensordot(windows(x, *filters.shape[2:]), filters, inner), -1, 1)


def spread(x, filters):
    padded = np.pad(x, [(0, 0), (0, 0), *((n - 1, n - 1) for n in filters.shape[2:])])
    return correlated(padded, np.flip(filters, tuple(range(2, x.ndim))).swapaxes(0, 1))


def tents(points, length):
    """The matrix that reads a vector linearly at these points."""
    return np.maximum(0, 1 - abs(np.clip(points, 0, length - 1)[:, None] - np.arange(length)))


def each(convert, colors):
    return np.apply_along_axis(lambda color: convert(*color), -1, colors)


def gru_step(projected, recurrent, hidden):
    (update, reset, candidate), (u, r, c) = np.split(projected, 3, -1), np.split(recurrent, 3)
    update, reset = sigmoid(update + hidden @ u.T), sigmoid(reset + hidden @ r.T)
    return update * hidden + (1 - update) * np.tanh(candidate + (reset * hidden) @ c.T)


def lstm_step(projected, recurrent, hidden, cell):
    enter, leave, forget, candidate = np.split(projected + hidden @ recurrent.T, 4, -1)
    cell = sigmoid(forget) * cell + sigmoid(enter) * np.tanh(candidate)
    return sigmoid(leave) * np.tanh(cell), cell


def sru_step(x, projected, cell):
    candidate, forget, reset = np.split(projected, 3, -1)
    cell = sigmoid(forget) * cell + sigmoid(-forget) * candidate
    return sigmoid(reset) * np.tanh(cell) + sigmoid(-reset) * x, cell


def unrolled(step, inputs, *state):
    states = list(itertools.accumulate(inputs, lambda last, x: step(x, *last), initial=state))
    return list(np.stack(states[1:], 1))


def spelling(chances, labels):
    """The probability of all paths that give `labels` once repeats and blanks are dropped."""
    paths = itertools.product(range(chances.shape[1]), repeat=len(chances))
    spelt = [path for path in paths if [k for k, _ in itertools.groupby(path) if k] == labels]
    return sum(chances[range(len(chances)), path].prod() for path in spelt)


HELPERS = {"math": math, "colorsys": colorsys} | globals()


@pytest.mark.parametrize("name", sorted({name for _, ours in rows_of(GUIDE) for name in ours}))
def test_name_exists(name):
    assert callable(functools.reduce(getattr, name.split("."), pb))


@pytest.mark.skipif(not LISTED.exists(), reason="../shared/nd4j is missing")
def test_every_function_of_samediff_has_a_row():
    listed = {
        (block.split()[0], name)
        for block in LISTED.read_text().split("\n\n")
        for name in block.split()[1:]
    }
    rows = {(namespace, name) for namespace, names, _ in EXPRESSIONS for name in names}
    assert {row for row in rows if row[0] != "Others"} == listed


@pytest.mark.parametrize(
    ("namespace", "names", "expression"),
    EXPRESSIONS,
    ids=[f"{row[0]}.{row[1][0]}" for row in EXPRESSIONS],
)
def test_expression(namespace, names, expression):
    arrays = ARRAYS | {"x": SPECIAL_X.get(names[0], ARRAYS["x"])}
    used = [name for name in arrays if re.search(rf"\b{name}\b", expression)]

    def ours(*tensors):
        given = dict(zip(used, tensors, strict=True))
        return eval(expression, vars(pb) | NUMBERS | given | {"generator": pb.random.Generator(1)})

    result = ours(*(pb.array(arrays[name]) for name in used))
    reference = REFERENCES[namespace].get(names[0], expression)
    expected = eval(reference.removeprefix("~"), vars(np) | HELPERS | NUMBERS | arrays)
    if reference.startswith("~"):
        np.testing.assert_allclose([np.mean(result), np.var(result)], expected, rtol=0.1)
        return
    assert_close(result, expected, 1e-8)
    if used and isinstance(as_list(result)[0], pb.Tensor):
        check_in_graph(ours, *(arrays[name] for name in used), order=1, static=True)
