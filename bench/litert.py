"""Published TFLite models, and LiteRT at its defaults, which hand them to XNNPACK."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.workloads import MEDIAPIPE, MODELS, Feeds, Workload

# MLPerf Tiny's models are in no package. This folder has them if the reference cases are at hand.
CASES = Path(__file__).parents[2] / "shared" / "cases" / "tflite"


def fetch_mediapipe() -> None:
    with tempfile.TemporaryDirectory() as folder:
        download = ["pip", "download", "--quiet", "--no-deps", "--dest", folder]
        subprocess.run([sys.executable, "-m", *download, "mediapipe==0.10.14"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            for member in map(Path, wheel.namelist()):
                if member.suffix == ".tflite":
                    (MODELS / member.name).write_bytes(wheel.read(str(member)))


def fetch_missing(workloads: list[Workload]) -> None:
    MODELS.mkdir(parents=True, exist_ok=True)
    for workload in workloads:
        if workload.tflite_path.exists():
            continue
        if workload.name in MEDIAPIPE:
            fetch_mediapipe()
        elif (case := CASES / workload.name / "model.tflite").exists():
            shutil.copy(case, workload.tflite_path)


def open_model(path: Path, threads: int) -> Callable[[Feeds], list[Any]]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    (place,) = (each["index"] for each in interpreter.get_input_details())
    outputs = [each["index"] for each in interpreter.get_output_details()]

    def run(feeds: Feeds) -> list[Any]:
        interpreter.set_tensor(place, feeds["x"])
        interpreter.invoke()
        return [interpreter.get_tensor(output) for output in outputs]

    return run
