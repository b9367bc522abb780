"""A frozen weight is held once, however a plan reads it."""

import numpy as np
import pytest
from onnx.helper import make_node
from onnx_models import model_of, run_onnxruntime
from pullback._core import _internal
from targets import target  # noqa: F401

import pullback as pb
from pullback import onnx_backend


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("depth", "columns"), [(256, 256), (333, 901), (7, 9400), (9400, 7)])
def test_a_gradient_shares_the_weight(depth, columns, dtype):
    rng = np.random.default_rng(0)
    weight = (rng.normal(size=(depth, columns)) / np.sqrt(depth * columns)).astype(dtype)
    graph = pb.Graph()
    x = graph.placeholder("x", dtype, [None, depth])
    loss = pb.sum(pb.sin(x @ graph.constant(weight))) + pb.sum(x * x) / 2
    gradients = pb.grad(loss, [x])
    assert "transpose_packed" in _internal.resolved_ops(gradients, lowered=True)
    for threads, rows in [(1, 17), (3, 40), (2, 200)]:
        given = (rng.normal(size=(rows, depth)) / 10).astype(dtype)
        (got,) = pb.Session(graph, threads=threads).run({"x": given}, gradients)
        want = np.cos(given.astype("d") @ weight) @ weight.T + given
        np.testing.assert_allclose(got, want, 0, 1e-5 if dtype == "float32" else 2e-3)


@pytest.mark.parametrize("name", ["t", "ta", "tab", "tabl"])  # They shift the table's bytes.
def test_a_table_is_read_in_its_file(name, tmp_path):
    table = np.random.default_rng(0).random((4099, 257), "float32")
    feeds = {"ids": np.int32([[0, -1, 4098], [7, 7, -4099]])}
    model = model_of([make_node("Gather", [name, "ids"], ["y"])], feeds, ["y"], {name: table})
    (tmp_path / "table.onnx").write_bytes(model.SerializeToString())
    session = pb.Session(pb.load(tmp_path / "table.onnx"))
    before = _internal.counters()["copied_elements"]
    np.testing.assert_array_equal(session.run(feeds)[0], table[feeds["ids"]], strict=True)
    assert _internal.counters()["copied_elements"] - before < table.size / 100
    assert "take_rows" in {step["op"] for step in session.profile(feeds)}
    with pytest.raises(pb.Error, match=r"Gather.*index 4099 is out of range"):
        session.run({"ids": np.full((2, 3), 4099, "int32")})


def test_sessions_of_one_graph_share_what_they_pack():
    graph = pb.Graph()
    x = graph.placeholder("x", "float32", [1, 300])
    y = x @ pb.reshape(graph.constant(np.ones((300, 400), "f")).T, [300, 400])
    sessions, copied = [pb.Session(graph, threads=1) for _ in range(2)], []
    for session in sessions:
        before = _internal.counters()["copied_elements"]
        np.testing.assert_array_equal(session.run({"x": np.ones((1, 300), "f")}, [y])[0], 300)
        copied.append(_internal.counters()["copied_elements"] - before)
    assert copied[1] < 300 * 200 < copied[0]


@pytest.mark.parametrize("rank", [2, 8])
def test_the_gradient_of_a_thin_matrix(rank):
    rng = np.random.default_rng(0)
    feeds = {"x": rng.normal(size=(37, 301)).astype("f"), "a": np.zeros((301, rank), "f")}
    graph, slopes = pb.Graph(), rng.normal(size=(37, rank)).astype("f")
    x, a = (graph.placeholder(name, "float32", value.shape) for name, value in feeds.items())
    (got,) = pb.Session(graph).run(feeds, pb.grad(pb.sum(x @ a * slopes), [a]))
    np.testing.assert_allclose(got, feeds["x"].T @ slopes, atol=2e-5, strict=True)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (2, 5)])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(2, 19, 7, 9), (1, 32, 1, 2), (3, 8, 70, 67)])
def test_depthwise_layers_between_prelus(shape, stride, kernel):
    """The largest image is passed on in bands, and the first layer suits Winograd's method."""
    rng, channels = np.random.default_rng(0), shape[1]
    sizes = {"full": (channels, 3, 3), "depthwise": (1, *kernel), "pointwise": (channels, 1, 1)}
    weights = {name: rng.normal(0, 0.2, (channels, *size)) for name, size in sizes.items()}
    weights["slopes"] = rng.normal(size=(channels, 1, 1))
    window = {"group": channels, "strides": [stride] * 2, "pads": [2, 3, 6, 1]}
    nodes = [
        make_node("Conv", ["x", "full"], ["a"], pads=[1] * 4),
        make_node("PRelu", ["a", "slopes"], ["b"]),
        make_node("Conv", ["b", "depthwise"], ["c"], **window),
        make_node("PRelu", ["c", "slopes"], ["d"]),
        make_node("Conv", ["d", "pointwise"], ["e"]),
        make_node("PRelu", ["e", "slopes"], ["y"]),
    ]
    feeds = {"x": rng.normal(size=shape).astype("f")}
    model = model_of(nodes, feeds, ["y"], {name: w.astype("f") for name, w in weights.items()})
    graph = onnx_backend.prepare(model).graph
    assert not any("where" in step["op"] for step in pb.Session(graph, threads=1).profile(feeds))
    got = pb.Session(graph, threads=2).run(feeds)[0]
    np.testing.assert_allclose(got, run_onnxruntime(model, feeds)[0], rtol=1e-4, atol=1e-4)
