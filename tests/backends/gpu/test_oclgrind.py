"""Oclgrind, which simulates an OpenCL device, finds no race and no bad access in the kernels.

It is slow, so here it runs the registry. tests/optional/gpu has it run the tests of every family.
"""

from pathlib import Path

from devices import run_under_oclgrind


def test_the_registry_and_bad_indices(tmp_path):
    here = Path(__file__).parent
    tests = [
        f"{here}/test_gpu_registry.py",
        f"{here}/test_gpu_runtime.py::test_a_step_that_fails_changes_nothing",
    ]
    run_under_oclgrind(tests, tmp_path)
