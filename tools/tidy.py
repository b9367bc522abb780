"""Runs clang-tidy, skipping what has passed before: `python -m tools.tidy BUILD CACHE FILE...`."""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.includes import ROOT, closure_of

COMMAND = (
    "clang-tidy",
    "--quiet",
    f"--header-filter=^{ROOT}/(cli|include|python|src|tests)/",
    # The flags are GCC's, and the build already holds the code to its warnings.
    "--extra-arg=-w",
    "--extra-arg=-Wno-error",
)


def compile_commands(build: Path) -> dict[Path, str]:
    entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    return {Path(entry["file"]).resolve(): entry["command"] for entry in entries}


def choose_units(files: set[Path], units: set[Path]) -> list[Path]:
    """The sources among `files`, and for each header that they miss, one that reaches it."""
    chosen = files & units
    covered = {header for unit in chosen for header in closure_of(unit)}
    for unit in sorted(units - chosen):
        reached = closure_of(unit)
        if (files - covered) & reached:
            chosen.add(unit)
            covered |= reached
    return sorted(chosen)


def fingerprint(unit: Path, settings: str) -> str:
    """Covers all that a verdict depends on but system headers. Checkouts share verdicts."""
    digest = hashlib.sha256(settings.replace(str(ROOT), "").encode())
    for file in sorted(closure_of(unit) | {ROOT / ".clang-tidy"}):
        digest.update(bytes(file.relative_to(ROOT)) + b"\0" + file.read_bytes())
    return digest.hexdigest()


def main(build: Path, cache: Path, files: set[Path]) -> int:
    commands = compile_commands(build)
    version = subprocess.check_output(["clang-tidy", "--version"], text=True)
    cache.mkdir(parents=True, exist_ok=True)

    def passes(unit: Path) -> bool:
        stamp = cache / fingerprint(unit, " ".join([version, *COMMAND, commands[unit]]))
        if stamp.exists():
            return True
        result = subprocess.run(
            [*COMMAND, "-p", str(build), str(unit)], capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        stamp.touch()
        return True

    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or os.cpu_count() or 1)
    with ThreadPoolExecutor(jobs) as pool:
        verdicts = list(pool.map(passes, choose_units(files, set(commands))))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    paths = [Path(argument).resolve() for argument in sys.argv[1:]]
    sys.exit(main(paths[0], paths[1], set(paths[2:])))
