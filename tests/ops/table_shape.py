import numpy as np
from cases import Case, bools, integers, op, reals

import pullback as pb

WORDS = np.array([["a", "bc", ""], ["def", "g", "é"]], object)
UFUNCS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


def like_numpy(name, x, *arguments, ops=None, **options):
    ours, theirs = getattr(pb, name), getattr(np, name)
    case = Case(
        name if ops is None else ops,
        lambda x: ours(x, *arguments),
        lambda x: theirs(x, *arguments),
        x,
        **options,
    )
    case.name = name
    return case


def subscript(ops, x, index, **options):
    return Case(ops, lambda x: x[index], lambda x: x[index], x, **options)


def padded(mode):
    return Case(
        "",
        lambda x: pb.pad(x, [1, 5], [2, 0], mode=mode),
        lambda x: np.pad(x, [(1, 2), (5, 0)], mode),
        reals(2, 3),
    )


def combined(x, index, updates, combine):
    x = x.copy()
    if combine == "replace":
        x[index] = updates
    else:
        UFUNCS[combine].at(x, index, updates)
    return x


def scattered(combine, x, indices, updates):
    return Case(
        "scatter",
        lambda x, indices, updates: pb.scatter(x, indices, updates, 1, combine=combine),
        lambda x, indices, updates: combined(x, np.s_[:, indices], updates, combine),
        x,
        indices,
        updates,
    )


REPEATED = np.array([[0, -1], [3, 0]])

CASES = [
    like_numpy("copy", reals(2, 3)),
    like_numpy("reshape", reals(2, 3, 4), (4, -1)),
    like_numpy("reshape", reals(2, 3, 4), (2, 3, 2, 1, 2)),
    like_numpy("reshape", WORDS, (3, 2)),
    like_numpy("reshape", reals(0, 3), (3, 0, 2), order=0),
    like_numpy("expand_dims", reals(2, 3), (0, -1)),
    like_numpy("squeeze", reals(1, 3, 1), (0, -1)),
    like_numpy("transpose", reals(2, 3, 4), (2, 0, -2)),
    like_numpy("broadcast_to", reals(3, 1), (2, 3, 4)),
    like_numpy("moveaxis", reals(2, 3, 4), -1, 0, ops=""),
    like_numpy("swapaxes", reals(2, 3, 4), 0, -1, ops=""),
    like_numpy("flip", reals(2, 3, 4), (0, 2), ops=""),
    like_numpy("tile", reals(2, 3), (2, 2), ops=""),
    like_numpy("argwhere", bools(2, 3, 4)),
    like_numpy("argwhere", np.zeros((2, 3), bool)),
    Case("shape_of", pb.shape_of, lambda x: np.array(x.shape), reals(2, 0, 3), order=0),
    Case(
        "broadcast_shapes",
        pb.broadcast_shapes,
        lambda a, b: np.broadcast_shapes(a, b) * np.ones(3, int),
        [3, 1],
        [2, 1, 4],
    ),
    Case("iota", pb.arange, np.arange, 9, -3, -4),
    Case("ensure_shape", op("ensure_shape", shape=[2, -1]), lambda x: x, reals(2, 3)),
    subscript("slice", reals(4, 5, 3), np.s_[1:, ::-2], backward="slice_add"),
    subscript("slice", reals(4, 5), np.s_[-9:9, 3:1], order=0),
    subscript("slice", WORDS, np.s_[::-1, 1:]),
    Case("slice", lambda x, start: x[start:], lambda x, start: x[start:], reals(5, 2), -3),
    Case(
        "slice_add",
        lambda x, y: op("slice_add")(x, y, [-1], [0], [1], [-2]),
        lambda x, y: combined(x, np.s_[:, -1:0:-2], y, "add"),
        reals(3, 6),
        reals(3, 3),
    ),
    Case(
        "concatenate",
        lambda *parts: pb.concatenate(parts, 1),
        lambda *parts: np.concatenate(parts, 1),
        reals(2, 3, 4),
        reals(2, 0, 4),
        reals(2, 1, 4),
    ),
    Case(
        "concatenate",
        lambda *parts: pb.stack(parts, -1),
        lambda *parts: np.stack(parts, -1),
        WORDS,
        WORDS[::-1],
    ),
    Case(
        "split",
        lambda x: pb.split(x, [1, 0, 3], -1),
        lambda x: np.split(x, [1, 1], -1),
        reals(3, 4),
    ),
    Case("split", lambda x: pb.split(x, [1, 2])[1], lambda x: x[1:], reals(3, 2)),
    Case(
        "pad",
        lambda x, value: pb.pad(x, [1, 0, -1], [0, 2, 3], value=value),
        lambda x, value: np.pad(x[..., 1:], [(1, 0), (0, 2), (0, 3)], constant_values=value),
        reals(2, 3, 4),
        reals(),
    ),
    Case("pad", lambda x: pb.pad(x, [-5], [4]), lambda x: np.zeros(2, int), integers(1, 9, 3)),
    *map(padded, ["edge", "reflect", "symmetric", "wrap"]),
    *(
        Case(
            "take",
            lambda x, i, axis=axis: pb.take(x, i, axis),
            lambda x, i, axis=axis: np.take(x, i, axis),
            reals(4, 5, 4),
            REPEATED,
        )
        for axis in (0, 1, -1)
    ),
    Case("take", pb.take, lambda x, i: x[i], reals(4, 3), np.int32(-2)),
    Case("take", pb.take, lambda x, i: x[i], reals(4, 3), integers(0, 4, 0), order=0),
    Case("take", pb.take, lambda x, i: x[i], WORDS, np.array([1, 1, 0], np.uint8)),
    *(
        scattered(combine, reals(2, 4, 3), REPEATED, reals(2, 2, 2, 3))
        for combine in ["replace", *UFUNCS]
    ),
    *(
        scattered(
            combine,
            integers(-9, 9, 2, 4, dtype=np.int8),
            REPEATED,
            integers(-9, 9, 2, 1, dtype=np.int8),
        )
        for combine in UFUNCS
    ),
    scattered("add", reals(2, 4), REPEATED, reals(2)),
    scattered("multiply", reals(1, 4), [0, 0, 0, 1, 1], [[0, 2.0, 0, 0, -1]]),
    scattered("replace", WORDS, [2], WORDS[::-1, :1]),
    Case(
        "take_along_axis",
        lambda x, i: pb.take_along_axis(x, i, 0),
        lambda x, i: np.take_along_axis(x[:, :3, :2], i, 0),
        reals(3, 4, 2),
        integers(-3, 3, 5, 3, 2),
    ),
    Case(
        "take_along_axis",
        lambda x, i: pb.take_along_axis(x, i, 1),
        lambda x, i: np.take_along_axis(x, i, 1),
        reals(3, 4),
        integers(-4, 4, 3, 2),
    ),
    Case("", pb.gather_nd, lambda x, i: x[i[:, 0], i[:, 1]], reals(3, 4, 2), integers(-3, 3, 5, 2)),
    Case(
        "",
        lambda x, i, y: pb.scatter_nd(x, i, y, combine="add"),
        lambda x, i, y: combined(x, tuple(i.T), y, "add"),
        reals(3, 4),
        integers(0, 3, 5, 2),
        reals(5),
    ),
    Case(
        "",
        lambda i: pb.one_hot(i, 3, "int64"),
        lambda i: np.eye(3, dtype=int)[i],
        integers(0, 3, 5),
    ),
]
