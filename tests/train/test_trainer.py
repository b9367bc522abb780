"""Losses, and what a training step does and leaves alone."""

import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from paths import EXPORTED
from tiny import assert_same_weights, blobs, mlp, save_model, weights_of

import pullback
from pullback import Loss, Trainer, optim

X, Y = blobs(7)
Z = np.random.default_rng(2).normal(size=(7, 3))
T = np.random.default_rng(3).uniform(0.1, 1, size=(7, 3))
SOFT = T / T.sum(1, keepdims=True)
BITS = (T > 0.5).astype(int)
WEIGHTS = np.array([1, 2, 0.5])
MASK = np.array([1, 0, 2, 1, 0, 1, 1.0])


def log_softmax(z):
    return z - np.log(np.exp(z).sum(-1, keepdims=True))


def picked(z):
    return -log_softmax(z)[np.arange(7), Y]


def softplus(z):
    return np.log1p(np.exp(z))


def norm(z):
    return np.linalg.norm(z, axis=1)


def pairs(e):
    return np.mean([(e[:, i] - e[:, j]) ** 2 for i in range(3) for j in range(i)])


def huber(e):
    return np.where(abs(e) < 0.5, e * e / 2, 0.5 * (abs(e) - 0.25)).mean()


def smoothed(z):
    spread = -(log_softmax(z) * WEIGHTS).mean(1)
    return (0.8 * picked(z) * WEIGHTS[Y] + 0.2 * spread).sum() / WEIGHTS[Y].sum()


def weighted_bits(z):
    return (BITS * 3 * softplus(-z) + (1 - BITS) * 2 * softplus(z)).mean()


def ranking(z):
    rows = [
        np.exp(row[bits == 0][:, None] - row[bits == 1]) for row, bits in zip(z, BITS, strict=True)
    ]
    return np.mean([row.mean() if row.size else 0 for row in rows])


def one_gaussian(z):
    return (
        ((T[:, 0] - z[:, 2]) / np.exp(z[:, 1])) ** 2 / 2 + z[:, 1] + np.log(2 * np.pi) / 2
    ).mean()


CE, BCE = "cross_entropy", "binary_cross_entropy"
LOSSES = {
    "indices": (CE, [Y], lambda z: picked(z).mean()),
    "column": (CE, [Y.astype("u1")[:, None]], lambda z: picked(z).mean()),
    "soft": (CE, [SOFT], lambda z: -(SOFT * log_softmax(z)).sum(1).mean()),
    "masked": (CE, [Y, MASK], lambda z: np.average(picked(z), weights=MASK)),
    "ignored": (Loss(CE, ignore_index=1), [Y], lambda z: picked(z)[Y != 1].mean()),
    "smoothed": (Loss(CE, class_weights=list(WEIGHTS), label_smoothing=0.2), [Y], smoothed),
    "binary": (BCE, [T], lambda z: (softplus(z) - z * T).mean()),
    "binary weighted": (Loss(BCE, class_weights=[2, 3]), [BITS], weighted_bits),
    "mse": ("mse", [T], lambda z: ((z - T) ** 2).mean()),
    "mse masked": ("mse", [T, MASK], lambda z: np.average(((z - T) ** 2).mean(1), weights=MASK)),
    "mae": ("mae", [T], lambda z: abs(z - T).mean()),
    "huber": (Loss("huber", delta=0.5), [T], lambda z: huber(z - T)),
    "msle": ("msle", [T], lambda z: ((np.log1p(z.clip(1e-7)) - np.log1p(T)) ** 2).mean()),
    "mape": ("mape", [T], lambda z: 100 * (abs(z - T) / T).mean()),
    "poisson": ("poisson", [T], lambda z: (z - T * np.log(z + 1e-8)).mean()),
    "log_poisson": ("log_poisson", [T], lambda z: (np.exp(z) - T * z).mean()),
    "kl": ("kl_divergence", [SOFT], lambda z: (SOFT * (np.log(SOFT) - log_softmax(z))).sum() / 7),
    "hinge": ("hinge", [BITS], lambda z: (1 - (2 * BITS - 1) * z).clip(0).mean()),
    "hinge2": ("squared_hinge", [BITS], lambda z: ((1 - (2 * BITS - 1) * z).clip(0) ** 2).mean()),
    "cosine": ("cosine", [T], lambda z: 1 - ((z * T).sum(1) / norm(z) / norm(T)).mean()),
    "pairwise": ("pairwise_mse", [T], lambda z: pairs(z - T)),
    "wasserstein": ("wasserstein", [T], lambda z: (z * T).mean()),
    "multi_label": ("multi_label", [BITS], ranking),
    "mixture": ("mixture_density", [T[:, 0]], one_gaussian),
    "function": (lambda y, t: (y - t) ** 4, [T], lambda z: ((z - T) ** 4).mean()),
}


def free_scores(z, finish=lambda x: x):
    graph = pullback.Graph()
    graph.set_outputs([finish(graph.variable(z, "z"))])
    return graph


@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_their_gradients(name):
    loss, labels, reference = LOSSES[name]
    z = abs(Z) if name == "poisson" else Z
    graph = free_scores(z)
    assert Trainer(graph, loss, optim.SGD(1)).step({}, *labels) == pytest.approx(reference(z))
    nudges = 1e-6 * np.eye(z.size).reshape(-1, *z.shape)
    slopes = [(reference(z + nudge) - reference(z - nudge)) / 2e-6 for nudge in nudges]
    np.testing.assert_allclose((z - weights_of(graph)["z"]).ravel(), slopes, rtol=1e-5, atol=1e-7)


def test_a_mixture_of_several_gaussians():
    z, points = np.random.default_rng(0).normal(size=(7, 10)), T
    shares, deviations, means = np.exp(log_softmax(z[:, :2])), np.exp(z[:, 2:4, None]), z[:, 4:]
    standard = (points[:, None] - means.reshape(7, 2, 3)) / deviations
    densities = (np.exp(-(standard**2) / 2) / deviations / np.sqrt(2 * np.pi)).prod(2)
    trainer = Trainer(free_scores(z), "mixture_density", optim.SGD())
    assert trainer.step({}, points) == pytest.approx(-np.log((shares * densities).sum(1)).mean())
    with pytest.raises(pullback.Error, match="outputs for each Gaussian"):
        trainer.step({}, points[:, :2])


@pytest.mark.parametrize(("blank", "finish"), [(0, lambda z: z), (2, pullback.softmax)])
def test_ctc_adds_up_every_alignment(blank, finish):
    z, other = np.random.default_rng(0).normal(size=(2, 4, 3)), 2 - blank
    words = [[1, 1], [other]]
    want = []
    for scores, word in zip(log_softmax(z), words, strict=True):
        paths = [
            path
            for path in itertools.product(range(3), repeat=4)
            if [symbol for symbol, _ in itertools.groupby(path) if symbol != blank] == word
        ]
        want.append(-np.log(sum(np.exp(scores[range(4), p].sum()) for p in paths)) / len(word))
    graph = free_scores(z, finish)
    trainer = Trainer(graph, Loss("ctc", ignore_index=blank), optim.Adam(0.2))
    labels = np.array([[1, 1, blank], [other, blank, blank]])
    losses = [trainer.step({}, labels) for _ in range(40)]
    assert losses[0] == pytest.approx(np.mean(want))
    assert losses[-1] < 0.05
    with pytest.raises(pullback.Error, match="needs more steps"):
        trainer.step({}, np.ones((2, 3), int))


def test_peers_learn_what_one_trainer_does(tmp_path):
    path, barrier, parts, results = mlp(tmp_path / "m.onnx"), threading.Barrier(2), {}, {}

    def run(rank):
        def add_up(array):
            parts[rank] = array
            barrier.wait(60)
            total = parts[0] + parts[1]
            barrier.wait(60)
            return total

        graph = pullback.load(path)
        peers = pullback.Peers(rank, 2, add_up)
        trainer = Trainer(graph, CE, optim.SGD(0.1, momentum=0.5), threads=1, peers=peers)
        trainer.fit(({"x": X}, Y), epochs=3)
        results[rank] = weights_of(graph)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(2)))
    for weights in results.values():
        assert_same_weights(weights, trained(path)[1])


def test_classes_may_lie_along_the_second_axis():
    planes = Z.T[None, :, :, None].repeat(2, 3)
    labels = Y[None, :, None].repeat(2, 2)
    loss = Trainer(free_scores(planes), CE, optim.SGD()).step({}, labels)
    assert loss == pytest.approx(picked(Z).mean())


def test_probabilities_can_be_declared():
    graph = free_scores(
        Z, lambda z: pullback.exp(z) / pullback.sum(pullback.exp(z), 1, keepdims=True)
    )
    loss = Trainer(graph, CE, optim.SGD(), from_logits=False).step({}, Y)
    assert loss == pytest.approx(picked(Z).mean())


def trained(path, loss=CE, labels=Y, dtype=None, **options):
    graph = pullback.load(path).astype(dtype) if dtype else pullback.load(path)
    trainer = Trainer(graph, loss, optim.SGD(0.1, momentum=0.5), threads=1, **options)
    return [trainer.step({"x": X}, labels) for _ in range(3)], weights_of(graph)


@pytest.mark.parametrize(
    ("last", "loss", "labels"),
    [("Softmax", CE, Y), ("LogSoftmax", CE, Y), ("ArgMax", CE, Y), ("Sigmoid", BCE, BITS)],
)
def test_the_loss_takes_the_logits_behind_the_last_op(last, loss, labels, tmp_path):
    losses, weights = trained(mlp(tmp_path / "a.onnx", last=last), loss, labels)
    want_losses, want = trained(mlp(tmp_path / "b.onnx"), loss, labels)
    assert losses == want_losses
    assert_same_weights(weights, want, 0)


@pytest.mark.parametrize("batch", [1, 3, 16])
@pytest.mark.parametrize("name", ["indices", "smoothed", "mse", "function"])
def test_a_fixed_batch_trains_like_its_dynamic_twin(batch, name, tmp_path):
    loss, [labels], _ = LOSSES[name]
    losses, weights = trained(mlp(tmp_path / "a.onnx", batch=batch), loss, labels)
    want_losses, want = trained(mlp(tmp_path / "b.onnx"), loss, labels)
    np.testing.assert_allclose(losses, want_losses, rtol=1e-5)
    assert_same_weights(weights, want)


@pytest.mark.parametrize("path", sorted(EXPORTED.glob("*batch1.onnx")), ids=lambda path: path.stem)
def test_exports_with_a_batch_of_one_take_any_batch(path):
    recording = np.load(EXPORTED / (path.name.split(".")[0] + ".npz"))
    graph = pullback.load(path)
    feeds = {x.name: recording[f"input/{x.name}"].astype(x.dtype) for x in graph.inputs}
    trainer = Trainer(graph, "mse", optim.Adam(1e-4), threads=1)
    first, second = (trainer.step(feeds, recording["cotangent"]) for _ in range(2))
    assert first == pytest.approx(
        ((recording["output"] - recording["cotangent"]) ** 2).mean(), 1e-4
    )
    assert second < first


@pytest.mark.parametrize("batch", ["n", 1])
def test_accumulated_steps_make_one_update(batch, tmp_path):
    path = mlp(tmp_path / "m.onnx", batch=batch)
    graph = pullback.load(path)
    trainer = Trainer(graph, CE, optim.SGD(0.1, momentum=0.5), accumulate=2)
    for part in [slice(2), slice(2, 7)] * 3:
        trainer.step({"x": X[part]}, Y[part])
    assert trainer.updates == 3
    assert_same_weights(weights_of(graph), trained(path)[1])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_add_up_steps_that_are_below_their_precision(dtype):
    graph = free_scores(np.ones(3, "f")).astype(dtype)
    trainer = Trainer(graph, lambda y, _: pullback.sum(y) * 100, optim.SGD(1e-6))
    for _ in range(625):
        trainer.step({})
    np.testing.assert_array_equal(weights_of(graph)["z"].astype("f"), 1 - 1 / 16)


def test_parameters_and_groups(tmp_path):
    graph = pullback.load(mlp(tmp_path / "m.onnx"))
    before, whole = weights_of(graph), graph.clone()
    groups = [(["fc1.bias"], optim.SGD(0.3))]
    Trainer(graph, CE, optim.SGD(0.1), parameters=["fc0.weight"], groups=groups).step({"x": X}, Y)
    Trainer(whole, CE, optim.SGD(0.1)).step({"x": X}, Y)
    shares = {"fc0.weight": 1, "fc0.bias": 0, "fc1.weight": 0, "fc1.bias": 3}
    moved = weights_of(whole)
    want = {name: before[name] + shares[name] * (moved[name] - before[name]) for name in before}
    assert_same_weights(weights_of(graph), want)


def test_several_outputs():
    graph = pullback.Graph()
    a, b = graph.variable(Z, "a"), graph.variable(Z, "b")
    objectives = [pullback.Objective(CE, output=a), pullback.Objective("mse", output=b, weight=2)]
    want = picked(Z).mean() + 2 * ((Z - T) ** 2).mean()
    assert Trainer(graph, objectives, optim.SGD(0)).step({}, [Y, T]) == pytest.approx(want)
    loss = Trainer(graph, {"a": CE, "b": "mse"}, optim.SGD(0)).step({}, {"b": T, "a": Y})
    assert loss == pytest.approx(want - ((Z - T) ** 2).mean())


def test_others_keep_their_weights_and_sessions_see_the_new_ones(tmp_path):
    path = mlp(tmp_path / "m.onnx")
    original = path.read_bytes()
    graph = pullback.load(path)
    session = pullback.Session(graph)
    trainer = Trainer(graph, CE, optim.Adam(0.1))
    trainer.step({"x": X}, Y)
    clone, fetched = graph.clone(), weights_of(graph)
    [before] = session.run({"x": X})
    trainer.step({"x": X}, Y)
    assert path.read_bytes() == original
    assert_same_weights(weights_of(clone), fetched, 0)
    graph.save(path)
    [want] = onnxruntime.InferenceSession(path).run(None, {"x": X})
    np.testing.assert_allclose(session.run({"x": X})[0], want, atol=1e-5)
    assert abs(want - before).max() > 0.1


def test_a_repeated_step_copies_no_weight():
    graph = pullback.load(EXPORTED / "torch_resnet.dynamo20.onnx")
    recording = np.load(EXPORTED / "torch_resnet.npz")
    feeds = {x.name: recording[f"input/{x.name}"].astype("f") for x in graph.inputs}
    trainer = Trainer(graph, "mse", optim.Adam(), threads=1)
    counts = []
    for _ in range(4):
        trainer.step(feeds, recording["cotangent"].astype("f"))
        counts.append(pullback._core._internal.counters()["heap_allocations"])
    assert counts[3] == counts[2]


@pytest.mark.parametrize(
    ("feed", "labels", "message"),
    [
        (X * np.nan, Y, "the loss is NaN in update 2"),
        (X, Y + 1, 'the label 3 is out of range: the output "y" has 3 classes'),
        (X, Y - 1, "the label -1 is out of range"),
        (X, Y[:5], 'the loss of "y" and its labels'),
        (X, Y.astype("f"), "give integers for classes"),
        (X, T[:, :2], r'the labels are f64\[7,2\], but the output "y" is f32\[\?,3\]'),
        (X, None, "needs labels"),
        (X[:0], Y[:0], "the batch is empty"),
        (X[:, :3], Y, '"x"'),
    ],
)
def test_a_step_that_fails_changes_nothing(feed, labels, message, tmp_path):
    path = mlp(tmp_path / "m.onnx")
    graph = pullback.load(path)
    trainer = Trainer(graph, CE, optim.SGD(0.1, momentum=0.5), threads=1)
    trainer.step({"x": X}, Y)
    with pytest.raises(pullback.Error, match=message):
        trainer.step({"x": feed}, labels)
    trainer.step({"x": X}, Y)
    trainer.step({"x": X}, Y)
    assert_same_weights(weights_of(graph), trained(path)[1], 0)


def test_a_gradient_that_is_not_finite_is_named():
    graph = free_scores(np.zeros(3), pullback.sqrt)
    with pytest.raises(pullback.Error, match='the gradient of "z" is NaN or infinite'):
        Trainer(graph, "mse", optim.SGD()).step({}, np.ones(3))
    assert not weights_of(graph)["z"].any()


def test_the_op_that_cuts_the_gradient_is_named(tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "a"], ["h"]),
        helper.make_node("Floor", ["h"], ["whole"], "down"),
        helper.make_node("MatMul", ["whole", "b"], ["y"]),
    ]
    weights = {"a": np.eye(4, dtype="f"), "b": np.ones((4, 3), "f")}
    path = save_model(tmp_path / "m.onnx", nodes, {"x": ["n", 4]}, {"y": ["n", 3]}, weights)
    message = r'no gradient reaches "a": it is cut by .* "down" \(Floor\)'
    with pytest.raises(pullback.Error, match=message):
        Trainer(pullback.load(path), CE, optim.SGD(), parameters=["a"])
    with pytest.warns(UserWarning, match=message):
        assert [p.name for p in Trainer(pullback.load(path), CE, optim.SGD()).parameters] == ["b"]


def test_a_signal_stops_a_long_step():
    graph = pullback.Graph()
    start = [graph.variable(np.ones(()), "w")]
    graph.set_outputs(pullback.while_loop(lambda w: w > 0, lambda w: [w + 1], start))
    trainer = Trainer(graph, lambda y, _: y, optim.SGD())
    # A shell starts background jobs with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            # The timer's thread can run only if the step has released the GIL.
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            trainer.step({})
    finally:
        signal.signal(signal.SIGINT, previous)
    assert trainer.updates == 0
