"""ONNX's node tests as files: every sixth, or with PULLBACK_WHOLE_SUITE=1 all."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
from onnx import numpy_helper
from onnx_models import SUITE_EXCEPTIONS

import pullback

FOLDERS = [
    folder
    for folder in sorted((Path(onnx.backend.test.__file__).parent / "data" / "node").iterdir())
    # An expanded test has the same ops as many others.
    if folder.name not in SUITE_EXCEPTIONS and "_expanded" not in folder.name
][:: 1 if os.environ.get("PULLBACK_WHOLE_SUITE") else 6]


def read(path, declared):
    for kind, proto, convert in [
        ("tensor_type", onnx.TensorProto, numpy_helper.to_array),
        ("sequence_type", onnx.SequenceProto, numpy_helper.to_list),
        ("optional_type", onnx.OptionalProto, numpy_helper.to_optional),
    ]:
        if declared.type.HasField(kind):
            return convert(proto.FromString(path.read_bytes()))
    raise AssertionError(f"{path} has an unknown type")


def gradients_of(graph):
    def floats(values):
        return [x for x in values if x.kind == "array" and x.dtype == np.float32]

    try:
        return [
            dx
            for y in floats(graph.outputs)[:1]
            for dx in pullback.grad(y * y, floats(graph.inputs))
        ]
    except pullback.Error:  # It quantises, or gives an optional.
        return []


def feeds_of(folder):
    declared = onnx.load(folder / "model.onnx").graph.input
    files = sorted(
        (folder / "test_data_set_0").glob("input_*.pb"), key=lambda path: int(path.stem[6:])
    )
    return {x.name: read(file, x) for x, file in zip(declared, files, strict=False)}
