import numpy as np
from cases import Case, op, reals

import pullback as pb

unstack = pb.TensorArray.unstack


def edited(x, name, *operands):
    return pb.TensorArray.of(op(name)(unstack(x), *operands)).stack()


def written(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def sparse(x, index):
    """A list with only `x`, as a cotangent is."""
    return pb.TensorArray(x.dtype, growing=True).write(index, x)


def read_twice(x):
    array = unstack(x)
    return array.read(1) * array.gather([1, 0, 1])


def overwritten(x, y):
    return unstack(x).write(1, y).scatter([2, 0], x[:2] * y).stack()


def inserted(x, y, position):
    return edited(x, "list_insert", op("list_position", past_end=True)(unstack(x), position), y)


CASES = [
    Case("list_new list_write list_read", lambda x: unstack(x).stack(), lambda x: x, reals(3, 2)),
    Case(
        "list_read",
        read_twice,
        lambda x: x[1] * x[[1, 0, 1]],
        reals(3, 2),
        backward="list_accumulate list_read_or_zero",
    ),
    Case(
        "list_write",
        overwritten,
        lambda x, y: np.stack([x[1] * y, y, x[0] * y]),
        reals(3, 2),
        reals(2),
        backward="list_clear",
    ),
    Case("list_size", lambda x, i: sparse(x, i).size(), lambda x, i: i + 1, reals(2), 4, order=0),
    Case(
        "list_read_or_zero",
        lambda x: op("list_read_or_zero")(sparse(x, 1), [5, 1, 0], [2]),
        lambda x: np.stack([0 * x, x, 0 * x]),
        reals(2),
    ),
    Case(
        "list_accumulate",
        lambda x, y: edited(x, "list_accumulate", [2, 2], y),
        lambda x, y: written(x, 2, x[2] + y.sum(0)),
        reals(3, 2),
        reals(2, 2),
    ),
    Case(
        "list_clear",
        lambda x: edited(x, "list_clear", [1, 7]),
        lambda x: written(x, 1, 0),
        reals(3, 2),
    ),
    Case(
        "list_add",
        lambda x, y: edited(x, "list_add", sparse(y, 1)),
        lambda x, y: written(x, 1, x[1] + y),
        reals(3, 2),
        reals(2),
    ),
    Case(
        "list_split",
        lambda x: pb.TensorArray.split(x, [1, 0, 3]).read(2),
        lambda x: x[1:],
        reals(4, 2),
        backward="list_unsplit",
    ),
    Case(
        "list_concatenate",
        lambda x, y: sparse(x, 0).write(1, y).concat(),
        lambda *parts: np.concatenate(parts),
        reals(1, 2),
        reals(3, 2),
    ),
    Case(
        "list_concatenate",
        lambda x: op("list_concatenate", axis=-1)(unstack(x)),
        lambda x: (np.concatenate(x, -1), np.array([4, 4])),
        reals(2, 3, 4),
    ),
    *(
        Case(
            "list_position list_insert",
            inserted,
            lambda x, y, i: np.insert(x, i, y, 0),
            reals(3, 2),
            reals(2),
            i,
        )
        for i in (-3, 1, 3)
    ),
    Case(
        "list_erase",
        lambda x: edited(x, "list_erase", 1),
        lambda x: np.delete(x, 1, 0),
        reals(3, 2),
    ),
    Case("list_resize", lambda x: edited(x, "list_resize", 2), lambda x: x[:2], reals(3, 2)),
    Case(
        "list_resize",
        lambda x: edited(x, "list_resize", 4),
        lambda x: np.pad(x, [(0, 1), (0, 0)]),
        reals(3, 2),
    ),
]
