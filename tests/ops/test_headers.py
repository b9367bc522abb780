"""The public headers of the ops."""

import re
from pathlib import Path

import pytest

INCLUDE = Path(__file__).parents[2] / "include"
HEADERS = sorted((INCLUDE / "pullback" / "ops").glob("*.h"))


@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.name)
def test_header_is_reached_and_documents_each_function(header):
    assert f'"pullback/ops/{header.name}"' in (INCLUDE / "pullback" / "pullback.h").read_text()
    lines = header.read_text().splitlines()
    declarations = [i for i, line in enumerate(lines) if re.match(r"[A-Z]\w*&? [\w+*/=-]+\(", line)]
    assert declarations
    assert [lines[i] for i in declarations if not lines[i - 1].startswith("///")] == []
