"""Elementwise ops against NumPy, over dtypes, layouts and broadcasting."""

import math

import numpy as np
import pytest
from arrays import FLOATS, INTEGERS, assert_same, broadcastable, sample, shapes

import pullback as pb

UNARY = {
    "negative": np.negative, "abs": np.abs, "sign": np.sign, "floor": np.floor, "ceil": np.ceil,
    "round": np.rint, "sqrt": np.sqrt, "exp": np.exp, "expm1": np.expm1, "log": np.log,
    "log1p": np.log1p, "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin,
    "acos": np.arccos, "atan": np.arctan, "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh, "isnan": np.isnan,
    "isinf": np.isinf, "isfinite": np.isfinite, "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc), "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)), "softplus": lambda x: np.logaddexp(x, 0),
}  # fmt: skip
ARITHMETIC = [
    "add",
    "subtract",
    "multiply",
    "maximum",
    "minimum",
    "floor_divide",
    "remainder",
    "fmod",
]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor"]
BINARY = (
    [(name, dtype) for name in ARITHMETIC + COMPARISONS for dtype in FLOATS + INTEGERS]
    + [(name, dtype) for name in BITWISE for dtype in INTEGERS]
    + [(name, "bool") for name in BITWISE + COMPARISONS]
    + [(name, dtype) for name in ["divide", "power"] for dtype in FLOATS]
)
SPECIAL = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1,
    -1,
    1.5,
    2.5,
    -2.5,
    7,
    1e-30,
    300,
    -300,
    np.inf,
    -np.inf,
    np.nan,
]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, dtype):
    x = np.concatenate([np.random.default_rng(0).normal(size=83) * 2, SPECIAL]).astype(dtype)
    expected = UNARY[name](x.astype("float64"))
    assert_same(
        getattr(pb, name)(x), expected if expected.dtype == bool else expected.astype(dtype)
    )


@pytest.mark.parametrize(("name", "dtype"), BINARY)
def test_binary_over_layouts(name, dtype):
    rng = np.random.default_rng(1)
    for shape in shapes(rng, 12):
        a = sample(rng, broadcastable(rng, shape), dtype)
        b = sample(rng, broadcastable(rng, shape), dtype, nonzero=name in ARITHMETIC[-3:])
        assert_same(getattr(pb, name)(a, b), getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [*ARITHMETIC, *COMPARISONS, "divide", "power"])
def test_binary_on_special_values(name, dtype):
    x = np.array(SPECIAL, dtype)
    assert_same(getattr(pb, name)(x[:, None], x), getattr(np, name)(x[:, None], x))


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "int64", "bool"])
def test_ternary_ops_and_casts(dtype):
    rng = np.random.default_rng(2)
    for shape in shapes(rng, 40):
        a, b, c = (sample(rng, broadcastable(rng, shape), dtype) for _ in range(3))
        condition = sample(rng, broadcastable(rng, shape), "bool")
        assert_same(pb.where(condition, a, b), np.where(condition, a, b))
        assert_same(
            pb.astype(np.broadcast_to(a, shape), "float32"),
            np.broadcast_to(a, shape).astype("float32"),
        )
        if dtype != "bool":
            assert_same(pb.clip(a, b, c), np.minimum(np.maximum(a, b), c))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 0.5, -1, -0.75])
def test_constant_powers(exponent):
    x = np.array(SPECIAL * 2, "float32")
    assert_same(pb.power(x, exponent), np.power(x, np.full_like(x, exponent)))


@pytest.mark.parametrize("shape", [(2, 3, 33, 35), (3, 70, 7, 7), (2, 1000, 1, 3), (1, 24, 56, 56)])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_an_image_keeps_its_layout(shape, order):
    rng = np.random.default_rng(3)
    x = rng.random([shape[axis] for axis in order], "float32").transpose(np.argsort(order))
    for other in [(shape[1], 1, 1), (*shape[:2], 1, 1), shape[2:]]:
        scale = rng.random(other, "float32")
        y = pb.multiply(scale, x).numpy()
        assert_same(y, scale * x)
        assert y.transpose(order).flags.c_contiguous


@pytest.mark.parametrize(
    ("name", "a", "b", "dtype", "expected"),
    [
        ("truncate_divide", -(2**31), -1, "int32", -(2**31)),
        ("floor_divide", -(2**63), -1, "int64", -(2**63)),
        ("remainder", -(2**63), -1, "int64", 0),
        ("truncate_divide", -7, 2, "int8", -3),
        ("truncate_divide", 5, 2**64 - 1, "uint64", 0),
        ("left_shift", 1, 8, "uint8", 0),
        ("left_shift", 1, 31, "int32", -(2**31)),
        ("left_shift", 1, -1, "int64", 0),
        ("right_shift", -8, 64, "int64", -1),
        ("right_shift", -8, 1, "int16", -4),
        ("right_shift", 2**32 - 1, 32, "uint32", 0),
        ("power", 3, 40, "int32", 3**40 % 2**32),
        ("power", -1, -3, "int64", -1),
        ("power", 2, -1, "int64", 0),
    ],
)
def test_integer_edges(name, a, b, dtype, expected):
    assert getattr(pb, name)(np.array([a], dtype), np.array([b], dtype)).item() == expected


@pytest.mark.parametrize("name", ["truncate_divide", "floor_divide", "remainder", "fmod"])
def test_integer_division_by_zero_is_an_error(name):
    with pytest.raises(pb.Error, match="division by zero"):
        getattr(pb, name)(np.arange(100_000), np.arange(100_000)[::-1])


def test_strings_are_compared_and_chosen():
    a, b = np.array([["x"], ["yy"]]), np.array(["yy", "", "x"])
    assert_same(pb.equal(a, b), a == b)
    assert pb.where(a == b, a, b).numpy().tolist() == np.where(a == b, a, b).tolist()
