"""OpenVINO, without its telemetry."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.workloads import Feeds

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")
__version__ = openvino.__version__.partition("-")[0]


def open_model(
    path: Path, threads: int, feeds: Feeds, *, exact: bool
) -> Callable[[Feeds], list[Any]]:
    """Unless it is `exact`, it computes in bfloat16 on a processor that can."""
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if exact:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True).values())
