"""Where the tests find their files."""

from pathlib import Path

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
DATA = TESTS / "data"
EXPORTED = DATA / "exported"
SHARED = ROOT.parent / "shared"
