"""Tones, files of them, and tiny models that listen."""

import ctypes.util
import json
import struct
import wave
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper
from tiny import save_model


def tone(hertz, seconds, rate=16000):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def write_wav(path, samples, rate=16000):
    """`samples` is a vector, or has a column for each channel. Returns them as they are stored."""
    stored = np.round(np.asarray(samples) * 32768).astype("<i2")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if stored.ndim == 1 else stored.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(stored.tobytes())
    return stored / 32768


# libsndfile's numbers for a container and its encoding.
FORMATS = {
    "float.wav": 0x010006,
    "24.wav": 0x130003,
    "aiff": 0x020002,
    "au": 0x030002,
    "flac": 0x170002,
    "ogg": 0x200060,
    "opus": 0x200064,
    "mp3": 0x230082,
}


def write_sound(path, samples, form, rate=16000):
    """One channel in one of `FORMATS`, by libsndfile's own encoders."""
    library = ctypes.CDLL(ctypes.util.find_library("sndfile"))
    library.sf_open.restype = ctypes.c_void_p
    info = ctypes.create_string_buffer(struct.pack("q5i4x", 0, rate, 1, FORMATS[form], 0, 0))
    file = ctypes.c_void_p(library.sf_open(str(path).encode(), 0x20, info))
    library.sf_write_float(file, np.float32(samples).tobytes(), ctypes.c_int64(len(samples)))
    assert library.sf_close(file) == 0
    return Path(path).read_bytes()


def listener():
    """The mean energy in a few bands, and a dense layer."""
    rng = np.random.default_rng(0)
    nodes = [
        helper.make_node("Conv", ["x", "k"], ["f"], strides=[16]),
        helper.make_node("Abs", ["f"], ["e"]),
        helper.make_node("ReduceMean", ["e"], ["m"], axes=[2], keepdims=0),
        helper.make_node("MatMul", ["m", "w"], ["y"]),
    ]
    weights = {"k": rng.normal(size=(8, 1, 32)) / 4, "w": rng.normal(size=(8, 2)) / 4}
    weights = {name: np.float32(value) for name, value in weights.items()}
    return save_model("m.onnx", nodes, {"x": ["n", 1, "t"]}, {"y": ["n", 2]}, weights)


PITCHES = {"|": 1000, "A": 2000, "B": 3000}


def wav2vec2():
    """Its blank is last but for two added tokens, and padding gives the letter A."""
    filters = np.zeros((6, 1, 160), "f")
    filters[:3, 0] = [tone(hertz, 0.01) / 10 for hertz in PITCHES.values()]
    nodes = [
        helper.make_node("Cast", ["attention_mask"], ["seen"], to=TensorProto.FLOAT),
        helper.make_node("Where", ["heard", "input_values", "filler"], ["masked"]),
        helper.make_node("Unsqueeze", ["masked", "one"], ["u"]),
        helper.make_node("Conv", ["u", "k", "b"], ["c"], strides=[160]),
        helper.make_node("Transpose", ["c"], ["logits"], perm=[0, 2, 1]),
    ]
    nodes[1:1] = [
        helper.make_node("Cast", ["seen"], ["heard"], to=TensorProto.BOOL),
        helper.make_node("Shape", ["input_values"], ["length"], start=1),
        helper.make_node("Slice", ["noise", "zero", "length"], ["filler"]),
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
