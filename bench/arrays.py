"""The array library beside NumPy. Each expression runs in both, with `m` for the module."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.worker import time_calls

LARGE = (1000, 1000)
EXPRESSIONS = {
    "elementwise": (
        LARGE,
        [
            "a + b",
            "a * 2",
            "a + b[0]",
            "a + b.T",
            "a < b",
            "m.sqrt(a)",
            "m.exp(a)",
            "m.tanh(a)",
            "m.sin(a)",
        ],
    ),
    "reductions": (LARGE, ["a.sum()", "a.sum(0)", "a.sum(1)", "a.max()", "a.argmax(0)", "a.var()"]),
    "transposed copies": (
        LARGE,
        ["a.T.copy()", "a.reshape(100, 100, 100).transpose(2, 0, 1).copy()"],
    ),
    "ten elements": (
        (10,),
        ["a + b", "a * 2", "m.exp(a)", "a.sum()", "a.max()", "a @ b", "m.concatenate([a, b])"],
    ),
    "views and copies of ten": (
        (10,),
        ["a[2:5]", "a[3]", "a.reshape(2, 5)", "a.T", "a.copy()", "m.zeros(10, 'float32')"],
    ),
    "others": (LARGE, ["m.sort(a)", "m.argsort(a[0])", "a ** b", "m.cumsum(a, 1)"]),
}


@dataclass(frozen=True)
class Row:
    kind: str
    expression: str
    seconds: float
    numpy_seconds: float

    @property
    def speedup(self) -> float:
        return self.numpy_seconds / self.seconds


def compile_for(expression: str, module: Any, a: Any, b: Any) -> Callable[[], Any]:
    call: Callable[[], Any] = eval(
        f"lambda: {expression}", {"m": module, "a": module.array(a), "b": module.array(b)}
    )
    return call


def measure(threads: int, rounds: int, duration: float) -> list[Row]:
    """Checks each answer, then times the two libraries in turn."""
    import pullback

    rows = []
    with pullback.thread_limit(threads):
        for kind, (shape, expressions) in EXPRESSIONS.items():
            a, b = np.random.default_rng(0).random((2, *shape), np.float32)
            for expression in expressions:
                ours, theirs = (compile_for(expression, module, a, b) for module in (pullback, np))
                np.testing.assert_allclose(
                    np.asarray(ours(), float), theirs(), 1e-5, err_msg=expression
                )
                times = [
                    [time_calls(call, duration) for call in (ours, theirs)] for _ in range(rounds)
                ]
                rows.append(
                    Row(kind, expression, *map(statistics.median, zip(*times, strict=True)))
                )
    return rows


def as_markdown(rows: list[Row], threads: int) -> str:
    lines = [
        f"### Arrays of float32, {threads} thread{'s' * (threads != 1)}",
        "",
        f"| Kind | Expression | Pullback | NumPy {np.__version__} | Speed |",
        "|---|---|--:|--:|--:|",
    ]
    for kind in EXPRESSIONS:
        group = [row for row in rows if row.kind == kind]
        for row in group:
            times = f"{row.seconds * 1e6:.4g} µs | {row.numpy_seconds * 1e6:.4g} µs"
            lines.append(f"| {kind} | `{row.expression}` | {times} | {row.speedup:.2f}x |")
        mean = statistics.geometric_mean(row.speedup for row in group)
        lines.append(f"| {kind} | **geometric mean** | | | **{mean:.2f}x** |")
    return "\n".join([*lines, ""])
