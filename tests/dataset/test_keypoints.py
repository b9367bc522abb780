"""Keypoints as labels. The model finds the red and the green dot, in whichever units."""

import numpy as np
import pandas as pd
import pytest
from picture_tables import classifier, node, write_picture, write_table
from tiny import call, error_of, result, save_model

import pullback

NAMES = ["red_x", "red_y", "green_x", "green_y"]
FLAGS = {"image": "file", "preset": "unit", "threads": 1}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dots(names=NAMES, fractions=False, count=12, zooms=(1,), both_red=False):
    """Returns the points in the table's units."""
    rng = np.random.default_rng(0)
    rows = []
    for i in range(count):
        height, width = 24 * zooms[i % len(zooms)], 32 * zooms[-1 - i % len(zooms)]
        points = np.int64(rng.uniform(0.25, 0.75, (2, 2)) * [width, height])
        if both_red:
            points[:, 0] = rng.integers(7, 13), rng.integers(19, 25)
        pixels = np.zeros((height, width, 3))
        for channel, (x, y) in enumerate(points):
            pixels[y - 1 : y + 2, x - 1 : x + 2, 0 if both_red else channel] = 255
        values = (points / [width, height] if fractions else points).ravel()
        rows.append(
            {"file": write_picture(f"{i}.png", pixels)} | dict(zip(names, values, strict=True))
        )
    write_table("t.csv", rows)
    return np.array([[row[name] for name in names] for row in rows])


def finder(scale=(1, 1), offset=0, halves=False):
    """The centre of mass of each channel, or of each half of the red one."""
    y, x = np.mgrid[:24, :32]
    zones = np.zeros((2, 3, 24, 32))
    zones[0, 0], zones[1, 0 if halves else 1] = (x < 16, x >= 16) if halves else (1, 1)
    places = np.stack([x / 32 * scale[0] + offset, y / 24 * scale[1] + offset])
    weights = {
        "moments": (zones[:, None] * places[None, :, None]).reshape(4, -1).T,
        "masses": zones.repeat(2, 0).reshape(4, -1).T,
    }
    nodes = [
        node("Flatten", ["x"], ["f"]),
        node("MatMul", ["f", "moments"], ["a"]),
        node("MatMul", ["f", "masses"], ["b"]),
        node("Div", ["a", "b"], ["y"]),
    ]
    weights = {name: np.float32(value) for name, value in weights.items()}
    return save_model("m.onnx", nodes, {"x": ["n", 3, 24, 32]}, {"y": ["n", 4]}, weights)


def tuned(model, **options):
    options = FLAGS | {"lr": 1e-12, "epochs": 3, "batch_size": 4} | options
    return pullback.fine_tune(pullback.load(model), "t.csv", **options)


@pytest.mark.parametrize("fractions", [False, True])
@pytest.mark.parametrize("units", [{}, {"scale": (2, 2), "offset": -1}, {"scale": (32, 24)}])
def test_the_models_units_are_found_and_undone(units, fractions):
    want = dots(fractions=fractions, zooms=(1, 2, 3))
    done = tuned(finder(**units))
    done.save("t.onnx")
    got = pullback.predict(pullback.load("t.onnx"), "t.csv")
    got = np.stack([got[name] for name in NAMES], 1)
    np.testing.assert_allclose(got, want, atol=0.02 if fractions else 1.01)
    distance = np.hypot(*(got - want).reshape(-1, 2).T).mean()
    assert done.after["distance"] == pytest.approx(distance, 1e-4)
    assert result("eval", "t.onnx", "--data", "t.csv")["distance"] == pytest.approx(distance, 1e-4)
    assert done.after["pck"] == 1


def test_the_pixels_of_pictures_that_are_all_one_size():
    dots(zooms=(3,))
    assert tuned(finder(scale=(96, 72))).after["distance"] < 1.5


def test_mirroring_moves_the_points():
    dots()
    assert max(tuned(finder(scale=(32, 24)), flip=True).history.losses) < 1e-8


def test_cropping_moves_the_points():
    dots(zooms=(4,))
    # The model is off by less than half of one of its pixels.
    assert max(tuned(finder(scale=(32, 24)), flip=True, random_crop=True).history.losses) < 0.25


@pytest.mark.parametrize("names", ["left_eye_{} right_eye_{}", "L_{} R_{}", "{}Left {}Right"])
def test_mirroring_swaps_left_and_right(names):
    dots([name.format(axis) for name in names.split() for axis in "xy"], both_red=True)
    assert max(tuned(finder(scale=(32, 24), halves=True), flip=True).history.losses) < 1e-8


def test_mirroring_swaps_only_the_sides_of_a_box():
    pixels = np.zeros((24, 32, 3))
    pixels[2:10, 4:12] = 255
    box = {"xmin": 4, "ymin": 2, "xmax": 12, "ymax": 10}
    write_table("t.csv", [{"file": write_picture("a.png", pixels)} | box] * 16)
    nodes = [node("Flatten", ["x"], ["f"]), node("MatMul", ["f", "w"], ["y"])]
    weights = {"w": np.zeros((2304, 4), "f")}
    save_model("m.onnx", nodes, {"x": ["n", 3, 24, 32]}, {"y": ["n", 4]}, weights)
    graph = tuned("m.onnx", flip=True, optimizer="sgd", lr=0.01, epochs=20).graph
    got = pullback.predict(graph, [write_picture("b.png", pixels[:, ::-1])])
    np.testing.assert_allclose([got[name][0] for name in box], [20, 2, 28, 10], atol=0.01)


def test_mirroring_is_refused_where_the_names_do_not_pair_the_points():
    dots(["x1", "y1", "x2", "y2"], both_red=True)
    with pytest.raises(pullback.Error, match='"x1" is nearly always left of "x2"'):
        tuned(finder(halves=True), flip=True)


def test_plain_coordinates_are_not_left_behind():
    dots(["x", "y", "w", "h"])
    flags = "--data t.csv --image file --label x,y,w,h --flip -o t.onnx"
    error = error_of("train", finder(), *flags.split())
    assert "would not move" in error
    assert "xmin, ymin, xmax and ymax" in error
    assert "keypoints" not in error
    assert "only some of" in error_of("train", finder(), *flags.split(), "--task", "keypoints")


def test_missing_points_do_not_count():
    dots()
    with open("t.csv", "a") as file:
        file.write("0.png,,,-1,-1\n")
    assert tuned(finder()).after["distance"] < 1e-4


def test_heat_maps():
    want = dots()
    y, x = np.mgrid[-3:4, -3:4]
    blur = np.exp(-(x**2 + y**2) / 2) / 5
    weights = {"k": np.float32(np.eye(2, 3)[..., None, None] * blur)}
    nodes = [node("Conv", ["x", "k"], ["y"], pads=[3] * 4)]
    save_model("m.onnx", nodes, {"x": ["n", 3, 24, 32]}, {"y": ["n", 2, 24, 32]}, weights)
    done = tuned("m.onnx", lr=0.001, flip=True)
    assert done.after["loss"] < done.before["loss"]
    got = pullback.predict(done.graph, "t.csv")
    np.testing.assert_allclose(np.stack([got[name] for name in NAMES], 1), want, atol=0.1)


def test_a_new_head_and_names_that_say_nothing():
    want = dots(list("abcd"))
    flags = "--data t.csv --image file --task keypoints --new-head --epochs 40 --lr 0.02 -o t.onnx"
    call("train", classifier(7), *flags.split())
    got = pullback.predict(pullback.load("t.onnx"), "t.csv")
    np.testing.assert_allclose([got[name].mean() for name in "abcd"], want.mean(0), atol=1)


def test_one_heat_map_is_one_point():
    write_picture("0.png", np.pad(np.full((1, 1, 3), 255), [(5, 18), (20, 11), (0, 0)]))
    write_table("t.csv", [{"file": "0.png", "x": 20, "y": 5}])
    nodes = [node("Conv", ["x", "k"], ["y"])]
    weights = {"k": np.ones((1, 3, 1, 1), "f")}
    save_model("m.onnx", nodes, {"x": ["n", 3, 24, 32]}, {"y": ["n", 1, 24, 32]}, weights)
    assert result("eval", "m.onnx", "--data", "t.csv", "--preset", "unit")["distance"] < 1


def in_lists(**lists):
    frame = pd.read_csv("t.csv")[["file"]]
    return frame.assign(**{name: cells.tolist() for name, cells in lists.items()})


@pytest.mark.parametrize(
    ("name", "shape", "task"),
    [("p", [2, 2], {}), ("landmarks", [4], {}), ("p", [4], {"task": "keypoints"})],
)
def test_a_list_in_one_cell_is_as_good_as_columns(name, shape, task):
    want = dots(zooms=(4,))
    options = FLAGS | {"lr": 1e-12, "epochs": 2, "flip": True, "random_crop": True}
    by_columns = pullback.fine_tune(pullback.load(finder()), "t.csv", **options)
    in_lists(**{name: want.reshape(-1, *shape)}).to_json("t.jsonl", orient="records", lines=True)
    done = pullback.fine_tune(pullback.load("m.onnx"), "t.jsonl", **options, **task)
    assert done.history.losses == by_columns.history.losses
    done.save("t.onnx")
    assert result("eval", "t.onnx", "--data", "t.jsonl")["pck"] == 1
    got = pullback.predict(pullback.load("t.onnx"), "t.jsonl")
    np.testing.assert_allclose(np.stack([got[f"{name}[{i}]"] for i in range(4)], 1), want, atol=2)


def test_mirroring_swaps_lists_by_their_names():
    want = dots(both_red=True)
    frame = in_lists(point_l=want[:, :2], point_r=want[:, 2:])
    graph = pullback.load(finder(scale=(32, 24), halves=True))
    done = pullback.fine_tune(graph, frame, lr=1e-12, epochs=3, flip=True, **FLAGS)
    assert max(done.history.losses) < 1e-8


def test_points_of_three_numbers_are_refused():
    frame = in_lists(p=np.tile(dots(), 3)[:, :6].reshape(-1, 2, 3))
    with pytest.raises(pullback.Error, match='the points in "p" have 3 numbers each'):
        pullback.fine_tune(pullback.load(classifier(6)), frame, task="keypoints")
