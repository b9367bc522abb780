"""The whole life of a chain of nodes, from its file to its destruction, at two lengths."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

LENGTHS = (10_000, 100_000)


def write(length: int, path: Path) -> None:
    import pullback

    graph = pullback.Graph()
    y = x = graph.placeholder("x", "float32", [4])
    for _ in range(length // 2):
        y = pullback.sin(y) + x
    graph.export_onnx(path, {"y": y})


def live(path: str) -> float:
    """The seconds to load, differentiate, plan, run and destroy."""
    import pullback

    start = time.perf_counter()
    graph = pullback.load(path)
    (gradient,) = pullback.grad(graph["y"], [graph["x"]])
    pullback.Session(graph, threads=1).run({"x": np.ones(4, np.float32)}, ["y", gradient])
    del graph, gradient
    return time.perf_counter() - start


def measure(rounds: int) -> list[float]:
    """The median for each length. Each round has a new process, so none finds a warm heap."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{length}.onnx" for length in LENGTHS]
        for length, path in zip(LENGTHS, paths, strict=True):
            write(length, path)
        command = [sys.executable, "-m", "bench.chain"]
        times = [
            [float(subprocess.check_output([*command, path])) for path in paths]
            for _ in range(rounds)
        ]
    return [median(column) for column in zip(*times, strict=True)]


def as_sentence(seconds: list[float]) -> str:
    short, long = seconds
    return (
        f"A chain of {LENGTHS[0]:,} nodes loads, differentiates, plans, runs and is destroyed in "
        f"{short:.3f} s, and one of {LENGTHS[1]:,} in {long:.2f} s: {long / short:.1f}x.\n"
    )


if __name__ == "__main__":
    print(live(sys.argv[1]))
