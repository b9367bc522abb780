"""Random draws against their distributions. Seeds are fixed, so nothing here fails by chance."""

import math

import numpy as np
import pytest
from arrays import assert_close, assert_same, check_in_graph
from pullback.random import Generator

import pullback as pb

COUNT = 40_000
normal_share = np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2)


def steps(masses):
    return lambda x: np.cumsum(masses)[x.astype(int)]


def poisson_masses(rate):
    return [math.exp(k * math.log(rate) - rate - math.lgamma(k + 1)) for k in range(300)]


# The method, its parameters, and the share of the distribution up to x.
DISTRIBUTIONS = [
    ("uniform", (-1, 3), lambda x: (x + 1) / 4),
    ("uniform", (0, 1, "float64"), lambda x: x),
    ("normal", (2, 3), lambda x: normal_share((x - 2) / 3)),
    ("normal", (0, 1, "float64"), normal_share),
    (
        "truncated_normal",
        (1, 2),
        lambda x: (normal_share((x - 1) / 2) - normal_share(-2)) / (1 - 2 * normal_share(-2)),
    ),
    ("lognormal", (1, 0.5), lambda x: normal_share((np.log(x) - 1) / 0.5)),
    ("exponential", (3,), lambda x: 1 - np.exp(-x / 3)),
    ("gamma", (2, 3), lambda x: 1 - np.exp(-x / 3) * (1 + x / 3)),
    ("gamma", (0.5,), lambda x: 2 * normal_share(np.sqrt(2 * x)) - 1),
    ("gamma", (0.02, 1, "float64"), lambda x: pb.igamma(0.02, x).numpy()),
    ("gamma", (1e7, 1, "float64"), lambda x: normal_share((x - 1e7) / 1e7**0.5)),
    ("integers", (-3, 4), lambda x: (x + 4) / 7),
    ("integers", (-128, 128, "int8"), lambda x: (x + 129) / 256),
    ("integers", (-(2**63), 2**63 - 1), lambda x: x / 2**64 + 0.5),
    ("bernoulli", (0.3,), steps([0.7, 0.3])),
    (
        "binomial",
        (40, 0.3),
        steps([math.comb(40, k) * 0.3**k * 0.7 ** (40 - k) for k in range(41)]),
    ),
    ("poisson", (2.5,), steps(poisson_masses(2.5))),
    ("poisson", (100,), steps(poisson_masses(100))),
]


def assert_follows(draws, share):
    """Kolmogorov's test, at a level of about one in a thousand."""
    values, counts = np.unique(np.asarray(draws).astype(float), return_counts=True)
    assert abs(np.cumsum(counts) / counts.sum() - share(values)).max() < 2 / math.sqrt(counts.sum())


@pytest.mark.parametrize(("name", "parameters", "share"), DISTRIBUTIONS)
def test_distribution(name, parameters, share):
    draws = getattr(Generator(1), name)([COUNT], *parameters).numpy()
    assert_follows(draws, share)
    assert abs(np.corrcoef(draws[1:].astype(float), draws[:-1].astype(float))[0, 1]) < 0.02

    graph = pb.Graph()
    node = getattr(Generator(graph=graph), name)([COUNT], *parameters)
    one, two = (pb.Session(graph, seed=5, threads=threads).run({}, [node])[0] for threads in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert_follows(one, share)


def test_the_first_words_are_those_that_philox_publishes():
    low = Generator(0).integers([1], 0, 2**32, "uint64").item()
    assert low == 0x6627E8D5


def test_seeds():
    a, b = Generator(3), Generator(3)
    first = a.normal([5])
    assert_same(first, b.normal([5]))
    for other in a.normal([5]), Generator(4).normal([5]), Generator().normal([5]):
        assert (first != other).all()
    assert_same(Generator.from_key([1, 2]).normal([5]), Generator.from_key([1, 2]).normal([5]))


def test_nodes_draw_anew_and_are_not_merged():
    graph = pb.Graph()
    generator = Generator(7, graph=graph)
    nodes = [generator.uniform([4]), generator.uniform([4])]
    session = pb.Session(graph)
    runs = np.array([session.run({}, nodes), session.run({}, nodes)])
    assert len(np.unique(runs)) == runs.size
    assert_same(np.array(pb.Session(graph).run({}, nodes)), runs[0])


def test_choices():
    generator = Generator(2)
    weights = np.array([0.1, 0, 0.6, 0.3, 0])
    with np.errstate(divide="ignore"):
        classes = generator.categorical(np.log([weights, weights[::-1]]), COUNT).numpy()
    assert_follows(classes[0], steps(weights))
    assert_follows(classes[1], steps(weights[::-1]))
    assert set(classes[0]) == {0, 2, 3}
    assert_follows(generator.choice(np.arange(5), [COUNT], 3 * weights), steps(weights))
    assert_follows(generator.choice(np.arange(5), [COUNT]), steps([0.2] * 5))
    orders = np.array([generator.permutation(4).numpy() for _ in range(500)])
    assert (np.sort(orders) == np.arange(4)).all()
    assert len(np.unique(orders, axis=0)) == 24
    x = np.arange(20).reshape(4, 5)
    assert_same(np.sort(generator.shuffled(x, 1).numpy()), x)
    crops = [generator.crop(x, [3, 3]).numpy() for _ in range(100)]
    assert {crop[0, 0] for crop in crops} == {0, 1, 2, 5, 6, 7}
    assert all((crop - crop[0, 0] == x[:3, :3]).all() for crop in crops)


def test_dropout_and_its_gradient_share_a_mask():
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [None])
    y = Generator(graph=graph).dropout(x, 0.75)
    value, slope = pb.Session(graph, seed=0).run(
        {"x": np.ones(COUNT, "float32")}, [y, *pb.grad(y, [x])]
    )
    assert_same(value, slope)
    assert_follows(value / 4, steps([0.75, 0.25]))
    assert not Generator(0).dropout(np.ones(9), 1).any()
    kept = Generator(0).alpha_dropout(Generator(1).normal([COUNT]), 0.3)
    assert_close([kept.mean(), kept.var()], [0, 1], 0.02)


@pytest.mark.parametrize("name", ["uniform", "normal", "truncated_normal", "lognormal"])
def test_gradients_of_parameters(name):
    check_in_graph(
        lambda a, b: getattr(Generator.from_key([1, 2]), name)([3, 2], a, b, "float64"),
        np.array([0.5, 1]),
        np.array(2.0),
    )


def test_gamma_draws_have_the_slopes_of_their_moments():
    graph = pb.Graph()
    concentration = graph.placeholder("a", "float64", [2])
    draws = Generator(graph=graph).gamma([COUNT // 4, 2], concentration, dtype="float64")
    slopes = [pb.grad(moment.mean(0), [concentration])[0] for moment in (draws, draws * draws)]
    a = np.array([0.7, 6])
    assert_close(pb.Session(graph, seed=1).run({"a": a}, slopes), [np.ones(2), 2 * a + 1], 0.04)


def test_narrow_uniform_draws_stay_below_their_end():
    assert Generator(0).uniform([COUNT], 0, 1, "float16").max() < 1


@pytest.mark.parametrize("distribution", ["normal", "truncated_normal", "uniform"])
@pytest.mark.parametrize(
    ("shape", "inputs", "outputs"), [((400, 100), 400, 100), ((90, 50, 3, 3), 450, 810)]
)
def test_first_weights(shape, inputs, outputs, distribution):
    for make, options, variance in [
        (pb.init.xavier, {}, 2 / (inputs + outputs)),
        (pb.init.he, {}, 2 / inputs),
        (pb.init.variance_scaling, {"scale": 3, "fan": "out"}, 3 / outputs),
    ]:
        weights = make(Generator(0), shape, distribution=distribution, **options)
        assert weights.shape == shape
        assert_close([weights.mean() / variance**0.5, weights.var() / variance], [0, 1], 0.015)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3)])
def test_orthogonal_weights(shape):
    matrix = pb.init.orthogonal(Generator(0), shape, gain=2).numpy().reshape(shape[0], -1)
    assert_close(np.linalg.svdvals(matrix), np.full(min(matrix.shape), 2), 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.integers([2], 3, 3), "low < high"),
        (lambda g: g.integers([2], 0, 257, "uint8"), "range of uint8"),
        (lambda g: g.normal([2], dtype="int32"), "gives floats"),
        (lambda g: g.normal([2], np.zeros((3, 2))), "broadcast"),
        (lambda g: g.uniform([-2]), "length -2"),
        (lambda g: g.poisson([2], np.nan), "Poisson rate"),
        (lambda g: g.binomial([2], 3, 1.5), "no binomial"),
        (lambda g: g.dropout(np.ones(2), 1.5), "from 0 to 1"),
        (lambda g: g.categorical(np.full(3, -np.inf)), "finite"),
        (lambda g: g.crop(np.ones(3), [4]), "must fit"),
        (lambda g: g.dropout(pb.Graph().placeholder("x", "float32", [2]), 0.5), "from the graph"),
    ],
)
def test_errors(call, message):
    with pytest.raises(pb.Error, match=message):
        call(Generator(0))
