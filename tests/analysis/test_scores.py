"""Logits or probabilities, along which axis, and the loss that follows."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import model_of, run_onnxruntime
from tiny import blobs, result

import pullback
from pullback import Trainer, optim

X, Y = blobs(40)
W = np.random.default_rng(0).normal(size=(4, 3)).astype("f") / 2


def built(function, shape=(None, 4), weight=W):
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", shape)
    graph.set_outputs([graph.set_name(function(x, graph.variable(weight, "w")), "y")])
    return graph


def measured(graph, x, y):
    return pullback.fine_tune(graph, {"x": x, "y": y}, epochs=0, lr=0.1).before


def shares(x):
    return x / pullback.sum(x, -1, keepdims=True)


def two_sided(p):
    return pullback.concatenate([1 - p, p], 1)


PROBABILITIES = {
    "exp": lambda z: shares(pullback.exp(z)),
    "one against the rest": lambda z: shares(pullback.sigmoid(z)),
    "squares": lambda z: shares(z * z + 1),
    "ensemble": lambda z: 0.25 * pullback.softmax(z) + 0.75 * pullback.softmax(-z),
    "clipped": lambda z: pullback.clip(pullback.softmax(z), 1e-7, 1),
    "groups": lambda z: pullback.softmax(z) @ np.array([[1, 0], [0, 1], [0, 1]], "f"),
    "complement": lambda z: two_sided(pullback.sigmoid(z[:, :1])),
    "opposites": lambda z: pullback.sigmoid(z[:, :1] * np.array([-1, 1], "f")),
}


@pytest.mark.parametrize("name", PROBABILITIES)
def test_probabilities_get_no_second_softmax(name):
    graph = built(lambda x, w: PROBABILITIES[name](x @ w))
    [p] = pullback.Session(graph).run({"x": X})
    y = Y % p.shape[1]
    want = -np.log(p[np.arange(len(y)), y]).mean()
    assert measured(graph, X, y)["loss"] == pytest.approx(want, 1e-4)
    assert pullback.summary(graph)["scores"]["probabilities"]


def test_one_column_of_a_softmax_is_a_probability():
    graph = built(lambda x, w: pullback.softmax(x @ w)[:, 1:2])
    [p] = pullback.Session(graph).run({"x": X})
    want = -np.log(np.where(Y == 1, p[:, 0], 1 - p[:, 0])).mean()
    assert measured(graph, X, (Y == 1).astype(int))["loss"] == pytest.approx(want, 1e-4)


def test_two_sigmoids_stay_two_questions():
    graph = built(lambda x, w: pullback.sigmoid(x @ w), weight=W[:, :2])
    y = np.eye(2)[Y % 2]
    z = X @ W[:, :2]
    assert measured(graph, X, y)["loss"] == pytest.approx((np.logaddexp(0, z) - y * z).mean(), 1e-5)


def test_logits_behind_a_gate_stay_logits():
    graph = built(lambda x, w: (x @ w) * pullback.sigmoid(x @ w))
    assert not pullback.summary(graph)["scores"]["probabilities"]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("kind", ["indices", "one-hot", "soft"])
def test_the_last_layer_tells_the_class_axis(channels_last, kind):
    # All axes have one length, so no shape can tell.
    rng = np.random.default_rng(0)
    axis = 3 if channels_last else 1
    x, weight = rng.normal(size=(2, 3, 3, 3)).astype("f"), rng.normal(size=(3, 3, 1, 1)).astype("f")
    graph = built(lambda x, w: pullback.moveaxis(pullback.conv(x, w), 1, axis), x.shape, weight)
    logits = np.einsum("nchw,kc->nhwk", x, weight[..., 0, 0])
    indices = rng.integers(3, size=(2, 3, 3))
    p = rng.dirichlet([1, 1, 1], (2, 3, 3)) if kind == "soft" else np.eye(3)[indices]
    want = (np.log(np.exp(logits).sum(-1)) - (p * logits).sum(-1)).mean()
    labels = indices if kind == "indices" else np.moveaxis(p, 3, axis)
    assert measured(graph, x, labels)["loss"] == pytest.approx(want, 1e-5)
    assert pullback.summary(graph)["scores"]["class_axis"] == axis


ML = {"domain": "ai.onnx.ml"}


def save(path, nodes, weights=None):
    model = model_of(nodes, {"x": X}, ["label", "p"], weights)
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 4]))
    onnx.save(model, path)
    return path


def logistic_regression(path, classes):
    """As skl2onnx exports it: a label, and a ZipMap of the probabilities."""
    rows = W.T if classes == 3 else np.array([-W[:, 0], W[:, 0]])
    nodes = [
        helper.make_node(
            "LinearClassifier",
            ["x"],
            ["label", "scores"],
            classlabels_ints=range(classes),
            coefficients=rows.ravel().tolist(),
            intercepts=[0.0] * classes,
            post_transform="SOFTMAX" if classes == 3 else "LOGISTIC",
            **ML,
        ),
        helper.make_node("Normalizer", ["scores"], ["shares"], norm="L1", **ML),
        helper.make_node("ZipMap", ["shares"], ["p"], classlabels_int64s=range(classes), **ML),
    ]
    if classes == 2:
        del nodes[1]
        nodes[1].input[0] = "scores"
    return save(path, nodes)


@pytest.mark.parametrize("classes", [2, 3])
def test_scikit_learn_s_classifiers_evaluate_train_and_run_as_exported(classes, tmp_path):
    model, table, tuned = (tmp_path / name for name in ("m.onnx", "t.csv", "tuned.onnx"))
    y = Y % classes
    np.savetxt(table, np.c_[X, y], "%g", ",", header="a,b,c,d,label", comments="")
    logistic_regression(model, classes)
    result("train", model, "--data", table, "-o", tuned, "--epochs", 30, "--lr", 0.05)
    losses = []
    for path in (model, tuned):
        labels, maps = run_onnxruntime(path, {"x": X})
        p = np.array([list(row.values()) for row in maps])
        np.testing.assert_allclose(p.sum(1), 1, atol=1e-6)
        found = result("eval", path, "--data", table)
        losses.append(found["loss"])
        assert found["loss"] == pytest.approx(-np.log(p[np.arange(len(y)), y]).mean(), 1e-4)
        assert found["accuracy"] == pytest.approx((labels == y).mean())
        got = pullback.predict(pullback.load(path), dict(zip("abcd", X.T, strict=True)))
        np.testing.assert_allclose(np.array([*got.values()][-classes:]).T, p, atol=1e-6)
    assert losses[1] < losses[0] / 2
    graph = pullback.load(model)
    first = Trainer(graph, "cross_entropy", optim.SGD(0.1), output="p").step({"x": X}, y)
    assert first == pytest.approx(losses[0], 1e-5)


def test_a_label_follows_the_one_score_that_is_trained(tmp_path):
    scores = helper.make_node(
        "LinearClassifier",
        ["x"],
        ["label", "both"],
        classlabels_ints=[0, 1],
        coefficients=np.r_[-W[:, 0], W[:, 0]].tolist(),
        intercepts=[-1.0, 1.0],
        **ML,
    )
    second = helper.make_node("ArrayFeatureExtractor", ["both", "one"], ["p"], **ML)
    graph = pullback.load(save(tmp_path / "m.onnx", [scores, second], {"one": np.array([1])}))
    tuned = pullback.fine_tune(graph, {"x": X, "y": (Y == 1) * 1}, epochs=20, lr=0.1)
    tuned.save(tmp_path / "tuned.onnx")
    labels, margins = run_onnxruntime(tmp_path / "tuned.onnx", {"x": X})
    assert labels.tolist() == (margins[:, 0] > 0).tolist()
    assert tuned.after["loss"] < 0.75 * tuned.before["loss"]


def test_a_support_vector_machine_of_two_classes_is_measured_by_its_labels(tmp_path):
    machine = helper.make_node(
        "SVMClassifier",
        ["x"],
        ["label", "p"],
        classlabels_ints=[0, 1],
        kernel_type="RBF",
        kernel_params=[0.1, 0.0, 3.0],
        vectors_per_class=[1, 1],
        support_vectors=X[:2].ravel().tolist(),
        coefficients=[1.0, -1.0],
        rho=[0.0],
        **ML,
    )
    path = save(tmp_path / "m.onnx", [machine])
    labels, _ = run_onnxruntime(path, {"x": X})
    assert 0 < labels.mean() < 1
    assert measured(pullback.load(path), X, labels)["accuracy"] == 1
    predicted = pullback.predict(pullback.load(path), dict(zip("abcd", X.T, strict=True)))
    assert predicted["class"].tolist() == labels.tolist()
