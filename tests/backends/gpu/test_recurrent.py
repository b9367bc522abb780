"""LSTMs and GRUs on a GPU, against the CPU's plain plan in float64."""

import numpy as np
import pytest

import pullback


def lstm(projected, weight, hidden, cell):
    states, cells = pullback.lstm(projected, weight, hidden, cell)
    return states + cells * 0.5


CELLS = {
    "lstm": (lstm, lambda batch, units: [(4 * units, units), (batch, units), (batch, units)]),
    "gru": (pullback.gru, lambda batch, units: [(3 * units, units), (units,), (batch, units)]),
}


def results_of(layer, arrays, **options):
    graph = pullback.Graph()
    inputs = [graph.placeholder(f"x{i}", x.dtype, x.shape) for i, x in enumerate(arrays)]
    y = layer(pullback.swapaxes(inputs[0], 0, 1), *inputs[1:])
    fetches = [y, *pullback.grad(pullback.sum(pullback.sin(y)), inputs)]
    feeds = {f"x{i}": x for i, x in enumerate(arrays)}
    return pullback.Session(graph, **options).run(feeds, fetches)


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize(
    ("steps", "batch", "units"),
    [(5, 3, 37), (1, 1, 2), (0, 2, 3), pytest.param(2, 150, 200, id="with products apart")],
)
def test_values_and_gradients(device, name, steps, batch, units):
    layer, shapes_of = CELLS[name]
    shapes = shapes_of(batch, units)
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(s) for s in [(batch, steps, shapes[0][0]), *shapes]]
    arrays[1] /= np.sqrt(units)
    expected = results_of(layer, arrays, optimize=False)
    actual = results_of(layer, [x.astype(np.float32) for x in arrays], device=device)
    for ours, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-4)
