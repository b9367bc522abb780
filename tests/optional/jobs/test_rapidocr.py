"""RapidOCR's recogniser on rendered words, and its detector on masks of them, beside PyTorch.

The words are those of Python's own help, the fonts Matplotlib's, and the photographs
scikit-learn's. Both sides take the same examples in the same order, with Adam.
"""

import itertools
import math
import re
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import matplotlib as mpl
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from packaged_models import unpacked
from picture_tables import write_picture, write_table
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from sklearn.datasets import load_sample_images
from tiny import command_line, result
from torch.nn import functional
from torch_graph import TorchGraph

import pullback

WORDS = sorted(set(re.findall(r"\b[a-z]{4,9}\b", " ".join(topics.values()))))
FONTS = Path(mpl.get_data_path(), "fonts/ttf")
BATCH = 8


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)


def published(name):
    return next(unpacked("rapidocr==3.10.0").rglob(name))


def onnxruntime_outputs(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return np.concatenate([session.run(None, {"x": x[None]})[0] for x in inputs])


def train(model, *flags, lr):
    """Returns the metrics on test.csv."""
    flags = [*flags, "--data", "train.csv", "--validation", 0, "--no-shuffle", "-o", "tuned.onnx"]
    flags += ["--epochs", 1, "--batch-size", BATCH, "--lr", lr]
    subprocess.run(command_line("train", model, *flags), check=True)
    return result("eval", "tuned.onnx", "--data", "test.csv")


def train_torch(model, inputs, loss_of, lr):
    net = TorchGraph(model, [weight.name for weight in pullback.load(model).parameters])
    optimizer = torch.optim.Adam(net.parameters, lr)
    for first in range(0, len(inputs), BATCH):
        rows = slice(first, first + BATCH)
        optimizer.zero_grad()
        loss_of(net(torch.from_numpy(inputs[rows])), rows).backward()
        optimizer.step()

    @torch.no_grad()
    def run(pictures):
        return np.concatenate([net(part) for part in torch.from_numpy(pictures).split(BATCH)])

    return run


def doubled_word(word, rng):
    """Small, blurred and printed twice, which the published model reads badly."""
    font = ImageFont.truetype(FONTS / rng.choice(["STIXGeneralItalic.ttf", "cmr10.ttf"]), 18)
    picture = Image.new("L", (round(font.getlength(word)) + 12, 24), 230)
    for left in 4, 8:
        ImageDraw.Draw(picture).text((left, 17), word, 30, font, anchor="ls")
    blurred = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.7)))
    return np.clip(blurred + rng.normal(0, 12, blurred.shape), 0, 255)


def line_input(path):
    """As RapidOCR prepares a line, but for Pillow's resizing in the place of OpenCV's."""
    picture = Image.open(path).convert("F")
    width = math.ceil(48 * picture.width / picture.height)
    line = np.asarray(picture.resize((width, 48), Image.Resampling.BILINEAR)) / 127.5 - 1
    return np.float32([np.pad(line, [(0, 0), (0, 320 - width)])] * 3)


def edit_distance(a, b):
    costs = list(range(len(b) + 1))
    for i, x in enumerate(a):
        before, costs = costs, [i + 1]
        for j, y in enumerate(b):
            costs.append(min(before[j] + (x != y), before[j + 1] + 1, costs[j] + 1))
    return costs[-1]


def test_the_recogniser_on_words():
    model, rng, count = published("PP-OCRv6_rec_small.onnx"), np.random.default_rng(0), 160
    words = rng.choice(WORDS, count + 100, replace=False).tolist()
    rows = [{"file": write_picture(f"{w}.png", doubled_word(w, rng)), "text": w} for w in words]
    write_table("train.csv", rows[:count])
    write_table("test.csv", rows[count:])
    inputs = np.stack([line_input(row["file"]) for row in rows])
    alphabet = ["", *onnx.load(model).metadata_props[0].value.split("\n"), " "]

    def texts(scores):
        return ["".join(alphabet[i] for i, _ in itertools.groupby(x)) for x in scores.argmax(-1)]

    def error_rate(found):
        return sum(map(edit_distance, found, words[count:])) / len("".join(words[count:]))

    def ctc(logits, rows):
        labels = torch.tensor([alphabet.index(letter) for letter in "".join(words[rows])])
        steps, lengths = [logits.shape[1]] * BATCH, [len(word) for word in words[rows]]
        return functional.ctc_loss(logits.log_softmax(-1).transpose(0, 1), labels, steps, lengths)

    before = result("eval", model, "--data", "test.csv")
    after = train(model, "--image", "file", lr=3e-5)
    found = texts(onnxruntime_outputs("tuned.onnx", inputs[count:]))
    peer = error_rate(texts(train_torch(model, inputs[:count], ctc, 3e-5)(inputs[count:])))
    print(f"CER: before {before['cer']:.4f}, after {after['cer']:.4f}, PyTorch {peer:.4f}")
    assert after["cer"] == pytest.approx(error_rate(found), abs=1e-9)
    assert (
        list(pullback.predict(pullback.load("tuned.onnx"), "test.csv", threads=1)["text"]) == found
    )
    assert after["cer"] < min(peer + 0.02, before["cer"] / 2)


def page(photographs, rng):
    """Words on a part of a photograph, and a mask of their boxes."""
    top, left = rng.integers(300), rng.integers(480)
    picture = Image.fromarray(photographs[rng.integers(2)][top : top + 96, left : left + 128])
    mask = Image.new("L", picture.size)
    for line in range(3):
        font = ImageFont.truetype(FONTS / "DejaVuSans.ttf", rng.integers(12, 22))
        place, word = (rng.integers(50), 32 * line + rng.integers(8)), rng.choice(WORDS)
        ink = tuple(rng.integers(256, size=3))
        ImageDraw.Draw(picture).text(place, word, ink, font)
        draw = ImageDraw.Draw(mask)
        draw.rectangle(draw.textbbox(place, word, font), 255)
    return np.asarray(picture), np.asarray(mask)


def test_the_detector_on_masks():
    model, rng, count = published("PP-OCRv6_det_small.onnx"), np.random.default_rng(0), 320
    photographs = load_sample_images().images
    pictures, masks = map(
        np.stack, zip(*[page(photographs, rng) for _ in range(count + 100)], strict=True)
    )
    rows = [
        {"image": write_picture(f"images/{i}.png", x), "mask": write_picture(f"masks/{i}.png", y)}
        for i, (x, y) in enumerate(zip(pictures, masks, strict=True))
    ]
    write_table("train.csv", rows[:count])
    write_table("test.csv", rows[count:])
    inputs = np.float32(pictures[..., ::-1].transpose(0, 3, 1, 2) / 127.5 - 1).copy()
    truth = masks[:, None] > 0

    def iou(found):
        return (found & truth[count:]).sum() / (found | truth[count:]).sum()

    def loss(logits, rows):
        return functional.binary_cross_entropy_with_logits(
            logits, torch.tensor(truth[rows]).float()
        )

    # The file does not say how its makers prepared the pixels.
    flags = ["--image", "image", "--preset", "inception", "--channels", "bgr"]
    before = result("eval", model, "--data", "test.csv", *flags)
    after = train(model, *flags, lr=1e-4)
    found = onnxruntime_outputs("tuned.onnx", inputs[count:]) > 0.5
    peer = iou(train_torch(model, inputs[:count], loss, 1e-4)(inputs[count:]) > 0)
    print(f"IoU: before {before['iou']:.4f}, after {after['iou']:.4f}, PyTorch {peer:.4f}")
    assert after["iou"] == pytest.approx(iou(found), abs=1e-4)
    result("run", "tuned.onnx", "-i", "test.csv", "-o", "found")
    written = np.stack([Image.open(f"found/{i}.png") for i in range(count, count + 100)])
    assert ((written > 0) == found[:, 0]).mean() > 0.9999
    assert after["iou"] > max(peer - 0.02, before["iou"] + 0.1)
