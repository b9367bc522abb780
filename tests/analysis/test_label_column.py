"""Which column holds the labels, where nothing names it."""

import numpy as np
import pandas as pd
import pytest
from tiny import mlp

import pullback

ROWS = np.arange(150)
COLUMNS = {name: np.random.default_rng(i).normal(size=150) for i, name in enumerate("abcd")} | {
    "price": 100 + ROWS * 1.5,
    "cost": 7 + ROWS * 0.5,
    "species": np.repeat(["p", "q", "r"], 50),  # Sorted, so the first rows look constant.
    "region": np.array(["n", "s", "w"])[ROWS % 3],
    "sex": np.array(["f", "m"])[ROWS % 2],
    "digit": ROWS // 50,
    "code": ROWS % 3 * 10 + 10,
    "grade": ROWS % 7,
    "flag": ROWS % 2,
    "id": ROWS,
    "name": [f"item {i}" for i in ROWS],
    "source": ["lab"] * 150,
    "year": [2024] * 150,
    "ones": [1] * 150,
    "label": [1] * 150,
    "class": ROWS % 2,
    "y": ROWS % 2,
}


def chosen(tmp_path, columns, outputs, last=None):
    pd.DataFrame({name: COLUMNS[name] for name in columns.split()}).to_csv(
        tmp_path / "t.csv", index=False
    )
    graph = pullback.load(mlp(tmp_path / "m.onnx", (4, outputs), last=last))
    [note] = [n for n in pullback.load_dataset(tmp_path / "t.csv", graph).notes if "labels: " in n]
    return " ".join(note.split('"')[1::2])


@pytest.mark.parametrize(
    ("columns", "outputs", "last", "labels"),
    [
        ("a b c d species", 3, None, "species"),
        ("species a b c d", 3, None, "species"),
        ("species a b c flag", 3, None, "species"),
        ("id name a b c d species source", 3, None, "species"),
        ("digit a b c d", 3, None, "digit"),
        ("digit a b c d", 3, "ArgMax", "digit"),
        ("a code b c d", 3, None, "code"),
        ("a b c flag digit", 3, None, "digit"),
        ("a b c d price", 1, None, "price"),
        ("a b c d price id", 1, None, "price"),
        ("a b c d price source", 1, None, "price"),
        ("a b c price year", 1, None, "price"),
        ("sex a b c d price", 1, None, "price"),
        ("a b c d sex", 1, None, "sex"),
        ("sex a b c d", 1, "Sigmoid", "sex"),
        ("id a b c d flag", 2, None, "flag"),
        ("id a b c d price cost", 2, None, "price cost"),
        ("a b c d flag ones", 2, "Sigmoid", "flag ones"),
        ("a label b c digit", 3, None, "label"),
    ],
)
def test_the_column_that_fits_the_model(columns, outputs, last, labels, tmp_path):
    assert chosen(tmp_path, columns, outputs, last) == labels


@pytest.mark.parametrize(
    ("columns", "outputs", "message"),
    [
        ("a b c sex price", 1, 'any of "sex", "price"'),
        ("a b c d region species", 3, 'any of "region", "species"'),
        ("a b flag c grade", 2, 'any of "flag", "grade"'),
        ("a b c d price sex", 1, 'any of "price", "sex"'),
        ("id name a b c d", 3, "none of the columns"),
        ("a b c class y", 2, 'any of "class", "y"'),
        ("a b c d source", 3, '"source" is empty or the same in every row'),
        ("a b c d ones", 1, '"ones" is empty or the same in every row'),
    ],
)
def test_a_doubt_is_an_error_that_names_the_option(columns, outputs, message, tmp_path):
    with pytest.raises(pullback.Error, match=f"t.csv: .*{message}.*`label`"):
        chosen(tmp_path, columns, outputs)


@pytest.mark.parametrize("columns", ["a b c d price flag", "a b c d price cost sex"])
def test_features_too_many_do_not_become_targets(columns, tmp_path):
    with pytest.raises(pullback.Error, match='"price".* does not fit the input'):
        chosen(tmp_path, columns, 2)


def test_a_column_that_is_constant_beyond_the_rows_that_were_surveyed(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c\n" + "1.25,2.5,7\n3.75,4.5,7\n" * 150_000)
    with pytest.raises(pullback.Error, match='"c" is empty or the same in every row'):
        pullback.load_dataset(tmp_path / "t.csv", pullback.load(mlp(tmp_path / "m.onnx", (2, 1))))
