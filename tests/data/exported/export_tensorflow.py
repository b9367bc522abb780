"""Writes the keras_* models with tf2onnx. Arguments choose models by name."""

import sys

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers
from recording import BATCH, FOLDER, cotangent_for, normal, save_recording


def mlp(x):
    x = layers.Dense(24, activation="relu")(x)
    x = layers.BatchNormalization()(x)
    x = layers.Dense(16, activation="sigmoid")(x)
    return layers.Dense(4, activation="softmax")(x)


def conv_norm(x, channels, kernel, stride=1):
    x = layers.Conv2D(channels, kernel, stride, padding="same", use_bias=False)(x)
    return layers.BatchNormalization()(x)


def head(x):
    return layers.Dense(4)(layers.GlobalAveragePooling2D()(x))


def resnet(x):
    x = layers.ReLU()(conv_norm(layers.Rescaling(0.5, offset=0.25)(x), 4, 3, 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D()(x))
    y = conv_norm(layers.ReLU()(conv_norm(x, 8, 3, 2)), 8, 3)
    return head(layers.ReLU()(y + conv_norm(x, 8, 1, 2)))


def mobilenet_v2(x):
    x = layers.ReLU(6)(conv_norm(x, 4, 3, 2))
    for stride in (2, 1):
        y = layers.ReLU(6)(conv_norm(x, 12, 1))
        y = layers.DepthwiseConv2D(3, stride, padding="same", use_bias=False)(y)
        y = conv_norm(layers.ReLU(6)(layers.BatchNormalization()(y)), 4, 1)
        x = x + y if stride == 1 else y
    return head(x)


def mobilenet_v3(x):
    x = layers.Activation("hard_swish")(conv_norm(x, 8, 3, 2))
    y = layers.DepthwiseConv2D(5, padding="same", use_bias=False)(x)
    y = layers.Activation("hard_swish")(layers.BatchNormalization()(y))
    gate = layers.Conv2D(4, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    gate = layers.Conv2D(8, 1, activation="hard_sigmoid")(gate)
    return head(x + conv_norm(y * gate, 8, 1))


def recurrent(kind, **options):
    return lambda x: layers.Dense(4)(kind(6, **options)(x))


def deep_recurrent(kind):
    return lambda x: recurrent(kind)(layers.Bidirectional(kind(4, return_sequences=True))(x))


def encoder(x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    # The exact GELU becomes an Erfc node, which ONNX does not define.
    hidden = keras.activations.gelu(layers.Dense(16)(x), approximate=True)
    x = layers.LayerNormalization()(x + layers.Dense(8)(hidden))
    return layers.Dense(4)(layers.GlobalAveragePooling1D()(x))


IMAGE = (12, 11, 3)
STEPS = (7, 5)

# A builder, the shape of one example, and each export's opset and batch size.
MODELS = {
    "keras_mlp": (mlp, (6,), [(7, None), (15, 1)]),
    "keras_resnet": (resnet, IMAGE, [(9, None), (18, 1)]),
    "keras_mobilenet_v2": (mobilenet_v2, IMAGE, [(10, None), (13, None)]),
    "keras_mobilenet_v3": (mobilenet_v3, IMAGE, [(15, None)]),
    "keras_lstm": (recurrent(layers.LSTM), STEPS, [(13, None), (15, 1)]),
    "keras_lstm_deep": (deep_recurrent(layers.LSTM), STEPS, [(17, None)]),
    "keras_gru_unrolled": (recurrent(layers.GRU, unroll=True), (4, 5), [(13, None)]),
    "keras_gru": (recurrent(layers.GRU), STEPS, [(15, None)]),  # Becomes a Loop.
    "keras_encoder": (encoder, (5, 8), [(13, None), (18, 1)]),
}


def build(function, shape, dtype):
    """The same random weights in any dtype, with none of the zeros and ones that hide mistakes."""
    keras.backend.clear_session()
    keras.config.set_floatx(dtype)
    keras.config.set_dtype_policy(dtype)
    x = keras.Input(shape)
    model = keras.Model(x, function(x))
    random = np.random.default_rng(0)
    for weight in model.weights:
        if "gamma" in weight.name or "variance" in weight.name:
            value = random.uniform(0.7, 2.0, weight.shape)
        else:
            value = random.normal(0.0, 0.3, weight.shape)
        weight.assign(value.astype(np.float32).astype(dtype))
    return model


def record(name, model, example):
    x = tf.constant(example, tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = model(x, training=False)
    gradient = tape.gradient(output, x, tf.constant(cotangent_for(output)))
    save_recording(name, {"x": example}, output.numpy(), {"x": gradient.numpy()})


def export(name, model, opset, batch):
    signature = [tf.TensorSpec((batch, *model.input_shape[1:]), name="x")]
    function = tf.function(lambda x: {"y": model(x, training=False)})
    path = FOLDER / f"{name}.tf2onnx{opset}{'_batch1' if batch else ''}.onnx"
    tf2onnx.convert.from_function(function, signature, opset=opset, output_path=str(path))


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        function, shape, variants = MODELS[name]
        record(name, build(function, shape, "float64"), normal(BATCH, *shape))
        for opset, batch in variants:
            export(name, build(function, shape, "float32"), opset, batch)
