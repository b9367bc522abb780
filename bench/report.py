"""Results as Markdown and as JSON."""

import os
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from bench.peak import core_peak
from bench.sections import SECTIONS, Comparison, Measurement
from bench.sides import SIDES


@dataclass
class Table:
    section: str
    threads: int
    rows: list[Comparison] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # By workload.

    def means(self) -> dict[str, float]:
        """Geometric means. There are none if a workload failed: they would flatter."""
        if self.failures:
            return {}
        return {
            "speedup": geometric_mean(row.speedup for row in self.rows),
            "memory_ratio": geometric_mean(row.memory_ratio for row in self.rows),
        }


def describe_machine() -> str:
    info = Path("/proc/cpuinfo").read_text(encoding="utf-8")
    fields = dict(re.findall(r"^(.+?)\t+: (.*)$", info, re.MULTILINE))
    name = fields.get("model name", platform.machine())
    if "cpu family" in fields:
        name += f" (family {fields['cpu family']}, model {fields['model']})"
    flags = fields.get("flags", "").split()
    vectors = [flag for flag in ("avx2", "avx512f", "amx_tile") if flag in flags]
    cores = f"{len(os.sched_getaffinity(0))} cores of {core_peak() / 1e9:.0f} GFLOP/s"
    return ", ".join([name, *vectors, cores])


def duration_text(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.4g} {unit}"


def _time(measurement: Measurement) -> str:
    return f"{duration_text(measurement.seconds)} ±{measurement.spread / 2:.0%}"


def _memory(measurement: Measurement) -> str:
    return f"{measurement.peak_bytes / 2**20:.1f} MiB"


def _cells(row: Comparison) -> list[str]:
    times = [_time(row.ours), _time(row.peer), f"{row.speedup:.2f}x"]
    memory = [_memory(row.ours), _memory(row.peer), f"{row.memory_ratio:.2f}x"]
    share = "" if row.share_of_peak is None else f"{row.share_of_peak:.0%}"
    return [row.workload, str(row.batch), *times, *memory, share]


def align(rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    header, *body = ([row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in rows)
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    return [f"| {' | '.join(row)} |" for row in (header, rule, *body)]


def as_markdown(table: Table) -> str:
    section = SECTIONS[table.section]
    lines = [f"### {section.title}, {table.threads} thread{'s' * (table.threads != 1)}", ""]
    if table.rows:
        peer = f"{SIDES[section.peers[0]].name} {table.rows[0].peer.version}"
        header = ["Workload", "Batch", "Pullback", peer, "Speed", "Memory", "Peer's", "Ratio"]
        rows = [[*header, "Of peak"], *map(_cells, table.rows)]
        if means := table.means():
            speedup, memory_ratio = (f"**{mean:.2f}x**" for mean in means.values())
            rows.append(["**Geometric mean**", "", "", "", speedup, "", "", memory_ratio, ""])
        lines += [*align(rows), ""]
    for workload, reason in table.failures.items():
        lines += [f"**{workload} failed:** {reason}", ""]
    return "\n".join(lines)


def as_json(tables: list[Table]) -> dict[str, Any]:
    return {
        "machine": describe_machine(),
        "tables": [asdict(table) | {"geometric_mean": table.means()} for table in tables],
    }
