"""Converts Keras's layers in the environment `tensorflow`: `convert_keras.py FOLDER`.

Each gets NAME.tflite, and NAME.npz with its inputs and then Keras's answer.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

sys.path.append(str(Path(__file__).parents[1] / "tensorflow"))
from test_keras_layers import IMAGE, SEQUENCE, all_layers, make

FOLDER = Path(sys.argv[1])


def convert(name, model, inputs):
    if (FOLDER / f"{name}.npz").exists():
        return
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    try:
        converted = converter.convert()
    except Exception:  # Its advice is then to allow TensorFlow's own ops.
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
        converter._experimental_lower_tensor_list_ops = False
        converted = converter.convert()
    (FOLDER / f"{name}.tflite").write_bytes(converted)
    want = model([tf.constant(x) for x in inputs] if len(inputs) > 1 else inputs[0])
    np.savez(FOLDER / f"{name}.npz", *inputs, want)


def convert_layer(name, batch):
    _, call, inputs = make(name, {})
    if any(x.dtype == object for x in inputs):
        return
    arguments = [
        keras.Input(x.shape[1:], batch, x.dtype.name, name=f"x{i}") for i, x in enumerate(inputs)
    ]
    result = call(*arguments)
    if result is arguments[0]:
        return
    model = keras.Model(arguments if len(inputs) > 1 else arguments[0], result)
    convert(f"{name}-{batch or 'any'}", model, inputs)


for name in all_layers():
    # Augmentations pass their input on at inference, and each cell is inside its layer.
    if not name.startswith("Rand") and not name.endswith(("Cell", "Cells")):
        convert_layer(name, None)
for name in ("LSTM", "GRU", "SimpleRNN", "Bidirectional", "ConvLSTM2D"):
    convert_layer(name, 2)

# Only Keras 2's layers become the fused LSTM.
old = tf_keras.layers
for name, layer, x, batch in [
    ("fused-LSTM", old.LSTM(3, return_sequences=True), SEQUENCE, 2),
    ("fused-Bidirectional", old.Bidirectional(old.LSTM(3)), SEQUENCE, 2),
    ("old-LSTM", old.LSTM(3), SEQUENCE, None),
    ("stateful-LSTM", old.LSTM(3, stateful=True), SEQUENCE, 2),
    ("dilated-Conv2D", old.Conv2D(2, 2, dilation_rate=2, padding="same"), IMAGE, None),
]:
    convert(name, tf_keras.Sequential([tf_keras.Input(x.shape[1:], batch), layer]), [x])
