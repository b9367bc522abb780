"""How our time and memory grow when a batch or a sequence becomes ten times as large."""

from contextlib import closing
from dataclasses import dataclass
from statistics import median

from bench.worker import Worker

Size = tuple[str, int]  # A workload and a batch.
PAIRS: list[tuple[Size, Size]] = [
    (("small_cnn", 64), ("small_cnn", 640)),
    (("mobilenet_v2", 2), ("mobilenet_v2", 20)),
    (("lstm", 32), ("lstm", 320)),
    (("lstm", 32), ("lstm_640", 32)),
    (("minilm_48", 2), ("minilm_48", 20)),
    (("minilm_48", 2), ("minilm_480", 2)),
]


@dataclass(frozen=True)
class Row:
    job: str
    small: Size
    large: Size
    time: float
    memory: float


def cost_of(job: str, size: Size, rounds: int, duration: float) -> tuple[float, int]:
    with closing(Worker(f"pullback_{job}", *size, threads=1)) as worker:
        worker.answers()
        results = [worker.time(duration) for _ in range(rounds)]
    return median(result.seconds for result in results), results[-1].peak_bytes


def measure(rounds: int, duration: float) -> list[Row]:
    rows = []
    for job in ("inference", "training"):
        for pair in PAIRS:
            small, large = (cost_of(job, size, rounds, duration) for size in pair)
            rows.append(Row(job, *pair, large[0] / small[0], large[1] / small[1]))
    return rows


def as_markdown(rows: list[Row]) -> str:
    lines = [
        "### At ten times the size, 1 thread",
        "",
        "| Job | From | To | Time | Memory |",
        "|---|---|---|--:|--:|",
    ]
    for row in rows:
        sizes = " | ".join(f"{name}, batch {batch}" for name, batch in (row.small, row.large))
        lines.append(f"| {row.job} | {sizes} | {row.time:.1f}x | {row.memory:.1f}x |")
    return "\n".join([*lines, ""])
