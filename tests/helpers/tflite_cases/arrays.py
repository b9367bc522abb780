"""Arithmetic, reductions, and the ops that move elements."""

import math

import numpy as np

from tflite_cases.writer import (
    ACTIVATIONS,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    Constant,
    OpWriter,
    byte,
    floats,
    ints,
    sigmoid,
    single,
)

X, Y, ROW = floats(2, 3, 4, scale=3), floats(2, 3, 4, scale=3), floats(4)
POSITIVE = np.abs(X) + 0.5
WHOLE, DIVISORS = ints([[7, -7, 7, -7], [0, 5, -9, 12]]), ints([2, 2, -2, -2])
MASK = X > 0
INT32, INT64 = np.int8(2), np.int8(4)

UNARY = {
    "ABS": np.abs, "NEG": np.negative, "SIGN": np.sign, "FLOOR": np.floor, "CEIL": np.ceil,
    "ROUND": np.round, "SQUARE": np.square, "EXP": np.exp, "SIN": np.sin, "COS": np.cos,
    "LOGISTIC": sigmoid, "TANH": np.tanh, "ZEROS_LIKE": np.zeros_like, "RELU": ACTIVATIONS[RELU],
    "RELU6": ACTIVATIONS[RELU6], "RELU_N1_TO_1": ACTIVATIONS[RELU_N1_TO_1],
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "ELU": lambda x: np.where(x > 0, x, np.expm1(x)),
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "GELU": lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
}  # fmt: skip
BINARY = {
    "MAXIMUM": np.maximum, "MINIMUM": np.minimum, "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod, "EQUAL": np.equal, "NOT_EQUAL": np.not_equal, "LESS": np.less,
    "LESS_EQUAL": np.less_equal, "GREATER": np.greater, "GREATER_EQUAL": np.greater_equal,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) ** 2,
}  # fmt: skip
ARITHMETIC = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "DIV": np.divide}
REDUCTIONS = {
    "SUM": np.sum, "MEAN": np.mean, "REDUCE_PROD": np.prod, "REDUCE_MAX": np.max,
    "REDUCE_MIN": np.min, "REDUCE_ALL": np.all, "REDUCE_ANY": np.any,
}  # fmt: skip

CASES = {name: single(name, [X], function(X)) for name, function in UNARY.items()}
for name, function in BINARY.items():
    CASES[name] = single(name, [X, ROW], function(X, ROW))
    CASES[f"{name} of integers"] = single(name, [WHOLE, DIVISORS], function(WHOLE, DIVISORS))
for name, function in ARITHMETIC.items():
    CASES[name] = single(name, [X, ROW], np.clip(function(X, ROW), 0, 6), [RELU6])
    whole = np.maximum(function(WHOLE, DIVISORS).astype(np.int32), 0)
    CASES[f"{name} of integers"] = single(name, [WHOLE, DIVISORS], whole, [RELU])
for name, function in REDUCTIONS.items():
    x = MASK if name in ("REDUCE_ALL", "REDUCE_ANY") else X
    CASES[name] = single(name, [x, [2, 0, -1]], function(x, (0, 2)), [False])
    CASES[f"{name} that keeps"] = single(name, [x, 1], function(x, 1, keepdims=True), [True])


def add(title, inputs, results, options=(), **flags):
    """The first word of `title` is the op."""
    assert title not in CASES
    CASES[title] = single(title.split()[0], inputs, results, options, **flags)


def changed(x, index, values):
    x = x.copy()
    x[index] = values
    return x


add("SQRT", [POSITIVE], np.sqrt(POSITIVE))
add("RSQRT", [POSITIVE], POSITIVE**-0.5)
add("LOG", [POSITIVE], np.log(POSITIVE))
add("POW", [POSITIVE, ROW], POSITIVE**ROW)
add("ATAN2", [X, Y], np.arctan2(X, Y))
add("ADD_N", [X, Y, POSITIVE], X + Y + POSITIVE)
add("GELU by tanh", [X], X * sigmoid((8 / np.pi) ** 0.5 * (X + 0.044715 * X**3)), [True])
add("LEAKY_RELU", [X], np.where(X > 0, X, 0.3 * X), [0.3])
add("PRELU", [X, ROW], np.where(X > 0, X, ROW * X))
add("LOGICAL_NOT", [MASK], ~MASK)
add("LOGICAL_AND", [MASK, Y > 0], MASK & (Y > 0))
add("LOGICAL_OR", [MASK, Y > 0], MASK | (Y > 0))
add("BITWISE_XOR", [WHOLE, DIVISORS], WHOLE ^ DIVISORS)
add("RIGHT_SHIFT", [WHOLE, np.abs(DIVISORS)], WHOLE >> 2)
add("CAST", [X], X.astype(np.int32))
add("CAST to bool", [WHOLE], WHOLE != 0)
add("BITCAST", [X], X.view(np.int32))
add("DEQUANTIZE", [Constant(X.astype(np.float16))], X.astype(np.float16).astype(np.float32))
add("FAKE_QUANT", [X], np.round(np.clip(X, -2, 5.5) * 2) / 2, [-2.0, 5.5, 4], smooth=False)
add("ARG_MAX", [X, [1]], X.argmax(1), [INT64])
add("ARG_MIN", [X, -1], X.argmin(-1).astype(np.int32), [INT32])
add("CUMSUM", [X, 1], X[:, ::-1].cumsum(1)[:, ::-1] - X, [True, True])

add("SHAPE", [X], np.array(X.shape), [INT64])
add("RANK", [X], 3)
add("FILL", [[2, 3], np.array(1.5, "f4")], np.full((2, 3), 1.5))
add("RANGE", [10, 1, -4], [10, 6, 2])
add("ONE_HOT", [ints([2, 5, 0]), 3, 4.0, -1.0], [[-1.0, -1, 4], [-1, -1, -1], [4, -1, -1]], [0])
add("BROADCAST_ARGS", [ints([2, 1, 4]), ints([3, 1])], [2, 3, 4])
add("BROADCAST_TO", [ROW, [3, 4]], np.tile(ROW, (3, 1)), version=2)
add("WHERE", [MASK], np.argwhere(MASK))
add("RESHAPE", [X, [4, -1]], X.reshape(4, 6))
add("RESHAPE by option", [X], X.reshape(4, 6), [ints([-1, 6])])
add("RESHAPE to a scalar", [ROW[:1]], ROW[0], [ints([0])])
add("SQUEEZE", [X[:1, :1]], X[:1, 0], [ints([-2])])
add("SQUEEZE all", [X[:1, :1]], X[0, 0], [ints([])])
add("EXPAND_DIMS", [X, -2], X[:, :, None])
add("TRANSPOSE", [X, [2, 0, 1]], X.transpose(2, 0, 1))
add("TILE", [X, [1, 2, 3]], np.tile(X, (1, 2, 3)))
add("REVERSE_V2", [X, [1]], X[:, ::-1])
add("REVERSE_SEQUENCE", [X, [2, 3]], np.stack([X[0, [1, 0, 2]], X[1, ::-1]]), [1, 0])
add("CONCATENATION", [X, Y[:, :1]], np.concatenate([X, Y[:, :1]], 1), [-2])
add("PACK", [X, Y], np.stack([X, Y], -1), [2, -1])
add("UNPACK", [X], tuple(X.transpose(1, 0, 2)), [3, 1])
add("SPLIT", [-1, X], tuple(np.split(X, 2, -1)), [2])
add("SPLIT_V", [X, [1, -1, 1], 2], tuple(np.split(X, [1, 3], 2)), [3])
PAIRS = [[0, 1], [2, 0], [1, 3]]
add("PAD", [X, PAIRS], np.pad(X, PAIRS))
add("PADV2", [X, PAIRS, [2.5]], np.pad(X, PAIRS, constant_values=2.5))
add("MIRROR_PAD", [X, PAIRS], np.pad(X, PAIRS, "reflect"), [byte(0)])
add("MIRROR_PAD with the edge", [X, PAIRS], np.pad(X, PAIRS, "symmetric"), [byte(1)])
add("MATRIX_DIAG", [X], X[..., None] * np.eye(4))
add("MATRIX_SET_DIAG", [X[0], ROW[:3]], changed(X[0], np.diag_indices(3), ROW[:3]))
add("SELECT", [np.array([True, False]), X, Y], np.stack([X[0], Y[1]]))
add("SELECT_V2", [ROW > 0, X, Y[0]], np.where(ROW > 0, X, Y[0]))
add("DILATE", [X[0], [2, 3], 9.0], changed(np.full((5, 10), 9.0), np.s_[::2, ::3], X[0]))

add("SLICE", [X, [1, 0, 1], [1, -1, 2]], X[1:, :, 1:3])
add("STRIDED_SLICE", [X, [1, 0, 0], [2, 0, 3], [1, -1, 2]], X[1, ::-1, :3:2], [2, 2, 0, 0, 1])
add("STRIDED_SLICE with ...", [X, [0, 0, 1], [0, 0, 3], [1] * 3], X[None, ..., 1:3], [0, 0, 2, 1])
add("STRIDED_SLICE by offset", [X, [1, 1, 2], [1, 2, 1], [1] * 3], X[1:, 1:, 2:3], [0] * 5 + [True])
PLACES = ints([[2, 0], [1, 1]])
add("GATHER", [X, PLACES], X[:, :, PLACES], [-1])
add("GATHER in batches", [X, PLACES], np.stack([X[0][:, [2, 0]], X[1][:, [1, 1]]]), [2, 1])
add("GATHER_ND", [X, ints([[1, 2], [0, 0]])], X[[1, 0], [2, 0]])
add("SCATTER_ND", [ints([[2], [0], [2]]), X[0], [3, 4]], [X[0, 1], 0 * ROW, X[0, 0] + X[0, 2]])
add("SPARSE_TO_DENSE", [PLACES, [3, 2], ROW[:2], 7.0], [[7, 7], [7, ROW[1]], [ROW[0], 7.0]])
for title, update, starts, index in [
    ("along one axis", Y[:, :1], [0, 7, 0], np.s_[:, 2:]),
    ("along several", Y[:1, :2, :2], [-1, 1, 1], np.s_[:1, 1:, 1:3]),
]:
    add(f"DYNAMIC_UPDATE_SLICE {title}", [X, update, ints(starts)], changed(X, index, update))
add("EMBEDDING_LOOKUP", [ints([2, 0, 2]), X[0]], X[0, [2, 0, 2]])
for combiner, divisor in enumerate([1, 7, 5]):
    add(
        f"EMBEDDING_LOOKUP_SPARSE {combiner}",
        [ints([1, 2, 0]), ints([[0, 0], [2, 0], [2, 1]]), [3, 2], np.float32([1, 3, 4]), X[0]],
        [X[0, 1], 0 * ROW, (3 * X[0, 2] + 4 * X[0, 0]) / divisor],
        [byte(combiner)],
    )
add(
    "HASHTABLE_LOOKUP",
    [ints([9, 4, -3, 50]), [-3, 5, 9], X[0]],
    (np.stack([X[0, 2], 0 * ROW, X[0, 0], 0 * ROW]), np.uint8([1, 0, 1, 0])),
)
add("TOPK_V2", [X, 2], (-np.sort(-X)[..., :2], np.argsort(-X)[..., :2].astype(np.int32)))
add("UNIQUE", [ints([5, 2, 5, 3])], ([5, 2, 3], np.int64([0, 1, 0, 2])), [INT64])
add("BUCKETIZE", [np.float32([-4, 0, 1, 7])], [0, 1, 1, 2], [np.float32([0, 2])])
add("SEGMENT_SUM", [X[0], [0, 0, 1]], [X[0, 0] + X[0, 1], X[0, 2]])
for name, function in [("SUM", np.sum), ("PROD", np.prod), ("MIN", np.min), ("MAX", np.max)]:
    add(f"UNSORTED_SEGMENT_{name}", [X[0], [1, 0, 1], 2], [X[0, 1], function(X[0, ::2], 0)])


def spectrum():
    """Converters reshape and slice complex arrays on their way to a real one."""
    writer = OpWriter()
    z = np.fft.rfft2(X.astype(np.float64), (4, 8))
    transformed = writer.apply("RFFT2D", [X, [4, 8]], z)
    flat = writer.apply("RESHAPE", [transformed, [2, -1]], z := z.reshape(2, -1))
    parts = {"REAL": z.real, "IMAG": z.imag, "COMPLEX_ABS": np.abs(z), "CAST": z.real}
    return writer.returns(*(writer.apply(op, [flat], y) for op, y in parts.items())).case()


CASES["RFFT2D"] = spectrum()
for title in ("WHERE", "UNIQUE"):  # The lengths of their first results depend on the data.
    subgraph = CASES[title].writer.subgraphs[0]
    result = subgraph[0][subgraph[2][0]]
    result[7] = ints([-1, *result[0][1:]])
