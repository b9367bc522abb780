"""ONNX's own backend tests, optimised and not. One that is listed as an exception must fail."""

import unittest
import warnings

import onnx.backend.test
from onnx_models import SUITE_EXCEPTIONS

from pullback import onnx_backend

KINDS = ("Node", "Simple", "PyTorchConverted", "PyTorchOperator")


def suite(name, optimize):
    class Backend(onnx_backend.Backend):
        @classmethod
        def prepare(cls, model, device="CPU", **_tolerances):
            return super().prepare(model, device, threads=1, optimize=optimize)

    with warnings.catch_warnings(action="ignore"):
        cases = onnx.backend.test.BackendTest(Backend).test_cases
    tests = {}
    for kind in KINDS:
        for method, test in vars(cases[f"OnnxBackend{kind}ModelTest"]).items():
            if method.endswith("_cpu"):
                is_listed = method.removesuffix("_cpu") in SUITE_EXCEPTIONS
                tests[method] = unittest.expectedFailure(test) if is_listed else test
    assert {f"{listed}_cpu" for listed in SUITE_EXCEPTIONS} <= tests.keys()
    return type(name, (unittest.TestCase,), tests)


TestPlain = suite("TestPlain", optimize=False)
TestOptimised = suite("TestOptimised", optimize=True)
