"""ONNX's node tests are imported and exported again, with a gradient if they have one.

Every sixth runs, or with PULLBACK_WHOLE_SUITE=1 all.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
from exporting import assert_close, export, in_onnxruntime, in_pullback
from onnx import numpy_helper
from onnx_models import SUITE_EXCEPTIONS

import pullback

FOLDERS = [
    folder
    for folder in sorted((Path(onnx.backend.test.__file__).parent / "data" / "node").iterdir())
    # An expanded test has the same ops as many others.
    if folder.name not in SUITE_EXCEPTIONS and "_expanded" not in folder.name
][:: 1 if os.environ.get("PULLBACK_WHOLE_SUITE") else 6]

# These convolve in float64, which holds their sums exactly and which ONNX Runtime lacks.
NO_KERNEL = {
    "test_convinteger_with_padding",
    "test_convinteger_without_padding",
    "test_qlinearconv",
}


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


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_node(folder, tmp_path):
    declared = onnx.load(folder / "model.onnx").graph.input
    files = sorted(
        (folder / "test_data_set_0").glob("input_*.pb"), key=lambda path: int(path.stem[6:])
    )
    feeds = {x.name: read(file, x) for x, file in zip(declared, files, strict=False)}
    graph = pullback.load(folder / "model.onnx")
    outputs = graph.outputs + gradients_of(graph)
    expected = pullback.Session(graph, threads=1).run(feeds, outputs)
    tolerance = 1e-2 if any(y.dtype.itemsize == 2 for y in outputs) else 1e-4

    path = tmp_path / "model.onnx"
    is_standard = export(graph, path, outputs)
    assert_close(in_pullback(path, feeds), expected, tolerance)
    # ONNX Runtime's Python takes and gives only NumPy's own types.
    is_plain = all(x.dtype.isbuiltin != 2 for x in graph.inputs + graph.outputs)
    if is_standard and is_plain and folder.name not in NO_KERNEL:
        assert_close(in_onnxruntime(path, feeds), expected, tolerance)
