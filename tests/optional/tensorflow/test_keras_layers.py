"""Exports every layer in `keras.layers`, and compares its outputs and gradients."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import pullback

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.uniform(0.05, 0.95, shape).astype(np.float32)


ROWS, SEQUENCE, IMAGE, VOLUME = (
    floats(2, 4),
    floats(2, 6, 4),
    floats(2, 6, 6, 3),
    floats(2, 4, 4, 4, 2),
)
BY_RANK = {"1D": SEQUENCE, "2D": IMAGE, "3D": VOLUME}
CODES = np.array([[1, 3, 0], [2, 2, 4]])
WORDS = np.array([["A b, ñ b!"], ["c"]], dtype=object)
PAIR = [SEQUENCE, floats(2, 6, 4)]
# These only describe or wrap other layers, or are the base of others.
NOT_LAYERS = {
    "Layer",
    "InputLayer",
    "Wrapper",
    "TFSMLayer",
    "TorchModuleWrapper",
    "JaxLayer",
    "FlaxLayer",
}

# A layer's arguments and its input, where those differ from `recipe`'s.
RECIPES = {
    "Activation": (["gelu"], ROWS),
    "Attention": ([], PAIR),
    "AdditiveAttention": ([], PAIR),
    "Bidirectional": ([layers.GRU(3, return_sequences=True)], SEQUENCE),
    "CategoryEncoding": ([5], CODES),
    "CenterCrop": ([3, 4], IMAGE),
    "Dense": ([3], SEQUENCE),
    "Discretization": ([[0.3, 0.6]], ROWS),
    "Dot": ([2], PAIR),
    "EinsumDense": (["abc,cd->abd", (6, 2)], SEQUENCE),
    "Embedding": ([5, 3], CODES),
    "ReversibleEmbedding": ([5, 3], CODES),
    "GroupNormalization": ([2], SEQUENCE),
    "GroupedQueryAttention": ([2, 4, 2], tuple(PAIR)),
    "HashedCrossing": ([5], [CODES[:, :1], CODES[:, 1:2]]),
    "Hashing": ([5], CODES),
    "IntegerLookup": ([None, 1, None, -1, [3, 4]], CODES),
    "Lambda": ([lambda x: x * x], ROWS),
    "MaxNumBoundingBoxes": ([3], IMAGE),
    "MelSpectrogram": ([16, 8], floats(2, 64)),
    "MultiHeadAttention": ([2, 3], tuple(PAIR)),
    "Normalization": ([-1, 0.5, 2.0], ROWS),
    "Permute": ([(2, 1)], SEQUENCE),
    "Pipeline": ([[layers.Rescaling(2.0), layers.CenterCrop(2, 2)]], IMAGE),
    "RandomColorJitter": ([(0, 1), 0.5], IMAGE),
    "RandomCrop": ([3, 4], IMAGE),
    "RandomFlip": ([], IMAGE),
    "RandomPosterization": ([4], IMAGE),
    "RandomShear": ([0.2, 0.2], IMAGE),
    "RandomTranslation": ([0.2, 0.2], IMAGE),
    "RepeatVector": ([3], ROWS),
    "Rescaling": ([2.0, 1.0], IMAGE),
    "Reshape": ([(3, -1)], SEQUENCE),
    "Resizing": ([4, 9], IMAGE),
    "RNN": ([layers.LSTMCell(3)], SEQUENCE),
    "SpectralNormalization": ([layers.Dense(3)], ROWS),
    "STFTSpectrogram": (["log", 8, 4], floats(2, 32, 1)),
    "StackedRNNCells": ([[layers.GRUCell(3), layers.SimpleRNNCell(2)]], SEQUENCE),
    "StringLookup": ([None, 1, None, "[UNK]", ["c"]], WORDS),
    "TernaryDense": ([3], ROWS),
    "TextVectorization": ([], WORDS),
    "TimeDistributed": ([layers.Dense(2)], SEQUENCE),
}

# Settings with which a layer exports other ops.
VARIANTS = [
    ("HashedCrossing", {"output_mode": "one_hot"}),
    ("Hashing", {"salt": 3, "mask_value": 2}),
    ("TextVectorization", {"output_mode": "tf_idf"}),
    ("TextVectorization", {"output_mode": "multi_hot", "ngrams": 2}),
    ("TextVectorization", {"split": "character", "output_sequence_length": 4}),
]


def recipe(name):
    if name in RECIPES:
        return RECIPES[name]
    if name in ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"):
        return [], PAIR
    x = next((x for rank, x in BY_RANK.items() if rank in name), IMAGE)
    if "ConvLSTM" in name:
        return [2, 2], np.stack([x, x[::-1]], 1)
    if "Conv" in name:
        return [2] if "Depthwise" in name else [2, 2], x
    if "LSTM" in name or "GRU" in name or "RNN" in name:
        return [3], SEQUENCE
    if "Pool" in name:
        return [] if "Global" in name else [2], x
    if "Cropping" in name:
        return [1], x
    return [0.5] if name.startswith("Random") or "Dropout" in name or "Noise" in name else [], x


def all_layers():
    """One name for each class, although some have two."""
    classes = inspect.getmembers(layers, inspect.isclass)
    names = {kind: name for name, kind in classes if issubclass(kind, layers.Layer)}
    return sorted(set(names.values()) - NOT_LAYERS)


def make(name, settings):
    """The layer with random weights, a function that calls it, and its inputs."""
    arguments, x = recipe(name)
    layer = getattr(layers, name)(*arguments, **settings)
    if name.endswith(("Cell", "Cells")):
        layer = layers.RNN(layer)
    if name == "TextVectorization":
        layer.adapt(x)

    def call(*inputs):
        return layer(*([list(inputs)] if isinstance(x, list) else inputs), training=False)

    inputs = list(x) if isinstance(x, list | tuple) else [x]
    call(*map(tf.constant, inputs))
    for seed, weight in enumerate(layer.trainable_weights):
        weight.assign(np.random.default_rng(seed).normal(0, 0.5, weight.shape))
    return layer, call, inputs


@pytest.mark.parametrize(
    ("name", "settings"), [(name, {}) for name in all_layers()] + VARIANTS, ids=str
)
def test_layer(name, settings, tmp_path):
    layer, call, inputs = make(name, settings)
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    specs = [
        tf.TensorSpec([None, *x.shape[1:]], tf.as_dtype(x.dtype), key) for key, x in feeds.items()
    ]
    archive = keras.export.ExportArchive()
    archive.track(layer)
    archive.add_endpoint("serve", call, specs)
    archive.write_out(str(tmp_path / "model"), verbose=False)
    graph = pullback.load(tmp_path / "model")
    session = pullback.Session(graph)
    model = tf.saved_model.load(str(tmp_path / "model"))
    tensors = [tf.constant(x) for x in inputs]
    is_float = inputs[0].dtype.kind == "f"
    with tf.GradientTape() as tape:
        tape.watch(tensors if is_float else [])
        expected = model.serve(*tensors)
    (got,) = session.run(feeds)
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4)
    if not is_float or not expected.dtype.is_floating:
        return
    cotangent = floats(*got.shape)
    gradient = pullback.grad(graph.outputs[0], [graph["x0"]], cotangent=cotangent)
    wanted = tape.gradient(expected, tensors[0], tf.constant(cotangent), "zero")
    np.testing.assert_allclose(
        session.run(feeds, gradient)[0], tf.convert_to_tensor(wanted), rtol=1e-3, atol=1e-4
    )
