"""What a table of cases is written with. docs/adding-an-op.md explains how."""

import numpy as np
from pullback._core import _internal

_random = np.random.default_rng(0)


class Case:
    """`function(*inputs)` in Pullback must equal `reference(*inputs)` in NumPy.

    `ops` names, with spaces between, the registered ops that the case is for; each must occur in
    its graph. Inputs are arrays. Those of float64 also run as float32 and float16, and are the ones
    differentiated against. A result is a tensor, or a list or tuple of them.

    `backward` names ops that only its gradient uses, which is then checked to one more order.
    `planned` names ops that an optimised plan makes of it. `order=0` is for inputs at which there
    is no derivative. `narrow=False` leaves out the narrower float types.
    """

    def __init__(
        self, ops, function, reference, *inputs, backward="", planned="", order=2, narrow=True
    ):
        self.ops, self.backward, self.planned = ops.split(), backward.split(), planned.split()
        self.function, self.reference = function, reference
        self.inputs = [np.asarray(x) for x in inputs]
        self.order = order + 1 if backward else order
        self.narrow = narrow
        self.name = "+".join(self.ops + self.planned) or getattr(function, "__name__", "composite")

    def __repr__(self):
        code = getattr(self.function, "__code__", None)
        return f"{self.name}:{code.co_firstlineno}" if code else self.name


def op(name, **attributes):
    """A function that applies a registered op, for one that has no public function."""

    def apply(*inputs):
        results = _internal.apply(name, inputs, **attributes)
        return results[0] if len(results) == 1 else results

    return apply


def between(low, high, *shape):
    """Distinct numbers, evenly spread and in random order, so that no two nearly tie."""
    count = int(np.prod(shape, dtype=np.int64))
    places = (_random.permutation(count) + _random.uniform(0.3, 0.7, count)) / max(count, 1)
    return (low + (high - low) * places).reshape(shape)


def reals(*shape):
    return between(-2, 2, *shape)


def positives(*shape):
    return between(0.5, 3, *shape)


def integers(low, high, *shape, dtype=np.int64):
    return _random.integers(low, high, shape, dtype=dtype)


def bools(*shape):
    return _random.permutation(int(np.prod(shape))).reshape(shape) % 2 == 0
