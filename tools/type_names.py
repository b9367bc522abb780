"""Checks that no two types share a name: `python -m tools.type_names`.

A search for a type should find one definition. Nested types are known by their outer one, and do
not count.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Mapping

from tools.includes import ROOT

# Only a definition at namespace scope starts in the first column.
_DEFINITION = re.compile(
    r"^(?:struct|class|union|enum(?: class)?) (?:\[\[\w+\]\] |alignas\(\w+\) )?"
    r"(\w+)(?: final)?(?: :\s| \{)",
    re.MULTILINE,
)


def clashes(texts: Mapping[str, str]) -> dict[str, list[str]]:
    """Each name that is defined more than once, with its files."""
    files = defaultdict(list)
    for file, text in texts.items():
        for name in _DEFINITION.findall(text):
            files[name].append(file)
    return {name: places for name, places in sorted(files.items()) if len(places) > 1}


def main() -> int:
    paths = [
        path
        for folder in ("include", "src", "cli", "python/src")
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".h", ".cpp")
    ]
    found = clashes({str(path.relative_to(ROOT)): path.read_text("utf-8") for path in paths})
    for name, files in found.items():
        print(f"{name} is defined in {', '.join(files)}")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
