"""The README's chart, from the benchmark's JSON.

./dev bench --only inference training --json | python3 -m bench.chart > docs/speed.svg
"""

import json
import math
import sys
from typing import Any

PANELS = {"inference": "Inference, beside ONNX Runtime", "training": "Training, beside PyTorch"}
COLOURS = {1: "#2f6fbd", 2: "#e0892b"}  # By threads.
LEFT, TOP, PANEL, ROW, OCTAVE = 112, 46, 350, 26, 64


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{words}</text>'


def bar(x: float, y: float, speed: float, colour: str) -> str:
    """It starts at 1x, and each doubling is as long as the last."""
    length = OCTAVE * math.log2(speed)
    box = f'x="{x + min(length, 0):.0f}" y="{y}" width="{abs(length):.0f}" height="10"'
    label = text(x + max(length, 0) + 4, y + 9, f"{speed:.2f}x", 'font-size="10"')
    return f'<rect {box} fill="{colour}"/>{label}'


def draw(tables: list[dict[str, Any]]) -> str:
    tables = [table for table in tables if table["section"] in PANELS]
    names = list(dict.fromkeys(row["workload"] for table in tables for row in table["rows"]))
    width, bottom = LEFT + PANEL * len(PANELS), TOP + ROW * len(names)
    parts = [
        text(LEFT - 8, TOP + ROW * i + 15, name, 'text-anchor="end"')
        for i, name in enumerate(names)
    ]
    starts = {section: LEFT + 12 + PANEL * i for i, section in enumerate(PANELS)}
    for section, x in starts.items():
        parts.append(text(x, 20, PANELS[section], 'font-weight="bold"'))
        parts.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="#444"/>')
        for threads, colour in COLOURS.items():
            words = f"{threads} thread{'s' * (threads != 1)}"
            parts.append(text(x + 64 * (threads - 1), 36, words, f'fill="{colour}"'))
    for table in tables:
        for row in table["rows"]:
            y = TOP + ROW * names.index(row["workload"]) + 11 * (table["threads"] - 1)
            parts.append(
                bar(starts[table["section"]], y, row["speedup"], COLOURS[table["threads"]])
            )
    size = f'width="{width}" height="{bottom + 8}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    print(draw(json.load(sys.stdin)["tables"]))
