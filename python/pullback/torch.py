"""A graph as a PyTorch module, whose forward and backward passes Pullback computes."""

from typing import Any

import numpy as np
import torch

import pullback
from pullback._core import _internal

__all__ = ["Module"]


def _array(tensor: torch.Tensor) -> Any:
    return tensor.numpy(force=True)


def _tensor(result: Any) -> torch.Tensor:
    if isinstance(result, pullback.DeviceArray):
        return torch.from_dlpack(result)
    return torch.from_numpy(np.asarray(result))


class _Computation:
    """Values of a graph as a function of others. Its backward pass is another of these."""

    def __init__(
        self,
        graph: pullback.Graph,
        session: pullback.Session,
        inputs: list[pullback.Tensor],
        outputs: list[pullback.Tensor],
        on_cuda: bool,
    ) -> None:
        self.on_cuda = on_cuda
        self.graph, self.session, self.inputs, self.outputs = graph, session, inputs, outputs
        self.floats = [i for i, y in enumerate(outputs) if y.dtype.kind == "f"]
        self._reversed: dict[tuple[int, ...], _Computation] = {}

    def reversed(self, wanted: tuple[int, ...]) -> "_Computation":
        """Maps the inputs and the float outputs' cotangents to those of the wanted inputs."""
        if wanted not in self._reversed:
            cotangents, terms = [], []
            for i in self.floats:
                name = f"cotangent {id(self)} {wanted} {i}"
                y = self.outputs[i]
                cotangents.append(self.graph.placeholder(name, y.dtype, y.shape))
                terms.append(pullback.sum(y * cotangents[-1]).astype("float64"))
            total = sum(terms[1:], terms[0])
            gradients = pullback.grad(total, [self.inputs[i] for i in wanted])
            self._reversed[wanted] = _Computation(
                self.graph, self.session, self.inputs + cotangents, gradients, self.on_cuda
            )
        return self._reversed[wanted]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, computation: _Computation, seed: int, *inputs: torch.Tensor) -> Any:
        arrays = (x.detach() if x.is_cuda and computation.on_cuda else _array(x) for x in inputs)
        feeds = dict(zip(computation.inputs, arrays, strict=True))
        results = computation.session.run(feeds, computation.outputs, seed=seed)
        device = inputs[0].device if inputs else "cpu"
        outputs = tuple(_tensor(y).to(device) for y in results)
        ctx.computation, ctx.seed = computation, seed
        ctx.save_for_backward(*inputs)
        ctx.mark_non_differentiable(*(y for y in outputs if not y.is_floating_point()))
        return outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        computation, inputs = ctx.computation, ctx.saved_tensors
        wanted = tuple(i for i, needed in enumerate(ctx.needs_input_grad[2:]) if needed)
        given = [cotangents[i] for i in computation.floats]
        gradients = _Function.apply(computation.reversed(wanted), ctx.seed, *inputs, *given)
        found = dict(zip(wanted, gradients, strict=True))
        return None, None, *(found[i].to(x) if i in found else None for i, x in enumerate(inputs))


class Module(torch.nn.Module):
    """Calls `graph` on tensors, given in the order of its inputs or by their names.

    The graph's trainable weights become parameters, unless `trainable` is false; `write_back` gives
    their values to the graph. Derivatives of any order work. A backward pass computes the forward
    pass again with the same random numbers, which follow from PyTorch's seed. A graph that assigns
    to variables does not suit. `device` is as for a `Session`; with "cuda" the parameters lie there
    too, and CUDA tensors pass in and out with no copy through the host.
    """

    def __init__(
        self,
        graph: pullback.Graph,
        *,
        trainable: bool = True,
        threads: int = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__()
        self.graph = graph
        on_cuda = device.startswith("cuda")
        self._weights = graph.parameters if trainable else []
        self.weights = torch.nn.ParameterList(
            torch.from_numpy(weight.numpy().copy()).to(device if on_cuda else "cpu")
            for weight in self._weights
        )
        # Gradients add inputs, which the user's graph should not get.
        own = graph.clone()
        self._names = [x.name for x in own.inputs]
        self._draws = "random_key" in _internal.ops_in(own.outputs)
        self._computation = _Computation(
            own,
            pullback.Session(own, threads=threads, device=device),
            own.inputs + (own.parameters if trainable else []),
            own.outputs,
            on_cuda,
        )

    def forward(self, *inputs: torch.Tensor, **named: torch.Tensor) -> Any:
        """The graph's output, or a tuple if it has several."""
        rest = self._names[len(inputs) :]
        if len(inputs) > len(self._names) or set(named) != set(rest):
            raise TypeError(f"the graph takes the inputs {self._names}")
        given = [*inputs, *(named[name] for name in rest), *self.weights]
        # A graph that draws nothing leaves PyTorch's generator as it is.
        seed = int(torch.randint(2**63 - 1, (), device="cpu")) if self._draws else 0
        outputs = _Function.apply(self._computation, seed, *given)
        return outputs[0] if len(outputs) == 1 else outputs

    def write_back(self) -> pullback.Graph:
        """Gives the graph the parameters' current values, and returns it, ready to be saved."""
        for weight, parameter in zip(self._weights, self.weights, strict=True):
            pullback.set_value(weight, _array(parameter))
        return self.graph

    def extra_repr(self) -> str:
        """The graph's inputs and outputs."""
        return repr(self.graph)
