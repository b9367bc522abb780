"""ONNX's node tests are imported and exported again, with a gradient if they have one."""

import numpy as np
import onnx
import pytest
from exporting import assert_close, export, in_onnxruntime, in_pullback
from onnx_nodes import CASES, PASSING, feeds_of, gradients_of, model_of_case

import pullback
from pullback import onnx_backend

BEYOND_ONNXRUNTIME = {"test_geglu_double", "test_geglu_double_expanded"}  # It has no float64 Erf.
# Its optimiser drops an Expand from a length of 1 to 0.
UNOPTIMISED = {
    "test_groupedmatmul_transB_empty_2_0_expanded",
    "test_groupedmatmul_zero_selections_expanded",
}
# How far its rounding moves some small results, by the start of a test's name.
ONNXRUNTIME_NOISE = {
    # Its LogSoftmax rounds log(1 + tiny) to 0.
    "test_sce_small_loss_float32": 2e-7,
    "test_sce_small_loss_float64": 1e-16,
    # The gradient by the class weights is the difference of two long sums.
    "test_nllloss_NCd1d2d3d4d5_mean_weight": 2e-6,
    "test_sce_NCd1d2d3d4d5_mean_weight": 5e-5,
    # The slope 1 - y * y of a saturated tanh has only the last bits of y.
    "test_simple_rnn_bidirectional": 5e-6,
}


@pytest.mark.parametrize("kind", ["single_tree", "set_membership"])
def test_tree_ensemble_on_rows_that_take_every_path(kind, tmp_path):
    model = model_of_case(f"test_ai_onnx_ml_tree_ensemble_{kind}")
    [declared] = model.graph.input
    declared.type.tensor_type.shape.dim[0].dim_param = "rows"
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.save(model, tmp_path / "source.onnx")
    graph = pullback.load(tmp_path / "source.onnx")
    [x] = graph.inputs
    values = [np.nan, -1, 1.2, 3.14, 3.7, 4.2, 8, 9, 11, 12, 13, 232344]
    feeds = {x.name: np.random.default_rng(0).choice(values, (99, x.shape[1])).astype(x.dtype)}
    assert export(graph, tmp_path / "model.onnx")
    for runtime in (in_pullback, in_onnxruntime):
        assert_close(
            runtime(tmp_path / "model.onnx", feeds),
            in_onnxruntime(tmp_path / "source.onnx", feeds),
            1e-6,
        )


@pytest.mark.parametrize("name", PASSING)
def test_node(name, tmp_path):
    feeds = feeds_of(name)
    graph = onnx_backend.prepare(CASES[name].model).graph
    outputs = graph.outputs + gradients_of(graph)
    expected = pullback.Session(graph, threads=1).run(feeds, outputs)
    tolerance = 1e-2 if any(y.dtype.itemsize == 2 for y in outputs) else 1e-4

    path = tmp_path / "model.onnx"
    is_standard = export(graph, path, outputs)
    assert_close(in_pullback(path, feeds), expected, tolerance)
    # ONNX Runtime's Python takes and gives only NumPy's own types.
    is_plain = all(x.dtype.isbuiltin != 2 for x in graph.inputs + graph.outputs)
    if is_standard and is_plain and name not in BEYOND_ONNXRUNTIME:
        noise = sum(error for start, error in ONNXRUNTIME_NOISE.items() if name.startswith(start))
        theirs = in_onnxruntime(path, feeds, optimize=name not in UNOPTIMISED)
        assert_close(theirs, expected, tolerance, noise=noise)
