"""The device that the tests of the GPU backend run on: PoCL's, unless `--device` names another."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from paths import ROOT
from pullback._core import _internal

import pullback

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pullback"
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
# The bytes that a step downloads. The gradient's norm shows that the update is safe to make.
LOSS_AND_NORM = 8
STARTED = time.time()

# Otherwise PoCL compiles each kernel once more, for the size of its groups.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")


@pytest.fixture(scope="session")
def device(request):
    """A device that was asked for must work. Without PoCL, the default one skips its tests."""
    asked = request.config.getoption("device")
    try:
        pullback.Session(pullback.Graph(), device=asked or "opencl")
    except pullback.Error as error:
        if asked:
            raise
        pytest.skip(str(error))
    return asked or "opencl"


@pytest.fixture(autouse=True)
def real_hardware(request):
    is_real = (request.config.getoption("device") or "").startswith("cuda")
    if request.node.get_closest_marker("hardware") and not is_real:
        pytest.skip("needs a real GPU: pass --device cuda")


@contextlib.contextmanager
def traffic():
    """Gives a dict, which afterwards has the bytes that this thread "uploaded" and "downloaded"."""
    before, moved = _internal.counters(), {}
    yield moved
    moved |= {way: _internal.counters()[way] - before[way] for way in ("uploaded", "downloaded")}


def nvidia_folder():
    """Where `./dev test` has installed requirements/cuda.txt."""
    found = sorted(CACHE.glob("cuda/lib/python*/site-packages/nvidia"))
    return found[-1] if found else pytest.skip("requirements/cuda.txt is not installed")


def run_under_oclgrind(tests, scratch):
    if not OCLGRIND.exists():
        pytest.skip("oclgrind is not installed")
    variables = {
        "OCL_ICD_VENDORS": str(OCLGRIND),
        # Inlining leaves intrinsics that it cannot run. The usual cache knows nothing of that.
        "OCLGRIND_BUILD_OPTIONS": "-Dalways_inline=noinline",
        "XDG_CACHE_HOME": str(scratch),
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_CHECK_API": "1",
        "OCLGRIND_MAX_ERRORS": "5",
        "OCLGRIND_LOG": str(scratch / "findings"),
        "PULLBACK_GPU_SEPARATE_ARRAYS": "1",
    }
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--device", "opencl", *tests]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=ROOT, env=os.environ | variables
    )
    assert (scratch / "findings").read_text() == ""
    assert done.returncode == 0, done.stdout
