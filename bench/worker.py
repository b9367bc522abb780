"""One side of a comparison, in a process of its own.

The process is stopped whenever it is not being timed. Each engine can then keep its idle threads
spinning, as it does at its best, without taking a core from the other.
"""

import importlib
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench.memory import status_bytes
from bench.sides import SIDES, Job
from bench.workloads import CACHE, WORKLOADS


class ComparisonError(Exception):
    """A side failed, or the two sides do not compute the same thing."""


@dataclass(frozen=True)
class Answers:
    version: str
    results: list[Any]  # Of the first two calls, which also warm the side up.
    trained_weights: int


@dataclass(frozen=True)
class Round:
    seconds: float  # The median call.
    peak_bytes: int  # So far, above the interpreter, the imports and the data.


def time_calls(call: Callable[[], Any], duration: float) -> float:
    """The median time of a call. Short calls are timed in groups, to hide the clock's own cost."""
    samples: list[float] = []
    repeats = 1
    deadline = time.perf_counter() + duration
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        samples.append((time.perf_counter() - start) / repeats)
        repeats = max(1, int(1e-3 / samples[-1]))
    return statistics.median(samples)


def _serve(pipe: Connection, side_key: str, workload_name: str, batch: int, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    os.dup2(2, 1)  # Standard output is the report's.
    side, workload = SIDES[side_key], WORKLOADS[workload_name]
    if side.environment:
        sys.path[:0] = map(str, (CACHE / side.environment).glob("lib/python*/site-packages"))
    try:
        imports = side.imports
        if "torch" in imports and workload.training:
            imports += workload.training.imports
        modules = [importlib.import_module(name) for name in imports]
        job = Job(workload, threads, workload.feeds(batch))
        baseline = status_bytes("VmRSS")
        Path("/proc/self/clear_refs").write_text("5", encoding="ascii")  # Resets VmHWM.
        prepared = side.prepare(job)
        results = [prepared.call(), prepared.call()]
        version = str(getattr(modules[0], "__version__", ""))
        pipe.send(Answers(version, results, prepared.trained_weights))
        while prepared.measure:
            pipe.send(Round(*prepared.measure(pipe.recv())))
        while True:
            seconds = time_calls(prepared.call, pipe.recv())
            pipe.send(Round(seconds, status_bytes("VmHWM") - baseline))
    except EOFError:
        return
    except Exception as error:
        pipe.send(ComparisonError(f"{side.name}: {type(error).__name__}: {error}"))


class Worker:
    """Starts a side. Call `answers` once, `time` as often as needed, and then `close`."""

    def __init__(self, side_key: str, workload_name: str, batch: int, threads: int) -> None:
        self.side_key = side_key
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = (theirs, side_key, workload_name, batch, threads)
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        theirs.close()

    def answers(self) -> Answers:
        answers: Answers = self._receive()
        return answers

    def time(self, duration: float) -> Round:
        self._signal(signal.SIGCONT)
        self._pipe.send(duration)
        result: Round = self._receive()
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _signal(self, number: signal.Signals) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)

    def _receive(self) -> Any:
        try:
            message = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            name = SIDES[self.side_key].name
            raise ComparisonError(f"{name} exited with {self._process.exitcode}") from None
        if isinstance(message, ComparisonError):
            raise message
        self._signal(signal.SIGSTOP)
        return message
