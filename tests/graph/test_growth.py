"""Nodes that the library adds to a graph last only while something uses them."""

import gc

import numpy as np
import pytest
from limiting import limited
from tiny import blobs, mlp

import pullback as pb
from pullback import optim

X, Y = blobs(8)
DATA = ({"x": X}, Y)


def penalised(graph):
    """A new function each time, with a loop and with a term that reads only the graph."""

    def loss(y, _):
        [total] = pb.while_loop(lambda t: t < 1, lambda t: t * 2 + 1, [pb.mean(y * y)])
        return total + pb.sum(graph["fc0.weight"] ** 2)

    return loss


def trainer(graph, rate=0.01, loss="cross_entropy"):
    return pb.Trainer(graph, loss, optim.SGD(rate), threads=1)


CALLS = {
    "evaluate": lambda g: pb.evaluate(g, DATA, "cross_entropy", threads=1),
    "evaluate by a function": lambda g: pb.evaluate(g, DATA, penalised(g), threads=1),
    "Trainer": lambda g: trainer(g).step(*DATA),
    "Trainer with a function": lambda g: trainer(g, loss=penalised(g)).step(*DATA),
    "find_rate": lambda g: pb.find_rate(lambda rate: trainer(g, rate), DATA),
    "grad": lambda g: pb.grad(g["y"], g.parameters),
}


@pytest.mark.parametrize("batch", ["n", 2])
@pytest.mark.parametrize("name", CALLS)
def test_repeated_calls_stay_within_a_limit_on_nodes(name, batch, tmp_path):
    graph = pb.load(mlp(tmp_path / "m.onnx", batch=batch))
    room = 600
    with limited(nodes=room):
        for _ in range({"find_rate": 8, "grad": room}.get(name, 60)):
            CALLS[name](graph)
        for _ in range(room - 100):
            pb.tanh(graph["y"])


def square():
    graph = pb.Graph()
    x = graph.placeholder("x", "float64", [])
    return graph, x, x * x


KEEPERS = {
    "a tensor": lambda graph, slope: slope,
    "a name": lambda graph, slope: graph.set_name(slope, "slope").name,
    "an output": lambda graph, slope: graph.set_outputs([slope]),
    "an op": lambda graph, slope: slope + 0,
    "an arm": lambda graph, slope: pb.cond(graph["x"] > 0, lambda: slope, lambda: graph["x"]),
    "a gradient": lambda graph, slope: pb.grad(slope, [graph["x"]], cotangent=graph["x"])[0],
}


@pytest.mark.parametrize("name", KEEPERS)
def test_a_gradient_lasts_while_anything_uses_it(name):
    graph, x, y = square()
    kept = KEEPERS[name](graph, pb.grad(y, [x])[0])
    gc.collect()
    for scale in range(9):  # These would take its memory.
        pb.grad(y, [x], cotangent=scale)
    fetches = None if kept is None else kept if isinstance(kept, list) else [kept]
    assert pb.Session(graph).run({"x": 3.0}, fetches) == [6]
    if name in ("a name", "an output"):
        assert pb.Session(graph.clone()).run({"x": 3.0}, fetches) == [6]


def test_a_plan_is_not_mistaken_for_that_of_a_freed_gradient():
    graph, x, y = square()
    session = pb.Session(graph)
    got = [session.run({x: 3.0}, pb.grad(y, [x], cotangent=scale))[0] for scale in range(20)]
    np.testing.assert_array_equal(got, 6 * np.arange(20))


def test_a_value_from_a_loss_outlives_its_trainer(tmp_path):
    graph, seen = pb.load(mlp(tmp_path / "m.onnx")), []
    trainer(graph, loss=lambda y, _: seen.append(y * 2) or seen[0]).step({"x": X})
    gc.collect()
    trainer(graph).step(*DATA)
    y, twice = pb.Session(graph).run({"x": X}, ["y", seen[0]])
    np.testing.assert_array_equal(twice, 2 * y)


def test_each_draw_in_a_loss_has_its_own_numbers(tmp_path):
    graph = pb.load(mlp(tmp_path / "m.onnx"))

    def loss(y, _):
        first, second = (pb.random.Generator(graph=graph).normal([4000]) for _ in range(2))
        return pb.mean((first - second) ** 2) + 0 * pb.sum(y)

    assert trainer(graph, loss=loss).step({"x": X}) == pytest.approx(2, rel=0.15)


def test_a_clone_draws_alike_though_it_drops_unused_nodes():
    graph = pb.Graph()
    graph.set_outputs([[pb.random.Generator(graph=graph).normal([3]) for _ in range(2)][1]])
    original, cloned = (pb.Session(g, seed=1).run() for g in (graph, graph.clone()))
    np.testing.assert_array_equal(original, cloned)
