"""Checks that includes run one way: `python -m tools.layers FILE...`."""

import sys
from pathlib import Path, PurePath

from tools.includes import ROOT, includes_of

# A folder of src/ may use itself and those before it. Beside each are the public headers that it
# defines. A later folder may define single functions of a header, as src/formats does
# `Graph::save`; tools/links.py checks that no earlier one calls those.
LAYERS = {
    "platform": "error",
    "tensor": "dtype limits",
    "graph": "graph state tensor",
    "ops": "control grad ops print tensor_array",
    "autodiff": "custom_op derivatives",
    "passes": "",
    "runtime": "compose profile session",
    "data": "arrays",
    "analysis": "",
    "formats": "load registry",
    "dataset": "data",
    "transform": "transfer",
    "eval": "check evaluation explain loss",
    "train": "optim train",
    "tasks": "benchmark check_plan fine_tune frontend generate predict report summary task",
    "c_api": "pullback pullback_c",
}
ORDER = tuple(LAYERS)
PUBLIC = {header: layer for layer, headers in LAYERS.items() for header in headers.split()}
# A backend is reached only through `ir::Backend`, so it stands outside the order.
ALLOWED = {layer: ORDER[: index + 1] for index, layer in enumerate(ORDER)} | {
    "backends": (*ORDER[: ORDER.index("passes") + 1], "backends")
}
EXEMPT = {
    # These take only the enum `Combine` from a later layer.
    ("src/tensor/transfer.h", "pullback/ops/indexing.h"),
    ("include/pullback/state.h", "pullback/ops/indexing.h"),
}
BACKEND_LIBRARIES = (
    *("hwy/", "immintrin.h"),
    *("CL/", "clblast_c.h", "cublasLt.h", "cuda.h", "nvrtc.h"),
)
# Any other header from outside that is not standard C++ counts as the operating system's.
LIBRARIES = (
    *BACKEND_LIBRARIES,
    *("Eigen/", "unsupported/Eigen/", "farmhash.h", "fmt/", "nanobind/", "nlohmann/", "omp.h"),
    "pcre2.h",
    *("png.h", "re2/", "turbojpeg.h", "unwind.h", "utf8proc.h", "zip.h", "zlib.h"),
    *("gif_lib.h", "sndfile.h", "soxr.h", "tiffio.h", "webp/"),
    *("flatbuffers/", "highwayhash/", "numpy/", "protozero/", "Random123/"),
)
GENERATED = "graph/all_ops.h"  # It lies in the build folder.
C_HEADERS = ("stddef.h", "stdint.h")


def layer_of(path: PurePath) -> str | None:
    """The folder of src/ that a file lies in or, for a public header, is defined by."""
    if path.parts[0] == "include":
        return PUBLIC.get(path.parts[2].removesuffix(".h"), "unlisted")
    return path.parts[1] if path.parts[0] == "src" else None


def objection(source: PurePath, spelling: str, target: PurePath | None) -> str | None:
    """Why `source` may not include `target`. Both are relative to the project's root."""
    # The GPU's kernels include each other by the names that they have in the library.
    if (source.as_posix(), spelling) in EXEMPT or source.suffix == PurePath(
        spelling
    ).suffix == ".cl":
        return None
    if spelling == GENERATED:
        target = PurePath("src", spelling)
    top, layer = source.parts[0], layer_of(source)
    target_layer = layer_of(target) if target else None
    is_standard = target is None and (spelling.isidentifier() or spelling in C_HEADERS)
    is_public = target is not None and target.parts[0] == "include"
    if top == "include" and not (is_standard or is_public):
        return "a public header includes only public and standard headers"
    if top == "cli" and target_layer is not None and not is_public:
        return "the command includes only public headers"
    is_system = target is None and not is_standard and not spelling.startswith(LIBRARIES)
    if is_system and top in ("src", "python") and layer != "platform":
        return "only src/platform and cli/ know the operating system"
    if source.parts[:2] == ("tests", "backends"):
        return None
    if layer != "backends" and (
        target_layer == "backends" or spelling.startswith(BACKEND_LIBRARIES)
    ):
        return "only src/backends knows a backend and its libraries"
    if layer is None or target is None:
        return None
    if layer not in ALLOWED or target_layer not in ALLOWED:
        return "this file or that one has no place in the order of tools/layers.py"
    if target_layer not in ALLOWED[layer]:
        return f"this belongs to src/{target_layer}, which src/{layer} may not use"
    if not is_public and PurePath("src", spelling) != target:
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
