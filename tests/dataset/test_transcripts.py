"""Transcripts as labels. In a picture each letter is a stripe of its colour; in a sound, a tone."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from onnx_models import run_onnxruntime
from picture_tables import INKS, node, reader, write_picture, write_table
from PIL import Image
from sounds import PITCHES, tone, wav2vec2, write_wav
from tiny import call, error_of, result, save_model

import pullback

WORDS = ["ab", "cab", "aa", "b ca", "abcabcab", "c"]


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


def test_the_models_own_alphabet_outranks_a_file_beside_it():
    wav2vec2()
    assert texts_of(reader(bgr=True, character="a\nb\nc"), lines()) == WORDS


def test_an_alphabet_is_not_guessed():
    assert "nothing says which characters" in error_of("eval", reader(), "--data", lines())


def speech(words):
    rows = []
    for i, text in enumerate(words):
        letters = text.upper().strip("!").replace("-", "|").replace(" ", "|")
        parts = [part for x in letters for part in (tone(PITCHES[x], 0.01), np.zeros(160))]
        write_wav(f"{i}.wav", np.concatenate(parts))
        rows.append({"path": f"{i}.wav", "sentence": text})
    return write_table("t.csv", rows)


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


def recurrent_reader(batch, steps_first):
    """As PyTorch exports a CRNN, with a reshape that hides the examples' axis."""
    nodes = [
        node("Conv", ["x", "k"], ["c"], strides=[8, 4]),
        node("Shape", ["c"], ["lengths"]),
        node("Gather", ["lengths", "kept"], ["shape"]),
        node("Reshape", ["c", "shape"], ["m"]),
        node("Transpose", ["m"], ["t"], perm=[2, 0, 1]),
        node("MatMul", ["t", "w"], ["s"]),
        node("Transpose", ["s"], ["y"], perm=[0, 1, 2] if steps_first else [1, 0, 2]),
    ]
    rng = np.random.default_rng(0)
    weights = {"k": rng.normal(size=(8, 3, 8, 4)) / 20, "w": rng.normal(size=(8, 30))}
    weights = {name: np.float32(value) for name, value in weights.items()}
    shape = ["t", batch, 30] if steps_first else [batch, "t", 30]
    weights["kept"] = np.array([0, 1, 3])
    return save_model("m.onnx", nodes, {"x": [batch, 3, 8, "w"]}, {"y": shape}, weights)


DIGITS = [word.translate(str.maketrans("abc ", "0173")) for word in WORDS]


@pytest.mark.parametrize("steps_first", [False, True])
@pytest.mark.parametrize("batch", [1, "n"])
def test_a_new_head_for_digits_keeps_the_order_of_the_axes(batch, steps_first):
    flags = "--new-head --epochs 150 --lr 0.1 -o t.onnx"
    model = recurrent_reader(batch, steps_first)
    call("train", model, "--data", lines(WORDS, DIGITS), *flags.split())
    assert texts_of("t.onnx", "t.csv") == DIGITS
    [scores] = run_onnxruntime("t.onnx", {"x": np.zeros((1, 3, 8, 40), "f")})
    assert scores.shape == ((10, 1, 5) if steps_first else (1, 10, 5))


def test_digits_without_an_alphabet_are_asked_for_one():
    data = lines(["ab", "ba"], ["12", "21"])
    assert "which characters" in error_of("eval", reader(), "--data", data)


def test_a_model_that_says_only_blanks_gets_a_warning():
    flags = "--epochs 2 --lr 1e-6 -o t.onnx"
    done = call("train", reader(gain=0, character="a\nb\nc"), "--data", lines(), *flags.split())
    assert "no better than giving no text" in done.stderr


@pytest.mark.parametrize("batch", [1, "n"])
def test_a_new_head_for_classes_pools_the_steps_that_come_first(batch):
    flags = "--task classification --new-head --epochs 40 --lr 0.1 -o t.onnx"
    said = ["red", "blue", "red", "blue"]
    data = lines(["a", "c", "aa", "cc"], said)
    call("train", recurrent_reader(batch, True), "--data", data, *flags.split())
    assert texts_of("t.onnx", data) == said
