"""Branches, loops, calls, variables and tables."""

import numpy as np

from tflite_cases.writer import NONE, OpWriter, floats, ints

X, W = floats(2, 3), floats(3, 3)
UNARY = {"SIN": np.sin, "COS": np.cos, "EXP": np.exp}


def with_unary_subgraphs(writer):
    for name, function in UNARY.items():
        writer.returns(writer.apply(name, [X], function(X)))
    return writer


def branch(holds):
    writer = OpWriter()
    y = writer.apply("IF", [np.array([holds]), X], np.sin(X) if holds else np.cos(X), [1, 2])
    return with_unary_subgraphs(writer.returns(y)).case()


def choice(index, function):
    writer = OpWriter()
    y = writer.apply("STABLEHLO_CASE", [ints(index), X], function(X), [ints([1, 2, 3])])
    return with_unary_subgraphs(writer.returns(y)).case()


def composite():
    writer = OpWriter()
    y = writer.apply("STABLEHLO_COMPOSITE", [X], np.cos(X), ["my.cosine", 2, b"", None, 1])
    return with_unary_subgraphs(writer.returns(y)).case()


def counts_to(writer, limit, others):
    count = writer.feed(0)
    for array in others:
        writer.feed(array)
    writer.returns(writer.apply("LESS", [count, limit], True))


def loop():
    """x = tanh(x w) three times, with w passed from step to step."""
    writer, want = OpWriter(), X
    for _ in range(3):
        want = np.tanh(want @ W.T)
    writer.returns(*writer.apply("WHILE", [0, X, writer.fixed(W, "w")], (3, want, W), [1, 2])[:2])
    counts_to(writer, 3, [X, W])
    count, x, w = map(writer.feed, (0, X, W))
    y = writer.apply("TANH", [writer.apply("FULLY_CONNECTED", [x, w, None], X, [NONE])], X)
    return writer.returns(writer.apply("ADD", [count, 1], 0, [NONE]), y, w).case()


def growing_loop():
    writer = OpWriter()
    results = writer.apply("WHILE", [[0], X], ([2], np.tile(X, (4, 1))), [1, 2], dynamic=True)
    writer.returns(results[1])
    count = writer.feed([0])
    writer.feed(X, dynamic=True)
    writer.returns(writer.apply("LESS", [count, 2], [True]))
    count, x = writer.feed([0]), writer.feed(X, dynamic=True)
    y = writer.apply("CONCATENATION", [x, x], X, [0], dynamic=True)
    return writer.returns(writer.apply("ADD", [count, 1], [0], [NONE]), y).case()


def handle(writer, name):
    return writer.apply("VAR_HANDLE", [], None, ["", name])


def accumulator():
    """Gives a total before and after adding x w to it twice, in a loop. Only the total changes."""
    writer, first, step = OpWriter(), floats(2, 3), X @ W.T
    writer.apply("CALL_ONCE", [], (), [3])
    total = handle(writer, "total")
    before = writer.apply("READ_VARIABLE", [total], first)
    w = writer.apply("READ_VARIABLE", [handle(writer, "w")], W)
    y = writer.apply("FULLY_CONNECTED", [X, w, None], step, [NONE])
    writer.apply("WHILE", [0, y], (2, step), [1, 2])
    writer.returns(before, writer.apply("READ_VARIABLE", [total], first))
    counts_to(writer, 2, [step])

    count, y, total = writer.feed(0), writer.feed(step), handle(writer, "total")
    added = writer.apply("ADD", [writer.apply("READ_VARIABLE", [total], first), y], first, [NONE])
    writer.apply("ASSIGN_VARIABLE", [total, added], ())
    writer.returns(writer.apply("ADD", [count, 1], 0, [NONE]), y)

    negated = writer.apply("NEG", [writer.fixed(-first)], first)
    writer.apply("ASSIGN_VARIABLE", [handle(writer, "total"), negated], ())
    writer.apply("ASSIGN_VARIABLE", [handle(writer, "w"), writer.fixed(W, "weights")], ())
    runs = [[first + 2 * run * step, first + 2 * (run + 1) * step] for run in range(3)]
    return writer.returns().case(runs, smooth=False)


def table():
    """LiteRT's own tables have strings on one side."""
    writer, options = OpWriter(), [7, np.int8(4), np.int8(4)]
    writer.apply("CALL_ONCE", [], (), [1])
    held = writer.apply("HASHTABLE", [], None, options)
    found = writer.apply(
        "HASHTABLE_FIND", [held, np.int64([30, 4, 10]), np.int64(-1)], np.int64([3, -1, 1])
    )
    writer.returns(found, writer.apply("HASHTABLE_SIZE", [held], np.int64([3])))
    keys = np.int64([10, 20, 30])
    held = writer.apply("HASHTABLE", [], None, options)
    writer.apply("HASHTABLE_IMPORT", [held, writer.fixed(keys), writer.fixed(keys // 10)], ())
    return writer.returns().case(in_litert=False)


CASES = {
    "IF that holds": branch(True),
    "IF that fails": branch(False),
    "STABLEHLO_CASE": choice(1, np.cos),
    "STABLEHLO_CASE out of range": choice(-1, np.exp),
    "STABLEHLO_COMPOSITE": composite(),
    "WHILE": loop(),
    "WHILE that grows": growing_loop(),
    "variables": accumulator(),
    "HASHTABLE": table(),
}
