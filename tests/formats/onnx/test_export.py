"""What an exported file holds: names, weights, whole ops, notes; and every dtype and window."""

import itertools
import random
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
import random_programs as programs
from exporting import assert_close, export, in_onnxruntime, in_pullback, op_types
from onnx_models import one_node
from paths import EXPORTED
from tiny import call, error_of, result

import pullback


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def reals(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_round_trip(graph, outputs, feeds, path, tolerance=1e-5):
    expected = pullback.Session(graph, threads=1).run(feeds, outputs)
    assert export(graph, path, outputs)
    for run in (in_pullback, in_onnxruntime):
        assert_close(run(path, feeds), expected, tolerance)


def layer():
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", [None, 20])
    w, gain = graph.variable(reals(20, 20), "w"), graph.variable(np.float32(3), "gain")
    graph.set_outputs([graph.set_name(pullback.tanh(x @ w) @ w * gain, "y")])
    return graph


def test_weights_keep_their_names_and_are_written_once(path):
    graph = layer()
    graph.placeholder("unread", "int64", [])
    pullback.set_value(graph["gain"], 5)
    [dw] = pullback.grad(graph["y"], [graph["w"]])
    assert graph.export_onnx(path, {"y": "y", "dw": dw, "again": dw, "x": "x", "w": "w"}) == []
    onnx.checker.check_model(path, full_check=True)
    assert sum(len(tensor.raw_data) > 100 for tensor in onnx.load(path).graph.initializer) == 1
    again = pullback.load(path)
    assert [(x.name, x.shape) for x in again.inputs] == [("x", (None, 20))]
    assert [y.name for y in again.outputs] == ["y", "dw", "again", "x", "w"]
    assert again["gain"].numpy() == 5
    feeds = {"x": reals(7, 20)}
    expected = pullback.Session(graph).run(feeds, ["y", dw, dw, "x", "w"])
    assert_close(in_onnxruntime(path, feeds), expected, 1e-5)


def test_external_data(path):
    graph, feeds = layer(), {"x": reals(2, 20)}
    graph.export_onnx(path, external_data=True)
    assert path.stat().st_size < 1600 == Path(f"{path}.data").stat().st_size
    for run in (in_pullback, in_onnxruntime):
        assert_close(run(path, feeds), pullback.Session(graph).run(feeds), 1e-5)


def test_save_exports_what_no_file_describes_and_keeps_metadata(path, tmp_path):
    layer().export_onnx(path, metadata={"licence": "CC0"})
    graph = pullback.load(path)
    graph.set_outputs([graph.set_name(-graph["y"], "negated")])
    graph.save(path)
    model = onnx.load(path)
    assert [y.name for y in model.graph.output] == ["negated"]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert metadata.keys() == {"licence", "pullback.weights"}
    assert metadata["licence"] == "CC0"
    layer().save(tmp_path / "built.onnx")
    assert pullback.load(tmp_path / "built.onnx")["gain"].numpy() == 3


def test_notes_say_what_is_left_out(path):
    graph = pullback.Graph()
    x, count = graph.placeholder("x", "float32"), graph.variable(np.float32(1), "count")
    effects = [pullback.assert_all(x > 0, "x must be positive"), pullback.assign_add(count, 1)]
    with pullback.control_dependencies(effects):
        y = pullback.lgamma(x) * count
    notes = "\n".join(graph.export_onnx(path, {"y": y}))
    for words in ("x must be positive", '"count"', "lgamma", 'rank of "x"'):
        assert words in notes
    onnx.checker.check_model(path, full_check=True)
    np.testing.assert_allclose(in_pullback(path, {"x": np.float32([4])})[0], [2 * np.log(6)], 1e-6)


def test_refusals_leave_no_file(path):
    graph = layer()
    for outputs, words in [
        ({"x": "y"}, "as an input is"),
        ({"": "y"}, "needs a name"),
        ({"y": layer()["y"]}, "not a value of the graph"),
        ({}, "at least one"),
    ]:
        with pytest.raises(pullback.Error, match=words):
            graph.export_onnx(path, outputs)
    with pytest.raises(pullback.Error, match="no outputs"):
        pullback.Graph().save(path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("torch_lstm_deep.script17", {"LSTM"}),
        ("torch_gru.script11", {"GRU"}),
        ("torch_encoder_gelu.script16", {"LayerNormalization", "Gelu", "Softmax"}),
        ("torch_resnet.script15_unfolded", {"BatchNormalization", "Conv", "MaxPool"}),
    ],
)
def test_whole_ops_and_parameters_stay(name, kept, path):
    graph = pullback.load(EXPORTED / f"{name}.onnx")
    graph.export_onnx(path)
    assert kept <= set(op_types(path))
    assert "Loop" not in op_types(path)
    assert {x.name for x in pullback.load(path).parameters} >= {x.name for x in graph.parameters}


def test_tapes_are_only_appended_to(path):
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", [3])
    [y] = pullback.while_loop(
        lambda y: pullback.sum(y) < 50, lambda y: [y + pullback.exp(y / 20)], [x]
    )
    assert_round_trip(graph, pullback.grad(y, [x]), {"x": reals(3)}, path)
    counts = Counter(op_types(path))
    assert (counts["Loop"], counts["If"], counts["SequenceErase"]) == (2, 0, 0)


def test_branch_that_must_fail_fails_only_when_taken(path):
    graph = pullback.Graph()
    variable, chosen = graph.variable(np.float32([1, 2]), "v"), graph.placeholder("c", "bool", [])
    y = pullback.cond(chosen, lambda: pullback.assign(variable, 0), lambda: variable + 1)
    graph.set_outputs([y])
    assert export(pullback.with_constants(graph, [variable]), path)
    for run in (in_pullback, in_onnxruntime):
        assert run(path, {"c": np.array(False)})[0].tolist() == [2, 3]
        with pytest.raises(Exception, match="out of"):
            run(path, {"c": np.array(True)})


@pytest.mark.parametrize("seed", range(12))
def test_random_program_with_two_gradients(seed, path):
    program = programs.draw_block(random.Random(seed), depth=1 + seed % 2, nesting=0.9)
    graph = pullback.Graph()
    rows = graph.placeholder("rows", "float64", [None, 2])
    rng = np.random.default_rng(seed)
    weight = graph.variable(rng.uniform(-1, 1, 2), "weight")
    y = programs.evaluate(program, pullback, rows, weight, graph.placeholder("start", "int64", []))
    outputs = [y, *pullback.grad(y * y, [rows, weight])]
    outputs += pullback.grad(pullback.square(outputs[2]), [rows]) if seed % 2 == 0 else []
    feeds = {"rows": rng.uniform(-1, 1, (3, 2)), "start": np.array(seed % 3)}
    assert_round_trip(graph, outputs, feeds, path, 1e-9)


@pytest.mark.parametrize("seed", range(30))
def test_window_with_gradients(seed, path):
    draw = random.Random(seed)
    axes, groups = draw.randint(1, 3), draw.randint(1, 2)
    each = lambda low, high: [draw.randint(low, high) for _ in range(axes)]  # noqa: E731
    kernel = each(1, 3)
    window = {"strides": each(1, 3), "dilations": each(1, 2)}
    if seed % 3 == 0:
        window["padding"] = draw.choice(["same_upper", "same_lower"])
    else:
        window |= (
            {"before": each(-1, 0), "after": each(-1, 0)}
            if seed % 5 == 0
            else {
                key: [draw.randint(0, length - 1) for length in kernel]
                for key in ("before", "after")
            }
        )
    shape = [2, 2 * groups, *each(7, 9)]
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", shape if seed % 2 else [None] * len(shape))
    weight = graph.constant(reals(3 * groups, 2, *kernel), "weight")
    pooling = window | {"ceil_mode": seed % 3 == 1}
    outputs = [
        pullback.conv(x, weight, groups=groups, **window),
        pullback.max_pool(x, kernel, **pooling),
        pullback.average_pool(x, kernel, **pooling),
    ]
    outputs += [dx for y in outputs for dx in pullback.grad(pullback.sin(y), [x, weight])]
    assert_round_trip(graph, outputs, {"x": reals(*shape)}, path, 1e-4)


@pytest.mark.parametrize(
    "dtype", [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)
def test_integers_of_each_width(dtype, path):
    limits = np.iinfo(dtype)
    feeds = {
        "a": np.array([[limits.min, limits.max, 7], [limits.max - 5, 0, limits.min + 9]], dtype),
        "b": np.array([3, 1, 5], dtype),
    }
    graph = pullback.Graph()
    a, b = graph.placeholder("a", dtype, [None, 3]), graph.placeholder("b", dtype, [3])
    outputs = [a + b, a - b, a * b, a // b, a % b, a << b, a >> b, a & b, a ^ b, ~a, a < b, -a]
    outputs += [f(a, b) for f in (pullback.maximum, pullback.fmod, pullback.equal, pullback.matmul)]
    outputs += [f(a, 1) for f in (pullback.max, pullback.min, pullback.argmax, pullback.argsort)]
    outputs += [
        pullback.max(a[:0], 0),
        pullback.where(a < b, a, b),
        pullback.pad(a, [1, 0], [0, 1]),
    ]
    assert_round_trip(graph, outputs, feeds, path)


def test_slices_with_computed_bounds(path):
    graph = pullback.Graph()
    x, bounds = graph.placeholder("x", "float32", [None]), graph.placeholder("bounds", "int64", [3])
    y = pullback.slice(x, bounds[0], bounds[1], 0, bounds[2])
    assert export(graph, path, [y, *pullback.grad(y * y, [x])])
    values = np.arange(1, 5, dtype=np.float32)
    for start, stop, step in itertools.product([-9, -1, 0, 9], [-9, 1, 2**63 - 1], [-2, 1]):
        gradient = np.zeros_like(values)
        gradient[start:stop:step] = 2 * values[start:stop:step]
        got = in_onnxruntime(path, {"x": values, "bounds": np.array([start, stop, step])})
        assert_close(got, [values[start:stop:step], gradient], 0)


def test_small_results_keep_their_digits(path):
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", [None])
    outputs = [pullback.expm1(x), pullback.log1p(x), pullback.erfc(x)]
    feeds = {"x": np.float32([-0.9, -1e-6, 0, 1e-12, 1e-3, 1.4, 1.6, 3, 8, np.inf])}
    assert export(graph, path, outputs)
    expected = pullback.Session(graph).run(feeds, outputs)
    np.testing.assert_allclose(in_onnxruntime(path, feeds), expected, rtol=1e-5)


def test_dropout_draws_once_for_value_and_gradient(path):
    model, feeds = one_node("Dropout", np.ones(1000, np.float32), np.float32(0.25), True)
    onnx.save(model, path)
    graph = pullback.load(path)
    assert export(graph, path, [graph["y0"], *pullback.grad(graph["y0"], [graph["x0"]])])
    y, gradient = in_onnxruntime(path, feeds)
    assert (y == gradient).all()
    assert 0.15 < (y == 0).mean() < 0.35


def test_convert_command(path, tmp_path):
    layer().save(tmp_path / "source.onnx")
    summary = result("convert", tmp_path / "source.onnx", path, "--dtype", "float64")
    assert summary["outputs"] == [{"name": "y", "dtype": "float64", "shape": [None, 20]}]
    assert ".onnx" in error_of("convert", path, tmp_path / "model.pb", status=2)
    assert '"z"' in error_of("convert", path, tmp_path / "z.onnx", "--fetch", "z")


def test_grad_command_writes_a_model(path, tmp_path):
    graph, feeds = layer(), {"x": reals(3, 20)}
    graph.save(tmp_path / "source.onnx")
    call("grad", tmp_path / "source.onnx", "--wrt", "x", "--wrt", "w", "-o", path)
    assert [y.name for y in pullback.load(path).outputs] == ["y", "dy/dx", "dy/dw"]
    fetches = [graph["y"], *pullback.grad(graph["y"], [graph["x"], graph["w"]])]
    assert_close(in_onnxruntime(path, feeds), pullback.Session(graph).run(feeds, fetches), 1e-5)


def test_ops_command():
    [row] = [op for op in result("ops", "--match", "conv")["ops"] if op["name"] == "conv"]
    assert row["gradient"]
    assert ("Conv" in row["onnx"], "Conv2D" in row["tensorflow"]) == (True, True)
