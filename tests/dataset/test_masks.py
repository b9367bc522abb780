"""Masks as labels, against NumPy and Pillow."""

from pathlib import Path

import numpy as np
import pytest
from onnx_models import run_onnxruntime
from picture_tables import classifier, node, segmenter, write_picture, write_table
from PIL import Image
from quantized_models import METHODS
from tiny import call, error_of, result, save_model, weights_in

import pullback

RED_GREEN_BLUE = 8 * np.eye(3), [0, 0, 0]
ONLY_GREEN = [[0, 8, 0]], [-4]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(classes, count=4, size=(16, 16)):
    """Maps of classes, in four by four blocks."""
    coarse = np.random.default_rng(0).integers(classes, size=(count, 4, 4))
    return coarse.repeat(size[0] // 4, 1).repeat(size[1] // 4, 2)


def table(maps, draw=np.uint8, extension="png", shown=None):
    """Class i is shown in the colour of channel i."""
    shown = maps if shown is None else shown
    rows = [
        {
            "image": write_picture(f"images/{i}.png", 255 * np.eye(3)[shown[i]]),
            "mask": write_picture(f"masks/{i}.{extension}", draw(maps[i])),
        }
        for i in range(len(maps))
    ]
    return write_table("t.csv", rows)


def with_palette(indices, colors):
    picture = Image.fromarray(np.uint8(indices))
    picture.putpalette(np.uint8(colors).tobytes())
    return picture


def labels_of(data, **options):
    loaded = pullback.load_dataset(data, pullback.load("m.onnx"), image="image", **options)
    return loaded.batch(list(range(len(loaded))))[1]


def shuffled_palette(indices):
    order = np.random.default_rng(int(indices.sum())).permutation(3)
    return with_palette(np.argsort(order)[indices], COLORS[order])


COLORS = np.array([[0, 0, 0], [10, 200, 30], [255, 255, 255]])
VOC = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0]])
FORMS = {
    "indices": (np.uint8, "png"),
    "from 1": (lambda m: m + 1, "png"),
    "levels": (lambda m: np.array([0, 128, 255])[m], "png"),
    "levels in a GIF": (lambda m: np.array([3, 7, 9])[m], "gif"),
    "16 bits": (lambda m: Image.fromarray(np.uint16(m * 300)), "png"),
    "32 bits": (lambda m: Image.fromarray(np.int32(m)), "tif"),
    "floats": (lambda m: Image.fromarray(np.float32(m)), "tif"),
    "grey as RGB": (lambda m: np.stack([m] * 3, -1), "png"),
    "a palette": (lambda m: with_palette(m, COLORS[::-1]), "png"),
    "a palette in a BMP": (lambda m: with_palette(m, COLORS[::-1]), "bmp"),
    "a palette in a TIFF": (lambda m: with_palette(m, COLORS[::-1]), "tif"),
    "palettes that differ": (shuffled_palette, "png"),
    "colours": (lambda m: COLORS[m], "png"),
    "VOC's colours": (lambda m: VOC[m], "png"),
    "half the size": (lambda m: m[::2, ::2], "png"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_classes(form):
    segmenter(*RED_GREEN_BLUE)
    maps = blocks(3)
    np.testing.assert_array_equal(labels_of(table(maps, *FORMS[form])), maps)


@pytest.mark.parametrize(
    "form",
    [
        (np.uint8, "png"),
        (lambda m: 255 * m, "png"),
        (lambda m: Image.fromarray(m == 1), "png"),
        (lambda m: 255 * m, "jpg"),
        (lambda m: with_palette(1 - m, [[255] * 3, [0] * 3]), "png"),
    ],
)
@pytest.mark.parametrize("model", [ONLY_GREEN, (np.eye(2, 3), [0, 0])])
def test_two_classes(form, model):
    segmenter(*model)
    maps = blocks(2)
    np.testing.assert_array_equal(labels_of(table(maps, *form)), maps)


def test_names_may_give_the_colours():
    segmenter(*RED_GREEN_BLUE)
    maps = blocks(3)
    names = ["sky #ffffff", "void #000000", "tree #0ac81e"]
    got = labels_of(table(maps, lambda m: COLORS[m]), classes=names)
    np.testing.assert_array_equal(got, (maps + 1) % 3)


def test_resizing_takes_the_nearest_pixel():
    segmenter(*RED_GREEN_BLUE, stride=2)
    maps = np.random.default_rng(0).integers(3, size=(2, 21, 37))
    want = [Image.fromarray(np.uint8(m)).resize((8, 8), Image.Resampling.NEAREST) for m in maps]
    np.testing.assert_array_equal(labels_of(table(maps)), want)


@pytest.mark.parametrize("last", [None, "Softmax"])
@pytest.mark.parametrize(("void", "flags"), [(255, []), (9, ["--ignore-index", 9])])
def test_metrics_leave_out_the_ignored_value(void, flags, last):
    shown = blocks(3)
    maps = np.roll(shown, 1, 2)
    maps[:, :3] = void
    model = segmenter(*RED_GREEN_BLUE, last=last, channels_last=last is not None)
    flags = [*flags, "--image", "image", "--preset", "unit", "--batch-size", 3]
    got = result("eval", model, "--data", table(maps, shown=shown), *flags)
    truth, found = maps[:, 3:], shown[:, 3:]
    iou = [
        ((truth == i) & (found == i)).sum() / ((truth == i) | (found == i)).sum() for i in range(3)
    ]
    np.testing.assert_allclose(got["details"]["iou"], iou)
    accuracy = (truth == found).mean()
    want = [np.mean(iou), accuracy, np.log(np.exp(8) + 2) - 8 * accuracy]
    np.testing.assert_allclose([got["iou"], got["accuracy"], got["loss"]], want, 1e-5)


@pytest.mark.parametrize("last", [None, "Sigmoid"])
def test_one_channel_learns_and_writes_masks(last):
    maps = blocks(2, size=(32, 48))
    data = table(maps, lambda m: 255 * m)
    model = segmenter([[0, 0, 0]], [0], last=last)
    flags = "--image image --preset unit --epochs 30 --lr 0.1 -o t.onnx"
    call("train", model, "--data", data, *flags.split())
    assert result("eval", "t.onnx", "--data", data)["iou"] == 1
    for _ in range(2):
        assert "out/3.png" in call("run", "t.onnx", "-i", data, "-o", "out").stdout
    written = [np.asarray(Image.open(f"out/{i}.png")) for i in range(4)]
    assert (written == 255 * maps).mean() > 0.99
    np.testing.assert_array_equal(pullback.predict(pullback.load("t.onnx"), data)["mask"], written)


@pytest.mark.parametrize("form", ["from 1", "16 bits", "a palette", "colours"])
def test_predictions_look_like_the_labels(form):
    data = table(blocks(3), *FORMS[form])
    flags = "--image image --preset unit --epochs 1 --lr 1e-6 -o t.onnx"
    call("train", segmenter(*RED_GREEN_BLUE), "--data", data, *flags.split())
    call("run", "t.onnx", "-i", "images/2.png", "-o", "one.png")
    got, want = Image.open("one.png"), Image.open("masks/2.png")
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(got.convert("RGB"), want.convert("RGB"))


def test_scores_are_interpolated_to_the_pictures_size():
    pixels = np.uint8(np.random.default_rng(0).integers(256, size=(16, 16, 3)))
    model = segmenter(*RED_GREEN_BLUE, stride=4)
    call("run", model, "-i", write_picture("a.png", pixels), "--preset", "unit", "-o", "out/")
    [[scores]] = run_onnxruntime(model, {"x": np.float32([pixels.transpose(2, 0, 1) / 255])})
    large = [Image.fromarray(one).resize((16, 16), Image.Resampling.BILINEAR) for one in scores]
    np.testing.assert_array_equal(Image.open("out/a.png"), np.argmax(large, 0))


def test_predictions_replace_neither_pictures_nor_true_masks():
    data = table(blocks(3))
    before = Path("masks/0.png").read_bytes()
    for folder in "masks", "images":
        flags = ["-i", data, "--image", "image", "-o", folder]
        assert "would replace" in error_of("run", segmenter(*RED_GREEN_BLUE), *flags)
    assert Path("masks/0.png").read_bytes() == before


def test_augmentation_moves_the_masks():
    """The model is right from the start, so a mask that stayed behind would raise its loss."""
    graph = pullback.load(segmenter(*RED_GREEN_BLUE, size=(64, 64)))
    options = {"image": "image", "preset": "unit", "lr": 1e-9, "epochs": 3, "threads": 1}
    data = table(blocks(3, size=(96, 128)))
    plain, moved = (
        pullback.fine_tune(graph, data, flip=moves, random_crop=moves, **options).history.losses
        for moves in (False, True)
    )
    assert max(plain) < min(moved) <= max(moved) < 0.03


@pytest.mark.parametrize("make", [lambda: segmenter(*ONLY_GREEN, stride=2), lambda: classifier(5)])
def test_a_new_head(make):
    maps = blocks(3)
    data = table(maps, lambda m: COLORS[m])
    flags = "--image image --new-head --preset unit --epochs 60 --lr 0.05 -o t.onnx"
    call("train", make(), "--data", data, *flags.split())
    [scores] = run_onnxruntime("t.onnx", {"x": np.eye(3, dtype="f")[maps].transpose(0, 3, 1, 2)})
    accuracy = result("eval", "t.onnx", "--data", data)["accuracy"]
    assert accuracy == pytest.approx((scores.argmax(1) == maps).mean())
    assert accuracy > 0.95


def test_a_trial_finds_the_preset():
    # Only pixels from 0 to 255 pass the threshold.
    flags = ["--data", table(blocks(2)), "--image", "image"]
    assert "preset raw has" in call("eval", segmenter([[0, 0.1, 0]], [-12]), *flags).stderr


def test_values_that_fit_no_class_are_refused():
    flags = ["--data", table(blocks(3)), "--image", "image"]
    assert '3 different values, "0", "1", "2"' in error_of("eval", segmenter(*ONLY_GREEN), *flags)


def test_faulty_masks_are_listed_with_the_pictures():
    data = table(blocks(3))
    Path("images/0.png").unlink()
    write_picture("masks/2.png", np.zeros((16, 24)))
    flags = ["--data", data, "--image", "image"]
    lines = call("eval", segmenter(*RED_GREEN_BLUE), *flags, status=1).stderr.splitlines()
    assert lines[1].startswith("  t.csv:2: images/0.png: cannot open")
    assert lines[2].startswith("  t.csv:4: masks/2.png: the mask is 24 by 16 pixels")


def test_the_pictures_are_the_column_that_is_not_called_a_mask():
    assert result("eval", segmenter(*RED_GREEN_BLUE), "--data", table(blocks(3)))["iou"] == 1


def two_layer_segmenter():
    rng = np.random.default_rng(0)
    nodes = [
        node("Conv", ["x", "k"], ["c"], pads=[1] * 4),
        node("Relu", ["c"], ["r"]),
        node("Conv", ["r", "w"], ["y"]),
    ]
    shapes = {"k": (8, 3, 3, 3), "w": (1, 8, 1, 1)}
    weights = {name: np.float32(rng.normal(size=shape) / 5) for name, shape in shapes.items()}
    return save_model("m.onnx", nodes, {"x": ["n", 3, 16, 16]}, {"y": ["n", 1, 16, 16]}, weights)


def flattening_classifier():
    rng = np.random.default_rng(0)
    nodes = [
        node("Conv", ["x", "k"], ["c"], pads=[1] * 4),
        node("Relu", ["c"], ["r"]),
        node("MaxPool", ["r"], ["p"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", ["p"], ["f"]),
        node("MatMul", ["f", "w"], ["y"]),
    ]
    shapes = {"k": (8, 3, 3, 3), "w": (8 * 8 * 8, 2)}
    weights = {name: np.float32(rng.normal(size=shape) / 5) for name, shape in shapes.items()}
    return save_model("m.onnx", nodes, {"x": ["n", 3, 16, 16]}, {"y": ["n", 2]}, weights)


@pytest.mark.parametrize("method", ["qdq", "qlinear", "dynamic"])
@pytest.mark.parametrize(
    "make", [two_layer_segmenter, flattening_classifier, lambda: classifier(5)]
)
def test_a_quantised_body_trains_under_a_new_head(make, method):
    maps = blocks(3)
    x = np.eye(3, dtype="f")[maps].transpose(0, 3, 1, 2)
    METHODS[method](make(), "q.onnx", x)
    flags = "--new-head --preset unit --epochs 60 --lr 0.03 -o t.onnx"
    done = call("train", "q.onnx", "--data", table(maps), *flags.split())
    assert "3 outputs from 8 features" in done.stdout + done.stderr
    before, after = (weights_in(path)["k_quantized"] for path in ("q.onnx", "t.onnx"))
    assert after.dtype == before.dtype
    assert (after != before).mean() > 0.5
    assert (run_onnxruntime("t.onnx", {"x": x})[0].argmax(1) == maps).mean() > 0.95
