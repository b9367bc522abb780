"""Updates that are summed over steps, slices and peers are those of the whole batch."""

import numpy as np
import pytest
from ranks import on_ranks
from tiny import assert_same_weights, blobs, mlp, weights_of

import pullback as pb
from pullback import Loss, Trainer, optim

CE = "cross_entropy"
X, Y = blobs(12)
RNG = np.random.default_rng(5)
VALUES = RNG.normal(size=(12, 3)).astype("f")
MASK = np.array([1, 1, 1, 1, 0, 0, 0, 0, 0, 2, 0, 0.5])
IGNORED = np.where(MASK == 0, -100, Y)
PARTS = [slice(4), slice(4, 8), slice(8, 12)]


def objectives(graph, losses):
    return [pb.Objective(loss, output=graph["y"], weight=1 + i) for i, loss in enumerate(losses)]


def cut(arrays, part):
    """A mask of ones is left out, so that only some of the parts have one."""
    return [None if a is None or (a[part] == 1).all() else a[part] for a in arrays]


CASES = {
    "mask": ([CE], [Y], [MASK]),
    "ignore_index": ([Loss(CE, ignore_index=-100)], [IGNORED], [None]),
    "class weights": ([Loss(CE, class_weights=[1, 9, 0.1])], [np.sort(Y)], [None]),
    "function": ([lambda y, t: (y - t) ** 4], [VALUES], [MASK]),
    "two masks": ([CE, "mse"], [Y, VALUES], [MASK, MASK[::-1]]),
    "one mask of two": ([CE, "mse"], [Y, VALUES], [None, MASK]),
}


@pytest.mark.parametrize("batch", ["n", 2, 3])
@pytest.mark.parametrize(("ranks", "steps"), [(1, 3), (3, 1), (2, 3)])
@pytest.mark.parametrize("name", CASES)
def test_uneven_parts_make_the_update_of_the_whole(name, ranks, steps, batch, tmp_path):
    losses, labels, masks = CASES[name]
    path = mlp(tmp_path / "m.onnx", batch=batch)

    def train(parts, **options):
        graph = pb.load(path)
        trainer = Trainer(graph, objectives(graph, losses), optim.SGD(0.1), threads=1, **options)
        for part in parts * 2:
            given = [[y[part] for y in labels], cut(masks, part)]
            trainer.step({"x": X[part]}, *(each if len(losses) > 1 else each[0] for each in given))
        return weights_of(graph)

    shares = np.arange(12).reshape(steps, ranks, -1)
    for got in on_ranks(
        lambda peers: train(list(shares[:, peers.rank]), accumulate=steps, peers=peers), ranks
    ):
        assert_same_weights(got, train([slice(12)]))


@pytest.mark.parametrize("ranks", [1, 2])
def test_sequences_count_by_their_tokens(ranks):
    """Batches of different lengths, beside one batch that is padded."""
    x, labels = RNG.normal(size=(2, 5, 4)), RNG.integers(3, size=(2, 5))
    labels[0, 2:] = -100
    batches = [({"x": x[:1, :2]}, labels[:1, :2]), ({"x": x[1:]}, labels[1:])]

    def model():
        graph = pb.Graph()
        weight = graph.variable(np.arange(12.0).reshape(4, 3) / 9, "w")
        graph.set_outputs([graph.placeholder("x", "float64", [None, None, 4]) @ weight])
        return graph

    def train(loss, steps, **options):
        graph = model()
        trainer = Trainer(graph, loss, optim.SGD(1), accumulate=len(steps), **options)
        return [trainer.step(*step) for step in steps], weights_of(graph)

    [loss], want = train(Loss(CE, ignore_index=-100), [({"x": x}, labels)])
    for _, got in on_ranks(lambda p: train(CE, batches[p.rank :: ranks], peers=p), ranks):
        assert_same_weights(got, want, 1e-12)
    assert pb.evaluate(model(), batches, CE)["loss"] == pytest.approx(loss)


POISONED = np.where(np.arange(4)[:, None] == 3, np.nan, X[:4]).astype("f")
FAILURES = {
    "NaN in the last slice": ({"x": POISONED}, Y[:4], "NaN"),
    "label": ({"x": X[:4]}, Y[:4] + 3, "out of range"),
    "feed": ({"z": X[:4]}, Y[:4], 'no value is named "z"'),
    "type": (None, object(), ""),
}


@pytest.mark.parametrize("batch", ["n", 2, 3])
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("name", FAILURES)
def test_a_failed_step_fails_everywhere_and_changes_nothing(name, ranks, batch, tmp_path):
    path, (*bad, message) = mlp(tmp_path / "m.onnx", batch=batch), FAILURES[name]

    def train(peers, fails):
        graph = pb.load(path)
        trainer = Trainer(graph, CE, optim.Adam(0.1), threads=1, accumulate=3, peers=peers)
        for part in PARTS * 2:
            if fails and peers.rank == ranks - 1:
                with pytest.raises((pb.Error, TypeError), match=message or None):
                    trainer.step(*bad)
            elif fails:
                with pytest.raises(pb.Error, match=f"rank 1 failed: .*{message}"):
                    trainer.step({"x": X[part]}, Y[part])
            trainer.step({"x": X[part]}, Y[part])
        assert trainer.updates == 2
        return weights_of(graph)

    want = on_ranks(lambda peers: train(peers, False), ranks)[0]
    for got in on_ranks(lambda peers: train(peers, True), ranks):
        assert_same_weights(got, want, 0)


def test_a_schedule_that_fails_keeps_the_earlier_steps(tmp_path):
    def train(rates):
        graph = pb.load(mlp(tmp_path / "m.onnx"))
        trainer = Trainer(graph, CE, optim.SGD(lambda _: rates.pop()), accumulate=2)
        trainer.step({"x": X[:4]}, Y[:4])
        if rates[-1] < 0:
            with pytest.raises(pb.Error, match="learning rate"):
                trainer.step({"x": X[4:]}, Y[4:])
        trainer.step({"x": X[4:]}, Y[4:])
        return weights_of(graph)

    assert_same_weights(train([0.1, -1]), train([0.1]), 0)


def refuse(_):
    raise ValueError("no more")


def batches(count, then=None):
    yield from [({"x": X}, Y)] * count
    if then:
        then(None)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"seed": 1}, "the model's weights"),
        ({"last": "Tanh"}, "the model's ops"),
        ({"parameters": ["fc1.bias"]}, "the parameters"),
        ({"loss": Loss(CE, label_smoothing=0.1)}, "the loss"),
        ({"optimizer": optim.SGD(0.1, momentum=0.5)}, "the optimizer"),
        ({"optimizer": optim.SGD(0.11)}, "the learning rate"),
        ({"clip_norm": 1}, "clipping"),
        ({"accumulate": 2}, "accumulation"),
        ({"order": 1}, "the seed"),
        ({"epochs": 2}, "the epochs"),
        ({"batch_size": 5}, "the batch size"),
        ({"data": ({"x": X[1:]}, Y[1:])}, "the number of examples"),
        ({"on_step": refuse}, "no more"),
        ({"on_epoch": refuse}, "no more"),
        ({"data": lambda: batches(1, refuse)}, "no more"),
        ({"data": lambda: batches(1)}, "out of step"),
    ],
)
def test_a_peer_that_differs_fails_the_fit_on_all(odd, message, tmp_path):
    def fit(peers):
        given = dict(odd) if peers.rank == 1 else {}
        shape = {key: given.pop(key) for key in ("seed", "last") if key in given}
        graph = pb.load(mlp(tmp_path / f"{peers.rank}.onnx", **shape))
        options = {"loss": CE, "optimizer": optim.SGD(0.1), "seed": given.pop("order", 0)}
        for key in [*options, "parameters", "clip_norm", "accumulate"]:
            if key in given:
                options[key] = given.pop(key)
        usual = batches(2) if callable(odd.get("data")) else ({"x": X}, Y)
        Trainer(graph, threads=1, peers=peers, **options).fit(given.pop("data", usual), **given)

    for error in on_ranks(fit, 3):
        assert message in str(error)


def through_float16(weight, cast):
    graph = pb.Graph()
    w, x = graph.variable(weight, "w"), graph.placeholder("x", "float32", [None, 2])
    graph.set_outputs([cast(x, w).astype("float32")])
    return graph


def product(x, w):
    return x.astype("float16") @ w.astype("float16")


def in_a_branch(x, w):
    return pb.cond(x[0, 0] < 99, lambda: product(x, w).astype("float32"), lambda: x @ w)


@pytest.mark.parametrize("size", [1e-9, 1e-4, 10, 1e7])
@pytest.mark.parametrize("place", ["model", "branch", "loss"])
def test_a_gradient_through_float16_neither_underflows_nor_overflows(place, size):
    x, weight = X[:, :2], np.zeros((2, 3), "f")
    cast = {"model": product, "branch": in_a_branch, "loss": lambda x, w: x @ w}[place]
    graph = through_float16(weight, cast)

    def loss(y, t):
        return (y.astype("float16").astype("float32") if place == "loss" else y) * t * size

    trainer = Trainer(graph, loss, optim.SGD(1 / size))
    with pytest.raises(pb.Error, match="NaN"):
        trainer.step({"x": x}, VALUES * np.nan)
    trainer.step({"x": x}, VALUES)
    want = -x.T @ VALUES / VALUES.size
    np.testing.assert_allclose(weights_of(graph)["w"], want, atol=0.03 * abs(want).max())


@pytest.mark.parametrize("batch", [None, 1])
def test_a_float16_weight_that_is_only_widened_has_a_float32_gradient(batch):
    graph = pb.Graph()
    w = graph.variable(np.zeros((2, 3), np.float16), "w")
    graph.set_outputs([graph.placeholder("x", "float32", [batch, 2]) @ w.astype("float32")])
    x = X[:, :2]
    Trainer(graph, lambda y, t: y * t * 1e12, optim.SGD(1e-12)).step({"x": x}, VALUES)
    np.testing.assert_allclose(weights_of(graph)["w"], -x.T @ VALUES / VALUES.size, rtol=1e-3)


def test_each_loss_keeps_its_own_gradient_through_float16():
    graph = pb.Graph()
    x = graph.placeholder("x", "float16", [None, 2])
    w = graph.variable(np.zeros((2, 1), np.float16), "w")
    objectives = [pb.Objective("mse", output=x @ w), pb.Objective("mse", output=-(x @ w) * 2)]
    trainer = pb.Trainer(graph, objectives, pb.optim.SGD(1.0), accumulate=2, threads=1)
    rows = np.array([[1, 2]], np.float16) / 16
    targets = [np.full((1, 1), value, np.float16) for value in (0.25, 0.5)]
    for _ in range(2):
        trainer.step({"x": rows}, targets)
    # At w = 0, the slope of (c x w - t)^2 is -2 c t x.
    expected = 2 * (1 * 0.25 - 2 * 0.5) * rows.T
    np.testing.assert_array_equal(pb.Session(graph).run({}, [w])[0], expected)
