"""From a table's columns to a model's inputs, and on to the columns of its predictions."""

import csv
import io
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import TensorProto, helper
from tiny import blobs, call, error_of, mlp, result, save_model

import pullback

X, Y = blobs(60)
FRAME = pd.DataFrame(X.astype("f8"), columns=[*"abcd"])
NAMES = np.array(["+", "-", "007"])


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tuned(labels=NAMES[Y], outputs=3, **options):
    FRAME.assign(kind=labels).to_csv("train.csv", index=False)
    graph = pullback.load(mlp("m.onnx", (4, outputs)))
    pullback.fine_tune(graph, "train.csv", lr=0.05, epochs=5, out="tuned.onnx", **options)
    return pullback.load("tuned.onnx")


def scores(path="tuned.onnx", **feeds):
    return onnxruntime.InferenceSession(path).run(None, feeds or {"x": X})[0]


def run(*arguments, **options):
    rows = [*csv.reader(io.StringIO(call("run", *arguments, **options).stdout))]
    return {name: list(cells) for name, *cells in zip(*rows, strict=True)}


def test_other_columns_are_carried_as_they_are_written():
    graph = tuned()
    ids = ["007", "1e3", "", "+49 (30) 12", "-", "@me", "1,50", ' a "b" ', "31/01/2024", "e\u0301"]
    frame = FRAME[:10].assign(**{"id": ids, "+": "taken"})[["id", *"dcba", "+"]]
    frame.to_csv("new.csv", quoting=csv.QUOTE_NONNUMERIC)
    for columns in (run("tuned.onnx", "-i", "new.csv"), pullback.predict(graph, "new.csv")):
        assert [*columns] == ["kind", "+", "-", "007", "Unnamed: 0", "id", "+.1"]
        assert [*columns["kind"]] == NAMES[scores().argmax(1)[:10]].tolist()
        assert [*columns["id"]] == ids
    assert result("run", "tuned.onnx", "-i", "new.csv")["columns"]["id"] == ids
    columns = pullback.predict(graph, frame.assign(count=np.arange(10) + 2**60))
    assert (columns["id"].tolist(), columns["count"].tolist()) == (ids, [*np.arange(10) + 2**60])


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        ("=1+1", "'=1+1"),
        ("+SUM (A1)", "'+SUM (A1)"),
        ("-2+cmd|' /C calc'!A0", "'-2+cmd|' /C calc'!A0"),
        ("a;=B1", "a;'=B1"),
        ("<=50K", "<=50K"),
    ],
)
def test_only_what_a_spreadsheet_would_run_gets_an_apostrophe(cell, written):
    FRAME[:1].assign(note=cell).to_csv("new.csv", index=False)
    assert run(mlp("m.onnx"), "-i", "new.csv")["note"] == [written]
    assert pullback.predict(pullback.load("m.onnx"), "new.csv")["note"].tolist() == [cell]


def test_a_model_that_remembers_nothing_passes_over_ids_text_and_labels():
    FRAME.assign(ID=Y + 100, note="x", label=Y)[["ID", *"ab", "note", *"cd", "label"]].to_csv(
        "new.csv", index=False
    )
    columns = pullback.predict(pullback.load(mlp("m.onnx")), "new.csv")
    assert [*columns][3:] == ["ID", "note", "label"]
    np.testing.assert_allclose(np.stack([*columns.values()][:3], 1), scores("m.onnx"), atol=1e-5)


@pytest.mark.parametrize("names", [("no", "yes"), (0, 1), ("False", "True"), ("00", "01")])
@pytest.mark.parametrize("outputs", [1, 2])
def test_a_binary_model_predicts_its_class(names, outputs):
    graph = tuned(np.array(names)[Y % 2], outputs)
    want = np.array(names)[scores().argmax(1) if outputs == 2 else (scores()[:, 0] > 0) * 1]
    assert run("tuned.onnx", "-i", "train.csv")["kind"] == want.astype(str).tolist()
    assert pullback.predict(graph, FRAME)["kind"].tolist() == want.tolist()
    assert pullback.report(graph, "train.csv").metrics["accuracy"] == pytest.approx(
        np.mean(want == np.array(names)[Y % 2])
    )


@pytest.mark.parametrize("command", ["run", "grad"])
def test_columns_match_by_name_from_a_file_or_a_pipe(command):
    tuned(scale="standard")
    FRAME.to_csv("same.csv", index=False)
    other = FRAME[[*"dcba"]].rename(columns=str.upper).to_csv(index=False, sep=";")
    Path("other.csv").write_text(other)
    want = call(command, "tuned.onnx", "-i", "same.csv").stdout
    assert call(command, "tuned.onnx", "-i", "other.csv").stdout == want
    assert call(command, "tuned.onnx", "-i", "/dev/stdin", input=other).stdout == want
    FRAME.to_csv("bare.csv", index=False, header=False)
    assert call(command, "tuned.onnx", "-i", "bare.csv").stdout == want


def test_training_from_a_pipe():
    FRAME.assign(kind=NAMES[Y]).to_csv("t.csv", index=False)
    train = ["train", mlp("m.onnx"), "--scale", "standard", "--lr", 0.01, "--epochs", 1]
    call(*train, "--data", "t.csv", "-o", "a.onnx")
    call(*train, "--data", "/dev/stdin", "-o", "b.onnx", input=Path("t.csv").read_text())
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()


def test_renamed_columns_are_refused_until_they_are_named():
    graph = tuned(scale="standard")
    FRAME.assign(extra=1).rename(columns="{} (cm)".format).to_csv("new.csv", index=False)
    for options in ([], ["--drop", "extra (cm)"]):
        line = error_of("run", "tuned.onnx", "-i", "new.csv", *options)
        assert 'trained on the columns "a", "b", "c", "d"' in line
        assert "--features" in line
    named = pullback.predict(graph, "new.csv", features=[f"{name} (cm)" for name in "abcd"])
    np.testing.assert_array_equal(named["007"], pullback.predict(graph, FRAME)["007"])


def test_another_column_never_stands_in_for_the_labels():
    graph = tuned(X[:, 0] * 2, 1)
    with pytest.raises(pullback.Error, match='no column holds labels, .*"kind".*`label`'):
        pullback.report(graph, FRAME.assign(weight=X[:, 1]))


def test_the_encoding_is_that_of_the_table_and_the_classes():
    FRAME.assign(имя="пёс").to_csv("new.csv", index=False, encoding="cp1251")
    Path("classes.txt").write_text("\n".join(["кот", "пёс", "уж"]), encoding="cp1251")
    arguments = [mlp("m.onnx"), "-i", "new.csv", "--classes", "classes.txt"]
    assert "--encoding" in error_of("run", *arguments)
    columns = run(*arguments, "--encoding", "cp1251")
    assert [*columns] == ["class", "кот", "пёс", "уж", "имя"]


def pipeline():
    """An input for each column, named and typed as skl2onnx does it."""
    nodes = [
        helper.make_node("Cast", ["rooms"], ["count"], to=TensorProto.FLOAT),
        helper.make_node(
            "OneHotEncoder",
            ["zip"],
            ["hot"],
            domain="ai.onnx.ml",
            cats_strings=["007", "7", "", "Köln"],
        ),
        helper.make_node("Flatten", ["hot"], ["flat"]),
        helper.make_node("Concat", ["area__m2_", "count", "flat"], ["all"], axis=1),
        helper.make_node("MatMul", ["all", "w"], ["variable"]),
    ]
    inputs = {"area__m2_": ["n", 1], "rooms": (TensorProto.INT64, ["n", 1])}
    inputs["zip"] = (TensorProto.STRING, ["n", 1])
    model = onnx.load(save_model("p.onnx", nodes, inputs, {"variable": ["n", 1]}, {"w": X[:6, :1]}))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, "p.onnx")
    zips = np.array(["007", "7", ""], object)[Y]
    frame = pd.DataFrame({"zip": zips, "price": X[:, 1], "Rooms": Y % 2, "area (m2)": X[:, 0]})
    return frame, {"area__m2_": X[:, :1], "rooms": Y[:, None] % 2, "zip": zips[:, None]}


def test_a_model_with_an_input_for_each_column():
    frame, feeds = pipeline()
    frame.to_csv("t.csv", index=False)
    graph = pullback.load("p.onnx")
    want = scores("p.onnx", **feeds)[:, 0]
    for data in ("t.csv", frame, dict(frame.rename(columns={"Rooms": "rooms"}).items())):
        np.testing.assert_allclose(pullback.predict(graph, data)["variable"], want, atol=1e-5)
    after = pullback.fine_tune(graph, "t.csv", lr=0.1, epochs=5, validation=0, out="tuned.onnx")
    assert after.before["loss"] == pytest.approx(np.mean((want - X[:, 1]) ** 2), rel=1e-4)
    assert after.after["loss"] < after.before["loss"]
    got = np.float32(run("tuned.onnx", "-i", "t.csv")["price"])
    np.testing.assert_allclose(got, scores(**feeds)[:, 0], atol=1e-5)
    with pytest.raises(pullback.Error, match='no column is named after the model\'s input "zip"'):
        pullback.predict(graph, frame.rename(columns={"zip": "code"}))


def test_categories_match_in_any_case_and_an_unknown_one_is_noted():
    frame, feeds = pipeline()
    frame.loc[:2, "zip"] = ["KÖLN", "Ko\u0308ln", "Bonn"]
    frame.to_csv("t.csv", index=False)
    feeds["zip"] = np.r_[[["Köln"], ["Köln"], ["Bonn"]], feeds["zip"][3:]]
    got = pullback.predict(pullback.load("p.onnx"), "t.csv")["variable"]
    np.testing.assert_allclose(got, scores("p.onnx", **feeds)[:, 0], atol=1e-5)
    assert 'line 4, column "zip": "Bonn" is none of' in call("run", "p.onnx", "-i", "t.csv").stderr


def test_a_footer_in_a_column_of_the_models_categories_gets_no_prediction():
    pipeline()
    Path("t.csv").write_text("zip,rooms,area (m2)\n7,1,2\nBonn,1,3\nköln,,\nTotal,,\n")
    got = pullback.predict(pullback.load("p.onnx"), "t.csv", missing="mean")["variable"]
    assert np.isnan(got).tolist() == [False, False, False, True]


@pytest.mark.parametrize("shape", [["n"], ["n", 1]])
@pytest.mark.parametrize("options", [{}, {"text": "review"}, {"features": "review"}])
def test_one_input_of_strings(shape, options):
    kind = (TensorProto.STRING, shape)
    save_model("s.onnx", [helper.make_node("Identity", ["x"], ["y"])], {"x": kind}, {"y": kind}, {})
    Path("t.csv").write_text('id,review,stars\n1,"good, fun",5\n2,007,1\n3,bad,2\n')
    columns = pullback.predict(pullback.load("s.onnx"), "t.csv", **options)
    assert columns["y"].tolist() == ["good, fun", "007", "bad"]
