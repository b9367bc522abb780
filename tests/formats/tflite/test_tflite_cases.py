"""The published models in ../shared, each with the plain and the optimised plan."""

import json
import runpy

import pytest
from paths import SHARED

FOLDERS = sorted(path.parent for path in (SHARED / "cases" / "tflite").rglob("case.json"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)
def test_case(folder):
    check = runpy.run_path(str(SHARED / "run_cases.py"))["check"]
    for optimize in (False, True):
        check(folder, "values", optimize)
        if "grad" in json.loads((folder / "case.json").read_text()):
            check(folder, "gradients", optimize)
