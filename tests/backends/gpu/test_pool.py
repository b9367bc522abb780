"""Pools with their gradients, and interpolation."""

from functools import partial

import numpy as np
import pytest
from arrays import sample
from gpu_layers import assert_like_cpu, channels_last, check_with_gradients, normal, results_of

import pullback as pb

# The image, the kernel and the options.
WINDOWS = [
    ((2, 8, 9, 10), [3, 3], {"strides": [2, 2], "before": [1, 1], "after": [1, 1]}),
    ((2, 5, 13, 14), [3, 2], {"strides": [2, 3], "dilations": [3, 2], "before": [2, -1]}),
    ((1, 3, 13, 14), [4, 3], {"strides": [4, 2], "dilations": [2, 4], "before": [3, 5]}),
    ((2, 3, 11), [3], {"strides": [3], "ceil_mode": True}),
    ((2, 4, 4, 5, 6), [2, 3, 2], {"strides": [2, 1, 2], "padding": "same_upper"}),
    ((1, 3, 4), [2], {"before": [3], "after": [3]}),
    ((0, 3, 4), [2], {}),
]


@pytest.mark.parametrize(("image", "kernel", "window"), WINDOWS)
@pytest.mark.parametrize("pool", [pb.max_pool, partial(pb.average_pool, count_padding=True)])
def test_pools(device, pool, image, kernel, window):
    x = sample(np.random.default_rng(0), image, "float32")
    check_with_gradients(device, lambda x: pool(x, kernel, **window), x)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_first_maximum_or_nan_is_chosen(device, dtype):
    x = np.random.default_rng(0).choice([0, 1, 1, -np.inf, -np.inf, np.nan], (2, 4, 9, 9))
    x = channels_last(x.astype(dtype))
    check_with_gradients(device, lambda x: pb.max_pool(x, [2, 2]), x)


def test_indices_of_maxima(device):
    def indices(x):
        return [pb.max_pool_indices(x, [3, 2], strides=[2, 2], before=[1, 0])]

    x = np.round(normal(2, 3, 9, 8))
    np.testing.assert_array_equal(results_of(indices, [x], device=device), results_of(indices, [x]))


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_resize(device, interpolation):
    def resized(x):
        return [pb.resize(x, [11, 4], [2, 3], interpolation=interpolation)]

    x = normal(2, 3, 5, 7)
    for image in (x, channels_last(x), x[:, ::-1, ::2]):
        assert_like_cpu(device, resized, image)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("outside", ["zeros", "edge", "reflect"])
def test_grid_sample(device, outside, align_corners):
    def sampled(x, grid):
        return [pb.grid_sample(x, grid, outside=outside, align_corners=align_corners)]

    x, grid = normal(2, 3, 5, 7), 1.5 * normal(2, 4, 6, 2)
    for image in (x, channels_last(x), x[:, :, ::-1, :1]):
        assert_like_cpu(device, sampled, image, grid, tolerance=1e-5)
