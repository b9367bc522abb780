"""The functions of keras.ops, and TensorFlow's, as nodes of Functional models."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops
from keras_models import Case, check, functional, reals

x, y = reals(4, 6), reals(4, 6)

UNARY = (
    "abs arcsinh arctan cbrt ceil celu copy cos cosh deg2rad elu erf erfc exp exp2 expm1 floor "
    "gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh isfinite isnan leaky_relu log_sigmoid "
    "log_softmax logical_not nan_to_num negative normalize ones_like ravel reciprocal relu relu6 "
    "round selu sigmoid sign silu sin sinc sinh soft_shrink softmax softplus softsign sort "
    "sparse_plus sparsemax square squareplus stop_gradient tanh tanh_shrink transpose tril triu "
    "trunc zeros_like argsort flip diff rms_normalization layer_normalization"
)
POSITIVE = "log log10 log1p log2 sqrt rsqrt arccos arcsin arctanh"
BINARY = (
    "add subtract multiply divide divide_no_nan true_divide floor_divide mod maximum minimum "
    "arctan2 hypot logaddexp equal not_equal less less_equal greater greater_equal logical_and "
    "logical_or logical_xor append"
)
REDUCTIONS = (
    "sum prod max min amax mean var std logsumexp all any argmax argmin cumsum cumprod median "
    "count_nonzero average norm"
)


def each(names, build):
    return {name: functools.partial(build, getattr(ops, name)) for name in names.split()}


KERAS = {
    **each(UNARY, lambda f, a, b: f(a)),
    **each(POSITIVE, lambda f, a, b: f(ops.sigmoid(a))),
    **each(BINARY, lambda f, a, b: f(a, b)),
    **each(REDUCTIONS, lambda f, a, b: f(a, axis=1)),
    "whole": lambda a, b: [ops.sum(a), ops.argmax(a), ops.mean(a, (1, 2), keepdims=True)],
    "operators": lambda a, b: (2 - a) * 0.5 / (b * b + 1) ** 1.5 + (-a) @ np.ones((6, 6), "f"),
    "promotion": lambda a, b: [
        ops.cast(a > 0, "int32") * 0.5,
        ops.cast(a, "int32") + 1,
        a * (b > 0),
    ],
    "getitem": lambda a, b: [a[:, 1], a[..., ::-2], a[:, None, 1:-1], a[0]],
    "reshape": lambda a, b: ops.squeeze(ops.expand_dims(ops.reshape(a, (-1, 2, 12)), 1), 1),
    "axes": lambda a, b: ops.moveaxis(ops.swapaxes(ops.transpose(a, (0, 2, 1)), 0, 1), 0, -1),
    "joins": lambda a, b: [ops.concatenate([a, b], -1), ops.stack([a, b], 1), ops.hstack([a, b])],
    "splits": lambda a, b: [
        *ops.split(a, 2, -1),
        *ops.split(a, [1, 3], 1),
        *ops.unstack(b, axis=1),
    ],
    "pads": lambda a, b: [
        ops.pad(a, [(0, 0), (1, 2), (0, 1)], constant_values=2.0),
        ops.pad(a, [(0, 0), (1, 2), (0, 1)], "reflect"),
    ],
    "repeats": lambda a, b: [ops.tile(a, (1, 2, 1)), ops.repeat(a, 2, 1), ops.roll(a, 2, -1)],
    "where": lambda a, b: [
        ops.where(a > 0, a, b),
        ops.where(a > b, 1.0, a),
        ops.clip(a, -0.3, 0.4),
    ],
    "take": lambda a, b: [ops.take(a, [2, 0], 2), ops.take_along_axis(a, ops.argsort(b), -1)],
    "one_hot": lambda a, b: ops.one_hot(ops.argmax(a, -1), 6),
    "top_k": lambda a, b: list(ops.top_k(a, 2)),
    "products": lambda a, b: [
        ops.einsum("bij,bkj->bik", a, b),
        ops.tensordot(a, np.ones((6, 2), "f"), 1),
        ops.dot(a, np.ones((6, 2), "f")),
    ],
    "moments": lambda a, b: list(ops.moments(a, [1], keepdims=True)),
    "windows": lambda a, b: [
        ops.conv(a, reals(6, 2), padding="same"),
        ops.depthwise_conv(a, reals(6, 2)),
        ops.conv_transpose(a, reals(2, 6), 2),
        ops.max_pool(a, 2),
        ops.average_pool(a, 3, 1, "same"),
    ],
    "images": lambda a, b: [
        ops.image.resize(ops.reshape(a, (-1, 4, 2, 3)), (5, 3)),
        ops.image.rgb_to_grayscale(ops.reshape(a, (-1, 4, 2, 3))),
        ops.image.extract_patches(ops.reshape(a, (-1, 4, 2, 3)), 2),
    ],
    "attention": lambda a, b: ops.dot_product_attention(
        *(ops.reshape(each, (-1, 4, 2, 3)) for each in (a, b, b)), is_causal=True
    ),
    "stft": lambda a, b: list(ops.stft(ops.reshape(a, (-1, 24)), 8, 4, 8)),
}


def batch(a):
    return tf.shape(a)[0]


TENSORFLOW = {
    "operators": lambda a, b: (2 - a) * 0.5 / (b * b + 1) ** 1.5 + (-a) @ np.ones((6, 6), "f"),
    "compare": lambda a, b: [
        a > b,
        tf.equal(a, b),
        tf.logical_and(a < 0, b >= 0),
        tf.maximum(a, 0.1),
    ],
    "unary": lambda a, b: [
        f(tf.sigmoid(a))
        for f in (tf.abs, tf.exp, tf.math.log, tf.sqrt, tf.square, tf.tanh, tf.sin, tf.math.rsqrt)
    ],
    "nn": lambda a, b: [
        f(a)
        for f in (tf.nn.relu, tf.nn.relu6, tf.nn.softmax, tf.nn.gelu, tf.nn.silu, tf.nn.leaky_relu)
    ],
    "reductions": lambda a, b: [
        tf.reduce_sum(a, 1),
        tf.reduce_mean(a, [1, 2], keepdims=True),
        tf.reduce_max(a),
        tf.math.reduce_std(a, -1),
        tf.argmax(a, -1),
        tf.cumsum(a, 1, exclusive=True),
        tf.norm(a, axis=-1),
        tf.math.l2_normalize(a, -1),
    ],
    "getitem": lambda a, b: [a[:, 1], a[..., ::-2], a[:, tf.newaxis, 1:-1], a[:, : batch(b) - 1]],
    "reshape": lambda a, b: tf.squeeze(tf.expand_dims(tf.reshape(a, [batch(a), 2, -1]), 1), 1),
    "joins": lambda a, b: [tf.concat([a, b], -1), tf.stack([a, b], 1), tf.add_n([a, b, a])],
    "splits": lambda a, b: [*tf.split(a, 2, -1), *tf.split(a, [1, -1], 1), *tf.unstack(b, axis=1)],
    "arrays": lambda a, b: [
        tf.transpose(a, [0, 2, 1]),
        tf.pad(a, [[0, 0], [1, 2], [0, 1]], "REFLECT"),
        tf.tile(a, [1, 2, 1]),
        tf.repeat(a, 2, 1),
        tf.reverse(a, [1]),
        tf.slice(a, [0, 1, 2], [-1, 2, 3]),
        tf.gather(a, [2, 0], axis=2),
        tf.gather(a, tf.argmax(b, -1), batch_dims=2),
    ],
    "where": lambda a, b: [tf.where(a > 0, a, b), tf.clip_by_value(a, -0.3, 0.4)],
    "made": lambda a, b: [
        a + tf.ones_like(a),
        tf.zeros([batch(a), 2]),
        tf.cast(tf.range(batch(a)), tf.float32),
        tf.one_hot(tf.argmax(a, -1), 6),
    ],
    "matmul": lambda a, b: tf.matmul(a, b, transpose_b=True),
    "images": lambda a, b: [
        tf.image.resize(tf.reshape(a, (-1, 4, 2, 3)), (5, 3)),
        tf.nn.depth_to_space(tf.reshape(a, (-1, 3, 2, 4)), 2),
        tf.nn.max_pool2d(tf.reshape(a, (-1, 4, 2, 3)), 2, 2, "SAME"),
    ],
    "backend": lambda a, b: tf_keras.backend.sum(tf_keras.backend.relu(a) * b, axis=1),
    "preprocess": lambda a, b: tf_keras.applications.resnet50.preprocess_input(
        tf.reshape(a, (-1, 4, 2, 3))
    ),
}


def run_case(k, build, path, **options):
    case = Case(lambda _, a, b: build(a, b), (x, y), **options)
    # Each model reads both inputs.
    model = functional(k, lambda _, a, b: [*tf.nest.flatten(build(a, b)), a + b], case.inputs)
    check(k, model, case, path)


@pytest.mark.parametrize("name", KERAS)
def test_keras_ops(name, tmp_path):
    has_gradient = name not in ("floor_divide", "median")
    run_case(keras, KERAS[name], tmp_path / "model.keras", gradients=has_gradient)


@pytest.mark.parametrize("name", ["add", "getitem", "softmax", "joins"])
def test_keras_ops_in_h5(name, tmp_path):
    run_case(keras, KERAS[name], tmp_path / "model.h5")


@pytest.mark.parametrize("container", [".keras", ".h5"])
@pytest.mark.parametrize("name", TENSORFLOW)
def test_tf_op_lambda(name, container, tmp_path):
    if container == ".keras" and name in ("getitem", "preprocess"):
        pytest.skip("tf-keras cannot put an ellipsis into an archive")
    run_case(tf_keras, TENSORFLOW[name], tmp_path / f"model{container}")
