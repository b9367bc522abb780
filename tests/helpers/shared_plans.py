"""Compares the plan that many shapes share with the plan that one shape has to itself."""

from collections import Counter

import numpy as np

import pullback

#: The steps that fusion makes, and those that are left where it fails.
HEAVY = {
    *("matmul", "matmul_layer", "matmul_int8", "conv", "conv_layer", "conv_transpose"),
    *("conv_transpose_layer", "separable_layers", "attention", "softmax", "standardize"),
    *("lstm", "gru", "gelu", "relu", "clip", "rms_norm", "rope"),
}


def kernels(session, feeds):
    """Each heavy step, with how many operands it has: a fused bias or residual is one more."""
    steps = [step for step in session.profile(feeds) if step["op"] in HEAVY]
    floats = [step for step in steps if step["op"] != "clip" or "-> f" in step["types"]]
    return Counter((step["op"], step["types"].split("->")[0].count("[")) for step in floats)


def sharing_session(graph, all_feeds):
    """A session that has met enough shapes to give the next one a shared plan."""
    session = pullback.Session(graph, threads=1)
    for feeds in all_feeds:
        session.run(feeds)
    return session


def assert_like_static_twin(graph, all_feeds, tolerance=1e-4):
    """Runs all shapes, and compares the kernels and the results at the last."""
    *earlier, feeds = all_feeds
    shared, own = sharing_session(graph, earlier), pullback.Session(graph, threads=1)
    assert kernels(shared, feeds) == kernels(own, feeds)
    for got, want in zip(shared.run(feeds), own.run(feeds), strict=True):
        np.testing.assert_allclose(got, want, atol=tolerance * np.abs(want).max())
    return kernels(shared, feeds)
