"""The device that the tests of the GPU backend run on: PoCL's, unless `--device` names another."""

import pytest

import pullback


@pytest.fixture(scope="session")
def device(request):
    """A device that was asked for must work. Without PoCL, the default one skips its tests."""
    asked = request.config.getoption("device")
    try:
        pullback.Session(pullback.Graph(), device=asked or "opencl")
    except pullback.Error as error:
        if asked:
            raise
        pytest.skip(str(error))
    return asked or "opencl"


@pytest.fixture(autouse=True)
def real_hardware(request):
    is_real = (request.config.getoption("device") or "").startswith("cuda")
    if request.node.get_closest_marker("hardware") and not is_real:
        pytest.skip("needs a real GPU: pass --device cuda")
