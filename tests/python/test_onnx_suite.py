"""ONNX's own backend tests, optimised and not. One that is listed as an exception must fail."""

import unittest
import warnings

import onnx.backend.test
from onnx_models import SUITE_EXCEPTIONS

from pullback import onnx_backend

KINDS = ("Node", "Simple", "PyTorchConverted", "PyTorchOperator")


class Runner(onnx.backend.test.BackendTest):
    @classmethod
    def assert_similar_outputs(cls, ref_outputs, outputs, *tolerances, **options):
        """The base class cannot compare sequences that hold arrays of rank 0."""
        for want, got in zip(ref_outputs, outputs, strict=True):
            assert isinstance(got, list) == isinstance(want, list)
            arrays = (want, got) if isinstance(want, list) else ([want], [got])
            super().assert_similar_outputs(*arrays, *tolerances, **options)


def suite(name, optimize):
    class Backend(onnx_backend.Backend):
        @classmethod
        def prepare(cls, model, device="CPU", **_tolerances):
            return super().prepare(model, device, threads=1, optimize=optimize)

    with warnings.catch_warnings(action="ignore"):
        cases = Runner(Backend).test_cases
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
