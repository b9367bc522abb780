"""Writes the small network that the C and Fortran examples use: `python surrogate.py OUT.onnx`."""

import sys

import numpy as np

import pullback

random = np.random.default_rng(0)
graph = pullback.Graph()


def weight(name: str, scale: float, *shape: int) -> pullback.Tensor:
    return graph.variable(random.normal(0, scale, shape).astype(np.float32), name)


x = graph.placeholder("x", "float32", [None, 3])
hidden = pullback.tanh(x @ weight("w1", 0.5, 3, 32) + weight("b1", 0.5, 32))
graph.export_onnx(sys.argv[1], {"y": x + hidden @ weight("w2", 0.1, 32, 3)})
