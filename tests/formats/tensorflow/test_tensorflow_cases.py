"""The reference cases in ../shared, each with the plain and the optimised plan."""

import json
import runpy
import subprocess
import sys

import pytest
from tensorflow_graphs import SHARED, needs_shared

pytestmark = needs_shared

SCRIPT = SHARED / "run_cases.py"
FAMILIES = sorted((SHARED / "cases" / "nd4j-tf").glob("*/"))


def test_control_flow_and_saved_models():
    command = [sys.executable, SCRIPT, SHARED / "cases" / "tf-flow"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.fixture(scope="module")
def check():
    """The script's own check, called here since a process for each case is slow."""
    return runpy.run_path(str(SCRIPT))["check"]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda path: path.name)
def test_nd4j_suite(check, family):
    for path in sorted(family.rglob("case.json")):
        print(path.parent)
        for optimize in (False, True):
            check(path.parent, "values", optimize)
            if "grad" in json.loads(path.read_text()):
                check(path.parent, "gradients", optimize)
