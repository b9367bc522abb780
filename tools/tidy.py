"""Runs clang-tidy, skipping what has passed before: `python -m tools.tidy BUILD CACHE FILE...`."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.includes import ROOT, closure_of

# From version 22 on, checks skip system headers, which makes them several times as fast.
TIDY = shutil.which("clang-tidy-22") or "clang-tidy"
OPTIONS = ("--quiet", f"--header-filter=^{ROOT}/(cli|include|python|src|tests)/")
# The build already holds the code to its warnings.
LANGUAGE = ("-std=c++20", "-DNDEBUG", "-DFMT_SHARED", "-w")


def preprocessor_flags(build: Path) -> dict[Path, list[str]]:
    """The include paths and definitions of each C++ source. Its other flags are GCC's."""
    entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    wanted = re.compile(r"(?<= )(?:-[ID]|-isystem ?)\S+")
    return {
        Path(entry["file"]).resolve(): " ".join(wanted.findall(entry["command"]))
        .replace('\\"', '"')
        .split()
        for entry in entries
        if entry["file"].endswith(".cpp")
    }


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


def shared_flags(build: Path) -> list[str]:
    """Precompiles the common headers with the compiler that comes with clang-tidy, if one does."""
    openmp = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    flags = [*LANGUAGE, "-idirafter", openmp]
    compiler = Path(shutil.which(TIDY) or TIDY).resolve().with_name("clang++")
    if not compiler.exists():
        return flags
    header, compiled = ROOT / "cmake/common.h", build.resolve() / "tidy.pch"
    command = [str(compiler), *flags, "-fpch-instantiate-templates", "-xc++-header", str(header)]
    subprocess.run([*command, "-o", str(compiled)], check=True)
    return [*flags, "-include-pch", str(compiled)]


def main(build: Path, cache: Path, files: set[Path]) -> int:
    flags = preprocessor_flags(build)
    shared = shared_flags(build)
    version = subprocess.check_output([TIDY, "--version"], text=True)
    cache.mkdir(parents=True, exist_ok=True)

    def passes(unit: Path) -> bool:
        stamp = cache / fingerprint(unit, " ".join([version, *OPTIONS, *flags[unit]]))
        if stamp.exists():
            return True
        command = [TIDY, *OPTIONS, str(unit), "--", *shared, *flags[unit]]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        stamp.touch()
        return True

    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or os.cpu_count() or 1)
    with ThreadPoolExecutor(jobs) as pool:
        verdicts = list(pool.map(passes, choose_units(files, set(flags))))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    paths = [Path(argument).resolve() for argument in sys.argv[1:]]
    sys.exit(main(paths[0], paths[1], set(paths[2:])))
