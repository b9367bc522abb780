"""Products, convolutions, pools, norms and resizing."""

import numpy as np

from tflite_cases.writer import (
    ACTIVATIONS,
    NONE,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    byte,
    floats,
    single,
)

IMAGE, VOLUME = floats(2, 7, 6, 4), floats(1, 4, 5, 6, 2)
CASES = {}


def add(title, inputs, results, options=(), **flags):
    assert title not in CASES
    CASES[title] = single(title.split()[0], inputs, results, options, **flags)


def windows(x, kernel, strides, padding, dilations=None, fill=0.0):
    """[batch, positions..., channels, kernel...]."""
    dilations = dilations or [1] * len(kernel)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    if padding == SAME:
        lengths = zip(x.shape[1:], spans, strides, strict=False)
        totals = [max((n - 1) // s * s + span - n, 0) for n, span, s in lengths]
        pairs = [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)]
        x = np.pad(x, pairs, constant_values=fill)
    views = np.lib.stride_tricks.sliding_window_view(x, spans, range(1, x.ndim - 1))
    return views[*(slice(None, None, step) for step in (1, *strides, 1, *dilations))]


def transposed(x, weights, shape, strides, padding):
    """Adds each product where a convolution would read it. `weights` is [kernel..., out, in]."""
    size, rank = np.prod(shape), len(strides)
    places = windows(
        np.arange(size).reshape(shape), weights.shape[:rank], strides, padding, fill=size
    )
    terms = np.tensordot(x, np.moveaxis(weights, (-1, -2), (0, 1)), 1)
    return np.bincount(places.ravel(), terms.ravel(), size + 1)[:-1].reshape(shape)


for title, padding, activation in [("same", SAME, RELU6), ("valid", VALID, RELU_N1_TO_1)]:
    finish = ACTIVATIONS[activation]
    w, b = floats(6, 3, 2, 4), floats(6)
    seen = windows(IMAGE, (3, 2), (2, 1), padding, (1, 3))
    y = np.einsum("bhwcyx,oyxc->bhwo", seen, w)
    add(f"CONV_2D {title}", [IMAGE, w, b], finish(y + b), [padding, 1, 2, activation, 3, 1])

    grouped = seen.reshape(*seen.shape[:3], 2, 2, 3, 2)
    y = np.einsum("bhwgcyx,goyxc->bhwgo", grouped, w[..., :2].reshape(2, 3, 3, 2, 2))
    y = y.reshape(*y.shape[:3], 6) + b
    add(f"CONV_2D {title} in groups", [IMAGE, w[..., :2], b], y, [padding, 1, 2, NONE, 3, 1])

    w, b = floats(1, 3, 2, 8), floats(8)
    y = np.einsum("bhwcyx,yxcm->bhwcm", seen, w.reshape(3, 2, 4, 2)).reshape(*seen.shape[:3], 8)
    options = [padding, 1, 2, 2, activation, 3, 1]
    add(f"DEPTHWISE_CONV_2D {title}", [IMAGE, w, b], finish(y + b), options)

    w, b = floats(2, 3, 2, 2, 3), floats(3)
    y = np.einsum(
        "bdhwczyx,zyxco->bdhwo", windows(VOLUME, (2, 3, 2), (1, 2, 3), padding, (2, 1, 1)), w
    )
    add(f"CONV_3D {title}", [VOLUME, w, b], finish(y + b), [padding, 1, 3, 2, activation, 2, 1, 1])

    shape = [1, 4, 5, 6, 2]
    small = floats(1, 4, 3, 2, 3) if padding == SAME else floats(1, 3, 2, 2, 3)
    y = transposed(small, w, shape, (1, 2, 3), padding)
    options = [padding, 1, 3, 2, NONE]
    add(f"CONV_3D_TRANSPOSE {title}", [shape, w, small, b[:2]], y + b[:2], options)

    w, shape = floats(3, 3, 4, 4), [2, 14, 18, 3] if padding == SAME else [2, 16, 19, 3]
    y = transposed(IMAGE, w.transpose(1, 2, 0, 3), shape, (2, 3), padding)
    add(f"TRANSPOSE_CONV {title}", [shape, w, IMAGE, b], finish(y + b), [padding, 3, 2, activation])

    seen = windows(IMAGE, (3, 2), (2, 1), padding, fill=np.nan)
    for name, y in [
        ("MAX_POOL_2D", np.nanmax(seen, (4, 5))),
        ("AVERAGE_POOL_2D", np.nanmean(seen, (4, 5))),
        ("L2_POOL_2D", np.sqrt(np.nanmean(seen**2, (4, 5)))),
    ]:
        add(f"{name} {title}", [IMAGE], finish(y), [padding, 1, 2, 2, 3, activation])

w, b = floats(5, 8), floats(5)
add("FULLY_CONNECTED", [IMAGE, w, b], np.maximum(IMAGE.reshape(-1, 8) @ w.T + b, 0), [RELU])
add(
    "FULLY_CONNECTED that keeps", [IMAGE, w[:, :4], None], IMAGE @ w[:, :4].T, [NONE, byte(0), True]
)
w = floats(7, 5, 6)
add("BATCH_MATMUL", [IMAGE, w], IMAGE.mT @ w.mT, [True, True])
add("SOFTMAX", [IMAGE], np.exp(2 * IMAGE) / np.exp(2 * IMAGE).sum(-1, keepdims=True), [2.0])
add("LOG_SOFTMAX", [IMAGE], IMAGE - np.log(np.exp(IMAGE).sum(-1, keepdims=True)))
add("L2_NORMALIZATION", [IMAGE], IMAGE / np.linalg.norm(IMAGE, axis=-1, keepdims=True))
near = np.abs(np.arange(4)[:, None] - np.arange(4)) <= 1
y = IMAGE / (2 + 0.3 * IMAGE**2 @ near) ** 0.75
add("LOCAL_RESPONSE_NORMALIZATION", [IMAGE], y, [1, 2.0, 0.3, 0.75])


def resized(x, size, corners, centers, nearest):
    for axis, count in zip((1, 2), size, strict=True):
        length, half = x.shape[axis], 0.5 * centers
        at = (np.arange(count) + half) * ((length - corners) / (count - corners))
        if nearest:
            x = x.take(np.floor(at + 0.5 * corners).astype(int), axis)
        else:
            weights = [np.interp(at - half, np.arange(length), row) for row in np.eye(length)]
            x = np.moveaxis(np.tensordot(x, weights, (axis, 0)), -1, axis)
    return x


for title, flags in [
    ("plain", (False, False)),
    ("corners", (True, False)),
    ("centres", (False, True)),
]:
    y = resized(IMAGE, (12, 4), *flags, nearest=False)
    add(f"RESIZE_BILINEAR {title}", [IMAGE, [12, 4]], y, [None, None, *flags])
    y = resized(IMAGE, (12, 4), *flags, nearest=True)
    add(f"RESIZE_NEAREST_NEIGHBOR {title}", [IMAGE, [12, 4]], y, flags)

even = IMAGE[:, :6]
blocks = even.reshape(2, 3, 2, 3, 2, 4)
deep = blocks.transpose(0, 1, 3, 2, 4, 5).reshape(2, 3, 3, 16)
add("SPACE_TO_DEPTH", [even], deep, [2])
add("DEPTH_TO_SPACE", [deep], even, [2])
many = np.pad(IMAGE, [(0, 0), (1, 0), (0, 0), (0, 0)]).reshape(2, 4, 2, 2, 3, 4)
many = many.transpose(2, 4, 0, 1, 3, 5).reshape(12, 4, 2, 4)
add("SPACE_TO_BATCH_ND", [IMAGE, [2, 3], [[1, 0], [0, 0]]], many)
add("BATCH_TO_SPACE_ND", [many, [2, 3], [[1, 0], [0, 0]]], IMAGE)
