"""TensorFlow's containers: loading, tuning and saving them, and refusing damaged ones."""

import shutil
import struct

import numpy as np
import pytest
from tensorflow_graphs import (
    DATA,
    SHARED,
    constant,
    load,
    needs_shared,
    node,
    placeholder,
    run,
    shape_text,
)
from tiny import result

import pullback

ANSWERS = dict(np.load(DATA / "models.npz"))
X = ANSWERS.pop("x")
LABELS = np.array([0, 1, 1])
PARAMETER_COUNTS = {
    "dynamic_rnn.pbtxt": 3,
    "tensor_array_v1.pb": 1,
    "tensor_array_v2.pb": 1,
    "frozen_keras.pb": 6,
    "trained.meta": 4,
    "saved_v1": 1,
    "saved_v2": 2,
    "saved_keras": 6,
}


def output_of(graph):
    """In the graph with a training step, the loss consumes it."""
    (output,) = [graph["y"]] if "Momentum" in graph else graph.outputs
    return output


def predict(graph, optimize=True):
    return pullback.Session(graph, optimize=optimize).run({"x": X}, [output_of(graph)])[0]


def tune(graph):
    """Returns the losses."""
    trainer = pullback.Trainer(
        graph, "cross_entropy", pullback.optim.Adam(0.03), output=output_of(graph)
    )
    return [trainer.step({"x": X}, LABELS) for _ in range(10)]


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def copy_of(name, folder):
    for path in DATA.glob(name.replace(".meta", ".*")):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
    return folder / name


@pytest.mark.parametrize("name", ANSWERS)
def test_model_gives_tensorflows_output_and_has_right_gradients(name):
    graph = pullback.load(DATA / name)
    for optimize in (False, True):
        np.testing.assert_allclose(predict(graph, optimize), ANSWERS[name], rtol=1e-4, atol=1e-5)
    assert len(graph.parameters) == PARAMETER_COUNTS[name]
    pullback.check_gradients(output_of(graph), [graph["x"], *graph.parameters], {"x": X}, probes=2)


@pytest.mark.parametrize("name", ANSWERS)
def test_tuned_model_replaces_its_own_files(name, tmp_path):
    path = copy_of(name, tmp_path)
    before = contents(tmp_path)
    graph = pullback.load(path)
    losses = tune(graph)
    assert losses[-1] < 0.9 * losses[0]
    graph.save(path)
    assert set(contents(tmp_path)) == {file for file in before if "fingerprint" not in file}
    np.testing.assert_allclose(predict(pullback.load(path)), predict(graph), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ANSWERS)
def test_unchanged_model_is_saved_as_it_was(name, tmp_path):
    pullback.load(DATA / name).save(tmp_path / name)
    for file, data in contents(tmp_path).items():
        assert file.endswith(".index") or data == (DATA / file).read_bytes(), file
    np.testing.assert_array_equal(
        predict(pullback.load(tmp_path / name)), predict(pullback.load(DATA / name))
    )


@needs_shared
def test_both_copies_of_a_keras_weight_are_saved(tmp_path):
    graph = pullback.load(SHARED / "cases/tf-flow/saved_mlp/saved_model")
    rng = np.random.default_rng(0)
    for weight in graph.parameters:
        pullback.set_value(weight, rng.random(weight.shape, np.float32))
    graph.save(tmp_path / "tuned")
    stored = (tmp_path / "tuned/variables/variables.data-00000-of-00001").read_bytes()
    weights = pullback.Session(graph).run({}, graph.parameters)
    assert [stored.count(weight.tobytes()) for weight in weights] == [2] * len(weights)


def test_signature_is_chosen_by_name_and_its_writes_last(tmp_path):
    graph = pullback.load(DATA / "saved_v2", signature="count")
    assert [value.name for value in graph.inputs + graph.outputs] == ["times", "calls"]
    assert run(graph, "calls", times=3) == [3]
    graph.save(tmp_path / "counted")
    assert run(pullback.load(tmp_path / "counted", signature="count"), "calls", times=2) == [5]
    with pytest.raises(pullback.Error, match='no signature "other"; there are "count", "serving'):
        pullback.load(DATA / "saved_v2", signature="other")


def test_command_takes_a_signature():
    report = result("run", DATA / "saved_v2", "--signature", "count", "-i", "times=3")
    assert [(one["name"], one["values"]) for one in report["results"]] == [("calls", 3)]


@pytest.mark.parametrize(
    "fetch, op", [("save/restore_all", "RestoreV2"), ("save/SaveV2", "SaveV2")]
)
def test_file_ops_refuse_to_run(fetch, op):
    with pytest.raises(pullback.Error, match=op):
        run(pullback.load(DATA / "trained.meta"), fetch)


def test_default_outputs(tmp_path):
    graph = load(
        tmp_path,
        placeholder("x"),
        constant("unused", 1.0),
        node("v", "VariableV2", dtype=np.float32, shape=()),
        node("read", "Identity", "v"),
        node("init", "Assign", "v x"),
        node("after", "Neg", "x ^init"),
        node("save", "SaveV2", "x"),
        node("saved", "Identity", "x ^save"),
        node("y", "Neg", "x"),
        node("z", "Neg", "v"),
    )
    assert [value.name for value in graph.inputs] == ["x"]
    assert [value.name for value in graph.outputs] == ["y", "z"]
    run(graph, "init", x=np.float32(1))
    with pytest.raises(pullback.Error, match='has no checkpoint .* the variable "v"'):
        graph.save(tmp_path / "lost.pbtxt")


def test_output_of_an_input_pipeline_can_be_fed(tmp_path):
    batch = node("batch", "IteratorGetNext", "it", output_types=[np.float32], output_shapes=[(2,)])
    graph = load(tmp_path, node("it", "OneShotIterator"), batch, node("y", "Neg", "batch"))
    assert run(graph, "y", batch=np.float32([1, 2])) == [[-1, -2]]
    with pytest.raises(pullback.Error, match="IteratorGetNext"):
        run(graph, "y")


def test_hash_table_is_filled_when_it_is_loaded(tmp_path):
    graph = load(
        tmp_path,
        placeholder("x", np.int32),
        node("table", "HashTableV2"),
        constant("missing", -1.0),
        node("y", "LookupTableFindV2", "table x missing"),
        constant("keys", [7, 3]),
        constant("values", [0.5, 2.0]),
        node("init", "InitializeTableV2", "table keys values"),
    )
    assert run(graph, "y", x=np.int32([[3, 4, 7]])) == [[[2, -1, 0.5]]]


def test_folder_of_other_things_is_not_replaced(tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(pullback.Error, match="holds no SavedModel"):
        pullback.load(DATA / "saved_v1").save(tmp_path)
    assert list(contents(tmp_path)) == ["thesis.txt"]


def test_damaged_checkpoint(tmp_path):
    model = copy_of("saved_v1", tmp_path)
    shard = model / "variables/variables.data-00000-of-00001"
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(
        pullback.Error, match='tensor "scale": the data does not match its checksum'
    ):
        pullback.load(model)
    shard.unlink()
    with pytest.raises(pullback.Error, match=shard.name):
        pullback.load(model)
    shutil.rmtree(model / "variables")
    with pytest.raises(pullback.Error, match="its variables are missing"):
        pullback.load(model)


def sealed(block):
    """A block of a checkpoint's index, with its trailer."""
    crc = 0xFFFFFFFF
    for byte in block + b"\0":
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (crc & 1) * 0x82F63B78
    crc ^= 0xFFFFFFFF
    return block + b"\0" + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def with_overlapping_slices(index):
    """Rows 3 and 4 of "head" are said to be rows 2 and 3, in their key and in its list."""
    size = 355  # Of the first block.
    block = index[:size].replace(b"\x83\x82\x80\x82", b"\x82\x82\x80\x82", 1)
    return sealed(block.replace(b"\x08\x03\x10\x02", b"\x08\x02\x10\x02", 1)) + index[size + 5 :]


def with_one_block_many_times(index):
    empty = bytes(116) + struct.pack("<I", 29)
    handles = b"".join(bytes([0, 1, 2, key, 0, len(empty)]) for key in range(10)) + bytes(4)
    footer = bytes([0, 0, len(sealed(empty)), len(handles)]).ljust(40, b"\0")
    return sealed(empty) + sealed(handles) + footer + index[-8:]


@pytest.mark.parametrize(
    "forge, message",
    [
        (with_overlapping_slices, 'tensor "head": its slices overlap'),
        (with_one_block_many_times, "trained.index: the blocks of the index overlap"),
    ],
)
def test_index_that_is_wrong_behind_right_checksums(tmp_path, forge, message):
    model, index = copy_of("trained.meta", tmp_path), tmp_path / "trained.index"
    index.write_bytes(forge(index.read_bytes()))
    with pytest.raises(pullback.Error, match=message):
        pullback.load(model)


def vast(name, elements):
    """A Const whose last element stands for all the rest."""
    tensor = f"tensor {{ tensor_shape {shape_text([2**36])} {elements} }}"
    return f'node {{ name: "{name}" op: "Const" attr {{ key: "value" value {{ {tensor} }} }} }}\n'


SWELLING = {
    '"c".*unpacked bytes': vast("c", "dtype: DT_FLOAT float_val: [1, 2]"),
    '"init".*unpacked bytes': vast("c", "dtype: DT_INT64 int64_val: 1")
    + node("table", "HashTableV2")
    + node("init", "InitializeTableV2", "table c c"),
    "more than 4096 bytes": placeholder("x" * 4097),
}


@pytest.mark.parametrize("message", SWELLING)
def test_small_file_that_would_swell_is_refused(tmp_path, message):
    with pytest.raises(pullback.Error, match=f"graph.pbtxt: .*{message}"):
        load(tmp_path, SWELLING[message])


def test_assert_leaves_vast_text_out_of_its_message(tmp_path):
    text = vast("text", 'dtype: DT_STRING string_val: "again"')
    graph = load(tmp_path, placeholder("ok", bool, ()), text, node("y", "Assert", "ok text"))
    with pytest.raises(pullback.Error, match="assertion failed$"):
        run(graph, "y", ok=False)


@pytest.mark.parametrize(
    "name, file",
    [
        ("tensor_array_v2.pb", "tensor_array_v2.pb"),
        ("dynamic_rnn.pbtxt", "dynamic_rnn.pbtxt"),
        ("saved_v2", "saved_v2/saved_model.pb"),
        ("trained.meta", "trained.index"),
    ],
)
def test_changed_bytes_load_or_name_the_file(tmp_path, name, file):
    model = copy_of(name, tmp_path)
    original = (tmp_path / file).read_bytes()
    rng = np.random.default_rng(0)
    refused = 0
    for trial in range(60):
        data = bytearray(original[: rng.integers(1, len(original))] if trial < 10 else original)
        data[rng.integers(len(data))] = rng.integers(256)
        (tmp_path / file).write_bytes(data)
        try:
            pullback.load(model)
        except pullback.Error as error:
            assert str(tmp_path) in str(error)
            refused += 1
    assert refused >= 10


SAMPLES = SHARED / "samples" / "tensorflow"


@needs_shared
@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*")), ids=lambda path: path.name)
def test_sample_loads(path):
    """tests/optional/tensorflow compares them with TensorFlow."""
    if path.name == "max_log_reg.pb.txt":
        with pytest.raises(pullback.Error, match="max_log_reg.pb.txt:7: .* has no field"):
            pullback.load(path)
    else:
        assert pullback.load(path).outputs
