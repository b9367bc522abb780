"""Quantised layers that are computed on bytes, against the plain plan, on odd shapes."""

import itertools

import numpy as np
import pytest
from onnx.helper import make_node
from onnx_models import model_of, one_node, run_onnxruntime
from pullback._core import _internal
from targets import assert_uses_tiles, on_kernels

import pullback as pb
from pullback import onnx_backend

row = on_kernels(lambda name: name != "avx512_bf16")
pytestmark = pytest.mark.usefixtures("row")

BYTES = ["uint8", "int8"]
IN_FLOATS = {"conv_layer", "matmul_layer", "max_pool", "sum_pool"}

# The shapes of an image and of a filter, and attributes. A plan folds smaller filters into floats.
CONVOLUTIONS = [
    ((1, 3, 23, 21), (19, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 2]}),
    ((2, 16, 5, 3), (97, 16, 1, 1), {}),
    ((1, 17, 21, 23), (33, 17, 1, 1), {}),
    ((1, 72, 7, 9), (1, 72, 1, 1), {"strides": [2, 2]}),
    ((1, 68, 4, 5), (200, 68, 3, 3), {"pads": [1, 1, 1, 1]}),
    ((3, 8, 9, 8), (48, 8, 3, 2), {"dilations": [1, 2]}),
    ((1, 5, 6, 7), (6, 5, 2, 3), {"auto_pad": "SAME_LOWER", "strides": [1, 3]}),
    ((1, 4, 1, 2), (17, 4, 1, 1), {"pads": [2, 3, 2, 0], "strides": [3, 2]}),
    ((2, 6, 23), (15, 2, 4), {"dilations": [3], "group": 3}),
    ((1, 16, 6, 6), (140, 8, 3, 3), {"group": 2}),
    ((1, 2, 3, 4, 5), (7, 2, 2, 3, 1), {"pads": [1, 0, 0, 0, 1, 0]}),
    ((2, 19, 7, 9), (19, 1, 3, 3), {"group": 19, "pads": [1, 1, 1, 1]}),
    ((1, 144, 29, 30), (144, 1, 3, 3), {"group": 144, "strides": [2, 2], "pads": [1, 1, 0, 0]}),
    ((1, 40, 11, 6), (40, 1, 5, 5), {"group": 40, "auto_pad": "SAME_UPPER"}),
    ((1, 9, 12, 5), (9, 1, 4, 2), {"group": 9, "dilations": [3, 2], "pads": [0, 4, 5, 0]}),
    ((2, 70, 13), (70, 1, 4), {"group": 70, "pads": [3, 0]}),
]


def sample(rng, shape, dtype):
    return rng.integers(0, 256, shape).astype(dtype)


def middle(dtype):
    return np.array(128 if dtype == "uint8" else 0, dtype)


def both_plans(graph, feeds, kernels):
    """The output of the optimised plan, which must use just these `kernels`, and of the plain."""
    used = set(_internal.resolved_ops(graph.outputs, lowered=True))
    lowered = {op for op in used if op.endswith("_int8") and not op.startswith("pack_")}
    assert (lowered - {"shift_int8"}) | (used & IN_FLOATS) == kernels
    return [pb.Session(graph, threads=3, optimize=o).run(feeds)[0] for o in (True, False)]


def assert_within_a_level(graph, feeds, kernels):
    got, expected = both_plans(graph, feeds, kernels)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert len(np.unique(expected)) > 3, "the case is saturated"
    differences = np.abs(got.astype(int) - expected)
    assert differences.max() <= 1
    # Only a result that is nearly half way between two levels may differ.
    assert np.count_nonzero(differences) <= 1 + differences.size // 200


def bytes_graph(function, *arrays, shapes=None, stored=()):
    """`function` takes the arrays, which are fed, and then those that are stored."""
    graph = pb.Graph()
    shapes = shapes or [x.shape for x in arrays]
    inputs = [graph.placeholder(f"x{i}", x.dtype, shapes[i]) for i, x in enumerate(arrays)]
    graph.set_outputs([function(*inputs, *map(graph.constant, stored))])
    return graph, {f"x{i}": x for i, x in enumerate(arrays)}


@pytest.mark.parametrize(("image", "weight", "attributes"), CONVOLUTIONS)
def test_convolutions_sum_exactly(image, weight, attributes):
    rng = np.random.default_rng(0)
    for left, right, asymmetric in itertools.product(BYTES, BYTES, [False, True]):
        x, w = sample(rng, image, left), sample(rng, weight, right)
        # The largest products, pairs of which would saturate 16 bits.
        x[0, :, 0], w[0] = np.iinfo(left).max, np.iinfo(right).max
        w_zero = sample(rng, weight[:1], right) if asymmetric else middle(right)
        # A zero point may be known only when the graph runs.
        model, feeds = one_node("ConvInteger", x, w, sample(rng, (), left), w_zero, **attributes)
        if asymmetric:
            nodes, stored = model.graph.node, {"x1": w, "x3": w_zero}
            feeds["x2"] = sample(rng, (), left)
            model = model_of(nodes, feeds, ["y0"], stored)
        got, expected = both_plans(onnx_backend.prepare(model).graph, feeds, {"conv_int8"})
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 701, 70), (53, 256, 81), (37, 131, 17), (3, 0, 5)]
)
def test_products_sum_exactly(rows, depth, columns):
    rng = np.random.default_rng(2)
    for left, right in itertools.product(BYTES, BYTES):
        a, b = sample(rng, (rows, depth), left), sample(rng, (depth, columns), right)
        a_zero, b_zero = sample(rng, (rows, 1), left), sample(rng, (columns,), right)

        def product(a, a_zero, b, b_zero):
            a, a_zero, b, b_zero = (x.astype("int32") for x in (a, a_zero, b, b_zero))
            return (a - a_zero) @ (b - b_zero)

        graph, feeds = bytes_graph(product, a, a_zero, stored=(b, b_zero))
        got = pb.Session(graph, threads=2).run(feeds)[0]
        np.testing.assert_array_equal(got, product(a, a_zero, b, b_zero), strict=True)


@pytest.mark.parametrize(("rows", "tiled"), [(1, False), (64, True)])
def test_amx_is_for_many_rows(row, rows, tiled):
    rng = np.random.default_rng(3)
    for op, left, right in [
        ("MatMulInteger", (rows, 256), (256, 64)),
        ("ConvInteger", (1, 32, 3, rows + 2), (64, 32, 3, 3)),
    ]:
        feeds, stored = {"x": sample(rng, left, "uint8")}, {"w": sample(rng, right, "int8")}
        model = model_of([make_node(op, ["x", "w"], ["y"])], feeds, ["y"], stored)
        with assert_uses_tiles(tiled and row == "amx"):
            pb.Session(onnx_backend.prepare(model).graph, threads=1).run(feeds)


def layer_operands(rng, image, weight, outputs, left, right):
    """QLinearConv's operands, with scales that spread the result over the levels."""
    per_channel = (outputs,) if left != right else ()
    depth = np.prod(weight) / outputs
    return {
        "x": sample(rng, image, left),
        "x_scale": np.float32(0.03),
        "x_zero": middle(left) + np.array(7, left),
        "w": sample(rng, weight, right),
        "w_scale": np.float32(rng.uniform(0.5, 1, per_channel) / 64 / depth**0.5),
        "w_zero": (middle(right) + rng.integers(0, 9, per_channel)).astype(right),
        "y_scale": np.float32(0.04),
        "y_zero": middle(left) + np.array(-21).astype(left),
        "bias": rng.integers(-3000, 3000, outputs, np.int32),
    }


def graph_of(nodes, operands):
    feeds = {"x": operands["x"]}
    stored = {name: np.asarray(value) for name, value in operands.items() if name != "x"}
    return onnx_backend.prepare(model_of(nodes, feeds, ["y"], stored)).graph, feeds


def in_qdq_form(layer, operands, axis, activation):
    scale = operands["x_scale"] * operands["w_scale"]
    more = {"bias_scale": scale, "low": np.float32(-0.5), "high": np.float32(1.5)}
    nodes = [
        make_node("DequantizeLinear", ["x", "x_scale", "x_zero"], ["a"]),
        make_node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["b"], axis=axis),
        make_node("DequantizeLinear", ["bias", "bias_scale"], ["c"], axis=0),
        *layer,
        make_node(
            activation, ["sums", "low", "high"][: 3 if activation == "Clip" else 1], ["real"]
        ),
        make_node("QuantizeLinear", ["real", "y_scale", "y_zero"], ["y"]),
    ]
    return graph_of(nodes, operands | more)


@pytest.mark.parametrize(("image", "weight", "attributes"), CONVOLUTIONS)
def test_convolutions_are_requantised(image, weight, attributes):
    rng = np.random.default_rng(1)
    activations = ["Identity", "Relu", "Clip", "Relu"]
    for (left, right), activation in zip(itertools.product(BYTES, BYTES), activations, strict=True):
        operands = layer_operands(rng, image, weight, weight[0], left, right)
        node = make_node("QLinearConv", list(operands), ["y"], **attributes)
        np.testing.assert_array_equal(*both_plans(*graph_of([node], operands), {"conv_int8"}))
        conv = make_node("Conv", ["a", "b", "c"], ["sums"], **attributes)
        assert_within_a_level(*in_qdq_form([conv], operands, 0, activation), {"conv_int8"})


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 301, 70), (45, 64, 3), (7, 5, 130)])
def test_products_are_requantised(rows, depth, columns):
    rng = np.random.default_rng(2)
    for left, right in itertools.product(BYTES, BYTES):
        operands = layer_operands(rng, (2, rows, depth), (depth, columns), columns, left, right)
        node = make_node("QLinearMatMul", list(operands)[:8], ["y"])
        np.testing.assert_array_equal(*both_plans(*graph_of([node], operands), {"conv_int8"}))
        layer = [make_node("MatMul", ["a", "b"], ["p"]), make_node("Add", ["p", "c"], ["sums"])]
        assert_within_a_level(*in_qdq_form(layer, operands, 1, "Relu"), {"conv_int8"})

        operands = layer_operands(rng, (rows, depth), (columns, depth), columns, left, right)
        names = [*list(operands)[:6], "bias", "y_scale", "y_zero"]
        node = make_node("QGemm", names, ["y"], domain="com.microsoft", transB=1, alpha=0.7)
        assert_within_a_level(*graph_of([node], operands), {"conv_int8"})
        layer = [make_node("Gemm", ["a", "b", "c"], ["sums"], transB=1)]
        assert_within_a_level(*in_qdq_form(layer, operands, 0, "Identity"), {"conv_int8"})


def real(x, scale=0.03, zero=100):
    return pb.dequantize(x, np.float32(scale), np.array(zero, x.dtype))


def levels(x, dtype, scale=0.047, zero=9):
    return pb.quantize(x, np.float32(scale), np.array(zero, dtype))


def test_layer_without_a_quantiser_gives_floats():
    rng = np.random.default_rng(3)
    weight, scales = sample(rng, (21, 6, 3, 3), "int8"), np.float32(rng.random((21, 1, 1, 1)))

    def layer(x, weight):
        return pb.conv(real(x), pb.dequantize(weight, scales), before=[-1, 2])

    got, expected = both_plans(
        *bytes_graph(layer, sample(rng, (2, 6, 7, 5), "uint8"), stored=[weight]), {"conv_int8"}
    )
    np.testing.assert_allclose(got, expected, atol=1e-6 * np.abs(expected).max())


def test_sums_that_could_overflow_stay_in_floats():
    weight = np.full((40_000, 1), 255, np.uint8)

    def layer(x, weight):
        return real(x, 1, 0) @ real(weight, 1, 0)

    got, _ = both_plans(*bytes_graph(layer, weight.T, stored=[weight]), {"matmul_layer"})
    np.testing.assert_allclose(got, 40_000 * 255**2, rtol=1e-3)


def test_results_past_32_bits_saturate():
    weight = np.int8([[127, -127] * 40])

    def layer(x, weight):
        return levels(real(x, 1e9, 1) @ real(weight, 1, 0), "uint8")

    got, _ = both_plans(
        *bytes_graph(layer, np.uint8([[0], [1], [255]]), stored=[weight]), {"conv_int8"}
    )
    assert got.tolist() == [[0, 255] * 40, [9, 9] * 40, [255, 0] * 40]


@pytest.mark.parametrize("dtype", BYTES)
def test_sums_and_products(dtype):
    rng = np.random.default_rng(4)
    for left, right in [((61,), (61,)), ((3, 7, 5), (7, 1)), ((4, 1), (33,)), ((301, 499),) * 2]:
        a, b = sample(rng, left, dtype), sample(rng, right, "uint8")
        for function in [
            lambda a, b: levels(real(a) + real(b, 0.0213, 131), dtype),
            lambda a, b: levels(pb.relu(real(pb.flip(a, 0), 0.0313) + real(b, 0.02, 3)), dtype),
        ]:
            assert_within_a_level(*bytes_graph(function, a, b), {"add_int8"})
        case = bytes_graph(lambda a, b: levels(real(a) * real(b, 0.0113, 131), dtype), a, b)
        assert_within_a_level(*case, {"multiply_int8"})


@pytest.mark.parametrize("dtype", BYTES)
def test_quantiser_is_exact(dtype):
    ties = np.arange(-300, 300) / 4
    x = np.float32([*ties, np.nan, np.inf, -np.inf, 3e38, -3e38, 0.1]).reshape(6, 101)
    for scale in (0.5, 0.3):
        case = bytes_graph(lambda x, s=scale: real(levels(x.T, dtype, s)), x)
        np.testing.assert_array_equal(*both_plans(*case, {"quantize_int8"}))


@pytest.mark.parametrize("odd", [0.0, -3.0, 1e-42, np.nan, np.inf, -np.inf])
def test_dynamic_quantiser_is_exact(odd):
    for x in (np.arange(-200, 310, dtype="f4").reshape(6, 85) / 2, np.zeros((2, 3), "f4")):
        x[1, 1] = odd
        node = make_node("DynamicQuantizeLinear", ["x"], ["y", "scale", "zero"])
        graph = onnx_backend.prepare(model_of([node], {"x": x}, ["y"])).graph
        np.testing.assert_array_equal(*both_plans(graph, {"x": x}, {"quantize_int8"}))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("shape", [(2, 37, 5, 3), (1, 3, 70), (1, 1, 3000, 3000), (2, 4, 0)])
def test_global_average_pool(dtype, shape):
    x = np.random.default_rng(8).integers(245, 256, shape, np.uint8).view(dtype)
    axes = tuple(range(2, x.ndim))
    graph, feeds = bytes_graph(lambda x: real(x).mean(axes, keepdims=len(axes) == 2), x)
    assert "global_average_pool_int8" in _internal.resolved_ops(graph.outputs, lowered=True)
    with np.errstate(invalid="ignore"):
        means = x.sum(axes, keepdims=len(axes) == 2) / np.prod(shape[2:])
    np.testing.assert_allclose(pb.Session(graph).run(feeds)[0], (means - 100) * 0.03, rtol=1e-6)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("channels", [13, 24, 139])
def test_pools(dtype, channels):
    x = sample(np.random.default_rng(5), (2, channels, 9, 7), dtype)
    window = {"strides": [2, 3], "before": [1, 0], "after": [0, 1], "ceil_mode": True}
    for function, kernels in [
        (lambda x: pb.max_pool(x, [3, 2], **window), {"max_pool_int8"}),
        (lambda x: pb.max_pool(x, [1, 1], before=[2, 0]), {"max_pool_int8"}),
        (
            lambda x: levels(pb.max_pool(real(x), [3, 2], **window), dtype, 0.03, 100),
            {"max_pool_int8"},
        ),
        (lambda x: levels(pb.max_pool(real(x), [2, 2]), dtype), {"max_pool_int8", "lookup_int8"}),
        (
            lambda x: levels(pb.average_pool(real(x), [3, 2], **window), dtype),
            {"conv_int8", "quantize_int8"},
        ),
        (
            lambda x: levels(pb.average_pool(real(x), [5, 5], count_padding=True), dtype),
            {"conv_int8"},
        ),
    ]:
        assert_within_a_level(*bytes_graph(function, x), kernels)


@pytest.mark.parametrize("dtype", BYTES)
def test_functions_of_a_byte_are_tables(dtype):
    x = np.arange(7 * 75).astype(dtype).reshape(7, 75)

    def swish(x):
        gate = levels(pb.sigmoid(real(x)), "uint8", 1 / 256, 0)
        return levels(real(x) * real(gate, 1 / 256, 0), dtype)

    for function in [
        swish,
        lambda x: levels(pb.relu(real(x.T)), "int8"),
        lambda x: levels(pb.concatenate([real(x), real(x, 0.047, 9)], 1).reshape(-1), dtype),
    ]:
        np.testing.assert_array_equal(*both_plans(*bytes_graph(function, x), {"lookup_int8"}))


@pytest.mark.parametrize("dtype", BYTES)
def test_a_network_needs_only_its_channels_known(dtype):
    rng = np.random.default_rng(6)
    filters = [sample(rng, shape, "int8") for shape in [(8, 1, 3, 3), (8, 8, 1, 2)]]

    def block(x, *weights):
        y = x
        for weight in weights:
            sums = pb.conv(
                real(y),
                real(weight, 2**-8, 0),
                padding="same_upper",
                groups=8 // weight.shape[1],
            )
            y = levels(sums, dtype, 0.0313, 100)
        total = levels(real(x) + real(y, 0.0313), dtype)
        return pb.max_pool(total, [2, 2])

    for shape in [(1, 8, 5, 9), (3, 8, 12, 2)]:
        case = bytes_graph(
            block, sample(rng, shape, dtype), shapes=[(None, 8, None, None)], stored=filters
        )
        assert_within_a_level(*case, {"conv_int8", "add_int8", "max_pool_int8"})
    assert pb.Session(case[0]).run({"x0": np.zeros((0, 8, 4, 4), dtype)})[0].shape == (0, 8, 3, 3)


def test_requantised_convolution_is_onnx_runtimes():
    rng = np.random.default_rng(7)
    operands = layer_operands(rng, (1, 9, 8, 8), (20, 9, 3, 3), 20, "uint8", "uint8")
    model, feeds = one_node("QLinearConv", *operands.values(), pads=[1, 1, 1, 1])
    got, _ = both_plans(onnx_backend.prepare(model).graph, feeds, {"conv_int8"})
    np.testing.assert_array_equal(got, run_onnxruntime(model, feeds)[0])


def test_pool_of_few_channels_and_window_of_padding():
    x = sample(np.random.default_rng(9), (1, 3, 6, 6), "int8")
    case = bytes_graph(lambda x: levels(pb.average_pool(real(x), [2, 2]), "int8", 0.0413), x)
    assert_within_a_level(*case, {"sum_pool", "quantize_int8"})
    assert pb.max_pool(pb.array(np.int8([[[1]]])), [1], before=[1]).numpy().tolist() == [
        [[-128, 1]]
    ]
