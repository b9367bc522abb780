"""Files that real ND4J wrote: tests/data/nd4j, and the samples in ../shared."""

import struct
import zipfile

import nd4j_recordings as recordings
import numpy as np
import onnxruntime
import pytest
from nd4j_recordings import MODELS, NAMESPACES, assert_matches, batch_of, recording_of, run
from paths import SHARED, TESTS
from tiny import call, result

import pullback as pb

DATA = TESTS / "data" / "nd4j"
SAMPLES = SHARED / "samples" / "samediff"

needs_samples = pytest.mark.skipif(not SAMPLES.exists(), reason="../shared/samples is missing")
every_model = pytest.mark.parametrize("path", [DATA / f"{name}.fb" for name in MODELS], ids=MODELS)


@pytest.fixture(scope="module")
def namespaces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("namespaces")
    with zipfile.ZipFile(DATA / "namespaces.zip") as archive:
        archive.extractall(folder)
    return folder


@every_model
def test_model_gives_nd4j_values_and_gradients(path):
    recordings.check_model(path)
    graph = pb.load(path)
    pb.check_gradients(graph["loss"], graph.parameters, batch_of(path))


@every_model
def test_tuning_changes_only_the_bytes_of_weights(path, tmp_path):
    losses = recordings.tune(path, tmp_path / "tuned.fb")
    assert_matches(np.float32(losses[0]), recording_of(path)["loss"])
    assert losses[-1] < 0.9 * losses[0]
    expected = path.read_bytes()
    before, after = pb.load(path), pb.load(tmp_path / "tuned.fb")
    for weight in before.parameters:
        old, new = (run(g, [weight.name])[0].astype(">f4").tobytes() for g in (before, after))
        assert old != new
        expected = expected.replace(old, new)
    tuned = (tmp_path / "tuned.fb").read_bytes()
    others = [ours for ours, theirs in zip(tuned, expected, strict=True) if ours != theirs]
    assert others == ([0] if path.stem == "mlp" else [])  # The number of its updater's states.


@every_model
def test_model_converts_to_onnx(path, tmp_path):
    pb.load(path).export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [output] = session.run(None, {"input": batch_of(path)["input"]})
    assert_matches(output, recording_of(path)["output"])


@pytest.mark.parametrize("optimize", [False, True], ids=["plain", "optimised"])
@pytest.mark.parametrize("name", NAMESPACES)
def test_namespace_gives_nd4j_values(name, optimize, namespaces):
    recordings.check_namespace(namespaces / f"{name}.fb", optimize=optimize)


def test_gradients_at_kinks_are_those_of_nd4j():
    recordings.check_kinks(DATA / "kinks.fb")


def test_draws_have_nd4j_moments(namespaces):
    recordings.check_draws(namespaces / "random.fb")
    [dropped] = run(pb.load(namespaces / "random.fb"), ["result/dropoutInverted/0"], seed=0)
    assert set(dropped.flat) == {0, 2.5}
    assert abs(dropped.mean() - 2) < 0.1


@pytest.mark.parametrize("name", [name for name in NAMESPACES if name != "bitwise"])
def test_namespace_has_true_gradients(name, namespaces):
    path = namespaces / f"{name}.fb"
    graph = pb.load(path).astype("float64")
    # The first writes its variable, the second stops on purpose, and the rest hold huge numbers.
    left_out = ("assign", "stopGradient", "minMax", "unsortedSegmentM")
    results = [graph[key] for key in recording_of(path) if not key[7:].startswith(left_out)]
    floats = [value for value in results if value.dtype.kind == "f"]
    total = pb.sum(pb.sin(pb.concatenate([pb.ravel(value) for value in floats])))
    graph.set_outputs([total])
    weights, rng = graph.parameters, np.random.default_rng(0)
    values, gradients = run(graph, weights), run(graph, pb.grad(total, weights))
    steps = [1e-6 * rng.normal(size=value.shape) for value in values]

    def moved(sign):
        moves = zip(weights, values, steps, strict=True)
        return run(graph, [total], {w.name: value + sign * step for w, value, step in moves})[0]

    slope = sum(np.vdot(g, step) for g, step in zip(gradients, steps, strict=True))
    assert slope == pytest.approx((moved(1) - moved(-1)) / 2, rel=1e-5)


def nested_loops(x):
    for _ in range(3 + 2 + 1):
        x = np.sin(x)
    return [np.float32(0), x]


def pooled(x):
    flat = x.reshape(1, 2, 6)
    return [
        flat.max(2).reshape(1, 2, 1, 1),
        np.int32(flat.argmax(2) + np.array([0, 6])).reshape(1, 2, 1, 1),
    ]


# What ND4J saves but cannot run: the case, its operands, and its results.
BEYOND_ND4J = [
    ("base", "batchMmul", 4, lambda a, b, c, d: [a @ c, b @ d]),
    ("base", "setShape", 1, lambda x: [x.reshape(6, 4)]),
    ("base", "sparseToDense", 3, lambda _, __, v: [np.float32([[0, v[0], 0], [0, 0, v[1]]])]),
    ("base", "stridedSlice_backward", 1, lambda x: [x[3:0:-1]]),
    ("nn", "topK", 1, lambda x: [-np.sort(-x)[:, :2], np.int32(np.argsort(-x)[:, :2])]),
    ("cnn_ops", "maxPoolWithArgmax", 1, pooled),
    ("control", "noop", 1, lambda x: [x]),
    ("control", "old_assign", 1, lambda x: [x]),
    ("control", "whileLoop_nested", 2, lambda _, x: nested_loops(x)),
]


@pytest.mark.parametrize(("namespace", "case", "count", "reference"), BEYOND_ND4J)
def test_case_that_nd4j_cannot_run(namespace, case, count, reference, namespaces):
    graph = pb.load(namespaces / f"{namespace}.fb")
    names = [f"{case}/sd_var{f'_{i}' if i else ''}" for i in range(count)]
    for i, expected in enumerate(reference(*run(graph, names))):
        assert_matches(run(graph, [f"result/{case}/{i}"])[0], np.asarray(expected))


def count_updater_states(path):
    """The length of the list in slot 8 of a FlatBuffer's root table."""
    data = path.read_bytes()
    [root] = struct.unpack_from("<I", data)
    vtable = root - struct.unpack_from("<i", data, root)[0]
    field = root + struct.unpack_from("<H", data, vtable + 4 + 2 * 8)[0]
    return struct.unpack_from("<I", data, field + struct.unpack_from("<I", data, field)[0])[0]


def test_updater_state_is_left_out_once_the_weights_have_changed(tmp_path):
    source = DATA / "mlp.fb"
    pb.load(source).save(tmp_path / "same.fb")
    assert count_updater_states(tmp_path / "same.fb") == count_updater_states(source) > 0
    np.savez(tmp_path / "data.npz", **batch_of(source))
    arguments = "--data", tmp_path / "data.npz", "--lr", 0.01, "--epochs", 2
    done = call("train", source, *arguments, "-o", tmp_path / "tuned.fb")
    assert "the model's own loss" in done.stderr
    assert count_updater_states(tmp_path / "tuned.fb") == 0


@needs_samples
@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [("mlp_moon", [2], 2), ("cnn3d", [3, 8, 8, 8], 10), ("rnn", [3, 60], 6)],
)
def test_sample_is_tuned_on_its_stored_loss(name, shape, classes, tmp_path):
    rng = np.random.default_rng(0)
    labels = np.arange(45) % classes
    x = (
        np.float32(3 * rng.normal(size=(classes, *shape))[labels] + rng.normal(size=(45, *shape)))
        / 4
    )
    np.savez(tmp_path / "data.npz", x=x, y=labels)
    path, tuned, data = (
        SAMPLES / f"{name}.fb",
        tmp_path / "tuned.fb",
        ("--data", tmp_path / "data.npz"),
    )
    report = result(
        "train", path, *data, "--lr", 0.01, "--epochs", 30, "--batch-size", 16, "-o", tuned
    )
    padded = np.concatenate([x, x[:5]]).reshape(5, 10, *shape)
    p = np.concatenate([run(pb.load(path), ["out"], {"in": part})[0] for part in padded])[:45]
    log_loss = -np.log(np.where(np.eye(classes)[labels] == 1, p, 1 - p)).mean()
    assert report["before"]["loss"] == pytest.approx(log_loss, rel=1e-4)
    assert report["after"]["loss"] < 0.7 * log_loss
    # The rnn learns a first state for each row of a batch, so the batches must be the same.
    measured = result("eval", tuned, *data, "--batch-size", 16)
    assert measured["loss"] == pytest.approx(report["after"]["loss"], rel=1e-4)


def countdown(x, limit):
    while x.sum() < limit:
        x, limit = x + 2, limit - 1
    return x + limit


def crelu_of_conv(x, kernel, bias):
    x = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)])
    y = sum(x[:, i : i + 5, j : j + 5] @ kernel[i, j] for i, j in np.ndindex(2, 2)) + bias
    return np.maximum(np.concatenate([y, -y], -1), 0)


def averaged(x):
    y = np.empty_like(x)
    for i, j, k in np.ndindex(5, 5, 5):
        y[..., i, j, k] = x[..., i : i + 2, j : j + 2, k : k + 2].mean((2, 3, 4))
    return y


def updated(x, rows, values):
    x[rows[:, 0]] = values
    return x


# The sample, a value of it, and how that follows from others.
SAMPLE_VALUES = [
    ("assert_type_rank2_int64", "Add", "in_0", lambda x: x + 1),
    ("assertsomething", "Add", "in_0 in_1", np.add),
    ("avg_pooling3d", "average_pooling3d/transpose_1", "in_0", averaged),
    (
        "channels_last_b1_k2_s1_d1_SAME_crelu",
        "conv2d/CRelu/Relu",
        "in_0 conv2d/kernel conv2d/bias",
        crelu_of_conv,
    ),
    ("identity_n_2", "IdentityN:1", "in_1", np.copy),
    ("non2d_0A", "output", "Variable", lambda x: np.tile(x, (3, 1))),
    ("reduce_all_rank2_d0_keep", "All", "Variable", lambda x: x.all(0, keepdims=True)),
    ("scalar_float32", "Add", "in_0 in_1", np.add),
    ("scatter_nd_update", "ScatterNdUpdate", "in_0 in_1 in_2", updated),
    ("simpleif_0_alt", "output", "input_0 input_1", lambda x, y: x + (2 if x.sum() < y else -2)),
    ("simplewhile_1", "output", "input_0 input_1", countdown),
    (
        "tensor_array_close_sz1_float32_nodynamic_noname_noshape",
        "TensorArrayReadV3",
        "in_0",
        np.copy,
    ),
    (
        "tensor_array_stack_sz3-1_int32_dynamic_name_shape",
        "TensorArrayStack/TensorArrayGatherV3",
        "in_0 in_1 in_2",
        lambda *rows: np.stack(rows),
    ),
    (
        "tensor_array_unstack_sz1_int64_nodynamic_noname_shape2-3",
        "TensorArrayReadV3",
        "in_0",
        np.copy,
    ),
    ("while_iter3", "while/Exit", "in_0", np.ceil),
]


@needs_samples
@pytest.mark.parametrize("limit", [-5, 25])
@pytest.mark.parametrize(("name", "output", "operands", "reference"), SAMPLE_VALUES)
def test_sample_runs(name, output, operands, reference, limit):
    graph = pb.load(SAMPLES / f"{name}.fb")
    feeds = {"input_0": np.ones((2, 2), "f"), "input_1": np.float32(limit)} if graph.inputs else {}
    results = zip(graph.outputs, pb.Session(graph, threads=1).run(feeds), strict=True)
    [ours] = [value for key, value in results if key.name == output]
    assert_matches(ours, np.asarray(reference(*run(graph, operands.split(), feeds))))


@needs_samples
def test_assign_onto_a_constant_changes_nothing():
    graph = pb.load(SAMPLES / "scatter_nd_update.fb")
    [before] = run(graph, ["Variable"])
    assert_matches(*run(graph, ["Assign", "in_0"]))
    assert_matches(run(graph, ["Variable"])[0], before)


@needs_samples
def test_merge_without_its_control_edges_is_refused():
    with pytest.raises(pb.Error, match=r'cond_true\.fb: node "cond/Merge" \(merge\)'):
        pb.load(SAMPLES / "cond_true.fb")
