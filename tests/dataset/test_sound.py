"""Sound as a model's input, against NumPy."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import run_onnxruntime
from sounds import FORMATS, listener, tone, write_sound, write_wav
from tiny import call, error_of, result, save_model

import pullback

WAV2VEC2 = {"do_normalize": True, "feature_size": 1, "sampling_rate": 16000}
WHISPER = {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 2}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def configure(config):
    Path("preprocessor_config.json").write_text(json.dumps(config))


def fed(files, inputs, **options):
    nodes = [helper.make_node("Identity", [name], [name + "_out"]) for name in inputs]
    outputs = {name + "_out": kind for name, kind in inputs.items()}
    graph = pullback.load(save_model("m.onnx", nodes, inputs, outputs, {}))
    Path("t.csv").write_text("\n".join(["file", *files, ""]))
    data = pullback.load_dataset("t.csv", graph, audio="file", labelled=False, **options)
    return data.batch(list(range(len(files))))[0]


def test_a_waveform_is_normalised_and_padded_behind_its_mask():
    configure(WAV2VEC2)
    clips = [write_wav("a.wav", tone(440, 0.1) + 0.2), write_wav("b.wav", tone(300, 0.05))]
    inputs = {"input_values": ["n", "t"], "attention_mask": (TensorProto.INT64, ["n", "t"])}
    got = fed(["a.wav", "b.wav"], inputs)
    for clip, values, mask in zip(clips, got["input_values"], got["attention_mask"], strict=True):
        want = (clip - clip.mean()) / np.sqrt(clip.var() + 1e-7)
        np.testing.assert_allclose(values, np.pad(want, (0, 1600 - len(clip))), atol=1e-6)
        np.testing.assert_array_equal(mask, np.arange(1600) < len(clip))


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_resampling_keeps_what_fits_and_drops_the_rest(rate):
    too_high = tone(9500, 0.5, rate) / 2 if rate > 19000 else 0
    write_wav("a.wav", tone(440, 0.5, rate) + too_high, rate)
    [got] = fed(["a.wav"], {"x": ["n", "t"]}, sample_rate=16000)["x"]
    assert len(got) == 8000
    np.testing.assert_allclose(got[500:-500], tone(440, 0.5)[500:-500], atol=1e-4)


@pytest.mark.parametrize("form", FORMATS)
def test_each_format_is_read_whole_and_refused_in_part(form):
    want = tone(440, 3) * np.hanning(48000)
    content = write_sound(f"a.{form}", want, form)
    [got] = fed([f"a.{form}"], {"x": ["n", "t"]})["x"]
    np.testing.assert_allclose(got, want, atol=0.05 if form in ("ogg", "opus", "mp3") else 1e-4)
    assert "y: f32[1,48000]" in call("run", passing(), "-i", f"a.{form}", "-o", "y.npy").stdout
    Path(f"a.{form}").write_bytes(content[: len(content) * 9 // 10])
    with pytest.raises(pullback.Error, match=rf"a\.{form}: the sound is (truncated|damaged)"):
        fed([f"a.{form}"], {"x": ["n", "t"]})


def passing():
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    return save_model("m.onnx", nodes, {"x": ["n", "t"]}, {"y": ["n", "t"]}, {})


def test_a_huge_length_is_refused_by_the_header():
    content = bytearray(write_sound("a.flac", tone(440, 0.1), "flac"))
    content[21] |= 1  # The upper bits of the number of samples.
    Path("a.flac").write_bytes(content)
    assert "a sound may have 268435456 samples" in error_of("run", passing(), "-i", "a.flac")


def test_channels_are_mixed_to_the_models():
    stereo = write_wav("s.wav", np.stack([tone(440, 0.1), tone(100, 0.1)], 1))
    mono = write_wav("m.wav", tone(440, 0.1))
    np.testing.assert_allclose(fed(["s.wav"], {"x": ["n", 1, "t"]})["x"], [[stereo.mean(1)]])
    got = fed(["s.wav", "m.wav"], {"x": ["n", "t", 2]})["x"]
    np.testing.assert_allclose(got, [stereo, np.stack([mono, mono], 1)])


def test_a_fixed_length_is_cut_or_padded():
    long, short = write_wav("a.wav", tone(440, 0.1)), write_wav("b.wav", tone(440, 0.05))
    got = fed(["a.wav", "b.wav"], {"x": ["n", 1000]})["x"]
    np.testing.assert_allclose(got, [long[:1000], np.pad(short, (0, 200))])


def log_mel(clip, length, bands):
    frames = np.lib.stride_tricks.sliding_window_view(
        np.pad(np.pad(clip, (0, length - len(clip))), 200, "reflect"), 400
    )[::160][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    filters = [
        np.interp(np.arange(201) * 40, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0])
        for i in range(bands)
    ]
    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    return np.maximum(levels, levels.max() - 8) / 4 + 1


@pytest.mark.parametrize(("seconds", "bands"), [(0.7, 80), (2, 128)])
def test_whispers_features(seconds, bands):
    configure(WHISPER | {"feature_size": bands})
    noise = np.random.default_rng(0).normal(size=round(seconds * 16000)) / 100
    clip = write_wav("a.wav", tone(440, seconds) + noise)
    [got] = fed(["a.wav"], {"input_features": ["n", "bands", "frames"]})["input_features"]
    np.testing.assert_allclose(got, log_mel(clip, 32000, bands), atol=1e-6)


def test_whispers_shape_needs_no_configuration():
    clip = write_wav("a.wav", tone(440, 0.2))
    [got] = fed(["a.wav"], {"x": ["n", 80, 3000]})["x"]
    np.testing.assert_allclose(got, log_mel(clip, 480000, 80), atol=1e-6)


def test_other_features_are_refused():
    configure({"feature_extractor_type": "ASTFeatureExtractor", "num_mel_bins": 128} | WAV2VEC2)
    write_wav("a.wav", tone(440, 0.1))
    with pytest.raises(pullback.Error, match="features of ASTFeatureExtractor are not supported"):
        fed(["a.wav"], {"x": ["n", 1024, 128]})


def test_a_rate_is_not_guessed():
    write_wav("a.wav", tone(440, 0.1, 44100), 44100)
    with pytest.raises(pullback.Error, match=r"44100 Hz, and nothing says .*sample.rate"):
        fed(["a.wav"], {"x": ["n", "t"]})


def test_a_folder_for_each_class():
    clips = []
    for name, hertz in ("high", 2000), ("low", 300):
        for i in range(12):
            clips.append(
                write_wav(f"d/{name}/{i:02}.wav", tone(hertz + 9 * i, 0.02 + i / 100, 8000), 8000)
            )
    Path("d/low/cover.png").write_text("no sound")
    flags = "--sample-rate 8000 --epochs 20 --lr 0.03 --batch-size 8 -o t.onnx"
    call("train", listener(), "--data", "d", *flags.split())
    assert result("eval", "t.onnx", "--data", "d")["accuracy"] == 1
    got = pullback.predict(pullback.load("t.onnx"), "d")
    assert list(got["class"]) == ["high"] * 12 + ["low"] * 12
    # The result of each is that of the sound alone, whatever the lengths of the others.
    want = [run_onnxruntime("t.onnx", {"x": np.float32([[clip]])})[0][0] for clip in clips]
    np.testing.assert_allclose(np.stack([got["high"], got["low"]], 1), want, atol=1e-4)
    assert "d/low/03.wav,low," in call("run", "t.onnx", "-i", "d/low/03.wav").stdout
    assert list(pullback.predict(pullback.load("t.onnx"), ["d/low/03.wav"])["class"]) == ["low"]


def test_a_recogniser_gets_a_head_for_classes():
    """Its mask is for samples, while the head pools steps."""
    rng = np.random.default_rng(0)
    nodes = [
        helper.make_node("Mul", ["x", "attention_mask"], ["m"]),
        helper.make_node("Unsqueeze", ["m", "one"], ["u"]),
        helper.make_node("Conv", ["u", "k"], ["f"], strides=[32]),
        helper.make_node("Abs", ["f"], ["e"]),
        helper.make_node("Transpose", ["e"], ["t"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["t", "w"], ["y"]),
    ]
    weights = {"k": np.float32(rng.normal(size=(8, 1, 32))), "w": np.zeros((8, 5), "f")}
    inputs = {"x": ["n", "s"], "attention_mask": ["n", "s"]}
    save_model("m.onnx", nodes, inputs, {"y": ["n", "t", 5]}, weights | {"one": np.array([1])})
    rows = ["file,pitch"]
    for i in range(8):
        write_wav(f"{i}.wav", tone([300, 2000][i % 2], 0.02 * (i + 1)))
        rows.append(f"{i}.wav,{['low', 'high'][i % 2]}")
    Path("t.csv").write_text("\n".join(rows))
    options = {"audio": "file", "new_head": True, "epochs": 10, "lr": 0.02, "threads": 1}
    assert pullback.fine_tune(pullback.load("m.onnx"), "t.csv", **options).after["accuracy"] == 1


def test_every_faulty_file_is_listed_with_its_line():
    write_wav("good.wav", tone(440, 0.1))
    content = Path("good.wav").read_bytes()
    Path("piped.wav").write_bytes(content[:40] + struct.pack("<I", 0x7FFFF000) + content[44:])
    Path("cut.wav").write_bytes(content[:1000])
    Path("text.wav").write_text("This is no sound, though it is named like one.")
    write_wav("empty.wav", [])
    names = ["good", "cut", "piped", "gone", "text", "empty"]
    Path("t.csv").write_text("file,label\n" + "".join(f"{n}.wav,{len(n) % 2}\n" for n in names))
    lines = call(
        "train", listener(), "--data", "t.csv", "--audio", "file", "-o", "t.onnx", status=1
    )
    assert [line.strip()[:42] for line in lines.stderr.splitlines()] == [
        "error: t.csv: 4 files cannot be used:",
        "t.csv:3: cut.wav: the sound is truncated",
        "t.csv:5: gone.wav: cannot open it: No such",
        "t.csv:6: text.wav: it cannot be read as so",
        "t.csv:7: empty.wav: the sound is empty",
    ]


def test_the_rate_is_only_for_sound():
    np.savez("d.npz", x=np.zeros((2, 1, 64), "f"), y=[0, 1])
    assert "is for sound" in error_of("eval", listener(), "--data", "d.npz", "--sample-rate", 8000)


def test_a_lone_column_of_sounds_is_found():
    write_wav("a.wav", tone(440, 0.1))
    write_wav("b.wav", tone(2000, 0.1))
    Path("t.csv").write_text("path,label\na.wav,low\nb.wav,high\n")
    flags = ["eval", listener(), "--data", "t.csv"]
    assert result(*flags)["loss"] == result(*flags, "--audio", "path")["loss"]


def test_mixed_rates_are_one_error():
    rates = [16000, 44100, 8000]
    for rate in rates:
        write_wav(f"{rate}.wav", tone(440, 0.1, rate), rate)
    Path("t.csv").write_text("path,label\n" + "".join(f"{rate}.wav,0\n" for rate in rates))
    error = error_of("eval", listener(), "--data", "t.csv", "--audio", "path")
    assert "44100.wav: it has 44100 Hz" in error
    assert error.count("--sample-rate") == 1
