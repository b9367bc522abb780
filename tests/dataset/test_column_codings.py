"""Columns that are not plain numbers: categories, gaps, answers and lists."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import TensorProto, helper
from sklearn.preprocessing import OneHotEncoder
from tiny import COMMAND, mlp, save_model

import pullback
from pullback import load_dataset

RNG = np.random.default_rng(0)
COUNT = 120
FRAME = pd.DataFrame(
    {
        "port": RNG.choice(["South", "Queenstown", "cherbourg"], COUNT),
        "age": RNG.integers(1, 80, COUNT) / 2,
        "deck": RNG.choice([10, 2, 1], COUNT),
        "fare": RNG.integers(5, 500, COUNT) * 1.0,
    }
)
FRAME["label"] = np.where(FRAME.port == "South", "lost", "saved")
FEATURES = FRAME.drop(columns="label")
GAPS = FRAME.assign(age=FRAME.age.mask(FRAME.index % 7 == 3))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(width, outputs=2):
    return pullback.load(mlp("m.onnx", (width, 8, outputs)))


def fed(table, graph, **options):
    """What the input gets from a CSV file, and the data set."""
    with open("t.csv", "w") as file:
        file.write(table if isinstance(table, str) else table.to_csv(index=False))
    data = load_dataset("t.csv", graph, **options)
    return data.batch(range(len(data)))[0]["x"], data


def tuned(width, table, **options):
    result = pullback.fine_tune(model(width), table, epochs=2, lr=0.05, **options)
    result.save("tuned.onnx")
    return pullback.load("tuned.onnx")


def command(line):
    done = subprocess.run([COMMAND, *line.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_order_of_pandas_and_of_scikit_learn():
    table = FRAME.assign(port=FRAME.port.mask(FRAME.index == 5))
    features = table.drop(columns="label")
    x, _ = fed(table, model(8), one_hot="deck,port")
    np.testing.assert_array_equal(x, pd.get_dummies(features, columns=["deck", "port"]).astype("f"))
    # Here the input's width shows that a missing value has a feature.
    x, _ = fed(table, model(8), one_hot="port,deck", features="port,deck,age")
    encoded = OneHotEncoder(sparse_output=False).fit_transform(table[["port", "deck"]])
    np.testing.assert_array_equal(x, np.column_stack([encoded, table.age]))


def test_text_that_looks_like_numbers_is_sorted_as_text():
    table = pd.DataFrame({"zip": ["9", "10", "010", "NA"], "label": [0, 1, 0, 1]})
    table.to_parquet("t.parquet")
    x = load_dataset("t.parquet", model(4), one_hot="zip").batch(range(4))[0]["x"]
    np.testing.assert_array_equal(x, pd.get_dummies(table.zip).astype("f"))


def test_spellings_and_listed_values():
    text = "c,label\nNew York,0\n new  york ,1\nNew York,0\nNA,1\nOslo,0\n"
    assert fed(text, model(2), one_hot="c")[0].tolist() == [[1, 0]] * 3 + [[0, 1]]
    x, _ = fed(text, model(4), one_hot="c=Oslo,NA,Rome,New York")
    assert x.argmax(1).tolist() == [3, 3, 3, 1, 0]
    assert fed("c,label\n1,0\n1.0,1\n2,0\n", model(2), one_hot="c")[0].argmax(1).tolist() == [
        0,
        0,
        1,
    ]


def test_a_row_of_totals_is_no_category():
    text = "c,n,label\na,1,0\nb,2,1\na,,1\nb,4,1\nTotal,7,\n"
    x, _ = fed(text, model(3), one_hot="c", missing="drop")
    assert x.tolist() == [[1, 1, 0], [2, 0, 1], [4, 0, 1]]


def test_the_model_remembers_and_another_runtime_can_feed_it():
    graph = tuned(8, GAPS, one_hot="port,deck", missing="mean", scale="standard")
    later = GAPS[GAPS.port != "Queenstown"][:20].iloc[:, ::-1]
    found = pullback.predict(graph, later.assign(port=later.port.str.upper()))
    metadata = {entry.key: entry.value for entry in onnx.load("tuned.onnx").metadata_props}
    (entry,) = json.loads(metadata["pullback.preparation"])["features"]
    means = dict(zip(entry["columns"], entry["means"], strict=True))
    assert means["age"] == pytest.approx(GAPS.age.mean())
    x = pd.get_dummies(later, columns=["port", "deck"]).reindex(columns=[*means], fill_value=0)
    session = onnxruntime.InferenceSession("tuned.onnx")
    expected = session.run(None, {"x": x.fillna(means).to_numpy("f")})[0]
    np.testing.assert_allclose(found["saved"], expected[:, 1], rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(pullback.predict(graph, x)["saved"], found["saved"])
    scaling = json.loads(metadata["pullback.folded_scaling"])["inputs"]["x"]
    assert (scaling["offsets"][2:], scaling["scales"][2:]) == ([0] * 6, [1] * 6)
    again = pullback.fine_tune(graph, later, epochs=1, lr=1e-3).graph
    assert pullback.summary(again)["preparation"] == pullback.summary(graph)["preparation"]


def test_a_value_that_training_never_saw():
    graph = tuned(6, FRAME, one_hot="port")
    with pytest.warns(UserWarning, match='row 0: column "port": "Cork" is none of .* 1 more'):
        found = pullback.predict(graph, FEATURES[:2].assign(port="Cork"))
    x = np.float32([[*FEATURES.iloc[0, 1:], 0, 0, 0]])
    assert found["saved"][0] == pytest.approx(pullback.predict(graph, x)["saved"][0], rel=1e-5)


def test_explanations_and_gradients_name_the_features():
    graph = tuned(6, FRAME, one_hot="port")
    names = ["age", "deck", "fare", "port_Queenstown", "port_South", "port_cherbourg"]
    x = pd.get_dummies(FEATURES)[:3].to_numpy("f")
    found = pullback.explain(graph, FEATURES[:3])
    assert found.features == names
    np.testing.assert_array_equal(
        found.attributions, pullback.explain(graph, {"x": x}).attributions
    )
    gradient = pullback.differentiate(graph, FEATURES[:3])["x"]
    np.testing.assert_array_equal(gradient, pullback.differentiate(graph, x)["x"])
    FEATURES[:3].to_csv("t.csv", encoding="utf-16")
    command("grad tuned.onnx -i t.csv --encoding utf-16 -o g.csv")
    assert list(pd.read_csv("g.csv")) == names
    np.testing.assert_array_equal(pd.read_csv("g.csv").astype("f"), gradient)
    listed = json.loads(command("explain tuned.onnx -i t.csv --encoding utf-16 --json").stdout)
    assert sorted(feature["feature"] for feature in listed["features"]) == names


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "null", "None", "?", "-", "#N/A", "\\N"])
def test_spellings_of_a_missing_number(gap):
    text = f"a,b,label\n1,{gap},0\n2,3,1\n9,9,\n4,6,0\n"
    assert fed(text, model(2), missing="mean")[0].tolist() == [[1, 4.5], [2, 3], [4, 6]]
    assert fed(text, model(2), missing="drop")[0].tolist() == [[2, 3], [4, 6]]
    with pytest.raises(pullback.Error, match='t.csv:2: column "b": .*`missing`'):
        fed(text, model(2))


def test_a_missing_class():
    _, data = fed("a,label\n1,None\n2,NA\n3,Apnea\n4,?\n5,\n", model(1), missing="mean")
    assert (len(data), data.classes) == (2, ["Apnea", "None"])
    assert len(fed("a,label\n1,EU\n2,NA\n", model(1), missing="drop", classes=["EU", "NA"])[1]) == 2


def test_dropped_rows_keep_their_place_in_predictions():
    graph = tuned(6, GAPS, one_hot="port", missing="drop")
    later = GAPS[:12].assign(id=range(12))
    found = pd.DataFrame(pullback.predict(graph, later))
    assert found.id.tolist() == list(range(12))
    assert found.saved.isna().tolist() == (found.label == "").tolist() == later.age.isna().tolist()
    np.testing.assert_allclose(
        found.saved.dropna(), pullback.predict(graph, later.dropna())["saved"], 1e-5
    )
    assert np.isfinite(pullback.predict(graph, later, missing="mean")["saved"]).all()
    with pytest.raises(pullback.Error, match="row 3: the row lacks a value"):
        pullback.differentiate(graph, later)
    with open("t.csv", "w") as file:
        file.write("port,age,deck,fare\nSouth,1,2,3\n,,,\n,,,\nSouth,1,2,3\n,,,\n")
    assert np.isnan(pullback.predict(graph, "t.csv")["saved"]).tolist() == [
        False,
        True,
        True,
        False,
    ]


def test_a_model_that_fills_gaps_itself():
    imputer = helper.make_node(
        "Imputer",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        imputed_value_floats=[7.0, 8.0],
        replaced_value_float=np.nan,
    )
    stored = onnx.load(save_model("m.onnx", [imputer], {"x": ["n", 2]}, {"y": ["n", 2]}, {}))
    stored.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(stored, "m.onnx")
    table = pd.DataFrame({"a": [1, None], "b": [None, 2]})
    found = pullback.predict(pullback.load("m.onnx"), table)
    assert [column.tolist() for column in found.values()] == [[1, 7], [8, 2]]
    stored.graph.node[0].attribute[1].f = -1
    onnx.save(stored, "m.onnx")
    with pytest.raises(pullback.Error, match="is not a number"):
        pullback.predict(pullback.load("m.onnx"), table)


def test_columns_that_say_yes_or_no():
    text = (
        "name,a,b,c,churn\nAl,Yes,n,TRUE,Yes\nBo,no,Y,false,no\nCy,YES,N,True,y\nDi,No,y,False,NO\n"
    )
    x, data = fed(text, model(3))
    assert x.tolist() == [[1, 0, 1], [0, 1, 0]] * 2
    assert (data.classes, data.batch(range(4))[1].tolist()) == (["no", "yes"], [1, 0, 1, 0])
    graph = tuned(3, "t.csv")
    assert fed("a,b,c,churn\n1,false,yes,N\n", graph)[0].tolist() == [[1, 0, 1]]
    with pytest.raises(pullback.Error, match='t.csv:2: column "a": "2" is neither yes nor no'):
        fed("a,b,c,churn\n2,n,yes,no\n", graph)


def test_the_column_that_names_the_classes_is_the_label():
    text = "species,mass,year\n" + "b,1,2007\na,2,2008\nb,3,2008\n" * 3
    _, data = fed(text, model(1), features="mass", classes=["b", "a"])
    assert data.batch(range(3))[1].tolist() == [0, 1, 0]


def test_lists_of_numbers():
    vectors = RNG.normal(size=(COUNT, 3)).astype("f")
    table = FRAME[["age"]].assign(v=list(vectors), label=list(vectors[:, :2]))
    table.to_parquet("t.parquet")
    feeds, labels = load_dataset("t.parquet", model(4)).batch(range(COUNT))
    np.testing.assert_array_equal(feeds["x"], np.column_stack([FRAME.age, vectors]))
    np.testing.assert_array_equal(labels.astype("f"), vectors[:, :2])
    graph = tuned(4, table, scale="standard")
    assert pullback.explain(graph, table[["v", "age"]][:1]).features == [
        "age",
        "v[0]",
        "v[1]",
        "v[2]",
    ]
    with pytest.raises(pullback.Error, match=r'row 1: column "v": \[1,2\] is not a list .* \[3\]'):
        pullback.predict(graph, [{"age": 1, "v": [1, 2, 3]}, {"age": 1, "v": [1, 2]}])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (FRAME, {}, 't.csv:2: column "port": .* is not a number; `one_hot`'),
        (FRAME, {"one_hot": "port,deck"}, 'takes 6 numbers, but the columns give 8: 3 from "port"'),
        (FRAME, {"one_hot": "label", "labels": "label"}, '"label" feeds no input'),
        (FRAME, {"one_hot": "port=a,a"}, "twice"),
        (FRAME, {"one_hot": "port", "missing": "median"}, '"mean" or "drop"'),
        (FRAME.assign(label=""), {"one_hot": "port"}, "t.csv:2: .* empty; `missing` drops rows"),
        (FRAME.assign(age=None), {"one_hot": "port", "missing": "mean"}, '"age" has no numbers'),
        (FRAME.assign(age=None), {"one_hot": "port", "missing": "drop"}, "every row lacks a value"),
        (FRAME.assign(age=np.inf), {"one_hot": "port", "missing": "mean"}, '"inf" is not a number'),
    ],
)
def test_errors(table, options, message):
    with pytest.raises(pullback.Error, match=message):
        fed(table, model(6), **options)


def test_unused_arrays_are_no_obstacle():
    odd = {"names": np.array([{}, None]), "when": np.zeros(5, "M8[s]"), "z": np.ones(1, complex)}
    np.savez("d.npz", x=np.ones((3, 4), "f"), y=[0, 1, 0], fields=np.zeros(2, "f,i"), **odd)
    graph = model(4)
    assert len(load_dataset("d.npz", graph)) == len(pullback.predict(graph, "d.npz")["y[0]"]) == 3
    with pytest.raises(pullback.Error, match="^d.npz: names.npy: it holds pickled objects"):
        load_dataset("d.npz", graph, labels="names")


def test_one_text_or_one_picture():
    node = helper.make_node("Identity", ["x"], ["y"])
    text = (TensorProto.STRING, ["n"])
    graph = pullback.load(save_model("m.onnx", [node], {"x": text}, {"y": text}, {}))
    with pytest.raises(pullback.Error, match="A fine film: .* put it in a list"):
        pullback.predict(graph, "A fine film")
    node = helper.make_node("Flatten", ["x"], ["y"])
    graph = pullback.load(save_model("m.onnx", [node], {"x": ["n", 3, 2, 2]}, {"y": ["n", 12]}, {}))
    picture = RNG.integers(0, 255, (4, 4, 3), np.uint8)
    assert pullback.predict(graph, picture)["y[0]"] == pullback.predict(graph, [picture])["y[0]"]


@pytest.mark.parametrize("marker", ["\u2013", "\u2014", "#DIV/0!", "#VALUE!", "#NUM!"])
def test_a_spreadsheets_dashes_and_errors_are_missing_numbers(marker):
    x, _ = fed(f"a,b,label\n1,2,0\n{marker},3,1\n5,4,0\n", model(2), missing="mean")
    assert x.tolist() == [[1, 2], [3, 3], [5, 4]]


def test_a_models_yes_and_no_match_other_spellings():
    nodes = [
        helper.make_node(
            "OneHotEncoder", ["member"], ["y"], domain="ai.onnx.ml", cats_strings=["No", "Yes"]
        )
    ]
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info("member", TensorProto.STRING, ["n"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 2])],
    )
    versions = [helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, opset_imports=versions), "m.onnx")
    table = pd.DataFrame({"member": ["TRUE", "n", "1", "false", "maybe"]})
    found = pullback.predict(pullback.load("m.onnx"), table)
    assert np.column_stack(list(found.values())).tolist() == [[0, 1], [1, 0]] * 2 + [[0, 0]]


def test_x_and_y_may_be_capitals():
    x = np.arange(6, dtype="f").reshape(3, 2)
    np.savez("a.npz", X=x, Y=[0, 1, 0], feature_names=["a", "b"])
    feeds, labels = load_dataset("a.npz", model(2)).batch(range(3))
    assert (feeds["x"].tolist(), labels.tolist()) == (x.tolist(), [0, 1, 0])
    command("run m.onnx -i a.npz -o y.npy")
    assert np.load("y.npy").shape == (3, 2)


def test_a_row_without_any_feature_is_no_example():
    text = "id,a,b,label\n1,1,2,0\n2,,4,1\n3,3,6,0\n4,NA,,1\n,,,\nSource: the office,,,\n"
    x, _ = fed(text, model(2), missing="mean", drop="id")
    assert x.tolist() == [[1, 2], [2, 4], [3, 6]]
    graph = tuned(2, "t.csv", missing="mean", drop="id")
    found = pullback.predict(graph, "t.csv")
    assert np.isnan(found["1"]).tolist() == [False] * 3 + [True] * 3
    assert found["id"][-1] == "Source: the office"


def test_a_footer_in_a_column_of_categories_gets_no_prediction():
    rows = "c,n,label\n" + "a,1,0\nb,2,1\n" * 4
    fed(rows, model(3), one_hot="c", missing="mean")
    tuned(3, "t.csv", one_hot="c", missing="mean")
    with open("later.csv", "w") as file:
        file.write("c,n\na,\nz,2\nSource: the office,\n")
    found = pullback.predict(pullback.load("tuned.onnx"), "later.csv")
    assert np.isnan(found["1"]).tolist() == [False, False, True]
    said = command("run tuned.onnx -i later.csv").stderr
    assert '"z" is none of' in said and "more rows" not in said


def test_an_unknown_category_alone_is_still_an_example():
    fed("c,label\n" + "a,0\nb,1\n" * 4, model(2), one_hot="c")
    graph = tuned(2, "t.csv", one_hot="c")
    with pytest.warns(UserWarning, match='"z" is none of'):
        assert np.isfinite(pullback.predict(graph, {"c": ["a", "z"]})["1"]).all()


def test_t_and_f_are_answers_only_among_themselves():
    x, _ = fed("a,b,label\nt,2,0\nf,3,1\nT,4,0\n", model(2))
    assert x[:, 0].tolist() == [1, 0, 1]
    _, data = fed("a,label\n" + "1,N\n" * 200 + "2,F\n", model(1))
    assert data.classes == ["F", "N"]
