"""Loading and saving: foreign and damaged files, external data, and what lies around the ops."""

import io
import pickle
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx_models import (
    assert_gives,
    assert_same,
    graph_of,
    model_of,
    one_node,
    run,
    run_onnxruntime,
)
from pullback._core import _internal

import pullback
from pullback import onnx_backend

X = np.linspace(-1, 1, 40, dtype=np.float32).reshape(2, 20)
W = np.cos(np.arange(400, dtype=np.float32)).reshape(20, 20)
PRODUCT = [make_node("MatMul", ["x", "w"], ["y"])]


def linear():
    return model_of(PRODUCT, {"x": X}, ["y"], {"w": W})


def written(path, model, **options):
    onnx.save(model, path, **options)
    return path


def tuned(path):
    """The graph after a training step, and its new output."""
    graph = pullback.load(path)
    pullback.Trainer(graph, "mse", pullback.optim.SGD(0.1), threads=1).step({"x": X}, X)
    [y] = pullback.Session(graph, threads=1).run({"x": X})
    assert not np.allclose(y, run_onnxruntime(path, {"x": X})[0], atol=1e-3)
    return graph, y


def archive(*members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as file:
        for member in members:
            file.writestr(member, "content")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (archive("metadata.json", "config.json", "model.weights.h5"), "not an HDF5 file"),
        (b"\x89HDF\r\n\x1a\n" + bytes(40), "HDF5 data is damaged"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "damaged or cut short"),
        (archive("model/data.pkl", "model/version"), "PyTorch checkpoint.*torch.onnx.export"),
        (archive("model/data.pkl", "model/constants.pkl"), "TorchScript.*torch.onnx.export"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2), "PyTorch checkpoint"),
        (pickle.dumps({"weights": [1]}), "pickle.*never opened"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors.*only weights"),
        (b"GGUF\x03\0\0\0" + bytes(40), "GGUF.*only weights"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
            "LFS pointer.*git lfs pull",
        ),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"a,b\n1,2\n", "not an? "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_file_is_named_with_its_next_step(content, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(pullback.Error, match=f"model.onnx: .*{message}"):
        pullback.load(tmp_path / "model.onnx")


def test_missing_file_and_plain_folder(tmp_path):
    with pytest.raises(pullback.Error, match="absent.onnx"):
        pullback.load(tmp_path / "absent.onnx")
    with pytest.raises(pullback.Error, match="folder"):
        pullback.load(tmp_path)


def test_format_is_told_by_content(tmp_path):
    (tmp_path / "model.pb").write_bytes(linear().SerializeToString())
    assert_same(pullback.Session(pullback.load(tmp_path / "model.pb")).run({"x": X}), [X @ W])


def test_every_truncation_is_an_error(tmp_path):
    model, _ = one_node("Add", X[0, :2], X[1, :2])
    del model.opset_import[1:]
    content = model.SerializeToString()
    for size in range(len(content)):
        (tmp_path / "cut.onnx").write_bytes(content[:size])
        with pytest.raises(pullback.Error, match="cut.onnx"):
            pullback.load(tmp_path / "cut.onnx")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            [make_node("MatMul", ["w", "x"], ["y"], "fc")],
            r'node "fc" \(MatMul\): cannot multiply f32\[20,20\] by f32\[2,20\]',
        ),
        ([make_node("Relu", ["z"], ["y"])], 'nothing in the model gives the value "z"'),
        ([make_node("Relu", ["y"], ["y"])], '"y" depends on itself'),
        (PRODUCT * 2, '"y" is defined twice'),
        ([make_node("Add", ["x"], ["y"])], "input 1 is missing"),
        ([make_node("Softmax", ["x"], ["y"], axis=1.0)], '"axis" must be an integer'),
    ],
)
def test_invalid_graph_names_its_fault(nodes, message):
    with pytest.raises(pullback.Error, match=message):
        onnx_backend.prepare(model_of(nodes, {"x": X}, ["y"], {"w": W}))


def test_lacking_ops_fail_only_the_runs_that_need_them():
    nodes = [
        *PRODUCT,
        make_node("Novel", ["x"], ["a"], domain="local"),
        make_node("Relu", ["x"], ["b"], leak=0.5),
        make_node("Add", ["a", "b"], ["z"]),
    ]
    graph = onnx_backend.prepare(model_of(nodes, {"x": X}, ["y", "z"], {"w": W})).graph
    assert_same(pullback.Session(graph).run({"x": X}, ["y"]), [X @ W])
    with pytest.raises(pullback.Error, match=r'(?s)Relu \(attribute "leak"\).*local.Novel'):
        pullback.Session(graph).run({"x": X})


def test_nodes_may_come_in_any_order():
    nodes = [make_node("Neg", ["y"], ["z"]), *PRODUCT]
    assert_gives(model_of(nodes, {"x": X}, ["z"], {"w": W}), {"x": X}, [-X @ W])


def test_initializer_that_is_an_input_is_a_default():
    model = model_of(PRODUCT, {"x": X, "w": W}, ["y"], {"w": W})
    assert_gives(model, {"x": X}, [X @ W])
    assert_gives(model, {"x": X, "w": W.T}, [X @ W.T])


def test_arm_that_does_not_fit_fails_only_if_it_runs():
    squeezed = graph_of([make_node("Squeeze", ["x", "axes"], ["a"])], [], ["a"])
    kept = graph_of([make_node("Identity", ["x"], ["b"])], [], ["b"])
    node = make_node("If", ["thin"], ["y"], then_branch=squeezed, else_branch=kept)
    feeds = {"x": X, "thin": np.array(False)}
    model = model_of([node], feeds, ["y"], {"axes": np.array([0])})
    assert_gives(model, feeds, [X])
    with pytest.raises(pullback.Error, match="cannot squeeze axis 0"):
        run(model, feeds | {"thin": np.array(True)})


def function(name, nodes, **attributes):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, opsets, **attributes)


def test_functions_nest_and_pass_on_their_attributes():
    leaky = make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"
    inner = function("Inner", [leaky], attribute_protos=[helper.make_attribute("slope", 0.5)])
    calls = [
        make_node("Inner", ["a"], ["half"], domain="local"),
        make_node("Inner", ["half"], ["b"], domain="local", slope=0.25),
    ]
    node = make_node("Outer", ["x"], ["y"], domain="local")
    model = model_of([node], {"x": X}, ["y"], functions=[inner, function("Outer", calls)])
    assert_gives(model, {"x": X}, [np.where(X > 0, X, X / 8)])


def test_recursive_function_is_refused():
    endless = function("Again", [make_node("Again", ["a"], ["b"], domain="local")])
    node = make_node("Again", ["x"], ["y"], domain="local")
    with pytest.raises(pullback.Error, match="recursive"):
        onnx_backend.prepare(model_of([node], {"x": X}, ["y"], functions=[endless]))


def in_typed_field():
    model = model_of(PRODUCT, {"x": X}, ["y"])
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, W.shape, W.ravel()))
    return model


def in_constant():
    return model_of(
        [make_node("Constant", [], ["w"], value=numpy_helper.from_array(W)), *PRODUCT],
        {"x": X},
        ["y"],
    )


def in_sparse_initializer():
    model = model_of(PRODUCT, {"x": X}, ["y"])
    values, indices = (
        numpy_helper.from_array(W[0], "w"),
        numpy_helper.from_array(np.arange(20) * 21),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, W.shape))
    return model


def in_subgraph():
    arm = graph_of([make_node("MatMul", ["x", "w"], ["a"])], [], ["a"], {"w": W})
    other = graph_of([make_node("Neg", ["x"], ["b"])], [], ["b"])
    node = make_node("If", ["yes"], ["y"], then_branch=arm, else_branch=other)
    return model_of([node], {"x": X}, ["y"], {"yes": np.array(True)})


def in_attribute():
    node = make_node(
        "LinearRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        coefficients=W.ravel(),
        intercepts=W[0],
        targets=20,
    )
    return model_of([node], {"x": X}, ["y"])


@pytest.mark.parametrize(
    "make", [linear, in_typed_field, in_constant, in_sparse_initializer, in_subgraph, in_attribute]
)
def test_weight_is_saved_where_it_was(make, tmp_path):
    model = make()
    helper.set_model_props(model, {"author": "someone"})
    unknown_field = b"\xc0\x3e\x07"
    content = model.SerializeToString() + unknown_field
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    assert_same(
        pullback.Session(pullback.load(path)).run({"x": X}), run_onnxruntime(path, {"x": X})
    )
    pullback.load(path).save(path)
    assert path.read_bytes() == content

    graph, y = tuned(path)
    graph.save(path)
    assert_same(run_onnxruntime(path, {"x": X}), [y])
    assert unknown_field in path.read_bytes()
    assert onnx.load(path).metadata_props[0].value == "someone"


@pytest.mark.parametrize("destination", ["model.onnx", "tuned.onnx", "elsewhere/model.onnx"])
def test_external_data_travels_with_the_model(destination, tmp_path):
    path = written(
        tmp_path / "model.onnx", linear(), save_as_external_data=True, location="weights"
    )
    (tmp_path / "elsewhere").mkdir()
    graph, y = tuned(path)
    graph.save(tmp_path / destination)
    assert (tmp_path / destination).stat().st_size < W.nbytes
    assert_same(run_onnxruntime(tmp_path / destination, {"x": X}), [y])
    assert_same(run_onnxruntime(path, {"x": X}), [y if destination == "model.onnx" else X @ W])


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../outer", "outside the model's folder"),
        ("{folder}/outer", "outside the model's folder"),
        ("link", "outside the model's folder"),
        ("short", "truncated"),
        ("absent", "absent"),
    ],
)
def test_bad_external_data_is_refused(location, message, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "outer").write_bytes(W.tobytes())
    (folder / "link").symlink_to(tmp_path / "outer")
    (folder / "short").write_bytes(W.tobytes()[:-1])
    model = linear()
    weight = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, location.format(folder=tmp_path))
    weight.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(pullback.Error, match=f'tensor "w": .*{message}'):
        pullback.load(folder / "model.onnx")


SMALL_FLOATS = [
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
]


@pytest.mark.parametrize(
    "name", [*SMALL_FLOATS, "float8_e8m0fnu", "int4", "uint4", "int2", "uint2"]
)
@pytest.mark.parametrize("raw", [False, True])
def test_every_value_of_a_small_type_is_read(name, raw):
    dtype = np.dtype(getattr(ml_dtypes, name))
    bits = (ml_dtypes.finfo if "float" in name else ml_dtypes.iinfo)(dtype).bits
    values = np.arange(2**bits, dtype=np.uint8).view(dtype)
    values = values[np.isfinite(values.astype(np.float32)) | raw][1:]
    element = helper.np_dtype_to_tensor_dtype(dtype)
    model = model_of([make_node("Cast", ["w"], ["y"], to=TensorProto.FLOAT)], {}, ["y"])
    model.graph.initializer.append(
        numpy_helper.from_array(values, "w")
        if raw
        else helper.make_tensor("w", element, values.shape, values)
    )
    np.testing.assert_array_equal(run(model, {})[0], values.astype(np.float32))


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_small_floats_round_as_in_ml_dtypes(name):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = halves[~np.isnan(halves)].astype(np.float32)
    got = np.asarray(pullback.astype(x, name))
    np.testing.assert_array_equal(got.astype(np.float32), x.astype(got.dtype).astype(np.float32))


def test_backend_runs_a_lone_node():
    assert_same(onnx_backend.run_node(PRODUCT[0], [X, W])["y"], X @ W)
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("TPU")


def test_stored_scales_give_a_plan_static_shapes():
    image = X.reshape(1, 2, 4, 5)
    model, feeds = one_node("Resize", image, None, np.float32([1, 1, 2, 1.5]))
    graph = onnx_backend.prepare(model).graph
    planned = _internal.planned_ops(pullback.Session(graph), feeds, graph.outputs)
    assert set(planned) == {"take"}
