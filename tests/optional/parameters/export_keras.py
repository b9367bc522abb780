"""Exports tiny Keras models through tf2onnx."""

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from architectures import VARIANTS, export_missing
from keras import layers

RNG = np.random.default_rng(0)

# The exact GELU uses Erfc, which tf2onnx cannot convert.
tf.nn.gelu = lambda x, approximate=True, gelu=tf.nn.gelu: gelu(x, approximate=True)


def chain(shape, *steps, dtype="float32"):
    x = inputs = keras.Input(shape, dtype=dtype)
    for step in steps:
        x = step(x)
    return keras.Model(inputs, layers.Dense(3)(x))


def normalization(size):
    return layers.Normalization(mean=RNG.normal(size=size), variance=RNG.uniform(1, 2, size))


def encoder(attention, norm):
    def block(x):
        x = norm()(x + attention(x, x, use_causal_mask=True))
        return norm()(x + layers.Dense(16)(layers.Dense(24, activation="gelu")(x)))

    return block


class Positions(layers.Layer):
    def __init__(self, learned):
        super().__init__()
        self.table = layers.Embedding(10, 16) if learned else None

    def call(self, x):
        if self.table is not None:
            return x + self.table(keras.ops.arange(10))
        angles = np.arange(10)[:, None] / 100 ** np.linspace(0, 1, 8)
        return x + np.concatenate([np.sin(angles), np.cos(angles)], 1).astype("float32")


class MelSpectrogram(layers.Layer):
    """tf2onnx cannot convert the complex numbers of Keras's own layer."""

    def call(self, x):
        basis = np.fft.rfft(np.diag(np.hanning(64))).astype("complex64")
        frames = tf.reshape(x, [-1, 4, 64])
        power = tf.square(frames @ basis.real) + tf.square(frames @ basis.imag)
        return power @ tf.signal.linear_to_mel_weight_matrix(10, 33, 8000, 20, 4000)


def efficientnet():
    block = {"kernel_size": 3, "repeats": 2, "filters_in": 32, "filters_out": 16}
    block |= {"expand_ratio": 2, "id_skip": True, "strides": 2, "se_ratio": 0.25}
    from keras.src.applications.efficientnet import EfficientNet

    return EfficientNet(
        0.25, 1, 32, blocks_args=[block], weights=None, input_shape=(32, 32, 3), classes=3
    )


def convnext_block(x):
    """That of Keras has a grouped convolution, which tf2onnx cannot convert."""
    from keras.src.applications.convnext import LayerScale

    y = layers.LayerNormalization()(layers.DepthwiseConv2D(7, padding="same")(x))
    return x + LayerScale(1e-6, 8)(layers.Dense(8)(layers.Dense(32, activation="gelu")(y)))


MODELS = {
    "normalized_mlp": lambda: chain(
        [6],
        normalization(6),
        layers.Dense(8),
        layers.BatchNormalization(),
        layers.PReLU(),
        layers.Dense(8),
        layers.LayerNormalization(),
    ),
    "rescaled_cnn": lambda: chain(
        [16, 16, 3],
        layers.Rescaling(1 / 255),
        normalization(3),
        layers.Conv2D(8, 3, activation="relu"),
        layers.BatchNormalization(),
        layers.SeparableConv2D(8, 3),
        layers.BatchNormalization(),
        layers.Conv2DTranspose(4, 2, 2),
        layers.GlobalAveragePooling2D(),
    ),
    "lstm": lambda: chain(
        [10], layers.Embedding(30, 8), layers.Bidirectional(layers.LSTM(6)), dtype="int32"
    ),
    "gru": lambda: chain(
        [10, 4], layers.Conv1D(8, 3), layers.GRU(6, return_sequences=True), layers.GRU(6)
    ),
    "transformer": lambda: chain(
        [10],
        layers.Embedding(30, 16),
        Positions(learned=True),
        encoder(layers.MultiHeadAttention(2, 8), layers.LayerNormalization),
        dtype="int32",
    ),
    "grouped_queries": lambda: chain(
        [10],
        layers.Embedding(30, 16),
        Positions(learned=False),
        encoder(layers.GroupQueryAttention(4, 4, 2), layers.RMSNormalization),
        dtype="int32",
    ),
    "spectrogram": lambda: chain(
        [256, 1],
        layers.STFTSpectrogram("log", 32, 16, 32, trainable=False),
        layers.Conv1D(8, 3, activation="relu"),
        layers.GlobalMaxPooling1D(),
    ),
    "mel_spectrogram": lambda: chain(
        [256],
        MelSpectrogram(),
        layers.Conv1D(8, 3, activation="relu"),
        layers.Flatten(),
    ),
    "efficientnet": efficientnet,
    "convnext": lambda: chain(
        [32, 32, 3],
        normalization(3),
        layers.Conv2D(8, 4, 4),
        convnext_block,
        convnext_block,
        layers.GlobalAveragePooling2D(),
        layers.LayerNormalization(),
    ),
    "group_norm": lambda: chain(
        [8, 8, 3],
        layers.Conv2D(8, 3),
        layers.GroupNormalization(2),
        layers.DepthwiseConv2D(3),
        layers.GroupNormalization(2, center=False, scale=False),
        layers.UpSampling2D(),
        layers.Flatten(),
    ),
    "unrolled_rnn": lambda: chain(
        [3, 4],
        layers.BatchNormalization(),
        layers.SimpleRNN(6, return_sequences=True, unroll=True),
        layers.LSTM(6, unroll=True),
    ),
}


def set_values(model, variant):
    if variant == "fresh":
        return
    for weight in model.weights:
        if weight.trainable:
            weight.assign_add(RNG.normal(0, 0.05, weight.shape))
        elif variant == "first" and weight.name.startswith("moving_"):
            weight.assign_add(RNG.uniform(0, 1, weight.shape))


def export(_library, name, _exporter):
    keras.utils.set_random_seed(0)
    model = MODELS[name]()
    signature = [tf.TensorSpec(model.input.shape, model.input.dtype, "x")]
    function = tf.function(lambda x: model(x, training=False))
    for variant in VARIANTS:
        set_values(model, variant)
        tf2onnx.utils.INTERNAL_NAME = 1  # So that each export numbers its nodes alike.
        yield tf2onnx.convert.from_function(function, signature, opset=17)[0].SerializeToString()


if __name__ == "__main__":
    export_missing(["keras"], export)
