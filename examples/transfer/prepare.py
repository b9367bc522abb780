"""Makes the models and data of the worked examples in docs/training.md.

`python examples/transfer/prepare.py FOLDER` needs the packages of requirements/peers.txt, and
Debian's dataset-fashion-mnist and package lists.
"""

import csv
import gzip
import random
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image

FASHION = Path("/usr/share/datasets/fashion-mnist")
GARMENTS = [
    "top",
    "trousers",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]
SECTIONS = ["games", "graphics", "mail", "math", "net", "sound"]


def export(module: torch.nn.Module, example: torch.Tensor, path: Path) -> None:
    axes = {0: "batch", 2: "height", 3: "width"} if example.dim() == 4 else {0: "batch"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            (example,),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": axes, "y": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )


def resnet(folder: Path) -> torch.nn.Module:
    """resnet18.onnx, trained on ImageNet."""
    module: torch.nn.Module = timm.create_model("resnet18.a1_in1k", pretrained=True)
    export(module, torch.zeros(1, 3, 224, 224), folder / "resnet18.onnx")
    return module


def minilm(folder: Path) -> None:
    """minilm.onnx and its tokenizer.json."""
    for source, name in [("onnx/model.onnx", "minilm.onnx"), ("tokenizer.json", "tokenizer.json")]:
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", source), folder / name)


def pictures(folder: Path) -> None:
    """2,000 pictures each in garments/ and garments-test/, in a folder for each class."""
    for part, name in [("train", "garments"), ("t10k", "garments-test")]:
        pixels = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
        for i in range(2000):
            path = folder / name / GARMENTS[labels[i]] / f"{i}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.frombytes("L", (28, 28), pixels[784 * i : 784 * (i + 1)]).save(path)


def write_tables(folder: Path, name: str, header: list[str], rows: list[list[object]]) -> None:
    cut = 2 * len(rows) // 3
    for suffix, part in [("", rows[:cut]), ("-test", rows[cut:])]:
        with (folder / f"{name}{suffix}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *part])


def text(folder: Path) -> None:
    """packages.csv and packages-test.csv: Debian's package descriptions, by section."""
    listing = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, text=True, check=True)
    by_source: dict[str, dict[str, str]] = {}
    for entry in listing.stdout.split("\n\n"):
        fields = dict(line.split(": ", 1) for line in entry.splitlines() if ": " in line)
        if fields.get("Section") in SECTIONS:  # One for each source, whose packages read alike.
            by_source.setdefault(fields.get("Source", fields["Package"]).split()[0], fields)
    rows: list[list[object]] = []
    for section in SECTIONS:
        texts = sorted(f["Description"] for f in by_source.values() if f["Section"] == section)
        rows += [[line, section] for line in random.Random(0).sample(texts, min(len(texts), 400))]
    random.Random(0).shuffle(rows)
    write_tables(folder, "packages", ["description", "section"], rows)


def surrogate(folder: Path) -> torch.nn.Module:
    """An untrained mlp.onnx, and beams.csv and beams-test.csv: steel cantilevers in SI units."""
    low, high = [500, 1, 0.04, 0.08], [5000, 2, 0.08, 0.16]
    inputs = np.random.default_rng(0).uniform(low, high, (3000, 4))
    load, length, width, height = inputs.T
    stress = 6 * load * length / (width * height**2)
    deflection = 4 * load * length**3 / (210e9 * width * height**3)
    header = ["load", "length", "width", "height", "stress", "deflection"]
    write_tables(folder, "beams", header, np.column_stack([inputs, stress, deflection]).tolist())
    torch.manual_seed(0)
    linear, relu = torch.nn.Linear, torch.nn.ReLU()
    module = torch.nn.Sequential(linear(4, 64), relu, linear(64, 64), relu, linear(64, 2))
    export(module, torch.zeros(1, 4), folder / "mlp.onnx")
    return module


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for make in (resnet, pictures, minilm, text, surrogate):
        make(Path(sys.argv[1]))
