"""Real ND4J, through the Java programs in tests/optional/nd4j."""

import hashlib
import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench.memory import status_bytes
from bench.workloads import CACHE, Array

__version__ = "1.0.0-M2.1"

PROJECT = Path(__file__).parents[1] / "tests" / "optional" / "nd4j"
WARM_UP_SECONDS = 15  # For the JVM's compiler.


def java(program: str, *arguments: object, project: Path = PROJECT) -> list[str]:
    """The command that runs a program. The first time, this fetches ND4J and compiles them all."""
    sources = sorted((project / "java").glob("*.java"))
    digest = hashlib.sha256(b"".join(f.read_bytes() for f in [project / "pom.xml", *sources]))
    folder = CACHE / "nd4j" / digest.hexdigest()[:16]
    if not (folder / "compiled").exists():
        folder.mkdir(parents=True, exist_ok=True)
        machine = platform.machine().replace("aarch64", "arm64")
        options = [f"-D{name}=linux-{machine}" for name in ("platform", "javacpp.platform")]
        options.append(f"-Dmdep.outputFile={folder / 'jars'}")
        maven = ["mvn", "--quiet", "--batch-mode", *options, "dependency:build-classpath"]
        subprocess.run(maven, cwd=project, stdout=sys.stderr, check=True)
        jars = (folder / "jars").read_text()
        subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", folder, *sources], check=True)
        (folder / "compiled").touch()
    jars = (folder / "jars").read_text()
    return ["java", "-cp", f"{jars}:{folder}", program, *map(str, arguments)]


def write_model(name: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(java("Bench", "write", name, path), stdout=sys.stderr, check=True)


class Server:
    """A JVM that runs or trains one model, and times itself. It ends with its input."""

    def __init__(self, model: Path, arrays: list[Array], rate: float, threads: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, f"{i}.npy") for i in range(len(arrays))]
            for file, array in zip(files, arrays, strict=True):
                np.save(file, array)
            self._process = subprocess.Popen(
                java("Bench", "serve", model, *files, *[rate][: len(arrays) - 1]),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"OMP_NUM_THREADS": str(threads)},
            )
            self._answer()  # It has read the arrays.
        self._baseline = status_bytes("VmRSS", self._process.pid)
        self._send("load")
        self._is_warm = False

    def call(self) -> list[float]:
        self._send("call")
        return self._answer()

    def measure(self, duration: float) -> tuple[float, int]:
        """The median time of a call, and the peak of memory."""
        for seconds in [duration] if self._is_warm else [WARM_UP_SECONDS, duration]:
            self._send(str(seconds))
            [median] = self._answer()
        self._is_warm = True
        return median, status_bytes("VmHWM", self._process.pid) - self._baseline

    def _send(self, request: str) -> None:
        print(request, file=self._process.stdin, flush=True)

    def _answer(self) -> list[float]:
        for line in self._process.stdout or ():
            if line.startswith("["):
                return list(json.loads(line))
        raise RuntimeError(f"the JVM exited with {self._process.wait()}")
