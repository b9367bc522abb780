"""TFLite's metadata as evidence, and what training writes into the file."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from picture_tables import write_picture, write_table
from tflite_files import TfliteReader, TfliteWriter, ints, unzipped
from tflite_levels import NETWORKS, Levels, patterns
from tflite_models import (
    COLOURS,
    cnn,
    dense,
    described_cnn,
    described_tensors,
    labels_in,
    loaded,
    metadata,
    mlp,
    normal,
    unit,
    write_colours,
    written,
)
from tiny import blobs

import pullback

X, LABELS = blobs()
QUICK = {"epochs": 12, "lr": 0.03, "batch_size": 8, "threads": 1}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def output_of(graph, x):
    return pullback.Session(graph, threads=1).run({graph.inputs[0]: x}, graph.outputs)[0]


def tuned(model, data, **options):
    graph = pullback.load(written("model.tflite", model))
    result = pullback.fine_tune(graph, data, out="tuned.tflite", **QUICK | options)
    return result, Path("tuned.tflite").read_bytes()


def classes_of(path, data):
    return list(next(iter(pullback.predict(pullback.load(path), data).values())))


def test_pictures_and_classes_follow_the_metadata():
    graph = pullback.load(written("model.tflite", described_cnn()))
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3))
    want = output_of(graph, (pixels[None] / 127.5 - 1).astype("f"))[0]
    graph.export_onnx("exported.onnx")
    for path in "model.tflite", "exported.onnx":
        columns = pullback.predict(pullback.load(path), write_picture("a.png", pixels))
        got = [columns[name][0] for name in ("cat", "dog", "hen", "owl")]
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_model_that_lost_its_files_still_loads():
    data = described_cnn()
    graph = loaded(data[: data.index(b"PK\3\4")])
    assert "cat" not in str(pullback.summary(graph))


@pytest.mark.parametrize("text", ["0 a b\n1 c\n2 d\n", "a b\nc\nd"])
def test_labels_may_lie_beside_the_model(text):
    Path("labels.txt").write_text(text)
    columns = pullback.predict(pullback.load(written("model.tflite", mlp())), X)
    assert list(columns)[-3:] == ["a b", "c", "d"]


def text_model(inputs, units=None):
    writer = TfliteWriter()
    ids = writer.tensor("ids", [1, 6], "int32")
    table = writer.constant("table", normal(0, 9, 4))
    y = writer.op("GATHER", [table, ids], writer.tensor("rows", [1, 6, 4]))
    y = writer.op("MEAN", [y, writer.constant("axis", ints([1]))], writer.tensor("mean", [1, 4]))
    writer.metadata["TFLITE_METADATA"] = metadata(inputs, [{}], input_units=units)
    return writer.end_subgraph([ids], [dense(writer, "y", y, (2, 4), 1, batch=1)])


@pytest.mark.parametrize(
    ("model", "vocabulary", "ids"),
    [
        (
            text_model([{}], [unit(4, {0: [{0: "vocab.txt"}]})]),
            "[PAD]\n[UNK]\n[CLS]\n[SEP]\nthe\nfilm\n##s\n",
            [2, 4, 5, 6, 1, 3],
        ),
        (
            text_model([{4: [unit(6, {0: r"[^\w\']+", 1: [{0: "vocab.txt"}]})]}]),
            "<PAD> 8\n<START> 1\n<UNKNOWN> 2\nfilms 7\n",
            [1, 2, 7, 8, 8, 8],
        ),
    ],
    ids=["bert", "regex"],
)
def test_text_follows_the_metadata(model, vocabulary, ids):
    graph = loaded(model.to_bytes({"vocab.txt": vocabulary}))
    write_table("texts.csv", [{"text": "The films!", "label": 0}])
    feeds, _ = pullback.load_dataset("texts.csv", graph, text="text").batch([0])[:2]
    assert feeds["ids"].tolist() == [ids]


@pytest.mark.parametrize(
    ("storage", "options"),
    [("float32", {}), ("float16", {}), ("sparse float16", {}), ("float16", {"lora": 2})],
)
def test_a_table_is_learned_and_remembered(storage, options):
    rows = [
        dict(zip("abcd", x, strict=True)) | {"kind": "pqr"[y]}
        for x, y in zip(X, LABELS, strict=True)
    ]
    result, data = tuned(mlp(storage), write_table("table.csv", rows), **options)
    assert result.after["loss"] < result.before["loss"] / 2
    assert TfliteReader(data).operators() == TfliteReader(mlp(storage).to_bytes()).operators()
    assert list(TfliteReader(data).metadata()) == ["pullback.preparation"]
    np.testing.assert_array_equal(output_of(loaded(data), X), output_of(result.graph, X))
    assert np.mean(classes_of("tuned.tflite", "table.csv") == np.array([*"pqr"])[LABELS]) > 0.8


def test_a_fitted_scaling_becomes_operators():
    x = (X * [1, 100, 1e4, 0.01] + [0, 500, 0, 3]).astype("f")
    y = 2000 + 300 * X[:, 2] + 100 * X[:, 3]
    rows = [dict(zip("abcdy", (*row, value), strict=True)) for row, value in zip(x, y, strict=True)]
    table = write_table("table.csv", rows)
    result, data = tuned(mlp(outputs=1, softmax=False), table, scale="standard")
    layers = ["FULLY_CONNECTED"] * 3
    assert TfliteReader(data).operators() == ["SUB", "DIV", *layers, "MUL", "ADD"]
    graph = loaded(data)
    assert (graph.inputs[0].name, graph.outputs[0].name, len(graph.parameters)) == ("x", "y", 6)
    assert np.abs(output_of(graph, x)[:, 0] - y).mean() < y.std() / 4
    np.testing.assert_allclose(output_of(graph, x), output_of(result.graph, x), rtol=1e-5)
    assert TfliteReader(tuned(data, table)[1]).operators() == TfliteReader(data).operators()
    rows = [row | {"y": "pqr"[label]} for row, label in zip(rows, LABELS, strict=True)]
    result, data = tuned(data, write_table("kinds.csv", rows), new_head=True)
    assert TfliteReader(data).operators() == ["SUB", "DIV", *layers]
    assert result.after["accuracy"] > 0.6


@pytest.mark.parametrize(
    ("ending", "operators"),
    [
        ("dense", ["CONV_2D", "MEAN", "FULLY_CONNECTED", "SOFTMAX"]),
        ("convolution", ["CONV_2D", "MEAN", "FULLY_CONNECTED", "SOFTMAX"]),
        ("features", ["CONV_2D", "MEAN", "FULLY_CONNECTED"]),
    ],
)
def test_a_new_head_is_written_with_its_labels(ending, operators):
    result, data = tuned(described_cnn(ending), write_colours(), new_head=True)
    assert result.after["accuracy"] == 1
    assert TfliteReader(data).operators() == operators
    assert "last/kernel" not in TfliteReader(data).tensors()
    assert labels_in(data) == {"labels.txt": sorted(COLOURS)}
    assert set(unzipped(data)) == {"labels.txt", "README"}
    assert described_tensors(data, 2)[0].text(0) == "image"
    assert "red" in str(pullback.predict(loaded(data), "colours/red/0.png"))
    x = normal(0, 1, 8, 8, 3)
    result.save("tuned.onnx")
    [want] = onnxruntime.InferenceSession("tuned.onnx").run(None, {"image": x})
    np.testing.assert_allclose(output_of(loaded(data), x), want, atol=1e-5)


def test_a_new_head_for_masks_is_written():
    rng, rows = np.random.default_rng(0), []
    for i in range(8):
        mask = np.tile(np.arange(8) >= rng.integers(3, 6), (8, 1))[:, :: (-1) ** i]
        picture = np.where(mask[..., None], COLOURS["red"], COLOURS["blue"])
        files = write_picture(f"{i}.png", picture), write_picture(f"mask{i}.png", mask * 255)
        rows.append(dict(zip(["image", "mask"], files, strict=True)))
    result, data = tuned(cnn(), write_table("masks.csv", rows), new_head=True, epochs=40)
    assert result.after["accuracy"] > 0.9
    assert TfliteReader(data).operators() == ["CONV_2D", "FULLY_CONNECTED", "RESIZE_BILINEAR"]
    assert output_of(loaded(data), normal(0, 1, 8, 8, 3)).shape == (1, 8, 8, 2)


def test_a_new_head_gives_a_bare_model_labels():
    assert labels_in(tuned(cnn(), write_colours(), new_head=True)[1]) == {
        "labels.txt": sorted(COLOURS)
    }


def test_the_metadata_keeps_what_training_did_not_change():
    before = described_cnn(labels=list(COLOURS))
    _, after = tuned(before, write_colours(), epochs=1)
    assert TfliteReader(after).metadata().items() > TfliteReader(before).metadata().items()
    assert unzipped(after) == unzipped(before)


def test_the_metadata_follows_another_normalisation():
    _, data = tuned(described_cnn(labels=list(COLOURS)), write_colours(), preset="unit", epochs=1)
    options = described_tensors(data, 2)[0].tables(4)[0].table(1)
    assert (set(options.array(0, "f")), set(options.array(1, "f"))) == ({0}, {255})
    assert labels_in(data)["labels.txt"] == list(COLOURS)


@pytest.mark.parametrize(("axes", "stride"), [("xy", 3), ("xy", 5), ("xyz", 3), ("xyz", 4)])
def test_keypoints_train_a_model_that_gives_more_for_each(axes, stride):
    points = np.random.default_rng(0).uniform(1, 7, (5, 3)) * [1, 1, -1]
    columns = {f"{axis}{i}": points[i, j] for j, axis in enumerate(axes) for i in range(5)}
    picture = write_picture("a.png", np.full((8, 8, 3), 255))
    table = write_table("points.csv", [{"image": picture} | columns] * 8)
    result, data = tuned(cnn("points", 5 * stride), table, epochs=150, lr=0.01)
    assert result.after["distance"] < 0.1
    graph = loaded(data)
    given = output_of(graph, np.ones((1, 8, 8, 3), "f")).reshape(5, stride)
    np.testing.assert_allclose(given[:, : len(axes)] * 8, points[:, : len(axes)], atol=0.2)
    found = pullback.predict(graph, picture)
    np.testing.assert_allclose([found[name][0] for name in columns], [*columns.values()], atol=0.2)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_a_new_head_on_a_quantised_model_is_quantised(dtype):
    model = Levels(dtype)
    before = model.save(Path("levels.tflite"), NETWORKS["network"][1](model)).read_bytes()
    examples = patterns(model)
    examples["y"] = examples["y"] % 2
    result, data = tuned(before, examples, new_head=True, lr=0.01)
    assert result.after["accuracy"] > 0.95
    assert result.after["loss"] < 0.2
    after = TfliteReader(data)
    assert after.operators() == TfliteReader(before).operators()
    assert after.dtype("y") == dtype
    assert result.graph.outputs[0].name == "y"
    assert after.dtype("head.weight") == ("uint8" if dtype == "uint8" else "int8")
    x = model.feeds()["x0"]
    np.testing.assert_array_equal(output_of(loaded(data), x), output_of(result.graph, x))
