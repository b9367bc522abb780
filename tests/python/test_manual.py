"""The manual's samples run as they are printed, on small files under the names that they use."""

import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tiny
from paths import ROOT
from tensorflow_graphs import constant, node, placeholder

import pullback

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DATA = ROOT / "tests/data"
X, LABELS = tiny.blobs()
# These lines need a download or several processes, and the tests of training run them.
ELSEWHERE = ("--new-head", "beams.csv", "mpirun")


def samples_in(page):
    text = page.read_text(encoding="utf-8")
    return re.findall(r"^```(python|sh|c|cpp)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def common_files():
    tiny.mlp("model.onnx")
    np.save("x.npy", X[:2])
    np.savez("data.npz", x=X, y=LABELS)
    rows = [",".join(map(str, row)) for row in X]
    labelled = [f"{row},{'abc'[label]}" for row, label in zip(rows, LABELS, strict=True)]
    for name in ("table.csv", "test.csv"):
        Path(name).write_text("\n".join(["a,b,c,d,species", *labelled]))
    Path("new.csv").write_text("\n".join(["a,b,c,d", *rows]))
    return {
        "np": np,
        "pullback": pullback,
        "x": X,
        "labels": LABELS,
        "batches": [(X, LABELS)],
        "graph": pullback.load("model.onnx"),
    }


def for_c_api():
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", [None, 3])
    y = pullback.tanh(x @ graph.constant(np.eye(3, dtype="f")))
    graph.export_onnx("surrogate.onnx", {"y": y})
    shutil.copytree(DATA / "tensorflow/saved_keras", "saved_model")
    return {"graph": graph, "loss": pullback.sum((y - 0.5) ** 2), "guess": np.zeros((1, 3), "f")}


def for_explain():
    from PIL import Image

    shutil.copy(ROOT / "examples/fashion/cnn.onnx", "resnet18.onnx")
    Image.new("RGB", (40, 30), "teal").save("photo.jpg")
    tiny.call("train", "model.onnx", "--data", "table.csv", "-o", "tuned.onnx")
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", [None, 1, 28, 28])
    graph.set_outputs([pullback.load("resnet18.onnx")(x)])
    return {"graph": graph, "batch": np.ones((1, 1, 28, 28), "f")}


def for_export():
    shutil.copytree(DATA / "tensorflow/saved_keras", "saved_model")
    Path("frozen.pb").write_text(placeholder("x") + node("pool_3", "Relu", "x"))
    graph = pullback.Graph()
    graph.set_name(graph.placeholder("x", "float32", [2]) * graph.constant([1.0, 2.0], "w"), "y")
    return {"graph": graph}


def for_samediff():
    shutil.copy(DATA / "nd4j/mlp.fb", "model.fb")
    x, labels = (np.load(DATA / "nd4j/mlp.npz")[name] for name in ("input", "label"))
    np.save("x.npy", x)
    np.savez("data.npz", x=x, y=labels)
    return {"x": x, "labels": labels}


def for_tensorflow():
    nodes = [
        placeholder("x") + placeholder("y") + constant("zero", 0.0) + constant("rate", 0.1),
        node("w", "VariableV2", dtype=np.float32, shape=()) + node("init", "Assign", "w zero"),
        node("slope", "Mul", "x y") + node("train_step", "ApplyGradientDescent", "w rate slope"),
    ]
    Path("train.pbtxt").write_text("".join(nodes))
    return {"x": 1.0, "y": 2.0}


GIVEN = {
    "c-api": for_c_api,
    "explain": for_explain,
    "export": for_export,
    "onnx": lambda: {"model_proto": onnx.load("model.onnx")},
    "samediff": for_samediff,
    "tensorflow": for_tensorflow,
    "training": lambda: {
        "comm": SimpleNamespace(rank=0, size=1, allreduce=lambda x: x),
        "loss": "cross_entropy",
        "optimizer": pullback.optim.Adam(1e-3),
    },
}


def run_python(sample, names):
    for module in ("torch", "scipy"):
        if f"{module}." in sample:
            if not importlib.util.find_spec(module):
                return  # The optional group "ecosystem" runs these too.
            names[module] = importlib.import_module(module)
    exec(sample, names)


def run_shell(sample, names):
    path = f"{tiny.COMMAND.parent}:{os.environ['PATH']}"
    for line in sample.splitlines():
        if re.match(r"(\w+=\S+ )?pullback ", line) and not any(map(line.count, ELSEWHERE)):
            command = ["bash", "-o", "pipefail", "-c", line]
            done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True)
            assert done.returncode == 0, (line, done.stderr)


def run_c(sample, names):
    includes, body = sample.split("\n\n", 1)
    Path("sample.c").write_text(f"#include <stdio.h>\n{includes}\nint main(void) {{\n{body}}}\n")
    libraries = Path(pullback.__file__).parents[2] / "lib"
    flags = [f"-I{ROOT}/include", f"-L{libraries}", "-lpullback", f"-Wl,-rpath,{libraries}"]
    subprocess.run(["cc", "-Wall", "-Werror", "sample.c", "-o", "sample", *flags], check=True)
    assert subprocess.check_output("./sample") == b""


def find_in_sources(sample, names):
    """What is shown to contributors is an excerpt."""
    sources = [*ROOT.glob("src/**/*.cpp"), *ROOT.glob("tests/ops/*.py")]
    text = re.sub(r"[\s,]", "", "".join(path.read_text(encoding="utf-8") for path in sources))
    for part in sample.split("\n\n"):
        assert re.sub(r"[\s,]", "", part) in text, part


@pytest.mark.parametrize("page", [*filter(samples_in, PAGES)], ids=lambda page: page.stem)
def test_samples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = common_files() | GIVEN.get(page.stem, dict)()
    runners = {"python": run_python, "sh": run_shell, "c": run_c, "cpp": find_in_sources}
    for language, sample in samples_in(page):
        runners["cpp" if page.stem == "adding-an-op" else language](sample, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\w`?\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
