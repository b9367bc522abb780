"""StableHLO. LiteRT has kernels for only some of its ops."""

import numpy as np

from tflite_cases.layers import windows
from tflite_cases.writer import VALID, OpWriter, floats, ints, sigmoid, single

X, Y = floats(3, 4, 5), floats(3, 4, 5)
POSITIVE = np.abs(X) + 0.5
WHOLE = ints([7, -7, 12, 3])
IN_LITERT = {"ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", "AND", "SHIFT_LEFT", "PAD", "GATHER"}
CASES = {}
long = np.int64


def add(title, inputs, results, options=()):
    name = title.split()[0]
    case = single(f"STABLEHLO_{name}", inputs, results, options, in_litert=name in IN_LITERT)
    CASES[f"STABLEHLO_{title}"] = case


def add_with_body(title, inputs, results, options, body):
    """`body` is the op that joins two elements; with None, the second replaces the first."""
    writer, name = OpWriter(), title.split()[0]
    writer.returns(writer.apply(f"STABLEHLO_{name}", inputs, results, [*options, 1]))
    old, new = writer.feed(0.0), writer.feed(0.0)
    writer.returns(writer.apply(f"STABLEHLO_{body}", [old, new], 0.0) if body else new)
    CASES[f"STABLEHLO_{title}"] = writer.case(in_litert=name != "REDUCE")


for name, function in {
    "ABS": np.abs, "NEGATE": np.negative, "FLOOR": np.floor, "CBRT": np.cbrt, "COSINE": np.cos,
    "EXPONENTIAL": np.exp, "TANH": np.tanh, "LOGISTIC": sigmoid,
}.items():  # fmt: skip
    add(name, [X], function(X))
for name, function in {
    "ADD": np.add, "SUBTRACT": np.subtract, "MULTIPLY": np.multiply, "DIVIDE": np.divide,
    "REMAINDER": np.fmod, "POWER": np.power, "MAXIMUM": np.maximum, "MINIMUM": np.minimum,
}.items():  # fmt: skip
    add(name, [POSITIVE, Y], function(POSITIVE, Y))
add("LOG", [POSITIVE], np.log(POSITIVE))
add("RSQRT", [POSITIVE], POSITIVE**-0.5)
add("AND", [WHOLE, WHOLE[::-1].copy()], WHOLE & WHOLE[::-1])
add("OR", [WHOLE, WHOLE[::-1].copy()], WHOLE | WHOLE[::-1])
add("SHIFT_LEFT", [WHOLE, ints([0, 1, 2, 3])], WHOLE << ints([0, 1, 2, 3]))
add("CONVERT", [X], X.astype(np.int32))
add("CLAMP", [-0.5, X, 0.25], np.clip(X, -0.5, 0.25))
add("COMPARE", [X, Y], X <= Y, [np.uint32(4), np.uint32(1)])
add("SELECT", [X > 0, X, Y], np.where(X > 0, X, Y))
add("RESHAPE", [X], X.reshape(6, 10))
add("TRANSPOSE", [X], X.transpose(1, 2, 0), [long([1, 2, 0])])
add("BROADCAST_IN_DIM", [X[0]], np.stack([X[0].T] * 2, 1), [long([2, 0])])
add("CONCATENATE", [X, Y], np.concatenate([X, Y], 1), [long(1)])
add("IOTA", [], np.indices((2, 3, 2), np.int32)[1], [long(1)])
add("SLICE", [X], X[1:, :3, ::2], [long([1, 0, 0]), long([3, 3, 5]), long([1, 1, 2])])
add("DYNAMIC_SLICE", [X[0], ints(9), ints(1)], X[0, 2:, 1:4], [long([2, 3])])
add("DYNAMIC_UPDATE_SLICE", [X[0], Y[0, :1], ints(0), ints(0)], [Y[0, 0], *X[0, 1:]])
add(
    "DOT_GENERAL",
    [X, Y],
    np.einsum("cbi,cbj->bij", X, Y),
    [long([1]), long([1]), *long([[0], [0]])],
)

spread = np.full((7, 5), 9.0)
spread[::2] = X[0]
padded = np.pad(spread[:-2, 1:], [(1, 0), (0, 2)], constant_values=9)
add("PAD", [X[0], 9.0], padded, [*long([[1, -1], [-2, 2], [1, 0]])])

# The last window would hang over the edge.
STARTS = ints([[1, 0], [0, 2], [4, 2]])
add(
    "GATHER",
    [X, STARTS],
    np.stack([X[0, :2, 1:3], X[2, :2, :2], X[2, :2, 3:]], 1),
    [long([0, 2]), long([0]), long([2, 0]), long(1), long([1, 2, 2])],
)
add(
    "GATHER of rows",
    [X[0], ints([3, 0])],
    X[0, [3, 0]],
    [*long([[1], [0], [0]]), long(1), long([1, 5])],
)

for body, join in [("ADD", np.add), ("MAXIMUM", np.maximum), (None, lambda old, new: new)]:
    want, updates = X[0].copy(), Y[0, :3, :2]
    for (row, column), update in zip([(1, 0), (1, 1), (3, 3)], updates, strict=True):
        want[row, column : column + 2] = join(want[row, column : column + 2], update)
    options = [False, long([1]), long([0]), long([0, 1]), long(1), False]
    add_with_body(
        f"SCATTER {body}", [X[0], ints([[1, 0], [1, 1], [3, 3]]), updates], want, options, body
    )
options = [False, long([1]), long([0]), long([0]), long(1), False]
want = [Y[0, 1], *X[0, 1:]]
add_with_body("SCATTER outside", [X[0], ints([[9], [0]]), Y[0, :2]], want, options, None)

for body, reduce, start in [("ADD", np.sum, 0.0), ("MAXIMUM", np.max, -9.0)]:
    spread = np.full((1, 8, 7, 1), start)
    spread[0, 1::2, :5, 0] = X[0]
    want = reduce(windows(spread, (3, 2), (2, 1), VALID, (1, 2)), (4, 5))[0, :, :, 0]
    options = [*long([[3, 2], [2, 1], [2, 1], [1, 2]]), long([1, 0, 0, 2])]
    add_with_body(f"REDUCE_WINDOW {body}", [X[0], start], want, options, body)
    add_with_body(f"REDUCE {body}", [X, start], reduce(X, (0, 2)), [long([0, 2])], body)

# LiteRT goes outside its buffers on these.
CASES["STABLEHLO_GATHER of rows"].in_litert = CASES["STABLEHLO_SCATTER outside"].in_litert = False
