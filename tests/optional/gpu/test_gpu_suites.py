"""What would take CI too long on PoCL. `./dev check-all gpu` runs tests/backends/gpu with it."""

import json
import runpy

import pytest
from devices import run_under_oclgrind
from onnx.backend.test.runner import Runner
from onnx_nodes import CASES, PASSING, feeds_of, recorded
from paths import SHARED, TESTS

from pullback import onnx_backend

SHARED_CASES = sorted(
    path.parent
    for folder in ("nd4j-tf", "keras", "tflite")
    for path in (SHARED / "cases" / folder).rglob("case.json")
)
# The others start processes, or repeat these kernels.
WHOLE_SYSTEM = (
    "gpu_cases gpu_tasks gpu_runtime gpu_training device_arrays nvrtc oclgrind vendor_headers"
)
FAMILIES = [
    path
    for path in sorted((TESTS / "backends" / "gpu").glob("test_*.py"))
    if path.stem.removeprefix("test_") not in WHOLE_SYSTEM.split()
]


@pytest.mark.parametrize("name", PASSING)
def test_onnx_node(name, device):
    """By the comparison and the tolerances of ONNX's own runner."""
    case = CASES[name]
    found = onnx_backend.prepare(case.model, device, threads=1).run(feeds_of(name))
    Runner.assert_similar_outputs(recorded(name)[1], found, case.rtol, case.atol)


@pytest.fixture(scope="module")
def check():
    """The script's own check, called here since each new process would open the device again."""
    return runpy.run_path(str(SHARED / "run_cases.py"))["check"]


@pytest.mark.parametrize("folder", SHARED_CASES, ids=lambda path: str(path.relative_to(SHARED)))
def test_shared_case(folder, check, device):
    has_gradient = "grad" in json.loads((folder / "case.json").read_text())
    for kind in ["values", "gradients"][: 1 + has_gradient]:
        check(folder, kind, True, device=device)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda path: path.stem)
def test_under_oclgrind(family, tmp_path):
    run_under_oclgrind([family], tmp_path)
