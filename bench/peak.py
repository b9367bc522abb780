"""The arithmetic that a core can do, and that a workload needs."""

import json
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from bench.workloads import Workload


@cache
def core_peak() -> float:
    """Operations a second, with the widest vectors that this processor has."""
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder) / "peak", Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-march=native", source, "-o", program], check=True)
        return float(subprocess.check_output([program]))


@cache
def operations(workload: Workload, batch: int, *, training: bool) -> float:
    """Those of the products in one call, by their definitions: Winograd's method does fewer."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as feeds:
        np.savez(feeds.name, allow_pickle=False, **workload.feeds(batch))
        command = ["pullback", "bench", str(workload.onnx_path), "-i", feeds.name]
        options = ["--profile", "--seconds", "0", "--json", *["--train"] * training]
        steps = json.loads(subprocess.check_output(command + options))["steps"]
    return float(sum(step["flops"] for step in steps))
