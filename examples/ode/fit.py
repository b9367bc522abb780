"""Fits the rates of a predator-prey model by differentiating through its solver's loop."""

import numpy as np
from numpy.typing import NDArray

import pullback
from pullback import Tensor

# The birth of prey, their loss to predators, the predators' death, and their gain from prey.
TRUE_RATES = np.array([1.1, 0.4, 0.9, 0.25])
FIRST_POPULATIONS = np.array([6.0, 2.0])
INTERVALS = np.full(30, 0.2)


def slope(populations: Tensor, rates: Tensor) -> Tensor:
    prey, predators = populations
    return populations * pullback.stack(
        [rates[0] - rates[1] * predators, rates[3] * prey - rates[2]]
    )


def advance(populations: Tensor, rates: Tensor, interval: Tensor) -> Tensor:
    """Runge-Kutta steps that shrink where change is fast, so their number depends on `rates`."""

    def step(left: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        k1 = slope(y, rates)
        h = pullback.minimum(left, 0.1 / (1 + pullback.max(abs(k1 / y))))
        k2 = slope(y + h / 2 * k1, rates)
        k3 = slope(y + h / 2 * k2, rates)
        k4 = slope(y + h * k3, rates)
        return left - h, y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    result: Tensor = pullback.while_loop(lambda left, _: left > 0, step, [interval, populations])[1]
    return result


def solve(rates: Tensor) -> Tensor:
    """The populations at the end of each interval."""

    def step(populations: Tensor, interval: Tensor) -> tuple[Tensor, Tensor]:
        later = advance(populations, rates, interval)
        return later, later

    trajectory: Tensor = pullback.scan(step, FIRST_POPULATIONS, INTERVALS)[1]
    return trajectory


def fit() -> NDArray[np.float64]:
    # On data the solver runs at once; on a variable, the same code builds a graph.
    noise = np.random.default_rng(0).normal(0, 0.01, (len(INTERVALS), 2))
    observed = pullback.log(solve(pullback.Tensor(TRUE_RATES))) + noise

    graph = pullback.Graph()
    log_rates = graph.variable(np.log([0.8, 0.5, 0.6, 0.3]), "log_rates")
    velocity = graph.variable(np.zeros(4), "velocity", trainable=False)
    loss = pullback.mean((pullback.log(solve(pullback.exp(log_rates))) - observed) ** 2)
    (gradient,) = pullback.grad(loss, [log_rates])
    descend = pullback.assign_subtract(
        log_rates, pullback.assign(velocity, 0.9 * velocity + 0.05 * gradient)
    )

    session = pullback.Session(graph)
    for step in range(301):
        value, _ = session.run({}, [loss, descend])
        if step % 50 == 0:
            print(f"step {step:3}: loss {value:.6f}")
    return np.asarray(np.exp(log_rates.numpy()))


if __name__ == "__main__":
    print(f"fitted rates: {fit().round(3)}\ntrue rates:   {TRUE_RATES}")
