"""What tuning writes. tests/optional/dl4j has real DL4J restore the same archives."""

import dl4j_recordings as recordings
import numpy as np
import onnxruntime
import pytest
from dl4j_recordings import configuration_of, feeds_for, members_of, run, table_of
from PIL import Image
from tiny import call

import pullback as pb

pytestmark = pytest.mark.filterwarnings("ignore:.*the tuned model is")


def tuned(name, cases, tmp_path):
    result = recordings.tune(name, cases, tmp_path)
    return result, pb.load(tmp_path / "model.zip"), members_of(tmp_path / "model.zip")


def value_of(graph, name):
    return pb.get_value(graph[name])


@pytest.mark.parametrize("name", recordings.TUNINGS)
def test_the_archive_gives_the_tuned_models_outputs(name, cases, tmp_path):
    result, graph, members = tuned(name, cases, tmp_path)
    assert "updaterState.bin" not in members
    feeds = feeds_for(graph, tmp_path)
    recordings.assert_close(run(graph, feeds), run(result.graph, feeds), 1e-4)
    assert [value.name for value in graph.outputs] == [value.name for value in result.graph.outputs]


def test_a_save_without_changes_keeps_the_file(cases, tmp_path):
    source = cases / "model_classifier/model.zip"
    pb.load(source).save(tmp_path / "same.zip")
    assert "updaterState.bin" in members_of(source)
    assert (tmp_path / "same.zip").read_bytes() == source.read_bytes()


def test_frozen_layers_and_the_configuration_stay(cases, tmp_path):
    source = cases / "model_classifier/model.zip"
    _, graph, members = tuned("plain", cases, tmp_path)
    assert members["configuration.json"] == members_of(source)["configuration.json"]
    changed = {
        name
        for name in ("0_W", "1_W", "2_gamma", "2_mean", "2_var", "3_b")
        if not np.array_equal(value_of(graph, name), value_of(pb.load(source), name))
    }
    assert changed == {"1_W", "2_gamma", "3_b"}


def test_training_mode_stores_the_running_statistics(cases, tmp_path):
    result, graph, _ = tuned("training_mode", cases, tmp_path)
    old = value_of(pb.load(cases / "model_classifier/model.zip"), "2_var")
    assert not np.allclose(value_of(graph, "2_var"), old, rtol=0.05)
    np.testing.assert_allclose(value_of(graph, "2_var"), value_of(result.graph, "2_var"), 1e-5)


@pytest.mark.parametrize(("case", "count"), [("dropouts", 4), ("old_classifier", 1)])
def test_each_kind_of_dropout_is_found(case, count, cases, tmp_path):
    x, y = (recordings.arrays_in(cases / case, letter)[0] for letter in "xy")
    np.savez(tmp_path / "d.npz", x=x, y=y)
    flags = "--dropout", "--lr", 0.01, "--epochs", 1, "--validation", 0, "-o", tmp_path / "t.zip"
    done = call("train", cases / case / "model.zip", "--data", tmp_path / "d.npz", *flags)
    assert f"dropout:   {count} layer" in done.stderr


def test_the_output_layers_loss_is_used(cases):
    case = cases / "model_regressor"
    graph, [x] = pb.load(case / "model.zip"), recordings.arrays_in(case, "x")
    errors = run(graph, {"input": x})[0][:, 0] - [0, 1, 1]
    data, options = {"x": x, "y": np.array([0, 1, 1])}, {"lr": 1e-3, "epochs": 1, "validation": 0}
    assert pb.fine_tune(graph, data, **options).before["loss"] == pytest.approx(abs(errors).mean())
    squared = pb.fine_tune(graph, data, loss="mse", **options).before["loss"]
    assert squared == pytest.approx(np.mean(errors**2))


def test_the_weights_of_the_classes_are_used(cases):
    case = cases / "model_classifier"
    graph, [x] = pb.load(case / "model.zip"), recordings.arrays_in(case, "x")
    data, options = {"x": x, "y": np.arange(3)}, {"lr": 1e-3, "epochs": 1, "validation": 0}
    ours, given, plain = (
        pb.fine_tune(graph, data, **options, **more).before["loss"]
        for more in ({}, {"class_weights": [1, 2, 3]}, {"loss": "cross_entropy"})
    )
    assert ours == pytest.approx(given) != pytest.approx(plain)


def test_a_new_head_does_not_inherit_the_loss(cases, tmp_path):
    result, graph, _ = tuned("head_for_classes", cases, tmp_path)
    again = pb.fine_tune(graph, table_of(cases / "standardize_labels", 2), lr=1e-3, epochs=1)
    assert again.before["loss"] == pytest.approx(result.after["loss"], 1e-4)
    assert "accuracy" in again.before


def test_a_fitted_scaling_becomes_the_normalizer(cases, tmp_path):
    result, graph, members = tuned("scaled", cases, tmp_path)
    assert members["normalizer.bin"].startswith(b"\0\nNORMALIZER\0\0\0\1\0\x0bSTANDARDIZE\1")
    table = table_of(cases / "model_regressor", "values")
    assert abs(pb.predict(graph, table)["price"].mean() - 500) < 40
    again = pb.fine_tune(graph, table, lr=1e-3, epochs=1, out=tmp_path / "again.zip")
    assert again.before["loss"] == pytest.approx(result.after["loss"], 1e-4)
    assert members_of(tmp_path / "again.zip")["normalizer.bin"] == members["normalizer.bin"]

    graph.save(tmp_path / "model.onnx")
    feeds = feeds_for(graph, tmp_path)
    theirs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feeds)
    recordings.assert_close(theirs, run(graph, feeds), 1e-4)
    assert pb.summary(pb.load(tmp_path / "model.onnx"))["scaling"] == pb.summary(graph)["scaling"]


def test_a_normalizer_keeps_its_class_under_a_new_head(cases, tmp_path):
    _, graph, members = tuned("head_for_values", cases, tmp_path)
    assert members["normalizer.bin"].startswith(b"\0\nNORMALIZER\0\0\0\1\0\7MIN_MAX\1")
    old = pb.summary(pb.load(cases / "min_max/model.zip"))["scaling"]
    assert pb.summary(graph)["scaling"]["inputs"] == old["inputs"]
    assert pb.summary(graph)["scaling"]["outputs"]["layer1"]["offsets"][0] == pytest.approx(
        500, 0.05
    )


def test_a_spread_that_dl4j_would_raise_goes_into_the_weights(cases, tmp_path):
    table = table_of(cases / "model_regressor", "values")
    table["c0"] = table["c0"] * 1e-7
    source, out = pb.load(cases / "model_regressor/model.zip"), tmp_path / "model.zip"
    result = pb.fine_tune(source, table, scale="standard", lr=0.02, epochs=2, out=out)
    assert "normalizer.bin" not in members_of(out)
    ours, saved = (pb.predict(graph, table)["price"] for graph in (result.graph, pb.load(out)))
    np.testing.assert_allclose(saved, ours, 1e-5)


def test_a_new_head_drops_what_it_does_not_read(cases, tmp_path):
    _, graph, _ = tuned("head_graph", cases, tmp_path)
    network = configuration_of(tmp_path / "model.zip")
    assert (network["networkInputs"], list(network["vertices"])) == (["b"], ["right", "kind"])
    assert graph.outputs[0].shape == (None, 3)


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [
        ("head_steps", (3, 3, 5), ["LSTM", "RnnOutputLayer"]),
        ("head_one_hot_steps", (3, 3, 5), ["LSTM", "RnnOutputLayer"]),
        ("head_whole_sequences", (3, 3), ["LSTM", "GlobalPoolingLayer", "OutputLayer"]),
        ("head_pixels", (3, 3, 3, 2), ["ConvolutionLayer", "ConvolutionLayer", "CnnLossLayer"]),
        ("head_pooled", (3, 3), ["ConvolutionLayer", "GlobalPoolingLayer", "OutputLayer"]),
        ("head_behind", (3, 3), ["DenseLayer", "OutputLayer"]),
    ],
)
def test_a_new_head_fits_the_labels(name, shape, classes, cases, tmp_path):
    result, graph, _ = tuned(name, cases, tmp_path)
    layers = [holder["layer"] for holder in configuration_of(tmp_path / "model.zip")["confs"]]
    assert [layer["@class"].rpartition(".")[2] for layer in layers] == classes
    assert run(graph, feeds_for(graph, tmp_path))[0].shape == shape
    assert result.before["loss"] == pytest.approx(np.log(3))


def test_bench_makes_up_pictures_that_fit(cases):
    assert "1,3,12,12" in call("bench", cases / "model_pictures/model.zip").stdout


def test_a_head_that_dl4j_cannot_hold_asks_for_onnx(cases, tmp_path):
    graph = pb.with_new_head(pb.load(cases / "model_tagger/model.zip"), 2, pool="none")
    with pytest.raises(pb.Error, match="what is written is ONNX"):
        graph.save(tmp_path / "model.zip")


@pytest.mark.parametrize(("given", "taken"), [(40, 12), (11, 11)])
def test_pictures_get_a_size_that_fits_and_datavecs_pixels(given, taken, cases, tmp_path):
    Image.new("RGB", (given, given), (10, 100, 250)).save(tmp_path / "a.png")
    graph = pb.load(cases / "pixel_scaler/model.zip")
    x = pb.load_dataset(tmp_path / "a.png", graph, labelled=False).batch([0])[0]["input"]
    assert x.shape == (1, 3, taken, taken)
    np.testing.assert_allclose(x[0, :, 0, 0], [250, 100, 10], 1e-5)


def test_a_resumed_run_writes_the_same_archive(cases, tmp_path):
    source, table = pb.load(cases / "model_classifier/model.zip"), table_of(cases / "output", 4)
    options = {"new_head": True, "scale": "standard", "lr": 0.02, "schedule": "constant"}
    pb.fine_tune(source, table, epochs=2, out=tmp_path / "whole.zip", **options)
    options["checkpoint"] = tmp_path / "run"
    pb.fine_tune(source, table, epochs=1, **options)
    pb.fine_tune(source, table, epochs=2, resume=True, out=tmp_path / "resumed.zip", **options)
    assert (tmp_path / "resumed.zip").read_bytes() == (tmp_path / "whole.zip").read_bytes()
