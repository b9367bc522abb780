"""Comparisons with the cases that Peer.java in tests/optional/dl4j writes, a folder for each."""

import json
import zipfile

import numpy as np
import onnxruntime

import pullback as pb

# Some of ND4J's activations have constants in float32, whatever their operand.
TOLERANCES = {"float64": 1e-7, "float32": 1e-5, "float16": 3e-3}

# The cases for which DL4J's own backward pass is no reference, by how their names begin. The
# differences of its outputs still are.
NOT_BACKPROPAGATED = {
    "it takes no cotangent for an output layer": (
        *("output", "loss_layer", "center_loss", "one_class", "cnn_loss", "flat_image", "yolo"),
        *("rnn_output", "rnn_loss"),
    ),
    "it works in training mode": ("batch_norm", "dropouts", "activation_rrelu"),
    "it stops at what is frozen": ("frozen_vertex",),
    "it throws": (
        *(f"convolution_{mode}_nwc" for mode in ("truncate", "same", "causal")),
        *("bidirectional_last", "pool_nwc", "pool_helper", "reverse_steps", "keras_permute"),
    ),
    "it is doubled in each layer that is written in SameDiff": (
        *("attention_vertex", "self_attention", "recurrent_attention", "locally_connected"),
        "capsules",
    ),
    "it is not the slope of DL4J's own output": (
        *("activation_elu_alpha", "activation_gelu_precise", "masked_lstm", "masked_bidirectional"),
        *("masked_around_last", "masked_within_last"),
    ),
}


def arrays_in(folder, letter):
    return [pb.load_arrays(path)[""] for path in sorted(folder.glob(f"{letter}?.bin"))]


def feeds_for(graph, folder):
    return dict(zip([value.name for value in graph.inputs], arrays_in(folder, "x"), strict=True))


def run(graph, feeds, fetches=None):
    return pb.Session(graph, threads=1).run(feeds, fetches or graph.outputs)


def assert_close(ours, theirs, tolerance=None):
    for a, b in zip(ours, theirs, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), (a, b)
        bound = tolerance or TOLERANCES[b.dtype.name]
        np.testing.assert_allclose(a, b, rtol=bound, atol=bound)


def check_outputs(folder, graph=None):
    assert not (folder / "error.txt").exists(), (folder / "error.txt").read_text()
    graph = graph or pb.load(folder / "model.zip")
    assert_close(run(graph, feeds_for(graph, folder)), arrays_in(folder, "y"))


def waves(shape):
    return np.sin(np.arange(1, np.prod(shape, dtype=int) + 1)).reshape(shape)


def slopes_in(path):
    return {name: float(slope) for name, slope in map(str.split, path.read_text().splitlines())}


def our_slopes(folder):
    """Each parameter's gradient of the outputs along their waves, along its own waves."""
    graph = pb.load(folder / "model.zip")
    outputs = zip(graph.outputs, arrays_in(folder, "y"), strict=True)
    total = sum(pb.sum(output * waves(recorded.shape)) for output, recorded in outputs)
    if not graph.parameters:
        return {}
    gradients = run(graph, feeds_for(graph, folder), pb.grad(total, graph.parameters))
    return {
        weight.name: float(np.sum(gradient * waves(gradient.shape)))
        for weight, gradient in zip(graph.parameters, gradients, strict=True)
    }


def check_gradients(folder):
    """Against differences of DL4J's outputs, and against its own backward pass."""
    ours = our_slopes(folder)
    is_exempt = any(folder.name.startswith(starts) for starts in NOT_BACKPROPAGATED.values())
    for kind in ["differences"] if is_exempt or not ours else ["differences", "backpropagated"]:
        theirs = slopes_in(folder / f"{kind}.txt")
        for name, slope in ours.items():
            np.testing.assert_allclose(slope, theirs[name], 1e-6, 1e-6, err_msg=name)


def check_export(folder, path):
    """ONNX Runtime has few kernels for float64."""
    graph = pb.load(folder / "model.zip").astype("float32")
    graph.export_onnx(path)
    feeds = {name: x.astype("f") for name, x in feeds_for(graph, folder).items()}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    theirs = onnxruntime.InferenceSession(path, options).run(None, feeds)
    assert_close(theirs, [y.astype("f") for y in arrays_in(folder, "y")], 3e-3)


def check_case(folder):
    check_outputs(folder)
    if arrays_in(folder, "y")[0].dtype == np.float64:
        check_gradients(folder)


def table_of(source, targets):
    """Columns of very different sizes for a model of rows, with classes or else with values."""
    width = pb.load(source / "model.zip").inputs[0].shape[1]
    plain = np.random.default_rng(0).normal(size=(96, width))
    table = {f"c{i}": (plain[:, i] + i) * 10**i for i in range(width)}
    if targets == "values":
        return table | {"price": 500 + 40 * plain[:, 0]}
    return table | {"label": np.argsort(np.argsort(plain[:, 0])) * targets // 96}


def arrays_of(source, classes, *axes):
    """Random examples. Each has one class, or one for each place along `axes`."""
    graph, rng = pb.load(source / "model.zip"), np.random.default_rng(0)
    arrays = {
        name: (x.mean() + x.std() * rng.normal(size=(48, *x.shape[1:]))).astype("f")
        for name, x in feeds_for(graph, source).items()
    }
    return arrays | {"y": np.arange(48 * np.prod(axes, dtype=int)).reshape(48, *axes) % classes}


def one_hot_steps(source):
    """Labels as DL4J has them for sequences: [examples, classes, steps]."""
    arrays = arrays_of(source, 3, 5)
    return arrays | {"y": np.eye(3, dtype="f")[arrays["y"]].transpose(0, 2, 1)}


# By name: a case, its data, and the options for `fine_tune`.
TUNINGS = {
    "plain": ("model_classifier", lambda case: table_of(case, 3), {}),
    "training_mode": (
        "model_classifier",
        lambda case: table_of(case, 3),
        {"train_norms": True, "dropout": True, "scale": "standard"},
    ),
    "lora": ("model_classifier", lambda case: table_of(case, 3), {"lora": 1}),
    "scaled": ("model_regressor", lambda case: table_of(case, "values"), {"scale": "minmax"}),
    "kept_normalizer": ("min_max", lambda case: table_of(case, "values"), {}),
    "head": ("model_classifier", lambda case: table_of(case, 4), {"new_head": True}),
    "head_scaled": (
        "model_classifier",
        lambda case: table_of(case, "values"),
        {"new_head": True, "scale": "standard"},
    ),
    "head_for_values": ("min_max", lambda case: table_of(case, "values"), {"new_head": True}),
    "head_for_classes": (
        "standardize_labels",
        lambda case: table_of(case, 2),
        {"new_head": True},
    ),
    "head_behind": ("model_features", lambda case: table_of(case, 3), {"new_head": True}),
    "head_pictures": ("pixel_scaler", lambda case: arrays_of(case, 3), {"new_head": True}),
    "head_pooled": ("model_convolutional", lambda case: arrays_of(case, 3), {"new_head": True}),
    "head_graph": ("multi_hybrid", lambda case: arrays_of(case, 3), {"new_head": True}),
    "steps": ("model_tagger", lambda case: arrays_of(case, 4, 5), {}),
    "head_steps": ("model_tagger", lambda case: arrays_of(case, 3, 5), {"new_head": True}),
    "head_one_hot_steps": ("model_tagger", one_hot_steps, {"new_head": True}),
    "head_whole_sequences": ("model_tagger", lambda case: arrays_of(case, 3), {"new_head": True}),
    "head_pixels": ("model_segmenter", lambda case: arrays_of(case, 3, 3, 2), {"new_head": True}),
    "old": ("old_sequences", lambda case: arrays_of(case, 3), {}),
    "head_old": (
        "old_classifier",
        lambda case: table_of(case, "values"),
        {"new_head": True},
    ),
    "head_old_branches": ("old_branches", lambda case: table_of(case, 2), {"new_head": True}),
}


def tune(name, cases, folder):
    """Writes the tuned model as a case without outputs, and returns what `fine_tune` gave."""
    case, make_data, options = TUNINGS[name]
    source = pb.load(cases / case / "model.zip")
    folder.mkdir(exist_ok=True)
    data, out = make_data(cases / case), folder / "model.zip"
    result = pb.fine_tune(source, data, lr=0.02, epochs=4, threads=1, out=out, **options)
    feeds = feeds_for(source, cases / case)
    for i, value in enumerate(result.graph.inputs):
        pb.save_arrays(folder / f"x{i}.bin", {"": feeds[value.name]})
    return result


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, json.dumps(contents) if isinstance(contents, dict) else contents)
    return path


def configuration_of(path):
    return json.loads(members_of(path)["configuration.json"])
