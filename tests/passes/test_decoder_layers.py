"""RMS norm, RoPE and masked attention are fused as exporters write them, and stay right."""

from collections import Counter

import numpy as np
import pytest
from onnx_models import one_node
from targets import target  # noqa: F401

import pullback as pb
from pullback import onnx_backend

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype("f")


def compare(graph, y, wrt, all_feeds, threads=1):
    """Checks values and gradients by the plain plan, and counts the ops of the last plan."""
    fetches = [y, *pb.grad(pb.sum(pb.sin(y)), wrt)]
    session, plain = pb.Session(graph, threads=threads), pb.Session(graph, optimize=False)
    for feeds in all_feeds:
        for got, want in zip(session.run(feeds, fetches), plain.run(feeds, fetches), strict=True):
            atol = 2e-5 * np.abs(want[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(got, want, 0, atol, strict=True)
    return Counter(step["op"] for step in session.profile(feeds, fetches))


def spread(x):
    return pb.mean(x**2, -1, keepdims=True) + 1e-5


def by_slices(x):
    half = pb.shape_of(x)[3] // 2
    return pb.concatenate([-x[..., half:], x[..., :half]], -1)


def by_split(x):
    first, second = pb.split(x, [5, 5], 3)
    return pb.concatenate([-second, first], 3)


LAYERS = {
    "over a root": ("rms_norm", lambda x, c, s: x / pb.sqrt(spread(x)) * c),
    "times an inverse": ("rms_norm", lambda x, c, s: 1 / pb.sqrt(spread(x)) * x * c),
    "times a power": ("rms_norm", lambda x, c, s: c * (x * spread(x) ** -0.5)),
    "slices": ("rope", lambda x, c, s: x * c + by_slices(x) * s),
    "a split": ("rope", lambda x, c, s: s * by_split(x) + c * x),
    "other halves": ("", lambda x, c, s: x * c + pb.concatenate([-x[..., :5], x[..., 5:]], 3) * s),
}


@pytest.mark.parametrize(("op", "layer"), LAYERS.values(), ids=LAYERS)
def test_decomposed_layers(op, layer):
    graph = pb.Graph()
    x, c, s = (graph.placeholder(name, "float32", [None, None, None, 10]) for name in "xcs")
    all_feeds = [
        {"x": normal(batch, 3, n, 10), "c": normal(2, 1, n, 10), "s": normal(1, 1, n, 10)}
        for batch, n in [(2, 4), (1, 1), (2, 0), (2, 2), (1, 5)]
    ]
    counts = compare(graph, layer(x, c, s), [x, c, s], all_feeds)
    assert counts["rope"] == 2 * (op == "rope")
    assert counts["rms_norm"] == counts["rms_norm_backward"] == (op == "rms_norm")


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, one: x * (one / pb.sqrt(spread(x))),
        lambda x, one: x * spread(x) ** (one / -2),
        lambda x, one: x / spread(x) ** (one / 2),
    ],
)
def test_a_constant_in_a_norm_may_add_axes(layer):
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [3, 4])
    compare(graph, layer(x, np.ones((1, 1, 1), "f")), [x], [{"x": normal(3, 4)}])


X, TABLES, POSITIONS = normal(2, 3, 16), normal(2, 5, 4), rng.integers(5, size=(2, 3))
NODES = [
    ("rms_norm", "RMSNormalization", [normal(16)], {}),
    ("rms_norm", "SimplifiedLayerNormalization", [normal(16)], {}),
    ("rms_norm", "com.microsoft.SkipSimplifiedLayerNormalization", [X, normal(16)], {}),
    ("rope", "RotaryEmbedding", [*TABLES, POSITIONS], {"num_heads": 2, "interleaved": 1}),
    ("rope", "com.microsoft.RotaryEmbedding", [POSITIONS, *TABLES], {}),
]


@pytest.mark.parametrize(("op", "node", "operands", "attributes"), NODES)
def test_onnx_nodes(op, node, operands, attributes):
    model, feeds = one_node(node, X, *operands, opset=23, **attributes)
    graph = onnx_backend.prepare(model).graph
    assert compare(graph, graph["y0"], [graph["x0"]], [feeds])[op] > 0


def ages(n):
    return np.arange(n)[:, None] - np.arange(n)


MASKS = {
    "causal": lambda n: ages(n) >= 0,
    "windowed": lambda n: (ages(n) >= 0) & (ages(n) < 20),
    "padded": lambda n: np.arange(n) < np.reshape([n, 21], (2, 1, 1, 1, 1)),
    "padded in front": lambda n: (ages(n) >= 0) & (np.arange(n) >= 40),
    "for each head": lambda n: abs(ages(n)) < np.reshape([3, 30, 300], (3, 1, 1)),
}


def masked_attention(mask):
    graph = pb.Graph()
    q = graph.placeholder("q", "float32", [2, 2, 3, None, 20])
    k, v = (graph.placeholder(name, "float32", [2, 2, 1, None, 20]) for name in "kv")
    weights = pb.softmax(q @ k.mT * 0.2 + graph.placeholder("m", "float32", [None] * mask.ndim))
    n = mask.shape[-1]
    feeds = {"q": normal(2, 2, 3, n, 20), "m": mask} | {x: normal(2, 2, 1, n, 20) for x in "kv"}
    return graph, pb.where(pb.isnan(weights), 0, weights) @ v, [q, k, v], feeds


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("shut", [-np.inf, np.finfo("f").min])
@pytest.mark.parametrize("sees", MASKS.values(), ids=MASKS)
def test_attention_skips_only_what_is_masked(sees, shut):
    *model, feeds = masked_attention(np.where(sees(101), 0, shut).astype("f"))
    assert compare(*model, [feeds], threads=5)["attention_backward"] == 1


@pytest.mark.parametrize(("name", "value"), [("k", np.nan), ("v", np.inf), ("k", 1e6)])
def test_what_reaches_past_a_mask_is_not_skipped(name, value):
    graph, y, _, feeds = masked_attention(np.where(ages(80) >= 0, 0, -1e4).astype("f"))
    feeds[name][1, 0, 0, -1, 3] = value
    got, want = (pb.Session(graph, optimize=o).run(feeds, [y])[0] for o in (True, False))
    np.testing.assert_allclose(got, want, atol=2e-5)


def test_cheap_activations_are_computed_again():
    layers, rows, wide = 8, 64, 2048
    graph = pb.Graph()
    x = y = graph.placeholder("x", "float32", [rows, 4])
    feeds = {"x": normal(rows, 4)}
    for i in range(layers):
        feeds[f"down{i}"] = normal(wide, 4) / wide
        gate, up = (y @ graph.constant(normal(4, wide)) for _ in range(2))
        y = y + (pb.silu(gate) * up) @ graph.placeholder(f"down{i}", "float32", [wide, 4])
        y = y + pb.softmax(y @ y.T * 0.1) @ y / 10
    wrt = [graph[name] for name in feeds]
    compare(graph, y, wrt, [feeds])
    # Each layer keeps its two products, but neither the activation nor the gated result.
    room = (3 * layers + 1) * rows * wide * 4
    pb.Session(graph, threads=1, memory_limit=room).run(feeds, pb.grad(pb.sum(y), [x, *wrt[1:]]))
