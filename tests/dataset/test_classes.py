"""Which output is which class: from the model, the files beside it and the labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from model_files import make
from onnx import TensorProto, helper
from PIL import Image
from text_models import encoder
from tiny import call, error_of, result, save_model

import pullback
from pullback import load_dataset

TREES = ["oak", "ash", "elm"]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nearly_identity(*shape):
    return np.float32(np.eye(*shape) + np.random.default_rng(0).normal(size=shape) / 100)


def classifier(path="m.onnx", width=3, last="Identity", **metadata):
    """It chooses the class of its largest feature."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node(last, ["z"], ["y"])]
    weights = {"w": nearly_identity(3, width) * 4}
    model = onnx.load(save_model(path, nodes, {"x": ["n", 3]}, {"y": ["n", width]}, weights))
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def config(names, folder="."):
    Path(folder, "config.json").write_text(json.dumps({"id2label": dict(enumerate(names))}))


def table(labels, path="t.csv", largest=None):
    """Row i has its largest feature at `largest[i]`, by default at i % 3."""
    rows = np.eye(3)[largest or np.arange(len(labels)) % 3]
    lines = [f'{a},{b},{c},"{label}"\n' for (a, b, c), label in zip(rows, labels, strict=True)]
    Path(path).write_text("a,b,c,label\n" + "".join(lines))
    return path


def indices(model, labels, **options):
    graph = model if isinstance(model, pullback.Graph) else pullback.load(model)
    data = load_dataset(table(labels), graph, **options)
    return data.batch(list(range(len(labels))))[1].tolist()


@pytest.mark.parametrize(
    ("names", "labels", "want"),
    [
        (TREES, ["elm"], [2]),
        (TREES, ["OAK", "Elm", "ash"], [0, 2, 1]),
        (TREES, [2, 0], [2, 0]),
        (TREES, [3, 1, 2], [2, 0, 1]),
        (
            ["tench, Tinca tinca", "sea lion", "T-shirt"],
            ["tench", "sea_lion", "t shirt"],
            [0, 1, 2],
        ),
        (["crane", "crane", "ash"], ["ash"], [2]),
        (["B-", "B", "b+"], ["b", "b-"], [1, 0]),
        (["30", "10", "20"], [10, 30], [1, 0]),
        (["LABEL_0", "LABEL_1", "LABEL_2"], ["LABEL_2"], [2]),
        (["LABEL_0", "LABEL_1", "LABEL_2"], TREES, [2, 0, 1]),
        (TREES, ["n01484850", "n01440764", "n01443537"], [2, 0, 1]),
        (["two", "names"], TREES, [2, 0, 1]),
    ],
)
def test_labels_follow_id2label(names, labels, want):
    config(names)
    assert indices(classifier(), labels) == want


def test_id2label_is_in_the_order_of_its_numbers():
    config("abcdefghijkl")
    assert indices(classifier(width=12), ["c", "k"]) == [2, 10]


@pytest.mark.parametrize(
    ("names", "labels", "message"),
    [
        (None, ["ash", "elm"], 'has 3 classes, and nothing says which of them are "ash", "elm"'),
        (TREES, ["ash", "fir", "yew"], 't.csv:3: "fir" is not one of the classes.*config.json'),
        (["crane", "crane", "ash"], ["crane"], 'any of the classes "0: crane", "1: crane"'),
        (["1", "2", "3"], [0, 1, 2], 't.csv:2: "0" is not one of the classes'),
        (None, [10, 20], "the label 10 is out of range"),
    ],
)
def test_labels_without_evidence_are_refused(names, labels, message):
    if names:
        config(names)
    with pytest.raises(pullback.Error, match=message):
        pullback.report(pullback.load(classifier()), table(labels))
    assert "--classes" in error_of("eval", "m.onnx", "--data", "t.csv")


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": "{0: 'oak', 1: \"jack's ash\", 2: 'élm'}"},
        {"names": "{2: 'élm', 0: 'oak', 1: 'jack\\'s ash'}"},
        {"id2label": json.dumps({"0": "oak", "1": "jack's ash", "2": "élm"})},
        {"class_names": json.dumps(["oak", "jack's ash", "élm"])},
        {"labels": "oak\njack's ash\nélm\n"},
        {"classes": "oak, jack's ash, élm"},
    ],
)
def test_names_in_the_metadata_come_before_a_companion(metadata):
    config(["élm", "oak", "jack's ash"])
    assert indices(classifier(**metadata), ["élm", "jack's ash"]) == [2, 1]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("labels", [TREES, [1, 2, 3], [-1, 0, 1]])
def test_the_labels_of_a_classifier_of_scikit_learn(labels, zipped):
    text = isinstance(labels[0], str)
    nodes = [
        helper.make_node(
            "LinearClassifier",
            ["x"],
            ["label", "p"],
            domain="ai.onnx.ml",
            coefficients=np.eye(3).ravel().tolist(),
            intercepts=[0.0] * 3,
            post_transform="SOFTMAX",
            **{"classlabels_strings" if text else "classlabels_ints": labels},
        )
    ]
    kind = TensorProto.STRING if text else TensorProto.INT64
    outputs = {"label": (kind, ["n"]), "p": ["n", 3]}
    model = onnx.load(save_model("m.onnx", nodes, {"x": ["n", 3]}, outputs, {}))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    if zipped:
        keys = {"classlabels_strings" if text else "classlabels_int64s": labels}
        model.graph.node.append(
            helper.make_node("ZipMap", ["p"], ["m"], domain="ai.onnx.ml", **keys)
        )
        scores = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(1, []))
        maps = helper.make_value_info("m", helper.make_sequence_type_proto(scores))
        model.graph.output[1].CopyFrom(maps)
    onnx.save(model, "m.onnx")
    assert result("eval", "m.onnx", "--data", table(labels[1:], largest=[1, 2]))["accuracy"] == 1


@pytest.mark.parametrize("codes", [[1, 2, 3], [-1, 0, 1], ["007", "008", "010"], [9, 10, 200]])
def test_codes_train_and_are_remembered(codes):
    assert result("eval", classifier(), "--data", table(codes * 4))["accuracy"] == 1
    call("train", "m.onnx", "--data", "t.csv", "--epochs", 1, "--lr", 0.01, "-o", "tuned.onnx")
    assert indices("tuned.onnx", codes[:2]) == [0, 1]
    call(
        "train", "m.onnx", "--data", table(codes * 4), "--new-head", "--lr", 0.01, "-o", "new.onnx"
    )
    assert pullback.load("new.onnx").outputs[0].shape[-1] == 3


@pytest.mark.parametrize(
    ("last", "labels", "want"),
    [("Sigmoid", [2, 1], [1, 0]), ("Sigmoid", [-1, 1], [0, 1]), ("Identity", [2, 1], [2, 1])],
)
def test_one_score_takes_two_codes_only_if_it_is_a_probability(last, labels, want):
    assert indices(classifier(width=1, last=last), labels) == want


@pytest.mark.parametrize("labels", [[0, 1, -1], [1, 2, 3, -1]])
def test_the_ignored_label_is_no_code(labels):
    assert (
        result("eval", classifier(), "--data", table(labels), "--ignore-index", -1)["accuracy"] == 1
    )


def test_codes_in_arrays():
    np.savez("d.npz", x=np.eye(3, dtype="f"), y=np.float32([1, 2, 3]))
    assert result("eval", classifier(), "--data", "d.npz")["accuracy"] == 1


def test_codes_for_each_pixel():
    nodes = [helper.make_node("Conv", ["x", "k"], ["y"])]
    shape, weights = ["n", 3, "h", "w"], {"k": nearly_identity(3, 3)[..., None, None]}
    save_model("m.onnx", nodes, {"x": shape}, {"y": shape}, weights)
    classes = np.arange(40).reshape(2, 4, 5) % 3
    pixels = np.eye(3, dtype="f")[classes].transpose(0, 3, 1, 2)
    np.savez("d.npz", x=pixels, y=np.uint8([0, 128, 255])[classes])
    assert result("eval", "m.onnx", "--data", "d.npz")["accuracy"] == 1


def test_a_column_for_each_class_is_matched_by_name():
    config(TREES)
    Path("t.csv").write_text("a,b,c,ash,elm,oak\n1,0,0,0,0.25,0.75\n")
    data = load_dataset("t.csv", pullback.load(classifier()), labels="ash,elm,oak")
    assert data.batch([0])[1].tolist() == [[0.75, 0, 0.25]]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([0, 1, 3] * 2, 4),
        ([0, 4] * 2, 2),
        (list(range(1, 41)) * 2, 40),
        (list(range(100, 260, 2)), 0),
        ([12, 250, 37], 0),
    ],
)
def test_whole_numbers_for_a_new_head_are_classes_or_values(labels, classes):
    data = load_dataset(table(labels), pullback.load(classifier()), new_classes=True)
    assert len(data.classes) == classes


def test_whole_numbers_that_could_be_either_need_a_loss():
    train = ["train", classifier(), "--data", table(list(range(100, 160, 2)) * 6), "--new-head"]
    assert "--loss" in error_of(*train, "-o", "o.onnx")
    call(*train, "--loss", "cross_entropy", "--epochs", 1, "--lr", 0.01, "-o", "o.onnx")
    assert pullback.load("o.onnx").outputs[0].shape[-1] == 30


@pytest.mark.parametrize("route", ["save", "export", "clone", "link", "hub"])
def test_names_travel_with_the_graph(route, monkeypatch):
    path = classifier("download/onnx/m.onnx" if route == "hub" else "download/m.onnx")
    config(TREES, "download")
    Path("elsewhere").mkdir()
    if route == "link":
        Path("elsewhere/current.onnx").symlink_to(Path(path).absolute())
        path = "elsewhere/current.onnx"
    graph = pullback.load(path)
    shutil.rmtree("download")
    monkeypatch.chdir("elsewhere")
    config(sorted(TREES))
    if route in ("save", "export"):
        graph.save("a.onnx") if route == "save" else graph.export_onnx("a.onnx")
        graph = pullback.load(Path("a.onnx").rename("b.onnx"))
    assert indices(graph.clone() if route == "clone" else graph, ["oak"]) == [0]


def test_nothing_else_of_a_config_is_saved():
    Path("config.json").write_text(
        json.dumps({"id2label": dict(enumerate(TREES)), "key": "secret"})
    )
    pullback.load(classifier()).save("copy.onnx")
    assert b"secret" not in Path("copy.onnx").read_bytes()


def test_a_new_head_disowns_the_names_beside_it():
    config(TREES)
    pullback.with_new_head(pullback.load(classifier()), 3).save("new.onnx")
    assert indices("new.onnx", ["fir", "yew", "box"]) == [1, 2, 0]


@pytest.mark.parametrize("text", ['{"id2label": {"0": "oak", "2"', '{"id2label": {"1": "oak"}}'])
def test_a_damaged_config_stops_only_what_needs_it(text):
    Path("config.json").write_text(text)
    assert indices(classifier(), [0, 1]) == [0, 1]
    assert indices("m.onnx", ["elm"], classes=TREES) == [2]
    with pytest.raises(pullback.Error, match="^config.json: .*`classes`"):
        indices("m.onnx", TREES)


def test_the_config_of_another_program_is_left_alone():
    Path("config.json").write_text("// Not even JSON.")
    assert indices(classifier(), TREES) == [2, 0, 1]


def test_predictions_and_summaries_show_the_names():
    config(TREES)
    Path("x.csv").write_text("a,b,c\n0,0,1\n1,0,0\n")
    assert list(pullback.predict(pullback.load(classifier()), "x.csv")["class"]) == ["elm", "oak"]
    assert "id2label in config.json" in call("inspect", "m.onnx").stdout


def colours(*folders):
    """A model that names a picture's strongest channel, and a picture in each of the folders."""
    for folder in folders:
        Path("p", folder).mkdir(parents=True)
        channel = {"red": 0, "green": 1, "blue": 2, "0": 0, "2": 2}.get(Path(folder).name, 0)
        Image.new("RGB", (4, 4), tuple(200 * np.eye(3, dtype=int)[channel])).save(
            f"p/{folder}/a.png"
        )
    mean = helper.make_node("ReduceMean", ["x"], ["m"], axes=[2, 3], keepdims=0)
    nodes, weights = (
        [mean, helper.make_node("MatMul", ["m", "w"], ["y"])],
        {"w": nearly_identity(3, 3)},
    )
    return save_model("m.onnx", nodes, {"x": ["n", 3, 4, 4]}, {"y": ["n", 3]}, weights)


def test_numbered_folders_are_indices():
    assert result("eval", colours("0", "2"), "--data", "p")["accuracy"] == 1


@pytest.mark.parametrize(
    ("folders", "trained", "tested"),
    [
        (["train/red", "train/green", "val/blue"], ["green", "red"], ["blue"]),
        (["Train/red", "valid/green", "test/blue"], ["red"], ["blue"]),
        (["train/red", "validation/green", "test"], ["red"], ["green"]),
        (["train/red"], ["red"], ["red"]),
        (["train", "car"], ["car", "train"], ["car", "train"]),
        (["valid", "invalid"], ["invalid", "valid"], ["invalid", "valid"]),
    ],
)
def test_splits_are_no_classes(folders, trained, tested):
    graph = pullback.load(colours(*folders))
    for test, want in [(False, trained), (True, tested)]:
        assert load_dataset("p", graph, new_classes=True, test=test).classes == want


def test_training_validates_on_the_split_for_it():
    config(["red", "green", "blue"])
    model = colours("train/red", "train/green", "val/blue")
    done = call("train", model, "--data", "p", "--epochs", 1, "--lr", 0.01, "-o", "o.onnx")
    assert "2 examples, and 1 for validation" in done.stderr


def test_the_tokeniser_travels_with_the_graph(monkeypatch):
    graph = pullback.load(encoder())
    Path("tokenizer.json").unlink()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    graph.save("copy.onnx")
    Path("t.csv").write_text("text\nbad film\n")
    for one in (graph, pullback.load("copy.onnx")):
        data = load_dataset("t.csv", one, text="text", labelled=False)
        assert data.batch([0])[0]["input_ids"][0, :4].tolist() == [2, 5, 6, 3]


@pytest.mark.parametrize("kind", ["graphdef", "saved_v1", "samediff"])
def test_names_travel_in_other_formats(kind):
    Path("download").mkdir()
    path = make(kind, "download/m")
    names = [f"class {i}" for i in range(pullback.load(path).outputs[0].shape[-1])]
    config(names, "download")
    pullback.load(path).save(path.name)
    assert pullback.summary(pullback.load(path.name))["classes"]["names"] == names
