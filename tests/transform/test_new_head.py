"""Which layer a new head replaces, and that the saved file keeps every other node."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization
from tiny import blobs, mlp, result, weights_in

import pullback

X, _ = blobs(12)
RNG = np.random.default_rng(0)
WEIGHTS = {
    name: RNG.normal(size=shape).astype("f")
    for name, shape in {"a": (4, 6), "w": (6, 3), "b": 3, "g": 3, "column": (6, 1)}.items()
} | {"t": np.float32(2), "one": np.float32(1), "v": np.ones(3, "f"), "last": np.array([-1])}


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(body, weights=WEIGHTS, *, signature="(float[n,4] x) => (float[n,k] y)", opset=17):
    header = f'<ir_version: {3 if opset < 9 else 8}, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} g {signature} {{ {body} }}")
    read = {name for node in model.graph.node for name in node.input}
    for name in sorted(read & weights.keys()):
        tensor = numpy_helper.from_array(np.asarray(weights[name]), name)
        model.graph.initializer.append(tensor)
        if opset < 9:
            model.graph.input.append(
                helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
            )
    onnx.save(onnx.shape_inference.infer_shapes(model), "m.onnx")
    return "m.onnx"


def in_onnxruntime(path, feeds, value=None):
    model = onnx.load(path)
    if value and value not in [output.name for output in model.graph.output]:
        model.graph.output.add(name=value)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(value and [value], feeds)[0]


def with_random_head(path, **options):
    """Saves new.onnx, and returns the head as a function."""
    new = pullback.with_new_head(pullback.load(path), 5, **options)
    weight, bias = (
        np.random.default_rng(1).normal(size=new[name].shape).astype("f")
        for name in ["head.weight", "head.bias"]
    )
    pullback.set_value(new["head.weight"], weight)
    pullback.set_value(new["head.bias"], bias)
    new.save("new.onnx")
    onnx.checker.check_model("new.onnx", full_check=True)
    return lambda features: features @ weight + bias


def kept_and_added(old, new="new.onnx"):
    before, after = onnx.load(old), onnx.load(new)
    assert before.opset_import == after.opset_import
    kept = [node.op_type for node in after.graph.node if node in before.graph.node]
    return kept, [node.op_type for node in after.graph.node if node not in before.graph.node]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def log_softmax(x):
    return np.log(softmax(x))


HIDDEN = "p = MatMul(x, a) h = Tanh(p)"
SCORES = f"{HIDDEN} z = Gemm(h, w, b)"


@pytest.mark.parametrize(
    ("tail", "activation"),
    [
        ("y = Div(z, t)", None),
        ("e = Exp(t) y = Mul(e, z)", None),
        ("s = Div(z, t) y = Softmax(s)", softmax),
        ("s = Softmax(z) y = Log(s)", log_softmax),
        ("s = Softmax(z) c = Max(s, t) y = Log(c)", log_softmax),
        ("s = LogSoftmax(z) y = Exp(s)", softmax),
        ("e = Exp(z) s = ReduceSum(e, last) y = Div(e, s)", softmax),
        ("s = ReduceLogSumExp<axes=[1]>(z) y = Sub(z, s)", None),
        ("y = LpNormalization(z)", None),
        ("s = Softmax(z) y = Gather<axis=1>(s, last)", softmax),
        ("o = Gemm(p, w, g) s = Add(z, o) y = Div(s, t)", None),
        (
            "s = ReduceL2<axes=[1]>(z) m = Max(s, t) l = Shape(z) e = Expand(m, l) y = Div(z, e)",
            None,
        ),
        ("y = LayerNormalization(z, g, b)", None),
        ("s = BatchNormalization(z, g, b, b, v) y = Softmax(s)", softmax),
        ("s = Div(z, t) c = Tanh(s) y = Mul(c, t)", None),
        ("m = MatMul(h, column) s = Sigmoid(m) r = Sub(one, s) y = Concat<axis=1>(r, s)", softmax),
    ],
)
def test_the_classifier_is_replaced_whatever_follows_it(tail, activation):
    head = with_random_head(write(f"{SCORES} {tail}"))
    want = head(np.tanh(X @ WEIGHTS["a"]))
    got = in_onnxruntime("new.onnx", {"x": X})
    np.testing.assert_allclose(got, activation(want) if activation else want, atol=1e-5)
    assert kept_and_added("m.onnx")[0] == ["MatMul", "Tanh"]
    assert weights_in("new.onnx").keys() == {"a", "head.weight", "head.bias"}


@pytest.mark.parametrize(
    "tail",
    [
        "y = Relu(z)",
        "y = Tanh(z)",
        "s = Sigmoid(z) y = Mul(z, s)",
        "s = Tanh(z) y = LpNormalization(s)",
        "s = Relu(z) y = LayerNormalization(s, g, b)",
        "r = MatMul(p, w) s = Add(z, r) y = LayerNormalization(s, g, b)",
    ],
)
def test_features_are_not_taken_for_scores(tail):
    head = with_random_head(write(f"{SCORES} {tail}"))
    want = head(in_onnxruntime("m.onnx", {"x": X}))
    np.testing.assert_allclose(in_onnxruntime("new.onnx", {"x": X}), want, atol=1e-4)
    assert kept_and_added("m.onnx")[1] == ["MatMul", "Add"]


@pytest.mark.parametrize(
    "norm",
    [
        "y = LayerNormalization(z, g, b)",
        "s = ReduceL2<axes=[2]>(z) r = Reciprocal(s) y = Mul(z, r)",
    ],
)
def test_normalised_tokens_are_features(norm):
    signature = "(float[n,4,4] x) => (float[n,4,3] y)"
    head = with_random_head(write(f"{HIDDEN} z = MatMul(h, w) {norm}", signature=signature))
    feeds = {"x": X.reshape(3, 4, 4)}
    want = head(in_onnxruntime("m.onnx", feeds).mean(1))
    np.testing.assert_allclose(in_onnxruntime("new.onnx", feeds), want, atol=1e-5)


@pytest.mark.parametrize(
    "layer",
    [
        "f = Reshape(h, flat) z = Gemm(f, w, b) y = Reshape(z, parted)",
        'z = Einsum<equation="ntf,fc->ntc">(h, w) y = Add(z, b)',
    ],
)
def test_a_classifier_of_tokens_keeps_their_axis(layer):
    shapes = {"flat": np.array([-1, 6]), "parted": np.array([-1, 4, 3])}
    signature = "(float[n,4,4] x) => (float[n,4,3] y)"
    head = with_random_head(write(f"{HIDDEN} {layer}", WEIGHTS | shapes, signature=signature))
    x = X.reshape(3, 4, 4)
    want = head(np.tanh(x @ WEIGHTS["a"]))
    np.testing.assert_allclose(in_onnxruntime("new.onnx", {"x": x}), want, atol=1e-5)
    assert kept_and_added("m.onnx") == (["MatMul", "Tanh"], ["MatMul", "Add"])


@pytest.mark.parametrize(
    ("choice", "shape", "choose"),
    [
        ("y = Gather<axis=1>(z, final)", "n,3", lambda s, rows: s[:, -1]),
        ("f = Flatten<axis=2>(z) y = Gather(f, rows)", "n,3", lambda s, rows: np.vstack(s)[rows]),
        ("s, e, o = Split<axis=-1>(z) y = Squeeze(s, last)", "n,4", lambda s, rows: s),
    ],
)
def test_a_classifier_is_replaced_behind_a_choice_of_tokens_or_classes(choice, shape, choose):
    signature = f"(float[n,4,4] x, int64[n] rows) => (float[{shape}] y)"
    body = f"{HIDDEN} z = MatMul(h, w) {choice}"
    head = with_random_head(write(body, WEIGHTS | {"final": np.array(-1)}, signature=signature))
    x, rows = X.reshape(3, 4, 4), np.array([2, 7, 8])
    got = in_onnxruntime("new.onnx", {"x": x} | ({"rows": rows} if "rows" in choice else {}))
    np.testing.assert_allclose(got, choose(head(np.tanh(x @ WEIGHTS["a"])), rows), atol=1e-5)
    assert kept_and_added("m.onnx")[0] == ["MatMul", "Tanh"]


@pytest.mark.parametrize("opset", [8, 11, 13, 18])
@pytest.mark.parametrize("pool", ["mean", "cls"])
def test_pooling_is_written_in_the_opset_of_the_file(opset, pool):
    body = "p = MatMul(x, a) m = Cast<to=1>(mask) s = ReduceMax<keepdims=0>(m) y = Mul(p, s)"
    signature = "(float[n,t,4] x, int64[n,t] mask) => (float[n,t,6] y)"
    head = with_random_head(write(body, signature=signature, opset=opset), pool=pool)
    x, mask = X.reshape(4, 3, 4), np.tri(4, 3, dtype=np.int64)
    tokens = x @ WEIGHTS["a"]
    mean = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
    got = in_onnxruntime("new.onnx", {"x": x, "mask": mask})
    np.testing.assert_allclose(got, head(mean if pool == "mean" else tokens[:, 0]), atol=1e-4)
    assert kept_and_added("m.onnx")[0] == ["MatMul", "Cast", "ReduceMax", "Mul"]


@pytest.mark.parametrize("opset", [8, 13, 18])
def test_a_softmax_over_each_pixel_is_written_in_the_opset_of_the_file(opset):
    body = "h = Tanh(x) z = Conv(h, w) t = Transpose<perm=[0,2,3,1]>(z) y = Softmax<axis=3>(t)"
    signature = "(float[n,4,2,3] x) => (float[n,2,3,7] y)"
    weights = {"w": np.ones((7, 4, 1, 1), "f")}
    head = with_random_head(write(body, weights, signature=signature, opset=opset))
    x = X.reshape(2, 4, 2, 3)
    want = softmax(head(np.tanh(x).transpose(0, 2, 3, 1)))
    np.testing.assert_allclose(in_onnxruntime("new.onnx", {"x": x}), want, atol=1e-5)
    assert kept_and_added("m.onnx")[0] == ["Tanh"]


class Rows(quantization.CalibrationDataReader):
    def __init__(self):
        self.rows = iter([{"x": X}])

    def get_next(self):
        return next(self.rows, None)


@pytest.mark.parametrize("kind", ["dynamic", "QDQ", "QOperator"])
@pytest.mark.parametrize("layer", ["z = Gemm(h, w, b)", "m = MatMul(h, w) z = Add(m, b)"])
@pytest.mark.parametrize("hidden", ["Tanh", "Sigmoid"])
def test_a_quantised_classifier_is_replaced_and_the_rest_stays_quantised(kind, layer, hidden):
    write(f"p = MatMul(x, a) h = {hidden}(p) {layer} y = Div(z, t)")
    if kind == "dynamic":
        quantization.quantize_dynamic("m.onnx", "q.onnx")
    else:
        quantization.quantize_static("m.onnx", "q.onnx", Rows(), quantization.QuantFormat[kind])
    head = with_random_head("q.onnx")
    # Rounding to 8 bits moves each of the six features by about 0.01.
    want = head(in_onnxruntime("m.onnx", {"x": X}, "h"))
    np.testing.assert_allclose(in_onnxruntime("new.onnx", {"x": X}), want, atol=0.15)
    kept, added = kept_and_added("q.onnx")
    product = {"dynamic": "MatMulInteger", "QDQ": "MatMul", "QOperator": "QLinearMatMul"}[kind]
    assert [op for op in kept if "MatMul" in op or "Gemm" in op] == [product]
    assert added in (["MatMul", "Add"], ["Cast", "Cast", "Sub", "Mul", "MatMul", "Add"])


def test_a_head_on_a_quantised_model_trains_with_all_that_comes_before_it():
    write("s = LayerNormalization(x, gain) p = MatMul(s, a) y = Tanh(p)", WEIGHTS | {"gain": X[0]})
    quantization.quantize_dynamic("m.onnx", "q.onnx")
    np.savez("d.npz", x=X, y=np.arange(len(X)) % 3)
    options = ["--data", "d.npz", "--new-head", "--lr", 0.1, "--epochs", 20]
    report = result("train", "q.onnx", *options, "-o", "new.onnx")
    assert report["parameter_count"] == 4 + 4 * 6 + 6 * 3 + 3
    scores = in_onnxruntime("new.onnx", {"x": X})
    assert log_softmax(scores)[range(len(X)), np.arange(len(X)) % 3].mean() > np.log(1 / 2)
    assert "MatMulInteger" in kept_and_added("q.onnx")[0]


def test_names_that_the_head_takes_are_given_up_also_inside_branches():
    branch = "b{0} () => (float[n,6] r{0}) {{ r{0} = {1}(logits) }}"
    first, second = branch.format(1, "Tanh"), branch.format(2, "Neg")
    body = f"""logits = MatMul(x, weight) c = Constant<value = bool {{1}}>()
        y = If<then_branch = {first}, else_branch = {second}>(c)"""
    model = onnx.load(write(body, {"weight": WEIGHTS["a"]}))
    model.graph.node[0].input[1] = model.graph.initializer[0].name = "head.weight"
    onnx.save(model, "m.onnx")
    head = with_random_head("m.onnx")
    want = head(np.tanh(X @ WEIGHTS["a"]))
    np.testing.assert_allclose(in_onnxruntime("new.onnx", {"x": X}), want, atol=1e-5)
    assert [node.op_type for node in onnx.load("new.onnx").graph.node][2] == "If"


def test_weights_trained_before_and_after_are_saved_with_the_external_data():
    onnx.save(onnx.load(mlp("m.onnx")), "m.onnx", save_as_external_data=True, size_threshold=40)
    graph = pullback.load("m.onnx")
    pullback.set_value(graph["fc0.weight"], np.full((8, 4), 2, "f"))
    new = pullback.with_new_head(pullback.with_new_head(graph, 7), 2).clone()
    pullback.set_value(new["fc0.bias"], np.full(8, 3, "f"))
    new.save("new.onnx")
    saved = weights_in("new.onnx")
    assert saved.keys() == {"rows", "fc0.weight", "fc0.bias", "head.weight", "head.bias"}
    assert (saved["fc0.weight"] == 2).all() and (saved["fc0.bias"] == 3).all()
    assert saved["head.weight"].shape == (8, 2)
    assert kept_and_added("m.onnx") == (["Reshape", "Gemm", "Tanh"], ["MatMul", "Add"])


def test_a_graph_in_another_dtype_is_exported():
    graph = pullback.load(mlp("m.onnx")).astype("float64")
    pullback.with_new_head(graph, 2).save("new.onnx")
    assert in_onnxruntime("new.onnx", {"x": X.astype("d")}).dtype == np.float64


@pytest.mark.parametrize("last", [None, "Tanh"])
def test_the_scaling_of_the_old_targets_is_cut_off_and_that_of_the_features_stays(last):
    rows = np.column_stack([X * 100 + 5000, X[:, 0] * 1000 + 1e5])
    np.savetxt("t.csv", rows, delimiter=",", header="a,b,c,d,y", comments="")
    options = ["--data", "t.csv", "--scale", "standard", "--epochs", 1, "--lr", 0.01]
    result("train", mlp("m.onnx", (4, 8, 1), last=last), *options, "-o", "scaled.onnx")
    assert kept_and_added("m.onnx", "scaled.onnx")[0][:3] == ["Gemm", "Tanh", "Gemm"]
    head = with_random_head("scaled.onnx")
    feeds = {"x": rows[:, :4].astype("f")}
    features = in_onnxruntime("scaled.onnx", feeds, "z1" if last else "h1")
    want = head(np.tanh(features) if last else features)
    np.testing.assert_allclose(in_onnxruntime("new.onnx", feeds), want, atol=1e-5)
    assert [name for name in weights_in("new.onnx") if "scaling/y" in name] == []
