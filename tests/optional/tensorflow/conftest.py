import sys
from pathlib import Path

TESTS = Path(__file__).parents[2]
sys.path += [str(TESTS / "python"), str(TESTS / "data" / "tensorflow")]
