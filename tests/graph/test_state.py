"""The founding ops: identity, constant, assign and no_op; with variables, names and scopes."""

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_array_equal
from pullback._core import _internal

import pullback


@pytest.fixture(params=[True, False], ids=["optimised", "as_written"])
def run(request):
    def run(graph, fetches, feeds=None):
        return pullback.Session(graph, threads=1, optimize=request.param).run(feeds, fetches)

    return run


@pytest.fixture
def graph():
    return pullback.Graph()


def test_identity_is_free(graph):
    x = graph.placeholder("x", "float32", [2])
    listed = pullback.identity(pullback.TensorArray.unstack(x))
    session = pullback.Session(graph)
    feeds = {x: np.float32([1, 2])}
    assert session.run(feeds, [listed]) == [[1, 2]]
    assert _internal.planned_ops(session, feeds, [pullback.identity(pullback.exp(x))]) == (
        _internal.planned_ops(session, feeds, [pullback.exp(x)])
    )


@pytest.mark.parametrize(
    ("passing", "slope"), [(pullback.identity, 3), (pullback.no_op, 3), (pullback.stop_gradient, 0)]
)
def test_a_tensor_array_stays_one(graph, run, passing, slope):
    x = graph.constant([1.0, 2.0])
    y = passing(pullback.TensorArray.unstack(x)).write(0, 5.0).stack() * 3
    assert_array_equal(run(graph, [y, *pullback.grad(y, [x])]), [[15, 6], [0, slope]])
    assert passing(pullback.TensorArray.unstack([1, 2])).read(1).item() == 2


def test_identity_takes_any_kind(graph, run):
    values = [
        graph.constant(["a"]),
        graph.constant(True),
        pullback.no_op(after=[graph.constant(1)]),
    ]
    assert run(graph, [pullback.identity(x) for x in values]) == [["a"], True, None]


@pytest.mark.parametrize(
    "use",
    [
        np.linalg.norm,
        np.sum,
        np.asarray,
        np.float32,
        lambda w: np.dot([1, 2], w),
        lambda w: np.ones(2).dot(w),
        lambda w: np.concatenate([w, w]),
        lambda w: np.mean([w, w]),
        lambda w: np.average([1, 2], weights=w),
        lambda w: np.full_like(np.ones(2), w),
        lambda w: pullback.sum([w, w]),
        lambda w: w * (w,),
    ],
)
@pytest.mark.parametrize("kind", ["variable", "constant"])
def test_numpy_does_not_take_a_weight_out_of_its_graph(graph, kind, use):
    w = getattr(graph, kind)([3.0, 4.0], "w")
    with pytest.raises(pullback.Error, match=r'take "w" out of its graph.*\.numpy\(\)'):
        use(w)


def test_a_weight_can_be_read(graph):
    w = graph.variable([3.0, 4.0])
    assert w.numpy().tolist() == w.tolist() == pullback.get_value(w).tolist() == [3, 4]
    assert np.shape(w) == (2,)
    assert_array_equal(np.zeros_like(w), np.zeros(2, "f"), strict=True)


def test_graph_keeps_its_own_copy(graph, run):
    data = np.float32([1, 2])
    values = [graph.constant(data), graph.variable(data), graph.placeholder("x") + data]
    data[:] = 0
    for result in run(graph, values, {"x": 0.0}):
        result += 1
    assert_array_equal(run(graph, values, {"x": 0.0}), [[1, 2]] * 3)


def test_constant_can_be_differentiated_against(graph, run):
    a, twin = graph.constant([2.0, 3.0]), graph.constant([2.0, 3.0])
    assert_array_equal(run(graph, pullback.grad(a * a * twin, [a, twin])), [[8, 18], [4, 9]])


@pytest.mark.parametrize(
    ("index", "source"),
    [
        (np.s_[...], 7),
        (np.s_[1], [1.5, 2.5, 3.5, 0.1]),
        (np.s_[::-1, 1:3], np.int8([1, 2])),
        (np.s_[:, -1], np.ones((3,), bool)),
        (np.s_[None, 1:1], 5),
        (np.s_[1:, np.array([3, 0])], [[1], [2]]),
    ],
)
def test_assignment_writes_through_a_view(index, source):
    ours, expected = np.zeros((2, 3, 4))
    pullback.Tensor(ours)[index] = source
    expected[index] = source
    assert_array_equal(ours, expected)


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[1:], x[:-1]),
        lambda x: (x[:-1], x[1:]),
        lambda x: (x, x[::-1]),
        lambda x: (x, x.T),
        lambda x: (x, x[:, 3]),
    ],
)
def test_assignment_may_overlap(views):
    ours, expected = (np.arange(2500.0).reshape(50, 50) for _ in range(2))
    pullback.assign(*views(ours))
    destination, source = views(expected)
    destination[...] = source.copy()
    assert_array_equal(ours, expected)


def test_assigned_strings_outlive_their_source():
    words = pullback.Tensor(np.array(["a", "b", "c"]))
    words[:2] = np.array(["x" * 40, "y"])
    words[1:] = words[:2]
    assert list(words.numpy()) == ["x" * 40, "x" * 40, "y"]


def test_updates_of_data():
    x = np.arange(4)
    pullback.assign_add(x, 10)
    pullback.assign_subtract(x, [0, 1, 2, 3])
    pullback.assign_scatter(x, [0, 0, 3], 2, combine="multiply")
    assert_array_equal(x, [40, 10, 10, 20])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda g: (np.zeros(2), np.ones(3)), r"cannot broadcast \[3\] to \[2\]"),
        (lambda g: (np.frombuffer(bytes(8)), 1), "read-only"),
        (lambda g: (pullback.broadcast_to(np.zeros(1), [2]), 1), "repeats its elements"),
        (lambda g: (np.array(["a"]), np.array(["b"])), "NumPy array of strings"),
        (lambda g: (np.zeros(2), g.placeholder("x")), "assign it to a variable"),
        (lambda g: (g.constant(1.0, "c"), 2.0), r'"c" \(f32\[\]\), which is not a variable'),
        (lambda g: (g.variable([1.0, 2.0]), [1, 2, 3]), r"cannot broadcast \[3\] with \[2\]"),
        (lambda g: (g.variable(1.0), np.array("a")), "cannot assign str"),
        (lambda g: (g.variable(1), 0.5), "0.5"),
    ],
)
def test_bad_assignment(graph, arguments, message):
    with pytest.raises(pullback.Error, match=message):
        pullback.assign(*arguments(graph))


def test_assignment_runs_only_when_fetched(graph, run):
    count = graph.variable([0, 10])
    step = pullback.assign_add(count, 1)
    assert_array_equal(run(graph, [count * 1]), [[0, 10]])
    assert_array_equal(run(graph, [step, count, step]), [[1, 11], [0, 10], [1, 11]])
    assert_array_equal(run(graph, [step]), [[2, 12]])
    assert_array_equal(pullback.get_value(count), [2, 12])


def test_writes_happen_in_the_order_that_they_were_added(graph, run):
    v = graph.variable([1.0, 1.0])
    writes = [
        pullback.assign(v, 3),
        pullback.assign_scatter(v, [1], 5, combine="multiply"),
        pullback.assign_subtract(v, 1),
    ]
    assert_array_equal(run(graph, writes[::-1]), [[2, 14], [3, 15], [3, 3]])
    assert_array_equal(v.numpy(), [2, 14])


def test_control_dependencies_order_reads(graph, run):
    v = graph.variable(1.0)
    before = v + 0
    with pullback.control_dependencies([pullback.assign(v, 5)]):
        between = v + 0
    with pullback.control_dependencies([between]):
        second = pullback.assign(v, 7)
    assert run(graph, [pullback.no_op(v, after=[second]), between, before]) == [7, 5, 1]


def test_no_op_joins_effects(graph, run):
    a, b = graph.variable(0), graph.variable(0)
    assert run(
        graph, [pullback.no_op(after=[pullback.assign_add(a, 1), pullback.assign_add(b, 2)])]
    ) == [None]
    assert (a.numpy(), b.numpy()) == (1, 2)


def test_no_op_passes_its_operand_and_gradient(graph, run):
    x, calls = graph.constant(3.0), graph.variable(0)
    y = pullback.no_op(x * x, after=[pullback.assign_add(calls, 1)])
    assert run(graph, [y, *pullback.grad(y, [x])]) == [9, 6]
    assert calls.numpy() == 1


def test_gradient_of_assign(graph, run):
    x = graph.placeholder("x", "float64", [3])
    v = graph.variable(np.ones((2, 3)))
    y = pullback.assign(v, x) ** 3
    assert_array_equal(run(graph, pullback.grad(y, [x, v]), {x: [1, 2, 3]})[0], [6, 24, 54])
    assert not run(graph, pullback.grad(y, [v]), {x: [1, 2, 3]})[0].any()
    pullback.check_gradients(pullback.assign_add(v, x) ** 3, [x], {x: [1, 2, 3]}, order=2)


def test_gradient_follows_a_value_through_a_variable(graph, run):
    x = graph.placeholder("x", "float64", [])
    v = graph.variable(np.float64(1))
    with pullback.control_dependencies([pullback.assign(v, x * x)]):
        y = v * x
    assert run(graph, [y, *pullback.grad(y, [x, v])], {x: 2}) == [8, 12, 0]


def test_sessions_see_a_new_value(graph):
    weight = graph.constant(np.eye(20, dtype=np.float32))
    y = graph.placeholder("x", "float32", [1, 20]) @ (weight + 1)
    session, feeds = pullback.Session(graph), {"x": np.ones((1, 20))}
    assert_array_equal(session.run(feeds, [y])[0], 21)
    pullback.set_value(weight, np.ones((20, 20)))
    assert_array_equal(session.run(feeds, [y])[0], 40)
    with pytest.raises(pullback.Error, match=r"cannot give this f32\[20,20\] the value f64\[2\]"):
        pullback.set_value(weight, np.ones(2))
    with pytest.raises(pullback.Error, match="not a variable or a constant"):
        pullback.get_value(y)
    with pytest.raises(pullback.Error, match="shapes may depend"):
        pullback.set_value(graph.constant([2, 3]), [3, 2])


def test_constants_become_variables(graph, run):
    graph.set_name(graph.constant([1.0, 2.0], "w") * 2, "y")
    thawed = pullback.with_variables(graph, [graph["w"]])
    run(thawed, [pullback.assign_add(thawed["w"], 1)])
    assert_array_equal(run(thawed, ["y"]), [[4, 6]])
    assert_array_equal(run(graph, ["y"]), [[2, 4]])


def test_variables_become_constants(graph, run):
    w = graph.variable(2.0, "w")
    graph.set_name(pullback.while_loop(lambda x: x < 10, lambda x: x * w, [1.0])[0], "y")
    run(graph, [graph.set_name(pullback.assign_add(w, 1), "step")])
    frozen = pullback.with_constants(graph, [w])
    run(graph, ["step"])
    assert (run(graph, ["y"]), run(frozen, ["y"])) == ([16], [27])
    with pytest.raises(pullback.Error, match='cannot assign to the constant "w"'):
        run(frozen, ["step"])
    assert graph.constant(w).numpy() == 4


def test_name_scopes_nest(graph):
    with pullback.name_scope("encoder"):
        with pullback.name_scope("first"):
            inner = graph.variable(1.0, "w")
        outer = graph.set_name(inner * 2, "w")
    assert [inner.name, outer.name, graph.constant(1, "w").name] == [
        "encoder/first/w",
        "encoder/w",
        "w",
    ]


def test_scopes_end_in_order():
    first, second = pullback.name_scope("a"), pullback.name_scope("b")
    with first, second, pytest.raises(pullback.Error, match="reverse order"):
        first.__exit__()


def test_unsupported_op_fails_only_when_needed(tmp_path, run):
    text = """<ir_version: 8, opset_import: ["" : 17, "custom" : 1]>
        g (float x) => (float y, float z) { y = Neg(x)  z = custom.Mystery(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    graph = pullback.load(tmp_path / "model.onnx")
    assert run(graph, ["y"], {"x": 1.0}) == [-1]
    with pytest.raises(pullback.Error, match="Mystery"):
        run(graph, ["z"], {"x": 1.0})
