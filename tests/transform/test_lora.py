"""The ways in which a weight may reach a dense layer."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from tiny import weights_in

import pullback

X = np.random.default_rng(0).normal(size=(5, 2, 12)).astype("f")
CONSTANTS = {
    "sizes": np.array([4, 8]),
    "zero": np.array([0]),
    "eight": np.array([8]),
    "second": np.array(1),
    "yes": np.array(True),
    "half": np.float32(0.5),
    "heads": np.array([0, 0, 3, 4]),
}


def write(path, body, shape):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} g (float[n,2,12] x) => (float[] y) {{ {body} }}")
    weight = (np.random.default_rng(1).normal(size=shape) / 4).astype("f")
    read = {name for node in model.graph.node for name in node.input}
    for name, value in (CONSTANTS | {"w": weight}).items():
        if name in read:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, path)
    return pullback.load(path)


# The layer, the weight's shape, and how its change becomes a matrix of rank 2.
CASES = {
    "cast": (
        "h = Cast<to=11>(x) v = Cast<to=11>(w) z = MatMul(h, v) y = Cast<to=1>(z)",
        (12, 6),
        lambda w: w,
    ),
    "split": (
        """q, k = Split(w, sizes) a = Transpose(q) b = Transpose(k)
        c = MatMul(x, a) d = MatMul(x, b) y = Concat<axis=2>(c, d)""",
        (12, 12),
        lambda w: w,
    ),
    "slice": ("q = Slice(w, zero, eight) a = Transpose(q) y = MatMul(x, a)", (24, 12), lambda w: w),
    "stack": ("q = Gather(w, second) y = MatMul(x, q)", (3, 12, 6), lambda w: w.reshape(36, 6)),
    "scaled": ("q = Mul(half, w) y = MatMul(x, q)", (12, 6), lambda w: w),
    "on the left": ("t = Transpose<perm=[0,2,1]>(x) y = MatMul(w, t)", (6, 12), lambda w: w),
    "both ways": ("h = MatMul(x, w) t = Transpose(w) y = MatMul(h, t)", (12, 6), lambda w: w),
    "loop state": (
        """y, last = Loop(second, yes, x, w) <body = step (int64 i, bool go, float[n,2,12] h,
            float[12,12] v) => (bool on, float[n,2,12] next, float[12,12] same) {
                on = Identity(go) next = MatMul(h, v) same = Identity(v) }>""",
        (12, 12),
        lambda w: w,
    ),
    "einsum": ('y = Einsum<equation="nti,oi->nto">(x, w)', (6, 12), lambda w: w),
    "into heads": (
        'y = Einsum<equation="nti,hid->nthd">(x, w)',
        (3, 12, 2),
        lambda w: w.transpose(1, 0, 2).reshape(12, 6),
    ),
    "out of heads": (
        'h = Reshape(x, heads) y = Einsum<equation="nthd,hdo->nto">(h, w)',
        (3, 4, 6),
        lambda w: w.reshape(12, 6),
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("variable", [False, True])
def test_the_merged_weight_gives_what_was_trained(case, variable, tmp_path):
    body, shape, as_matrix = CASES[case]
    graph = write(tmp_path / "m.onnx", body, shape)
    if variable:
        graph = pullback.with_variables(graph, [graph["w"]])
    [before] = pullback.Session(graph, threads=1).run({"x": X})
    lora = pullback.Lora(graph, 2)
    optimizer = pullback.optim.Adam(0.02)
    trainer = pullback.Trainer(lora.graph, "mse", optimizer, parameters=lora.parameters, threads=1)
    for _ in range(5):
        trainer.step({"x": X}, np.zeros_like(before))
    lora.merge()
    graph.save(tmp_path / "tuned.onnx")
    [got] = onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(None, {"x": X})
    [trained] = pullback.Session(lora.graph, threads=1).run({"x": X})
    np.testing.assert_allclose(got, trained, atol=1e-5)
    assert (got**2).mean() < (before**2).mean()
    change = weights_in(tmp_path / "tuned.onnx")["w"] - weights_in(tmp_path / "m.onnx")["w"]
    assert np.linalg.matrix_rank(as_matrix(change), 1e-5) == 2


@pytest.mark.parametrize("other", ["e = Gather(w, sizes)", "e = ReduceSum(w, zero)"])
def test_a_weight_with_another_use_is_left_alone(other, tmp_path):
    graph = write(tmp_path / "m.onnx", f"h = MatMul(x, w) {other} y = Add(h, e)", (12, 6))
    with pytest.raises(pullback.Error, match="LoRA finds no dense layer"):
        pullback.Lora(graph, 2, weights=[graph["w"]])
