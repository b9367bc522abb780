"""Feeds, plans, memory and threads."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from paths import EXPORTED
from pullback._core import _internal

import pullback as pb


def counted(name, action):
    before = _internal.counters()[name]
    action()
    return _internal.counters()[name] - before


def layer():
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [None, 3])
    weight = graph.constant(np.arange(6, dtype="float32").reshape(3, 2), "w")
    graph.set_outputs([x @ weight * graph.constant(np.float32(2), "scale")])
    return graph


@pytest.mark.parametrize(
    "file",
    [
        "torch_mlp.dynamo25",
        "torch_resnet.script15_unfolded",
        "torch_mobilenet_v3.script14",
        "torch_lstm_deep.script17",
        "torch_gru.script11",
        "torch_bert.script14",
        "keras_encoder.tf2onnx13",
        "keras_gru.tf2onnx15",
    ],
)
@pytest.mark.parametrize("backward", [False, True])
def test_a_repeated_run_allocates_only_its_results(file, backward):
    graph = pb.load(EXPORTED / f"{file}.onnx")
    recording = np.load(EXPORTED / f"{file.split('.')[0]}.npz")
    feeds = {x.name: recording[f"input/{x.name}"] for x in graph.inputs}
    fetches = pb.grad(graph.outputs[0], graph.parameters) if backward else graph.outputs
    session = pb.Session(graph, threads=1)
    session.run(feeds, fetches)
    assert counted("heap_allocations", lambda: session.run(feeds, fetches)) <= len(fetches)


def test_results_belong_to_the_caller():
    graph = layer()
    session, x = pb.Session(graph), np.ones((1, 3), "float32")
    fetches = ["x", "w", *graph.outputs, *graph.outputs]
    first = session.run({"x": x}, fetches)
    for result in first[:3]:
        result[...] = -1
    second = session.run({"x": x * 2}, fetches)
    assert (x == 1).all() and second[1][2, 1] == 5
    assert (first[3].tolist(), second[3].tolist()) == ([[12, 18]], [[24, 36]])


@pytest.mark.parametrize("name", ["w", "scale"])
def test_no_session_serves_a_stale_weight(name):
    graph = layer()
    session, feeds = pb.Session(graph), {"x": np.ones((1, 3))}
    for factor in (1, 2, 4):
        assert session.run(feeds)[0].tolist() == [[12 * factor, 18 * factor]]
        pb.set_value(graph[name], np.asarray(pb.get_value(graph[name])) * 2)


def test_a_feed_overrides_folding():
    graph = layer()
    session, x = pb.Session(graph), np.ones((1, 3))
    assert session.run({"x": x})[0].tolist() == [[12, 18]]
    assert session.run({"x": x, "scale": 1.0})[0].tolist() == [[6, 9]]
    assert session.run({"x": x, "w": np.ones((3, 2))})[0].tolist() == [[6, 6]]


def test_ever_new_lengths_share_a_plan_and_a_frequent_one_gets_its_own():
    session = pb.Session(layer())

    def run(lengths):
        for length in lengths:
            assert session.run({"x": np.ones((length, 3))})[0].tolist() == [[12, 18]] * length

    assert counted("plans_built", lambda: run(range(200))) == 4
    assert counted("plans_built", lambda: run([300] * 50)) == 1


def test_plans_share_packed_weights():
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [None, 512])
    graph.set_outputs([x @ graph.constant(np.ones((512, 512), "float32"))])
    session, size = pb.Session(graph, threads=1), 512 * 512 * 4
    assert counted("heap_bytes", lambda: session.run({"x": np.ones((1, 512))})) >= size
    assert counted("heap_bytes", lambda: session.run({"x": np.ones((2, 512))})) < size / 4


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, r'no feed was given for "x" \(f32\[\?,3\]\)'),
        ({"y": np.ones(3)}, 'no value is named "y".*inputs: "x"'),
        ({"x": np.ones((2, 4))}, r'"x" is f64\[2,4\], but must be f32\[\?,3\]'),
        ({"x": np.ones((2, 3), "int64")}, r'"x" is i64\[2,3\], but must be f32'),
    ],
)
def test_bad_feeds(feeds, message):
    with pytest.raises(pb.Error, match=message):
        pb.Session(layer()).run(feeds)


def test_an_integer_feed_is_narrowed_only_if_it_fits():
    graph = pb.Graph()
    x = graph.placeholder("x", "int32", [1])
    graph.placeholder("unneeded", "float32", [2])
    session = pb.Session(graph)
    assert session.run({"x": np.array([-7]), "unneeded": np.ones(5)}, [x])[0].dtype == "int32"
    for number in (np.array([2**31]), np.array([2**64 - 1], "uint64")):
        with pytest.raises(pb.Error, match=f"holds {number[0]}, which does not fit int32"):
            session.run({"x": number}, [x])


def test_a_session_outlives_a_failed_allocation():
    graph = pb.Graph()
    length = graph.placeholder("length", "int64", [])
    total = pb.sum(pb.cumsum(pb.arange(0, length), 0))
    session = pb.Session(graph)
    with pytest.raises(pb.Error, match="memory"):
        session.run({"length": 2**45}, [total])
    assert session.run({"length": 4}, [total])[0] == 10


def test_each_result_belongs_to_one_version_of_the_weights():
    graph = pb.Graph()
    first, second = (graph.variable(np.zeros((8, 8), "float32")) for _ in range(2))
    x = graph.placeholder("x", "float32", [None, 8])
    step = pb.no_op(after=[pb.assign_add(first, 1), pb.assign_add(second, 1)])
    difference = x @ first - x @ second
    session = pb.Session(graph, threads=1)

    def work(worker):
        for turn in range(300):
            if worker < 2:
                session.run({}, [step])
            else:
                assert not session.run({"x": np.ones((turn % 7, 8))}, [difference])[0].any()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert (session.run({}, [first])[0] == 600).all()


def test_a_forked_child_can_use_threads():
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [256, 256])
    session, feeds, fetches = pb.Session(graph, threads=2), {"x": np.ones((256, 256))}, [x @ x]
    session.run(feeds, fetches)
    child = os.fork()
    if child == 0:
        os._exit(0 if (session.run(feeds, fetches)[0] == 256).all() else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_device_is_chosen_by_name():
    graph = pb.Graph()
    graph.set_outputs([graph.placeholder("x", "float32", [None]) * graph.variable(2.0, "w")])
    x = np.ones(3, np.float32)
    assert pb.Session(graph, device="cpu").run({"x": x})[0].tolist() == [2, 2, 2]
    assert pb.Trainer(graph, "mse", pb.optim.SGD(), device="cpu").step({"x": x}, x) == 1
    message = 'the device is "abacus", but must be "cpu"'
    with pytest.raises(pb.Error, match=message):
        pb.Session(graph, device="abacus")
    with pytest.raises(pb.Error, match=message):
        pb.Trainer(graph, "mse", pb.optim.SGD(), device="abacus")


def test_large_plans_of_single_shapes_are_limited():
    graph = pb.Graph()
    y = graph.placeholder("x", "float32", [None])
    for _ in range(4500):
        y = pb.cumsum(y, 0)[::-1] * 0.25
    session = pb.Session(graph, threads=1)

    def run(lengths):
        for length in lengths:
            session.run({"x": np.ones(length, "float32")}, [y])

    assert counted("plans_built", lambda: run([1, 2, 3, 4])) == 4
    assert counted("plans_built", lambda: run([5] * 20)) == 0
