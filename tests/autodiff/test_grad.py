"""What `grad` means. The rules of single ops are checked in tests/ops."""

import numpy as np
import pytest

import pullback as pb


@pytest.fixture(params=[True, False], ids=["optimized", "plain"])
def run(request):
    def run(graph, fetches, **feeds):
        results = pb.Session(graph, optimize=request.param, seed=1).run(feeds, fetches)
        return [result.tolist() for result in results]

    return run


def scalar_graph():
    graph = pb.Graph()
    return graph, graph.placeholder("x", "float64", [])


def test_any_order(run):
    graph, x = scalar_graph()
    derivatives = [x**5]
    for _ in range(6):
        derivatives += pb.grad(derivatives[-1], [x])
    assert run(graph, derivatives, x=2.0) == [32, 80, 160, 240, 240, 120, 0]


def test_equal_constants_stay_two_parameters(run):
    graph, x = scalar_graph()
    a, b = graph.constant(np.float64(1)), graph.constant(np.float64(1))
    assert run(graph, pb.grad(a * x + b * x * x, [a, b]), x=3.0) == [3, 9]


def test_a_wrt_may_lie_between_another_and_the_output(run):
    graph, x = scalar_graph()
    inner = x * 3
    assert run(graph, pb.grad(inner * inner + x * 3, [x, inner]), x=1.0) == [21, 6]


def test_no_path_gives_zeros_of_the_fed_shape(run):
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [None])
    cut = [pb.floor(x), pb.stop_gradient(x), pb.astype(pb.argmax(x, 0), "float32")]
    assert run(graph, [pb.grad(y, [x])[0] for y in cut], x=np.ones(2)) == [[0, 0]] * 3


def test_a_fed_value_cuts_the_path(run):
    graph, x = scalar_graph()
    inner = graph.set_name(x * 3, "inner")
    assert run(graph, pb.grad(inner * inner + x, [x, inner]), x=1.0, inner=5.0) == [1, 10]


def test_unused_loop_state_brings_no_nan(run):
    graph, x = scalar_graph()
    state = pb.while_loop(
        lambda count, *_: count < 3,
        lambda count, y, _: (count + 1, y * x, pb.sqrt(y - y)),
        [0, x, x],
    )
    assert run(graph, pb.grad(state[1], [x]), x=2.0) == [32]


def test_a_gradient_inside_a_loop_is_differentiable(run):
    graph, x = scalar_graph()
    rate = x / 4

    def descend(count, y):
        return count + 1, y - rate * pb.grad(y * y, [y])[0]

    _, y = pb.while_loop(lambda count, _: count < 3, descend, [0, graph.constant(np.float64(8))])
    assert run(graph, [y, *pb.grad(y, [x])], x=1.0) == [1, -3]


def test_a_gradient_in_an_arm_reaches_values_outside_it(run):
    graph, x = scalar_graph()
    cube = x * x * x
    y = pb.cond(x > 0, lambda: pb.grad(cube * x, [x])[0], lambda: x)
    assert run(graph, [y, *pb.grad(y, [x])], x=2.0) == [32, 48]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, n: pb.grad(n, [x]), '"n", which is i64.*array of floats'),
        (lambda x, n: pb.grad(x, [n]), '"n", which is i64.*must hold floats'),
        (lambda x, n: pb.grad(x, [scalar_graph()[1]]), "different graphs"),
        (lambda x, n: pb.grad(x, [x], cotangent=np.ones(3)), "cannot broadcast"),
    ],
)
def test_errors(build, message):
    graph, x = scalar_graph()
    with pytest.raises(pb.Error, match=message):
        build(x, graph.placeholder("n", "int64", []))


def test_the_checker_finds_a_wrong_derivative_of_either_order():
    _, x = scalar_graph()
    with pytest.raises(pb.Error, match='order 1 by "x"'):
        pb.check_gradients(x * pb.stop_gradient(x), [x], {"x": 1.5})
    # Its value and slope are those of x * x, but its slope is a constant to `grad`.
    frozen = pb.stop_gradient(x)
    tangent = frozen * frozen + 2 * frozen * (x - frozen)
    pb.check_gradients(tangent, [x], {"x": 1.5})
    with pytest.raises(pb.Error, match='order 2 by "x"'):
        pb.check_gradients(tangent, [x], {"x": 1.5}, order=2)
