"""A model in several files loads, trains and saves as one."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from language_models import (
    END,
    GERMAN,
    PLAIN,
    SAY,
    START,
    Reference,
    causal_model,
    encoded_by,
    encoder_decoder,
    write_rows,
    write_tones,
)
from tiny import call, error_of, result, weights_in

import pullback

PAIRS = {"a": "one", "bbb": "two", "cd": "three"}
COLUMNS = ["--text", "source", "--label", "target"]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows("a.jsonl", [{"source": a, "target": b} for a, b in PAIRS.items()])


def train(folder, out, *flags, epochs=3):
    how = ["--lr", "0.02", "--epochs", epochs, *flags]
    return result("train", folder, "--data", "a.jsonl", *COLUMNS, *how, "-o", out)


def reference_loss(folder, decoder):
    reference = Reference(Path(folder, decoder))
    losses = [
        reference.losses([START, *b.encode(), END], **encoded_by(folder, [*a.encode(), END]))
        for a, b in PAIRS.items()
    ]
    return np.concatenate(losses).mean()


def contents(folder):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


@pytest.mark.parametrize("lora", [0, 4])
def test_each_file_gets_its_weights(lora):
    folder = encoder_decoder()
    (folder / "notes.txt").write_text("no part of the model")
    before = contents(folder)
    found = train(folder, "tuned/", "--lora", lora)
    assert contents(folder) == before
    assert contents("tuned").keys() == before.keys() - {"notes.txt"}
    assert found["before"]["loss"] == pytest.approx(
        reference_loss(folder, "decoder_model.onnx"), 1e-5
    )
    for decoder in ["decoder_model.onnx", "decoder_model_merged.onnx"]:
        assert found["after"]["loss"] == pytest.approx(reference_loss("tuned", decoder), 1e-5)
    first = weights_in("tuned/decoder_model.onnx")
    for name, value in weights_in("tuned/decoder_with_past_model.onnx").items():
        np.testing.assert_array_equal(value, first[name.removesuffix("_with_past")])
    encoder = weights_in("tuned/encoder_model.onnx")
    np.testing.assert_array_equal(encoder["embed"], first["table"])
    assert not np.array_equal(
        encoder["encode"], weights_in(folder / "encoder_model.onnx")["encode"]
    )
    assert result("eval", "tuned", "--data", "a.jsonl")["loss"] == pytest.approx(
        found["after"]["loss"], 1e-5
    )


@pytest.mark.parametrize("files", [[""], ["merged"], ["", "_with_past"], ["_with_past", "merged"]])
def test_any_set_of_decoders_generates(files):
    expected = Reference(encoder_decoder("all") / "decoder_model.onnx").greedy(
        [START], 12, **encoded_by("all", [*b"hello", END])
    )
    folder = encoder_decoder(files=files)
    assert result("generate", folder, "--prompt", "hello", "--max-tokens", 12)["tokens"] == expected
    train(folder, "tuned", epochs=100)
    graph = pullback.load("tuned")
    assert list(pullback.predict(graph, "a.jsonl")["target"]) == list(PAIRS.values())


def test_the_layout_of_a_hub_is_kept():
    folder = encoder_decoder()
    (folder / "onnx").mkdir()
    for file in folder.glob("*.onnx"):
        file.rename(folder / "onnx" / file.name)
    found = train(folder, "tuned")
    assert contents("tuned").keys() == contents(folder).keys()
    assert found["after"]["loss"] == pytest.approx(
        reference_loss("tuned/onnx", "decoder_model.onnx"), 1e-5
    )


@pytest.mark.parametrize("encoder", ["", "_quantized"])
def test_the_only_variant_is_the_model(encoder):
    folder = encoder_decoder()
    expected = train(folder, "plain")["after"]
    for file in list(folder.glob("*.onnx")):
        file.rename(file.with_stem(file.stem + (encoder if "enc" in file.stem else "_quantized")))
    assert train(folder, "tuned")["after"] == expected
    assert contents("tuned").keys() == contents(folder).keys()
    (folder / "decoder_model_merged_q4.onnx").write_text("another")
    assert "several variants" in error_of("inspect", folder)
    Path("plain/decoder_model_q4.onnx").write_text("another")
    call("inspect", "plain")


def test_a_source_must_fit_the_positions():
    folder = encoder_decoder()
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": 8}))
    message = error_of("generate", folder, "--prompt", "a" * 9)
    assert "the prompt has 10 tokens, and the model takes 8" in message
    assert "cut to 8" in call("run", folder, "-i", write_rows("b.jsonl", [{"x": "a" * 9}])).stderr


def test_a_folder_with_one_model_saves_as_a_folder_or_as_a_file():
    Path("model").mkdir()
    causal_model(path="model/model.onnx")
    train("model", "tuned")
    train("model", "tuned.onnx")
    assert contents("tuned").keys() == contents("model").keys()
    assert Path("tuned/model.onnx").read_bytes() == Path("tuned.onnx").read_bytes()


def test_saving_again_replaces_the_model_and_no_other_file():
    folder = encoder_decoder()
    path = folder / "decoder_model.onnx"
    model = onnx.load(path)
    onnx.save(model, path, save_as_external_data=True, location="decoder_model.onnx_data")
    train(folder, "tuned")
    Path("tuned/notes.txt").write_text("mine")
    before = contents("tuned")
    found = train("tuned", "tuned")
    after = contents("tuned")
    assert after.keys() - before.keys() == {"decoder_model.onnx.1.data"}
    assert all(after[name] == before[name] for name in ["notes.txt", "decoder_model.onnx.data"])
    assert found["after"]["loss"] == pytest.approx(reference_loss("tuned", path.name), 1e-5)


def test_what_would_give_a_mixed_model_is_refused_before_training():
    folder = encoder_decoder(files=["", "_with_past"])
    command = ["train", folder, "--data", "a.jsonl", *COLUMNS, "-o"]
    other = encoder_decoder("other")
    assert "decoder_model_merged.onnx, which belongs to another" in error_of(*command, other)
    shutil.rmtree(other)
    other.mkdir()
    (other / "config.json").write_text("{}")
    assert "config.json, which belongs to another" in error_of(*command, other)

    path = folder / "decoder_with_past_model.onnx"
    model = onnx.load(path)
    [mix] = [tensor for tensor in model.graph.initializer if tensor.name.startswith("mix")]
    mix.raw_data = (onnx.numpy_helper.to_array(mix) * 2).tobytes()
    onnx.save(model, path)
    assert '"mix_with_past" has no equal in decoder_model.onnx' in error_of(*command, "tuned")
    assert not Path("tuned").exists()


@pytest.mark.parametrize("name", ["decoder_model.onnx", "decoder_model_merged.onnx"])
def test_a_decoder_alone_points_to_its_folder(name):
    decoder = encoder_decoder() / name
    assert "give the folder" in error_of("eval", decoder, "--data", "a.jsonl", *COLUMNS)
    assert "give the folder" in error_of("generate", decoder, "--prompt", "a")


def test_speech_is_transcribed():
    words = ["low hum", "mid", "high"]
    data = write_rows("speech.jsonl", write_tones(words))
    how = ["--audio", "file", "--lr", "0.02", "--epochs", 150]
    found = result("train", encoder_decoder(sound=True), "--data", data, *how, "-o", "tuned")
    assert found["before"]["wer"] >= 1 and found["after"]["wer"] == 0
    assert list(pullback.predict(pullback.load("tuned"), data)["sentence"]) == words
    assert list(pullback.predict(pullback.load("tuned"), ["2.wav"])["sentence"]) == ["high"]
    assert call("run", "tuned", "-i", "1.wav").stdout == "sound,sentence\n1.wav,mid\n"
    write_rows("other.jsonl", write_tones(["low buzz", "mid", "high"]))
    assert result("eval", "tuned", "--data", "other.jsonl")["wer"] == 0.25


def test_a_column_may_name_the_language():
    graph = pullback.load(encoder_decoder(sound=True))
    data = write_rows("speech.jsonl", [row | {"language": "de"} for row in write_tones(["ja"])])
    feeds, labels, _ = pullback.load_dataset(data, graph).batch([0])
    assert feeds["decoder_input_ids"].tolist() == [[START, GERMAN, SAY, PLAIN, *b"ja"]]
    assert labels.tolist() == [[GERMAN, SAY, PLAIN, *b"ja", END]]
    assert json.loads(call("run", "model", "-i", data, "--json").stdout)["results"]
