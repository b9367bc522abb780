"""`fine_tune`, `predict` and the other tasks give what the command does, from any kind of data."""

import io
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from model_files import identity
from onnx import helper
from PIL import Image
from text_models import encoder
from tiny import blobs, call, error_of, mlp, result, save_model

import pullback

X, Y = blobs(120)
NAMES = np.array(["cat", "dog", "eel"])[Y]
TEXTS = ["good film!", 'bad, "bad" films', "cafe\ngood", "bad"] * 4
MOODS = ["up", "down"] * 8
COLOURS = ["blue"] * 3 + ["red"] * 3


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tables():
    frame = pd.DataFrame(X.astype("f8"), columns=["a", "b, c", "d", "e"])
    labelled = frame.assign(kind=NAMES)
    labelled.to_csv("data.csv", index=False)
    options = {"label": "kind", "scale": "standard", "epochs": 2}
    return mlp("m.onnx"), "data.csv", options, [labelled, dict(labelled.items())], [frame, labelled]


def arrays():
    np.savez("data.npz", x=X, y=Y)
    options = {"optimizer": "sgd", "lr": 0.1, "no_shuffle": True, "freeze": ["fc0.*"]}
    return mlp("m.onnx"), "data.npz", options, [(X, Y), {"x": X, "y": Y}, ({"x": X}, list(Y))], [X]


def text():
    frame = pd.DataFrame({"text": TEXTS, "label": MOODS})
    frame.to_csv("data.csv", index=False)
    options = {"text": "text", "new_head": True, "lora": 2, "lr": 0.05, "epochs": 3}
    return (
        encoder(),
        "data.csv",
        options,
        [frame, (TEXTS, MOODS), (TEXTS, frame[["label"]])],
        [TEXTS, frame["text"]],
    )


def pictures():
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["mean", "w"], ["y"]),
    ]
    model = save_model("m.onnx", nodes, {"x": ["n", 3, 4, 4]}, {"y": ["n", 2]}, {"w": X[:3, :2]})
    images = [Image.new("RGB", (5 + i, 6), colour) for i, colour in enumerate(COLOURS)]
    paths = [Path("data", colour, f"{i}.png") for i, colour in enumerate(COLOURS)]
    for image, path in zip(images, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
    lists = [paths, list(map(str, paths)), images, list(map(np.asarray, images))]
    options = {"mean": [0.5, 0.4, 0.3], "fit": "crop", "flip": True, "lr": 0.1, "epochs": 2}
    return model, "data", options, [(examples, COLOURS) for examples in lists], lists


def flags(options):
    for name, value in options.items():
        yield "--" + name.replace("_", "-")
        if value is not True:
            yield ",".join(map(str, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("case", [tables, arrays, text, pictures])
def test_the_library_writes_the_commands_file_and_predicts_its_columns(case, tmp_path):
    model, path, options, labelled, unlabelled = case()
    printed = result("train", model, "--data", path, *flags(options), "-o", "command.onnx")
    graph = pullback.load(model)
    untouched = pullback.Session(graph).run({}, graph.parameters)
    for data in [path, Path(path), *labelled]:
        tuned = pullback.fine_tune(graph, data, threads=1, **options)
        tuned.save("library.onnx")
        assert Path("library.onnx").read_bytes() == Path("command.onnx").read_bytes()
        for when in ("before", "after"):
            assert getattr(tuned, when)["loss"] == pytest.approx(printed[when]["loss"], rel=1e-9)
        assert len(tuned.history.epochs) == len(printed["epochs"])
    np.testing.assert_equal(pullback.Session(graph).run({}, graph.parameters), untouched)

    call("run", "command.onnx", "-i", path, "-o", "p.csv")
    expected = pd.read_csv("p.csv")
    for data in [path, *unlabelled]:
        columns = pullback.predict(tuned.graph, data, threads=1)
        assert [*columns] == [name for name in expected if name != "picture" or name in columns]
        for name, values in columns.items():
            np.testing.assert_array_equal(values, expected[name].to_numpy().astype(values.dtype))


def test_a_result_is_right_in_another_runtime_and_has_a_page():
    model, path, *_ = arrays()
    tuned = pullback.fine_tune(pullback.load(model), path, validation=(X[:30], Y[:30]))
    tuned.save("tuned.onnx")
    scores = onnxruntime.InferenceSession("tuned.onnx").run(None, {"x": X[:30]})[0]
    assert tuned.after["accuracy"] == pytest.approx(np.mean(scores.argmax(1) == Y[:30]))
    assert tuned.after["accuracy"] > tuned.before["accuracy"]
    assert "Confusion matrix" in tuned.to_html()
    assert re.search(r"accuracy +\S+% +\S+%", repr(tuned))


def test_a_worse_result_warns_and_does_not_replace_its_source(tmp_path):
    model, path, *_ = arrays()
    pullback.fine_tune(pullback.load(model), path).save(model)
    before = identity(pullback.load(model), tmp_path)
    with pytest.warns(UserWarning, match="worse than the original.*a lower `lr`"):
        tuned = pullback.fine_tune(pullback.load(model), path, lr=50, epochs=1)
    with pytest.raises(pullback.Error, match="it is kept"):
        tuned.save(model)
    assert identity(pullback.load(model), tmp_path) == before


def test_a_graph_built_in_code_is_a_model_too():
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", [None, 4])
    graph.set_outputs([graph.set_name(x @ graph.variable(np.zeros((4, 3), "f"), "w"), "y")])
    tuned = pullback.fine_tune(graph, (X, NAMES), out="tuned.onnx")
    chosen = onnxruntime.InferenceSession("tuned.onnx").run(None, {"x": X})[0].argmax(1)
    assert {*chosen} == {0, 1, 2}
    np.testing.assert_array_equal(
        pullback.predict(tuned.graph, X)["class"], np.unique(NAMES)[chosen]
    )
    assert pullback.summary(tuned.graph)["files"] == []


@pytest.mark.parametrize(
    ("task", "command"),
    [("fine_tune", "train"), ("report", "eval"), ("predict", "run"), ("differentiate", "grad")],
)
def test_each_flag_is_a_keyword(task, command):
    flags = set(re.findall(r"^  (?:-\w,)?--([\w-]+)", call(command, "--help").stdout, re.M))
    keywords = set(re.findall(r"^    (\w+): ", getattr(pullback, task).__doc__, re.M))
    of_loading = {"help", "json", "signature", "mmap", "data"}
    assert {flag.replace("-", "_") for flag in flags - of_loading} == keywords - {"verbose"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resume": True}, "`resume` needs `checkpoint`"),
        ({"batch_size": 0}, "`batch_size`: expected a number from 1 up"),
        ({"epochs": 1.5}, '`epochs`: "1.5" is not a whole number'),
        ({"optimizer": "eve"}, '`optimizer`: "eve" is not one of'),
        ({"freeze": "fc9"}, '`freeze` "fc9" matches no weight'),
        ({"label": "z"}, r"\(`label` chooses another\)"),
    ],
)
def test_errors_name_keywords_in_python_and_flags_in_the_command(options, message):
    model, path, *_ = arrays()
    with pytest.raises(pullback.Error, match=message):
        pullback.fine_tune(pullback.load(model), path, **options)
    as_flags = re.sub(r"`(\w+)`", lambda name: "--" + name[1].replace("_", "-"), message)
    status = 1 if {"freeze", "label"} & {*options} else 2
    line = error_of("train", model, "--data", path, *flags(options), "-o", "o.onnx", status=status)
    assert re.search(as_flags, line)


@pytest.mark.parametrize("options", [{"rate": 1}, {"lr": [1, 2]}, {"loss": {"y": "mse"}}])
def test_a_keyword_that_is_unknown_or_of_another_type(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        pullback.fine_tune(pullback.load(mlp("m.onnx")), (X, Y), **options)


@pytest.mark.parametrize("gap", [np.nan, None, ""])
def test_an_empty_text_shifts_no_prediction(gap):
    model, path, options, *_ = text()
    tuned = pullback.fine_tune(pullback.load(model), path, **options).graph
    got = pullback.predict(tuned, ["good", gap, "bad"])
    np.testing.assert_equal(got, pullback.predict(tuned, ["good", " ", "bad"]))
    assert {len(column) for column in got.values()} == {3}


def test_class_names_may_be_the_first_array_of_a_process():
    model, path, options, *_ = tables()
    pullback.fine_tune(pullback.load(model), path, **options).save("tuned.onnx")
    script = "import pullback; pullback.predict(pullback.load('tuned.onnx'), 'data.csv')"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_columns_may_be_listed_and_named_by_numbers():
    graph, frame = pullback.load(mlp("m.onnx")), pd.DataFrame(X[:, ::-1])
    columns = pullback.predict(graph, frame, features=[3, 2, 1, 0])
    expected = onnxruntime.InferenceSession("m.onnx").run(None, {"x": X})[0]
    np.testing.assert_allclose(np.stack([*columns.values()], 1), expected, atol=1e-6)


def test_summary_report_dot_and_derivatives_are_the_commands():
    model, path, *_ = arrays()
    mlp("fixed.onnx", batch=7)
    graph = pullback.load(model)
    assert pullback.summary(graph) == result("inspect", model)
    assert pullback.to_dot(graph) == call("inspect", model, "--dot").stdout
    found = pullback.report(graph, (X, Y), threads=1)
    assert repr(found) == call("eval", model, "--data", path).stdout
    assert found.metrics["accuracy"] == result("eval", model, "--data", path)["accuracy"]
    call("grad", model, "-i", path, "--wrt", "x", "--parameters", "-o", "g.npz")
    sliced = pullback.differentiate(pullback.load("fixed.onnx"), X, wrt="x", parameters=True)
    assert [*sliced] == [*np.load("g.npz")]
    for name, gradient in np.load("g.npz").items():
        np.testing.assert_allclose(sliced[name], gradient, atol=1e-4)


def test_a_sessions_profile_counts_the_work_of_one_run():
    steps = pullback.Session(pullback.load(mlp("m.onnx"))).profile({"x": X})
    assert sum(step["flops"] for step in steps) == 2 * len(X) * (4 * 8 + 8 * 3)
    assert {step["calls"] for step in steps} == {1}
    assert steps == sorted(steps, key=lambda step: -step["seconds"])


def test_ctrl_c_stops_a_training_that_then_resumes(monkeypatch):
    class Interrupting(io.StringIO):
        def write(self, text):
            if text.startswith("epoch 2/"):
                signal.raise_signal(signal.SIGINT)

    graph, options = pullback.load(mlp("m.onnx")), {"lr": 0.01, "epochs": 4, "threads": 1}
    monkeypatch.setattr("sys.stderr", Interrupting())
    with pytest.raises(KeyboardInterrupt):
        pullback.fine_tune(graph, (X, Y), checkpoint="state", verbose=True, **options)
    resumed = pullback.fine_tune(graph, (X, Y), checkpoint="state", resume=True, **options)
    assert resumed.history.resumed_steps > 0
    assert resumed.after == pullback.fine_tune(graph, (X, Y), **options).after
