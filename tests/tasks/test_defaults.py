"""What `train` does with no flags: when it stops, which epoch it writes, and what it warns of."""

import re
import warnings

import numpy as np
import pytest
from onnx import helper
from tiny import assert_same_weights, blobs, call, mlp, result, save_model, weights_in

import pullback

X, Y = blobs(200)
NOISE = np.random.default_rng(0).integers(3, size=200)


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_best_epoch_is_written():
    np.savez("d.npz", x=X, y=NOISE)
    train = ["train", mlp("m.onnx", (4, 64, 64, 3)), "--data", "d.npz", "--lr", 0.02]
    found = result(*train, "--epochs", 40, "-o", "best.onnx")
    losses = [epoch["validation_loss"] for epoch in found["epochs"]]
    assert found["after"]["loss"] == pytest.approx(min(losses))
    last = result(*train, "--epochs", 40, "--keep-last", "-o", "last.onnx")
    assert last["after"]["loss"] == pytest.approx(losses[-1])
    assert losses[-1] > 1.1 * min(losses)
    call(*train, "--epochs", np.argmin(losses) + 1, "--keep-last", "-o", "short.onnx")
    assert_same_weights(weights_in("best.onnx"), weights_in("short.onnx"), 0)


def test_a_few_examples_are_not_trained_on_once_they_are_learned():
    graph = pullback.load(mlp("m.onnx", (4, 32, 3)))
    tuned = pullback.fine_tune(graph, (X[:8], Y[:8]))
    assert len(tuned.history.epochs) < 50
    assert tuned.after["accuracy"] == 1
    assert len(pullback.fine_tune(graph, (X[:8], Y[:8]), epochs=150).history.epochs) == 150


def test_a_loss_that_stays_level_ends_the_training():
    tuned = pullback.fine_tune(pullback.load(mlp("m.onnx", (4, 3))), (X[:30], NOISE[:30]), lr=0.1)
    assert 30 < len(tuned.history.epochs) < 150


def test_a_converged_run_resumes_to_the_same_file():
    np.savez("d.npz", x=X[:8], y=Y[:8])
    train = ["train", mlp("m.onnx", (4, 32, 3)), "--data", "d.npz", "--checkpoint", "c", "--resume"]
    assert "converged after" in call(*train, "-o", "a.onnx").stderr
    assert "no step was taken" in call(*train, "-o", "b.onnx").stderr
    assert_same_weights(weights_in("a.onnx"), weights_in("b.onnx"), 0)


def test_a_model_that_already_fits_is_barely_changed():
    """Where every row has one class, a higher learning rate always gives a lower loss."""
    x = np.float32(X + 6 * np.eye(4)[Y])
    fitted = pullback.fine_tune(pullback.load(mlp("m.onnx")), (x, Y), epochs=200, lr=0.02).graph
    tuned = pullback.fine_tune(fitted, (x[Y == 0], Y[Y == 0]))
    assert tuned.lr == 1e-5
    assert (pullback.Session(tuned.graph).run({"x": x})[0].argmax(1) == Y).all()


def test_a_small_model_gets_the_steps_to_fit_a_table():
    table = {"a": X[:, 0], "b": X[:, 0] + X[:, 1] / 3, "y": X[:, 1]}
    tuned = pullback.fine_tune(pullback.load(mlp("m.onnx", (2, 1))), table, scale="standard")
    assert tuned.after["r2"] > 0.9999


def test_the_search_is_announced():
    np.savez("d.npz", x=X, y=Y)
    said = call("train", mlp("m.onnx"), "--data", "d.npz", "-o", "o.onnx").stderr
    assert re.search(r"trying learning rates, for \d+ steps each\n.*found by trials", said, re.S)
    assert "warning" not in said


@pytest.mark.parametrize(
    ("x", "y", "flags", "words"),
    [
        (X, 4e4 * X[:, 0] + 15e4, [], 'predicting the mean.*"y".*--scale standard'),
        (
            X * [1, 1e8, 1, 1],
            X[:, 0],
            ["--epochs", 3],
            'predicting the mean.*"b".*--scale standard',
        ),
        (0 * X, Y, [], "always predicting.*check --label"),
        (X, X[:, 0], ["--lr", 300, "--epochs", 1], "predicting the mean.*--lr"),
    ],
)
def test_a_result_no_better_than_a_constant_says_why(x, y, flags, words):
    np.savetxt("t.csv", np.c_[x, y], delimiter=",", header="a,b,c,d,y", comments="")
    model = mlp("m.onnx", (4, 3 if y is Y else 1))
    said = call("train", model, "--data", "t.csv", *flags, "-o", "o.onnx").stderr
    assert re.search(f"warning: .*no better than {words}", said), said


def test_a_binary_models_score_is_explained_as_that_of_its_second_class():
    table = {"a": X[:, 0], "b": X[:, 1], "label": np.where(X[:, 0] > 0, "yes", "no")}
    pullback.fine_tune(pullback.load(mlp("m.onnx", (2, 1))), table, out="o.onnx")
    np.save("x.npy", np.float32([[2, 0]]))
    explain = ["explain", "o.onnx", "-i", "x.npy"]
    yes, no = result(*explain), result(*explain, "--target", "no")
    assert (yes["class"], no["class"]) == ("yes", "no")
    assert yes["score"] == -no["score"] > 0
    assert yes["features"][0]["attribution"] == -no["features"][0]["attribution"] > 0
    assert result(*explain, "--target", "yes") == yes


def test_a_large_body_below_a_new_head_barely_moves():
    model = mlp("m.onnx", (4, 1000, 1000, 5))
    tuned = pullback.fine_tune(pullback.load(model), (X[:30], Y[:30]), new_head=True, out="o.onnx")
    assert tuned.lr == pytest.approx(4e-4)
    assert tuned.after["accuracy"] > 0.9
    before, after = weights_in(model)["fc1.weight"], weights_in("o.onnx")["fc1.weight"]
    assert 0 < np.std(after - before) < 0.3 * np.std(before)


def test_a_new_head_needs_two_classes():
    with pytest.raises(pullback.Error, match='every example has the class "oak"'):
        pullback.fine_tune(pullback.load(mlp("m.onnx")), (X, ["oak"] * len(X)), new_head=True)


def test_labels_without_a_name_leave_the_models_name_for_them():
    features = {name: X[:, i] for i, name in enumerate("abcd")}
    first = pullback.fine_tune(pullback.load(mlp("m.onnx", (4, 1))), features | {"price": X[:, 0]})
    second = pullback.fine_tune(first.graph, (features, X[:, 0]))
    assert list(pullback.predict(second.graph, features)) == ["price"]


def test_a_validation_loss_that_falls_towards_an_early_low_is_no_overfitting():
    """The second weight is soon learned, which harms the validation data until the first is."""
    x, held_out = np.float32([[1, 0], [0, 4]]), np.float32([[3, -1]])
    path = save_model(
        "m.onnx",
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        {"x": ["n", 2]},
        {"y": ["n", 1]},
        {"w": np.zeros((2, 1), "f")},
    )
    np.savez("d.npz", x=x.repeat(160, 0), y=np.float32([[1], [12]]).repeat(160, 0))
    np.savez("v.npz", x=held_out, y=np.float32([[0]]))
    flags = "--data d.npz --validation v.npz --optimizer sgd --lr 0.002 -o t.onnx"
    losses = [epoch["validation_loss"] for epoch in result("train", path, *flags.split())["epochs"]]
    assert losses[0] < min(losses[1:10])
    assert losses[-1] < losses[0] / 10


@pytest.mark.parametrize("seed", range(3))
def test_a_small_model_that_knows_nothing_gets_a_rate_that_learns(seed):
    """No short trial tells the rates apart on a product of three inputs."""
    x = np.random.default_rng(seed).normal(size=(200, 4)).astype("f")
    y = np.sign(x[:, :3].prod(1, keepdims=True))
    graph = pullback.load(mlp("m.onnx", (4, 32, 32, 1)))
    with warnings.catch_warnings(action="ignore"):
        assert pullback.fine_tune(graph, (x, y), epochs=10, seed=seed).lr >= 1e-3
