"""Solves u'' = -pi^2 sin(pi x) with u(0) = u(1) = 0, by training a network on the equation."""

from itertools import pairwise

import numpy as np

import pullback
from pullback import Graph, Tensor


def network(graph: Graph, x: Tensor) -> Tensor:
    random = np.random.default_rng(0)
    for layer, (rows, columns) in enumerate(pairwise([1, 16, 16, 1])):
        weight = graph.variable(random.normal(0, rows**-0.5, (rows, columns)))
        x = (pullback.tanh(x) if layer else x) @ weight + graph.variable(np.zeros(columns))
    return x


def fit() -> float:
    """The largest distance from the exact solution, sin(pi x)."""
    graph = Graph()
    x = graph.placeholder("x", "float64", [None, 1])
    u = x * (1 - x) * network(graph, x)  # So it meets the boundary conditions by construction.
    curvature = pullback.hessian(u, x, batched=True)[:, :, 0, 0]
    trainer = pullback.Trainer(graph, "mse", pullback.optim.Adam(0.01), output=curvature)

    points = np.linspace(0, 1, 32)[:, None]
    for step in range(601):
        loss = trainer.step({x: points}, -(np.pi**2) * np.sin(np.pi * points))
        if step % 100 == 0:
            print(f"step {step:3}: mean squared residual {loss:.6f}")

    between = np.linspace(0, 1, 101)[:, None]
    (solution,) = pullback.Session(graph).run({x: between}, [u])
    return float(np.abs(solution - np.sin(np.pi * between)).max())


if __name__ == "__main__":
    print(f"largest error: {fit():.1e}")
