"""Forward mode, Jacobians, Hessians, vmap, and gradients and ops of the user's own."""

import runpy

import numpy as np
import pytest
import tiny
from numpy.testing import assert_allclose, assert_array_equal
from paths import ROOT
from pullback._core import _internal

import pullback


def numbers(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape)


def run(graph, feeds, fetches):
    results, plain = (
        pullback.Session(graph, threads=1, optimize=flag).run(feeds, fetches)
        for flag in (True, False)
    )
    for result, reference in zip(results, plain, strict=True):
        assert_allclose(result, reference, rtol=1e-10, atol=1e-12, strict=True, equal_nan=False)
    return results


def differences(function, x, step=1e-4):
    """The Jacobian by central differences."""
    units = np.eye(x.size).reshape(-1, *x.shape) * step
    columns = np.stack(
        [np.asarray(function(x + u)) - np.asarray(function(x - u)) for u in units], -1
    )
    return columns.reshape(*columns.shape[:-1], *x.shape) / (2 * step)


def mlp(x):
    return pullback.softmax(pullback.tanh(x @ numbers(3, 5)) @ numbers(5, 2))


def widening(x):
    return pullback.layer_norm(pullback.gelu(x @ numbers(3, 7)))


def cnn(x):
    image = pullback.reshape(x[:, None] * numbers(8, 1), [-1, 2, 4, 3])
    features = pullback.tanh(pullback.conv(image, numbers(2, 2, 2, 2), before=[1, 1]))
    return pullback.max_pool(features, [4, 3])[..., 0, 0]


def recurrent(x):
    state = pullback.zeros([pullback.size_of(x, 0), 2], "float64")
    return pullback.lstm(x.T[..., None] * numbers(8), numbers(8, 2), state, state)[0][-1]


def loop(x):
    columns = pullback.TensorArray.unstack(x.T)

    def body(i, total, seen):
        total = pullback.cond(
            i % 2 > 0, lambda: total * columns.read(i % 3), lambda: pullback.sin(total + x[:, 1])
        )
        return i + 1, total, seen.write(i, total)

    first = [0, x[:, 0], pullback.TensorArray("float64", growing=True)]
    return pullback.while_loop(lambda i, *_: i < 4, body, first)[2].stack().T


MODELS = [mlp, widening, cnn, recurrent, loop]
X = numbers(2, 3)


@pytest.fixture
def graph():
    return pullback.Graph()


@pytest.fixture
def x(graph):
    return graph.placeholder("x", "float64", [None, 3])


@pytest.mark.parametrize("model", MODELS)
def test_jacobian_and_hessian(graph, x, model):
    y = model(x)
    fetches = [
        derive(y, x, batched=batched)
        for batched in (False, True)
        for derive in (pullback.jacobian, pullback.hessian)
    ]
    first, second, own_first, own_second = run(graph, {x: X}, fetches)
    function = lambda at: model(pullback.Tensor(at))  # noqa: E731
    assert_allclose(first, differences(function, X), atol=1e-6, strict=True)
    assert_allclose(
        second,
        differences(lambda at: differences(function, at), X),
        rtol=1e-5,
        atol=1e-5,
        strict=True,
    )
    assert_allclose(own_first, np.einsum("bibj->bij", first), atol=1e-12, strict=True)
    assert_allclose(own_second, np.einsum("bibjbk->bijk", second), atol=1e-12, strict=True)


@pytest.mark.parametrize("model", MODELS)
def test_products_with_vectors(graph, x, model):
    scale = graph.constant(np.float64(1.5))
    y = model(x * scale)
    tangent = numbers(2, 3, 1)[..., 0]
    pushed, *curved = run(
        graph,
        {x: X},
        [pullback.jvp(y, [x, scale], [tangent, 2]), *pullback.hvp(y * y, [x, scale], [tangent, 2])],
    )
    gradients = pullback.grad(y * y, [x, scale])
    above, below = (
        run(graph, {x: X + h * tangent, scale: 1.5 + 2 * h}, [y, *gradients]) for h in (1e-6, -1e-6)
    )
    for ours, high, low in zip([pushed, *curved], above, below, strict=True):
        assert_allclose(ours, (high - low) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("model", MODELS)
def test_derivatives_can_be_differentiated(x, model):
    y = model(x)
    pullback.check_gradients(pullback.jacobian(y, x), [x], {x: X}, probes=2)
    pullback.check_gradients(pullback.jvp(y, [x], [x * x]), [x], {x: X}, probes=2)


@pytest.mark.parametrize("model", MODELS)
def test_rows_are_one_batch(graph, model):
    def steps(batch):
        x = graph.placeholder(f"x{batch}", "float64", [batch, 3])
        session = pullback.Session(graph, threads=1)
        return _internal.planned_ops(
            session, {x: numbers(batch, 3)}, [pullback.jacobian(model(x), x)]
        )

    assert len(steps(2)) == len(steps(5))


def test_direction_counts_as_constant(graph, x):
    y = x**3
    pushed, curved = run(graph, {x: X}, [pullback.jvp(y, [x], [x]), *pullback.hvp(y, [x], [x])])
    assert_allclose([pushed, curved], [3 * X**3, 6 * X**2])


def test_jacobian_without_a_path_or_elements(graph, x):
    other = graph.constant(numbers(4))
    unrelated, empty = run(
        graph, {x: X}, [pullback.jacobian(other * 2, x), pullback.jacobian(x[:0], x)]
    )
    assert_array_equal(unrelated, np.zeros((4, 2, 3)), strict=True)
    assert empty.shape == (0, 3, 2, 3)
    with pytest.raises(pullback.Error, match="do not share a first axis"):
        pullback.jacobian(other, graph.constant(X), batched=True)


def test_jacobian_inside_a_loop(graph):
    def newton_step(i, z):
        residual = z * z * z - z[::-1] - np.array([5.0, 25.0])
        return i + 1, z - pullback.linalg.inv(pullback.jacobian(residual, z)) @ residual

    root = pullback.while_loop(
        lambda i, _: i < 8, newton_step, [0, graph.constant(np.full(2, 2.5))]
    )[1]
    assert_allclose(run(graph, {}, [root])[0], [2, 3], rtol=1e-12)


def test_vmap_gives_each_example_its_gradient(graph, x):
    weight = graph.constant(numbers(3))
    gradients = pullback.vmap(lambda row: pullback.grad(pullback.sin(row @ weight), [weight])[0], x)
    assert_allclose(run(graph, {x: X}, [gradients])[0], np.cos(X @ numbers(3))[:, None] * X)


def test_vmap_lets_rows_take_their_own_paths(graph):
    def doublings(n):
        return pullback.while_loop(lambda _, n: n < 20, lambda count, n: (count + 1, 2 * n), [0, n])

    starts = np.array([1, 7, 30])
    traced = pullback.vmap(doublings, graph.placeholder("n", "int64", [None]))
    for counts, ends in (pullback.vmap(doublings, starts), run(graph, {"n": starts}, traced)):
        assert_array_equal([counts, ends], [[5, 2, 0], [32, 28, 30]])


def test_vmap_refuses_what_it_cannot_do(graph, x):
    total = graph.variable(np.zeros(3))
    with pytest.raises(pullback.Error, match="cannot assign"):
        pullback.vmap(lambda row: pullback.assign_add(total, row), x)
    with pytest.raises(pullback.Error, match="one length"):
        run(graph, {x: X[:1]}, [pullback.vmap(pullback.add, x, X)])


def test_custom_gradient(graph, x):
    rounded = pullback.custom_gradient(pullback.round(x), [x], lambda cotangent, *_: cotangent)
    grown = pullback.custom_gradient(
        pullback.exp(x), [x], lambda cotangent, y, x: 2 * cotangent * y
    )
    (slope,) = pullback.grad(grown, [x])
    results = run(
        graph,
        {x: X},
        [rounded, *pullback.grad(rounded * x, [x]), slope, *pullback.grad(slope, [x])],
    )
    assert_allclose(results, [X.round(), X.round() + X, 2 * np.exp(X), 4 * np.exp(X)])
    assert_array_equal(run(graph, {x: X}, [rounded]), [X.round()])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda outside: lambda g, y, x: [g, g], "1 values were given 2 cotangents"),
        (lambda outside: lambda g, y, x: outside, "only its arguments"),
        (lambda outside: lambda g, y, x: pullback.grad(x * x, [x]), "cannot itself call grad"),
        (lambda outside: lambda g, y, x: np.ones(4), "cannot broadcast"),
    ],
)
def test_bad_gradient_rule(graph, x, rule, message):
    with pytest.raises(pullback.Error, match=message):
        run(graph, {x: X}, pullback.grad(pullback.custom_gradient(x, [x], rule(x)), [x]))


def test_custom_op(graph, x):
    def gradient(cotangents, results, x, scale):
        sine, cosine = sincos(x, scale)
        share = cotangents[0] * cosine - cotangents[1] * sine
        return share * scale, pullback.sum(share * x)

    sincos = pullback.CustomOp(
        "sincos",
        lambda x, scale: (np.sin(x * scale), np.cos(x * scale)),
        types=lambda x, _: [(x.dtype, pullback.shape_of(x))] * 2,
        gradient=gradient,
    )
    scale = graph.constant(np.float64(2))
    assert_allclose(sincos(X, scale.numpy()), [np.sin(2 * X), np.cos(2 * X)])
    assert_allclose(run(graph, {x: X}, sincos(x, scale)), [np.sin(2 * X), np.cos(2 * X)])
    y = pullback.scan(lambda state, row: (sincos(state + row, scale)[0], None), np.zeros(3), x)[0]
    pullback.check_gradients(pullback.jacobian(y, x), [x, scale], {x: X}, order=2, probes=2)


def test_errors_of_a_custom_op(graph, x):
    def refuse(x):
        raise ValueError("no good")

    with pytest.raises(ValueError, match="no good"):
        run(graph, {x: X}, [pullback.CustomOp("refuse", refuse)(x)])
    with pytest.raises(
        pullback.Error, match=r"flat must be f64\[2,3\], but its kernel gave f64\[6\]"
    ):
        run(graph, {x: X}, [pullback.CustomOp("flat", np.ravel)(x)])
    with pytest.raises(pullback.Error, match="cube_root has no gradient"):
        run(graph, {x: X}, pullback.grad(pullback.CustomOp("cube_root", np.cbrt)(x), [x]))


@pytest.mark.parametrize("batch", ["n", 1])
def test_command_line(tmp_path, batch):
    path = tiny.mlp(tmp_path / "model.onnx", (3, 4, 2), batch=batch)
    np.save(tmp_path / "x.npy", X)
    model = pullback.load(tiny.mlp(tmp_path / "twin.onnx", (3, 4, 2))).astype("float64")
    first = lambda at: np.einsum("bibj->bij", differences(model, at))  # noqa: E731
    for flag, expected in (
        ("--jacobian", first(X)),
        ("--hessian", np.einsum("bijbk->bijk", differences(first, X))),
    ):
        done = tiny.call(
            "grad",
            path,
            "-i",
            tmp_path / "x.npy",
            flag,
            "--per-example",
            "--check",
            "-o",
            tmp_path / "d.npy",
        )
        assert "agree with central differences" in done.stderr
        assert_allclose(np.load(tmp_path / "d.npy"), expected, atol=1e-5)
    assert "--per-example needs" in tiny.error_of("grad", path, "--per-example", status=2)


def test_physics_example_finds_the_solution():
    assert runpy.run_path(str(ROOT / "examples/physics/fit.py"))["fit"]() < 0.01


@pytest.mark.parametrize("model", MODELS)
def test_derivatives_can_be_exported(graph, x, model, tmp_path):
    fetches = {"jacobian": pullback.jacobian(model(x), x), "hessian": pullback.hessian(model(x), x)}
    graph.export_onnx(tmp_path / "derivatives.onnx", outputs=fetches)
    exported = pullback.load(tmp_path / "derivatives.onnx")(X)
    for ours, expected in zip(exported, run(graph, {x: X}, list(fetches.values())), strict=True):
        assert_allclose(ours, expected, atol=1e-10)
