"""Invalid ONNX files give an error that says why: never a crash, a huge array or a wrong number."""

import os

import numpy as np
import pytest
from limiting import limited
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx_models import assert_gives, graph_of, model_of, one_node, run, without_ranks

import pullback
from pullback import onnx_backend

IMAGE = np.arange(32, dtype=np.float32).reshape(1, 2, 4, 4)
TOKENS = IMAGE[0]
ROWS = IMAGE[0, 0]
ROW = ROWS[0]
FILTER, OFFSETS = IMAGE[..., :2, :2], np.zeros((1, 8, 3, 3), np.float32)
BOX = (IMAGE, np.float32([[0, 0, 3, 3]]), [0])


def stump(**changes):
    """Gives 1 if the first feature is at most 5, and otherwise 2."""
    attributes = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [5.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
    }
    return one_node("ai.onnx.ml.TreeEnsembleRegressor", ROWS, **attributes | changes)


def branch_to(child, is_leaf):
    return one_node(
        "ai.onnx.ml.TreeEnsemble",
        ROWS,
        tree_roots=[0],
        nodes_modes=numpy_helper.from_array(np.uint8([0])),
        nodes_splits=numpy_helper.from_array(np.float32([5])),
        nodes_featureids=[0],
        nodes_truenodeids=[0],
        nodes_trueleafs=[1],
        nodes_falsenodeids=[child],
        nodes_falseleafs=[is_leaf],
        leaf_targetids=[0],
        leaf_weights=numpy_helper.from_array(np.float32([1])),
    )


def machine(counts):
    return one_node(
        "ai.onnx.ml.SVMClassifier",
        ROWS,
        outputs=2,
        classlabels_ints=range(len(counts)),
        vectors_per_class=counts,
        support_vectors=ROWS[:2].ravel(),
        coefficients=[1.0, -1.0],
        rho=[0.0],
    )


def attention(mask):
    weights = np.ones((4, 12), np.float32)
    return one_node("com.microsoft.Attention", TOKENS, weights, weights[0], mask, num_heads=2)


def microsoft_rotary(**attributes):
    table = ROWS[:, :2]
    return one_node("com.microsoft.RotaryEmbedding", IMAGE, [0], table, table, **attributes)


INVALID = [
    (one_node("GroupNormalization", IMAGE, ROW[:2], ROW[:2], num_groups=0), '"num_groups" cannot'),
    (one_node("LRN", IMAGE, size=-(2**63)), '"size" cannot'),
    (one_node("GlobalLpPool", IMAGE, p=0), '"p" cannot'),
    (one_node("GatherND", ROWS, [[0]], batch_dims=-1), '"batch_dims" cannot'),
    (one_node("RoiAlign", *BOX, output_height=2**40), '"output_height" cannot'),
    (
        one_node("com.microsoft.GroupQueryAttention", TOKENS, num_heads=1, kv_num_heads=2**62),
        '"kv_num_heads" cannot',
    ),
    (one_node("DeformConv", IMAGE, FILTER, OFFSETS, strides=[1]), "does not fit the weight"),
    (one_node("DeformConv", IMAGE, FILTER, OFFSETS, strides=[0, 0]), "a window cannot"),
    (one_node("DeformConv", IMAGE, FILTER, OFFSETS, kernel_shape=[3, 3]), "kernel_shape"),
    (one_node("DeformConv", IMAGE, FILTER, OFFSETS, auto_pad="SAME_UPPER"), '"auto_pad"'),
    (one_node("Conv", IMAGE, FILTER, strides=[1, 1], pads=[0, 0]), "a window cannot"),
    (one_node("Resize", IMAGE, None, np.float32([2, 3]), axes=[2]), "2 scales or sizes"),
    (one_node("Resize", IMAGE, None, np.float32([2, 3]), axes=[2, -2]), "axis 2 twice"),
    (one_node("Resize", IMAGE, None, np.ones(100, np.float32)), "100 axes"),
    (attention(np.int32([4, 4, 0])), "one or two entries"),
    (microsoft_rotary(rotary_embedding_dim=2), r"\[\?,1\]"),
    (stump(target_ids=[0, 1]), "the target 1"),
    (stump(nodes_nodeids=[0, 1, 1]), "node 1 twice"),
    (branch_to(1, is_leaf=0), "no node 1"),
    (branch_to(2**63 - 1, is_leaf=1), "no leaf"),
    (machine([3, -1]), "-1 vectors"),
    (machine([2, 2**31 - 1]), '"coefficients" must have'),
    (machine([1] * 1000), '"rho" must have 499500'),
]


def op_of(value):
    return value[0].graph.node[0].op_type if isinstance(value, tuple) else ""


@pytest.mark.parametrize(("case", "message"), INVALID, ids=op_of)
def test_invalid_attribute(case, message):
    with pytest.raises(pullback.Error, match=message):
        run(*case)


@pytest.mark.parametrize("axis", [2, -3, -(2**40)])
@pytest.mark.parametrize(
    ("op", "inputs", "opset"),
    [
        ("Softmax", [ROWS], 11),
        ("LayerNormalization", [ROWS, ROW], 17),
        ("RMSNormalization", [ROWS, ROW], 23),
    ],
)
def test_axis_is_not_clamped(op, inputs, opset, axis):
    model, feeds = one_node(op, *inputs, axis=axis, opset=opset)
    for variant in (model, without_ranks(model)):
        with pytest.raises(pullback.Error, match=f"{op}.*out of range"):
            run(variant, feeds)


@pytest.mark.parametrize(
    "case",
    [
        one_node("RoiAlign", *BOX, output_height=2**30),
        one_node("RoiAlign", *BOX, sampling_ratio=2**30),
        one_node("MaxRoiPool", IMAGE, np.float32([[0, 0, 0, 3, 3]]), pooled_shape=[2**30, 1]),
    ],
    ids=op_of,
)
def test_attribute_sizes_no_array_while_loading(case):
    with limited(memory=2**24):
        assert onnx_backend.prepare(case[0]).graph.outputs[0].shape[0] == 1


def test_node_that_nothing_leads_to_is_no_tree():
    case = stump(
        nodes_treeids=[0] * 4,
        nodes_nodeids=range(4),
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF", "LEAF"],
        nodes_featureids=[0] * 4,
        nodes_values=[5.0, 0.0, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0, 0],
        nodes_falsenodeids=[2, 0, 0, 0],
        aggregate_function="AVERAGE",
    )
    assert_gives(*case, [np.float32([[1], [1], [2], [2]])])


def test_sequences_of_unequal_lengths_are_not_mapped():
    a, b = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "ab")
    body = graph_of([make_node("Add", ["a", "b"], ["c"])], [a, b], ["c"])
    nodes = [
        make_node("SequenceConstruct", ["x"], ["short"]),
        make_node("SequenceConstruct", ["x", "x"], ["long"]),
        make_node("SequenceMap", ["short", "long"], ["y"], body=body),
    ]
    with pytest.raises(pullback.Error, match="SequenceMap"):
        run(model_of(nodes, {"x": ROW}, ["y"]), {"x": ROW})


def branch(nodes):
    arm = graph_of(nodes, [], nodes[-1].output)
    return make_node("If", ["x"], ["y"], then_branch=arm, else_branch=arm)


def calling(*bodies, **fields):
    """A model that calls F0, where each body is that of a function from "x" to "y"."""
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    functions = [
        helper.make_function("local", f"F{i}", ["x"], ["y"], body, opsets, **fields)
        for i, body in enumerate(bodies)
    ]
    return model_of([call(0, "x", "y")], {"x": np.array(True)}, ["y"], functions=functions)


def call(i, given, result):
    return make_node(f"F{i}", [given], [result], domain="local")


def test_node_without_an_op():
    with pytest.raises(pullback.Error, match="names no op"):
        onnx_backend.prepare(calling([branch([make_node("", [], ["z"])])]))


def test_default_that_refers_to_another_attribute():
    reference = AttributeProto(name="value", ref_attr_name="value", type=AttributeProto.TENSOR)
    constant = make_node("Constant", [], ["y"])
    constant.attribute.append(reference)
    with pytest.raises(pullback.Error, match='default of attribute "value"'):
        onnx_backend.prepare(calling([constant], attribute_protos=[reference]))


def test_recursion_in_both_arms_of_a_branch():
    with pytest.raises(pullback.Error, match="recursive"):
        onnx_backend.prepare(calling([branch([call(0, "x", "z")])]))


def test_calls_count_as_nodes():
    doubling = [[call(i + 1, "x", "z"), call(i + 1, "z", "y")] for i in range(40)]
    model = calling(*doubling, [])
    model.functions[-1].output[0] = "x"
    with limited(nodes=1000), pytest.raises(pullback.Error, match="nodes, but the limit is 1000"):
        onnx_backend.prepare(model)


def test_sparse_tensor_counts_as_unpacked():
    model = model_of([make_node("Neg", ["w"], ["y"])], {}, ["y"])
    values, indices = numpy_helper.from_array(ROW, "w"), numpy_helper.from_array(np.arange(4))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1000]))
    with limited(unpacked=3999), pytest.raises(pullback.Error, match="4000 unpacked bytes"):
        onnx_backend.prepare(model)


@pytest.fixture
def graph():
    return onnx_backend.prepare(one_node("Add", ROW, ROW)[0]).graph


def test_link_cannot_hide_another_behind_a_missing_folder(graph, tmp_path):
    folder, private = tmp_path / "download", tmp_path / "private"
    folder.mkdir()
    private.mkdir()
    (folder / "door").symlink_to(private)
    (folder / "out.data").symlink_to("missing/../door/notes")
    with pytest.raises(pullback.Error, match="outside the model's folder"):
        graph.export_onnx(folder / "out", external_data=True)
    assert not list(private.iterdir())


def test_link_that_leads_back_to_itself(graph, tmp_path):
    (tmp_path / "out").symlink_to("missing/../out")
    with pytest.raises(pullback.Error, match="symbolic links"):
        graph.save(tmp_path / "out")


def test_data_is_not_written_to_a_pipe_that_the_user_did_not_name(graph, tmp_path):
    os.mkfifo(tmp_path / "out.data")
    with pytest.raises(pullback.Error, match="not a regular file"):
        graph.export_onnx(tmp_path / "out", external_data=True)
