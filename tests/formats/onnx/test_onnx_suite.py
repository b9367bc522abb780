"""ONNX's own backend tests, under its own runner and tolerances, optimised and not.

A test that is listed as an exception must fail in the way that its list says.
"""

import warnings

import onnx.backend.test
import pytest
from onnx_models import assert_gives
from onnx_nodes import CASES, EXCEPTIONS, feeds_of, recorded

import pullback
from pullback import onnx_backend


class RefusedAtLoad(Exception):
    pass


def suite(optimize):
    """The runner's test functions, by name."""

    class Backend(onnx_backend.Backend):
        @classmethod
        def prepare(cls, model, device="CPU", **_tolerances):
            try:
                return super().prepare(model, device, threads=1, optimize=optimize)
            except pullback.Error as error:
                raise RefusedAtLoad from error

    with warnings.catch_warnings(action="ignore"):
        cases = onnx.backend.test.BackendTest(Backend).test_cases
    return {
        name.removesuffix("_cpu"): test
        for kind in ("Node", "Simple")
        for name, test in vars(cases[f"OnnxBackend{kind}ModelTest"]).items()
        if name.endswith("_cpu")
    }


SUITES = {optimize: suite(optimize) for optimize in (False, True)}
FAILURES = {
    "refused at load": (RefusedAtLoad, None),
    "refused at run": (pullback.Error, None),
    "wrong values": (AssertionError, "Not equal to tolerance"),
    "wrong values unless optimised": (AssertionError, "Not equal to tolerance"),
    "not comparable": (TypeError, "Unable to compare"),
}


@pytest.mark.parametrize("optimize", SUITES, ids=["plain", "optimised"])
@pytest.mark.parametrize("name", SUITES[True])
def test_backend(name, optimize):
    kind = EXCEPTIONS.get(name)
    if kind is None or (optimize and kind == "wrong values unless optimised"):
        SUITES[optimize][name](None)
        return
    error, message = FAILURES[kind]
    with pytest.raises(error, match=message):
        SUITES[optimize][name](None)
    if kind == "not comparable":
        assert_gives(CASES[name].model, feeds_of(name), recorded(name)[1])


def test_exceptions_are_few_and_exist():
    assert len(EXCEPTIONS) <= 40
    assert EXCEPTIONS.keys() <= CASES.keys() <= SUITES[True].keys()
