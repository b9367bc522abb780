"""Gradients through quantisers, and the export of integer convolutions."""

import numpy as np
import onnx
import pytest
from exporting import export, in_onnxruntime
from onnx.helper import make_node
from onnx_models import assert_gives, model_of, one_node, run_onnxruntime
from tiny import call

import pullback as pb
from pullback import onnx_backend

rng = np.random.default_rng(0)
SCALE, ZERO = np.float32(0.02), np.uint8(128)


def reals(*shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


def unsigned(*shape):
    return rng.integers(0, 256, shape, np.uint8)


def straight_through(graph, feeds, **options):
    """The gradient by the first input, on which both plans agree."""
    gradient = pb.grad(graph.outputs[0], graph.inputs[:1], straight_through=True, **options)
    plain, optimised = (pb.Session(graph, optimize=o).run(feeds, gradient) for o in (False, True))
    np.testing.assert_allclose(plain[0], optimised[0], rtol=1e-4, atol=1e-5)
    return optimised[0]


def test_rounding_is_the_identity_and_saturation_is_flat():
    graph = pb.Graph()
    x, scale = graph.placeholder("x", "float32", [5]), graph.constant(np.float32(0.5))
    codes = pb.flip(pb.quantize(x, scale, np.int8(3)), 0)
    graph.set_outputs([pb.dequantize(codes, scale, np.int8(3))])
    feeds = {"x": np.float32([0.2, -1.1, 62, 63, -90])}
    got = straight_through(graph, feeds, cotangent=np.float32([1, 2, 3, 4, 5]))
    assert got.tolist() == [5, 4, 3, 0, 0]
    # As in Esser et al. (2020): round(x / s) - x / s within the range, and the bound beyond it.
    by_scale = pb.grad(graph.outputs[0], [scale], straight_through=True)
    assert pb.Session(graph).run(feeds, by_scale)[0] == pytest.approx(-0.4 + 0.2 + 0 + 124 - 131)


def test_other_integers_still_stop_the_gradient():
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [2])
    graph.set_outputs([x.astype("int32").astype("float32") + pb.round(x)])
    assert straight_through(graph, {"x": np.float32([1.2, 3.4])}).tolist() == [0, 0]


def test_integers_are_carried_through_a_loop():
    graph = pb.Graph()
    codes = pb.quantize(graph.placeholder("x", "float32", [2]), np.float32(0.5), np.int32(0))
    first = [graph.constant(np.int32(0)), codes]
    _, last = pb.while_loop(lambda i, _: i < 3, lambda i, y: [i + 1, 2 * y], first)
    graph.set_outputs([last.astype("float32")])
    assert straight_through(graph, {"x": np.float32([1.2, 3.4])}).tolist() == [16, 16]


# The shapes of an image and of a weight, and attributes. The exact sums are in float32 or float64.
CONVOLUTIONS = [
    ((1, 3, 5, 5), (4, 3, 3, 3), {"pads": [1, 0, 1, 2], "strides": [2, 1]}),
    ((1, 3, 5, 5), (4, 3, 2, 2), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ((1, 4, 5, 5), (4, 1, 3, 3), {"group": 4}),
    ((2, 64, 4, 6), (4, 32, 3, 3), {"group": 2, "pads": [1, 1, 1, 1], "dilations": [1, 2]}),
    ((1, 1, 13, 13), (2, 1, 12, 12), {}),
]


@pytest.mark.parametrize(("image", "weight", "attributes"), CONVOLUTIONS)
def test_integer_convolution_is_exact_and_exports(image, weight, attributes, tmp_path):
    operands = unsigned(*image), unsigned(*weight), np.uint8(7), ZERO
    model, feeds = one_node("ConvInteger", *operands, **attributes)
    [expected] = run_onnxruntime(model, feeds)
    assert_gives(model, feeds, [expected])
    assert export(onnx_backend.prepare(model).graph, tmp_path / "model.onnx")
    np.testing.assert_array_equal(in_onnxruntime(tmp_path / "model.onnx", feeds)[0], expected)


@pytest.mark.parametrize(("image", "weight", "attributes"), CONVOLUTIONS)
def test_gradient_is_that_of_the_dequantised_model(image, weight, attributes, tmp_path):
    feeds, codes = {"x": reals(*image)}, unsigned(*weight)
    nodes = [
        make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        make_node("MaxPool", ["q"], ["p"], kernel_shape=[1, 1]),
        make_node("QLinearConv", [*"pszwsz", "wide", "z"], ["sums"], **attributes),
        make_node("DequantizeLinear", ["sums", "wide", "z"], ["y"]),
    ]
    weights = {"s": SCALE, "z": ZERO, "w": codes, "wide": np.float32(1)}
    quantised = onnx_backend.prepare(model_of(nodes, feeds, ["y"], weights)).graph
    model, _ = one_node("Conv", feeds["x"], (codes - np.float32(128)) * SCALE, **attributes)
    expected = straight_through(onnx_backend.prepare(model).graph, {"x0": feeds["x"]})
    np.testing.assert_allclose(straight_through(quantised, feeds), expected, rtol=1e-4, atol=1e-4)
    quantised.set_outputs(pb.grad(quantised.outputs[0], quantised.inputs, straight_through=True))
    assert export(quantised, tmp_path / "gradient.onnx")
    [exported] = in_onnxruntime(tmp_path / "gradient.onnx", feeds)
    np.testing.assert_allclose(exported, expected, rtol=1e-4, atol=1e-4)


def test_command_refuses_a_quantiser_unless_it_is_asked(tmp_path):
    codes = rng.integers(-128, 128, (16, 5), np.int8)
    op = "com.microsoft.DynamicQuantizeMatMul"
    model, feeds = one_node(op, reals(3, 16), codes, SCALE, name="dense")
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", feeds["x0"])
    graph = pb.load(tmp_path / "model.onnx")
    with pytest.raises(pb.Error, match='"dense".*quantises.*straight-through'):
        pb.grad(graph.outputs[0], graph.inputs)
    arguments = tmp_path / "model.onnx", "-i", tmp_path / "x.npy", "-o", tmp_path / "dx.npy"
    call("grad", *arguments, "--straight-through")
    # The largest and the smallest element also set the scale.
    inner = (feeds["x0"] > feeds["x0"].min()) & (feeds["x0"] < feeds["x0"].max())
    expected = np.broadcast_to(codes.sum(1) * SCALE, inner.shape)
    np.testing.assert_allclose(np.load(tmp_path / "dx.npy")[inner], expected[inner], rtol=1e-4)
