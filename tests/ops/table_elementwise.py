import math

import numpy as np
from cases import Case, between, bools, integers, op, positives, reals

import pullback as pb

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -1.5])


def like_numpy(names, *inputs, **options):
    return [
        Case(name, getattr(pb, name), getattr(np, name), *inputs, **options)
        for name in names.split()
    ]


def nonzero(*shape):
    return np.where(bools(*shape), 1, -1) * integers(1, 9, *shape)


CASES = [
    *like_numpy("negative abs sign floor ceil round exp expm1 sin cos sinh cosh tanh", reals(3, 7)),
    *like_numpy("atan asinh", reals(3, 7)),
    *like_numpy("tan asin acos atanh", between(-0.9, 0.9, 3, 7)),
    *like_numpy("sqrt log log1p", positives(3, 7)),
    *like_numpy("acosh", between(1.2, 4, 3, 7)),
    *like_numpy("isnan isinf", SPECIAL),
    *like_numpy("negative abs sign bitwise_not", integers(-9, 9, 11, dtype=np.int8)),
    *like_numpy("logical_not", bools(2, 3)),
    *like_numpy("add subtract multiply maximum minimum atan2", reals(2, 1, 5), reals(3, 1)),
    *like_numpy("add subtract multiply", reals(), reals(4)),
    *like_numpy("divide", reals(2, 5), positives(5)),
    *like_numpy("power", positives(2, 5), reals(5)),
    *like_numpy("remainder fmod floor_divide", between(-9, 9, 2, 5), positives(5)),
    *like_numpy("remainder fmod floor_divide", integers(-30, 30, 2, 9), nonzero(9)),
    *like_numpy("equal less less_equal maximum minimum", integers(0, 3, 4, 5), integers(0, 3, 5)),
    *like_numpy("equal less less_equal", SPECIAL[:, None], SPECIAL),
    *like_numpy("maximum minimum", SPECIAL[:, None], SPECIAL, order=0),
    *like_numpy(
        "bitwise_and bitwise_or bitwise_xor", integers(-99, 99, 2, 5), integers(-99, 99, 5)
    ),
    *like_numpy("left_shift right_shift", integers(-99, 99, 2, 5), integers(0, 9, 5)),
    *like_numpy("where", bools(2, 5), reals(5), reals(2, 1)),
    *like_numpy("clip", reals(4, 6), between(-1, -0.3, 6), between(0.3, 1, 4, 1)),
    Case("identity", pb.identity, lambda x: x, reals(3)),
    Case("stop_gradient", pb.stop_gradient, lambda x: x, reals(3), order=0),
    Case(
        "astype",
        lambda x: x.astype("float32").astype("float64"),
        lambda x: x,
        np.arange(6) / 4,
        narrow=False,
    ),
    Case(
        "astype", lambda x: x.astype("int32"), lambda x: x.astype(np.int32), 4 * reals(9), order=0
    ),
    Case("erf", pb.erf, erf, reals(3, 7)),
    Case("erfc", pb.erfc, erfc, reals(3, 7)),
    Case("sigmoid", pb.sigmoid, lambda x: 1 / (1 + np.exp(-x)), reals(3, 7)),
    Case("softplus", pb.softplus, lambda x: np.logaddexp(0, x), reals(3, 7)),
    Case("relu", pb.relu, lambda x: np.maximum(x, 0), reals(4, 7)),
    Case("gelu", pb.gelu, lambda x: x * erfc(-x / 2**0.5) / 2, reals(3, 7), backward="gelu_slope"),
    Case(
        "truncate_divide",
        pb.truncate_divide,
        lambda a, b: np.trunc(a / b).astype(int),
        integers(-30, 30, 9),
        nonzero(9),
    ),
    Case("wrap_index", op("wrap_index"), np.remainder, np.arange(-4, 4), 4),
    Case("silu", pb.silu, lambda x: x / (1 + np.exp(-x)), reals(8)),
    Case("hard_swish", pb.hard_swish, lambda x: x * np.clip(x / 6 + 0.5, 0, 1), 4 * reals(16)),
    Case("", pb.elu, lambda x: np.where(x > 0, x, np.expm1(x)), reals(8)),
    Case("", pb.leaky_relu, lambda x: np.where(x > 0, x, x / 100), reals(8)),
    Case(
        "",
        pb.gelu_tanh,
        lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        reals(8),
    ),
    Case(
        "",
        lambda x, y: pb.tanh(x * y + 1) - x,
        lambda x, y: np.tanh(x * y + 1) - x,
        reals(3, 9),
        reals(9),
        planned="chain",
    ),
]
