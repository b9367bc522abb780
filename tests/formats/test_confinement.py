"""A model reaches no file outside its folder, and its names stay text wherever they are shown."""

import json
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import model_of
from tensorflow_graphs import DATA
from tiny import blobs, call, error_of, mlp

import pullback as pb

OUTSIDE = "outside the model's folder"


@pytest.fixture
def saved_model(tmp_path):
    return shutil.copytree(DATA / "saved_v2", tmp_path / "model")


def move_out(path, place):
    path.rename(place)
    path.symlink_to(place)


@pytest.mark.parametrize(
    "name", ["variables", "variables/variables.index", "variables/variables.data-00001-of-00002"]
)
def test_a_checkpoint_is_not_read_through_a_link(name, saved_model, tmp_path):
    move_out(saved_model / name, tmp_path / "private")
    with pytest.raises(pb.Error, match=OUTSIDE):
        pb.load(saved_model)


@pytest.mark.parametrize("name", ["assets", "assets/notes.txt"])
def test_saving_copies_nothing_from_outside(name, saved_model, tmp_path):
    move_out(saved_model / name, tmp_path / "private")
    with pytest.raises(pb.Error, match=OUTSIDE):
        pb.load(saved_model).save(tmp_path / "tuned")
    assert not (tmp_path / "tuned").exists()


def test_saving_does_not_walk_in_circles(saved_model, tmp_path):
    (saved_model / "assets/again").symlink_to(saved_model / "assets")
    with pytest.raises(pb.Error, match="a link to a folder"):
        pb.load(saved_model).save(tmp_path / "tuned")


def test_a_download_cache_may_link_every_file_to_one_folder(saved_model, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate([path for path in saved_model.rglob("*") if path.is_file()]):
        move_out(file, tmp_path / "blobs" / str(number))
    pb.load(saved_model).save(tmp_path / "tuned")
    notes = "assets/notes.txt"
    assert (tmp_path / "tuned" / notes).read_bytes() == (DATA / "saved_v2" / notes).read_bytes()


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(
    ("model", "companion", "write"),
    [
        ("../exported/torch_mlp.dynamo18_external.onnx", "out.data", pb.Graph.save),
        (
            "../../../examples/fashion/cnn.onnx",
            "out.data",
            lambda graph, path: graph.export_onnx(path, external_data=True),
        ),
        ("trained.meta", "out.index", pb.Graph.save),
        ("trained.meta", "out.data-00000-of-00001", pb.Graph.save),
    ],
)
def test_a_file_beside_the_model_is_not_written_through_a_link(
    model, companion, write, exists, tmp_path
):
    folder, private = tmp_path / "download", tmp_path / "private"
    folder.mkdir()
    (folder / companion).symlink_to(private)
    if exists:
        private.write_text("mine")
    with pytest.raises(pb.Error, match=f"{OUTSIDE}|belongs to another model"):
        write(pb.load(DATA / model), folder / "out")
    assert private.read_text() == "mine" if exists else not private.exists()


@pytest.mark.parametrize(
    ("linked", "message"), [(False, "no tokenizer.json beside"), (True, OUTSIDE)]
)
def test_a_model_cannot_choose_a_tokeniser_from_outside(linked, message, tmp_path):
    folder, private = tmp_path / "download", tmp_path / "tokenizer.json"
    folder.mkdir()
    private.write_text("{}")
    if linked:
        (folder / "tokenizer.json").symlink_to(private)
    ids = {"input_ids": np.zeros((1, 4), "int64")}
    model = model_of([helper.make_node("Cast", ["input_ids"], ["y"], to=1)], ids, ["y"])
    text = {"column": "text", "max_tokens": 4, "tokenizer": str(private)}
    helper.set_model_props(
        model, {"pullback.preparation": json.dumps({"version": 1, "text": text})}
    )
    onnx.save(model, folder / "m.onnx")
    (tmp_path / "t.csv").write_text("text,label\nhello,0\n")
    with pytest.raises(pb.Error, match=message):
        pb.load_dataset(tmp_path / "t.csv", pb.load(folder / "m.onnx"), text="text")


def test_a_name_cannot_add_a_line_to_a_table(tmp_path):
    path = mlp(tmp_path / "m.onnx")
    onnx.save(onnx.compose.add_prefix(onnx.load(path), "a\nOutputs\n"), path)
    assert call("inspect", path).stdout.splitlines().count("Outputs") == 1


def test_a_name_that_is_not_utf8_is_escaped(tmp_path):
    path = mlp(tmp_path / "m.onnx")
    path.write_bytes(path.read_bytes().replace(b"fc0.bias", b"fc0.\xffias"))
    assert pb.load(path).parameters[1].name == r"fc0.\xffias"


NAME = '\x1b[2J\x9b1m\x7f\r"];<script>&\\'


def is_plain(text):
    return text.replace("\n", "").isprintable()


@pytest.fixture
def oddly_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.compose.add_prefix(onnx.load(mlp(tmp_path / "m.onnx")), NAME), "m.onnx")
    x, y = blobs(8)
    np.savez("d.npz", x=x, y=y)
    np.save("x.npy", x)
    return "m.onnx"


def test_names_cannot_steer_a_terminal(oddly_named):
    graph = pb.load(oddly_named)
    with pytest.raises(pb.Error) as refusal:
        pb.Session(graph).run({})
    shown = [repr(graph), repr(graph.inputs[0]), str(refusal.value), error_of("run", oddly_named)]
    shown += [call("inspect", oddly_named).stdout, call("run", oddly_named, "-i", "x.npy").stdout]
    shown += [repr(pb.Objective("mse", output=graph.outputs[0]))]
    for text in shown:
        assert r"\u001b[2J\u009b1m" in text
        assert is_plain(text)


def test_names_stay_text_in_json_dot_and_html(oddly_named, tmp_path):
    text = call("inspect", oddly_named, "--json").stdout
    assert is_plain(text)
    assert json.loads(text)["inputs"][0]["name"].startswith(NAME)

    call("eval", oddly_named, "--data", "d.npz", "--report", "r.html")
    assert "&#60;script&#62;" in (tmp_path / "r.html").read_text()
    assert "<script" not in (tmp_path / "r.html").read_text()
    assert is_plain((tmp_path / "r.html").read_text())

    if shutil.which("dot") is None:
        pytest.skip("Graphviz is not installed")
    drawing = call("inspect", oddly_named, "--dot").stdout
    svg = subprocess.run(
        ["dot", "-Tsvg"], input=drawing, capture_output=True, text=True, check=True
    )
    assert "];&lt;script&gt;&amp;\\" in svg.stdout
