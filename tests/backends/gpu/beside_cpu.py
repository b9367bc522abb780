"""Runs a function of tensors on a device and on the CPU, and compares the two."""

import numpy as np

import pullback as pb

rng = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return rng.normal(size=shape).astype(dtype)


def traced(function, arrays, dynamic=False):
    graph = pb.Graph()
    feeds = {f"x{i}": array for i, array in enumerate(arrays)}
    inputs = [
        graph.placeholder(name, x.dtype.name, (None, *x.shape[1:]) if dynamic else x.shape)
        for name, x in feeds.items()
    ]
    outputs = function(*inputs)
    return graph, feeds, list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def check(device, function, *arrays, tolerance=2e-6, dynamic=False):
    """The tolerance is a share of a result's largest element. Returns the device's results."""
    graph, feeds, outputs = traced(function, arrays, dynamic)
    results = pb.Session(graph, device=device).run(feeds, outputs)
    for got, want in zip(results, pb.Session(graph).run(feeds, outputs), strict=True):
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, strict=True)
            continue
        atol = tolerance * float(np.abs(want[np.isfinite(want)]).max(initial=0))
        np.testing.assert_allclose(got, want, 0, atol, strict=True)
    return results


def planned_ops(device, function, *arrays, dynamic=False):
    graph, feeds, outputs = traced(function, arrays, dynamic)
    return [step["op"] for step in pb.Session(graph, device=device).profile(feeds, outputs)]
