"""Gradients that are taken inside the body of a loop or a map."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback

W, ROWS = 3.0, np.array([1.0, 2.0, 4.0])


@pytest.fixture(params=[True, False], ids=["optimised", "as_written"])
def run(request, graph):
    return lambda *fetches: pullback.Session(graph, optimize=request.param).run({}, fetches)


@pytest.fixture
def graph():
    return pullback.Graph()


@pytest.fixture
def w(graph):
    return graph.variable(np.float64(W), "w")


def as_state(body, value):
    return pullback.scan(lambda state, _: (state, body(state)), value, length=2)[1][1]


def as_changing_state(body, value):
    return pullback.scan(lambda state, _: (state * 2, body(state)), value, length=2)[1][0]


def as_loop_state(body, value):
    def step(i, state, _):
        return i + 1, state, body(state)

    return pullback.while_loop(lambda i, *_: i < 2, step, [0, value, np.zeros(3)])[2]


def as_slices(body, value):
    return pullback.scan(lambda _, row: (None, body(row)), None, value)[1]


def as_slices_in_a_branch(body, value):
    def guarded(row):
        result = body(row)
        return pullback.cond(result > 0, lambda: body(row), lambda: result)

    return as_slices(guarded, value)


def as_outer_slices(body, value):
    return as_slices(lambda row: as_state(lambda _: body(row), np.float64(0)), value)


WAYS = [
    as_state,
    as_changing_state,
    as_loop_state,
    as_slices,
    as_slices_in_a_branch,
    as_outer_slices,
    pullback.vmap,
]


@pytest.mark.parametrize("way", WAYS)
def test_arguments_are_held_fixed(run, w, way):
    def slope(argument):
        each = pullback.broadcast_to(w, argument.shape)
        by_w, by_each = pullback.grad(argument * each * each, [w, each])
        return by_each + (by_w - pullback.sum(by_each))

    slopes = way(slope, w * ROWS)
    # From outside, the arguments depend on `w` again.
    slopes, outer = run(slopes, *pullback.grad(slopes, [w]))
    assert_allclose(slopes, 2 * W * (W * ROWS))
    assert_allclose(outer, 4 * W * ROWS.sum())


@pytest.mark.parametrize("way", WAYS)
def test_an_argument_that_starts_as_an_array_can_be_a_wrt(run, w, way):
    slopes = way(lambda argument: pullback.grad(w * argument**2, [argument])[0], ROWS)
    assert_allclose(run(slopes)[0], 2 * W * ROWS)


@pytest.mark.parametrize("way", WAYS)
def test_other_data_is_no_wrt(w, way):
    data = pullback.array(ROWS)
    with pytest.raises(pullback.Error, match="not by data"):
        way(lambda argument: argument + pullback.grad(w * data, [data])[0][0], ROWS)


def test_a_condition_differentiates_by_its_state(run, w):
    def slope(x):
        return pullback.grad((x - w) ** 2, [x])[0]

    [x] = pullback.while_loop(
        lambda x: abs(slope(x)) > 1e-9, lambda x: x - slope(x) / 4, [np.float64(0)]
    )
    assert_allclose(run(x, *pullback.grad(x, [w])), [W, 1], rtol=1e-8)


def test_a_condition_holds_its_state_fixed(run, w):
    # The slope is x itself. Were x not held, its own dependence on `w` would double that.
    [x] = pullback.while_loop(lambda x: pullback.grad(x * w, [w])[0] < 4 * W, lambda x: x + w, [w])
    assert run(x) == [4 * W]
