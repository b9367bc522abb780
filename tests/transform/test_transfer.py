"""New heads and LoRA, on text and pictures, and the report."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from paths import EXPORTED
from PIL import Image
from text_models import WORDS, encoder
from tiny import blobs, call, error_of, mlp, result, save_model, weights_in, weights_of

import pullback

X, Y = blobs(90)


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(graph, feeds, fetch=None):
    return pullback.Session(graph, threads=1).run(feeds, fetch and [fetch])[0]


def random_head(graph):
    rng = np.random.default_rng(0)
    for name in ["head.weight", "head.bias"]:
        pullback.set_value(graph[name], rng.normal(size=graph[name].shape).astype("f"))
    weights = weights_of(graph)
    return lambda features: features @ weights["head.weight"] + weights["head.bias"]


@pytest.mark.parametrize("last", [None, "Softmax", "ArgMax"])
def test_a_dense_classifier_is_replaced(last):
    graph = pullback.load(mlp("m.onnx", last=last))
    new = pullback.with_new_head(graph, 5)
    want = random_head(new)(run(graph, {"x": X}, "h1"))
    if last:
        want = np.exp(want) / np.exp(want).sum(1, keepdims=True)
    assert list(weights_of(new)) == ["fc0.weight", "fc0.bias", "head.weight", "head.bias"]
    new.save("new.onnx")
    [got] = onnxruntime.InferenceSession("new.onnx").run(None, {"x": X})
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("pooled", [False, True])
def test_a_convolution_classifier_is_replaced(pooled):
    nodes = [
        helper.make_node("Tanh", ["x"], ["h"]),
        helper.make_node("Conv", ["h", "w", "b"], ["scores"]),
        helper.make_node("GlobalAveragePool" if pooled else "Identity", ["scores"], ["y"]),
    ]
    weights = {"w": np.ones((7, 4, 1, 1), "f"), "b": np.ones(7, "f")}
    save_model("m.onnx", nodes, {"x": ["n", 4, 3, 5]}, {"y": None}, weights)
    new = pullback.with_new_head(pullback.load("m.onnx"), 2)
    x = X.reshape(6, 4, 3, 5)
    want = random_head(new)(np.tanh(x).transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(run(new, {"x": x}), want.mean((2, 3)) if pooled else want, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["torch_resnet.script8", "keras_mobilenet_v2.tf2onnx13", "torch_lstm.script9"]
)
def test_exported_models_get_a_head_that_others_can_run(name):
    recording = np.load(EXPORTED / (name.split(".")[0] + ".npz"))
    new = pullback.with_new_head(pullback.load(EXPORTED / f"{name}.onnx"), 11)
    random_head(new)
    new.save("new.onnx")
    feeds = {x.name: recording[f"input/{x.name}"].astype(x.dtype) for x in new.inputs}
    [got] = onnxruntime.InferenceSession("new.onnx").run(None, feeds)
    assert got.shape[-1] == 11
    np.testing.assert_allclose(got, run(new, feeds), atol=1e-4)


@pytest.mark.parametrize("pool", [None, "cls"])
def test_text_is_tokenised_and_pooled(pool):
    graph = pullback.load(encoder())
    Path("t.csv").write_text("text,y\nGood FILMS!,1\nCafé goodx,0\nbad bad bad bad bad,0\n")
    data = pullback.load_dataset("t.csv", graph, text="text", max_tokens=6)
    feeds, _ = data.batch([0, 1, 2])
    assert feeds["input_ids"].tolist() == [
        [2, 4, 6, 7, 8, 3],
        [2, 9, 1, 3, 0, 0],
        [2, 5, 5, 5, 5, 3],
    ]
    assert "1 of 3 rows are cut to 6 tokens" in " ".join(data.notes)
    states, mask = run(graph, feeds), feeds["attention_mask"][..., None]
    features = states[:, 0] if pool else (states * mask).sum(1) / [[6], [4], [6]]
    new = pullback.with_new_head(graph, 2, pool=pool)
    want = random_head(new)(features)
    np.testing.assert_allclose(run(new, feeds), want, atol=1e-5)


@pytest.mark.parametrize("cached", [False, True])
def test_the_tokeniser_of_a_hub_lies_above_the_model(cached):
    Path("snapshot/onnx").mkdir(parents=True)
    for name, place in [(encoder(), "onnx/model.onnx"), ("tokenizer.json", "tokenizer.json")]:
        if cached:
            Path("snapshot", place).symlink_to(Path(name).absolute())
        else:
            Path(name).rename(Path("snapshot", place))
    Path("t.csv").write_text("text,y\ngood,1\n")
    data = pullback.load_dataset("t.csv", pullback.load("snapshot/onnx/model.onnx"), text="text")
    assert data.batch([0])[0]["input_ids"][0, :3].tolist() == [2, 4, 3]


def test_a_tokeniser_that_is_refused_is_named():
    graph = pullback.load(encoder())
    Path("other.json").write_text(json.dumps({"model": {"type": "Chars"}}))
    Path("t.csv").write_text("text,y\ngood,1\n")
    with pytest.raises(pullback.Error, match="^other.json: its model Chars is not supported"):
        pullback.load_dataset("t.csv", graph, text="text", tokenizer="other.json")


def test_lora_changes_each_weight_by_a_matrix_of_its_rank():
    graph = pullback.load(mlp("m.onnx", (4, 8, 8, 3)))
    lora = pullback.Lora(graph, 3)
    assert [p.name for p in lora.parameters] == [
        f"fc{i}.weight.lora_{side}" for i in "01" for side in "ab"
    ]
    np.testing.assert_allclose(run(lora.graph, {"x": X}), run(graph, {"x": X}), atol=1e-6)
    parameters = [*lora.parameters, "fc2.bias"]
    trainer = pullback.Trainer(
        lora.graph, "cross_entropy", pullback.optim.Adam(0.05), parameters=parameters
    )
    trainer.fit(({"x": X}, Y), epochs=5)
    lora.merge()
    lora.merge()
    graph.save("tuned.onnx")
    [got] = onnxruntime.InferenceSession("tuned.onnx").run(None, {"x": X})
    np.testing.assert_allclose(got, run(lora.graph, {"x": X}), atol=1e-5)
    assert onnx.load("tuned.onnx").graph.node == onnx.load("m.onnx").graph.node
    change = {name: w - weights_in("m.onnx")[name] for name, w in weights_in("tuned.onnx").items()}
    assert [name for name in change if change[name].any()] == [
        "fc0.weight",
        "fc1.weight",
        "fc2.bias",
    ]
    assert np.linalg.matrix_rank(change["fc1.weight"], 1e-5) == 3


def test_the_command_tunes_an_encoder_on_a_table_of_text():
    lines = [
        f"{'film ' * (i % 5)}{word}!,{word} one\n" for i in range(30) for word in ["good", "bad"]
    ]
    Path("t.csv").write_text("review,verdict\n" + "".join(lines))
    arguments = [
        "train",
        encoder(),
        "--data",
        "t.csv",
        "--text",
        "review",
        "--new-head",
        "--lora",
        2,
    ]
    assert "what is written is ONNX" in error_of(*arguments, "-o", "tuned.pb")
    report = result(*arguments, "--lr", 0.05, "-o", "tuned.onnx")
    assert report["parameter_count"] == 2 * 6 * 2 + 6 * 2 + 2
    Path("tokenizer.json").unlink()
    assert b"tokenizer.json" not in Path("tuned.onnx").read_bytes()
    assert Path("tuned.onnx").read_bytes().count(b"cafe") == 1
    assert result("inspect", "tuned.onnx")["preparation"]["tokenizer"] == {"tokens": len(WORDS)}
    Path("new.csv").write_text("review\nBAD film!\ngood!\n")
    rows = call("run", "tuned.onnx", "-i", "new.csv").stdout.splitlines()
    assert [row.split(",")[0] for row in rows] == ["verdict", "bad one", "good one"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_command_tunes_a_classifier_on_pictures_and_reports():
    names = ["<img src=x onerror=alert(1)>", "<script>&amp;"]
    rng = np.random.default_rng(0)
    for i in range(40):
        Path("data", names[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(99, size=(9, 9), dtype="u1") + 150 * (i % 2)).save(
            f"data/{names[i % 2]}/{i}.png"
        )
    options = [
        "--new-head",
        "--flip",
        "--random-crop",
        "--range",
        "-1,1",
        "--lr",
        0.1,
        "--train",
        "head.*",
    ]
    call(
        "train",
        mlp("m.onnx", (16, 8, 3)),
        "--data",
        "data",
        "--size",
        4,
        *options,
        "--epochs",
        9,
        "--report",
        "t.html",
        "-o",
        "tuned.onnx",
    )
    found = result("eval", "tuned.onnx", "--data", "data", "--report", "e.html")
    assert (found["names"], found["confusion"]) == (names, [[20, 0], [0, 20]])
    for page in map(Page, ["t.html", "e.html"]):
        assert {*names, "Confusion matrix", "The worst examples"} <= set(page.texts)
        assert "script" not in page.tags
        assert [source[:15] for source in page.sources] == ["data:image/png;"] * 12
    assert "polyline" in Page("t.html").tags
