"""Files that real DL4J wrote: tests/data/dl4j, and the samples in ../shared."""

import json
import re
import subprocess
import zipfile

import dl4j_recordings as recordings
import numpy as np
import pytest
from dl4j_recordings import configuration_of, members_of, run, write_archive
from paths import DATA, SHARED
from tiny import COMMAND, call, result

import pullback as pb

RECORDED = sorted(path.name for path in zipfile.Path(DATA / "dl4j/recordings.zip").iterdir())
SAMPLES = SHARED / "samples/dl4j"
needs_samples = pytest.mark.skipif(not SAMPLES.exists(), reason="there are no samples")


@pytest.mark.parametrize("name", RECORDED)
def test_values_gradients_and_export(name, cases, tmp_path):
    recordings.check_case(cases / name)
    recordings.check_export(cases / name, tmp_path / "model.onnx")


def test_the_recordings_have_every_class_that_is_imported(cases):
    text = "".join(json.dumps(configuration_of(cases / name / "model.zip")) for name in RECORDED)
    recorded = set(re.findall(r'(\w+)"', text))
    aliases = {"Convolution1D", "Convolution2D", "Pooling1D", "Pooling2D"}
    listing = json.loads(subprocess.check_output([COMMAND, "ops", "--json"]))
    imported = {name for row in [*listing["ops"], listing["composed"]] for name in row["dl4j"]}
    assert imported - recorded == aliases


@pytest.mark.parametrize("name", RECORDED[::7])
def test_writing_every_weight_back_keeps_the_bytes(name, cases, tmp_path):
    graph = pb.load(cases / name / "model.zip")
    for weight in graph.parameters:
        pb.set_value(weight, pb.get_value(weight))
    graph.save(tmp_path / "same.zip")
    before = members_of(cases / name / "model.zip")
    before.pop("updaterState.bin", None)
    assert members_of(tmp_path / "same.zip") == before


@pytest.mark.parametrize("order", [None, "absent"])
def test_a_graph_without_its_order_gets_the_one_that_dl4j_finds(order, cases, tmp_path):
    source = cases / "many_branches/model.zip"
    graph = configuration_of(source)
    assert graph["topologicalOrderStr"][1:5] != [f"layer{i}0" for i in range(4)]
    graph["topologicalOrderStr"] = None
    if order:
        del graph["topologicalOrderStr"], graph["topologicalOrder"]
    path = write_archive(tmp_path / "m.zip", members_of(source) | {"configuration.json": graph})
    recordings.check_outputs(cases / "many_branches", pb.load(path))


def test_a_field_marks_the_old_layout_where_the_date_is_lost(cases, tmp_path):
    source = cases / "beta7_convolution_steps/model.zip"
    network = configuration_of(source)
    network["confs"][0]["layer"]["beforeM1"] = True
    path = write_archive(tmp_path / "m.zip", members_of(source) | {"configuration.json": network})
    recordings.check_outputs(source.parent, pb.load(path))


def undated(case, tmp_path, change=None):
    """The archive as if it were written today."""
    network = configuration_of(case / "model.zip")
    if change:
        change(network)
    members = members_of(case / "model.zip") | {"configuration.json": network}
    return write_archive(tmp_path / "m.zip", members)


@pytest.mark.parametrize("name", ["beta7_convolution_steps", "beta7_locally_connected"])
def test_an_archive_that_two_releases_read_differently_must_say_whose_it_is(name, cases, tmp_path):
    with pytest.raises(pb.Error, match=r'm.zip: configuration.json: .*"layer0".*"beforeM1": true'):
        pb.load(undated(cases / name, tmp_path))
    path = undated(cases / name, tmp_path, lambda network: network.update(beforeM1=True))
    recordings.check_outputs(cases / name, pb.load(path))


def test_the_fields_of_a_dropout_show_the_release(cases, tmp_path):
    case = cases / "beta7_convolution_steps"

    def loaded(**fields):
        dropout = {"@class": "org.deeplearning4j.nn.conf.dropout.Dropout", "p": 0.5} | fields

        def add(network):
            network["confs"][0]["layer"]["idropout"] = dropout

        return pb.load(undated(case, tmp_path, add))

    recordings.check_outputs(case, loaded(initializedHelper=False))
    assert loaded()["0_W"].shape == (3, 2, 4)


def test_a_new_head_keeps_the_release_that_a_removed_layer_showed(cases, tmp_path):
    def pool_as_m1_does(network):
        conf = "org.deeplearning4j.nn.conf."
        pool = {"@class": conf + "layers.GlobalPoolingLayer", "poolingType": "MAX"}
        network["confs"].append(network["confs"][0] | {"layer": pool})
        same = {"@class": "org.nd4j.linalg.activations.impl.ActivationIdentity"}
        last = {"@class": conf + "layers.ActivationLayer", "activationFn": same}
        network["confs"].append(network["confs"][0] | {"layer": last})
        flatten = {"@class": conf + "preprocessor.RnnToFeedForwardPreProcessor"}
        network["inputPreProcessors"] = {"2": flatten}

    graph = pb.load(undated(cases / "beta7_convolution_steps", tmp_path, pool_as_m1_does))
    assert graph["0_W"].shape == (3, 2, 4)
    pb.with_new_head(graph, 2, output=graph["layer1"]).save(tmp_path / "new.zip")
    assert not configuration_of(tmp_path / "new.zip")["inputPreProcessors"]
    assert pb.load(tmp_path / "new.zip")["0_W"].shape == (3, 2, 4)


def test_simple_rnn_with_layer_norms(cases, tmp_path):
    """No release of DL4J that saves this layer can run it."""
    source = cases / "simple_rnn_ncw/model.zip"
    network = configuration_of(source)
    network["confs"][0]["layer"]["hasLayerNorm"] = True
    flat = recordings.waves([24])
    pb.save_arrays(tmp_path / "flat.bin", {"": flat})
    members = {
        "configuration.json": network,
        "coefficients.bin": (tmp_path / "flat.bin").read_bytes(),
    }
    graph = pb.load(write_archive(tmp_path / "m.zip", members))
    [x] = recordings.arrays_in(source.parent, "x")
    weight, recurrent, bias, gain, recurrent_gain = np.split(flat, [6, 15, 18, 21])

    def normalized(z):
        return (z - z.mean(1, keepdims=True)) / z.std(1, keepdims=True)

    steps = []
    for step in x.transpose(2, 0, 1):
        total = normalized(step @ weight.reshape(3, 2).T) * gain + bias
        if steps:
            total += normalized(steps[-1] @ recurrent.reshape(3, 3).T) * recurrent_gain
        steps.append(np.tanh(total))
    np.testing.assert_allclose(run(graph, {"input": x})[0], np.stack(steps, 2), atol=1e-7)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("output", (None, 4)),
        ("flat_image", (None, 40)),
        ("flattened_input", (None, 2, 2, 3)),
        ("convolution_same_nhwc", (None, None, 6, 2)),
        ("padding_nchw", (None, None, 2, 4)),
        ("lstm_nwc", (None, None, 2)),
        ("embedding_sequence_nwc", (None, 4)),
        ("model_pictures", (None, 3, None, None)),
        ("old_pictures", (None, 2, None, None)),
    ],
)
def test_the_shape_of_the_input_follows_from_the_layers(name, shape, cases):
    [value] = pb.load(cases / name / "model.zip").inputs
    known = [length if wanted else None for length, wanted in zip(value.shape, shape, strict=True)]
    assert tuple(known) == shape
    assert value.shape[2:] == shape[2:]


def test_an_image_of_another_shape_is_not_flattened(cases):
    graph = pb.load(cases / "model_pictures/model.zip")
    with pytest.raises(pb.Error, match=r'node "layer2" \(OutputLayer\)'):
        run(graph, {"input": np.zeros((1, 3, 7, 23), "f")})


def test_frozen_layers_and_statistics_are_no_parameters(cases):
    def names(case):
        return {weight.name for weight in pb.load(cases / case / "model.zip").parameters}

    assert names("frozen") == {"1_W", "1_b", "3_W", "3_b"}
    assert names("batch_norm") == {"0_W", "0_b", "1_gamma", "1_beta"}
    assert names("standardize_labels") == {"0_W", "0_b", "1_W", "1_b"}


def test_the_commands_take_nd4js_arrays(cases, tmp_path):
    case = cases / "standardize_labels"
    feed = case / "model.zip", "-i", case / "x0.bin"
    call("run", *feed, "-o", tmp_path / "y0.bin")
    recordings.assert_close(recordings.arrays_in(tmp_path, "y"), recordings.arrays_in(case, "y"))
    assert result("grad", *feed, "--wrt", "input")["results"][0]["shape"] == [3, 4]
    call("explain", *feed)
    summary = result("inspect", case / "model.zip")
    assert "DL4J MultiLayerNetwork, with its normaliser" in json.dumps(summary)
    assert list(summary["scaling"]["outputs"]) == ["layer1"]


@needs_samples
@pytest.mark.parametrize(
    ("name", "shape", "output"),
    [
        ("080_CG_LSTM_1.zip", (3, 4), (5, 4)),
        ("080_CNN_1.zip", (3, 26, 26), (5,)),
        ("080_LSTM_1.zip", (3, 4), (5, 4)),
        ("080_MLP_1.zip", (3,), (5,)),
        ("080_MLP_2.zip", (3,), (5,)),
        ("CNN1dCharacterTestCase.zip", (77, 6), (77, 6)),
        ("Cnn3dSynthetic.zip", (3, 8, 8, 8), (10,)),
        ("MLPMoon.zip", (2,), (2,)),
        ("RnnCsvSequenceClassification2.zip", (1, 7), (6,)),
    ],
)
def test_sample_runs(name, shape, output):
    graph = pb.load(SAMPLES / name)
    [y] = run(graph, {graph.inputs[0].name: recordings.waves([2, *shape]).astype("f")})
    assert y.shape == (2, *output) and np.isfinite(y).all()


@needs_samples
@pytest.mark.parametrize("name", ["SyntheticCNN{}_100b4", "SyntheticBidirectionalRNNGraph{}_100b6"])
def test_sample_gives_its_recorded_output(name):
    x, y = (
        pb.load_arrays(SAMPLES / f"{name.format(end)}.bin")[""] for end in ("_Input", "_Output")
    )
    graph = pb.load(SAMPLES / f"{name.format('')}.bin")
    recordings.assert_close(run(graph, {"input": x}), [y])
