"""Checks that includes run one way: `python -m tools.layers FILE...`."""

import sys
from pathlib import Path, PurePath

from tools.includes import ROOT, includes_of

# A folder of src/ may include itself and those before it.
ORDER = (
    "platform",
    "tensor",
    "graph",
    "ops",
    "autodiff",
    "passes",
    "runtime",
    "data",
    "formats",
    "train",
    "tasks",
    "c_api",
)
# The backend is reached only through the kernel table, so it stands outside the order.
ALLOWED = {layer: ORDER[: index + 1] for index, layer in enumerate(ORDER)} | {
    "cpu": ("platform", "tensor", "graph", "ops", "cpu")
}
BACKEND_LIBRARIES = ("hwy/", "dnnl", "oneapi/")
C_HEADERS = ("stddef.h", "stdint.h")


def layer_of(path: PurePath | None) -> str | None:
    return path.parts[1] if path and path.parts[0] == "src" else None


def objection(source: PurePath, spelling: str, target: PurePath | None) -> str | None:
    """Why `source` may not include `target`. Both are relative to the project's root."""
    if source.parts[0] == "include":
        is_standard = target is None and (spelling.isidentifier() or spelling in C_HEADERS)
        is_public = target is not None and target.parts[0] == "include"
        if not (is_standard or is_public):
            return "a public header includes only public and standard headers"
        return None
    if source.parts[0] == "cli" and layer_of(target) is not None:
        return "the command includes only public headers"
    if source.parts[:2] == ("tests", "backends"):
        return None
    layer, target_layer = layer_of(source), layer_of(target)
    if layer != "cpu" and (target_layer == "cpu" or spelling.startswith(BACKEND_LIBRARIES)):
        return "only src/cpu knows the backend and its libraries"
    if layer is None or target is None or target.parts[0] == "include":
        return None
    if layer not in ALLOWED:
        return f"src/{layer} has no place in the order of tools/layers.py"
    if target_layer not in ALLOWED[layer]:
        return f"src/{layer} may include only {', '.join(ALLOWED[layer])}"
    if PurePath("src", spelling) != target:
        return "write the path relative to src/"
    return None


def main(files: list[str]) -> int:
    status = 0
    for file in files:
        path = Path(file).resolve()
        for include in includes_of(path):
            target = include.target.relative_to(ROOT) if include.target else None
            if reason := objection(path.relative_to(ROOT), include.spelling, target):
                print(f"{file}:{include.line}: {include.spelling}: {reason}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
