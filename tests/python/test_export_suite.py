"""ONNX's node tests are imported and exported again, with a gradient if they have one."""

import pytest
from exporting import assert_close, export, in_onnxruntime, in_pullback
from onnx_nodes import FOLDERS, feeds_of, gradients_of

import pullback


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_node(folder, tmp_path):
    feeds = feeds_of(folder)
    graph = pullback.load(folder / "model.onnx")
    outputs = graph.outputs + gradients_of(graph)
    expected = pullback.Session(graph, threads=1).run(feeds, outputs)
    tolerance = 1e-2 if any(y.dtype.itemsize == 2 for y in outputs) else 1e-4

    path = tmp_path / "model.onnx"
    is_standard = export(graph, path, outputs)
    assert_close(in_pullback(path, feeds), expected, tolerance)
    # ONNX Runtime's Python takes and gives only NumPy's own types.
    is_plain = all(x.dtype.isbuiltin != 2 for x in graph.inputs + graph.outputs)
    if is_standard and is_plain:
        assert_close(in_onnxruntime(path, feeds), expected, tolerance)
