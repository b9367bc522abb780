"""Archives that are damaged, or that hold what only their makers' Java code knows."""

import contextlib
import json
import random
import re

import dl4j_recordings as recordings
import numpy as np
import pytest
from dl4j_recordings import configuration_of, feeds_for, members_of, run, write_archive

import pullback as pb


@pytest.fixture
def edited(cases, tmp_path):
    """Writes a case again, after `change` has had its configuration, and with other `members`."""

    def write(case, change=lambda network: None, **members):
        source = cases / case / "model.zip"
        change(network := configuration_of(source))
        named = {f"{name}.bin": contents for name, contents in members.items()}
        whole = members_of(source) | {"configuration.json": network} | named
        return write_archive(tmp_path / "m.zip", {k: v for k, v in whole.items() if v is not None})

    return write


def layer(index, **fields):
    return lambda network: network["confs"][index]["layer"].update(fields)


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        ("output", layer(0, nin=5), "elements of coefficients.bin are too few"),
        ("output", layer(0, nin=3), "its layers have 20 parameters, but coefficients.bin has 23"),
        ("output", layer(0, nin=-1), r'"layer0" \(DenseLayer\): "nIn" cannot be -1'),
        ("output", layer(0, nout=2**31 - 1, nin=2**31 - 1), "too many elements"),
        ("output", layer(0, activationFn=None), 'node "layer0".* has no "activationFn"'),
        ("output", layer(0, activationFn=None, activationFunction="tanh"), "before 0.7.2"),
        ("output", lambda network: network.pop("confs"), "neither a MultiLayerNetwork nor"),
        ("pool_max_same_nchw", layer(1, stride=[0, 1]), '"stride" cannot be 0'),
        ("merge", lambda graph: graph["vertexInputs"].update(out=["x"]), 'no vertex is named "x"'),
        ("merge", lambda graph: graph["topologicalOrderStr"].reverse(), "order does not fit"),
        ("old_branches", lambda graph: graph["vertexInputs"].update(layer0=["out"]), "a cycle"),
    ],
)
def test_a_damaged_configuration_is_named(case, change, message, edited):
    with pytest.raises(pb.Error, match=f"m.zip: .*{message}"):
        pb.load(edited(case, change))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"coefficients": None}, "the archive has no coefficients.bin"),
        ({"coefficients": b"\0\4HEAP"}, "coefficients.bin: it is truncated"),
        ({"normalizer": b"\0\1x"}, "normalizer.bin: it is no normaliser"),
    ],
)
def test_a_damaged_member_is_named(members, message, edited):
    with pytest.raises(pb.Error, match=f"m.zip: {message}"):
        pb.load(edited("output", **members))


def test_a_normalizer_for_another_network_is_refused(edited, cases):
    def of(case):
        return members_of(cases / case / "model.zip")["normalizer.bin"]

    with pytest.raises(pb.Error, match="more inputs or outputs than the network has"):
        pb.load(edited("model_regressor", normalizer=of("multi_min_max")))
    with pytest.raises(pb.Error, match=r'node "input" \(normaliser\)'):
        pb.load(edited("model_pictures", normalizer=of("min_max")))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (layer(0, **{"@class": "com.example.DenseLayer"}), "com.example.DenseLayer"),
        (layer(0, activationFn={"@class": "com.example.Swoosh"}), "activation com.example.Swoosh"),
    ],
)
def test_a_custom_class_fails_only_the_runs_that_need_it(change, named, edited, cases):
    graph, original = pb.load(edited("output", change)), pb.load(cases / "output/model.zip")
    feeds = feeds_for(graph, cases / "output")
    with pytest.raises(pb.Error, match=named):
        run(graph, feeds)
    hidden, output = run(original, feeds, ["layer0", "layer1"])
    recordings.assert_close(run(graph, {"layer0": hidden}), [output])


def test_two_custom_layers_with_parameters_are_refused(edited):
    def change(network):
        for index in 0, 1:
            layer(index, **{"@class": f"com.example.Layer{index}"})(network)

    with pytest.raises(
        pb.Error, match="share the parameters: com.example.Layer0 com.example.Layer1"
    ):
        pb.load(edited("output", change))


@pytest.mark.parametrize(
    ("contents", "named"),
    [(b"\xac\xed\0\5", "a serialised Java"), (b"\0\nNORMALIZER\0\0\0\1\0\6CUSTOM\0\3a.B", "a.B")],
)
def test_a_custom_normalizer_is_never_skipped(contents, named, edited, cases):
    graph = pb.load(edited("output", normalizer=contents))
    [x], expected = (recordings.arrays_in(cases / "output", letter) for letter in "xy")
    with pytest.raises(pb.Error, match=named):
        run(graph, {"input": x})
    recordings.assert_close(run(graph, {"pullback.scaling/input/scaled": x}), expected)


def test_a_graph_outlasts_its_file(cases, tmp_path):
    path = write_archive(tmp_path / "m.bin", members_of(cases / "output/model.zip"))
    graph = pb.load(path)
    path.write_bytes(b"gone")
    pb.set_value(graph["1_b"], pb.get_value(graph["1_b"]))
    graph.save(tmp_path / "saved.bin")
    recordings.check_outputs(cases / "output", pb.load(tmp_path / "saved.bin"))


def use(path, case):
    with contextlib.suppress(pb.Error):
        graph = pb.load(path)
        arrays = recordings.arrays_in(case, "x")
        feeds = {value.name: x for value, x in zip(graph.inputs, arrays, strict=False)}
        pb.Session(graph, threads=1, memory_limit=1 << 26, time_limit=1).run(feeds)


@pytest.mark.parametrize("member", [None, "coefficients.bin", "normalizer.bin"])
def test_truncated_and_flipped_bytes_give_errors(member, cases, tmp_path):
    case, draw = cases / "multi_hybrid", random.Random(0)
    members = members_of(case / "model.zip")
    whole = members[member] if member else (case / "model.zip").read_bytes()
    for _ in range(100):
        at = draw.randrange(len(whole))
        for damaged in whole[:at], whole[:at] + bytes([draw.randrange(256)]) + whole[at + 1 :]:
            if member:
                write_archive(tmp_path / "m.zip", members | {member: damaged})
            else:
                (tmp_path / "m.zip").write_bytes(damaged)
            use(tmp_path / "m.zip", case)


def test_odd_numbers_in_any_layer_give_errors(cases, tmp_path):
    draw = random.Random(0)
    for case in sorted(cases.iterdir()):
        members = members_of(case / "model.zip")
        text = json.dumps(json.loads(members["configuration.json"]))
        for found in draw.sample(list(re.finditer(r"(?<=[ \[])\d+(?=[,\]}])", text)), 3):
            odd = draw.choice(["0", "-1", "7", "2147483647", "9223372036854775807", "null", "[]"])
            members["configuration.json"] = text[: found.start()] + odd + text[found.end() :]
            use(write_archive(tmp_path / "m.zip", members), case)


def test_a_negative_index_is_an_error(cases):
    with pytest.raises(pb.Error, match="an index is negative"):
        run(pb.load(cases / "embedding/model.zip"), {"a": np.array([[-1.0]])})
