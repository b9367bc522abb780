"""Explanations against their definitions, from Python and from the command."""

import struct
import zlib

import numpy as np
import pytest
from paths import EXPORTED
from quantized_models import examples, quantized
from tiny import call, error_of, result

import pullback

WEIGHT = np.random.default_rng(0).normal(size=(4, 3))
X = np.random.default_rng(1).normal(size=(5, 4))


def classifier(activation=pullback.identity):
    graph = pullback.Graph()
    x = graph.placeholder("x", "float64", [None, 4])
    logits = activation(x) @ graph.variable(WEIGHT, "w")
    graph.set_outputs([graph.set_name(pullback.softmax(logits), "y")])
    return graph


def test_gradients_of_a_linear_model_are_its_weights():
    targets = (X @ WEIGHT).argmax(1)
    slopes = WEIGHT.T[targets]
    expected = {
        "saliency": abs(slopes),
        "smoothgrad": abs(slopes),
        "integrated_gradients": X * slopes,
    }
    for method, attributions in expected.items():
        found = pullback.explain(classifier(), {"x": X}, method)
        assert found.targets.tolist() == targets.tolist()
        np.testing.assert_allclose(found.scores, (X @ WEIGHT).max(1), rtol=1e-12)
        np.testing.assert_allclose(found.attributions, attributions, rtol=1e-12)


def test_integrated_gradients_add_up_to_the_change():
    graph = classifier(pullback.sin)
    found = pullback.explain(graph, {"x": X}, target=2, baseline=0.5)
    np.testing.assert_allclose(found.attributions, (np.sin(X) - np.sin(0.5)) * WEIGHT[:, 2], 1e-10)
    found = pullback.explain(graph, {"x": X}, output="y")
    np.testing.assert_allclose(found.baseline_scores, 1 / 3)
    np.testing.assert_allclose(found.attributions.sum(1), found.scores - 1 / 3, 1e-8)


def test_smoothgrad_averages_over_noise():
    x = np.array([[0.0, 0, 0, 10]])
    graph, options = classifier(pullback.square), {"target": 0, "steps": 2000, "noise": 0.1}
    first, second = (pullback.explain(graph, {"x": x}, "smoothgrad", **options) for _ in range(2))
    np.testing.assert_array_equal(first.attributions, second.attributions)
    mean_magnitudes = np.array([np.sqrt(2 / np.pi)] * 3 + [10])
    np.testing.assert_allclose(first.attributions[0], 2 * mean_magnitudes * abs(WEIGHT[:, 0]), 0.06)


@pytest.mark.parametrize("channels_last", [False, True])
def test_gradcam_behind_a_global_pool_is_the_class_activation_map(channels_last):
    # The map has as many channels as rows and columns, so only the graph tells its layout.
    rng = np.random.default_rng(2)
    graph, image = pullback.Graph(), rng.normal(size=(2, 3, 6, 6))
    x = graph.placeholder("x", "float64", [None, 3, 6, 6])
    maps = pullback.conv(x, graph.constant(rng.normal(size=(4, 3, 3, 3))))
    moved = pullback.relu(pullback.moveaxis(maps, 1, 3) if channels_last else maps)
    graph.set_outputs([pullback.mean(moved, [1, 2] if channels_last else [2, 3]) @ WEIGHT])
    [features] = pullback.Session(graph).run({"x": image}, [pullback.relu(maps)])
    expected = np.einsum("nchw,c->nhw", features, WEIGHT[:, 0] / 16).clip(0)
    assert expected.any()
    found = pullback.explain(graph, {"x": image}, "gradcam", target=0)
    np.testing.assert_allclose(found.attributions, expected, atol=1e-12)


JOINS = {
    "branches": lambda wide, narrow: pullback.concatenate([wide, narrow], 1),
    "spatial attention": lambda wide, narrow: pullback.concatenate([wide, wide[:, :1]], 1) * narrow,
}


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("batch", [None, 1])
def test_gradcam_takes_the_whole_last_map(join, batch):
    rng = np.random.default_rng(2)
    graph, image = pullback.Graph(), rng.normal(size=(2, 3, 6, 6))
    kernels = [rng.normal(size=(channels, 3, 3, 3)) for channels in (3, 1)]

    def features(x):
        return JOINS[join](*(pullback.relu(pullback.conv(x, kernel)) for kernel in kernels))

    maps = features(graph.placeholder("x", "float64", [batch, 3, 6, 6]))
    graph.set_outputs([pullback.mean(maps, [2, 3]) @ WEIGHT])
    expected = np.einsum("nchw,c->nhw", features(image).numpy(), WEIGHT[:, 0] / 16).clip(0)
    assert expected.any()
    found = pullback.explain(graph, {"x": image}, "gradcam", target=0)
    np.testing.assert_allclose(found.attributions, expected, atol=1e-12)


def test_heat_map_is_brightest_where_the_attribution_is():
    attributions = np.zeros((4, 4))
    attributions[0, 3] = -1
    painted = pullback.heat_map(np.full((16, 16, 3), 100, np.uint8), attributions).numpy()
    assert (painted.dtype, painted.shape) == (np.uint8, (16, 16, 3))
    assert painted[0, 15, 0] > 200 > 100 > painted[15, 0, 0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "lime"}, "no method"),
        ({"method": "gradcam"}, "convolution"),
        ({"target": 3}, "no target 3 among 3"),
        ({"steps": 0}, "0 steps"),
        ({"baseline": np.ones(3)}, "broadcast"),
        ({"method": "saliency", "baseline": 1.0}, "no baseline"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(pullback.Error, match=words):
        pullback.explain(classifier(), {"x": X}, **options)


def test_command_ranks_the_features_of_a_row(tmp_path):
    model, table = tmp_path / "model.onnx", tmp_path / "table.csv"
    classifier().save(model)
    np.savetxt(table, X, delimiter=",", header="a,b,c,d", comments="")
    found = result("explain", model, "-i", table, "--row", 3, "--target", 1, "--top", 3)
    expected = sorted(zip("abcd", X[3] * WEIGHT[:, 1], strict=True), key=lambda x: -abs(x[1]))[:3]
    assert [x["feature"] for x in found["features"]] == [name for name, _ in expected]
    np.testing.assert_allclose(
        [x["attribution"] for x in found["features"]], [x for _, x in expected], 1e-6
    )
    assert found["total"] == pytest.approx(found["score"] - found["baseline_score"])
    assert "no row 5" in error_of("explain", model, "-i", table, "--row", 5)
    assert "pictures" in error_of("explain", model, "-i", table, "-o", tmp_path / "heat.png")


def test_a_folded_scaling_gives_the_baseline_and_the_units_of_the_loss():
    graph = pullback.Graph()
    x = graph.placeholder("x", "float64", [None, 4])
    graph.set_outputs([graph.set_name(x @ graph.variable(WEIGHT[:, :1], "w"), "y")])
    rows, y = 100 + 20 * X, 5000 + 300 * X[:, 0]
    table = dict(zip("abcd", rows.T, strict=True)) | {"y": y}
    tuned = pullback.fine_tune(graph, table, scale="standard", epochs=1, lr=0.01)
    assert tuned.after["loss"] == pytest.approx(tuned.after["mse"] / y.var())
    session = pullback.Session(tuned.graph)
    assert tuned.after["mse"] == pytest.approx(((session.run({"x": rows})[0].T - y) ** 2).mean())
    found = pullback.explain(tuned.graph, {"x": rows})
    [at_mean] = session.run({"x": rows.mean(0, keepdims=True)})
    np.testing.assert_allclose(found.baseline_scores, at_mean.item())


def noisy_png(side):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBB3x", side, side, 8, 2))
    rng = np.random.default_rng(0)
    rows = b"".join(b"\0" + rng.bytes(3 * side) for _ in range(side))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("name", ["torch_resnet.script8", "keras_resnet.tf2onnx18_batch1"])
def test_command_paints_a_picture(name, tmp_path):
    picture, heat = tmp_path / "picture.png", tmp_path / "heat.png"
    picture.write_bytes(noisy_png(40))
    for method in ("gradcam", "saliency"):
        call("explain", EXPORTED / f"{name}.onnx", "-i", picture, "--method", method, "-o", heat)
        assert heat.read_bytes().startswith(b"\x89PNG")
        heat.unlink()


def test_value_and_grad_packs_its_values():
    graph = pullback.Graph()
    x, w = graph.placeholder("x", "float64", [None]), graph.variable(np.array([[2.0]]), "w")
    f = pullback.ValueAndGrad(graph, w * x**3, [x, w], {"x": [1.0, 2.0]})
    assert f.start.tolist() == [1, 2, 2]
    value, gradient = f([1, 3, 2])
    assert (value, gradient.tolist()) == (56, [6, 54, 28])
    assert f.hessp([1, 3, 2], [1, 0, 1]).tolist() == [15, 27, 3]
    with pytest.raises(pullback.Error, match="shape"):
        f([1, 2])


@pytest.mark.parametrize("form", ["qdq", "qlinear", "dynamic"])
@pytest.mark.parametrize("method", ["gradcam", "saliency"])
def test_a_quantised_model_is_explained_like_its_float_one(form, method, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    feeds = {"x": examples("cnn", 8)[0]}
    got, want = (
        np.ravel(pullback.explain(pullback.load(path), feeds, method, target=1).attributions)
        for path in (quantized("cnn", form), "float.onnx")
    )
    assert np.corrcoef(got, want)[0, 1] > 0.9
