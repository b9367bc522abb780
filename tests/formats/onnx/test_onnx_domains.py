"""Ops that the onnx suite leaves out, against ONNX Runtime: ai.onnx.ml, com.microsoft and more."""

import numpy as np
import pytest
from exporting import export, in_onnxruntime, in_pullback
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnx_models import (
    assert_agrees_with_onnxruntime,
    assert_same,
    graph_of,
    model_of,
    one_node,
    run,
    without_ranks,
)

import pullback
from pullback import onnx_backend

rng = np.random.default_rng(0)


def reals(*shape):
    return rng.normal(size=shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int32):
    return rng.integers(low, high, shape).astype(dtype)


def unsigned(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def signed(*shape):
    """Small enough that ONNX Runtime's 16-bit sums of pairs do not saturate."""
    return integers(-60, 60, *shape, dtype=np.int8)


def scales(*shape):
    return rng.uniform(0.01, 0.03, shape).astype(np.float32)


def quantized(*shape):
    return unsigned(*shape), scales(), np.uint8(120)


def texts(*values):
    return np.array(values, object)


def ml(op, *inputs, **attributes):
    return one_node(f"ai.onnx.ml.{op}", *inputs, **attributes)


def microsoft(op, *inputs, **attributes):
    return one_node(f"com.microsoft.{op}", *inputs, **attributes)


def trees(prefix, targets, weights):
    """Two trees, with one vote for each of their five leaves."""
    return {
        "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1],
        "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
        "nodes_modes": [
            "BRANCH_LEQ",
            "BRANCH_GT",
            "LEAF",
            "LEAF",
            "LEAF",
            "BRANCH_LT",
            "LEAF",
            "LEAF",
        ],
        "nodes_featureids": [0, 2, 0, 0, 0, 1, 0, 0],
        "nodes_values": [0.3, -0.2, 0, 0, 0, 0.1, 0, 0],
        "nodes_truenodeids": [1, 3, 0, 0, 0, 1, 0, 0],
        "nodes_falsenodeids": [2, 4, 0, 0, 0, 2, 0, 0],
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0, 0, 0],
        f"{prefix}_treeids": [0, 0, 0, 1, 1],
        f"{prefix}_nodeids": [2, 3, 4, 1, 2],
        f"{prefix}_ids": targets,
        f"{prefix}_weights": weights,
    }


def machine(classes, kernel, calibrated):
    pairs = classes * (classes - 1) // 2
    sigmoids = {"prob_a": -abs(reals(pairs)), "prob_b": reals(pairs)} if calibrated else {}
    return ml(
        "SVMClassifier",
        ROWS,
        outputs=2,
        classlabels_ints=range(5, 5 + classes),
        vectors_per_class=[2] * classes,
        support_vectors=reals(6 * classes),
        coefficients=reals(2 * classes * (classes - 1)),
        rho=reals(pairs),
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 2],
        **sigmoids,
    )


ROWS = reals(20, 3)
GAPS = np.where(reals(20, 3) > 1, np.nan, ROWS)
WORDS = texts("b", "z", "a")
VOTES = [0.1, 0.45, 0.3, 0.15, 0.5]
MARGINS = [-1.0, 0.45, 0.3, -0.15, 0.5]
TWO, THREE = (
    {"classlabels_int64s": [0, 1], "outputs": 2},
    {"classlabels_strings": ["a", "b", "c"], "outputs": 2},
)

ML = [
    ml("ArrayFeatureExtractor", WORDS, np.array([[2], [0]])),
    ml("CategoryMapper", WORDS, cats_strings=["a", "b"], cats_int64s=[7, 8]),
    ml("CategoryMapper", np.array([8, 9]), cats_strings=["a", "b"], cats_int64s=[7, 8]),
    ml("FeatureVectorizer", ROWS, ROWS + 1, inputdimensions=[2, 4]),
    ml("Imputer", GAPS, imputed_value_floats=[1.0, 2.0, 3.0], replaced_value_float=np.nan),
    ml("Imputer", np.array([[1, 0]]), imputed_value_int64s=[9]),
    ml(
        "LabelEncoder",
        np.float32([0.5, np.nan, 3]),
        keys_floats=[np.nan, 0.5],
        values_strings=["a", "b"],
    ),
    *(ml("Normalizer", abs(ROWS) * (ROWS > 0), norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("OneHotEncoder", WORDS, cats_strings=["a", "b"]),
    ml("OneHotEncoder", np.float32([[4, 2]]), cats_int64s=[2, 4], zeros=0),
    ml("Scaler", ROWS, offset=reals(3), scale=reals(3)),
    ml("ZipMap", ROWS, classlabels_strings=["a", "b", "c"]),
    ml("ZipMap", ROWS[0], classlabels_int64s=[3, 1, 2]),
    ml("LinearRegressor", ROWS, coefficients=reals(6), intercepts=reals(2), targets=2),
    *(
        ml(
            "LinearClassifier",
            ROWS,
            coefficients=reals(9),
            intercepts=reals(3),
            post_transform=transform,
            **THREE,
        )
        for transform in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
    ),
    *(
        ml(
            "SVMRegressor",
            ROWS,
            n_supports=2,
            support_vectors=reals(6),
            coefficients=reals(2),
            rho=reals(1),
            kernel_type="RBF",
            kernel_params=[0.3, 0, 0],
            one_class=flag,
        )
        for flag in (0, 1)
    ),
    machine(2, "RBF", calibrated=False),
    machine(2, "LINEAR", calibrated=True),
    machine(3, "POLY", calibrated=False),
    machine(4, "SIGMOID", calibrated=True),
    *(
        ml(
            "TreeEnsembleRegressor",
            GAPS,
            n_targets=2,
            aggregate_function=how,
            **trees("target", [0, 1, 0, 0, 1], MARGINS),
        )
        for how in ("SUM", "AVERAGE", "MIN", "MAX")
    ),
    ml(
        "TreeEnsembleRegressor",
        GAPS,
        n_targets=1,
        base_values=[2.0],
        **trees("target", [0] * 5, MARGINS),
    ),
    ml(
        "TreeEnsembleClassifier",
        GAPS,
        post_transform="SOFTMAX",
        **THREE,
        **trees("class", [0, 1, 2, 1, 2], VOTES),
    ),
    ml("TreeEnsembleClassifier", GAPS, **TWO, **trees("class", [0] * 5, VOTES)),
    ml(
        "TreeEnsembleClassifier",
        GAPS,
        post_transform="LOGISTIC",
        base_values=[0.2],
        **TWO,
        **trees("class", [0] * 5, MARGINS),
    ),
]

TOKENS = reals(2, 4, 16)
LENGTHS = np.int32([4, 2])
FLAGS = (np.arange(4) < LENGTHS[:, None]).astype(np.int32)
PROJECTION = (reals(16, 48) / 4, reals(48))
IMAGE = reals(2, 3, 5, 5)


def grouped_attention(length, past, **attributes):
    caches = [reals(1, 1, past, 16) if past else None for _ in range(2)]
    tables = [reals(9, 8), reals(9, 8)] if attributes.get("do_rotary") else []
    total = np.int32(length + past)
    return microsoft(
        "GroupQueryAttention",
        reals(1, length, 32),
        reals(1, length, 16),
        reals(1, length, 16),
        *caches,
        [total - 1],
        total,
        *tables,
        outputs=3,
        num_heads=2,
        kv_num_heads=1,
        **attributes,
    )


FUSED = [
    microsoft(
        "FusedConv",
        IMAGE,
        reals(4, 3, 3, 3),
        reals(4),
        activation="LeakyRelu",
        activation_params=[0.2],
    ),
    microsoft(
        "FusedConv",
        IMAGE,
        reals(3, 3, 1, 1),
        reals(3),
        IMAGE,
        activation="Clip",
        activation_params=[0.0, 1.0],
    ),
    microsoft("FusedGemm", ROWS, reals(4, 3), reals(4), transB=1, activation="Relu"),
    microsoft("FusedMatMul", reals(2, 4, 3), reals(2, 5, 4), transA=1, transB=1, alpha=0.5),
    microsoft("FusedMatMul", reals(3, 2, 4), reals(4, 2, 5), transBatchA=1, transBatchB=1),
    microsoft("Gelu", TOKENS),
    microsoft("BiasGelu", TOKENS, reals(16)),
    microsoft("FastGelu", TOKENS, reals(16)),
    microsoft("QuickGelu", TOKENS),
    microsoft("CDist", ROWS, reals(4, 3), metric="euclidean"),
    one_node("SimplifiedLayerNormalization", TOKENS, reals(16), epsilon=0.1),
    microsoft("SkipLayerNormalization", TOKENS, reals(2, 4, 16), reals(16), reals(16), reals(16)),
    microsoft("SkipSimplifiedLayerNormalization", TOKENS, reals(2, 4, 16), reals(16), epsilon=0.1),
    microsoft(
        "EmbedLayerNormalization",
        integers(0, 9, 2, 4),
        FLAGS,
        reals(9, 8),
        reals(6, 8),
        reals(2, 8),
        reals(8),
        reals(8),
        FLAGS,
        outputs=2,
    ),
    *(
        microsoft("Attention", TOKENS, *PROJECTION, mask, num_heads=2)
        for mask in (None, LENGTHS, np.int32([4, 3, 1, 0]), FLAGS)
    ),
    microsoft(
        "Attention",
        TOKENS,
        *PROJECTION,
        None,
        reals(2, 2, 2, 3, 8),
        outputs=2,
        num_heads=2,
        unidirectional=1,
    ),
    microsoft(
        "Attention",
        TOKENS,
        *PROJECTION,
        None,
        None,
        reals(2, 2, 4, 4),
        num_heads=2,
        qkv_hidden_sizes=[12, 12, 24],
        scale=0.2,
    ),
    microsoft(
        "MultiHeadAttention",
        TOKENS,
        reals(2, 4, 16),
        reals(2, 4, 16),
        reals(48),
        FLAGS,
        num_heads=2,
    ),
    microsoft(
        "MultiHeadAttention",
        TOKENS,
        TOKENS,
        TOKENS,
        None,
        None,
        None,
        reals(2, 2, 3, 8),
        reals(2, 2, 3, 8),
        outputs=3,
        num_heads=2,
    ),
    microsoft(
        "RotaryEmbedding", TOKENS, integers(0, 9, 2, 4, dtype=np.int64), reals(9, 4), reals(9, 4)
    ),
    microsoft(
        "RotaryEmbedding",
        TOKENS,
        [3],
        reals(9, 2),
        reals(9, 2),
        num_heads=2,
        rotary_embedding_dim=4,
        interleaved=1,
    ),
    grouped_attention(5, 0, local_window_size=2),
    grouped_attention(1, 4, do_rotary=1),
    grouped_attention(3, 2, do_rotary=1, rotary_interleaved=1, softcap=2.0),
    microsoft(
        "Tokenizer", texts("a bc, déf", ""), mark=0, mincharnum=2, pad_value="#", tokenexp=r"[\pL]+"
    ),
    microsoft(
        "Tokenizer",
        texts("a bc,d", "e"),
        mark=0,
        mincharnum=1,
        pad_value="#",
        separators=[" ", ","],
    ),
]

RESULT = (np.float32(0.05), np.uint8(100))
QUANTIZED = [
    one_node(
        "QLinearConv",
        *quantized(1, 2, 5, 5),
        signed(4, 1, 3, 3),
        scales(4),
        np.zeros(4, np.int8),
        *RESULT,
        integers(-99, 99, 4),
        group=2,
        pads=[1, 0, 1, 2],
    ),
    one_node(
        "QLinearConv",
        *quantized(2, 3, 7, 6),
        signed(4, 3, 3, 2),
        scales(4),
        np.zeros(4, np.int8),
        *RESULT,
        pads=[1, 0, 2, 1],
        strides=[2, 1],
        dilations=[1, 2],
    ),
    one_node(
        "ConvInteger", unsigned(1, 2, 9), unsigned(3, 2, 3), np.uint8(9), np.uint8(99), strides=[3]
    ),
    one_node(
        "ConvInteger",
        unsigned(1, 2, 5, 5),
        unsigned(3, 2, 2, 2),
        np.uint8(9),
        auto_pad="SAME_LOWER",
    ),
    one_node("MatMulInteger", unsigned(2, 3, 8), signed(8, 4), np.uint8(7), signed(4)),
    one_node("DynamicQuantizeLinear", np.zeros(3, np.float32), outputs=3),
    microsoft("DynamicQuantizeMatMul", TOKENS, signed(16, 5), scales(5), None, reals(5)),
    microsoft(
        "MatMulIntegerToFloat", unsigned(3, 8), signed(8, 5), scales(1), scales(5), np.uint8([9])
    ),
    microsoft(
        "MatMulNBits", reals(3, 40), unsigned(5, 3, 8), scales(15), K=40, N=5, block_size=16, bits=4
    ),
    microsoft(
        "MatMulNBits",
        reals(3, 48),
        unsigned(5, 3, 8),
        scales(15),
        unsigned(10),
        None,
        reals(5),
        K=48,
        N=5,
        block_size=16,
        bits=4,
    ),
    microsoft(
        "QAttention",
        unsigned(2, 4, 16),
        signed(16, 48),
        reals(48),
        scales(),
        scales(),
        LENGTHS,
        np.uint8(128),
        np.int8(0),
        num_heads=2,
    ),
    microsoft(
        "QGemm",
        *quantized(3, 8),
        signed(5, 8),
        scales(),
        np.int8(0),
        integers(-99, 99, 5),
        *RESULT,
        transB=1,
    ),
    microsoft("QLinearAdd", *quantized(3, 4), *quantized(4), *RESULT),
    microsoft("QLinearMul", *quantized(3, 4), *quantized(4), *RESULT),
    microsoft("QLinearSigmoid", *quantized(9), *RESULT),
    microsoft("QLinearLeakyRelu", *quantized(9), *RESULT, alpha=0.3),
    microsoft("QLinearConcat", *RESULT, *quantized(2, 3), *quantized(1, 3), axis=0),
    microsoft("QLinearAveragePool", *quantized(1, 2, 4, 4), *RESULT, kernel_shape=[2, 2]),
    microsoft("QLinearGlobalAveragePool", *quantized(1, 4, 4, 2), *RESULT, channels_last=1),
]

NGRAMS = {
    "pool_strings": ["a", "b", "a", "b", "b", "a", "a", "b", "a"],
    "ngram_counts": [0, 2, 6],
    "ngram_indexes": range(5),
    "weights": reals(5),
}
OTHERS = [
    one_node("Attention", *reals(3, 1, 2, 4, 8), softcap=0.5, is_causal=1, opset=23),
    one_node("Attention", *reals(3, 1, 2, 4, 8), reals(4, 4), softcap=0.5, opset=23),
    one_node("Cast", texts("1.5", "-INF", "1e3", "NaN"), to=TensorProto.FLOAT),
    one_node("Cast", np.float32([0.25, np.inf, 3]), to=TensorProto.STRING),
    one_node("Cast", np.array([2**60 + 1]), to=TensorProto.STRING),
    one_node("Div", np.int32([-7, 7]), np.int32(2)),
    one_node("GlobalLpPool", IMAGE, p=3),
    one_node("LRN", IMAGE, size=3, alpha=0.5),
    one_node("ReduceSum", IMAGE, np.int64([]), fed=2),
    one_node("Reshape", IMAGE, [0, -1, 0]),
    one_node("Resize", reals(1, 1, 5, 20), np.float32([1, 1, 1.5, 0.7]), opset=10),
    one_node(
        "MaxUnpool",
        reals(1, 1, 2, 2),
        [[[[6, 8], [16, 13]]]],
        [1, 1, 5, 5],
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    one_node("STFT", reals(2, 20, 2), 3, reals(6), onesided=0),
    one_node(
        "StringNormalizer",
        texts("Éa", "THE", "x y"),
        stopwords=["the"],
        case_change_action="LOWER",
        locale="C.UTF-8",
    ),
    *(
        one_node(
            "TfIdfVectorizer",
            texts([*"ababca"], [*"bbacab"]),
            min_gram_length=1,
            max_gram_length=3,
            max_skip_count=1,
            mode=mode,
            **NGRAMS,
        )
        for mode in ("TF", "IDF", "TFIDF")
    ),
    one_node("BatchNormalization", IMAGE, *abs(reals(4, 3, 5, 5)), spatial=0, opset=7),
]


@pytest.mark.parametrize(
    "case", ML + FUSED + QUANTIZED + OTHERS, ids=lambda case: case[0].graph.node[0].op_type
)
def test_agrees_with_onnxruntime(case):
    model, feeds = case
    assert_agrees_with_onnxruntime(model, feeds)
    assert_same(run(without_ranks(model), feeds), run(model, feeds))


@pytest.mark.parametrize(
    "case",
    [case for case in ML + QUANTIZED if case[0].graph.node[0].op_type != "ZipMap"],
    ids=lambda case: case[0].graph.node[0].op_type,
)
def test_export_runs_in_onnxruntime(case, tmp_path):
    model, feeds = case
    assert export(onnx_backend.prepare(model).graph, tmp_path / "model.onnx")
    for runtime in (in_pullback, in_onnxruntime):
        assert_same(runtime(tmp_path / "model.onnx", feeds), run(model, feeds))


@pytest.mark.parametrize(
    ("op", "entries", "attributes"),
    [
        ("DictVectorizer", {"c": 1.5, "a": 2.0, "z": 3.0}, {"string_vocabulary": ["a", "b", "c"]}),
        ("DictVectorizer", {4: 1.5}, {"int64_vocabulary": [3, 4]}),
        ("CastMap", {3: 1.5, 1: 2.0}, {}),
        ("CastMap", {3: 1.5, 1: 2.0}, {"map_form": "SPARSE", "max_map": 5, "cast_to": "TO_INT64"}),
    ],
)
def test_map_is_fed_as_a_dict(op, entries, attributes):
    model = model_of([make_node(op, ["x"], ["y"], domain="ai.onnx.ml", **attributes)], {}, ["y"])
    key = TensorProto.STRING if "string_vocabulary" in attributes else TensorProto.INT64
    declared = helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model.graph.input.append(helper.make_value_info("x", declared))
    assert_agrees_with_onnxruntime(model, {"x": entries})


def test_scan_of_opset_8_takes_a_length_for_each_example():
    state, row, total, seen = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [16]) for name in "abcd"
    )
    body = graph_of(
        [make_node("Add", ["a", "b"], ["c"]), make_node("Neg", ["c"], ["d"])],
        [state, row],
        [total, seen],
    )
    model, feeds = one_node(
        "Scan",
        LENGTHS.astype(np.int64),
        -TOKENS[:, 0],
        TOKENS,
        fed=3,
        outputs=2,
        opset=8,
        body=body,
        num_scan_inputs=1,
    )
    assert_agrees_with_onnxruntime(model, feeds)


FOUR_BITS = microsoft(
    "MatMulNBits", reals(3, 16), unsigned(5, 1, 8), scales(5), K=16, N=5, block_size=16
)


def test_gradient_passes_quantised_weights():
    model, feeds = FOUR_BITS
    graph = onnx_backend.prepare(model).graph
    pullback.check_gradients(graph.outputs[0], graph.inputs, feeds)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (ml("OneHotEncoder", WORDS, cats_strings=["a", "b"], zeros=0), "not one of the categories"),
        (ml("TreeEnsembleRegressor", ROWS[:, :2], **trees("target", [0] * 5, VOTES)), "3 features"),
        (
            ml(
                "TreeEnsembleRegressor",
                ROWS,
                **trees("target", [0] * 5, VOTES) | {"nodes_truenodeids": [1, 0, 0, 0, 0, 1, 0, 0]},
            ),
            "cycle",
        ),
        (one_node("Cast", texts("1.5x"), to=TensorProto.FLOAT), '"1.5x" is not a number'),
        (one_node("RegexFullMatch", WORDS, pattern="("), "not a pattern"),
        (one_node("ImageDecoder", np.frombuffer(b"P6 4 4 255 abc", np.uint8)), "truncated"),
        (one_node("ImageDecoder", np.frombuffer(b"\x89PNG\r\n\x1a\n", np.uint8)), "damaged"),
        (one_node("ImageDecoder", np.frombuffer(b"\xff\xd8\xff", np.uint8)), "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused(case, message):
    with pytest.raises(pullback.Error, match=message):
        run(*case)


MANY = np.ones(20_000, np.float32)


@pytest.mark.parametrize(
    ("case", "mean", "deviation"),
    [
        (one_node("RandomNormal", shape=MANY.shape, mean=2.0, scale=3.0), 2, 3),
        (one_node("RandomNormalLike", MANY, seed=1.0), 0, 1),
        (one_node("RandomUniform", shape=MANY.shape, low=1.0, high=4.0), 2.5, 3 / 12**0.5),
        (one_node("RandomUniformLike", MANY), 0.5, 1 / 12**0.5),
        (one_node("Bernoulli", MANY * 0.2), 0.2, 0.4),
        (one_node("Multinomial", np.log(np.float32([[2, 8]])), sample_size=MANY.size), 0.8, 0.4),
        (one_node("Dropout", MANY, np.float32(0.2), True), 1, 0.5),
    ],
    ids=lambda value: value[0].graph.node[0].op_type if isinstance(value, tuple) else "",
)
def test_random_op_has_its_distribution(case, mean, deviation):
    [draws] = run(*case, seed=0)
    assert (draws.mean(), draws.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)
    assert_same(run(*case, seed=0), [draws])
