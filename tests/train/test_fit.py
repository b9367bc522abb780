"""The training loop, checkpoints and evaluation."""

import numpy as np
import pytest
from sklearn import metrics
from tiny import assert_same_weights, blobs, mlp, weights_of

import pullback
from pullback import Dataset, Trainer, optim

X, Y = blobs(50)
DATA = ({"x": X}, Y)
CE = "cross_entropy"


@pytest.fixture
def path(tmp_path):
    return mlp(tmp_path / "m.onnx")


@pytest.mark.parametrize("count", [1, 2, 17, 100])
def test_an_epoch_takes_each_example_once_in_a_new_order(count):
    graph = pullback.Graph()
    graph.set_outputs([graph.placeholder("x", "float64", [None]) + graph.variable(np.zeros(1))])
    trainer = Trainer(graph, lambda y, _: y, optim.SGD(0))
    losses = trainer.fit(({"x": np.arange(count, dtype="d")},), epochs=2, batch_size=1).losses
    first, second = losses[:count], losses[count:]
    assert sorted(first) == sorted(second) == list(range(count))
    assert count < 3 or sorted(first) != first != second


def test_a_split_shares_the_examples_out():
    parts = Dataset({"x": X}, np.arange(50)).split(0.2, seed=3)
    rows = [part.batch(range(len(part)))[1].tolist() for part in parts]
    assert len(rows[1]) == 10
    assert sorted(rows[0] + rows[1]) == list(range(50))


def test_fit_is_steps_over_arrays_or_any_iterable(path):
    batches = [({"x": X[i : i + 16]}, Y[i : i + 16]) for i in range(0, 50, 16)]
    graph = pullback.load(path)
    trainer = Trainer(graph, CE, optim.Adam(0.01))
    losses = [trainer.step(*batch) for batch in batches * 2]
    for data in [DATA, Dataset(*DATA), batches, lambda: (batch for batch in batches)]:
        other = pullback.load(path)
        history = Trainer(other, CE, optim.Adam(0.01)).fit(
            data, epochs=2, batch_size=16, shuffle=False
        )
        assert history.losses == losses
        assert history.epochs[1].loss == pytest.approx(
            np.average(losses[4:], weights=[16, 16, 16, 2])
        )
        assert_same_weights(weights_of(other), weights_of(graph), 0)
    with pytest.raises(pullback.Error, match="epoch 2 has no batches"):
        trainer.fit(iter(batches), epochs=2)


def test_early_stopping_keeps_the_best_epoch(path):
    graph = pullback.load(path)
    seen = []
    history = Trainer(graph, CE, optim.Adam(0.05)).fit(
        DATA,
        epochs=50,
        validation=({"x": X}, np.where(np.arange(50) % 4, Y, (Y + 1) % 3)),
        patience=3,
        keep_best=True,
        on_epoch=lambda _: seen.append(weights_of(graph)),
    )
    best = np.argmin([epoch.validation_loss for epoch in history.epochs])
    assert history.stopped_early
    assert 0 < best == history.best_epoch == len(history.epochs) - 4
    assert_same_weights(weights_of(graph), seen[best], 0)


def with_dropout(path, dtype):
    graph = pullback.load(path).astype(dtype)
    noise = pullback.random.Generator(graph=graph).uniform(
        pullback.shape_of(graph["y"]), dtype=dtype
    )
    graph.set_outputs([graph["y"] * (noise > 0.2).astype(dtype)])
    return graph


@pytest.mark.parametrize(("dtype", "accumulate"), [("float32", 1), ("float16", 3)])
def test_a_run_that_is_stopped_again_and_again_ends_the_same(dtype, accumulate, path, tmp_path):
    def fit(**options):
        graph = with_dropout(path, dtype)
        optimizer = optim.NAdam(optim.exponential(0.05, 0.8).by_epoch())
        trainer = Trainer(graph, CE, optimizer, seed=5, accumulate=accumulate, threads=1)
        return graph, trainer.fit(
            DATA, epochs=3, batch_size=6, validation=0.2, keep_best=True, **options
        )

    whole, want = fit()
    for attempt in range(20):
        countdown = iter([True, True, True, False])
        graph, history = fit(
            checkpoint=tmp_path / "state", resume=True, on_step=lambda _, c=countdown: next(c)
        )
        if not history.interrupted:
            break
        if attempt == 2:  # A damaged checkpoint is passed over.
            newest = max((tmp_path / "state").iterdir())
            newest.write_bytes(newest.read_bytes()[:-4] + b"oops")
    assert history.resumed_steps > 0
    assert history.losses == want.losses
    assert_same_weights(weights_of(graph), weights_of(whole), 0)
    assert len(list((tmp_path / "state").iterdir())) == 2


def test_checkpoints_of_another_run_are_refused(path, tmp_path):
    def fit(model=path, optimizer=optim.Adam, **options):
        trainer = Trainer(pullback.load(model), CE, optimizer())
        trainer.fit(DATA, checkpoint=tmp_path / "state", **{"resume": True} | options)

    fit()
    for options, message in [
        ({"model": mlp(tmp_path / "other.onnx", seed=1)}, "checkpoint of another model"),
        ({"model": mlp(tmp_path / "same_weights.onnx", last="Relu")}, "of another model"),
        ({"optimizer": optim.SGD}, "whose optimizer was"),
        ({"batch_size": 5}, "whose batch size was 32, not 5"),
        ({"resume": False}, "holds the checkpoints of an earlier run"),
    ]:
        with pytest.raises(pullback.Error, match=message):
            fit(**options)


@pytest.mark.parametrize("scale", [1, 1000])
def test_the_search_follows_the_curvature(scale):
    graph = pullback.Graph()
    graph.set_outputs(
        [graph.placeholder("x", "float32", [None, 4]) @ graph.variable(np.zeros(4, "f"), "w")]
    )
    x = np.random.default_rng(0).normal(size=(200, 4)).astype("f") * scale
    rate = pullback.find_rate(lambda lr: Trainer(graph, "mse", optim.SGD(lr)), ({"x": x}, x.sum(1)))
    assert 0.1 <= rate * scale**2 <= 1  # Above 1, gradient descent diverges.
    assert not weights_of(graph)["w"].any()


@pytest.fixture
def rng():
    return np.random.default_rng(4)


@pytest.mark.parametrize("classes", [2, 7])
def test_measures_of_classes(classes, rng):
    labels = rng.integers(classes, size=300)
    scores = rng.integers(1, 5, size=(300, classes)) + np.eye(classes)[labels]  # With many ties.
    p = np.float32(scores / scores.sum(1, keepdims=True))
    choice, truth = p.argmax(1), np.eye(classes)[labels]
    got = pullback.measure_classes(p, labels)
    each = metrics.precision_recall_fscore_support(labels, choice)
    want = dict(zip(["precision", "recall", "f1"], each, strict=False))
    want["roc_auc"] = metrics.roc_auc_score(truth, p, average=None)
    want["pr_auc"] = metrics.average_precision_score(truth, p, average=None)
    for name, values in want.items():
        np.testing.assert_allclose(got.details[name], values, err_msg=name)
        assert got[name] == pytest.approx(values[1] if classes == 2 else values.mean())
    assert got["accuracy"] == pytest.approx(metrics.accuracy_score(labels, choice))
    assert got["mcc"] == pytest.approx(metrics.matthews_corrcoef(labels, choice))
    assert got.confusion == metrics.confusion_matrix(labels, choice).tolist()


@pytest.mark.parametrize("count", [40, 5000])
def test_curves(count, rng):
    labels = rng.integers(2, size=count)
    p = np.float32(np.round((rng.random(count) + labels / 2) / 1.5, 3))
    curve = pullback.measure_classes(p, labels).curves[1]
    alarms, recall, thresholds = metrics.roc_curve(labels, p, drop_intermediate=False)
    precision = metrics.precision_recall_curve(labels, p)[0][::-1]
    kept = np.isin(thresholds, curve["thresholds"])
    assert kept[1] and kept[-1] and min(len(set(p)), 100) <= kept.sum() <= 201
    got = [curve[name] for name in ("false_alarm_rate", "recall", "precision")]
    np.testing.assert_allclose(got, [alarms[kept], recall[kept], precision[kept]])


def test_validation_and_checkpoints_at_intervals(tmp_path):
    trainer = pullback.Trainer(
        pullback.load(mlp(tmp_path / "m.onnx")), "cross_entropy", pullback.optim.SGD()
    )
    x, y = blobs()
    folder = tmp_path / "state"
    options = {"validate_every": 2, "checkpoint": folder, "keep_checkpoints": 3}
    history = trainer.fit(({"x": x}, y), epochs=5, validation=0.2, **options)
    assert [epoch.validation_loss is not None for epoch in history.epochs] == [0, 1, 0, 1, 1]
    assert sorted(int(path.name.split("-")[1]) for path in folder.iterdir()) == [3, 4, 5]
    assert repr(history).startswith("<History of 5 epochs, ending in Epoch(loss=")


def test_top_k_and_calibration(rng):
    from sklearn.calibration import calibration_curve

    p, labels = rng.dirichlet(np.ones(6), 400), rng.integers(6, size=400)
    got = pullback.measure_classes(p, labels, top_k=3)
    assert got["top_3_accuracy"] == pytest.approx(metrics.top_k_accuracy_score(labels, p, k=3))
    right, confidence = calibration_curve(p.argmax(1) == labels, p.max(1), n_bins=10)
    counts, *curve = np.array([row for row in got.reliability if row[0]]).T
    np.testing.assert_allclose(curve, [confidence, right])
    assert got["calibration_error"] == pytest.approx(
        np.average(abs(right - confidence), weights=counts)
    )


def test_measures_of_yes_or_no_questions(rng):
    p, labels = rng.random((200, 3)), rng.integers(2, size=(200, 3))
    got = pullback.measure_classes(p, labels)
    assert got["accuracy"] == pytest.approx(metrics.accuracy_score(labels, p > 0.5))
    assert got["f1"] == pytest.approx(metrics.f1_score(labels, p > 0.5, average="macro"))
    assert got["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, p))
    one = pullback.measure_classes(p[:, 0], labels[:, 0])
    assert one["mcc"] == pytest.approx(metrics.matthews_corrcoef(labels[:, 0], p[:, 0] > 0.5))
    assert one["mcc"] == pytest.approx(got.details["mcc"][0])


def test_measures_of_values(rng):
    labels = rng.normal(size=(100, 2)) + np.array([0, 1e7])
    predictions = labels + rng.normal(size=(100, 2))
    got = pullback.measure_values(predictions, labels)
    for name, measure in [
        ("mse", metrics.mean_squared_error),
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ]:
        np.testing.assert_allclose(
            got.details[name], measure(labels, predictions, multioutput="raw_values")
        )
        assert got[name] == pytest.approx(measure(labels, predictions))
    assert got.details["pearson"][1] == pytest.approx(
        np.corrcoef(labels[:, 1], predictions[:, 1])[0, 1]
    )


def test_the_number_of_classes_may_vary_by_batch(rng):
    graph = pullback.Graph()
    graph.set_outputs([graph.placeholder("x", "float32", [None, None])])
    batches = [({"x": rng.normal(size=(2, n))}, rng.integers(n, size=2)) for n in (3, 4, 40, 2)]
    choices = np.concatenate([feeds["x"].argmax(1) for feeds, _ in batches])
    labels = np.concatenate([labels for _, labels in batches])
    want = metrics.confusion_matrix(labels, choices, labels=range(40))
    assert pullback.evaluate(graph, batches, CE).confusion == want.tolist()


def test_nothing_is_measured_without_predictions():
    with pytest.raises(pullback.Error, match="no predictions"):
        pullback.measure_classes(np.zeros((3, 0)), [0, 1, 2])
    graph = pullback.Graph()
    graph.set_outputs([graph.placeholder("x", "float32", [None])])
    with pytest.raises(pullback.Error, match="the batch is empty"):
        pullback.evaluate(graph, [({"x": np.zeros(0)},)], lambda y, _: y)


@pytest.mark.parametrize("batch", ["n", 1, 3])
def test_evaluation_with_a_mask(batch, tmp_path):
    [p] = pullback.Session(pullback.load(mlp(tmp_path / "a.onnx", last="Softmax"))).run({"x": X})
    graph = pullback.load(mlp(tmp_path / "b.onnx", batch=batch, last="ArgMax"))
    mask = np.arange(50) % 7 > 0
    got = pullback.evaluate(graph, ({"x": X}, Y, mask), CE, batch_size=16)
    losses = -np.log(p[np.arange(50), Y]) * mask
    assert got["loss"] == pytest.approx(losses[mask].mean())
    assert got["accuracy"] == pytest.approx((p.argmax(1) == Y)[mask].mean())
    assert got.worst == np.argsort(-losses)[:12].tolist()
