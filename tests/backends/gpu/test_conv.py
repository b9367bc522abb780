"""Convolutions with both of their gradients."""

from functools import partial

import numpy as np
import pytest
from gpu_layers import assert_like_cpu, channels_last, check_with_gradients, normal, ops_of

import pullback as pb

PADDED = {"before": [1, 1], "after": [1, 1]}
UNEVEN = {"strides": [2, 3], "dilations": [3, 2], "before": [2, -1], "after": [0, 3]}
SHARED_FACTOR = {"strides": [4, 2], "dilations": [2, 4], "before": [3, 5], "after": [1, 2]}

# The image, the filter and the options.
CASES = {
    "whole_quads": ((2, 8, 9, 11), (72, 8, 3, 3), PADDED),
    "strided": ((3, 8, 9, 10), (12, 8, 3, 3), {"strides": [2, 2], **PADDED}),
    "strided_1x1": ((2, 8, 7, 6), (12, 8, 1, 1), {"strides": [2, 2]}),
    "long_sum": ((1, 128, 3, 3), (8, 128, 3, 3), PADDED),
    "many_pixels": ((2, 4, 40, 41), (4, 4, 2, 2), {}),
    "large_tiles": ((1, 116, 32, 32), (64, 116, 3, 3), PADDED),
    "odd": ((2, 3, 13, 14), (5, 3, 3, 2), UNEVEN),
    "shared_factor": ((2, 3, 13, 14), (5, 3, 4, 3), SHARED_FACTOR),
    "stride_past_the_image": ((1, 3, 2, 3), (5, 3, 2, 2), {"strides": [5, 4], **PADDED}),
    "groups": ((2, 16, 6, 5), (8, 8, 3, 3), {"groups": 2, **PADDED}),
    "odd_groups": ((2, 6, 6, 5), (9, 2, 2, 3), {"groups": 3, "padding": "same_upper"}),
    "multiplier": ((2, 3, 6, 5), (6, 1, 3, 3), {"groups": 3, "strides": [2, 1]}),
    "one_axis": ((2, 3, 30), (5, 3, 4), {"strides": [3], "before": [2]}),
    "three_axes": ((2, 3, 4, 5, 6), (5, 3, 2, 3, 2), {"strides": [2, 1, 2], "after": [1, 0, 1]}),
    "pointwise": ((2, 8, 5, 6), (12, 8, 1, 1), {}),
    "odd_pointwise": ((2, 3, 5, 6), (5, 3, 1, 1), {}),
    "depthwise": ((3, 40, 15, 14), (40, 1, 3, 3), {"groups": 40, **PADDED}),
    "odd_depthwise": ((2, 5, 13, 14), (5, 1, 2, 5), {"groups": 5, **UNEVEN}),
    "dilated_depthwise": ((2, 5, 13, 14), (5, 1, 4, 3), {"groups": 5, **SHARED_FACTOR}),
    "depthwise_3d": ((2, 4, 4, 5, 6), (4, 1, 2, 3, 2), {"groups": 4, "strides": [2, 1, 2]}),
    "no_examples": ((0, 4, 5, 5), (4, 4, 3, 3), {}),
    "no_channels": ((2, 0, 5, 5), (4, 0, 3, 3), {}),
}


def check_case(device, image, weight, window, dtype="float32", **options):
    x, w = normal(*image, dtype=dtype), normal(*weight, dtype=dtype)
    check_with_gradients(device, partial(pb.conv, **window), x, w, **options)


@pytest.mark.parametrize("name", CASES)
def test_conv(device, name):
    check_case(device, *CASES[name])


@pytest.mark.parametrize(("name", "dtype"), [("odd", "float64"), ("depthwise", "float16")])
def test_other_floats(device, name, dtype):
    check_case(device, *CASES[name], dtype)


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_a_frozen_block_is_one_step(device, groups):
    def block(x, weight, scale, shift):
        return [pb.clip(pb.conv(x, weight, groups, **PADDED) * scale + shift + x, 0, 6)]

    image = channels_last(normal(2, 12, 5, 6))[:, 4:]
    image[0, 1, 2, 3] = np.nan
    arrays = [image, normal(8, 8 // groups, 3, 3), normal(8, 1, 1), normal(8, 1, 1, seed=1)]
    assert_like_cpu(device, block, *arrays, frozen=(1, 2, 3))
    assert ops_of(block, arrays, frozen=(1, 2, 3), device=device) == ["conv_layer"]


def test_a_transposed_layer_gives_its_bias_to_pixels_without_taps(device):
    def layer(x, weight, bias):
        return [pb.relu(pb.conv_transpose(x, weight, [8, 9], strides=[3, 3]) + bias)]

    assert_like_cpu(device, layer, normal(2, 8, 3, 3), normal(8, 12, 2, 2), normal(12, 1, 1))


@pytest.mark.hardware
@pytest.mark.parametrize("way", ["plain", "split"])
@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"),
    [("float32", "float32", 1e-5), ("float32", "bfloat16", 1e-2), ("float16", "float32", None)],
)
def test_large_layers(device, monkeypatch, way, dtype, precision, tolerance):
    monkeypatch.setenv("PULLBACK_GPU_SPLIT_FLOATS", "1" if way == "split" else "0")
    for case in [
        ((8, 64, 28, 28), (128, 64, 3, 3), PADDED),
        ((8, 32, 57, 56), (32, 32, 3, 3), {"strides": [2, 2], **PADDED}),
        ((4, 3, 64, 64), (64, 3, 7, 7), {"strides": [2, 2], "before": [3, 3], "after": [3, 3]}),
    ]:
        check_case(device, *case, dtype, precision=precision, tolerance=tolerance)
