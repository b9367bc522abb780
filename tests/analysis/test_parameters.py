"""Which stored floats are learned: by their use, their values, their names and the exporter."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from tiny import save_model

import pullback as pb

RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.normal(size=shape).astype("f")


def roles(graph):
    summary = pb.summary(graph)
    return {entry["name"]: entry["role"] for entry in summary["parameters"] + summary["frozen"]}


def trained(graph):
    return {weight.name for weight in graph.parameters}


class Layers:
    """A graph with an input [batch, 16, 8], whose layers have random weights."""

    def __init__(self):
        self.graph = pb.Graph()
        self.x = self.graph.placeholder("x", "float32", [None, 16, 8])
        self.positions = self.graph.placeholder("positions", "int64", [16])

    def stored(self, *shape):
        return self.graph.constant(noise(*shape))

    def product(self, x):
        return x @ self.stored(x.shape[-1], 8)

    def dense(self, x):
        return self.product(x) + self.stored(8)

    @property
    def hidden(self):
        return pb.tanh(self.dense(self.x))


def inside(function):
    return lambda m, w: m.dense(function(m.hidden, w))


def rotary(m, frequencies):
    angles = m.positions.astype("float32")[:, None] * frequencies
    return m.dense(m.hidden * pb.cos(angles) + m.hidden * pb.sin(angles))


def attention(m, bias):
    return pb.softmax(m.hidden @ pb.swapaxes(m.hidden, 1, 2) + bias) @ m.hidden


def bias_on_mask(m, bias):
    return attention(m, m.graph.placeholder("mask", "float32", [None, 1, 16]) + bias)


def distances(m, centres):
    return m.dense(pb.sum(pb.square(m.x[:, :, None] - centres), -1))


def vote(m, activation, share):
    return activation(m.dense(m.hidden)) * share + activation(m.dense(m.hidden)) * share


def last_conv(m, filters):
    return pb.conv(pb.reshape(m.hidden, [-1, 1, 128]), filters)


ANGLES = np.arange(16)[:, None] / 100 ** np.linspace(0, 1, 4)
ENCODING = np.hstack([np.sin(ANGLES), np.cos(ANGLES)])
FOURIER = np.fft.rfft(np.diag(np.hanning(64))).imag.T
BANDS = np.maximum(0, 1.3 - abs(np.arange(8)[:, None] - np.arange(0, 8, 2)))
LATER = np.triu(np.ones((16, 16)), 1)
ADDED, MULTIPLIED = inside(pb.add), inside(pb.multiply)
CONVOLVED = inside(lambda h, w: pb.conv(pb.reshape(h, [-1, 1, 128]), w))

# The role, how the value is used, and the value.
FIXED = [
    ("frequencies", rotary, noise(8)),
    ("sinusoids", ADDED, ENCODING),
    ("sinusoids", ADDED, ENCODING / 8),
    ("sinusoids", ADDED, ENCODING * (np.arange(16) != 1)[:, None]),
    ("sinusoids", CONVOLVED, FOURIER[:, None]),
    ("doubtful", MULTIPLIED, np.cos(np.arange(16)[:, None] % 4 * noise(8))),
    ("filter", CONVOLVED, np.array([[[0.1, 0.8, 0.1]]])),
    ("filter", CONVOLVED, np.array([[[-0.3, 0, 0.3]]])),
    ("filter", inside(pb.matmul), BANDS),
    ("series", lambda m, w: pb.softmax(m.hidden) @ w, np.arange(8.0)[:, None]),
    ("series", attention, -0.3 * np.arange(16.0)),
    ("mask", attention, -100 * LATER),
    ("mask", attention, np.where(LATER, -np.inf, 0)),
    ("mask", MULTIPLIED, LATER[:, :8]),
    ("doubtful", attention, np.zeros((16, 16))),
    ("grid", ADDED, np.tile([0.5, 1.5, 2.5, 3.5], 2)),
    ("initial state", lambda m, w: m.dense(m.hidden + w @ m.stored(8, 8)), np.zeros((16, 8))),
    ("initial state", inside(lambda h, w: h + pb.sigmoid(h) * w), np.zeros((1, 8))),
    ("input scaling", lambda m, w: m.dense(m.x * w), noise(8)),
    (
        "input scaling",
        lambda m, w: m.dense(m.x @ m.graph.constant(BANDS.astype("f")) + w),
        noise(4),
    ),
    ("output scaling", lambda m, w: m.dense(m.hidden) * w, noise(8)),
    ("output scaling", lambda m, w: m.product(m.hidden) * m.stored(8) + w, noise(8)),
    ("output scaling", lambda m, w: vote(m, pb.softmax, w), noise(8)),
    ("filter", lambda m, w: w @ m.product(m.hidden), np.eye(16, k=1)),
    ("filter", last_conv, np.array([[[0.1, 0.8, 0.1]]])),
    ("sinusoids", last_conv, FOURIER[:, None]),
    ("filter", lambda m, w: m.hidden @ (m.stored(8, 4) * w), BANDS),
    ("mask", lambda m, w: m.product(m.hidden) + w, -100 * LATER[3, :8]),
    ("statistic", lambda m, w: m.dense((m.hidden - w) * m.stored(8)), noise(8)),
    ("scalar", MULTIPLIED, np.array(0.3)),
]
LEARNED = [
    ("bias", ADDED, noise(16, 8)),
    ("bias", ADDED, np.zeros(8)),
    ("bias", ADDED, np.repeat([0.0, 1, 0, 0], 2)),
    ("bias", attention, noise(16, 16)),
    ("bias", bias_on_mask, noise(16, 16)),
    ("bias", lambda m, w: m.product(m.hidden) - w, noise(8)),
    ("bias", lambda m, w: pb.layer_norm(m.hidden, m.stored(8), w), noise(8)),
    ("scale", lambda m, w: pb.layer_norm(m.hidden, w), np.ones(8)),
    ("scale", lambda m, w: m.dense(pb.layer_norm(m.x, w)), noise(8)),
    ("scale", lambda m, w: m.hidden + m.dense(m.hidden) * w, np.zeros((1, 8))),
    ("scale", MULTIPLIED, np.full(8, 1e-5)),
    ("scale", lambda m, w: m.dense(pb.sigmoid(m.hidden) * w), noise(8)),
    ("scale", lambda m, w: pb.layer_norm(pb.sigmoid(m.hidden), w), noise(8)),
    ("scale", lambda m, w: m.hidden + (h := m.hidden) * pb.sigmoid(h) * w, noise(8)),
    ("centre", distances, noise(5, 8)),
    ("embedding", lambda m, w: m.dense(m.x + pb.take(w, m.positions)), noise(16, 8)),
    ("weight", lambda m, w: m.dense(pb.sin(m.x @ w)), noise(8, 8)),
    ("weight", inside(pb.matmul), np.zeros((8, 3))),
    ("weight", inside(pb.matmul), np.eye(8)),
    ("weight", CONVOLVED, np.cumsum(noise(4, 1, 32), -1)),
]


def using(use, value, name="it"):
    model = Layers()
    model.graph.set_outputs([use(model, model.graph.constant(value.astype("f"), name))])
    return model.graph


@pytest.mark.parametrize(
    ("role", "use", "value", "learns"),
    [(*case, False) for case in FIXED] + [(*case, True) for case in LEARNED],
)
def test_use_and_values_tell_the_role(role, use, value, learns):
    graph = using(use, value)
    assert roles(graph)["it"] == role
    assert ("it" in trained(graph)) == learns


@pytest.mark.parametrize(
    ("name", "use", "value", "learns"),
    [
        ("head.temperature", lambda m, w: m.dense(m.hidden) / w, np.array(2.0), True),
        ("LeakyRelu/alpha", MULTIPLIED, np.array(0.2), False),
        ("pos_embed", lambda m, w: m.dense(m.x + w), np.zeros((16, 8)), True),
        ("pos_embed", ADDED, ENCODING, False),
        ("attention.bias", MULTIPLIED, LATER[:, :8], False),
        ("norm.running_mean", ADDED, noise(8), False),
        ("w0", lambda m, w: vote(m, pb.softmax, w), np.array([0.5]), False),
        ("weight", lambda m, w: vote(m, pb.sigmoid, w), noise(8), False),
        ("w", lambda m, w: vote(m, lambda h: pb.exp(pb.log_softmax(h)), w), noise(1), False),
        ("bias", lambda m, w: pb.mean(pb.sigmoid(m.dense(m.hidden)), 1) + w, noise(8), False),
        ("temperature", lambda m, w: pb.log(pb.softmax(m.hidden)) / w, np.array(2.0), True),
        ("window", lambda m, w: m.hidden @ w, BANDS, False),
        ("b_mean", ADDED, noise(8), True),
        ("pullback.scaling/weight", inside(pb.matmul), noise(8, 8), False),
    ],
)
def test_names_are_evidence(name, use, value, learns):
    assert (name in trained(using(use, value, name))) == learns


HAND_MADE = {
    "eye": lambda rows, columns: np.eye(rows, columns),
    "scaled eye": lambda rows, columns: 4 * np.eye(rows, columns),
    "ones": lambda rows, columns: np.ones((rows, columns)),
    "integers": lambda rows, columns: np.arange(rows * columns).reshape(rows, columns) % 3 // 2 * 2,
    "arange": lambda rows, columns: np.arange(rows * columns).reshape(rows, columns),
}


@pytest.mark.parametrize("fill", HAND_MADE)
@pytest.mark.parametrize("only", [True, False], ids=["only", "last"])
@pytest.mark.parametrize(
    ("op", "x", "shape", "bias"),
    [
        ("MatMul", [3], (3, 3), (3,)),
        ("MatMul", [8], (8, 1), (1,)),
        ("Gemm", [8], (8, 4), (4,)),
        ("Conv", [3, 5, 5], (2, 3, 1, 1), (2,)),
        ("Conv", [1, 5, 5], (4, 1, 3, 3), (4,)),
    ],
)
def test_the_last_layer_trains_whatever_it_holds(op, x, shape, bias, only, fill, tmp_path):
    weights = {"p": HAND_MADE[fill](shape[0], np.prod(shape[1:])).reshape(shape).astype("f")}
    weights["q"] = np.arange(1, bias[0] + 1, dtype="f")
    steps = [(op, "p"), ("Add", "q")] if op == "MatMul" else [(op, "p", "q")]
    if not only:
        weights["first"] = noise(x[-1], x[-1])
        steps = [("MatMul", "first"), ("Sigmoid",), *steps]
    nodes = chain(*steps, ("Softmax",))
    path = save_model(tmp_path / "m.onnx", nodes, {"x": ["n", *x]}, {"y": None}, weights)
    assert trained(pb.load(path)) == weights.keys()


@pytest.mark.parametrize("fill", HAND_MADE)
def test_a_lone_embedding_trains_whatever_it_holds(fill, tmp_path):
    nodes, ids = [make_node("Gather", ["p", "x"], ["y"])], (onnx.TensorProto.INT64, ["n"])
    weights = {"p": HAND_MADE[fill](8, 4).astype("f")}
    path = save_model(tmp_path / "m.onnx", nodes, {"x": ids}, {"y": ["n", 4]}, weights)
    assert trained(pb.load(path)) == {"p"}


def test_an_only_layer_stays_fixed_if_the_file_says_so(tmp_path):
    weights, signature = {"p": 4 * np.eye(4, dtype="f")}, ["b_p: BUFFER target='p'"]
    nodes = chain(("MatMul", "p"), prefix="node_")
    assert not exported(tmp_path / "m.onnx", "pytorch", nodes, weights, signature).parameters


@pytest.mark.parametrize("rows", [8, 512])
def test_the_caches_of_a_fused_rotary_embedding_stay_fixed(rows, tmp_path):
    angles = np.arange(rows, dtype="f")[:, None] / 1e5 ** np.linspace(0, 1, 8, False, dtype="f")
    weights = {"a": noise(16, 16), "b": noise(16, 16), "c": np.cos(angles), "s": np.sin(angles)}
    nodes = chain(("MatMul", "a"), ("RotaryEmbedding", "ids", "c", "s"), ("MatMul", "b"))
    nodes[1].domain = "com.microsoft"
    inputs = {"x": ["n", "t", 16], "ids": (onnx.TensorProto.INT64, ["n", "t"])}
    model = onnx.load(save_model(path := tmp_path / "m.onnx", nodes, inputs, {"y": None}, weights))
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, path)
    assert trained(pb.load(path)) == {"a", "b"}


def test_doubt_is_listed_with_its_reason():
    [entry] = pb.summary(using(inside(pb.maximum), noise(8)))["frozen"]
    assert (entry["role"], entry["reason"]) == ("doubtful", "no known kind of layer uses it")


def exported(path, producer, nodes, weights, signature=None, folded=None):
    save_model(path, nodes, {"x": ["n", 4]}, {"y": ["n", 4]}, weights)
    model = onnx.load(path)
    model.producer_name = producer
    if signature:
        key = "pkg.torch.export.ExportedProgram.graph_signature"
        model.graph.metadata_props.add(key=key, value="\n# inputs\n" + "\n".join(signature))
    for name, sources in (folded or {}).items():
        info = model.graph.value_info.add(name=name)
        info.metadata_props.add(key="pkg.onnxscript.optimizer.folded_from", value=str(sources))
    onnx.save(model, path)
    return pb.load(path)


def chain(*steps, prefix="/"):
    """Nodes that apply each (op, operand...) in turn."""
    names = ["x", *(f"h{i}" for i in range(1, len(steps))), "y"]
    return [
        make_node(op, [names[i], *operands], [names[i + 1]], f"{prefix}{op}_{i}")
        for i, (op, *operands) in enumerate(steps)
    ]


@pytest.mark.parametrize(("producer", "learns"), [("pytorch", False), ("PaddlePaddle", True)])
def test_constant_nodes_hold_weights_unless_pytorch_wrote_them(producer, learns, tmp_path):
    table = make_node("Constant", [], ["table"], value=onnx.numpy_helper.from_array(noise(4, 4)))
    nodes = [table, *chain(("MatMul", "fc.weight"), ("MatMul", "table"))]
    graph = exported(tmp_path / "m.onnx", producer, nodes, {"fc.weight": noise(4, 4)})
    assert ("table" in trained(graph)) == learns
    graph.export_onnx(tmp_path / "exported.onnx")
    assert trained(pb.load(tmp_path / "exported.onnx")) == trained(graph)


def test_torchscript_keeps_learned_numbers_with_the_weights(tmp_path):
    nodes = chain(("MatMul", "a"), ("Mul", "block.s"), ("Div", "block.root"), ("MatMul", "a"))
    weights = {"a": noise(4, 4), "block.s": np.float32(0.731), "block.root": np.float32(8**0.5)}
    assert trained(exported(tmp_path / "m.onnx", "pytorch", nodes, weights)) == {"a", "block.s"}


def test_a_number_that_has_barely_left_zero_is_saved_as_a_parameter(tmp_path):
    nodes = chain(("MatMul", "a"), ("Mul", "block.s"), ("Add", "block.e"), ("MatMul", "a"))
    weights = {"a": noise(4, 4), "block.s": np.float32(0), "block.e": np.float32(1e-5)}
    graph = exported(tmp_path / "m.onnx", "pytorch", nodes, weights)
    assert trained(graph) == {"a", "block.s"}
    for name in ("block.s", "block.e"):
        pb.set_value(graph[name], np.float32(3e-4))
    graph.save(tmp_path / "tuned.onnx")
    assert trained(pb.load(tmp_path / "tuned.onnx")) == {"a", "block.s"}


def test_only_the_layers_of_a_scikit_learn_model_train(tmp_path):
    """A projection, a scaler, a regressor and its share of a vote."""
    steps = [("MatMul", "transform_matrix"), ("Mul", "Mu_Mulcst"), ("Add", "Ad_Addcst")]
    steps += [("MatMul", "coef"), ("Add", "intercept"), ("Mul", "w0")]
    weights = {name: noise(4, 4) if op == "MatMul" else noise(4) for op, name in steps}
    graph = exported(tmp_path / "m.onnx", "skl2onnx", chain(*steps), weights)
    assert trained(graph) == {"transform_matrix", "coef", "intercept"}


def test_dynamos_records_tell_parameters_from_buffers(tmp_path):
    steps = [("MatMul", "val_1"), ("MatMul", "val_2"), ("Add", "shift"), ("Mul", "exp")]
    weights = {"val_1": noise(4, 4), "val_2": noise(4, 4), "shift": noise(4), "exp": np.float32(9)}
    signature = ["p_a: PARAMETER target='a'", "p_t: PARAMETER target='t'"]
    signature += [f"b_{x}: BUFFER target='{x}' persistent=True" for x in ("basis", "shift")]
    folded = {"val_1": ["a"], "val_2": ["basis", "val_0"], "exp": ["clamp", "t"]}
    nodes = chain(*steps, prefix="node_")
    graph = exported(tmp_path / "m.onnx", "pytorch", nodes, weights, signature, folded)
    assert trained(graph) == {"val_1", "exp"}


def test_an_export_keeps_a_frozen_variable_frozen(tmp_path):
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [None, 4])
    body = graph.variable(noise(4, 4), "body", trainable=False)
    graph.set_outputs([pb.tanh(x @ body) @ graph.variable(noise(4, 2), "head")])
    graph.export_onnx(tmp_path / "m.onnx")
    assert trained(pb.load(tmp_path / "m.onnx")) == {"head"}
