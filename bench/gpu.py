"""Pullback beside PyTorch on one GPU, in one short run that downloads nothing.

One process times both sides of every workload, since opening a GPU takes seconds. Another takes
over only if that one is lost.
"""

import gc
import importlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import Any

from bench import gpu_sides
from bench.gpu_sides import Case, Contender, Steps
from bench.report import align, duration_text
from bench.sections import check_losses, check_outputs
from bench.worker import Answers, time_calls
from bench.workloads import WORKLOADS

# The batch of each workload that keeps a large GPU busy.
FULL_BATCHES = {
    "tiny_mlp": 16384,
    "mnist_mlp": 4096,
    "small_cnn": 1024,
    "lstm": 256,
    "gru": 256,
    "mobilenet_v2": 64,
    "resnet18": 64,
    "resnet50": 64,
    "unet": 32,
    "vit": 64,
    "minilm": 64,
}
MODELS = [*FULL_BATCHES, "distilgpt2_step"]
FIRST_RESULTS = ["mnist_mlp", "resnet18", "minilm"]
TITLES = {
    "inference": "Inference",
    "training": "Training step with Adam",
    "full_training": "Training step at a batch that fills a GPU",
    "bfloat16_training": "The same in bfloat16, beside autocast",
    "first_result": "From opening the file to the first result, in a new process",
}
SECONDS_FOR_A_CASE = 90
# Pullback records a run as a CUDA graph when it sees it for the third time.
WARM_UP_CALLS = 4

Timed = dict[str, float]  # Seconds by column.


@dataclass
class Result:
    case: Case
    seconds: Timed = field(default_factory=dict)
    steps: Steps = field(default_factory=list)
    failure: str = ""

    @property
    def speedup(self) -> float:
        return self.seconds["PyTorch"] / self.seconds["Pullback"]


def cases_of(section: str, names: list[str], device: str) -> list[Case]:
    case = partial(Case, section, device=device)
    if section == "inference":
        return [case(name, 1) for name in names]
    if section == "first_result":
        return [case(name, 1) for name in names if name in FIRST_RESULTS]
    precision = "bfloat16" if section == "bfloat16_training" else "float32"
    return [
        case(
            name,
            training.batch if section == "training" else FULL_BATCHES[name],
            trains=True,
            precision=precision,
        )
        for name in names
        if (training := WORKLOADS[name].training)
    ]


def check(case: Case, ours: Contender, peer: Contender) -> None:
    """Against PyTorch in whole float32, though it is timed at its defaults, which round more."""
    found, expected = (
        Answers("", [side.reference(), side.reference()], side.trained_weights)
        for side in (ours, peer)
    )
    if not case.trains:
        check_outputs(found, expected)
    elif case.precision == "float32":
        check_losses(found, expected)
    else:
        check_losses(found, expected, tolerance=0.01, fall_tolerance=0.2)


def compare(case: Case, rounds: int, profiles: bool) -> Result:
    sides = {"Pullback": gpu_sides.open_pullback(case), "PyTorch": gpu_sides.open_torch(case)}
    check(case, *sides.values())
    for side in sides.values():
        for _ in range(WARM_UP_CALLS):
            side.call()
    timed = [{n: time_calls(side.call, 0.04) for n, side in sides.items()} for _ in range(rounds)]
    seconds = {name: statistics.median(one[name] for one in timed) for name in sides}
    return Result(case, seconds, sides["Pullback"].profile() if profiles else [])


def serve(pipe: Connection, cases: list[Case], rounds: int, profiles: bool) -> None:
    """Sends a result for each case, and whether the device still works after it."""
    for case in cases:
        try:
            result = compare(case, rounds, profiles)
        except Exception as error:
            result = Result(case, failure=f"{type(error).__name__}: {error}")
        gc.collect()
        pipe.send((result, gpu_sides.recover(case.device)))


class Child:
    """Calls `target` with a pipe in another process."""

    def __init__(self, method: str, target: Callable[..., None], *arguments: Any) -> None:
        context: Any = multiprocessing.get_context(method)
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=self._run, args=(target, theirs, *arguments))
        self._process.start()
        theirs.close()

    @staticmethod
    def _run(target: Callable[..., None], *arguments: Any) -> None:
        os.dup2(2, 1)  # Standard output is the report's.
        target(*arguments)

    def receive(self) -> Any:
        if not self._pipe.poll(SECONDS_FOR_A_CASE):
            raise ChildProcessError(f"no answer within {SECONDS_FOR_A_CASE} s")
        try:
            return self._pipe.recv()
        except EOFError:
            self._process.join()
            raise ChildProcessError(f"the process exited with {self._process.exitcode}") from None

    def close(self) -> None:
        self._process.kill()
        self._process.join()


@cache
def start_method(device: str) -> str:
    """A fork saves importing the peers again, but fails if an import has opened the GPU."""
    with closing(Child("fork", lambda pipe: pipe.send(gpu_sides.recover(device)))) as child:
        try:
            return "fork" if child.receive() else "spawn"
        except ChildProcessError:
            return "spawn"


def compare_all(cases: list[Case], rounds: int, profiles: bool) -> Iterator[Result]:
    waiting = list(cases)
    while waiting:
        method = start_method(waiting[0].device)
        with closing(Child(method, serve, waiting, rounds, profiles)) as child:
            works = True
            while waiting and works:
                try:
                    result, works = child.receive()
                except ChildProcessError as error:
                    result, works = Result(waiting[0], failure=str(error)), False
                del waiting[0]
                yield result


def send_first_result(
    pipe: Connection, opener: Callable[[Case], Contender], case: Case, folder: str
) -> None:
    # NVRTC has a cache of its own, which would warm the cold run.
    os.environ.update(XDG_CACHE_HOME=folder, CUDA_CACHE_DISABLE="1")
    for module in gpu_sides.IMPORTS if opener is gpu_sides.open_torch else ["pullback"]:
        importlib.import_module(module)
    start = time.perf_counter()
    opener(case).call()
    pipe.send(time.perf_counter() - start)


def first_result(case: Case) -> Result:
    """Imports do not count. Pullback starts without the libraries that PyTorch's import loads."""
    result = Result(case)
    with tempfile.TemporaryDirectory() as folder:
        for column, method, opener in (
            ("Cold cache", "spawn", gpu_sides.open_pullback),
            ("Pullback", "spawn", gpu_sides.open_pullback),
            ("PyTorch", start_method(case.device), gpu_sides.open_torch),
        ):
            with closing(Child(method, send_first_result, opener, case, folder)) as child:
                try:
                    result.seconds[column] = child.receive()
                except ChildProcessError as error:
                    return Result(case, failure=f"{column}: {error}")
    return result


def export_missing(names: list[str]) -> None:
    """A model that cannot be exported prints why, and its cases then fail for want of a file."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # Looking for a GPU then does not open it.
    # Each process that is forked from here on has these already.
    for module in gpu_sides.IMPORTS:
        importlib.import_module(module)
    missing = [name for name in names if not gpu_sides.onnx_path(name).exists()]
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=gpu_sides.export, args=(name,)) for name in missing]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def profile_lines(steps: Steps, top: int) -> list[str]:
    launched = [step for step in steps if step["device"] != "cpu" or step["downloaded"]]
    seconds: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    for step in launched:
        seconds[step["op"]] += step["seconds"]
        calls[step["op"]] += step["calls"]
    by_op = (f"{op} x{calls[op]} {duration_text(took)}" for op, took in seconds.most_common(top))
    lines = [f"{calls.total()} steps; by op: {', '.join(by_op)}"]
    lines += [f"{duration_text(s['seconds'])} {s['op']} {s['types']}" for s in launched[:top]]
    if on_cpu := Counter(step["op"] for step in launched if step["device"] == "cpu"):
        lines.append(f"on the CPU: {', '.join(f'{op} x{count}' for op, count in on_cpu.items())}")
    return lines


def as_markdown(results: list[Result], top: int) -> str:
    lines = [f"### {TITLES[results[0].case.section]}", ""]
    if timed := [result for result in results if not result.failure]:
        rows = [["Workload", "Batch", *timed[0].seconds, "Speed"]]
        for result in timed:
            times = map(duration_text, result.seconds.values())
            rows.append(
                [result.case.name, str(result.case.batch), *times, f"{result.speedup:.2f}x"]
            )
        # Without the workloads that failed, these would flatter.
        if len(timed) == len(results):
            for label, summary in (("Geometric mean", statistics.geometric_mean), ("Worst", min)):
                figure = summary([result.speedup for result in timed])
                rows.append([f"**{label}**", *[""] * (len(rows[0]) - 2), f"**{figure:.2f}x**"])
        lines += [*align(rows), ""]
    for result in results:
        if result.failure:
            lines += [f"**{result.case.name} failed:** {result.failure}", ""]
        elif result.steps:
            slowest = (f"    {line}" for line in profile_lines(result.steps, top))
            lines += [f"{result.case.name}:", "", *slowest, ""]
    return "\n".join(lines)


def measure(device: str, only: list[str], rounds: int, top: int) -> Iterator[list[Result]]:
    """The results of each section in turn."""
    names = [name for name in MODELS if name in only] or MODELS
    sections = [section for section in TITLES if section in only] or list(TITLES)
    cases = {section: cases_of(section, names, device) for section in sections}
    export_missing(sorted({case.name for some in cases.values() for case in some}))
    firsts = cases.pop("first_result", [])
    results = compare_all([case for some in cases.values() for case in some], rounds, top > 0)
    done: list[Result] = []
    started = time.perf_counter()
    for result in results:
        section, elapsed = result.case.section, time.perf_counter() - started
        print(f"{elapsed:.0f} s, {section}: {result.case.name}", file=sys.stderr)
        done.append(result)
        if len(done) == len(cases[section]):
            yield done
            done = []
    if firsts:
        yield [first_result(case) for case in firsts]
