"""The newest ops beyond their node tests, the oldest files, and opsets that are yet to come."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from onnx_models import assert_gives, describe, graph_of, model_of, one_node, run, without_ranks

import pullback

RNG = np.random.default_rng(0)


def reals(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def newest(op, *inputs, **options):
    return one_node(op, *inputs, opset=29, fed=len(inputs), **options)


def attention(seed):
    rng = np.random.default_rng(seed)
    cache = [
        [],
        [reals(2, 2, 3, 4), reals(2, 2, 3, 3)],
        [None, None, rng.integers(0, 6, 2)],
    ][seed % 3]
    keys = 8 if seed % 3 == 1 else 5
    masks = [None, rng.random((4, keys)) < 0.5, reals(2, 1, 4, keys - 1), rng.random(keys) < 0.7]
    return newest(
        "Attention",
        *(reals(2, 4, 4, 4), reals(2, 2, 5, 4), reals(2, 2, 5, 3), masks[seed % 4], *cache),
        outputs=4,
        is_causal=int(rng.integers(2)),
        left_window_size=int(rng.integers(-1, 3)),
        right_window_size=int(rng.integers(-1, 3)),
        softcap=float(rng.integers(2)),
        qk_matmul_output_mode=int(rng.integers(1, 4)),
    )


def linear_attention(steps, rule, heads, decay_size):
    query_heads, key_heads, value_heads = heads
    count = value_heads or key_heads
    return newest(
        "LinearAttention",
        *(reals(2, steps, size) / 2 for size in (3 * query_heads, 3 * key_heads, 2 * count)),
        reals(2, count, 3, 2),
        -abs(reals(2, steps, count * decay_size)) if "gated" in rule else None,
        abs(reals(2, steps, count)) if "delta" in rule else None,
        outputs=3,
        update_rule=rule,
        q_num_heads=query_heads,
        kv_num_heads=key_heads,
        v_num_heads=value_heads,
    )


def codes(radix, *shape):
    return RNG.integers(0, radix, shape).astype(np.uint8)


def scatter_mean(dtype):
    limits = np.iinfo(dtype)
    data = np.array([limits.max, limits.min, 1, limits.max], dtype)
    updates = np.array([limits.max, limits.max - 2, limits.min + 1, limits.min], dtype)
    return newest("ScatterElements", data, np.array([0, 0, 1, 3]), updates, reduction="mean")


SPECIAL = np.float32([[-np.inf, -np.inf, 1e4, -1e4, np.inf, 1, np.nan], [-1e4, 0, 1, 2, 3, 4, 5]])
CASES = [
    *map(attention, range(24)),
    *(
        linear_attention(steps, rule, heads, decay_size)
        for rule in ("linear", "gated", "delta", "gated_delta")
        for steps, heads, decay_size in [(3, (4, 2, 0), 1), (2, (2, 2, 6), 3), (0, (2, 1, 0), 1)]
    ),
    *(
        newest(
            "CausalConvWithState", reals(2, 3, n), reals(3, 1, k), reals(3), outputs=2, dilation=d
        )
        for n, k, d in [(5, 3, 2), (1, 4, 1), (0, 2, 3), (4, 1, 1)]
    ),
    newest(
        "GroupedMatMul",
        reals(5, 3),
        reals(4, 2, 3),
        RNG.integers(0, 3, (5, 2)),
        reals(4, 2),
        transB=1,
    ),
    newest("LogCumSumExp", SPECIAL, axis=1),
    newest("LogCumSumExp", reals(2, 37, 3), axis=-2),
    newest("Gemm", reals(2, 3, 4), reals(3, 5), reals(5), transA=1),
    newest("Gemm", reals(3), reals(5, 3), transA=1, transB=1),
    newest("SpaceToDepth", reals(2, 2, 6, 3), blocksize=3, mode="CRD"),
    *map(scatter_mean, (np.int8, np.int64, np.uint64)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].graph.node[0].op_type)
def test_agrees_with_the_reference_implementation(case):
    model, feeds = case
    with np.errstate(all="ignore"):
        want = ReferenceEvaluator(model).run(None, feeds)
    for each in (model, without_ranks(model)):
        assert_gives(each, feeds, want)


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(
    "grouping",
    [{"bits": bits} for bits in range(1, 9)]
    + [{"radix": r, "group_size": n} for r, n in [(3, 5), (5, 3), (3, 39), (2, 62), (256, 7)]],
    ids=str,
)
def test_packing(grouping, word):
    x = codes(grouping.get("radix") or 2 ** grouping["bits"], 2, 83, 3)
    model, feeds = newest("Pack", x, axis=1, output_type=word, **grouping)
    [words] = ReferenceEvaluator(model).run(None, feeds)
    assert_gives(model, feeds, [words])
    assert_gives(*newest("Unpack", words, np.int64(83), axis=-2, **grouping), [x])


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_gguf_format(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    blocks = codes(256, 256, size)
    blocks[:, 0] = np.arange(256)  # A scale of one byte takes each of its values.
    model, feeds = newest(
        "DequantizePacked", blocks.ravel(), format=name, shape=[128, 2 * elements]
    )
    if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
        with pytest.raises(pullback.Error, match=f'does not support:\n.*format="{name}"'):
            run(model, feeds)
        return
    with np.errstate(all="ignore"):
        assert_gives(model, feeds, ReferenceEvaluator(model).run(None, feeds), tolerance=0)


def test_log_cum_sum_exp_has_a_gradient_past_a_masked_start():
    model, feeds = newest("LogCumSumExp", np.float32([-np.inf, -np.inf, 0, 0]))
    graph = pullback.onnx_backend.prepare(model).graph
    slope = pullback.grad(graph["y0"][2:], graph.inputs)
    np.testing.assert_allclose(pullback.Session(graph).run(feeds, slope)[0], [0, 0, 1.5, 0.5], 1e-6)


def linear(*more, **attributes):
    attributes = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"} | attributes
    return newest("LinearAttention", *[reals(1, 2, 4)] * 3, *more, **attributes)


INVALID = [
    (newest("Attention", *[reals(1, 1, 2, 2)] * 3, left_window_size=-2), "cannot be -2"),
    (newest("SwiGLU", reals(2, 3), reals(3)), "must have the shape"),
    (newest("GroupedMatMul", reals(1, 3), reals(2, 3, 2), np.array([[-1]])), "name groups"),
    (newest("GroupedMatMul", reals(2, 3), reals(2, 3, 2), np.array([[0]])), "a row for each"),
    (newest("LogCumSumExp", reals(2), axis=1), "axis 1"),
    (newest("Pack", np.uint8([4]), bits=2), "below 4"),
    (newest("Pack", np.uint8([1]), bits=2, radix=3), "either bits"),
    (newest("Pack", np.uint8([1]), radix=2, group_size=63), "63 bits"),
    (newest("Unpack", np.uint8([1]), np.int64(5), bits=2), "does not fit"),
    (newest("DequantizePacked", codes(9, 18), format="gguf:q4_0", shape=[16]), "whole blocks"),
    (newest("DequantizePacked", codes(9, 19), format="gguf:q4_0", shape=[32]), "reshape"),
    (newest("CausalConvWithState", reals(1, 2, 3), reals(2, 1, 2), None, reals(1, 2, 2)), "past_"),
    (linear(q_num_heads=1), "cannot have 1 heads"),
    (linear(update_rule="gated"), "takes a decay"),
    (linear(reals(1, 1, 2, 2)), "past_state must be"),
]


@pytest.mark.parametrize(("case", "message"), INVALID)
def test_invalid_node(case, message):
    with pytest.raises(pullback.Error, match=f'node "y0" .*{message}'):
        run(*case)


@pytest.mark.parametrize("raw", [False, True])
def test_six_bit_weight_is_saved_and_exported(raw, tmp_path):
    old, new = (np.arange(n, n + 7, dtype=np.uint8).view(ml_dtypes.float6_e3m2fn) for n in (0, 57))
    model = model_of([helper.make_node("Cast", ["w"], ["y"], to=1)], {}, ["y"], opset=28)
    typed = helper.make_tensor("w", TensorProto.FLOAT6E3M2, [7], old)
    model.graph.initializer.append(numpy_helper.from_array(old, "w") if raw else typed)
    graph = pullback.onnx_backend.prepare(model).graph
    pullback.set_value(graph["w"], new)
    graph.save(tmp_path / "saved.onnx")
    graph.export_onnx(tmp_path / "exported.onnx", {"codes": graph["w"]})
    onnx.checker.check_model(tmp_path / "exported.onnx")
    for name in ("saved.onnx", "exported.onnx"):
        [got] = ReferenceEvaluator(onnx.load(tmp_path / name)).run(None, {})
        np.testing.assert_array_equal(got.astype(np.float32), new.astype(np.float32))


def test_newest_opsets_are_those_of_the_onnx_package():
    for domain, (_, newest_known) in onnx.defs.C.schema_version_map().items():
        ops = [s.name for s in onnx.defs.get_all_schemas() if s.domain == domain]
        for op in ops:
            model, feeds = one_node(f"{domain}.{op}", reals(2))
            del model.opset_import[:]
            model.opset_import.add(domain=domain, version=newest_known + 1)
            reason = rf"{op} \(opset {newest_known + 1}; the newest known is {newest_known}\)"
            with pytest.raises(pullback.Error, match=rf'{reason}, at .*model.onnx: node "y0"'):
                run(model, feeds)


def test_lone_node_gets_the_opset_of_its_own_domain():
    node = helper.make_node("Binarizer", ["x"], ["y"], domain="ai.onnx.ml")
    assert pullback.onnx_backend.run_node(node, [np.float32([-2, 3])])[0].tolist() == [0, 1]


def test_later_opset_that_no_node_uses_is_no_obstacle():
    model, feeds = newest("Neg", np.float32([1]))
    model.opset_import.add(domain="ai.onnx.ml", version=99)
    assert_gives(model, feeds, [np.float32([-1])])


def test_function_is_refused_for_its_own_opset():
    body = [helper.make_node("Neg", ["a"], ["b"])]
    model, feeds = newest("local.f", reals(2))
    opsets = [helper.make_opsetid("", 30)]
    model.functions.append(helper.make_function("local", "f", ["a"], ["b"], body, opsets))
    with pytest.raises(pullback.Error, match=r"Neg \(opset 30; the newest known is 29\)"):
        run(model, feeds)


X = reals(2, 3, 4)
OLDEST = [
    ("Add", [X[0, :, 0]], {"broadcast": 1, "axis": 1}, X + X[0, :, :1]),
    ("Cast", [], {"to": "INT32"}, X.astype(np.int32)),
    ("Clip", [], {"min": 0.0, "consumed_inputs": [0]}, np.maximum(X, 0)),
    ("Concat", [X], {}, np.concatenate([X, X], 1)),
    ("Pad", [], {"paddings": [0, 1, 0, 0, 0, 2]}, np.pad(X, [(0, 0), (1, 0), (0, 2)])),
    ("ReduceSum", [], {"axes": []}, X.sum(keepdims=True)),
    ("Reshape", [], {"shape": [0, -1]}, X.reshape(2, 12)),
    ("Selu", [], {}, np.float32(1.0507) * np.where(X > 0, X, np.float32(1.6732) * np.expm1(X))),
    ("Slice", [], {"starts": [1], "ends": [2], "axes": [2]}, X[..., 1:2]),
    ("Softmax", [], {}, np.exp(X) / np.exp(X).sum((1, 2), keepdims=True)),
    ("Split", [np.float32([3])], {"axis": 1}, X),
    ("Tile", [np.float32(2), np.float32(1)], {}, np.tile(X, (1, 2, 1))),
]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("op", "stored", "attributes", "want"), OLDEST, ids=[c[0] for c in OLDEST])
def test_file_from_before_opsets(op, stored, attributes, want, version, tmp_path):
    weights = {f"w{i}": np.asarray(w) for i, w in enumerate(stored)}
    node = helper.make_node(op, ["x", *weights], ["y"])
    for name, value in attributes.items():
        kind = onnx.AttributeProto.INTS if value == [] else None
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        if version == 1:
            node.attribute[-1].ClearField("type")
    inputs = [describe(*entry) for entry in ({"x": X} | weights).items()]
    model = onnx.ModelProto(ir_version=version, graph=graph_of([node], inputs, ["y"], weights))
    assert_gives(model, {"x": X}, [want], tolerance=2e-6)

    pullback.onnx_backend.prepare(model).graph.save(tmp_path / "saved.onnx")
    assert onnx.load(tmp_path / "saved.onnx") == model
