"""Training and explaining TFLite models whose inputs and outputs are integers."""

import numpy as np
import pytest
from picture_tables import write_picture
from tflite_files import TfliteReader
from tflite_levels import NETWORKS, RELU, Levels, patterns

import pullback

QUICK = {"epochs": 8, "lr": 0.01, "batch_size": 16, "threads": 1}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def grids_of(path):
    tensors = TfliteReader(path.read_bytes()).tensors()
    tables = {name: tensor.table(4) for name, tensor in tensors.items()}
    return {name: table.array(2, np.float32) for name, table in tables.items() if table}


def columns_of(graph, data):
    return np.column_stack([*pullback.predict(graph, data).values()])


def regressor(path):
    model = Levels()
    hidden = model.dense(model.input([-1, 2], 0.02, 10), 40, RELU)
    return model.save(path, model.dense(hidden, 1))


@pytest.mark.parametrize(("name", "dtype"), [(n, d) for n in NETWORKS for d in NETWORKS[n][0]])
def test_the_tuned_file_keeps_its_types_and_what_it_has_learned(tmp_path, name, dtype):
    model = Levels(dtype)
    path = model.save(tmp_path / "model.tflite", NETWORKS[name][1](model))
    data, out = patterns(model), tmp_path / "tuned.tflite"
    result = pullback.fine_tune(pullback.load(path), data, out=out, **QUICK)
    assert result.after["loss"] < 0.3 * result.before["loss"]
    before, after = TfliteReader(path.read_bytes()), TfliteReader(out.read_bytes())
    assert after.operators() == before.operators()
    assert [*map(after.dtype, after.tensors())] == [*map(before.dtype, before.tensors())]
    old, new = grids_of(path), grids_of(out)
    assert any((old[name] != new[name]).any() for name in old)
    assert all(old[name] == new[name] for name in ("x0", "y") if name in old)
    scores = [columns_of(each, {"x": data["x"]}) for each in (pullback.load(out), result.graph)]
    np.testing.assert_array_equal(*scores)
    assert (scores[0][:, -3:].argmax(1) == data["y"]).mean() > 0.9


def test_the_summary_counts_the_weights_behind_an_output_of_integers(tmp_path):
    summary = pullback.summary(pullback.load(regressor(tmp_path / "model.tflite")))
    assert [entry["shape"] for entry in summary["parameters"]] == [[40, 2], [40], [1, 40], [1]]
    assert summary["ops"] == {"FULLY_CONNECTED": 2}


def test_a_table_holds_real_values(tmp_path):
    x = np.random.default_rng(0).uniform(-2, 2, (300, 2))
    y = 2 * np.abs(x[:, 0]) - x[:, 1]
    np.savetxt("data.csv", np.c_[x, y], delimiter=",", header="a,b,y", comments="")
    graph = pullback.load(regressor(tmp_path / "model.tflite"))
    pullback.fine_tune(graph, "data.csv", out="tuned.tflite", **QUICK | {"epochs": 25})
    *_, found = pullback.predict(pullback.load("tuned.tflite"), "data.csv").values()
    assert np.abs(found.ravel() - y).mean() < 0.15


def table_with_targets(offset):
    x = np.random.default_rng(0).uniform(-2, 2, (200, 2))
    y = offset + 10 * x[:, 0] - 3 * x[:, 1]
    np.savetxt("data.csv", np.c_[x, y], delimiter=",", header="a,b,y", comments="")
    return y


def test_a_new_head_s_range_follows_its_targets(tmp_path):
    y, out = table_with_targets(50), tmp_path / "tuned.tflite"
    graph = pullback.load(regressor(tmp_path / "model.tflite"))
    pullback.fine_tune(graph, "data.csv", new_head=True, out=out, threads=1)
    tuned = pullback.load(out)
    assert tuned.outputs[0].dtype == graph.outputs[0].dtype
    *_, found = pullback.predict(tuned, "data.csv").values()
    assert np.abs(found.ravel() - y).mean() < 0.3


def test_targets_beyond_an_output_s_range(tmp_path):
    graph = pullback.load(regressor(tmp_path / "model.tflite"))
    message = r"targets run from .* quantised from -10\.87 to 10\.29.*new_head"
    table_with_targets(50)
    with pytest.raises(pullback.Error, match=message):
        pullback.fine_tune(graph, "data.csv", **QUICK)
    table_with_targets(0)
    with pytest.warns(match=message):
        pullback.fine_tune(graph, "data.csv", **QUICK)


def test_an_export_takes_and_gives_the_same_real_values(tmp_path):
    graph = pullback.load(regressor(tmp_path / "model.tflite"))
    graph.export_onnx("model.onnx")
    pullback.load("model.onnx").export_onnx("again.onnx")
    data = {"x0": np.float32([[-1.5, 0.3], [0.7, 2]])}
    for path in ("model.onnx", "again.onnx"):
        np.testing.assert_array_equal(
            columns_of(pullback.load(path), data), columns_of(graph, data)
        )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_an_export_s_probabilities_are_not_taken_for_logits(tmp_path, dtype):
    model = Levels(dtype)
    graph = pullback.load(model.save(tmp_path / "m.tflite", NETWORKS["network"][1](model)))
    graph.export_onnx("model.onnx")
    data, exported = patterns(model, 12), pullback.load("model.onnx")
    scores = columns_of(graph, {"x": data["x"]})[:, -3:].astype(float)
    expected = -np.log(scores[range(12), data["y"]]).mean()
    np.savez("data.npz", **data)
    examples = pullback.load_dataset("data.npz", exported)
    loss = pullback.evaluate(exported, examples, "cross_entropy")["loss"]
    assert loss == pytest.approx(expected, abs=0.01)
    with pytest.raises(pullback.Error, match="no gradient reaches"):
        pullback.explain(exported, model.feeds())


def test_arrays_of_the_input_s_type_are_levels(tmp_path):
    graph = pullback.load(regressor(tmp_path / "model.tflite"))
    levels = np.int8([[-100, 7], [60, 127]])
    expected = pullback.Session(graph).run({"x0": levels})[0]
    for given in (levels, (levels.astype(int) + 128).astype(np.uint8)):
        np.testing.assert_array_equal(columns_of(graph, {"x0": given}), expected)
    reals = columns_of(graph, {"x0": (levels - 10.0) * 0.02})
    np.testing.assert_allclose(reals, (expected - 3) * 0.083, atol=1e-6)


def test_numbers_in_other_units_are_refused(tmp_path):
    graph = pullback.load(regressor(tmp_path / "model.tflite"))
    data = {"x": np.arange(200.0).reshape(-1, 2), "y": np.zeros(100)}
    with pytest.raises(pullback.Error, match=r"far outside .* from -2\.76 to 2\.34"):
        pullback.fine_tune(graph, data, **QUICK)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_pixels_span_the_input_s_range(tmp_path, dtype):
    model = Levels(dtype)
    x = model.input([-1, 2, 2, 3], 2 / 255, -1)
    path = model.save(tmp_path / "m.tflite", model.pool("MAX_POOL_2D", x))
    write_picture(tmp_path / "p.png", np.full((2, 2, 3), [0, 77, 255], np.uint8))
    found = columns_of(pullback.load(path), "p.png")[0, -3:].astype(float)
    np.testing.assert_allclose(found, (np.array([0, 77, 255]) - 127) * 2 / 255, atol=1e-6)


def test_an_explanation_is_in_real_units(tmp_path):
    graph = pullback.load(regressor(tmp_path / "model.tflite"))
    found = pullback.explain(graph, {"x0": np.int8([[120, 127]])}, steps=256)
    change = found.scores - found.baseline_scores
    assert abs(change) > 0.5
    np.testing.assert_allclose(found.attributions.sum(), change, atol=0.1)
