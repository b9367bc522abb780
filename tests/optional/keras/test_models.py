"""Whole models: their structure, their flags, and Keras on the files that tuning writes."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_models import (
    VERSIONS,
    Case,
    as_list,
    assert_same,
    call,
    check,
    functional,
    ids,
    load_in,
    randomize,
    reals,
    rng,
    run,
)

import pullback

each_keras = pytest.mark.parametrize("k", VERSIONS.values(), ids=list(VERSIONS))
each_container = pytest.mark.parametrize("container", [".keras", ".h5"])


def block(k, width=4, name=None):
    x = k.Input((width,))
    y = k.layers.Dense(width, "tanh")(k.layers.BatchNormalization()(k.layers.Dense(5)(x)))
    return k.Model(x, k.layers.Add()([x, y]), name=name)


def shared_layer(k, a, b):
    dense = k.layers.Dense(4)
    return [dense(dense(a)), k.layers.Dense(2)(dense(b))]


def shared_model(k, a, b):
    inner = block(k)
    return [inner(a), k.layers.Dense(2)(inner(inner(b)))]


def layer_in_two_models(k, a, b):
    dense = k.layers.Dense(4)
    first, second = (k.Sequential([k.Input((4,)), dense, k.layers.Dense(4)]) for _ in range(2))
    return k.layers.Concatenate()([first(a), k.layers.Dense(3)(second(b))])


def deep_nest(k, a, b):
    return k.Sequential([block(k), k.Sequential([block(k), k.layers.Dense(4)])])(a + b)


def frozen_model(k, a, b):
    inner = k.Sequential([k.Input((4,)), block(k), block(k)])
    inner.trainable = False
    return k.layers.Dense(2)(k.layers.Add()([inner(a, training=False), b]))


def partly_frozen(k, a, b):
    inner = k.Sequential([k.Input((4,)), block(k), block(k), k.layers.Dense(4)])
    inner.layers[0].trainable = False
    inner.layers[1].layers[2].trainable = False
    return k.layers.Add()([inner(a), b])


def dicts(k, a, b):
    x, y = k.Input((4,)), k.Input((4,))
    inner = k.Model({"z": x, "a": y}, {"q": k.layers.Dense(2)(x), "p": k.layers.Dense(3)(y)})
    results = inner({"z": a, "a": b})
    return {"second": k.layers.Dense(1)(results["p"]), "first": results["q"]}


STRUCTURES = [shared_layer, shared_model, layer_in_two_models, deep_nest]
STRUCTURES += [frozen_model, partly_frozen, dicts]


@each_keras
@each_container
@pytest.mark.parametrize("build", STRUCTURES)
def test_structure(k, container, build, tmp_path):
    broken = {
        layer_in_two_models: ((keras, ".keras"), (tf_keras, ".keras")),
        deep_nest: ((keras, ".h5"),),
    }.get(build, ())
    case = Case(build, (reals(4), reals(4)), cannot_reopen=broken)
    model = randomize(functional(k, build, case.inputs))
    check(k, model, case, tmp_path / f"model{container}")
    graph = pullback.load(tmp_path / f"model{container}")
    if (build, k, container) == (layer_in_two_models, keras, ".h5"):
        model = load_in(k, tmp_path / "model.h5")  # This file does not say that they share it.
    assert len(graph.parameters) == len(model.trainable_weights)


@each_keras
@each_container
def test_sequential_built_by_its_first_batch(k, container, tmp_path):
    model = k.Sequential([k.layers.Dense(3), k.layers.LSTM(2, stateful=False)])
    model(reals(5, 4)[:2])
    check(k, model, Case(None, (reals(5, 4),)), tmp_path / f"model{container}")


@each_keras
@each_container
def test_stateful_layers_start_afresh(k, container, tmp_path):
    x = k.Input(batch_size=3, shape=(5, 4))
    model = k.Model(x, k.layers.LSTM(2, stateful=True)(x))
    inputs = [reals(5, 4)]
    call(model, inputs)
    model.save(tmp_path / f"model{container}")
    wanted = as_list(call(load_in(k, tmp_path / f"model{container}"), inputs))
    assert_same(run(pullback.load(tmp_path / f"model{container}"), inputs), wanted)


@each_keras
@each_container
@pytest.mark.parametrize(
    ("policy", "tolerance"),
    [("float64", 1e-12), ("mixed_float16", 4e-3), ("mixed_bfloat16", 3e-2), ("float16", 4e-3)],
)
def test_policies(k, container, policy, tolerance, tmp_path):
    def build(k, x):
        x = k.layers.LayerNormalization(dtype=policy)(k.layers.Dense(5, "tanh", dtype=policy)(x))
        return k.layers.Dense(2, dtype=policy)(x)

    case = Case(build, (reals(4),), tolerance=tolerance, gradients=False, exports=False)
    check(k, randomize(functional(k, build, case.inputs)), case, tmp_path / f"model{container}")


def test_bfloat16_and_int8_weights(tmp_path):
    def build(k, x, dtype=None):
        return k.layers.Dense(3, dtype=dtype)(k.layers.Embedding(7, 4, dtype=dtype)(x))

    case = Case(build, (ids(5),), tolerance=2e-2, gradients=False, exports=False)
    model = functional(keras, lambda k, x: build(k, x, "bfloat16"), case.inputs)
    check(keras, model, case, tmp_path / "model.keras")
    model = randomize(functional(keras, build, case.inputs))
    model.quantize("int8")
    case.tolerance = 2e-5
    check(keras, model, case, tmp_path / "model.keras")


def test_folder(tmp_path):
    x = keras.Input((1,), dtype="string")
    words = keras.layers.TextVectorization(output_mode="count")
    words.adapt(["a b", "c b"])
    model = keras.Model(x, keras.layers.Dense(2)(words(x)))
    model.save(tmp_path / "model", zipped=False)
    inputs = [np.array([["b c b"], ["a z"]], object)]
    graph = pullback.load(tmp_path / "model")
    assert_same(run(graph, inputs), as_list(call(model, inputs)))
    pullback.set_value(graph.parameters[0], np.float32(rng.normal(size=(4, 2))))
    for name in ("tuned", "tuned", "tuned.keras"):
        graph.save(tmp_path / name)
        assert_same(run(graph, inputs), as_list(call(load_in(keras, tmp_path / name), inputs)))


@each_keras
@each_container
def test_custom_objects(k, container, tmp_path):
    class Attention(k.layers.Layer):
        def build(self, shape):
            self.scale = self.add_weight(name="factors", shape=shape[1:])

        def call(self, x):
            return x * self.scale

    def cube(x):
        return x**3

    inner = k.Sequential([k.Input((4,)), k.layers.Dense(4), Attention(), k.layers.Dense(4, cube)])
    twice = k.layers.Lambda(lambda x: x * 2, name="twice")
    model = randomize(k.Sequential([k.Input((4,)), inner, twice, Attention()]))
    path, inputs = tmp_path / f"model{container}", [reals(4)]
    model.save(path)
    with pytest.raises(pullback.Error, match="Attention"):
        run(pullback.load(path), inputs)
    objects = {"Attention": lambda x, scale: x * scale, "cube": cube}
    objects["twice"] = pullback.CustomOp("twice", lambda x: x * 2)
    graph = pullback.load(path, custom_objects=objects)
    assert_same(run(graph, inputs), as_list(call(model, inputs)))
    assert len(graph.parameters) == 6


def table(regression):
    x = np.float32((rng.normal(size=(96, 4)) + 5) * [1, 100, 0.01, 1000])
    score = (x - x.mean(0)) / x.std(0) @ rng.normal(size=(4, 3))
    labels = score[:, 0] * 50 + 1000 if regression else score.argmax(1)
    return x, {**dict(zip("abcd", x.T, strict=True)), "target": labels}


def write_table(path, columns):
    np.savetxt(
        path,
        np.transpose(list(columns.values())),
        "%.9g",
        ",",
        header=",".join(columns),
        comments="",
    )
    return path


def classifiers(k):
    """Each ends in 5 classes, in another place."""
    dense = k.layers.Dense

    def branches():
        x = k.Input((4,))
        hidden = k.layers.Add()([dense(6, "tanh")(x), dense(6)(dense(6, "tanh")(x))])
        return k.Model(x, k.layers.Softmax()(dense(5)(hidden)))

    def in_inner_model():
        x = k.Input((4,))
        return k.Model(x, branches()(dense(4)(x)))

    return {
        "sequential": lambda: k.Sequential([k.Input((4,)), dense(8, "tanh"), dense(5, "softmax")]),
        "single": lambda: k.Sequential([dense(5, input_shape=(4,))]),
        "branches": branches,
        "inner": in_inner_model,
        "inner_sequential": lambda: k.Sequential([k.Input((4,)), block(k), branches()]),
    }


@each_keras
@each_container
@pytest.mark.parametrize("shape", classifiers(keras))
def test_new_head_and_scaling(k, container, shape, tmp_path):
    model = classifiers(k)[shape]()
    model.compile("adam", "sparse_categorical_crossentropy")
    model.save(tmp_path / f"model{container}")
    x, columns = table(regression=False)
    data = write_table(tmp_path / "table.csv", columns)
    graph = pullback.load(tmp_path / f"model{container}")
    for name in ("once", "twice"):
        result = pullback.fine_tune(
            graph, data, new_head=True, scale="standard", lr=0.03, epochs=30
        )
        result.save(tmp_path / f"{name}{container}")
        graph = pullback.load(tmp_path / f"{name}{container}")
        tuned = load_in(k, tmp_path / f"{name}{container}")
        assert isinstance(tuned.get_layer("pullback_scaling"), k.layers.Normalization)
        [theirs] = as_list(call(tuned, [x]))
        assert_same(run(graph, [x]), [theirs])
        assert_same(run(result.graph, [x]), [theirs], 1e-4)
        assert (theirs.argmax(1) == columns["target"]).mean() > 0.8


@each_keras
@each_container
def test_scaled_regression_goes_on_training_in_keras(k, container, tmp_path):
    x, columns = table(regression=True)
    given = k.Input((4,))
    normalization = k.layers.Normalization()
    normalization.adapt(reals(4))
    hidden = k.layers.Dense(8, "tanh")(normalization(k.layers.Dense(4)(given)))
    model = k.Model(given, k.layers.Dense(1, name="price")(hidden))
    model.compile("adam", {"price": k.losses.MeanAbsoluteError()})
    model.train_on_batch(x, columns["target"])
    model.save(tmp_path / f"model{container}")
    data = write_table(tmp_path / "table.csv", columns)
    graph = pullback.load(tmp_path / f"model{container}")
    result = pullback.fine_tune(graph, data, scale="standard", lr=0.03, epochs=60)
    result.save(tmp_path / f"tuned{container}")
    tuned = load_in(k, tmp_path / f"tuned{container}")
    [theirs] = as_list(call(tuned, [x]))
    assert_same(run(pullback.load(tmp_path / f"tuned{container}"), [x]), [theirs])
    assert np.abs(theirs[:, 0] - columns["target"]).mean() < 0.3 * columns["target"].std()
    assert int(tuned.optimizer.iterations.numpy()) == 0
    if (k, container) != (keras, ".h5"):  # Keras 3 cannot train what it has loaded from .h5.
        assert np.isfinite(tuned.train_on_batch(x, columns["target"])).all()


@each_keras
@each_container
@pytest.mark.parametrize("top", ["none", "convolution", "pixels", "steps", "tokens"])
def test_new_head_on_pictures_and_sequences(k, container, top, tmp_path):
    layers = k.layers
    body = [k.Input((6, 7, 3)), layers.Conv2D(4, 3, activation="relu")]
    sequence = [k.Input((6, 3)), layers.Masking(), layers.GRU(4, return_sequences=True)]
    pooled = layers.GlobalAveragePooling2D(keepdims=True)
    model = k.Sequential(
        {
            "none": body,
            "convolution": [*body, pooled, layers.Conv2D(5, 1), layers.Flatten(), layers.Softmax()],
            "pixels": [*body, layers.Conv2D(5, 1, activation="softmax")],
            "steps": [*sequence, layers.TimeDistributed(layers.Dense(5, "softmax"))],
            "tokens": sequence,
        }[top]
    )
    model.save(tmp_path / f"model{container}")
    graph = pullback.with_new_head(pullback.load(tmp_path / f"model{container}"), 2)
    assert graph["head.weight"].shape == (4, 2)
    pullback.set_value(graph["head.weight"], np.float32(rng.normal(size=(4, 2))))
    graph.save(tmp_path / f"tuned{container}")
    inputs = [reals(*model.input_shape[1:])]
    inputs[0][0, -2:] = 0
    assert_same(
        run(graph, inputs), as_list(call(load_in(k, tmp_path / f"tuned{container}"), inputs))
    )


@pytest.mark.parametrize(
    ("version", "name", "container"),
    [
        ("keras3", "MobileNetV3Small", ".keras"),
        ("keras3", "EfficientNetB0", ".h5"),
        ("tf_keras", "MobileNetV3Small", ".h5"),
        ("tf_keras", "MobileNet", ".keras"),
    ],
)
def test_applications(version, name, container, tmp_path):
    k = VERSIONS[version]
    model = getattr(k.applications, name)(input_shape=(64, 64, 3), weights=None, classes=10)
    inputs = [rng.uniform(0, 255, (8, 64, 64, 3)).astype(np.float32)]
    for layer in model.layers:
        if isinstance(layer, k.layers.BatchNormalization):
            layer.momentum = 0.0
    model(tf.constant(inputs[0]), training=True)  # Now the signal reaches the last layer.
    model.save(tmp_path / f"model{container}")
    graph = pullback.load(tmp_path / f"model{container}")
    assert_same(run(graph, inputs), as_list(call(model, inputs)), 2e-4)
    graph = pullback.with_new_head(graph, 3)
    weight = graph["head.weight"]
    pullback.set_value(weight, np.float32(rng.normal(size=weight.shape) * 0.05))
    graph.save(tmp_path / f"tuned{container}")
    tuned = load_in(k, tmp_path / f"tuned{container}")
    assert_same(run(graph, inputs), as_list(call(tuned, inputs)), 2e-4)


@each_keras
@each_container
@pytest.mark.parametrize("strides", [1, 2])
def test_new_head_for_masks(k, container, strides, tmp_path):
    x = k.Input((8, 8, 3))
    maps = k.layers.Conv2D(6, 3, strides, "same", activation="relu")(x)
    k.Model(x, k.layers.Conv2D(5, 1, name="mask")(maps)).save(tmp_path / f"model{container}")
    for i in range(4):
        mask = np.uint8(np.indices((8, 8, 1))[i % 2] >= 4)
        (tmp_path / f"mask{i}.png").write_bytes(tf.io.encode_png(mask).numpy())
        (tmp_path / f"{i}.png").write_bytes(tf.io.encode_png(np.tile(mask * 255, 3)).numpy())
    rows = "".join(f"{i}.png,mask{i}.png\n" for i in range(4))
    (tmp_path / "masks.csv").write_text(f"image,mask\n{rows}")
    graph = pullback.load(tmp_path / f"model{container}")
    options = {"image": "image", "label": "mask", "new_head": True, "lr": 0.05, "epochs": 30}
    result = pullback.fine_tune(graph, tmp_path / "masks.csv", **options)
    assert result.after["loss"] < result.before["loss"] / 2
    result.save(tmp_path / f"tuned{container}")
    inputs = [reals(8, 8, 3)]
    wanted = as_list(call(load_in(k, tmp_path / f"tuned{container}"), inputs))
    assert wanted[0].shape == (3, 8, 8, 2)
    assert_same(run(result.graph, inputs), wanted)
