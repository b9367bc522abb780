"""Long loops of small ops, written once for any engine that has loops and tensor arrays.

Each step reads a row from one tensor array and writes its state to another, so that the time goes
to the engine's own work for each op and each step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.workloads import Array


@dataclass(frozen=True)
class Engine:
    tanh: Callable[[Any], Any]
    while_loop: Callable[..., Any]
    unstack: Callable[[Any], Any]
    empty: Callable[[int], Any]  # A tensor array of this size.


def weights(width: int) -> Array:
    """Small enough that a step shrinks differences, so that rounding errors do not grow."""
    random = np.random.default_rng(2)
    return random.normal(0, width**-0.5 / 3, (width, width)).astype(np.float32)


def recurrent_step(engine: Engine, state: Any, row: Any, weight: Any) -> Any:
    return engine.tanh(state @ weight + row)


def euler_step(engine: Engine, state: Any, force: Any, weight: Any) -> Any:
    return state + 0.1 * (force - (1.0 + weight[:1]) * state - state * state * state)


STEPS = {"recurrent_loop": recurrent_step, "euler_loop": euler_step}


def states(engine: Engine, name: str, x: Any, weight: Any) -> Any:
    """The state after each step, for `x` of [batch, steps, width]."""
    batch, count, width = x.shape
    rows = engine.unstack(x)

    def body(index: Any, state: Any, written: Any) -> tuple[Any, Any, Any]:
        state = STEPS[name](engine, state, rows.read(index), weight)
        return index + 1, state, written.write(index, state)

    first = (0, np.zeros((batch, width), np.float32), engine.empty(count))
    return engine.while_loop(lambda index, *_: index < count, body, first)[2].stack()
