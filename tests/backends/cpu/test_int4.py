"""Products with weights that stay in four bits, against NumPy."""

import numpy as np
import pytest
from onnx.helper import make_node
from onnx_models import model_of
from pullback._core import _internal
from targets import target  # noqa: F401

import pullback as pb
from pullback import onnx_backend

pytestmark = pytest.mark.usefixtures("target")


def paired(levels):
    """Two levels in each byte, the first in its low bits."""
    even = np.pad(levels, [(0, 0)] * (levels.ndim - 1) + [(0, levels.shape[-1] % 2)])
    return (even[..., ::2] | even[..., 1::2] << 4).astype(np.uint8)


def layer(rng, depth, columns, block, zeros, dtype=np.float32, **options):
    """The graph of tanh(x @ weight + bias), its weight in float64, and its bias."""
    blocks = -(-depth // block)
    levels = rng.integers(16, size=(columns, blocks, block))
    scales = (rng.uniform(-0.2, 0.2, (columns, blocks)) / np.sqrt(depth)).astype(dtype)
    stored = {"B": paired(levels), "scales": scales, "bias": rng.normal(size=columns).astype(dtype)}
    centers = np.full(scales.shape, 8)
    if zeros == "packed":
        centers = rng.integers(16, size=scales.shape)
        stored["zeros"] = paired(centers)
    elif zeros == "floats":
        centers = stored["zeros"] = rng.uniform(0, 15, scales.shape).astype(dtype)
    operands = ["x", "B", "scales", "zeros" if zeros else "", "", "bias"]
    options |= {"K": depth, "N": columns, "block_size": block, "domain": "com.microsoft"}
    nodes = [make_node("MatMulNBits", operands, ["z"], **options), make_node("Tanh", ["z"], ["y"])]
    model = model_of(nodes, {"x": np.zeros((1, depth), dtype)}, ["y"], stored)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    weight = (levels - centers.astype("float64")[..., None]) * scales[..., None]
    return (
        onnx_backend.prepare(model).graph,
        weight.reshape(columns, -1)[:, :depth].T,
        stored["bias"],
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("zeros", [None, "packed", "floats"])
@pytest.mark.parametrize(
    ("depth", "columns", "block"),
    [(96, 128, 32), (40, 131, 16), (131, 77, 64), (2051, 65, 128), (200, 700, 32), (4099, 1, 16)],
)
def test_products(depth, columns, block, zeros, dtype):
    rng = np.random.default_rng(0)
    graph, weight, bias = layer(rng, depth, columns, block, zeros, dtype)
    y = graph["y"].astype("float32")
    assert "pack_int4" in _internal.resolved_ops([y], lowered=True)
    for threads in (1, 3):
        session = pb.Session(graph, threads=threads)
        for rows in (0, 1, 2, 3, 4, 7, 9, 31):
            x = rng.normal(size=(rows, depth)).astype(dtype, order="F" if rows == 7 else "C")
            (got,) = session.run({"x": x}, [y])
            np.testing.assert_allclose(got, np.tanh(x @ weight + bias), 0, 1e-5)


def rounded_to_8_bits(x, block):
    """Each block's largest number becomes 127 steps."""
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    largest = np.abs(padded).max(-1, keepdims=True).clip(min=2.0**-120)
    steps = np.rint(padded * (np.float32(127) / largest))
    return (steps * largest.astype("float64") / 127).reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.parametrize("zeros", [None, "packed", "floats"])
@pytest.mark.parametrize(
    ("depth", "columns", "block"), [(96, 128, 32), (40, 131, 16), (131, 77, 64), (2051, 705, 128)]
)
def test_accuracy_level_4_rounds_the_activations(depth, columns, block, zeros, target):  # noqa: F811
    rng = np.random.default_rng(0)
    graph, weight, bias = layer(rng, depth, columns, block, zeros, accuracy_level=4)
    # A last panel that is not whole is computed in floats, as is everything without vectors.
    rounded = {"avx512": columns // 64 * 64, "avx2": columns // 16 * 16, "baseline": 0}[target]
    session = pb.Session(graph, threads=3)
    for rows in (1, 2, 3, 4, 31):
        x = rng.normal(size=(rows, depth)).astype("float32")
        x[0, :block] = 0
        parts = rounded_to_8_bits(x, block) @ weight[:, :rounded], x @ weight[:, rounded:]
        (got,) = session.run({"x": x}, [graph["y"]])
        np.testing.assert_allclose(got, np.tanh(np.hstack(parts) + bias), 0, 1e-5)


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_what_is_not_finite_is_not_rounded(special):
    rng = np.random.default_rng(0)
    graph, weight, bias = layer(rng, 96, 128, 32, None, accuracy_level=4)
    x = rng.normal(size=(2, 96)).astype("float32")
    x[1, 40] = special
    (got,) = pb.Session(graph).run({"x": x}, [graph["y"]])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got, np.tanh(x @ weight + bias), 0, 1e-5)


def test_many_blocks_without_zero_points_are_packed():
    graph, *_ = layer(np.random.default_rng(0), 1024, 1100, 16, None)
    assert "pack_int4" in _internal.resolved_ops([graph["y"]], lowered=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize(
    ("depth", "columns", "block"), [(72, 131, 16), (3, 70, 16), (611, 450, 32), (515, 65, 256)]
)
def test_the_gradient_keeps_the_weight_packed(depth, columns, block, zeros, dtype):
    rng = np.random.default_rng(0)
    graph, weight, bias = layer(rng, depth, columns, block, zeros, dtype)
    gradients = pb.grad(pb.sum(graph["y"].astype("float32")), [graph["x"]])
    planned = _internal.resolved_ops(gradients, lowered=True)
    assert "transpose_packed" in planned and "pack_matrix" not in planned
    session = pb.Session(graph, threads=3)
    for rows in (0, 3, 31):
        x = rng.normal(size=(rows, depth)).astype(dtype)
        (got,) = session.run({"x": x}, gradients)
        want = (1 - np.tanh(x @ weight + bias) ** 2) @ weight.T
        np.testing.assert_allclose(got, want, np.finfo(dtype).eps, 1e-5)
