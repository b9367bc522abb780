"""Checks that calls run one way: `python -m tools.links BUILD_FOLDER`.

A public header may declare functions of several layers, so includes do not show every cycle. The
symbols of the library's objects do.
"""

import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from tools.includes import ROOT
from tools.layers import ALLOWED

Symbols = list[tuple[str, str]]  # Each with the letter that `nm` has for its kind.
# Any layer may name an op, or ask for a backend.
SHARED = re.compile(r"pullback::ops::k[A-Z]\w*|pullback::ir::(rounding_cpu|cpu|gpu)_backend\(.*")
HELPER_PROGRAM = PurePath("platform/hdf5/program.cpp")  # It is no part of the library.


def symbols_of(file: Path) -> Symbols:
    listing = subprocess.check_output(["nm", "--demangle", "--extern-only", file], text=True)
    # A line holds an address of 16 digits, the kind and the name.
    return [(line[17], line[19:]) for line in listing.splitlines()]


def wrong_calls(sources: Mapping[PurePath, Symbols]) -> Iterator[str]:
    """A message for each use of a later layer. The paths are relative to src/."""
    homes = {name: source for source in sources for kind, name in sources[source] if kind in "TDBR"}
    for source, symbols in sources.items():
        for kind, name in symbols:
            home = None if SHARED.fullmatch(name) else homes.get(name)
            if kind == "U" and home and home.parts[0] not in ALLOWED[source.parts[0]]:
                yield f"src/{source}: it uses {name} of src/{home}, which is in a later layer"


def main(build: str) -> int:
    objects = Path(build, "src/CMakeFiles/pullback.dir")
    files = (file.relative_to(ROOT / "src") for file in sorted((ROOT / "src").rglob("*.cpp")))
    sources = (file for file in files if file != HELPER_PROGRAM)
    messages = list(
        wrong_calls({source: symbols_of(objects / f"{source}.o") for source in sources})
    )
    sys.stdout.writelines(f"{message}\n" for message in messages)
    return 1 if messages else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
