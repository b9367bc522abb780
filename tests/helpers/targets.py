"""Runs a test once for each instruction set that the library and this processor both have."""

import ctypes

import pullback._core
import pytest

# Highway's bits. Whichever of its two fallbacks was compiled is the baseline.
_TARGETS = {"avx512": 1 << 8, "avx2": 1 << 9, "baseline": 3 << 61}

_library = ctypes.CDLL(pullback._core.__file__)
_supported = _library._ZN3hwy16SupportedTargetsEv
_supported.restype = ctypes.c_int64
_restrict = _library._ZN3hwy26SetSupportedTargetsForTestEl
_restrict.argtypes = [ctypes.c_int64]


@pytest.fixture(params=[name for name, bits in _TARGETS.items() if bits & _supported()])
def target(request):
    _restrict(_TARGETS[request.param])
    yield request.param
    _restrict(0)
