"""State, batches, names, training through loops, and files that we must refuse."""

import numpy as np
import pytest
from exporting import assert_close
from flatbuffers import flexbuffers
from tflite_cases import CASES
from tflite_cases.recurrent import LAYERS, X, constants, laid_out
from tflite_cases.writer import NONE, TANH, OpWriter, State, byte, floats, ints, single

import pullback

ROWS, W = floats(8, 3), floats(3, 3)


@pytest.fixture
def load(tmp_path):
    def load(writer):
        (tmp_path / "model.tflite").write_bytes(writer.to_bytes())
        return pullback.load(tmp_path / "model.tflite")

    return load


def run(graph, *arrays, fetches=None):
    feeds = {x.name: array for x, array in zip(graph.inputs, arrays, strict=True)}
    return pullback.Session(graph, threads=1).run(feeds, fetches)


def sequence_lstm(steps, dynamic=False):
    """It is converted for one sequence, as Keras's layers are."""
    writer, lstm = OpWriter(), LAYERS["clipped"]
    states = [writer.declare(np.zeros((1, 5)), name, fields={5: True}) for name in "hc"]
    x = writer.feed(np.zeros((1, steps, 3)), name="x", dynamic=dynamic)
    inputs = [x, *lstm.weights(), *states, *constants(lstm.norms)]
    options = [*lstm.options, False]
    y = writer.apply(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, np.zeros((1, steps, 5)), options, dynamic=dynamic
    )
    return writer.returns(y)


def test_each_run_over_a_sequence_starts_from_zero_at_any_batch_size(load):
    session = pullback.Session(load(sequence_lstm(4, dynamic=True)), threads=1)
    x, want = laid_out(X, False), laid_out(LAYERS["clipped"].run(X), False)
    for count in (2, 1, 2):
        assert_close(session.run({"x": x[:count]}), [want[:count]], 1e-5)


def test_the_state_of_a_sequence_can_be_carried_by_name(load):
    graph = load(sequence_lstm(2))
    session = pullback.Session(graph, threads=1)
    x, want = laid_out(X, False)[:1], laid_out(LAYERS["clipped"].run(X), False)[:1]
    h, c = session.run({"x": x[:, :2]}, ["h:next", "c:next"])
    assert_close(session.run({"x": x[:, 2:], "h": h, "c": c}), [want[:, 2:]], 1e-5)


def test_a_stream_is_reset_through_its_variables(load):
    graph = load(sequence_lstm(1, dynamic=True))
    assert graph.inputs[0].shape == (1, 1, 3)
    first, second = (run(graph, X[:1, :1]) for _ in range(2))
    assert np.abs(first[0] - second[0]).max() > 1e-3
    for name in "hc":
        pullback.set_value(graph[name], np.zeros((1, 5), np.float32))
    assert_close(run(graph, X[:1, :1]), first, 0)


def test_a_reshape_to_one_example_fixes_the_batch(load):
    for shape, batch in [([1, 3], 1), ([-1, 3], None)]:
        writer = OpWriter()
        x = writer.feed(ROWS[:1, None], dynamic=True)
        y = writer.apply("RESHAPE", [x, shape], ROWS[:1], dynamic=batch is None)
        assert load(writer.returns(y)).inputs[0].shape == (batch, 1, 3)


@pytest.mark.parametrize("name", ["WHILE", "sequence LSTM clipped", "sequence RNN False"])
def test_weights_in_loops_train_on_more_rows_than_the_file_takes(name, load, tmp_path):
    graph = load(CASES[name].writer)
    x, y = graph.inputs[0], graph.outputs[-1]
    graph.set_outputs([y])
    data = floats(8, *x.shape[1:]), np.full((8, *y.shape[1:]), 0.2, np.float32)
    result = pullback.fine_tune(
        graph, data, loss="mse", lr=0.05, epochs=10, batch_size=4, validation=0
    )
    assert result.after["loss"] < result.before["loss"] / 2


def test_weights_that_only_an_initialiser_assigns_train_and_are_saved(load, tmp_path):
    graph = load(CASES["variables"].writer)
    assert [x.name for x in graph.parameters] == ["weights"]
    x = ROWS[:2]
    first, _ = run(graph, x)
    pullback.set_value(graph["weights"], W)
    graph.save(tmp_path / "saved.tflite")
    saved = pullback.load(tmp_path / "saved.tflite")
    assert_close(run(saved, x), [first, first + 2 * x @ W.T], 1e-5)


@pytest.mark.parametrize(
    ("name", "inputs", "mean"),
    [
        ("RANDOM_UNIFORM", [[1, 4000]], 0.5),
        ("RANDOM_STANDARD_NORMAL", [[1, 4000]], 0.0),
        ("MULTINOMIAL", [[[0.0, np.log(3.0)]], 4000], 0.75),
    ],
)
def test_draws(name, inputs, mean, load):
    like = np.zeros((1, 4000), np.int32 if name == "MULTINOMIAL" else np.float32)
    (got,) = run(load(single(name, inputs, like, [np.int64(3), np.int64(4)]).writer))
    assert (got.shape, got.dtype) == (like.shape, like.dtype)
    assert abs(got.mean() - mean) < 0.06


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Mine", b"\x01\x02", "Mine"),
        ("Conv2D", flexbuffers.Dumps({"mine": 1}), "Conv2D"),
        ("SKIP_GRAM", (), "SKIP_GRAM"),
        ("ADD", [byte(9)], r"ADD \(activation=9\)"),
        ("ADD", [NONE, True, 5], r"ADD \(option 2\)"),
    ],
)
def test_what_we_lack_fails_only_the_runs_that_need_it(name, options, message, load):
    writer = OpWriter()
    x = writer.feed(ROWS)
    lacking = writer.apply("NEG", [writer.apply(name, [x, x], ROWS, options)], ROWS)
    graph = load(writer.returns(lacking, writer.apply("NEG", [x], ROWS)))
    assert_close(run(graph, ROWS, fetches=graph.outputs[1:]), [-ROWS], 0)
    with pytest.raises(pullback.Error, match=message):
        run(graph, ROWS)


def test_an_effect_that_we_lack_is_not_skipped(load):
    writer = OpWriter()
    x = writer.feed(ROWS)
    writer.apply("Mine", [x], ())
    graph = load(writer.returns(writer.apply("NEG", [x], ROWS)))
    with pytest.raises(pullback.Error, match="Mine"):
        run(graph, ROWS)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "message"),
    [
        ("STABLEHLO_COMPOSITE", [ROWS], ["self", 0], "subgraph 0 calls itself"),
        ("STABLEHLO_COMPOSITE", [ROWS], ["none", 4], "there is no subgraph 4"),
        ("ADD", [ROWS], [NONE], "it lacks input 1"),
        ("FULLY_CONNECTED", [ROWS, ROWS[0]], [NONE], "input 1 must have 2 axes"),
        ("RNN", [ROWS, W, W, W[0], State((8, 2))], [TANH], "reshape"),
        ("TFLite_Detection_PostProcess", [ROWS], b"\x07\x24\x01", "its options are damaged"),
        ("MaxUnpooling2D", [ROWS], ints([1, 2]).tobytes(), "its options are cut short"),
    ],
)
def test_an_invalid_operator_is_named(name, inputs, options, message, load):
    with pytest.raises(
        pullback.Error, match=rf'model.tflite: node ".*" \({name}\): .*{message}'
    ) as e:
        load(single(name, inputs, ROWS, options).writer)
    assert str(e.value).count("model.tflite") == 1


def test_calls_that_multiply_are_refused(load):
    writer = OpWriter()
    for level in range(40):
        x = writer.feed(ROWS)
        for _ in range(200):
            writer.tensors.append({})
        for _ in range(2 if level < 39 else 0):
            x = writer.apply("STABLEHLO_COMPOSITE", [x], ROWS, ["twice", level + 1])
        writer.returns(x)
    with pytest.raises(pullback.Error, match="nested too deeply"):
        load(writer)


def test_damaged_operators_give_errors(tmp_path):
    rng = np.random.default_rng(0)
    path, outcomes = tmp_path / "model.tflite", set()
    for case in CASES.values():
        original = np.frombuffer(case.writer.to_bytes(), np.uint8)
        for _ in range(3):
            data = original.copy()
            data[rng.choice(np.flatnonzero(data[8:] < 8)) + 8] = rng.choice([0, 1, 2, 3, 255])
            path.write_bytes(data.tobytes())
            try:
                pullback.load(path)
                outcomes.add("loads")
            except pullback.Error as error:
                assert "model.tflite" in str(error)
                outcomes.add("refused")
    assert outcomes == {"loads", "refused"}
