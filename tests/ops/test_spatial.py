"""The public forms of the image ops, which test_tensorflow_ops.py also differentiates."""

import colorsys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pullback

IMAGE = np.random.default_rng(0).random((2, 3, 4, 6))
COLORS = np.random.default_rng(1).random((2, 5, 3))
FILTER = np.random.default_rng(2).random((3, 2, 3))
BLOCKS = IMAGE.reshape(2, 3, 2, 2, 3, 2)
DEEP = BLOCKS.transpose(0, 3, 5, 1, 2, 4).reshape(2, 12, 2, 3)
BATCHED = BLOCKS.transpose(3, 5, 0, 1, 2, 4).reshape(8, 3, 2, 3)
WINDOWS = sliding_window_view(IMAGE, (2, 3), (2, 3))
LOWER = sliding_window_view(np.pad(IMAGE, [(0, 0), (0, 0), (1, 0), (1, 1)]), (2, 3), (2, 3))
SQUARES = sliding_window_view(np.pad(IMAGE**2, [(0, 0), (0, 1), (0, 0), (0, 0)]), 2, 1).mean(-1)
MIDDLE = COLORS.mean((0, 1))


def each_color(function, colors):
    return np.apply_along_axis(lambda color: function(*color), -1, colors)


HSV = each_color(colorsys.rgb_to_hsv, COLORS)
TURNED = each_color(lambda h, s, v: colorsys.hsv_to_rgb((h + 0.7) % 1, s, v), HSV)
VIVID = each_color(lambda h, s, v: colorsys.hsv_to_rgb(h, min(1.5 * s, 1), v), HSV)
BOX = np.array([[1 / 3, 0.2, 1, 0.6]]), np.array([1])

CASES = [
    ("space_to_depth", [IMAGE, 2], {}, DEEP),
    ("depth_to_space", [DEEP, 2], {}, IMAGE),
    ("space_to_batch", [IMAGE, [2, 2], [2, 3]], {}, BATCHED),
    ("batch_to_space", [BATCHED, [2, 2], [-2, -1]], {}, IMAGE),
    (
        "extract_patches",
        [IMAGE, [2, 3]],
        {"padding": "same_lower"},
        LOWER.transpose(0, 1, 4, 5, 2, 3),
    ),
    ("dilation", [IMAGE, FILTER], {}, (WINDOWS + FILTER[:, None, None]).max((4, 5))),
    ("local_response_norm", [IMAGE, 2], {"alpha": 0.5}, IMAGE / (1 + 0.5 * SQUARES) ** 0.75),
    ("crop_and_resize", [IMAGE, *BOX, [3, 3]], {}, IMAGE[1:, :, 1:, 1:4]),
    ("rgb_to_hsv", [COLORS], {}, HSV),
    ("hsv_to_rgb", [HSV], {}, COLORS),
    ("adjust_hue", [COLORS, 0.7], {}, TURNED),
    ("adjust_saturation", [COLORS, 1.5], {}, VIVID),
    ("adjust_contrast", [COLORS, 2], {}, 2 * (COLORS - MIDDLE) + MIDDLE),
]


@pytest.mark.parametrize("name, arguments, options, expected", CASES, ids=[c[0] for c in CASES])
def test_value(name, arguments, options, expected):
    result = np.asarray(getattr(pullback, name)(*arguments, **options))
    np.testing.assert_allclose(result, expected, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("space_to_depth", [IMAGE, 4], "cannot reshape"),
        ("depth_to_space", [IMAGE, 0], "cannot have the length 0"),
        ("space_to_batch", [IMAGE, [2], [0]], "axis 0 cannot be cut"),
        ("extract_patches", [IMAGE, [2]], "cannot slide over"),
        ("rgb_to_hsv", [IMAGE], "cannot split"),
    ],
)
def test_refusal(name, arguments, message):
    with pytest.raises(pullback.Error, match=message):
        getattr(pullback, name)(*arguments)
