"""Runs a test once for each instruction set that the library and this processor both have."""

import contextlib
import ctypes
import functools

import pullback._core
import pytest
from tiny import COMMAND

# Highway's bits. Whichever of its two fallbacks was compiled is the baseline.
_TARGETS = {"avx512": 1 << 8, "avx2": 1 << 9, "baseline": 3 << 61}

_library = ctypes.CDLL(pullback._core.__file__)
_supported = _library._ZN3hwy16SupportedTargetsEv
_supported.restype = ctypes.c_int64
_restrict = _library._ZN3hwy26SetSupportedTargetsForTestEl
_restrict.argtypes = [ctypes.c_int64]
_AVAILABLE = _supported()


@pytest.fixture(params=[name for name, bits in _TARGETS.items() if bits & _AVAILABLE])
def target(request):
    _restrict(_TARGETS[request.param])
    yield request.param
    _restrict(0)


# Rows of the table in mixed_kernels.cpp, with the vectors that they need. The library of models
# emulates AMX where the processor lacks it.
_ROWS = {
    "avx512": ["amx", "avx512_bf16", "avx512_vnni", "widened"],
    "avx2": ["avx_vnni", "avx_vnni_evex", "widened"],
    "baseline": ["neon_dot_model", "widened"],
}


@functools.cache
def models():
    library = ctypes.CDLL(COMMAND.resolve().parents[1] / "lib" / "libpullback_models.so")
    library.use_mixed_kernels.restype = ctypes.c_bool
    library.emulated_tile_products.restype = ctypes.c_int64
    return library


@contextlib.contextmanager
def _using(vectors, row):
    _restrict(_TARGETS[vectors] & _AVAILABLE)
    try:
        yield bool(_TARGETS[vectors] & _AVAILABLE) and models().use_mixed_kernels(row.encode())
    finally:
        models().use_mixed_kernels(None)
        _restrict(0)


def on_kernels(wanted):
    """A fixture that runs a test on each of the wanted rows that can be run here."""

    def runs(choice):
        with _using(*choice) as works:
            return works

    choices = [(vectors, row) for vectors, rows in _ROWS.items() for row in rows if wanted(row)]

    @pytest.fixture(params=list(filter(runs, choices)), ids="-".join)
    def kernels(request):
        with _using(*request.param):
            yield request.param[1]

    return kernels


@contextlib.contextmanager
def assert_uses_tiles(expected):
    """Only emulated tiles can be counted."""
    before = models().emulated_tile_products()
    yield
    assert before < 0 or (models().emulated_tile_products() > before) == expected
    assert not models().holds_emulated_tiles()
