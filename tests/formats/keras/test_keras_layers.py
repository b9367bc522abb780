"""What neither the reference cases nor today's Keras can show, against NumPy."""

import base64
import json

import h5py
import numpy as np
import pytest
from keras_files import Layer, dense, reals, run, source, write, write_h5
from scipy import signal, special
from tiny import call

import pullback


def lstm(x, kernel, recurrent, bias, gate=special.expit, mask=None):
    hidden = cell = np.zeros((len(x), len(recurrent)))
    for t in range(x.shape[1]):
        i, f, c, o = np.split(x[:, t] @ kernel + hidden @ recurrent + bias, 4, -1)
        memory = gate(f) * cell + gate(i) * np.tanh(c)
        counts = True if mask is None else mask[:, t, None]
        hidden = np.where(counts, gate(o) * np.tanh(memory), hidden)
        cell = np.where(counts, memory, cell)
    return hidden


def old_hard_sigmoid(x):
    return np.clip(0.2 * x + 0.5, 0, 1)


@pytest.mark.parametrize(("version", "slope"), [("2.2.4", 0.2), ("3.0.0", 1 / 6)])
def test_hard_sigmoid_changed_in_keras_3(version, slope, tmp_path):
    layers = [source(4), Layer("Activation", "y", {"activation": "hard_sigmoid"})]
    x = reals(3, 4) * 2
    got = run(write_h5(tmp_path / "model.h5", layers, version), x)
    np.testing.assert_allclose(got, np.clip(slope * x + 0.5, 0, 1), atol=1e-6)


def test_a_mask_of_nan_and_steps_in_between(tmp_path):
    weights = [reals(2, 12), reals(3, 12), reals(12)]
    masking = Layer("Masking", "masking", {"mask_value": float("-inf")})
    settings = {"units": 3, "recurrent_activation": "sigmoid"}
    path = write_h5(
        tmp_path / "model.h5", [source(5, 2), masking, Layer("LSTM", "y", settings, weights)]
    )
    x, mask = reals(3, 5, 2), np.array([[1, 1, 1, 0, 0], [0, 1, 0, 1, 1], [0, 0, 0, 0, 0]], bool)
    wanted = lstm(x, *weights, mask=mask)
    x[~mask] = -np.inf
    np.testing.assert_allclose(run(path, x), wanted, atol=1e-5)


def test_cudnn_lstm(tmp_path):
    """cuDNN has each gate's matrices as [outputs, inputs], whatever shape the file gives them."""
    kernel, recurrent, biases = reals(2, 12), reals(3, 12), reals(2, 12)
    stored = [
        np.hstack([gate.T.reshape(gate.shape) for gate in np.hsplit(matrix, 4)])
        for matrix in (kernel, recurrent)
    ]
    layer = Layer("CuDNNLSTM", "y", {"units": 3}, [*stored, biases.ravel()])
    x = reals(2, 4, 2)
    got = run(write_h5(tmp_path / "model.h5", [source(4, 2), layer], "2.2.4"), x)
    np.testing.assert_allclose(got, lstm(x, kernel, recurrent, biases.sum(0)), atol=1e-5)


def test_keras_1_lstm_has_weights_for_each_gate(tmp_path):
    whole = [reals(2, 12), reals(3, 12), reals(12)]
    weights = [np.split(each, 4, -1)[gate] for gate in (0, 2, 1, 3) for each in whole]
    settings = {"output_dim": 3, "inner_activation": "hard_sigmoid", "activation": "tanh"}
    settings |= {"batch_input_shape": [None, 4, 2], "consume_less": "cpu", "dropout_W": 0.0}
    settings |= {"init": "glorot_uniform", "forget_bias_init": "one", "U_regularizer": None}
    path = write_h5(tmp_path / "model.h5", [Layer("LSTM", "y", settings, weights)], "1.2.2")
    x = reals(2, 4, 2)
    graph = pullback.load(path)
    np.testing.assert_allclose(run(graph, x), lstm(x, *whole, old_hard_sigmoid), atol=1e-5)
    pullback.set_value(graph["y/bias_f"], reals(3))
    graph.save(tmp_path / "tuned.h5")
    np.testing.assert_array_equal(run(tmp_path / "tuned.h5", x), run(graph, x))


@pytest.mark.parametrize(("ending", "operation"), [("", signal.convolve), (":0", signal.correlate)])
def test_keras_1_convolves_on_theano(ending, operation, tmp_path):
    kernel, bias, x = reals(2, 3, 2, 3), reals(2), reals(1, 3, 5, 6)
    settings = {"nb_filter": 2, "nb_row": 2, "nb_col": 3, "dim_ordering": "th", "bias": True}
    settings |= {"border_mode": "valid", "subsample": [1, 1], "batch_input_shape": [None, 3, 5, 6]}
    layers = [Layer("Convolution2D", "conv", settings, [kernel, bias]), Layer("Flatten", "y")]
    got = run(write_h5(tmp_path / "model.h5", layers, "1.2.2", ending=ending), x)
    wanted = [
        sum(operation(plane, taps, "valid") for plane, taps in zip(x[0], each, strict=True)) + shift
        for each, shift in zip(kernel, bias, strict=True)
    ]
    np.testing.assert_allclose(got[0], np.ravel(wanted), atol=1e-5)


def on_theano(path, kernel):
    settings = {"filters": 1, "kernel_size": [len(kernel)], "padding": "valid", "use_bias": False}
    write_h5(path, [source(5, 1), Layer("Conv1D", "y", settings, [kernel])], "2.2.4")
    with h5py.File(path, "r+") as file:
        file.attrs["backend"] = "theano"
    return path


@pytest.mark.filterwarnings("error")
def test_keras_2_on_theano_warns_until_its_kernels_are_flipped(tmp_path):
    pullback.load(on_theano(tmp_path / "point.h5", reals(1, 1, 1)))
    kernel, x = reals(3, 1, 1), reals(1, 5, 1)
    path = on_theano(tmp_path / "model.h5", kernel)
    assert "model.h5: Theano flipped" in call("convert", path, tmp_path / "m.onnx").stderr
    with pytest.warns(UserWarning, match='Theano flipped the kernels of convolutions such as "y"'):
        graph = pullback.load(path)
    pullback.set_value(graph["y/kernel"], kernel[::-1])
    graph.save(tmp_path / "flipped.h5")
    wanted = signal.convolve(x.ravel(), kernel.ravel(), "valid")
    np.testing.assert_allclose(run(tmp_path / "flipped.h5", x).ravel(), wanted, atol=1e-5)


def test_keras_1_merge_and_embedding(tmp_path):
    table, kernel = reals(5, 3), reals(2, 1, 3, 3)
    convolution = {"nb_filter": 3, "filter_length": 2, "border_mode": "same", "bias": False}
    layers = [
        source(4, dtype="int32", reads=[]),
        Layer(
            "Embedding", "rows", {"input_dim": 5, "output_dim": 3, "dropout": 0.1}, [table], ["x"]
        ),
        Layer("Convolution1D", "conv", convolution, [kernel], ["rows"]),
        Layer("Merge", "y", {"mode": "mul", "mode_type": "raw"}, [], ["rows", "conv"]),
    ]
    ids = np.int32([[1, 4, 0, 2]])
    rows = table[ids]
    wanted = rows * (
        rows @ kernel[0, 0] + np.pad(rows[:, 1:], [(0, 0), (0, 1), (0, 0)]) @ kernel[1, 0]
    )
    got = run(write_h5(tmp_path / "model.h5", layers, "1.2.2", ["y"]), ids)
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_old_files_leave_out_names_and_layouts(tmp_path):
    kernel, top = reals(1, 1, 2, 2), dense("top", 32, 3)
    layers = [source(2, 2, 2), Layer("ZeroPadding2D", "pad", {"padding": [1, 1]})]
    layers += [
        Layer("Conv2D", "conv", {"data_format": "channels_first", "use_bias": False}, [kernel])
    ]
    inner = Layer("Sequential", "sequential_1", {}, top.weights)
    path = write_h5(tmp_path / "model.h5", [*layers, inner], "2.0.8")
    entries = [layer.entry("2") for layer in layers]
    entries += [
        {
            "class_name": "Sequential",
            "config": [Layer("Flatten", "flat").entry("2"), top.entry("2")],
        }
    ]
    with h5py.File(path, "a") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": entries})
    x = reals(1, 2, 2, 2)
    maps = np.einsum("bchw,co->bohw", np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), kernel[0, 0])
    wanted = maps.reshape(1, -1) @ top.weights[0] + top.weights[1]
    np.testing.assert_allclose(run(path, x), wanted, atol=1e-5)


def test_tensorflow_op_layers(tmp_path):
    def op(name, kind, reads, constants, **attributes):
        settings = {"node_def": {"op": kind, "attr": attributes}, "constants": constants}
        return Layer("TensorFlowOpLayer", name, settings, [], reads)

    mode = {"s": base64.b64encode(b"REFLECT").decode()}
    layers = [
        source(3, 4, reads=[]),
        op("padded", "MirrorPad", ["x"], {"1": [[0, 0], [1, 0], [0, 0]]}, mode=mode),
        op("less", "Sub", ["padded"], {"0": 2.0}, T={"type": "DT_FLOAT"}),
        op("mean", "Mean", ["less"], {"1": 2}, keep_dims={"b": True}),
        op("y", "Squeeze", ["mean"], {}, squeeze_dims={"list": {"i": ["-1"]}}),
    ]
    x = reals(2, 3, 4)
    got = run(write_h5(tmp_path / "model.h5", layers, "2.2.4-tf", ["y"]), x)
    wanted = (2 - np.pad(x, [(0, 0), (1, 0), (0, 0)], "reflect")).mean(2)
    np.testing.assert_allclose(got, wanted, atol=1e-6)


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_python_code_is_an_op_that_the_user_supplies(name, tmp_path):
    first, factors, x = dense("first", 4, 3), reals(3), reals(2, 4)
    code = Layer("Lambda", "cube", {"function": ["not even base64", None, None]})
    path = write(tmp_path / name, [source(4), first, code, Layer("Scale", "y", {}, [factors])])
    graph = pullback.load(path)
    hidden = x @ first.weights[0] + first.weights[1]
    np.testing.assert_allclose(pullback.Session(graph).run({"x": x}, ["first"])[0], hidden, 1e-5)
    with pytest.raises(
        pullback.Error, match=r'(?s)Lambda \(the layer "cube".*custom_objects.*Scale'
    ):
        run(graph, x)

    cube = pullback.CustomOp("cube", lambda x: x**3, gradient=lambda g, y, x: 3 * g * x * x)
    graph = pullback.load(path, custom_objects={"cube": cube, "Scale": lambda x, w: x * w})
    np.testing.assert_allclose(run(graph, x), hidden**3 * factors, 1e-4)
    [slope] = pullback.grad(pullback.sum(graph["y"]), [graph["first/bias"]])
    [got] = pullback.Session(graph).run({"x": x}, [slope])
    np.testing.assert_allclose(got, (3 * hidden**2 * factors).sum(0), 1e-4)
    assert graph.parameters[-1].name == "y/0"

    with pytest.raises(ZeroDivisionError):
        pullback.load(path, custom_objects={"cube": lambda _: 1 / 0})


def test_a_setting_that_is_not_understood_is_refused(tmp_path):
    path = write(tmp_path / "model.keras", [source(4), dense("y", 4, 3, novelty=2)])
    with pytest.raises(pullback.Error, match='Dense \\(attribute "novelty"\\)'):
        run(path, reals(1, 4))
