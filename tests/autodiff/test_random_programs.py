"""Random programs against NumPy and finite differences. PULLBACK_SEEDS sets how many are drawn."""

import os
import random

import numpy as np
import pytest
from random_programs import PLAIN, draw_block, evaluate

import pullback


@pytest.mark.parametrize("seed", range(int(os.environ.get("PULLBACK_SEEDS", 24))))
def test_random_program(seed):
    program = draw_block(random.Random(seed), depth=1 + seed % 3, nesting=0.9)
    numbers = np.random.default_rng(seed)
    graph = pullback.Graph()
    rows = graph.placeholder("rows", "float64", [None if seed % 2 else 3, 2])
    weight = (graph.variable if seed % 4 < 2 else graph.constant)(
        numbers.uniform(-1, 1, 2), "weight"
    )
    y = evaluate(program, pullback, rows, weight, graph.placeholder("start", "int64", []))
    fetches = [y, *pullback.grad(pullback.sin(y), [rows, weight])]
    optimised, plain = (pullback.Session(graph, threads=1, optimize=flag) for flag in (True, False))

    for start in range(3):
        feeds = {"rows": numbers.uniform(-1, 1, (3, 2)), "start": start}
        results = optimised.run(feeds, fetches)
        expected = evaluate(program, PLAIN, feeds["rows"], weight.numpy(), start)
        np.testing.assert_allclose(results[0], expected, rtol=1e-10, atol=1e-12)
        for ours, reference in zip(results, plain.run(feeds, fetches), strict=True):
            np.testing.assert_allclose(ours, reference, rtol=1e-10, atol=1e-12, equal_nan=False)
    pullback.check_gradients(y, [rows, weight], feeds, order=2, probes=2, seed=seed)
