"""Pullback behind ONNX's own backend interface. This module needs the `onnx` package."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import pullback


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, graph: pullback.Graph, **options: Any) -> None:
        self.graph = graph
        self._session = pullback.Session(graph, **options)
        self._names = [x.name for x in graph.inputs]
        self._results = base.namedtupledict("Outputs", [y.name for y in graph.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name, for a dict of inputs, a list of them or a lone one."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._names):
                raise pullback.Error(f"got {len(values)} values for the inputs {self._names}")
            inputs = dict(zip(self._names, values, strict=True))
        return self._results(*self._session.run(inputs))

    def __repr__(self) -> str:
        return f"<BackendRep of {self.graph!r}>"


class Backend(base.Backend):
    """Runs ONNX models on "CPU", "CUDA" or "OPENCL". Other keywords are those of a `Session`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this machine has the device, such as "CPU" or "CUDA:1"."""
        try:
            pullback.Session(pullback.Graph(), device=_own_name(device))
        except pullback.Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Loads a model that holds its own weights. For a file, use `pullback.load`."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            path.write_bytes(model.SerializeToString())
            return BackendRep(pullback.load(path), device=_own_name(device), **kwargs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on arrays. `opset_version` is the version of its domain."""
        names = [name for name in node.input if name]
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_describe(name, np.asarray(value)) for name, value in feeds.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", _latest_version(node))
        opset = onnx.helper.make_opsetid(node.domain, version)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feeds)


def _own_name(device: str) -> str:
    return "cpu" if device.partition(":")[0] == "CPU" else device.lower()


def _latest_version(node: onnx.NodeProto) -> int:
    """The opset of its domain that last changed the node's op."""
    domain = "" if node.domain == "ai.onnx" else node.domain
    if not onnx.defs.has(node.op_type, domain):
        return 1
    return onnx.defs.get_schema(node.op_type, domain).since_version


def _describe(name: str, array: np.ndarray[Any, Any]) -> onnx.ValueInfoProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.helper.make_tensor_value_info(name, element, array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
