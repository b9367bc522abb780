"""Grouped-query attention reads each head of the cache in place, however it is written."""

import re

import numpy as np
import pytest
from onnx import helper
from onnx_models import model_of, run_onnxruntime
from pullback._core import _internal
from targets import target  # noqa: F401

import pullback as pb

rng = np.random.default_rng(0)
HEADS, GROUP, DEPTH = 2, 3, 24


def normal(*shape):
    return rng.normal(size=shape).astype("f")


def repeated(x, depth=DEPTH):
    batch, length = pb.shape_of(x)[:1], pb.shape_of(x)[2:3]
    spread = pb.concatenate([batch, np.array([HEADS, GROUP]), length, np.array([depth])])
    merged = pb.concatenate([batch, np.array([HEADS * GROUP]), length, np.array([depth])])
    return pb.reshape(pb.broadcast_to(pb.expand_dims(x, 2), spread), merged)


MASKS = {
    "one for all": lambda batch, queries, keys: (keys,),
    "for each example": lambda batch, queries, keys: (batch, 1, queries, keys),
    "for each head": lambda batch, queries, keys: (HEADS * GROUP, 1, keys),
    "that adds examples": lambda batch, queries, keys: (2, HEADS * GROUP, queries, keys),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_values_and_gradients_are_those_of_the_plain_plan(mask):
    graph = pb.Graph()
    q = graph.placeholder("q", "float32", [None, HEADS * GROUP, None, DEPTH])
    k, v = (graph.placeholder(name, "float32", [None, HEADS, None, DEPTH]) for name in "kv")
    m = graph.placeholder("m", "float32", [None] * len(mask(1, 1, 1)))
    y = pb.softmax(q @ pb.swapaxes(repeated(k), -1, -2) * 0.2 + m) @ repeated(v)
    fetches = [y, *pb.grad(pb.sum(pb.sin(y)), [q, k, v, m])]
    session, plain = pb.Session(graph), pb.Session(graph, optimize=False)
    for batch, queries, keys in [
        (2, 1, 5),
        (1, 4, 1),
        (2, 3, 9),
        (1, 1, 37),
        (2, 1, 70),
        (2, 2, 3),
    ]:
        feeds = {name: normal(batch, HEADS, keys, DEPTH) for name in "kv"}
        feeds |= {"q": normal(batch, HEADS * GROUP, queries, DEPTH)}
        feeds |= {"m": normal(*mask(batch, queries, keys))}
        for got, want in zip(session.run(feeds, fetches), plain.run(feeds, fetches), strict=True):
            np.testing.assert_allclose(got, want, atol=2e-5, strict=True)
    [types] = [
        step["types"] for step in session.profile(feeds, fetches) if step["op"] == "attention"
    ]
    assert f"[2,{HEADS},{GROUP},3,{DEPTH}]" in types


@pytest.mark.parametrize("shape", [(2, 1, 4, DEPTH), (1, 4, DEPTH), (4, DEPTH)])
def test_all_heads_may_share_their_queries(shape):
    feeds = {"q": normal(*shape)} | {name: normal(2, HEADS, 5, DEPTH) for name in "kv"}
    graph = pb.Graph()
    q, k, v = (graph.placeholder(name, "float32", x.shape) for name, x in feeds.items())
    y = pb.softmax(q @ repeated(k).mT * 0.2) @ repeated(v)
    fetches = [y, *pb.grad(pb.sum(pb.sin(y)), [q, k, v])]
    fused, plain = (pb.Session(graph, optimize=o).run(feeds, fetches) for o in (True, False))
    for got, want in zip(fused, plain, strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5, strict=True)


def step_feeds(op, keys, values):
    feeds = {"q": normal(1, 1, HEADS * GROUP * DEPTH)}
    feeds |= {name: normal(1, 1, HEADS * DEPTH) for name in "kv"}
    feeds |= {"past_k": keys, "past_v": values}
    if op == "GroupQueryAttention":
        feeds |= {"last": np.int32([keys.shape[2]]), "total": np.array(keys.shape[2] + 1, "int32")}
    return feeds


@pytest.mark.parametrize("op", ["Attention", "GroupQueryAttention"])
def test_a_step_of_decoding_does_not_copy_the_cache(op, tmp_path):
    cache = [normal(1, HEADS, 300, DEPTH) for _ in "kv"]
    feeds, results = step_feeds(op, *cache), ["y", "keys", "values"]
    if op == "Attention":
        inputs = ["q", "k", "v", "", "past_k", "past_v"]
        options = {"q_num_heads": HEADS * GROUP, "is_causal": 1}
    else:
        inputs, options = list(feeds), {"num_heads": HEADS * GROUP, "domain": "com.microsoft"}
    node = helper.make_node(op, inputs, results, kv_num_heads=HEADS, **options)
    model = model_of([node], feeds, results, {}, 23)
    for past in model.graph.input[3:5]:
        past.type.tensor_type.shape.dim[2].dim_param = "past"
    (tmp_path / "step.onnx").write_bytes(model.SerializeToString())
    session = pb.Session(pb.load(tmp_path / "step.onnx"), threads=1)
    for step in range(8):
        feeds = step_feeds(op, *cache)
        before = _internal.counters()["copied_elements"]
        y, *cache = session.run(feeds)
        assert step < 2 or _internal.counters()["copied_elements"] - before < cache[0].size / 4
        for got, want in zip([y, *cache], run_onnxruntime(model, feeds), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5, strict=True)
    assert "attention" in {step["op"] for step in session.profile(feeds)}


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("is_cast", [False, True])
def test_a_cache_stays_in_16_bits(dtype, is_cast):
    graph = pb.Graph()
    q = graph.placeholder("q", "float32", [1, HEADS * GROUP, None, 32])
    k, v = (graph.placeholder(name, "float32", [1, HEADS, None, 32]).astype(dtype) for name in "kv")

    def attended(dtype):
        keys, values = (repeated(x, 32).astype(dtype) for x in (k, v))
        return pb.softmax(q.astype(dtype) @ keys.mT * 0.25) @ values

    y = attended("float32" if is_cast else dtype).astype("float32")
    session, plain = pb.Session(graph), pb.Session(graph, optimize=False)
    for queries, keys in [(1, 1), (9, 40), (2, 33), (0, 3), (1, 70)]:
        feeds = {name: normal(1, HEADS, keys, 32) for name in "kv"}
        feeds["q"] = normal(1, HEADS * GROUP, queries, 32).round()
        (want,) = plain.run(feeds, [attended("float32")])
        np.testing.assert_allclose(session.run(feeds, [y])[0], want, atol=1e-5, strict=True)
    steps = session.profile(feeds, [y])
    assert "attention_over_halves" in {step["op"] for step in steps}
    assert not any(re.search(r"-> f32\[.*70", step["types"]) for step in steps)


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 7, 8, 9])
@pytest.mark.parametrize(("depth", "width", "keys"), [(1, 1, 1), (5, 70, 33), (64, 17, 100)])
def test_few_queries_agree_with_numpy(rows, depth, width, keys):
    shapes = {"q": (2, rows, 1, depth), "k": (2, 1, keys, depth), "v": (2, 1, keys, width)}
    graph = pb.Graph()
    q, k, v = (graph.placeholder(name, "float32", shape) for name, shape in shapes.items())
    feeds = {name: normal(*shape) for name, shape in shapes.items()}
    [got] = pb.Session(graph).run(feeds, [pb.softmax(q @ k.mT * 0.2) @ v])
    weights = np.exp(feeds["q"].astype("d") @ feeds["k"].swapaxes(-1, -2) * 0.2)
    want = weights / weights.sum(-1, keepdims=True) @ feeds["v"]
    np.testing.assert_allclose(got, want, atol=1e-5)
