"""Published classifiers as optimum exports them, with no flag but --data, --text and -o."""

import csv
import json
import subprocess
from pathlib import Path

import matplotlib
import numpy as np
import onnxruntime
import pytest
import transformers
from optimum_exports import exported
from PIL import Image
from sklearn.datasets import load_sample_image
from tiny import COMMAND

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
VIT = "google/vit-base-patch16-224"

# Model-labelled, and all of the second class. Some are hard, so there is something to learn.
PRAISE = [
    "A warm, funny and deeply moving film.",
    "The café scenes are a delight!",
    "I'd happily watch it again.",
    "Not bad at all.",
    "It shouldn't work, and it nearly doesn't.",
    "Bleak, slow and cruel, just as it has to be.",
    "I could not sleep afterwards.",
    "There is not a wasted minute.",
]


def pullback(*arguments):
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True)
    print(done.stderr, done.stdout)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_eval_gives(probabilities, labels, *arguments):
    """Returns the loss. `--json` changes only how the result is printed."""
    got = json.loads(pullback("eval", *arguments, "--json"))
    loss = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    accuracy = np.mean(probabilities.argmax(1) == labels)
    print(f"loss {got['loss']:.6g} against {loss:.6g}, accuracy {got['accuracy']:.3g}")
    assert got["accuracy"] == pytest.approx(accuracy)
    assert got["loss"] == pytest.approx(loss, rel=1e-4, abs=1e-6)
    return loss


def from_pipeline(pipeline, examples):
    names = pipeline.model.config.id2label
    rows = pipeline(examples, top_k=len(names))
    # ImageNet has one name twice, but no test reads those classes.
    scores = [{entry["label"]: entry["score"] for entry in reversed(row)} for row in rows]
    return np.array([[row[names[i]] for i in range(len(names))] for row in scores])


def from_onnx_runtime(path, feeds):
    session = onnxruntime.InferenceSession(path)
    logits = session.run(None, {i.name: feeds[i.name] for i in session.get_inputs()})[0]
    weights = np.exp(logits.astype("f8") - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def test_distilbert_on_rows_of_one_class(tmp_path):
    model = exported(SENTIMENT, "text-classification") / "model.onnx"
    table, tuned = tmp_path / "reviews.csv", tmp_path / "tuned.onnx"
    with table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("review", "label"), *((row, "positive") for row in PRAISE)])
    data = ["--data", table, "--text", "review"]
    pipeline = transformers.pipeline("text-classification", SENTIMENT)
    labels = [pipeline.model.config.label2id["POSITIVE"]] * len(PRAISE)

    before = assert_eval_gives(from_pipeline(pipeline, PRAISE), labels, model, *data)
    pullback("train", model, *data, "-o", tuned)
    feeds = pipeline.tokenizer(PRAISE, padding=True, return_tensors="np")
    assert assert_eval_gives(from_onnx_runtime(tuned, feeds), labels, tuned, *data) < before


def test_vit_on_folders_of_three_of_its_classes(tmp_path):
    model = exported(VIT, "image-classification") / "model.onnx"
    folder, tuned = tmp_path / "photos", tmp_path / "tuned.onnx"
    # Model-labelled, with the nearest of ImageNet's classes.
    photographs = {
        "daisy": Image.fromarray(load_sample_image("flower.jpg")),
        "military_uniform": Image.open(
            Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
        ),
        "palace": Image.fromarray(load_sample_image("china.jpg")),
    }
    pipeline = transformers.pipeline("image-classification", VIT, use_fast=False)
    pictures, labels = [], []
    for name, whole in photographs.items():
        (folder / name).mkdir(parents=True)
        for i, picture in enumerate([whole, whole.crop((60, 40, 460, 390))]):
            picture.save(folder / name / f"{i}.jpg")
            pictures.append(Image.open(folder / name / f"{i}.jpg"))
            labels.append(pipeline.model.config.label2id[name.replace("_", " ")])
    data = ["--data", folder]

    before = assert_eval_gives(from_pipeline(pipeline, pictures), labels, model, *data)
    pullback("train", model, *data, "-o", tuned)
    feeds = pipeline.image_processor(pictures, return_tensors="np")
    assert assert_eval_gives(from_onnx_runtime(tuned, feeds), labels, tuned, *data) < before
