"""Makes each test independent of those that ran before it. `--shuffle SEED` checks that."""

import random
import sys

import numpy as np
import pytest
from paths import TESTS

STATES = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--shuffle", type=int, metavar="SEED", help="run the tests in a random order")
    parser.addoption("--device", help='where the tests of the GPU backend run (default: "opencl")')


def pytest_collection_modifyitems(config, items):
    if (seed := config.getoption("shuffle")) is not None:
        random.Random(seed).shuffle(items)


def pytest_collection_finish(session):
    session.stash[STATES] = [
        (value, value.bit_generator.state)
        for module in list(sys.modules.values())
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(TESTS))
        for value in vars(module).values()
        if isinstance(value, np.random.Generator)
    ]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """A test finds the random generators of the tests' modules as importing them left them."""
    for generator, state in item.session.stash[STATES]:
        generator.bit_generator.state = state
