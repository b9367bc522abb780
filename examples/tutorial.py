"""Writes the model and the tables of docs/tutorial.md into the current folder.

The readings are simulated. The model suits the pumps of one factory, and the tables are from
another, whose pumps run warmer and shake more.
"""

from pathlib import Path

import numpy as np

import pullback

SENSORS = ["temperature", "vibration", "pressure", "current"]
STATES = ["blocked", "healthy", "worn"]
# The mean readings in each state at the first factory, and their standard deviations.
MEANS = np.array([[66, 2.5, 5.2, 12.0], [60, 2.0, 4.0, 10.0], [65, 4.0, 3.7, 11.0]])
DEVIATIONS = np.array([3, 0.5, 0.3, 0.8])
SECOND_FACTORY = np.array([6, 1.2, 0, 0])

random = np.random.default_rng(0)


def write_model(path: str) -> None:
    """Standardises the readings, and scores each state by its log-likelihood."""
    graph = pullback.Graph()
    readings = graph.placeholder("readings", "float32", [None, len(SENSORS)])
    centre = MEANS.mean(0)
    features = (readings - centre.astype("f")) / DEVIATIONS.astype("f")
    means = ((MEANS - centre) / DEVIATIONS).astype("f")
    weight = graph.variable(means.T, "weight")
    bias = graph.variable(-(means**2).sum(1) / 2, "bias")
    graph.export_onnx(path, {"state": pullback.softmax(features @ weight + bias)})


def write_table(path: str, count: int, *, labelled: bool = True) -> None:
    states = np.arange(count) % len(STATES)
    readings = random.normal(MEANS[states] + SECOND_FACTORY, DEVIATIONS)
    rows = [SENSORS, *([f"{value:.1f}" for value in row] for row in readings)]
    if labelled:
        labels = ["label", *(STATES[state] for state in states)]
        rows = [[*row, label] for row, label in zip(rows, labels, strict=True)]
    Path(path).write_text("".join(",".join(row) + "\n" for row in rows))


write_model("pump.onnx")
write_table("train.csv", 900)
write_table("test.csv", 300)
write_table("today.csv", 3, labelled=False)
