"""Branches, loops and tensor arrays: their meaning, their cost and their errors."""

import os
import runpy
import signal
import threading
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paths import ROOT
from pullback._core import _internal

import pullback
from pullback import TensorArray


@pytest.fixture(params=[True, False], ids=["optimised", "as_written"])
def run(request):
    def run(graph, fetches, feeds=None):
        return pullback.Session(graph, threads=1, optimize=request.param).run(feeds, fetches)

    return run


@pytest.fixture
def graph():
    return pullback.Graph()


def test_arm_that_did_not_run_contributes_zero(graph, run):
    x = graph.placeholder("x", "float64", [])
    y = pullback.cond(x > 0, lambda: pullback.sqrt(x), lambda: 3 * x)
    (slope,) = pullback.grad(y, [x])
    fetches = [y, slope, *pullback.grad(slope, [x])]
    assert run(graph, fetches, {x: -4}) == [-12, 3, 0]
    assert run(graph, fetches, {x: 4}) == [2, 1 / 4, -1 / 32]


def test_only_one_arm_has_its_effects(graph, run):
    up, down = graph.variable(0), graph.variable(0)

    def count(variable):
        pullback.assign_add(variable, 1)
        return 0

    y = pullback.cond(graph.placeholder("p", bool), lambda: count(up), lambda: count(down))
    for p in (True, False, True):
        run(graph, [y], {"p": p})
    assert (up.numpy(), down.numpy()) == (2, 1)


def test_loop_over_data_keeps_the_effects_of_every_step(graph, run):
    total = graph.variable(0)

    def body(i):
        pullback.assign_add(total, i)
        return i + 1

    assert run(graph, pullback.while_loop(lambda i: i < 5, body, [1])) == [5]
    assert total.numpy() == 10


def test_loop_reads_what_it_writes(graph, run):
    v = graph.variable(1)

    def body(steps):
        pullback.assign(v, v * 3)
        return steps + 1

    assert run(graph, pullback.while_loop(lambda _: v < 50, body, [0])) == [4]
    assert v.numpy() == 81


def test_carried_shape_changes(graph, run):
    x = graph.placeholder("x", "float64", [1])
    (y,) = pullback.while_loop(
        lambda y: pullback.size_of(y) < 5, lambda y: pullback.concatenate([y, y * x]), [x]
    )
    assert y.shape == (None,)
    values, slope = run(graph, [y, *pullback.grad(y, [x])], {x: [2]})
    assert_array_equal(values, [2, 4, 4, 8, 4, 8, 8, 16])
    assert slope == 1 + 3 * 2 * 2 + 3 * 3 * 4 + 4 * 8


def test_values_keep_their_nesting():
    class Point(NamedTuple):
        x: object
        y: object

    def body(i, state):
        point = Point(state["point"].y, state["point"].x + state["point"].y)
        return i + 1, {"seen": state["seen"].write(i, point.x), "point": point}

    first = {"point": Point(0, 1), "seen": TensorArray("int64", growing=True)}
    _, last = pullback.while_loop(lambda i, _: i < 6, body, [0, first])
    assert_array_equal(last["seen"].stack(), [1, 1, 2, 3, 5, 8])
    assert int(last["point"].y) == 13
    with pytest.raises(pullback.Error, match="nested like"):
        pullback.while_loop(lambda i, _: i < 6, lambda i, state: (i, i), [0, first])


@pytest.mark.parametrize("length", [0, 1, 4])
@pytest.mark.parametrize("reverse", [False, True])
def test_scan(graph, run, length, reverse):
    def running_sum(rows):
        return pullback.scan(
            lambda total, row: (total + row,) * 2, np.zeros(2), rows, reverse=reverse
        )

    rows = np.arange(2.0 * length).reshape(length, 2)
    expected = rows[::-1].cumsum(0)[::-1] if reverse else rows.cumsum(0)
    traced = running_sum(graph.placeholder("rows", "float64", [None, 2]))
    for last, sums in (running_sum(rows), run(graph, traced, {"rows": rows})):
        assert_array_equal(last, rows.sum(0), strict=True)
        assert_array_equal(sums, expected, strict=True)


def test_scan_over_data_finds_its_graph(graph, run):
    rate = graph.variable(2.0)
    _, powers = pullback.scan(lambda x, _: (x * rate, x), 1.0, length=4)
    values, slope = run(graph, [powers, *pullback.grad(powers, [rate])])
    assert (list(values), slope) == ([1, 2, 4, 8], 1 + 4 + 12)


def test_scan_checks_its_lengths(graph, run):
    inputs = [graph.placeholder(name, "float32", [None]) for name in "ab"]
    _, sums = pullback.scan(lambda _, pair: (None, pair[0] + pair[1]), None, inputs)
    with pytest.raises(pullback.Error, match="lengths of a scan must be equal"):
        run(graph, [sums], {"a": [1], "b": [1, 2]})


def test_tensor_array_is_a_value(graph, run):
    old = TensorArray.unstack(graph.placeholder("x", "float32", [2]))
    new = old.write(0, 9)
    assert_array_equal(run(graph, [new.stack(), old.stack()], {"x": [1, 2]}), [[9, 2], [1, 2]])

    data = np.zeros(2)
    array = TensorArray("float64", 2, element_shape=[2]).write(1, data)
    data += 1
    array.read(1)[0] = 5
    assert_array_equal(array.stack(), np.zeros((2, 2)))


def fixed(size=2, **options):
    return TensorArray("float32", size, **options)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x, two: fixed().write(two, x).size(), "index 2 is out of range for a list of 2"),
        (lambda x, two: fixed(growing=True).write(-two, x).size(), "index -2 is out of range"),
        (lambda x, two: fixed().write(0, x).read(two), "index 2 is out of range"),
        (lambda x, two: fixed(3).write(0, x).read(two), "element 2 of the list was never written"),
        (lambda x, two: fixed(3).scatter([two, 2], x).stack(), "index 2 is written twice"),
        (lambda x, two: fixed(3).scatter([two], x).stack(), r"cannot write f32\[2\] at 1 indices"),
        (lambda x, two: fixed(element_shape=[3]).write(0, x).stack(), r"cannot put f32\[2\]"),
        (lambda x, two: fixed().write(0, x).write(1, x[:1]).stack(), r"element 1 .* is f32\[1\]"),
        (lambda x, two: fixed(-two).write(0, x).size(), "cannot have -2 elements"),
        (lambda x, two: TensorArray.split(x, [two, 1]).size(), "cannot split axis 0"),
        (lambda x, two: pullback.assert_all(x < 2, "x is too large"), "x is too large"),
    ],
)
def test_failed_run_names_its_node_and_changes_nothing(graph, run, misuse, message):
    v = graph.variable(np.zeros(3))
    x, two = graph.placeholder("x", "float32", [None]), graph.placeholder("two", "int64", [])

    def body(i):
        pullback.assign_scatter(v, i, 1)
        return i + 1

    steps = pullback.while_loop(lambda i: i < 3, body, [0])
    with pullback.control_dependencies(steps), pullback.name_scope("culprit"):
        result = misuse(x, two)
    with pytest.raises(pullback.Error, match=f"culprit.*{message}"):
        run(graph, [result], {x: [1, 2], two: 2})
    assert not v.numpy().any()


def test_error_names_a_named_value(graph, run):
    graph.set_name(fixed().read(graph.placeholder("i", "int64", [])), "chosen")
    with pytest.raises(pullback.Error, match=r'"chosen".*index 5 is out of range'):
        run(graph, ["chosen"], {"i": 5})


def test_error_names_the_op_of_an_unnamed_value(graph, run):
    with pytest.raises(pullback.Error, match=r"unnamed node \(list_read\): index 5"):
        run(graph, [fixed().read(graph.placeholder("i", "int64", []))], {"i": 5})


def test_wrong_dtype_is_refused_at_once(graph):
    with pytest.raises(pullback.Error, match=r"cannot write i32\[\] to a list of float32"):
        fixed().write(0, graph.placeholder("i", "int32", []))


def endless(graph):
    v = graph.variable(0, "v")
    return pullback.while_loop(lambda i: i >= 0, lambda i: pullback.assign_add(v, 1), [0])


def test_time_limit_stops_an_endless_loop(graph):
    with pytest.raises(pullback.Interrupted, match="time limit"):
        pullback.Session(graph, time_limit=0.05).run({}, endless(graph))
    assert graph["v"].numpy() == 0


def test_ctrl_c_stops_an_endless_loop(graph):
    fetches, session = endless(graph), pullback.Session(graph, time_limit=60)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            session.run({}, fetches)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert session.run({}, ["v"]) == [0]


def through_arrays(x):
    source = TensorArray.unstack(x)

    def body(i, state, target):
        state = pullback.tanh(state + source.read(i))
        return i + 1, state, target.write(i, state)

    first = [0, np.zeros(2), TensorArray("float64", growing=True)]
    return pullback.while_loop(lambda i, *_: i < source.size(), body, first)[2].stack()


def through_one_array(x):
    def body(i, array):
        return i + 1, array.write(i, pullback.tanh(array.read(i - 1) + array.read(i)))

    first = [1, TensorArray.unstack(x)]
    return pullback.while_loop(lambda i, array: i < array.size(), body, first)[1].stack()


def through_branches(x):
    source = TensorArray.unstack(x)

    def body(i, target):
        write = lambda: target.write(i, source.read(i) * x[i])  # noqa: E731
        return i + 1, pullback.cond(i % 3 > 0, write, lambda: target)

    first = [0, TensorArray("float64", source.size(), element_shape=[2])]
    return pullback.while_loop(lambda i, _: i < source.size(), body, first)[1].stack()


def through_nested_loops(x):
    source = TensorArray.unstack(x)

    def inner(i, target):
        return i + 1, target.write(i, pullback.sin(source.read(i)))

    def outer(start, target):
        return pullback.while_loop(lambda i, _: i < start + 4, inner, [start, target])

    first = [0, TensorArray("float64", source.size())]
    return pullback.while_loop(lambda i, _: i < source.size(), outer, first)[1].stack()


def through_scan(x):
    return pullback.scan(lambda state, row: (pullback.tanh(state + row), state), np.zeros(2), x)[1]


def through_scatter(x):
    def body(i, y):
        return i + 1, pullback.scatter(y, i, pullback.tanh(y[i - 1] + x[i]), combine="add")

    return pullback.while_loop(lambda i, _: i < pullback.size_of(x, 0), body, [1, x])[1]


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize(
    "loop",
    [
        through_arrays,
        through_one_array,
        through_branches,
        through_nested_loops,
        through_scan,
        through_scatter,
    ],
)
def test_cost_is_linear(graph, loop, order):
    x = graph.placeholder("x", "float64", [None, 2])
    y = loop(x)
    for _ in range(order):
        (y,) = pullback.grad(y * y, [x])

    def work(length):
        before = _internal.counters()
        pullback.Session(graph, threads=1).run({x: np.full((length, 2), 0.1)}, [y])
        return {name: count - before[name] for name, count in _internal.counters().items()}

    # The short pair fails in a moment if the cost is quadratic, which the long pair would not.
    for length in (200, 10_000) if loop is through_arrays and order < 2 else (200,):
        short, long = work(length), work(10 * length)
        assert long["copied_list_elements"] <= 15 * short["copied_list_elements"]
        assert long["copied_elements"] <= 15 * short["copied_elements"]
        assert long["heap_bytes"] <= 15 * short["heap_bytes"]


def test_ode_example_recovers_its_parameters():
    example = runpy.run_path(str(ROOT / "examples/ode/fit.py"))
    assert_allclose(example["fit"](), example["TRUE_RATES"], rtol=0.02)
