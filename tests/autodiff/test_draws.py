"""Who shares a random draw: a value and its derivatives do, and the slices of a vmap do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pullback._core import _internal

import pullback

X = np.random.default_rng(0).uniform(1, 2, (6, 64))


@pytest.fixture(params=[True, False], ids=["optimised", "as_written"])
def session(request, graph):
    return pullback.Session(graph, threads=1, seed=1, optimize=request.param)


@pytest.fixture
def graph():
    return pullback.Graph()


@pytest.fixture
def x(graph):
    return graph.placeholder("x", "float64", [None, 64])


@pytest.fixture(params=[None, 7], ids=["unseeded", "seeded"])
def generator(request, graph):
    return pullback.random.Generator(graph=graph, seed=request.param)


def in_a_branch(generator, row):
    return pullback.cond(row[0] > 0, lambda: generator.dropout(row, 0.5), lambda: row)


def in_a_loop(generator, row):
    return pullback.scan(lambda y, _: (generator.dropout(y, 0.25), None), row, length=2)[0]


def in_an_inner_map(generator, row):
    return pullback.vmap(lambda part: generator.dropout(part, 0.5), row.reshape(2, 32)).ravel()


def with_its_own_shape(generator, row):
    length = (row[0] > 0).astype("int64") * 64
    return row * generator.bernoulli([length], 0.5).astype("float64")


def until_a_draw(generator, row):
    [count] = pullback.while_loop(lambda _: generator.uniform([]) > 0.001, lambda n: n + 1, [1])
    return row * count.astype("float64")


# Each multiplies its row by random factors.
NOISY = {
    "dropout": lambda generator, row: generator.dropout(row, 0.5),
    "normal": lambda generator, row: row * generator.normal([], dtype="float64"),
    "poisson": lambda generator, row: row * generator.poisson([64], 3.0, dtype="float64"),
    "a rate for each": lambda generator, row: row * generator.poisson([64], row * 0 + 3, "float64"),
    "permutation": lambda generator, row: row * generator.permutation(64).astype("float64"),
    "branch": in_a_branch,
    "loop": in_a_loop,
    "inner map": in_an_inner_map,
    "own shape": with_its_own_shape,
    "own length": until_a_draw,
}


@pytest.mark.parametrize("noisy", NOISY.values(), ids=NOISY)
def test_each_slice_draws_and_its_gradients_agree(session, generator, x, noisy):
    def with_slope(row):
        y = noisy(generator, row)
        return y, pullback.grad(y, [row])[0]

    y, inner = pullback.vmap(with_slope, x)
    y, *slopes = session.run({x: X}, [y, inner, *pullback.grad(y, [x])])
    assert len(np.unique((y / X).round(9), axis=0)) == len(X)
    assert_allclose(slopes, [y / X] * 2, rtol=1e-12)


def test_nested_maps_draw_for_each_pair(session, generator, x):
    def draws(row):
        return pullback.vmap(lambda _: generator.uniform([], dtype="float64"), row)

    [y] = session.run({x: X}, [pullback.vmap(draws, x)])
    assert np.unique(y).size == X.size and abs(y.mean() - 0.5) < 0.06


def test_slices_draw_in_one_step(graph, generator, x):
    y = pullback.vmap(lambda row: generator.dropout(row, 0.5), x)
    steps = _internal.planned_ops(pullback.Session(graph), {x: X}, [y])
    assert steps.count("random_uniform") == 1 and "list_write" not in steps


def test_slices_share_an_earlier_draw_and_a_computed_key(session, generator, x):
    earlier = generator.normal([64], dtype="float64")
    key = np.array([1, 2])

    def noise(row):
        return earlier + 0 * row, pullback.random.Generator.from_key(key + 0 * row.size).normal([3])

    shared, keyed, expected = session.run({x: X}, [*pullback.vmap(noise, x), earlier])
    assert_array_equal(shared, [expected] * 6)
    assert_array_equal(keyed, [pullback.random.Generator.from_key(key).normal([3])] * 6)


@pytest.mark.parametrize("noisy", NOISY.values(), ids=NOISY)
@pytest.mark.parametrize("copies", [1, 2], ids=["by rows", "by columns"])
def test_a_jacobian_sees_one_draw(session, generator, x, noisy, copies):
    row = x[0]
    y = noisy(generator, row)
    y, jacobian = session.run({x: X}, [y, pullback.jacobian(pullback.stack([y] * copies), row)])
    assert_allclose(jacobian, [np.diag(y / X[0])] * copies, rtol=1e-12)


def test_jacobians_under_a_map_see_their_slices_draw(session, generator, x):
    def with_hessian(row):
        y = generator.dropout(row, 0.5)
        return y, pullback.hessian(pullback.sum(y * y), row)

    y, hessians = session.run({x: X}, pullback.vmap(with_hessian, x))
    assert len(np.unique(y > 0, axis=0)) == len(X)
    assert_allclose(hessians, [np.diag(8.0 * (row > 0)) for row in y], rtol=1e-12)


def after_noise(generator, x, noisy):
    """The gradient needs the second draw, but not the first."""
    return generator.normal([], dtype="float64"), noisy(generator, x[0])


@pytest.mark.parametrize("noisy", NOISY.values(), ids=NOISY)
def test_a_draw_does_not_depend_on_what_else_is_fetched(session, generator, x, noisy):
    noise, y = after_noise(generator, x, noisy)
    [slope] = pullback.grad(y, [x])
    _, value = session.run({x: X}, [noise, y], seed=5)
    assert_allclose(session.run({x: X}, [slope], seed=5)[0][0], value / X[0], rtol=1e-12)
    assert (session.run({x: X}, [y], seed=6)[0] != value).any()


def test_each_step_of_nested_loops_draws(session, generator):
    def steps(count, body):
        return pullback.scan(lambda *_: (None, body()), None, length=count)[1]

    draws = steps(9, lambda: steps(9, lambda: generator.uniform([], dtype="float64")))
    assert np.unique([session.run({}, [draws]) for _ in range(3)]).size == 3 * 81


def test_gradients_are_checked_with_one_draw(generator, x):
    noise, y = after_noise(generator, x, NOISY["dropout"])
    pullback.check_gradients(noise + y, [x], {x: X}, order=2)


def test_a_solver_gets_one_function(graph, generator, x):
    noise, y = after_noise(generator, x, NOISY["dropout"])
    f = pullback.ValueAndGrad(graph, noise + y * y, [x], {x: X})
    value, slope = f(f.start)
    assert f(f.start)[0] == value
    assert_allclose(f.hessp(f.start, f.start), slope, rtol=1e-12)


def test_each_training_step_draws_anew(graph, generator):
    w = graph.variable(np.zeros(64, "f"), "w")
    graph.set_outputs([generator.dropout(graph.placeholder("x", "float32", [None, 64]) + w, 0.5)])
    trainer = pullback.Trainer(graph, "mse", pullback.optim.SGD(0.1))
    for _ in range(30):
        trainer.step({"x": np.ones((1, 64), "f")}, np.zeros((1, 64), "f"))
    assert w.numpy().all()


def test_an_exported_map_draws_for_each_slice(graph, generator, x, tmp_path):
    for name in ("dropout", "poisson", "loop"):
        y = pullback.vmap(lambda row, name=name: NOISY[name](generator, row), x)
        graph.export_onnx(tmp_path / f"{name}.onnx", {"y": y})
        y = pullback.load(tmp_path / f"{name}.onnx")(np.ones((6, 64)))
        assert len(np.unique(y, axis=0)) == 6
