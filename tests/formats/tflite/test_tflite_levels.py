"""Quantised TFLite operators. The group `litert` holds them to the reference kernels themselves."""

import numpy as np
import onnxruntime
import pytest
from pullback._core import _internal
from targets import on_kernels
from tflite_levels import IMAGE, KERNEL_CASES, RELU, Levels, bounded, kernel_model, resize

import pullback

row = on_kernels(lambda name: name != "avx512_bf16")


def run(path, feeds, **options):
    return pullback.Session(pullback.load(path), threads=2, **options).run(feeds)[0]


def scaled(x, factor, roundings=2):
    """Integers times a factor with a multiplier of 31 bits, in Python's own integers."""
    fraction, exponent = np.frexp(np.float64(factor))
    multiplier, shift = np.floor(fraction * 2**31 + 0.5).astype(int), 31 - exponent.astype(int)
    product = x.astype(object) * multiplier.astype(object)
    if roundings == 2:
        product, shift = (product + 2**30) >> 31, shift - 31
    magnitude = (abs(product) + (1 << shift.astype(object)) // 2) >> shift.astype(object)
    return np.where(product < 0, -magnitude, magnitude).astype(int)


@pytest.mark.parametrize(("name", "dtype"), KERNEL_CASES)
def test_both_plans_and_the_export_agree(tmp_path, name, dtype):
    model, path = kernel_model(tmp_path, name, dtype)
    feeds = model.feeds()
    expected = run(path, feeds, optimize=False)
    assert len(np.unique(expected)) > 2, "the case is saturated"
    pullback.load(path).export_onnx(tmp_path / "model.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feeds)[0]
    for got in (run(path, feeds), exported):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("name", "kernels"),
    {
        "conv": {"conv_int8"},
        "conv_groups": {"conv_int8"},
        "depthwise": {"conv_int8"},
        "dense_channels": {"conv_int8"},
        "sub": {"combine_int8"},
        "mul": {"combine_int8"},
        "hard_swish": {"lookup_int8"},
        "network": {"conv_int8", "combine_int8", "max_pool_int8", "quantize_int8"},
    }.items(),
)
def test_kernels_on_bytes(tmp_path, row, name, kernels):
    model, path = kernel_model(tmp_path, name, "int8")
    used = set(_internal.resolved_ops(pullback.load(path).outputs, lowered=True))
    assert {op for op in used if op.endswith("_int8")} - {"pack_filter_int8"} == {
        *kernels,
        "shift_int8",
    }
    assert not used & {"conv_layer", "matmul_layer"}
    feeds = model.feeds()
    np.testing.assert_array_equal(run(path, feeds), run(path, feeds, optimize=False))


@pytest.mark.parametrize("outputs", [16, 32, 45])
@pytest.mark.parametrize(("layer", "roundings"), [("conv", 2), ("dense", 1)])
def test_layers_round_as_the_reference_does(tmp_path, layer, roundings, outputs):
    model = Levels()
    x = model.input(IMAGE if layer == "conv" else [126, 20])
    y = model.conv(x, outputs, 1) if layer == "conv" else model.dense(x, outputs, axis=0)
    (weights, filters), (_, bias) = model.values.items()
    feeds = model.feeds()
    sums = (feeds["x0"].astype(int) - model.grids[x][1]) @ filters.reshape(outputs, -1).T + bias
    factor = np.float64(model.grids[x][0]) * model.grids[weights][0] / model.grids[y][0]
    expected = np.clip(scaled(sums, factor, roundings) + model.grids[y][1], -128, 127)
    assert (scaled(sums, factor, 1) != scaled(sums, factor, 2)).any()
    np.testing.assert_array_equal(run(model.save(tmp_path / "m.tflite", y), feeds), expected)


@pytest.mark.parametrize("scales", [(0.043, 0.027, 0.06), (0.05, 0.05, 0.1), (0.5, 0.001, 0.002)])
def test_sums_of_all_pairs_of_bytes(tmp_path, scales):
    model = Levels()
    inputs = [model.input([256, 1], scales[0], -9), model.input([256], scales[1], 30)]
    y = model.op("ADD", inputs, model.tensor([256, 256], scales[2], 6))
    levels = np.arange(-128, 128)
    first, second, last = np.float32(scales).astype(float)
    twice = 2 * max(first, second)
    total = scaled((levels[:, None] + 9) << 20, first / twice)
    total = total + scaled((levels - 30) << 20, second / twice)
    expected = np.clip(scaled(total, twice / 2**20 / last) + 6, -128, 127)
    feeds = {"x0": levels[:, None].astype(np.int8), "x1": levels.astype(np.int8)}
    np.testing.assert_array_equal(run(model.save(tmp_path / "m.tflite", y), feeds), expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SOFTMAX", [1910, 4678, 8939, 17242]),
        ("LOGISTIC", [10956, 18076, 22990, 26848]),
        ("TANH", [-19567, 6697, 22731, 29729]),
    ],
)
def test_functions_of_16_bits_follow_the_reference_s_tables(tmp_path, name, expected):
    """The values are LiteRT 2.4.1's. Rounding the true ones gives others."""
    model = Levels("int16")
    y = bounded(name, shape=[1, 4], options={0: 1.0} if name == "SOFTMAX" else None)(model)
    feeds = {"x0": np.int16([[-4100, 1234, 5090, 9001]])}
    assert run(model.save(tmp_path / "m.tflite", y), feeds).tolist() == [expected]


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_resize_steps_by_1024ths_of_a_pixel(tmp_path, dtype):
    model = Levels(dtype)
    path = model.save(tmp_path / "m.tflite", resize([1, 300], {}, [1, 1, 4, 1])(model))
    levels = np.array([-128, 127, -100, 90]) * (1 if dtype == "int8" else 256)
    exact = np.interp(np.arange(300) * round(1024 * 4 / 300) / 1024, range(4), levels)
    got = run(path, {"x0": levels.astype(dtype).reshape(1, 1, 4, 1)})
    np.testing.assert_array_equal(got.ravel(), np.trunc(exact + np.sign(exact) / 2))


def test_halves_go_away_from_zero(tmp_path):
    model = Levels()
    y = model.map("QUANTIZE", [model.input([7], dtype="float32")], 0.5, 10)
    x = np.float32([0.25, 0.75, -0.25, -1.25, 0.24999999, 1e30, -np.inf])
    got = run(model.save(tmp_path / "m.tflite", y), {"x0": x})
    np.testing.assert_array_equal(got, [11, 12, 9, 7, 10, 127, -128])


@pytest.mark.parametrize("optimize", [False, True])
def test_gradients_pass_straight_through(tmp_path, optimize):
    model = Levels()
    y = model.dense(model.input([5, 70]), 9, RELU)
    graph = pullback.load(model.save(tmp_path / "m.tflite", y))
    of, wrt = graph["y/dequantized"], [graph["x0/dequantized"]]
    with pytest.raises(pullback.Error, match="straight-through"):
        pullback.grad(of, wrt)
    fetches = [graph["y"], *pullback.grad(of, wrt, straight_through=True)]
    feeds = {"x0": model.feeds()["x0"] // 2}
    levels, gradient = pullback.Session(graph, optimize=optimize).run(feeds, fetches)
    weights, filters = next(iter(model.values.items()))
    is_open = (levels > -128) & (levels < 127)
    np.testing.assert_allclose(gradient, is_open @ (filters * model.grids[weights][0]), atol=1e-5)


@pytest.mark.parametrize(
    ("scale", "zero", "message"),
    [(0.0, 0, "has the scale 0"), (np.nan, 0, "has the scale nan"), (1.0, 300, "zero point 300")],
)
def test_impossible_grids_are_refused(tmp_path, scale, zero, message):
    model = Levels()
    path = model.save(tmp_path / "m.tflite", model.map("RELU", [model.input([3])], scale, zero))
    with pytest.raises(pullback.Error, match=f"m.tflite.*{message}"):
        pullback.load(path)
