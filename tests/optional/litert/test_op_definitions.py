"""LiteRT gives the answers that the tests of single ops expect."""

import pytest
from exporting import assert_close
from litert_runs import in_litert
from tflite_cases import CASES


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.in_litert])
def test_litert_agrees(name):
    case = CASES[name]
    assert_close(in_litert(case.writer.to_bytes(), case.feeds, len(case.runs)), case.runs, 1e-5)
