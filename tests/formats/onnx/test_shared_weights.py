"""A file in which the exporter merged or split weights trains like one in which it did not."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from tiny import save_model, weights_in

import pullback

RNG = np.random.default_rng(0)
X, Y, A, B = (RNG.normal(size=(4, 4)).astype("f") for _ in range(4))
IDS = {"x": np.array([0, 3, 5, 3])}
ZEROS, ONES = np.zeros(4, "f"), np.ones(4, "f")


def write(path, producer, nodes, weights, x=("n", 4), y=("n", 4)):
    inputs = {"x": list(x) if len(x) == 2 else (TensorProto.INT64, list(x))}
    model = onnx.load(save_model(path, nodes, inputs, {"y": list(y)}, weights))
    model.producer_name = producer
    onnx.save(model, path)
    return path


def tuned(path, feeds=None, labels=Y, **options):
    """ONNX Runtime's output after three steps, and the tuned file."""
    graph, feeds = pullback.load(path), feeds or {"x": X}
    trainer = pullback.Trainer(graph, "mse", pullback.optim.SGD(0.2), threads=1, **options)
    for _ in range(3):
        trainer.step(feeds, labels)
    graph.save(saved := path.with_suffix(".tuned.onnx"))
    onnx.checker.check_model(saved, full_check=True)
    [output] = onnxruntime.InferenceSession(saved).run(None, feeds)
    np.testing.assert_allclose(output, pullback.Session(graph).run(feeds)[0], atol=1e-5)
    return output, saved


def normalised(names, prefix):
    """Two layers with a batch norm between them. `names` replaces those of the weights."""
    nodes = [
        ("Gemm", ["x", "a.weight", "a.bias"], "h"),
        ("BatchNormalization", ["h", "n.weight", "n.bias", "n.mean", "n.var"], "normal"),
        ("Tanh", ["normal"], "t"),
        ("Gemm", ["t", "b.weight", "b.bias"], "y"),
    ]
    return [make_node(op, [names.get(x, x) for x in xs], [y], prefix + y) for op, xs, y in nodes]


MERGED = {"n.bias": "a.bias", "n.mean": "a.bias", "b.bias": "a.bias", "n.var": "n.weight"}
KEPT = {"a.weight": A, "a.bias": ZEROS, "n.weight": ONES, "b.weight": B}


@pytest.fixture(params=["torchscript", "dynamo", "tf2onnx"])
def merged(request, tmp_path):
    if request.param == "torchscript":
        nodes = [make_node("Identity", [kept], [name]) for name, kept in MERGED.items()]
        return write(tmp_path / "merged.onnx", "pytorch", nodes + normalised({}, "/"), KEPT)
    producer = {"dynamo": "pytorch"}.get(request.param, request.param)
    return write(tmp_path / "merged.onnx", producer, normalised(MERGED, "node_"), KEPT)


@pytest.mark.parametrize("options", [{}, {"parameters": ["a.bias"]}], ids=["all", "the kept one"])
def test_merged_weights_train_and_are_saved_apart(merged, options, tmp_path):
    weights = KEPT | {name: KEPT[kept] for name, kept in MERGED.items()}
    apart = write(tmp_path / "apart.onnx", "", normalised({}, ""), weights)
    output, saved = tuned(merged, **options)
    np.testing.assert_allclose(output, tuned(apart, **options)[0], atol=1e-6)
    assert len(pullback.load(saved).parameters) == 6


def test_merged_weights_stay_merged_until_they_change(merged, tmp_path):
    pullback.load(merged).save(tmp_path / "same.onnx")
    assert (tmp_path / "same.onnx").read_bytes() == merged.read_bytes()


@pytest.mark.parametrize("listed", ["", "constant b.weight\n"])
def test_a_norms_filler_stays_fixed_once_it_is_saved_apart(listed, tmp_path):
    nodes = [
        make_node("MatMul", ["x", "a.weight"], ["h"], "node_a"),
        make_node("LayerNormalization", ["h", "n.weight", "n.bias"], ["n"], "node_n"),
        make_node("Reshape", ["n", "shape"], ["groups"], "node_groups"),
        make_node("InstanceNormalization", ["groups", "n.weight", "n.bias"], ["g"], "node_g"),
        make_node("Reshape", ["g", "back"], ["rows"], "node_rows"),
        make_node("MatMul", ["rows", "b.weight"], ["y"], "node_b"),
    ]
    traced = "%group_norm = call_function[target=group_norm](args = (%groups, 4))"
    nodes[3].metadata_props.add(key="pkg.torch.onnx.fx_node", value=traced)
    weights = {"a.weight": A, "n.weight": ONES, "n.bias": ZEROS, "b.weight": B}
    weights |= {"shape": np.array([1, 4, -1]), "back": np.array([-1, 4])}
    model = onnx.load(path := write(tmp_path / "m.onnx", "pytorch", nodes, weights))
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    model.graph.metadata_props.add(key=key, value="\np_a: PARAMETER target='a.weight'")
    if listed:
        model.metadata_props.add(key="pullback.weights", value=listed)
    onnx.save(model, path)
    expected = {"a.weight", "n.weight", "n.bias"} | (set() if listed else {"b.weight"})
    for _ in range(3):
        assert {x.name for x in pullback.load(path).parameters} == expected
        path = tuned(path)[1]


def test_a_new_head_replaces_a_merged_bias(merged):
    graph = pullback.with_new_head(pullback.load(merged), 2)
    trainer = pullback.Trainer(graph, "mse", pullback.optim.SGD(0.2), threads=1)
    for _ in range(3):
        trainer.step({"x": X}, Y[:, :2])
    graph.save(saved := merged.with_name("headed.onnx"))
    onnx.checker.check_model(saved, full_check=True)
    [output] = onnxruntime.InferenceSession(saved).run(None, {"x": X})
    np.testing.assert_allclose(output, pullback.Session(graph).run({"x": X})[0], atol=1e-5)


@pytest.mark.parametrize(
    ("second", "count"), [("/layers.1/fc/MatMul", 2), ("/layers.0/fc_1/MatMul", 1)]
)
def test_cloned_layers_train_apart_and_a_repeated_one_does_not(second, count, tmp_path):
    nodes = [
        make_node("Identity", ["onnx::MatMul_1"], ["onnx::MatMul_2"]),
        make_node("MatMul", ["x", "onnx::MatMul_1"], ["h"], "/layers.0/fc/MatMul"),
        make_node("MatMul", ["h", "onnx::MatMul_2"], ["y"], second),
    ]
    path = write(tmp_path / "m.onnx", "pytorch", nodes, {"onnx::MatMul_1": A / 4})
    assert len(weights_in(tuned(path)[1])) == count


def test_the_steps_of_a_recurrence_share_their_fresh_bias(tmp_path):
    nodes = [
        make_node("Gemm", ["x", "cell.weight", "cell.bias"], ["h"], "node_first"),
        make_node("Gemm", ["h", "cell.weight", "cell.bias"], ["y"], "node_second"),
    ]
    path = write(tmp_path / "m.onnx", "pytorch", nodes, {"cell.weight": A, "cell.bias": ZEROS})
    assert len(pullback.load(path).parameters) == 2


def test_an_embedding_and_its_transpose_train_as_one(tmp_path):
    table, labels = RNG.normal(size=(6, 4)).astype("f"), RNG.normal(size=(4, 6)).astype("f")
    nodes = [make_node("Gather", ["table", "x"], ["h"]), make_node("MatMul", ["h", "head"], ["y"])]
    shapes = {"x": ["n"], "y": ["n", 6]}
    split = write(tmp_path / "split.onnx", "", nodes, {"table": table, "head": table.T}, **shapes)
    nodes.insert(0, make_node("Transpose", ["table"], ["head"]))
    tied = write(tmp_path / "tied.onnx", "", nodes, {"table": table}, **shapes)
    output, saved = tuned(split, IDS, labels)
    np.testing.assert_allclose(output, tuned(tied, IDS, labels)[0], atol=1e-6)
    weights = weights_in(saved)
    np.testing.assert_array_equal(weights["head"], weights["table"].T)
    assert (weights["table"] != table).all()
