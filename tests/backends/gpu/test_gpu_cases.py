"""Some of the reference cases in ../shared. tests/optional/gpu has the others."""

import subprocess
import sys

import pytest
from paths import SHARED


@pytest.mark.skipif(not SHARED.exists(), reason="../shared is missing")
@pytest.mark.parametrize("folder", ["reported", "tf-flow"])
def test_cases(folder, device):
    command = [sys.executable, SHARED / "run_cases.py", SHARED / "cases" / folder]
    done = subprocess.run([*command, "--device", device], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
