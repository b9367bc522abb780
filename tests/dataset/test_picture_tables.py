"""A column that names pictures, with classes or numbers as labels."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from onnx_models import run_onnxruntime
from picture_tables import classifier, node, write_picture, write_table
from tiny import call, error_of, result, save_model

import pullback

COLORS = {"green": (0, 200, 0), "red": (200, 0, 0)}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def colors(count=8):
    rows = []
    for i in range(count):
        name = list(COLORS)[i % 2]
        file = f"{name}/{i}.{['png', 'webp', 'tiff', 'gif'][i // 2 % 4]}"
        write_picture(f"d/{file}", np.full((10 + i, 20, 3), COLORS[name]))
        rows.append(
            {"id": 100 + i, "file": file.replace("/", "\\" if i % 3 else "/"), "kind": name}
        )
    return write_table("d/t.csv", rows)


def test_classes_from_training_to_predictions():
    flags = "--image file --new-head --epochs 20 --lr 0.05 --flip --report r.html -o t.onnx"
    call("train", classifier(5), "--data", colors(), *flags.split())
    assert Path("r.html").read_text().count("<img") == 8
    assert result("eval", "t.onnx", "--data", "d/t.csv")["accuracy"] == 1
    got = pullback.predict(pullback.load("t.onnx"), "d/t.csv")
    table = pd.read_csv("d/t.csv")
    assert list(got) == ["kind", "green", "red", "file", "id"]
    assert [list(got[name]) for name in ("kind", "file")] == [list(table.kind), list(table.file)]
    assert "d/red/1.png,red," in call("run", "t.onnx", "-i", "d/red/1.png").stdout


def test_a_frame_and_a_column_that_is_found():
    frame = pd.read_csv(colors())
    frame["file"] = "d/" + frame.file
    tuned = pullback.fine_tune(pullback.load(classifier(2)), frame, epochs=20, lr=0.05, threads=1)
    assert tuned.after["accuracy"] == 1


def test_numbers_from_a_picture_and_other_columns():
    nodes = [
        node("ReduceMean", ["picture"], ["m"], axes=[2, 3], keepdims=0),
        node("Concat", ["m", "facts"], ["f"], axis=1),
        node("MatMul", ["f", "w"], ["y"]),
    ]
    inputs = {"facts": ["n", 2], "picture": ["n", 3, 4, 4]}
    save_model("m.onnx", nodes, inputs, {"y": ["n", 1]}, {"w": np.zeros((5, 1), "f")})
    rng = np.random.default_rng(0)
    rgb, facts = rng.integers(256, size=(30, 3)), rng.normal(size=(30, 2)).round(2)
    prices = rgb[:, 0] / 255 + facts[:, 1]
    rows = [
        {"a": a, "photo": write_picture(f"{i}.png", np.full((5, 7, 3), rgb[i])), "b": b, "price": y}
        for i, ((a, b), y) in enumerate(zip(facts, prices, strict=True))
    ]
    flags = "--image photo --label price --preset unit --epochs 150 --lr 0.05 -o t.onnx"
    call("train", "m.onnx", "--data", write_table("t.csv", rows), *flags.split())
    pictures = np.float32(np.broadcast_to(rgb[..., None, None] / 255, (30, 3, 4, 4)))
    [want] = run_onnxruntime("t.onnx", {"picture": pictures, "facts": np.float32(facts)})
    np.testing.assert_allclose(want[:, 0], prices, atol=0.02)
    got = pullback.predict(pullback.load("t.onnx"), "t.csv")["price"]
    np.testing.assert_allclose(got, want[:, 0], atol=1e-5)


def test_every_faulty_file_is_listed_with_its_line():
    table = colors()
    Path("d/green/0.png").unlink()
    Path("d/red/3.webp").write_bytes(Path("d/red/3.webp").read_bytes()[:40])
    with open(table, "a") as file:
        file.write("108,,red\n")
    flags = "--image file -o t.onnx"
    error = call("train", classifier(2), "--data", table, *flags.split(), status=1).stderr
    assert re.findall(r"d/t.csv:(\d+): (\S+)", error) == [
        ("2", "d/green/0.png:"),
        ("5", "d/red/3.webp:"),
        ("10", "the"),
    ]
    assert not Path("t.onnx").exists()


def test_a_checkpoint_knows_the_files():
    flags = ["--data", colors(), "--image", "file", "--lr", 0.01, "--flip", "--random-crop"]
    call("train", classifier(2), *flags, "--epochs", 4, "-o", "whole.onnx")
    flags += ["--checkpoint", "c", "--resume", "-o", "parts.onnx"]
    for epochs in 2, 4:
        call("train", "m.onnx", *flags, "--epochs", epochs)
    assert Path("parts.onnx").read_bytes() == Path("whole.onnx").read_bytes()
    shutil.copy("d/red/1.png", "d/green/0.png")
    assert "data" in error_of("train", "m.onnx", *flags, "--epochs", 5)


def test_an_open_size_is_rounded_until_the_model_runs():
    nodes = [
        node("MaxPool", ["x"], ["p"], kernel_shape=[8, 8], strides=[8, 8]),
        node("Resize", ["p", "", "scales"], ["r"]),
        node("Add", ["x", "r"], ["y"]),
    ]
    shape = ["n", 3, "h", "w"]
    save_model("m.onnx", nodes, {"x": shape}, {"y": shape}, {"scales": np.float32([1, 1, 8, 8])})
    write_picture("a.png", np.zeros((30, 70, 3)))
    data = pullback.load_dataset("a.png", pullback.load("m.onnx"), labelled=False)
    assert data.batch([0])[0]["x"].shape == (1, 3, 32, 64)


def test_the_option_needs_a_table():
    colors()
    Path("d/t.csv").unlink()
    assert "is for tables" in error_of("eval", classifier(2), "--data", "d", "--image", "file")


@pytest.mark.parametrize("flags", [[], ["--scale", "standard"]])
def test_values_far_from_the_models_own_are_scaled(flags):
    frame = pd.read_csv(colors())
    prices = np.where(frame.kind == "red", 9000, 5000)
    frame[["file"]].assign(price=prices).to_csv("d/t.csv", index=False)
    flags = [*flags, "--epochs", "60", "--lr", "0.02", "-o", "t.onnx"]
    call("train", classifier(1), "--data", "d/t.csv", *flags)
    got = pullback.predict(pullback.load("t.onnx"), "d/t.csv")["price"]
    np.testing.assert_allclose(got, prices, rtol=0.05)
    again = "--data d/t.csv --epochs 1 --lr 1e-9 -o u.onnx"
    call("train", "t.onnx", *again.split())
    np.testing.assert_allclose(
        pullback.predict(pullback.load("u.onnx"), "d/t.csv")["price"], got, 1e-4
    )


def test_lists_that_may_be_points_are_not_left_behind_by_a_flip():
    frame = pd.read_csv(colors())[["file"]].assign(box=[[i, 3, 8, 9] for i in range(8)])
    frame.to_json("d/t.jsonl", orient="records", lines=True)
    flags = ["--data", "d/t.jsonl", "--flip", "--epochs", "1", "--lr", "0.01", "-o", "t.onnx"]
    assert '--flip would not move the lists in "box"' in error_of("train", classifier(4), *flags)
    call("train", "m.onnx", *flags, "--task", "regression")


@pytest.mark.parametrize("words", [(0, 1), ("no", "yes")])
def test_several_columns_of_yes_and_no_are_all_labels_or_an_error(words):
    flags = {"red": [words[i % 2] for i in range(8)], "big": [words[i // 4] for i in range(8)]}
    frame = pd.read_csv(colors()).assign(**flags)
    frame.drop(columns="kind").to_csv("d/flags.csv", index=False)
    train = ["train", classifier(5), "--epochs", 1, "--lr", 0.01, "-o", "t.onnx", "--data"]
    assert "binary_cross_entropy" in call(*train, "d/flags.csv", "--new-head").stderr
    assert {"red", "big"} <= set(pullback.predict(pullback.load("t.onnx"), "d/flags.csv"))
    assert 'any of "red", "big"' in error_of(*train, "d/flags.csv")
    frame.to_csv("d/both.csv", index=False)
    assert 'any of "kind", "red", "big"' in error_of(*train, "d/both.csv", "--new-head")


@pytest.mark.parametrize("name", ["{}.PNG", "{}", "img/{}"])
def test_names_without_their_folder_or_extension(name):
    rows = []
    for i in range(4):
        write_picture(f"d/img/{i:03}.PNG", np.full((16, 16, 3), 10 * i))
        rows.append({"id": name.format(f"{i:03}"), "label": i % 2})
    write_picture("d/test/100.png", np.zeros((4, 4, 3)))
    graph, table = pullback.load(classifier(2)), write_table("d/t.csv", rows)
    [x] = pullback.load_dataset(table, graph, image="id").batch([3, 1])[0].values()
    reds = (np.asarray(x)[:, 0, 0, 0] * 0.229 + 0.485) * 255
    np.testing.assert_allclose(reds, [30, 10], 1e-4)
    shutil.copytree("d/img", "d/masks")
    write_picture("d/img/000.jpg", np.zeros((4, 4, 3)))
    with pytest.raises(pullback.Error, match=r'could be any of "d/[^"]+", "d/'):
        pullback.load_dataset(table, graph, image="id")


@pytest.mark.parametrize("options", [{}, {"image": "photo"}])
def test_pictures_inside_a_table_are_named_as_the_cause(options):
    photo = {"bytes": Path(write_picture("a.png", np.zeros((4, 4, 3)))).read_bytes(), "path": "a"}
    frame = pd.DataFrame({"photo": [photo] * 2, "label": [0, 1]})
    with pytest.raises(pullback.Error, match='"photo" stores files inside the table'):
        pullback.fine_tune(pullback.load(classifier(2)), frame, **options)
