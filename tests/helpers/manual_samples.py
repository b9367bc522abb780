"""Runs the manual's samples as they are printed, on small files under the names that they use."""

import importlib.util
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import tiny
from language_models import causal_model, encoder_decoder, write_rows, write_tones
from onnx import helper
from paths import DATA, ROOT
from tensorflow_graphs import constant, node, placeholder
from text_models import encoder, transformer, write_columns

import pullback

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
X, LABELS = tiny.blobs()
LIBRARIES = Path(pullback.__file__).parents[2] / "lib"
# Open MPI otherwise refuses root, and more ranks than there are cores.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def samples_in(text):
    return re.findall(r"^```(python|sh|c|cpp)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


# Each page's samples. The tutorial has a test of its own, which also compares the output.
CURRENT = {
    page.stem: samples
    for page in PAGES
    if page.stem != "tutorial" and (samples := samples_in(page.read_text(encoding="utf-8")))
}
PROMISED = {
    section.split()[0]: samples_in(section)
    for section in (DATA / "manual_samples.txt").read_text(encoding="utf-8").split("\n## ")[1:]
}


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


def for_keras():
    from keras_files import Layer, dense, source, write

    layers = [source(4), dense("hidden", 4, 8, "tanh"), dense("y", 8, 3)]
    for name in ("model.keras", "model.h5"):
        write(Path(name), layers)
    custom = [Layer("Lambda", "cube"), Layer("Scale", "scale", {}, [np.ones(3, "f")])]
    write(Path("custom.keras"), layers + custom)
    return {}


def for_language_models():
    Path("llm").mkdir()
    causal_model(path="llm/model.onnx")
    encoder_decoder("t5")
    encoder_decoder("whisper", sound=True)
    write_rows("notes.jsonl", [{"text": "The pump is red."}])
    write_rows("questions.jsonl", [{"prompt": "What is a pump?", "answer": "Red."}])
    write_rows("pairs.jsonl", [{"source": "shorten: Monday", "target": "Mon"}])
    write_rows("speech.jsonl", write_tones(["hum"]))
    return {}


def for_pictures():
    import picture_tables as tables

    Path(tables.classifier(4)).rename("resnet18.onnx")
    Path(tables.segmenter(np.eye(2, 3), [0, 0])).rename("segmenter.onnx")
    Path(tables.reader(character="a\nb\nc")).rename("recogniser.onnx")
    files = [tables.write_picture(f"{i}.png", np.full((8, 16, 3), 255 * i)) for i in range(2)]
    tables.write_table("photos.csv", [{"file": x, "label": x[0]} for x in files])
    tables.write_table("masks.csv", [{"image": x, "mask": x} for x in files])
    tables.write_table("words.csv", [{"file": x, "text": "ab"} for x in files])
    return {}


def for_sound():
    import sounds

    Path(sounds.listener()).rename("listener.onnx")
    Path(sounds.wav2vec2()).rename("wav2vec2.onnx")
    for name, hertz in {"clip": 2000, "clips/high/0": 3000, "clips/low/0": 300}.items():
        sounds.write_wav(f"{name}.wav", sounds.tone(hertz, 0.05))
    Path("speech.csv").write_text("file,text\nclip.wav,a\nclips/high/0.wav,b\n")
    return {}


def for_samediff():
    shutil.copy(DATA / "nd4j/mlp.fb", "model.fb")
    x, labels = (np.load(DATA / "nd4j/mlp.npz")[name] for name in ("input", "label"))
    np.save("x.npy", x)
    np.savez("data.npz", x=x, y=labels)
    return {"x": x, "labels": labels}


def for_tables():
    import pandas as pd

    tiny.mlp("mlp.onnx", (7, 8, 2))
    sex, port = np.array(["female", "male"])[LABELS % 2], np.array([*"CQS"])[LABELS]
    table = {"sex": sex, "age": [None, *X[1:, 0]], "alone": np.where(X[:, 1] > 0, "Yes", "No")}
    pd.DataFrame(table | {"port": port, "label": LABELS % 2}).to_parquet("passengers.parquet")
    return {}


def for_tensorflow():
    nodes = [
        placeholder("x") + placeholder("y") + constant("zero", 0.0) + constant("rate", 0.1),
        node("w", "VariableV2", dtype=np.float32, shape=()) + node("init", "Assign", "w zero"),
        node("slope", "Mul", "x y") + node("train_step", "ApplyGradientDescent", "w rate slope"),
    ]
    Path("train.pbtxt").write_text("".join(nodes))
    return {"x": 1.0, "y": 2.0}


def for_text():
    for name in ("minilm.onnx", "bert.onnx"):
        transformer("last_hidden_state", path=name)
    Path("packages.csv").write_text("description,section\nax by,games\ncz dw,net\n")
    write_columns("matches.jsonl", name=["ax", "by"], description=["the cz", "of dw"])
    for name in ("addresses.jsonl", "addresses-test.jsonl"):
        write_columns(
            name, tokens=[["ax", "the"], ["by"]], ner_tags=[["B-Street", "O"], ["B-Place"]]
        )
    return {}


def for_dl4j():
    with zipfile.ZipFile(DATA / "dl4j/recordings.zip") as recordings:
        for name, member in ("model.zip", "model.zip"), ("features.bin", "x0.bin"):
            Path(name).write_bytes(recordings.read(f"model_classifier/{member}"))
    return {}


def for_tflite():
    import tflite_models as models
    from picture_tables import write_table
    from tflite_files import zipped

    models.written("model.tflite", models.mlp())
    models.written("classifier.tflite", models.described_cnn())
    members = {
        "classifier.tflite": models.mlp().to_bytes(),
        "hands.tflite": models.cnn().to_bytes(),
    }
    models.written("gestures.task", zipped(members))
    models.written("hand_landmark_lite.tflite", models.cnn("points", 63))
    row = {"image": models.write_colours("photos", 2) + "/red/0.png"}
    row |= {f"{axis}{point}": 4 for point in range(21) for axis in "xy"}
    for name in ("hands.csv", "hands-test.csv"):
        write_table(name, [row] * 2)
    return {}


def for_training():
    """Stand-ins for the models and data of the worked examples, which need downloads."""
    from PIL import Image

    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["mean", "w"], ["y"]),
    ]
    shapes = {"x": ["n", 3, "height", "width"]}, {"y": ["n", 4]}
    tiny.save_model("resnet18.onnx", nodes, *shapes, {"w": X[:3]})
    for colour in ("red", "blue"):
        Path("garments", colour).mkdir(parents=True)
        Image.new("RGB", (8, 8), colour).save(f"garments/{colour}/0.png")
    Path(encoder(width=12)).rename("minilm.onnx")
    Path("packages.csv").write_text("description,section\ngood film,games\nbad cafe,net\n")
    tiny.mlp("mlp.onnx", (4, 8, 2))
    header = "load,length,width,height,stress,deflection"
    np.savetxt("beams.csv", np.c_[X, X[:, :2] ** 2], delimiter=",", header=header, comments="")
    return {
        "comm": SimpleNamespace(rank=0, size=1, allreduce=lambda x: x),
        "loss": "cross_entropy",
        "optimizer": pullback.optim.Adam(1e-3),
    }


GIVEN = {
    "c-api": for_c_api,
    "explain": for_explain,
    "export": for_export,
    "keras": for_keras,
    "language-models": for_language_models,
    "onnx": lambda: {"model_proto": onnx.load("model.onnx")},
    "pictures": for_pictures,
    "pytorch": for_c_api,
    "dl4j": for_dl4j,
    "samediff": for_samediff,
    "sound": for_sound,
    "tables": for_tables,
    "tensorflow": for_tensorflow,
    "text": for_text,
    "tflite": for_tflite,
    "training": for_training,
}


class Missing(Exception):
    """A sample needs something that is not installed."""


def run_python(sample, names):
    for module in ("torch", "scipy"):
        if f"{module}." in sample:
            if not importlib.util.find_spec(module):
                raise Missing(module)
            names[module] = importlib.import_module(module)
    exec(sample, names)


def run_shell(sample, names):
    """Runs the lines that use the command. The others build or install it."""
    environment = (
        os.environ | MPI_SETTINGS | {"PATH": f"{tiny.COMMAND.parent}:{os.environ['PATH']}"}
    )
    for line in sample.splitlines():
        if line.startswith("mpirun ") and not tiny.HAS_MPI:
            raise Missing("MPI")
        if re.match(r"(\w+=\S+ |mpirun -n \d+ |cat \S+ \| )?pullback ", line):
            command = ["bash", "-o", "pipefail", "-c", line]
            done = subprocess.run(command, env=environment, capture_output=True, timeout=100)
            assert done.returncode == 0, (line, done.stderr)


def compile_and_run(compiler, file, sample):
    """The sample is its includes, an empty line and the body of `main`. Returns its output."""
    includes, body = sample.split("\n\n", 1)
    Path(file).write_text(f"#include <stdio.h>\n{includes}\nint main(void) {{\n{body}}}\n")
    flags = [f"-I{ROOT}/include", f"-L{LIBRARIES}", "-lpullback", f"-Wl,-rpath,{LIBRARIES}"]
    subprocess.run([*compiler, "-Wall", "-Werror", file, "-o", "sample", *flags], check=True)
    return subprocess.check_output("./sample")


def run_c(sample, names):
    assert compile_and_run(["cc"], "sample.c", sample) == b""  # It prints only errors.


def run_cpp(sample, names):
    if sample.startswith("#include <pullback/"):
        compile_and_run(["c++", "-std=c++20"], "sample.cpp", sample)
    else:
        find_in_sources(sample, names)


def find_in_sources(sample, names):
    """What is shown to contributors is an excerpt."""
    sources = [*ROOT.glob("src/**/*.cpp"), *ROOT.glob("tests/ops/*.py")]
    text = re.sub(r"[\s,]", "", "".join(path.read_text(encoding="utf-8") for path in sources))
    for part in sample.split("\n\n"):
        assert re.sub(r"[\s,]", "", part) in text, part


def on_opencl(sample):
    """The same kernels run there with no GPU. PyTorch cannot."""
    if "torch." in sample:
        raise Missing("torch with a GPU")
    try:
        pullback.Session(pullback.Graph(), device="opencl")
    except pullback.Error:
        raise Missing("OpenCL") from None
    return sample.replace("cuda", "opencl")


def run_samples(page, samples):
    """Runs a page's samples in the current folder, and returns what is missing for any of them."""
    names = common_files() | GIVEN.get(page, dict)()
    runners = {"python": run_python, "sh": run_shell, "c": run_c, "cpp": run_cpp}
    missing = set()
    for language, printed in samples:
        try:
            sample = on_opencl(printed) if page == "gpu" else printed
            (find_in_sources if page == "adding-an-op" else runners[language])(sample, names)
        except Missing as error:
            missing.add(str(error))
    return missing
