"""Reads and resolves the #include lines of the project's C++ files."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_SEARCHED = [ROOT / folder for folder in ("include", "src", "tests", "cli", "python", ".")]
_INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


@dataclass(frozen=True)
class Include:
    line: int
    spelling: str
    target: Path | None  # None for a header from outside the project.


@cache
def includes_of(path: Path) -> list[Include]:
    """Every #include in a file, whatever the conditions around it."""
    found = []
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if match := _INCLUDE.match(line):
            candidates = (folder / match[1] for folder in (path.parent, *_SEARCHED))
            target = next((file.resolve() for file in candidates if file.is_file()), None)
            found.append(Include(number, match[1], target))
    return found


def closure_of(path: Path) -> set[Path]:
    """A file and the project's headers that it reaches."""
    reached = set()
    pending = [path]
    while pending:
        file = pending.pop()
        if file not in reached:
            reached.add(file)
            pending += [include.target for include in includes_of(file) if include.target]
    return reached
