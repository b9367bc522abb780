"""The reference cases in ../shared, each with the plain and the optimised plan."""

import json
import runpy
from unittest import mock

import pytest
from paths import SHARED

import pullback

CASES = sorted((SHARED / "cases" / "keras").glob("*/case.json"))


@pytest.fixture(scope="module")
def check():
    """The script's own check, called here since a process for each case is slow."""
    return runpy.run_path(str(SHARED / "run_cases.py"))["check"]


@pytest.mark.filterwarnings("ignore:.*Theano flipped")
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.parent.name)
def test_case(check, path):
    case = json.loads(path.read_text())
    graph = pullback.load(path.parent / case["model"])
    with mock.patch("pullback.load", return_value=graph):
        for kind in ("values", "gradients") if "grad" in case else ("values",):
            for optimize in (False, True):
                check(path.parent, kind, optimize)
