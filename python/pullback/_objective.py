"""A graph as the function that `scipy.optimize.minimize` takes."""

import math
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pullback


class ValueAndGrad:
    """The sum of `of`, and its gradient, as a function of one float64 vector.

    The vector holds the elements of each of `wrt`, which may be inputs, weights or any floats of
    the graph. `feeds` gives the other inputs, and for a `wrt` its starting value. With
    `f = ValueAndGrad(graph, loss, graph.parameters, feeds)`, call
    `scipy.optimize.minimize(f, f.start, jac=True, hessp=f.hessp)`. Solvers want a float64 graph.
    They also need one function, so every call draws the same random numbers, by `seed` if given.
    """

    def __init__(
        self,
        graph: "pullback.Graph",
        of: "pullback.Tensor",
        wrt: "Sequence[pullback.Tensor]",
        feeds: Mapping[Any, Any] | None = None,
        *,
        threads: int = 0,
        seed: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._session = pullback.Session(graph, threads=threads, device=device)
        self._seed = secrets.randbits(64) if seed is None else seed
        self._feeds = {graph[k] if isinstance(k, str) else k: v for k, v in (feeds or {}).items()}
        self._wrt = list(wrt)
        self._total = pullback.sum(of)
        self._gradients = pullback.grad(self._total, self._wrt)
        self._products: list[pullback.Tensor] = []
        self._directions: list[pullback.Tensor] = []
        starts = self._run(self._feeds, self._wrt)
        self._shapes = [start.shape for start in starts]
        self.start = self._pack(starts)

    def __call__(self, vector: ArrayLike) -> tuple[float, NDArray[np.float64]]:
        """The value and the gradient at `vector`."""
        value, *gradients = self._run(self._at(vector), [self._total, *self._gradients])
        return float(value), self._pack(gradients)

    def hessp(self, vector: ArrayLike, direction: ArrayLike) -> NDArray[np.float64]:
        """The Hessian at `vector` times `direction`."""
        if not self._products:
            # Any value can be fed, so these stand for the direction without being inputs.
            self._directions = [pullback.stop_gradient(x) for x in self._wrt]
            self._products = pullback.hvp(self._total, self._wrt, self._directions)
        along = dict(zip(self._directions, self.unpack(direction), strict=True))
        return self._pack(self._run(self._at(vector) | along, self._products))

    def unpack(self, vector: ArrayLike) -> list[NDArray[np.float64]]:
        """The value that `vector` holds for each of `wrt`."""
        flat = np.asarray(vector, np.float64)
        ends = np.cumsum([math.prod(shape) for shape in self._shapes])
        if flat.shape != self.start.shape:
            raise pullback.Error(
                f"the vector must have the shape {self.start.shape}, not {flat.shape}"
            )
        parts = np.split(flat, ends[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def _run(self, feeds: Mapping[Any, Any], fetches: "Sequence[pullback.Tensor]") -> list[Any]:
        return self._session.run(feeds, fetches, seed=self._seed)

    def _at(self, vector: ArrayLike) -> dict[Any, Any]:
        return self._feeds | dict(zip(self._wrt, self.unpack(vector), strict=True))

    @staticmethod
    def _pack(arrays: Sequence[Any]) -> NDArray[np.float64]:
        return np.concatenate([np.ravel(array) for array in arrays], dtype=np.float64)

    def __repr__(self) -> str:
        return f"<ValueAndGrad of a vector of {self.start.size}>"
