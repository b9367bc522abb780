"""Builds and runs jacobian.c against the library beside the Python module."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from bench.sides import surrogate

ROOT = Path(__file__).parent.parent


def time_jacobian(calls: int) -> dict[str, Any]:
    """The seconds of a forward call and of one with the Jacobian, and their allocations."""
    import pullback

    graph = pullback.Graph()
    y = surrogate(pullback.tanh, graph.constant)(graph.placeholder("x", "float32", [None, 16]))
    libraries = Path(pullback.__file__).parents[2] / "lib"
    with tempfile.TemporaryDirectory() as folder:
        program, model = Path(folder) / "jacobian", Path(folder) / "surrogate.onnx"
        graph.export_onnx(model, {"y": y})
        flags = [f"-I{ROOT}/include", f"-L{libraries}", "-lpullback", f"-Wl,-rpath,{libraries}"]
        subprocess.run(["cc", "-O2", ROOT / "bench/jacobian.c", "-o", program, *flags], check=True)
        result: dict[str, Any] = json.loads(subprocess.check_output([program, model, str(calls)]))
    return result


def as_sentence(times: dict[str, Any]) -> str:
    return (
        f"From C, the value takes {times['forward'] * 1e6:.2f} us, and with the Jacobian "
        f"{times['jacobian'] * 1e6:.2f} us: {times['jacobian'] / times['forward']:.1f} times as "
        f"long, with {times['allocations']} allocations.\n"
    )
