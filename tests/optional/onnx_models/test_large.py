"""A model above protobuf's limit of 2 GB. It needs 5 GB of disk and 8 GB of memory."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

import pullback

WIDTH, LAYERS = 8192, 9


def write_model(folder):
    rng = np.random.default_rng(0)
    nodes, weights = [], []
    with (folder / "weights").open("wb") as file:
        for i in range(LAYERS):
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[WIDTH, WIDTH])
            weight.data_location = TensorProto.EXTERNAL
            weight.external_data.add(key="location", value="weights")
            weight.external_data.add(key="offset", value=str(file.tell()))
            weight.external_data.add(key="length", value=str(4 * WIDTH**2))
            ((rng.random((WIDTH, WIDTH), np.float32) - 0.5) * (12 / WIDTH) ** 0.5).tofile(file)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"p{i}"]))
            nodes.append(helper.make_node("Tanh", [f"p{i}"], [f"h{i + 1}"]))
        assert file.tell() > 2**31
    x, y = (
        helper.make_tensor_value_info(f"h{i}", TensorProto.FLOAT, [None, WIDTH])
        for i in (0, LAYERS)
    )
    graph = helper.make_graph(nodes, "large", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    onnx.save(model, folder / "model.onnx")


def test_loads_trains_and_saves(tmp_path):
    write_model(tmp_path)
    feeds = {"h0": np.random.default_rng(1).normal(size=(2, WIDTH)).astype(np.float32)}
    graph = pullback.load(tmp_path / "model.onnx")
    before = pullback.Trainer(graph, "mse", pullback.optim.SGD(0.5)).step(
        feeds, np.zeros((2, WIDTH), np.float32)
    )
    [y] = pullback.Session(graph).run(feeds)
    assert np.mean(y**2) < 0.9 * before
    graph.save(tmp_path / "tuned.onnx")
    del graph
    [theirs] = onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(None, feeds)
    np.testing.assert_allclose(y, theirs, rtol=0, atol=1e-4)
    for path in tmp_path.iterdir():
        path.unlink()
