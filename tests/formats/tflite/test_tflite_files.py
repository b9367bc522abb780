"""Reading a TFLite file's constants, and writing the file again."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from tflite_files import Fields, TfliteReader, TfliteWriter, ints, unzipped, zipped
from tflite_models import dense, described_cnn, loaded, mlp, normal, written
from tiny import blobs, weights_of

import pullback

X = blobs()[0]
STORAGES = ["float32", "float16", "sparse", "sparse float16"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def output_of(graph, x=X):
    return pullback.Session(graph, threads=1).run({graph.inputs[0]: x}, graph.outputs)[0]


def retrained(data, **options):
    graph = pullback.load(written("model.tflite", data), **options)
    for seed, weight in enumerate(graph.parameters):
        pullback.set_value(weight, normal(seed + 10, *weight.shape).astype(weight.dtype))
    return graph


def saved(graph, path="saved.tflite"):
    graph.save(path)
    return Path(path).read_bytes()


@pytest.mark.parametrize("storage", STORAGES)
def test_weights_are_read(storage):
    y = X
    for seed, shape in enumerate([(8, 4), (8, 8), (3, 8)]):
        kernel = normal(seed, *shape).astype(np.float16 if "16" in storage else "f").astype("f")
        if "sparse" in storage:
            kernel *= (np.arange(shape[0])[:, None] + np.arange(shape[1]) // 2) % 2 == 0
        y = np.maximum(y, 0 if seed else -np.inf) @ kernel.T
    graph = pullback.load(written("model.tflite", mlp(storage, softmax=False)))
    np.testing.assert_allclose(output_of(graph), y, atol=1e-5)
    assert len(graph.parameters) == 6


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("storage", STORAGES)
def test_new_weights_keep_their_storage(storage, outside):
    before = TfliteReader(mlp(storage).to_bytes(outside=outside))
    graph = retrained(before.data)
    after = TfliteReader(saved(graph))
    np.testing.assert_array_equal(output_of(pullback.load("saved.tflite")), output_of(graph))
    assert after.operators() == before.operators()
    for name in before.tensors():
        assert after.dtype(name) == before.dtype(name)
        assert len(after.constant(name, "u1")) == len(before.constant(name, "u1"))
    assert all(bool(buffer.number(1, "Q")) == outside for buffer in after.root.tables(4)[1:])
    assert (after.constant("first/bias", "u1") != after.constant("second/bias", "u1")).any()


def test_a_shared_buffer_stays_as_it_was_for_the_other_tensor():
    graph = pullback.load(written("model.tflite", mlp()))
    pullback.set_value(graph["first/bias"], np.ones(8, "f"))
    after = TfliteReader(saved(graph))
    assert after.constant("first/bias").tolist() == [1] * 8
    assert after.constant("second/bias").tolist() == [0] * 8


def test_four_bit_integers_are_unpacked():
    writer = TfliteWriter()
    x = writer.tensor("x", [3])
    writer.end_subgraph([x], [writer.tensor("levels", [3], "int4", data=bytes([0x9F, 0x07]))])
    levels = pullback.get_value(pullback.load(written("model.tflite", writer))["levels"])
    assert np.asarray(levels).astype(int).tolist() == [-1, -7, 7]


@pytest.mark.parametrize("data", [described_cnn(), zipped({"a.tflite": described_cnn()})])
def test_a_save_without_changes_gives_the_same_bytes(data):
    assert saved(pullback.load(written("model.bin", data)), "saved.bin") == data


def test_repeated_saves_do_not_grow():
    once = saved(retrained(described_cnn()))
    graph = loaded(once)
    pullback.set_value(graph["map/bias"], np.ones(8, "f"))
    assert len(saved(graph)) == len(once)


def test_metadata_and_files_are_kept():
    before = described_cnn()
    after = saved(retrained(before))
    assert TfliteReader(after).metadata() == TfliteReader(before).metadata()
    assert unzipped(after) == unzipped(before)


def test_fields_of_a_newer_schema_are_kept():
    writer = mlp()
    writer.tensors = [{0: ints([1]), 3: "x", 20: "new in a tensor", 21: np.int8(5)}]
    writer.op((900, 200), [0], 0, {0: "new options"}, fields={5: b"custom"})
    graph = retrained(writer.end_subgraph([0], [0]).to_bytes(fields={15: "new in the model"}))
    root = Fields(saved(graph))
    [tensor], [op] = root.tables(2)[1].tables(0), root.tables(2)[1].tables(3)
    assert root.text(15) == "new in the model"
    assert (tensor.text(20), tensor.number(21, "b")) == ("new in a tensor", 5)
    assert (op.table(4).text(0), op.text(5)) == ("new options", "custom")
    np.testing.assert_array_equal(output_of(pullback.load("saved.tflite")), output_of(graph))


def two_signatures():
    writer = mlp(signature="classify")
    x = writer.tensor("embed_x:0", [-1, 4])
    y = dense(writer, "other", dense(writer, "first", x, (8, 4), 0), (8, 8), 7)
    return writer.end_subgraph({"features": x}, {"embedding": y}, "embed")


def test_a_signature_is_chosen():
    path = written("model.tflite", two_signatures())
    assert [y.name for y in pullback.load(path).outputs] == ["y"]
    assert [y.name for y in pullback.load(path, signature="embed").outputs] == ["embedding"]
    with pytest.raises(pullback.Error, match='model.tflite: .*"other".*classify, embed'):
        pullback.load(path, signature="other")


def test_a_weight_of_two_signatures_changes_in_both():
    graph = pullback.load(written("model.tflite", two_signatures()))
    for name in "first/kernel", "last/bias":
        pullback.set_value(graph[name], np.ones(graph[name].shape, "f"))
    with pytest.warns(UserWarning, match='"embed" shares weights'):
        graph.save("saved.tflite")
    other = weights_of(pullback.load("saved.tflite", signature="embed"))
    assert other["first/kernel"].all()
    assert not other["other/bias"].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({2: 99}, "tensor 1 of subgraph 0: it names buffer 99"),
        ({0: ints([8, 400])}, "128 bytes, but its shape needs 12800"),
        ({4: {2: np.ones(3, "f")}}, r"3 scales for axis 0 of \[8,4\]"),
        ({6: {0: ints([0, 0])}}, "sparse indices are damaged"),
        ({0: ints([8, 1 << 28]), 6: {0: ints([0, 1]), 2: [{}, {}]}}, "over 10000 elements"),
        ({0: ints([1] * 100)}, "100 axes"),
        ({10: 1}, "another file"),
    ],
)
def test_a_bad_tensor_is_named(change, message):
    writer = mlp()
    writer.subgraphs[0][0][1] |= change
    with pytest.raises(pullback.Error, match=f"model.tflite: .*{message}"):
        pullback.load(written("model.tflite", writer))


@pytest.mark.parametrize(
    "data",
    [described_cnn(), mlp("sparse float16").to_bytes(), zipped({"a.tflite": mlp().to_bytes()})],
    ids=["described", "sparse", "bundle"],
)
def test_damage_gives_an_error_or_a_model(data):
    rng = np.random.default_rng(0)
    damaged = [data[:end] for end in range(8, len(data), 97)]
    for at in rng.integers(0, len(data), 300):
        damaged.append(data[:at] + rng.bytes(1) + data[at + 1 :])
    intact = 0
    for each in damaged:
        with contextlib.suppress(pullback.Error):
            graph = loaded(each)
            intact += 1
            for weight in graph.parameters[:1]:
                pullback.set_value(weight, np.ones(weight.shape, weight.dtype))
            graph.save("/dev/null")
    assert 0 < intact < len(damaged)
