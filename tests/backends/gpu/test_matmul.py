"""Matrix products by each of their three ways, and their epilogues."""

import numpy as np
import pytest
from arrays import sample
from gpu_layers import (
    assert_like_cpu,
    assert_near,
    check_with_gradients,
    normal,
    ops_of,
    results_of,
)

import pullback as pb


def product(a, b):
    return [a @ b]


def dense_layer(a, b, bias, addend):
    return [pb.relu(a @ b + bias + addend)]


@pytest.fixture
def own_kernels(monkeypatch):
    monkeypatch.setenv("PULLBACK_GPU_PRODUCTS", "own")


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_small_and_thin_products_take_any_strides(device, dtype):
    rng = np.random.default_rng(0)
    for left, right in [
        ((5, 9), (9, 21)),
        ((2, 1, 3, 4), (3, 4, 2)),
        ((2, 3, 17), (17, 40)),
        ((7,), (2, 7, 3)),
        ((2, 3, 7), (7,)),
        ((70_000,), (70_000,)),
        ((1, 9000), (9000, 9)),
        ((700, 33), (33, 1)),
        ((3, 0), (0, 4)),
        ((0, 3), (3, 4)),
    ]:
        for _ in range(3):
            assert_like_cpu(device, product, sample(rng, left, dtype), sample(rng, right, dtype))


@pytest.mark.parametrize(
    ("dtype", "left", "right"),
    [
        ("int8", (5, 9), (9, 21)),
        ("uint64", (2, 3, 4), (4, 2)),
        ("int32", (130, 259), (259, 141)),
    ],
)
def test_integer_sums_wrap(device, dtype, left, right):
    rng = np.random.default_rng(1)
    a, b = sample(rng, left, dtype), sample(rng, right, dtype)
    np.testing.assert_array_equal(results_of(product, [a, b], device=device)[0], a @ b, strict=True)


@pytest.mark.usefixtures("own_kernels")
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((200, 164), (164, 172)),
        ((64, 2048), (2048, 64)),
        ((12, 36_004), (36_004, 12)),
        ((3, 2, 68, 132), (2, 132, 100)),
    ],
)
def test_tiles_with_their_gradients(device, left, right):
    check_with_gradients(device, pb.matmul, normal(*left), normal(*right), tolerance=1e-5)


@pytest.mark.usefixtures("own_kernels")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tiles_take_odd_lengths_and_strides(device, dtype):
    a = normal(131, 2 * 259, dtype=dtype)[::-1, ::2]
    operands = [normal(*shape, dtype=dtype) for shape in [(259, 141), (141,), (1, 141)]]
    assert_like_cpu(device, dense_layer, a, *operands)


@pytest.mark.parametrize("size", [6, 168])
def test_a_value_that_is_not_finite_reaches_only_its_results(device, size):
    a, b = normal(size, size), normal(size, size, seed=1)
    a[0, 1], a[1, 2], b[3, 4] = np.nan, np.inf, -np.inf
    assert_like_cpu(device, dense_layer, a, b, normal(size), normal(size, size, seed=2))


@pytest.mark.usefixtures("own_kernels")
@pytest.mark.parametrize(("left", "right"), [(-135, 60), (-120, 60), (120, -100), (60, 55)])
def test_float32_keeps_its_precision_over_its_whole_range(device, left, right):
    a = normal(168, 168) * np.float32(2.0**left)
    assert_like_cpu(device, product, a, normal(168, 168, seed=1) * np.float32(2.0**right))


@pytest.mark.parametrize("activation", [pb.gelu, pb.hard_swish, pb.sigmoid, pb.silu, pb.tanh])
def test_a_layer_is_one_step(device, activation):
    def layer(x, weight, scale, bias):
        return [activation(x @ weight * scale + bias)]

    arrays = [normal(3, 5), normal(5, 7), normal(7), normal(7, seed=1)]
    assert_like_cpu(device, layer, *arrays, frozen=(1, 2, 3))
    assert ops_of(layer, arrays, frozen=(1, 2, 3), device=device) == ["matmul_layer"]


def test_a_clamps_gradient_is_a_gate(device):
    def network(x, first, second):
        return pb.clip(x @ first, -0.5, 1) @ second

    check_with_gradients(device, network, normal(9, 5), normal(5, 7), normal(7, 3))


def test_an_addend_may_turn_out_larger(device):
    graph = pb.Graph()
    a, addend = (graph.placeholder(name, "float32", [None, 4]) for name in ("a", "addend"))
    b = normal(4, 4)
    y = pb.relu(a @ graph.constant(b) + addend)
    session = pb.Session(graph, device=device)
    for rows in range(2, 8):  # The later shapes share one plan.
        feeds = {"a": normal(1, 4), "addend": normal(rows, 4)}
        assert_near(session.run(feeds, [y])[0], np.maximum(feeds["a"] @ b + feeds["addend"], 0))


def test_the_library_takes_a_transposed_view(device, monkeypatch):
    monkeypatch.setenv("PULLBACK_GPU_PRODUCTS", "library")
    assert_like_cpu(
        device, dense_layer, normal(21, 40)[1:, 3:], normal(12, 37).T, normal(12), normal(20, 12)
    )


@pytest.mark.hardware
@pytest.mark.parametrize("way", ["own", "split", "library"])
@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"),
    [
        ("float32", "float32", None),
        ("float32", "bfloat16", 1e-2),
        ("float16", "float32", None),
        ("float64", "float32", None),
    ],
)
def test_large_layers(device, monkeypatch, way, dtype, precision, tolerance):
    monkeypatch.setenv("PULLBACK_GPU_PRODUCTS", "library" if way == "library" else "own")
    monkeypatch.setenv("PULLBACK_GPU_SPLIT_FLOATS", "1" if way == "split" else "0")
    for left, right in [((2, 500, 384), (384, 1000)), ((3, 130, 259), (3, 259, 141))]:
        shapes = [left, right, right[-1:], (*left[:-1], right[-1])]
        check_with_gradients(
            device,
            lambda a, b, bias, addend: a @ b + bias + addend,
            *(normal(*shape, dtype=dtype) for shape in shapes),
            precision=precision,
            tolerance=tolerance,
        )
