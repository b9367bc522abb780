"""Transcripts as labels. In a picture each letter is a stripe of its colour; in a sound, a tone."""

import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_models import run_onnxruntime
from picture_tables import node, write_picture, write_table
from PIL import Image
from sounds import tone, write_wav
from tiny import call, error_of, result, save_model

import pullback

WORDS = ["ab", "cab", "aa", "b ca", "abcabcab", "c"]
INKS = {"a": (255, 0, 0), "b": (0, 255, 0), "c": (0, 0, 255), " ": (255, 255, 255)}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(shown=WORDS, said=WORDS):
    rows = []
    for i, (word, text) in enumerate(zip(shown, said, strict=True)):
        stripes = [ink for letter in word for ink in (INKS[letter], (0, 0, 0), (0, 0, 0))]
        pixels = np.repeat([stripes], 16, 0).repeat(8, 1)
        rows.append({"file": write_picture(f"{i}.png", pixels), "text": text})
    return write_table("t.csv", rows)


def reader(order="_abc ", *, bgr=False, layout=(0, 2, 1), gain=4, **metadata):
    """A step for every 4 columns, at a height of 8. `order` has the blank as "_"."""
    inks = np.array([INKS.get(letter, (0, 0, 0)) for letter in order]) / 127.5 - 1
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], strides=[8, 4]),
        node("Squeeze", ["c", "axis"], ["s"]),
        node("Transpose", ["s"], ["t"], perm=layout),
        node("Softmax", ["t"], ["y"], axis=layout.index(1)),
    ]
    filters = np.broadcast_to(inks[:, :: -1 if bgr else 1, None, None], (len(order), 3, 8, 4))
    weights = {"w": np.float32(filters * gain / 32), "b": np.float32([x == "_" for x in order])}
    shape = [["n", len(order), "t"][axis] for axis in layout]
    weights["axis"] = np.array([2])
    save_model("m.onnx", nodes, {"x": ["n", 3, 8, "w"]}, {"y": shape}, weights)
    model = onnx.load("m.onnx")
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "m.onnx")
    return "m.onnx"


def texts_of(model, data, **options):
    return list(pullback.predict(pullback.load(model), data, **options)["text"])


@pytest.mark.parametrize("layout", [(0, 2, 1), (2, 0, 1), (0, 1, 2)])
def test_paddles_metadata_needs_no_flags(layout):
    model = reader(bgr=True, layout=layout, character="a\nb\nc")
    assert texts_of(model, lines()) == WORDS
    got = result("eval", model, "--data", "t.csv")
    assert (got["cer"], got["wer"], got["accuracy"]) == (0, 0, 1)
    assert call("run", model, "-i", "1.png").stdout.startswith(
        "picture,text,confidence\n1.png,cab,"
    )


@pytest.mark.parametrize(
    ("order", "listed"),
    [
        ("_abc ", "a\nb\nc\n"),
        ("_ abc", " \na\nb\nc\n"),
        ("a bc_", "a\n<space>\nb\nc\n"),
        ("ab_c ", "a\nb\n<blank>\nc\n \n"),
        ("_a bc", "a bc\n"),
    ],
)
def test_a_list_of_characters_and_its_blank(order, listed):
    Path("abc.txt").write_text(listed)
    assert texts_of(reader(order), lines(), classes=Path("abc.txt")) == WORDS
    assert result("eval", "m.onnx", "--data", "t.csv", "--classes", "abc.txt")["cer"] == 0


def test_error_rates():
    data = lines(["ab ca", "abc", "b", "cc"], ["ab  cb ", "bca", "", "cc"])
    got = result("eval", reader(bgr=True, character="a\nb\nc"), "--data", data)
    want = [(1 + 2 + 1) / 10, 3 / 4, 1 / 4]
    np.testing.assert_allclose([got["cer"], got["wer"], got["accuracy"]], want)


def ctc_loss(probabilities, classes):
    """By every path, with the blank 0."""
    steps = range(len(probabilities))
    total = sum(
        probabilities[steps, path].prod()
        for path in itertools.product([0, *set(classes)], repeat=len(steps))
        if [x for x, _ in itertools.groupby(path) if x] == classes
    )
    return -np.log(total) / len(classes)


def test_the_loss_of_a_padded_line():
    model = reader(gain=1)
    Path("abc.txt").write_text("a\nb\nc\n")
    flags = ["--data", lines(["ab"], ["ba"]), "--classes", "abc.txt"]
    line = np.asarray(Image.open("0.png"), "f")
    data = pullback.load_dataset("t.csv", pullback.load(model), classes=["a", "b", "c"])
    fed = data.batch([0])[0]["x"]
    assert fed.shape == (1, 3, 8, 32)
    np.testing.assert_allclose(
        fed[0, :, :, 1::4][..., :6].T, line[:8, 4::8].swapaxes(0, 1) / 127.5 - 1, atol=1e-6
    )
    assert not fed[..., 24:].any()
    want = ctc_loss(run_onnxruntime(model, {"x": fed})[0][0], [2, 1])
    assert result("eval", model, *flags)["loss"] == pytest.approx(want, 1e-5)


def test_a_new_head_learns_the_datas_alphabet():
    said = [word.translate(str.maketrans("abc", "0é7")) for word in WORDS]
    flags = "--image file --new-head --epochs 150 --lr 0.1 --report r.html -o t.onnx"
    nodes = [
        node("Conv", ["x", "k"], ["c"], strides=[8, 4]),
        node("ReduceMean", ["c"], ["m"], axes=[2], keepdims=0),
        node("Transpose", ["m"], ["t"], perm=[0, 2, 1]),
        node("MatMul", ["t", "w"], ["y"]),
    ]
    rng = np.random.default_rng(0)
    weights = {"k": np.float32(rng.normal(size=(8, 3, 8, 4)) / 20), "w": np.zeros((8, 30), "f")}
    save_model("m.onnx", nodes, {"x": ["n", 3, 8, "w"]}, {"y": ["n", "t", 30]}, weights)
    call("train", "m.onnx", "--data", lines(WORDS, said), *flags.split())
    assert texts_of("t.onnx", "t.csv") == said
    assert "é 70" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("said", "flags", "error"),
    [
        ("abd", [], 't.csv:3: the model\'s alphabet lacks "d"'),
        ("aaaaaaaaa", [], "t.csv:3: the transcript needs 17 steps"),
        ("ab", ["--flip"], "--flip would make the pictures differ from their transcripts"),
    ],
)
def test_what_cannot_be_learned_is_refused(said, flags, error):
    flags = ["--data", lines(["a", "b"], ["a", said]), *flags, "-o", "t.onnx"]
    assert error in error_of("train", reader(character="a\nb\nc"), *flags)


def test_an_alphabet_is_not_guessed():
    assert "nothing says which characters" in error_of("eval", reader(), "--data", lines())


PITCHES = {"|": 1000, "A": 2000, "B": 3000}


def speech(words):
    rows = []
    for i, text in enumerate(words):
        letters = text.upper().strip("!").replace("-", "|").replace(" ", "|")
        parts = [part for x in letters for part in (tone(PITCHES[x], 0.01), np.zeros(160))]
        write_wav(f"{i}.wav", np.concatenate(parts))
        rows.append({"path": f"{i}.wav", "sentence": text})
    return write_table("t.csv", rows)


def wav2vec2():
    """Its blank is last but for two added tokens, and padding gives the letter A."""
    filters = np.zeros((6, 1, 160), "f")
    filters[:3, 0] = [tone(hertz, 0.01) / 10 for hertz in PITCHES.values()]
    nodes = [
        node("Cast", ["attention_mask"], ["seen"], to=TensorProto.FLOAT),
        node("Where", ["heard", "input_values", "filler"], ["masked"]),
        node("Unsqueeze", ["masked", "one"], ["u"]),
        node("Conv", ["u", "k", "b"], ["c"], strides=[160]),
        node("Transpose", ["c"], ["logits"], perm=[0, 2, 1]),
    ]
    nodes[1:1] = [
        node("Cast", ["seen"], ["heard"], to=TensorProto.BOOL),
        node("Shape", ["input_values"], ["length"], start=1),
        node("Slice", ["noise", "zero", "length"], ["filler"]),
    ]
    weights = {
        "k": filters,
        "b": np.float32([0, 0, 0, 3, -9, -9]),
        "noise": np.float32(4 * tone(2000, 1)),
    }
    weights |= {"one": np.array([1]), "zero": np.array([0])}
    inputs = {"input_values": ["n", "s"], "attention_mask": (TensorProto.INT64, ["n", "s"])}
    Path("vocab.json").write_text(json.dumps({"|": 0, "A": 1, "B": 2, "[PAD]": 3}))
    Path("preprocessor_config.json").write_text('{"do_normalize": true, "sampling_rate": 16000}')
    return save_model("m.onnx", nodes, inputs, {"logits": ["n", "t", 6]}, weights)


def test_speech_takes_the_alphabets_case_and_leaves_padding_out():
    data = speech(["b", "Ab-ba!", "bb a b b"])
    graph = pullback.load(wav2vec2())
    assert texts_of("m.onnx", data) == ["B", "AB BA", "BB A B B"]
    done = pullback.fine_tune(graph, data, audio="path", lr=1e-9, epochs=1, threads=1)
    assert done.after["wer"] == 0
    # Training has the three in one batch, and evaluation has each alone.
    assert done.history.losses[0] == pytest.approx(done.after["loss"], 1e-4)
    Path("elsewhere").mkdir()
    done.save("elsewhere/t.onnx")
    assert list(pullback.predict(pullback.load("elsewhere/t.onnx"), ["1.wav"])["sentence"]) == [
        "AB BA"
    ]
