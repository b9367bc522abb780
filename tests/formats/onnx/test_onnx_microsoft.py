"""The corners of com.microsoft's ops, against ONNX Runtime and its schemas."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models import (
    assert_agrees_with_onnxruntime,
    assert_gives,
    assert_same,
    one_node,
    run,
    run_onnxruntime,
    without_ranks,
)
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from test_onnx_domains import FUSED, QUANTIZED

import pullback
from pullback import onnx_backend

SCHEMAS = {s.name: s for s in get_all_operator_schema() if s.domain == "com.microsoft"}

rng = np.random.default_rng(0)


def reals(*shape):
    return rng.normal(size=shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.uint8):
    return rng.integers(low, high, shape).astype(dtype)


def scales(*shape):
    return rng.uniform(0.01, 0.03, shape).astype(np.float32)


def microsoft(op, outputs=1, **given):
    """A model and its feeds, from inputs and attributes by their names in the schema."""
    inputs = [given.pop(x.name, None) for x in SCHEMAS[op].inputs]
    while inputs[-1] is None:
        inputs.pop()
    model, feeds = one_node(f"com.microsoft.{op}", *inputs, outputs=outputs, **given)
    if outputs == 4:  # ONNX Runtime cannot infer the type of the scores.
        model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model, feeds


def grouped(length, ends, past=None, total=None, added=None, **given):
    """GroupQueryAttention with 4 heads over 2, for sequences that are `ends` long afterwards."""
    batch, added = len(ends), length if added is None else added
    usual = {
        "query": reals(batch, length, 64),
        "key": reals(batch, added, 32),
        "value": reals(batch, added, 32),
        "seqlens_k": np.int32(ends) - 1,
        "total_sequence_length": np.int32(total or max(ends)),
        "num_heads": 4,
        "kv_num_heads": 2,
        "outputs": 3,
    }
    if past is not None:
        usual |= {name: reals(batch, 2, past, 16) for name in ("past_key", "past_value")}
    return microsoft("GroupQueryAttention", **usual | given)


def multi_head(queries, keys, past=0, **given):
    usual = {"query": reals(2, queries, 8), "key": reals(2, keys, 8), "value": reals(2, keys, 8)}
    if past:
        usual |= {name: reals(2, 2, past, 4) for name in ("past_key", "past_value")}
    return microsoft("MultiHeadAttention", **usual | {"num_heads": 2, "outputs": 3} | given)


def attention(**given):
    usual = {"input": reals(2, 4, 8), "weights": reals(8, 24) / 3, "bias": reals(24)}
    return microsoft("Attention", **usual | given, num_heads=2)


def n_bits(bits=4, **given):
    usual = {"A": reals(3, 40), "B": integers(0, 256, 5, 3, 2 * bits), "scales": scales(5, 3)}
    return microsoft("MatMulNBits", **usual | given, K=40, N=5, block_size=16, bits=bits)


def lookup(data, scales, indices=((0, 2), (-1, 99)), block_size=16, **given):
    operands = {"data": data, "indices": np.array(indices), "scales": scales}
    return microsoft("GatherBlockQuantized", **operands, **given, block_size=block_size, fed=2)


def tokenizer(*texts, mark=0, **given):
    options = {"mark": mark, "mincharnum": 1, "pad_value": "#"} | given
    return microsoft("Tokenizer", X=np.array(texts, object), **options)


def fused_gemm(activation, **given):
    return microsoft("FusedGemm", A=reals(3, 4), B=reals(4, 2), activation=activation, **given)


TABLES = {"cos_cache": reals(12, 8), "sin_cache": reals(12, 8)}
ROTARY = TABLES | {"do_rotary": 1}
LEFT_PADDED = np.int32([[0, 0, 1, 1], [1, 1, 1, 1]])
LEFT_POSITIONS = np.int64([[1, 1, 0, 1], [0, 1, 2, 3]])
LOWEST = float(np.finfo(np.float32).min)
GROUPS = rng.permutation(40).astype(np.int32) // 16
U4, I4 = ml_dtypes.uint4, ml_dtypes.int4


def left_padding(shut):
    return np.tile(np.where(LEFT_PADDED, 0, shut).astype(np.float32)[:, None, None], (4, 1))


CASES = {
    "grouped: right padding": grouped(4, [4, 2], **ROTARY),
    "grouped: first positions": grouped(4, [4, 4], 0, position_ids=LEFT_POSITIONS, **ROTARY),
    "grouped: later positions": grouped(2, [5], 3, position_ids=[[9, 3]], **ROTARY),
    "grouped: uneven step": grouped(1, [5, 3], 4, position_ids=[[2], [7]], **ROTARY),
    "grouped: unused tables": grouped(3, [3], position_ids=[[2, 1, 0]], **TABLES, do_rotary=0),
    "grouped: half rotary": grouped(
        3, [3], query=reals(1, 3, 128), key=reals(1, 3, 64), value=reals(1, 3, 64), **ROTARY
    ),
    "grouped: buffer": grouped(1, [5, 2], 9, **ROTARY, rotary_interleaved=1),
    "grouped: prompt in a buffer": grouped(3, [3, 2], 7, attention_bias=reals(2, 1, 3, 3)),
    "grouped: bias in a buffer": grouped(2, [5], 8, attention_bias=reals(1, 4, 2, 5), softcap=1.5),
    "grouped: left padding": grouped(4, [4, 4], attention_bias=left_padding(LOWEST)),
    "grouped: infinite padding": grouped(4, [4, 4], attention_bias=left_padding(-np.inf)),
    "grouped: window": grouped(1, [7, 2], 6, local_window_size=3, scale=0.4),
    "grouped: window past the end": grouped(5, [5, 1], local_window_size=2),
    "grouped: empty window": grouped(2, [2], local_window_size=0),
    "grouped: sinks": grouped(4, [4, 4], head_sink=reals(4) * 3, local_window_size=3),
    "grouped: smooth": grouped(1, [4], 3, smooth_softmax=1),
    "grouped: not causal": grouped(4, [4, 2], causal=0),
    "grouped: packed": grouped(2, [5], 3, query=reals(1, 2, 128), key=None, value=None, **ROTARY),
    "grouped: shared cache": grouped(2, [5], 5, added=0, **ROTARY),
    "grouped: scores": grouped(2, [5], 7, outputs=4, qk_output=1, softcap=2.0, local_window_size=2),
    "grouped: weights": grouped(3, [3, 2], outputs=4, qk_output=2, head_sink=reals(4)),
    "grouped: idle settings": grouped(2, [2], qk_output=0, softcap=0.0, scale=0.0, do_rotary=0),
    "heads: fewer queries": multi_head(3, 5, unidirectional=1),
    "heads: fewer keys": multi_head(5, 3, unidirectional=1),
    "heads: one query": multi_head(1, 3, 2, unidirectional=1),
    "heads: unequal after a past": multi_head(3, 4, 2, unidirectional=1),
    "heads: scores": multi_head(4, 4, key_padding_mask=LEFT_PADDED, unidirectional=1, outputs=4),
    "heads: lowest filter": multi_head(
        4, 4, key_padding_mask=LEFT_PADDED, unidirectional=1, mask_filter_value=LOWEST
    ),
    "heads: offsets": multi_head(3, 3, key_padding_mask=np.int32([2, 3, 0, 3, 6, 0, 3, 6])),
    "heads: bias": multi_head(2, 3, attention_bias=reals(1, 2, 2, 3), bias=reals(24), scale=0.3),
    "attention: idle rotary": attention(do_rotary=0, rotary_embedding_dim=32),
    "attention: single flags": attention(mask_index=np.int32([[0], [1]])),
    "attention: mask of pairs": attention(
        mask_index=integers(0, 2, 2, 4, 4, dtype="i4") | np.eye(4, dtype="i4")
    ),
    "bits: groups": n_bits(g_idx=GROUPS),
    "bits: groups and zeros": n_bits(g_idx=GROUPS, zero_points=reals(5, 3) + 8),
    "bits: float zeros": n_bits(zero_points=reals(5, 3) + 8, bias=reals(5)),
    "bits: two": n_bits(2, zero_points=integers(0, 256, 5, 1)),
    "bits: eight": n_bits(8, zero_points=integers(0, 256, 5, 3)),
    "bits: left out": n_bits(B=integers(0, 1, 0, 3, 8), bias=reals(5)),
    "lookup: unsigned": lookup(integers(0, 16, 3, 40, dtype=U4), scales(3, 3)),
    "lookup: signed": lookup(
        integers(-8, 8, 3, 32, dtype=I4), scales(3, 2), zero_points=integers(-8, 8, 3, 2, dtype=I4)
    ),
    "lookup: along the blocks": lookup(
        integers(0, 16, 2, 40, dtype=U4), scales(2, 3), [39, 0, -20], gather_axis=1
    ),
    "lookup: after the blocks": lookup(
        integers(0, 16, 20, 3, 2, dtype=U4), scales(2, 3, 2), gather_axis=-2, quantize_axis=0
    ),
    "lookup: one index": lookup(integers(0, 16, 3, 16, dtype=U4), scales(3, 1), np.int32(1)),
    **{
        f"lookup: {bits} bits, {len(zeros)} zeros": lookup(
            integers(0, 256, 3, 6 * bits), scales(3, 3), bits=bits, **zeros
        )
        for bits in (2, 4, 8)
        for zeros in ({}, {"zero_points": integers(0, 256, 3, -(-3 * bits // 8))})
    },
    "gemm: selu": fused_gemm("Selu", activation_alpha=1.5, activation_gamma=2.0),
    "gemm: softplus": fused_gemm("ParametricSoftplus", activation_alpha=1.5, activation_beta=2.0),
    "tokens: marks": tokenizer("a b", "c", "", separators=[" "], mark=1),
    "tokens: no marks without tokens": tokenizer(" ", "", separators=[" ", ","], mark=1),
    "tokens: separators in turn": tokenizer("xabcy zab", "abab", "q", separators=["bc", "ab", " "]),
}


def with_defaults(model):
    """A copy whose node has every default of its schema written out."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    node = model.graph.node[0]
    for name, attribute in SCHEMAS[node.op_type].attributes.items():
        default = onnx.AttributeProto.FromString(attribute._default_value)
        if default.type and all(given.name != name for given in node.attribute):
            node.attribute.append(default)
    return model


def stored(case, name):
    """The input of a case that has this name in the schema."""
    model, feeds = case
    node = model.graph.node[0]
    key = node.input[[x.name for x in SCHEMAS[node.op_type].inputs].index(name)]
    return (feeds | {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer})[key]


def in_onnxruntime(model, feeds):
    """With the feeds stored, since its Python interface takes no 4-bit numbers."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    del model.graph.input[:]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in feeds.items())
    return run_onnxruntime(model, {})


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnxruntime(name):
    model, feeds = CASES[name]
    want = in_onnxruntime(model, feeds)
    assert_gives(model, feeds, want)
    assert_gives(without_ranks(with_defaults(model)), feeds, want)


@pytest.mark.parametrize(
    "case",
    [case for case in FUSED + QUANTIZED if case[0].graph.node[0].domain == "com.microsoft"],
    ids=lambda case: case[0].graph.node[0].op_type,
)
def test_defaults_may_be_written_out(case):
    model, feeds = case
    assert_same(run(with_defaults(model), feeds), run(model, feeds), 0)


@pytest.mark.parametrize("name", ["infinite padding", "window past the end", "sinks", "buffer"])
def test_grouped_attention_has_its_gradient(name):
    model, feeds = CASES[f"grouped: {name}"]
    graph = onnx_backend.prepare(model).graph
    pullback.check_gradients(graph.outputs[0], graph.inputs, feeds)


CHUNKS = grouped(3, [5, 2], 6, total=6, query_seqlens=np.int32([2, 1]), **ROTARY)


def test_padded_chunks_agree_where_they_are_specified():
    for optimize in (False, True):
        got, want = run(*CHUNKS, optimize=optimize), run_onnxruntime(*CHUNKS)
        for example, (count, end) in enumerate([(2, 5), (1, 2)]):
            assert_same(got[0][example, :count], want[0][example, :count])
            assert_same(*([x[example, :, :end] for x in y[1:]] for y in (got, want)))


NORMED = grouped(
    3, [3], q_norm_weight=reals(16), k_norm_weight=reals(16), k_norm_epsilon=0.5, **ROTARY
)


def test_grouped_attention_normalises_heads_before_it_turns_them():
    def normalized(name, epsilon):
        x = stored(NORMED, name).reshape(1, 3, -1, 16)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)
        return (x * stored(NORMED, f"{name[0]}_norm_weight")).reshape(1, 3, -1)

    heads = {"query": normalized("query", 1e-6), "key": normalized("key", 0.5)}
    plain = grouped(3, [3], **heads, value=stored(NORMED, "value"), **ROTARY)
    assert_gives(*NORMED, run_onnxruntime(*plain))


PACKED = reals(2, 3, 2, 3, 4)
PACKED_BIAS = reals(24)


@pytest.mark.parametrize("with_queries", [False, True])
def test_packed_inputs_equal_separate_ones(with_queries):
    query, key, value = (PACKED[:, :, :, i].reshape(2, 3, 8) for i in range(3))
    packed = {"query": PACKED} if with_queries else {"query": query, "key": PACKED[:, :, :, 1:]}
    usual = {"bias": PACKED_BIAS, "num_heads": 2}
    separate = microsoft("MultiHeadAttention", query=query, key=key, value=value, **usual)
    assert_gives(*microsoft("MultiHeadAttention", **packed, **usual), run_onnxruntime(*separate))


def test_groups_choose_packed_zero_points_too():
    # ONNX Runtime overlooks zero points that are packed, if there is a g_idx.
    case = CASES["bits: groups"]
    usual = {name: stored(case, name) for name in ("A", "B", "scales", "g_idx")}
    zeros = np.arange(20, dtype=np.uint8).reshape(5, 4) % 16
    want = run_onnxruntime(*n_bits(**usual, zero_points=zeros[:, :3].astype(np.float32)))
    assert_gives(*n_bits(**usual, zero_points=zeros[:, ::2] | zeros[:, 1::2] << 4), want)


def test_lookup_of_small_floats_shares_a_scale():
    table = np.arange(-6, 6).reshape(3, 4).astype(ml_dtypes.float8_e4m3fn)
    case = lookup(table, np.float32([[0.5]]), [2, 0], block_size=0)
    assert_gives(*case, [table[[2, 0]].astype(np.float32) / 2])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("columns", [(), (20,)], ids=["whole", "by column"])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_quantised_lstm(direction, columns, dtype):
    draw = np.random.default_rng(1)
    count, center = 1 + (direction == "bidirectional"), 128 * (dtype == np.uint8)
    given, floats = {}, []
    for name, depth in [("W", 4), ("R", 5)]:
        steps = draw.integers(-40, 40, (count, depth, 20))
        scale = draw.uniform(0.01, 0.02, (count, *columns)).astype(np.float32)
        given[name] = (steps + center).astype(dtype)
        given[f"{name}_scale"] = scale
        given[f"{name}_zero_point"] = np.full(scale.shape, center, dtype)
        floats.append((steps * scale.reshape(count, 1, -1)).astype(np.float32).swapaxes(1, 2))
    x, bias, state = (
        draw.normal(size=s).astype("f4") for s in [(6, 2, 4), (count, 40), (count, 2, 5)]
    )
    lengths = np.int32([6, 3])
    options = {"hidden_size": 5, "direction": direction, "outputs": 3}
    rest = {"X": x, "B": bias, "sequence_lens": lengths, "initial_h": state}
    case = microsoft("DynamicQuantizeLSTM", **given, **rest, **options)
    exact = run_onnxruntime(*one_node("LSTM", x, *floats, bias, lengths, state, **options))
    assert_gives(*case, exact)
    # ONNX Runtime also rounds the input and each state to 8 bits.
    assert_agrees_with_onnxruntime(*case, tolerance=0.02)


def test_distance_to_itself_has_no_gradient():
    points = np.float32([[0, 0], [3, 4]])
    model, feeds = microsoft("CDist", A=points, B=points, metric="euclidean")
    graph = onnx_backend.prepare(model).graph
    [slope] = pullback.Session(graph).run(feeds, pullback.grad(graph.outputs[0], graph.inputs))
    np.testing.assert_allclose(slope, [[-0.6, -0.8], [0.6, 0.8]], 1e-6)


REFUSED = [
    (grouped(1, [3], 2, sliding_window_cache=1, local_window_size=2), "sliding_window_cache"),
    (grouped(1, [3], 2, k_quant_type="PER_TENSOR"), "k_quant_type"),
    (grouped(1, [3], 2, v_scale=scales(1)), "v_scale"),
    (grouped(1, [5], 4, total=4), "seqlens_k"),
    (grouped(1, [5], 2), "fewer than seqlens_k"),
    (grouped(2, [2], causal=0, local_window_size=1), "local_window_size"),
    (grouped(2, [2], kv_num_heads=3), "multiple"),
    (multi_head(1, 1, 4, past_sequence_length=np.int32([2])), "past_sequence_length"),
    (attention(do_rotary=1), "do_rotary"),
    (attention(past_present_share_buffer=1), "past_present_share_buffer"),
    (n_bits(weight_prepacked=1), "weight_prepacked"),
    (n_bits(g_idx=-GROUPS), "g_idx"),
    (lookup(integers(0, 256, 3, 16), scales(3, 3)), "one scale for each block"),
    (
        microsoft("RotaryEmbedding", input=reals(1, 2, 16), position_ids=[[1]], **TABLES),
        "each token",
    ),
]


@pytest.mark.parametrize(("case", "message"), REFUSED, ids=[row[1] for row in REFUSED])
def test_refusal_names_its_cause(case, message):
    with pytest.raises(pullback.Error, match=message):
        run(*case)
