"""Attention on a GPU, against NumPy in float64 and the CPU's gradients."""

import numpy as np
import pytest

import pullback

HEADS_FIRST = (0, 2, 3, 1, 4)

random = np.random.default_rng(0)


def reals(*shape):
    return random.standard_normal(shape).astype(np.float32)


def attend(queries, keys, values, mask):
    queries, keys, values = (x.astype(np.float64) for x in (queries, keys, values))
    scores = queries @ keys.swapaxes(-1, -2) / np.sqrt(queries.shape[-1]) + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ values


def results_on(device, arrays, mask):
    """The heads are views of [batch, position, group, head, depth], as a projection gives them."""
    graph = pullback.Graph()
    inputs = [graph.placeholder(f"x{i}", "float32", x.shape) for i, x in enumerate(arrays)]
    y = pullback.attention(*(pullback.transpose(x, HEADS_FIRST) for x in inputs), mask=mask)
    fetches = [y, *pullback.grad(pullback.sum(pullback.sin(y)), inputs)]
    feeds = {f"x{i}": x for i, x in enumerate(arrays)}
    session = pullback.Session(graph, device=device)
    places = {step["op"]: step["device"] for step in session.profile(feeds, fetches)}
    assert places["attention"].startswith(device)
    assert places["attention_backward"].startswith(device)
    return session.run(feeds, fetches)


@pytest.mark.parametrize(
    ("batch", "heads", "shared", "length", "positions"),
    [
        (2, 3, 3, 5, 7),
        (1, 3, 1, 1, 150),
        (2, 2, 1, 37, 37),
        pytest.param(2, 4, 1, 2100, 2100, marks=pytest.mark.hardware, id="in bands"),
    ],
)
def test_values_and_gradients(device, batch, heads, shared, length, positions):
    arrays = [
        reals(batch, length, 2, heads, 12),
        reals(batch, positions, 2, shared, 12),
        reals(batch, positions, 2, shared, 10),
    ]
    mask = np.triu(np.full((length, positions), -np.inf, np.float32), positions - length + 1)
    results = results_on(device, arrays, mask)
    expected = attend(*(x.transpose(HEADS_FIRST) for x in arrays), mask)
    np.testing.assert_allclose(results[0], expected, atol=3e-6)
    for actual, wanted in zip(results[1:], results_on("cpu", arrays, mask)[1:], strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=3e-5)


def test_a_wholly_masked_row_is_as_on_the_cpu(device):
    arrays = [reals(1, 4, 1, 2, 12), reals(1, 6, 1, 2, 12), reals(1, 6, 1, 2, 10)]
    mask = np.zeros((4, 6), np.float32)
    mask[2] = -np.inf
    pairs = zip(results_on(device, arrays, mask), results_on("cpu", arrays, mask), strict=True)
    for actual, wanted in pairs:
        np.testing.assert_allclose(actual, wanted, atol=3e-6)
