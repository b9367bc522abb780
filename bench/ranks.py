"""Times `pullback train` on a CNN with one MPI rank and with two, each on one thread."""

import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

MODEL = Path(__file__).parent.parent / "examples/fashion/cnn.onnx"
BATCH = 64
STEPS = 300


def train(ranks: int, folder: Path) -> float:
    """The seconds of one epoch, without starting, loading and saving."""
    command = ["pullback", "train", str(MODEL), "--data", "data.npz", "-o", f"{ranks}.onnx"]
    command += f"--epochs 1 --batch-size {BATCH} --validation 0 --threads 1 --json".split()
    # Unlike Adam, plain descent does not magnify rounding, so the weights can be compared.
    command += ["--optimizer", "sgd", "--lr", "0.01"]
    launcher = ["mpirun", "-n", str(ranks), *(["--allow-run-as-root"] if os.geteuid() == 0 else [])]
    done = subprocess.run(launcher + command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return float(json.loads(done.stdout)["seconds"])


def weights_in(path: Path) -> Any:
    import pullback

    return np.concatenate([weight.numpy().ravel() for weight in pullback.load(path).parameters])


def measure(rounds: int) -> dict[str, float]:
    """The median seconds of a step, and how far apart the two tuned models lie."""
    rng = np.random.default_rng(0)
    images = rng.random((BATCH * STEPS, 1, 28, 28), np.float32)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "data.npz", x=images, y=rng.integers(10, size=len(images)))
        times = [(train(1, folder), train(2, folder)) for _ in range(rounds)]
        difference = np.abs(weights_in(folder / "1.onnx") - weights_in(folder / "2.onnx")).max()
    one, two = (statistics.median(column) / STEPS for column in zip(*times, strict=True))
    return {"one_rank": one, "two_ranks": two, "weight_difference": float(difference)}


def as_sentence(result: dict[str, float]) -> str:
    one, two = result["one_rank"], result["two_ranks"]
    return (
        f"A CNN's step of {BATCH} examples takes {one * 1e3:.2f} ms on one rank and "
        f"{two * 1e3:.2f} ms on two: {one / two:.2f}x. The weights differ by at most "
        f"{result['weight_difference']:.1e}.\n"
    )
