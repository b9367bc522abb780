"""Kernels that move data, at sizes that take several patches, vectors and threads."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback

DTYPES = [np.uint8, np.float16, np.float32, np.int64]


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 3, 37, 41), (1, 70, 2, 131), (7, 2, 1, 1030)])
def test_copy_in_any_order(shape, dtype):
    x = numbers(shape, dtype)
    for axes in itertools.permutations(range(4)):
        assert_array_equal(pullback.copy(x.transpose(axes)), x.transpose(axes))
        wide = np.zeros(shape)[::-1].transpose(axes)
        assert_array_equal(
            pullback.assign(wide, np.ascontiguousarray(x.transpose(axes))), x.transpose(axes)
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("layout", [np.copy, channels_last])
def test_take_and_scatter(layout, axis, dtype):
    x = layout(numbers((5, 19, 23, 31), dtype))
    indices = np.random.default_rng(1).integers(-x.shape[axis], x.shape[axis], (2, 4))
    taken = np.take(x, indices, axis)
    assert_array_equal(pullback.take(x, indices, axis), taken)
    expected = x.copy()
    np.add.at(expected, (*[slice(None)] * axis, indices), taken)
    for updates in (taken, np.asfortranarray(taken)):
        assert_array_equal(pullback.scatter(x, indices, updates, axis, combine="add"), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pullback.concatenate([x[:, :1], x], 1),
        lambda x: pullback.pad(x, [0, 0, 1, 1], [0, 0, 1, 1]),
        lambda x: pullback.pad(x, [0, 0, 1, 1], [0, 0, 1, 1], mode="reflect"),
        lambda x: pullback.max_pool(x, [2, 2]),
    ],
)
def test_images_stay_channels_last(function):
    result = function(channels_last(numbers((2, 3, 4, 5), np.float32))).numpy()
    assert np.moveaxis(result, 1, -1).flags.c_contiguous


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(1, 101, 24, 21), (4, 16, 24, 21)])
def test_pools_and_their_gradients(shape, threads):
    x = numbers(shape, np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, ::2]
    windows = windows.reshape(*windows.shape[:4], 9)
    batch, channel, row, column = np.indices(windows.shape[:4])
    cotangent = 9 * numbers(windows.shape[:4], np.float32)
    of_max, of_mean = np.zeros((2, *shape))
    first = windows.argmax(-1)
    np.add.at(of_max, (batch, channel, 2 * row + first // 3, 2 * column + first % 3), cotangent)
    for i, j in np.ndindex(3, 3):
        of_mean[batch, channel, 2 * row + i, 2 * column + j] += cotangent / 9

    graph = pullback.Graph()
    image = graph.placeholder("x", "float32", shape)
    pooled = [
        pool(image, [3, 3], strides=[2, 2]) for pool in (pullback.max_pool, pullback.average_pool)
    ]
    gradients = [pullback.grad(y, [image], cotangent=cotangent)[0] for y in pooled]
    results = pullback.Session(graph, threads=threads).run({image: x}, pooled + gradients)
    for ours, expected in zip(
        results, [windows.max(-1), windows.mean(-1), of_max, of_mean], strict=True
    ):
        np.testing.assert_allclose(ours, expected, rtol=1e-6)
