"""The vector casts agree with their definition, in whole vectors and in the rest."""

import numpy as np
import pytest
from targets import target  # noqa: F401

import pullback

pytestmark = pytest.mark.usefixtures("target")

SPECIAL = [np.nan, np.inf, -np.inf, 3e9, -3e9, 255.9, 256, -0.9, -1, 127.5, -128.5, 70000.5]


@pytest.mark.parametrize("count", [1, 15, 16, 67, 5000])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_floats_truncate_saturate_as_int32_and_wrap(dtype, count):
    x = np.resize(np.float32([*SPECIAL, *np.linspace(-300, 300, 41)]), count)
    whole = np.clip(np.trunc(np.nan_to_num(np.float64(x))), -(2**31), 2**31 - 1).astype("i8")
    np.testing.assert_array_equal(pullback.astype(x, dtype), whole.astype(dtype))


@pytest.mark.parametrize("count", [1, 15, 16, 67, 5000])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_integers_round_to_the_nearest_float(dtype, count):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, count, dtype, endpoint=True)
    np.testing.assert_array_equal(pullback.astype(x, "float32"), x.astype("f"))
