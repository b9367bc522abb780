"""Random nestings of loops, branches and tensor arrays.

A program is a tree of closures, drawn once from a seed. It runs on either library: Pullback, or
NumPy with Python's own `if` and `while`.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np


class PlainArray:
    """A growing tensor array, as a dict."""

    def __init__(self, elements):
        self.elements = elements

    @staticmethod
    def unstack(x, growing):
        return PlainArray(dict(enumerate(x)))

    def size(self):
        return len(self.elements)

    def read(self, index):
        return self.elements[index]

    def write(self, index, value):
        return PlainArray(self.elements | {index: value})

    def gather(self, indices):
        return np.stack([self.elements[index] for index in indices])

    def scatter(self, indices, values):
        return PlainArray(self.elements | dict(zip(indices, values, strict=True)))

    def stack(self):
        return self.gather(range(self.size()))

    def concat(self):
        return self.stack().ravel()


def plain_while(condition, body, state):
    while condition(*state):
        state = body(*state)
    return state


def plain_scan(step, state, inputs, reverse):
    outputs = {}
    for index in sorted(range(len(inputs)), reverse=reverse):
        state, outputs[index] = step(state, inputs[index])
    return state, PlainArray(outputs).stack()


PLAIN = SimpleNamespace(
    **{name: getattr(np, name) for name in ("concatenate", "mean", "sin", "sqrt", "sum", "tanh")},
    TensorArray=PlainArray,
    cond=lambda predicate, if_true, if_false: if_true() if predicate else if_false(),
    while_loop=plain_while,
    scan=plain_scan,
)


class State(NamedTuple):
    a: Any
    b: Any
    trail: Any  # A vector whose length changes.
    array: Any


class Context(NamedTuple):
    library: Any
    outer: tuple  # Vectors from the regions around this one, the weight among them.
    arrays: tuple
    index: Any  # The counter of the innermost loop.


def draw_operand(rng):
    choice = rng.randrange(1000)

    def operand(c, s):
        options = (s.a, s.b, *c.outer) if choice % 3 == 0 else (s.a, s.b)
        return options[choice // 3 % len(options)]

    return operand


def draw_simple(rng):
    x, y, z = (draw_operand(rng) for _ in range(3))
    shift = rng.randrange(1000)

    def place(c, array):
        return (c.index + shift) % array.size()

    def read(c, array):
        return array.read(place(c, array))

    def root_if_positive(c, s):
        total = c.library.sum(x(c, s))
        return c.library.cond(total > 0.1, lambda: c.library.sqrt(total) * s.b, lambda: s.b)

    return rng.choice(
        [
            lambda c, s: s._replace(a=c.library.tanh(x(c, s) * y(c, s) + z(c, s))),
            lambda c, s: s._replace(b=c.library.sin(s.b + x(c, s) * c.outer[0])),
            lambda c, s: s._replace(a=s.b, b=x(c, s)),
            lambda c, s: s._replace(b=root_if_positive(c, s)),
            lambda c, s: s._replace(trail=c.library.concatenate([s.trail, x(c, s)[:1]])),
            lambda c, s: s._replace(trail=c.library.sin(s.trail[::2] + x(c, s)[1])),
            lambda c, s: s._replace(a=s.a * c.library.mean(s.trail)),
            lambda c, s: s._replace(array=s.array.write(place(c, s.array), x(c, s) * y(c, s))),
            lambda c, s: s._replace(array=s.array.write(s.array.size(), x(c, s))),
            lambda c, s: s._replace(array=s.array.scatter([1, 0], s.array.gather([0, 0]) * s.a)),
            lambda c, s: s._replace(b=c.library.sin(s.b + read(c, s.array))),
            lambda c, s: s._replace(a=s.a * read(c, c.arrays[shift % len(c.arrays)])),
            lambda c, s: s._replace(b=c.library.tanh(s.b + c.library.mean(s.array.concat()))),
        ]
    )


def entered(c, s, **changes):
    return c._replace(outer=(*c.outer, s.a), arrays=(*c.arrays, s.array), **changes)


def draw_branch(rng, depth):
    x, arms = draw_operand(rng), [draw_block(rng, depth) for _ in range(2)]
    by_index, threshold = rng.random() < 0.3, rng.uniform(-0.5, 0.5)

    def branch(c, s):
        predicate = c.index % 2 > 0 if by_index else c.library.sum(x(c, s)) > threshold
        return c.library.cond(predicate, *(lambda arm=arm: arm(entered(c, s), s) for arm in arms))

    return branch


def draw_loop(rng, depth):
    block, most, bound = draw_block(rng, depth), rng.randrange(4), rng.uniform(0, 2.5)
    # What is not carried is captured, and starts afresh at each step.
    carried = [field for field in State._fields if rng.random() < 0.8]

    def loop(c, s):
        def condition(i, part):
            return (c.library.sum(s._replace(**part).a) < bound) & (i < most + c.index % 2)

        def body(i, part):
            after = block(entered(c, s, index=i), s._replace(**part))
            return i + 1, {field: getattr(after, field) for field in carried}

        first = {field: getattr(s, field) for field in carried}
        return s._replace(**c.library.while_loop(condition, body, [0, first])[1])

    return loop


def draw_scan(rng, depth):
    block, reverse = draw_block(rng, depth), rng.random() < 0.5

    def scan(c, s):
        def step(state, row):
            after = block(entered(c, s), state._replace(a=c.library.sin(state.a + row)))
            return after, after.b

        last, outputs = c.library.scan(step, s, s.array.stack()[-3:], reverse=reverse)
        return last._replace(a=last.a * outputs[0], b=c.library.mean(outputs, 0))

    return scan


def draw_block(rng, depth, nesting=0.4):
    def draw_statement():
        if depth == 0 or rng.random() > nesting:
            return draw_simple(rng)
        return rng.choice([draw_branch, draw_loop, draw_loop, draw_scan])(rng, depth - 1)

    statements = [draw_statement() for _ in range(rng.randint(2, 3))]

    def block(c, s):
        for statement in statements:
            s = statement(c, s)
        return s

    return block


def evaluate(program, library, rows, weight, start):
    array = library.TensorArray.unstack(rows, growing=True)
    first = State(rows[0], library.sin(weight), rows[1], array)
    last = program(Context(library, (weight,), (array,), start), first)
    return library.concatenate([last.a, last.b, last.trail, last.array.concat()])
