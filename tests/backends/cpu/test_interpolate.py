"""The kernel of `grid_sample`, against the plain plan."""

import numpy as np
import pytest

import pullback as pb


@pytest.mark.parametrize("outside", ["zeros", "edge", "reflect"])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("images", "grids", "channels"), [(2, 2, 3), (1, 3, 19), (2, 1, 5)])
def test_bilinear_sample(outside, align_corners, channels_last, images, grids, channels):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(images, channels, 5, 7)).astype("f4")
    if channels_last:
        x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    grid = rng.uniform(-4, 4, (grids, 23, 13, 2)).astype("f4")
    grid[0, 0, :6, 0] = [-1, 1, np.nan, np.inf, -np.inf, 1e6]
    graph = pb.Graph()
    inputs = (
        graph.placeholder("x", x.dtype, x.shape),
        graph.placeholder("grid", x.dtype, grid.shape),
    )
    graph.set_outputs([pb.grid_sample(*inputs, outside=outside, align_corners=align_corners)])
    got, expected = (
        pb.Session(graph, threads=2, optimize=optimize).run({"x": x, "grid": grid})[0]
        for optimize in (True, False)
    )
    np.testing.assert_allclose(got, expected, atol=1e-5)
