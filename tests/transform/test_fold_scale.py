"""A fitted scaling goes into the model, which then takes and gives the table's own units."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from flat_graphs import VARIABLE, FlatGraph
from model_files import make
from onnx import helper
from random_tasks import check_routes, random_task
from tensorflow_graphs import constant, node, placeholder
from tiny import blobs, call, error_of, mlp, result, save_model, weights_in

import pullback

X, CLASSES = blobs(120)
RAW = np.float32(X * [1e3, 1, 1e-3, 1] + [5e4, 0, 0, 300])
PRICES = 2e5 + 1e4 * X[:, 0]
TRAIN = ["--data", "t.csv", "--scale", "standard", "--lr", 0.03]


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(RAW, PRICES)


def write_table(x, targets):
    np.savetxt("t.csv", np.c_[x, targets], delimiter=",", header="a,b,c,d,price", comments="")


def in_onnx_runtime(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


def onnx_model(layers):
    nodes, weights, x = [], {}, "x"
    for i, (weight, bias) in enumerate(layers):
        weights |= {f"w{i}": weight, f"b{i}": bias}
        last = i + 1 == len(layers)
        nodes.append(helper.make_node("Gemm", [x, f"w{i}", f"b{i}"], ["y" if last else f"z{i}"]))
        nodes += [] if last else [helper.make_node("Tanh", [f"z{i}"], [x := f"h{i}"])]
    shapes = {"x": ["n", len(layers[0][0])]}, {"y": ["n", len(bias)]}
    return save_model("model.onnx", nodes, *shapes, weights)


def tensorflow_model(layers):
    x, text = "x", placeholder("x", shape=(None, len(layers[0][0])))
    for i, (weight, bias) in enumerate(layers):
        text += constant(f"w{i}", weight) + constant(f"b{i}", bias)
        text += node(f"p{i}", "MatMul", f"{x} w{i}") + node(f"z{i}", "BiasAdd", f"p{i} b{i}")
        text += node(x := f"h{i}", "Tanh", f"z{i}") if i + 1 < len(layers) else "# The end"
    Path("model.pbtxt").write_text(text)
    return "model.pbtxt"


def samediff_model(layers):
    x, graph = "x", FlatGraph().input("x", [-1, len(layers[0][0])])
    for i, (weight, bias) in enumerate(layers):
        graph.stored(f"w{i}", weight, VARIABLE).node(f"z{i}", "matmul", x, f"w{i}")
        if bias is not None:
            graph.stored(f"b{i}", bias, VARIABLE).node(f"s{i}", "add", f"z{i}", f"b{i}")
        if i + 1 < len(layers):
            graph.node(x := f"h{i}", "tanh", f"s{i}")
    return graph.save(Path("model.fb"))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("write", [onnx_model, tensorflow_model, samediff_model])
def test_all_routes_agree(write, seed):
    """The optional groups tensorflow and nd4j ask those runtimes too."""
    task = random_task(seed)
    check_routes(task, write(task.layers), in_onnx_runtime if write is onnx_model else None)


@pytest.mark.parametrize("kind", ["graphdef", "saved_v1"])
def test_a_binary_tensorflow_graph_gets_nodes(kind):
    source = make(kind, "a")
    graph = pullback.load(source)
    [x] = graph.inputs
    unit = np.random.default_rng(0).normal(size=(30, np.prod(x.shape[1:])))
    raw = np.float32(unit * 50 + 1000)
    width = graph.outputs[0].shape[1]
    table = {f"c{i}": column for i, column in enumerate(raw.T)} | {"label": np.arange(30) % width}
    pullback.fine_tune(graph, table, scale="standard", epochs=0, lr=0).save(f"b{source.suffix}")

    def output(path, rows):
        feeds = {x.name: np.float32(rows).reshape(-1, *x.shape[1:])}
        return pullback.Session(pullback.load(path)).run(feeds)[0]

    expected = output(source, (unit - unit.mean(0)) / unit.std(0))
    np.testing.assert_allclose(output(f"b{source.suffix}", raw), expected, atol=1e-4)


def test_a_format_with_no_place_for_it_is_refused_before_the_training():
    model = samediff_model([(np.ones((4, 1), "f"), None)])
    done = call("train", model, *TRAIN, "-o", "b.fb", status=1)
    assert "choose a name that ends in .onnx" in done.stderr
    assert "epoch 1" not in done.stderr
    call("train", model, *TRAIN, "-o", "b.onnx")
    assert np.abs(in_onnx_runtime("b.onnx", RAW)[:, 0] - PRICES).mean() < 0.2 * PRICES.std()


def test_held_out_rows_do_not_shape_the_scaling():
    graph = pullback.load(mlp("m.onnx", (4, 1)))
    training, _ = pullback.load_dataset("t.csv", graph).split(0.1)
    rows = np.float64(training.batch(list(range(len(training))))[0]["x"])
    call("train", "m.onnx", *TRAIN, "--epochs", 1, "-o", "o.onnx")
    stored = weights_in("o.onnx")
    np.testing.assert_allclose(stored["pullback.scaling/x/offset"], rows.mean(0), rtol=1e-6)
    np.testing.assert_allclose(stored["pullback.scaling/x/scale"], rows.std(0), rtol=1e-6)


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_no_rows_exact_value_is_kept(scale):
    x = np.float32(np.c_[RAW[:, :3] * 1.2345, np.full(len(X), 71234.5)])
    write_table(x, PRICES * 1.2345)
    call("train", mlp("m.onnx", (4, 1)), *TRAIN[:3], scale, "--lr", 0.01, "-o", "o.onnx")
    stored = weights_in("o.onnx")
    for name, rows in (("x", x), ("y", np.float32(PRICES * 1.2345)[:, None])):
        low = stored[f"pullback.scaling/{name}/offset"]
        for kept in (low, low + stored[f"pullback.scaling/{name}/scale"]):
            assert not (rows == kept).any()


def test_further_training_keeps_the_scaling_and_the_units_of_its_loss():
    first = result("train", mlp("m.onnx", (4, 1)), *TRAIN, "--epochs", 2, "-o", "a.onnx")
    second = result("train", "a.onnx", "--data", "t.csv", "--lr", 0.03, "-o", "b.onnx")
    assert second["before"]["loss"] == pytest.approx(first["after"]["loss"], 1e-3)
    assert second["after"]["r2"] > 0.99
    before, after = weights_in("a.onnx"), weights_in("b.onnx")
    assert before.keys() == after.keys()
    changed = [name for name in before if not np.array_equal(before[name], after[name])]
    assert sorted(changed) == ["fc0.bias", "fc0.weight"]


def test_before_is_the_original_on_raw_values():
    found = result("train", mlp("m.onnx", (4, 1)), *TRAIN, "--validation", 0, "-o", "o.onnx")
    error = in_onnx_runtime("m.onnx", RAW)[:, 0] - PRICES
    assert found["before"]["rmse"] == pytest.approx(np.sqrt(np.mean(error**2)), 1e-4)
    assert found["before"]["loss"] == pytest.approx(np.mean(error**2) / PRICES.var(), 1e-4)


@pytest.mark.parametrize("last", ["Relu", "Softplus"])
def test_targets_stay_within_reach_of_a_positive_output(last):
    call("train", mlp("m.onnx", (4, 1), last=last), *TRAIN, "--epochs", 150, "-o", "o.onnx")
    assert result("eval", "o.onnx", "--data", "t.csv")["r2"] > 0.9


def test_a_new_head_scales_its_targets_unasked():
    write_table(X, PRICES)
    call("train", mlp("m.onnx", (4, 3)), "--data", "t.csv", "--new-head", "-o", "o.onnx")
    assert np.abs(in_onnx_runtime("o.onnx", X)[:, 0] - PRICES).max() < 0.2 * PRICES.std()


def test_a_scaling_from_a_file_stays_outside_unless_asked():
    given = {"a": {"offset": 5e4, "scale": 1e3}, "price": {"offset": 2e5, "scale": 1e4}}
    Path("s.json").write_text(json.dumps(given))
    train = ["train", mlp("m.onnx", (4, 1)), "--data", "t.csv", "--scale", "s.json", "--lr", 1e-3]
    call(*train, "-o", "outside.onnx")
    call(*train, "--fold-scale", "-o", "inside.onnx")
    scaled = np.float32((RAW - [5e4, 0, 0, 0]) / [1e3, 1, 1, 1])
    expected = in_onnx_runtime("outside.onnx", scaled) * 1e4 + 2e5
    np.testing.assert_allclose(in_onnx_runtime("inside.onnx", RAW), expected, rtol=1e-4)
    assert "no scaling to fold" in error_of("convert", "m.onnx", "x.onnx", "--fold-scale")


@pytest.mark.parametrize("save", [pullback.Graph.save, pullback.Graph.export_onnx])
def test_a_loop_of_ones_own_saves_its_scaling_too(save):
    graph = pullback.load(mlp("m.onnx", (4, 1)))
    data = pullback.load_dataset("t.csv", graph, scale="standard")
    pullback.Trainer(graph, "mse", pullback.optim.Adam(0.05)).fit(data, epochs=60)
    data.describe_in(graph)
    save(graph, "o.onnx")
    np.testing.assert_allclose(in_onnx_runtime("o.onnx", RAW)[:, 0], PRICES, rtol=5e-3)


def test_a_graph_built_in_code_is_scaled_though_its_output_has_no_name():
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", [None, 4])
    graph.set_outputs([x @ graph.variable(np.zeros((4, 1), "f"), "w")])
    tuned = pullback.fine_tune(graph, "t.csv", scale="standard", lr=0.05).graph
    np.testing.assert_allclose(pullback.Session(tuned).run({"x": RAW})[0][:, 0], PRICES, rtol=5e-3)


@pytest.mark.parametrize("write", [tensorflow_model, samediff_model])
def test_the_main_file_alone_holds_what_was_remembered(write):
    model = Path(write([(np.ones((4, 1), "f"), np.zeros(1, "f"))]))
    before = set(Path().iterdir())
    call("train", model, *TRAIN, "-o", tuned := Path(f"tuned{model.suffix}"))
    assert set(Path().iterdir()) - before == {tuned}
    expected = call("run", tuned, "-i", "t.csv").stdout
    assert call("run", shutil.copy(tuned, "copy"), "-i", "t.csv").stdout == expected
    shutil.copy(model, tuned)
    assert result("inspect", tuned)["preparation"] is None


def test_arrays_are_scaled_too():
    tuned = pullback.fine_tune(
        pullback.load(mlp("m.onnx", (4, 1))), (RAW, PRICES), scale="standard"
    )
    [predicted] = pullback.Session(tuned.graph).run({"x": RAW})
    np.testing.assert_allclose(predicted[:, 0], PRICES, rtol=1e-3)


def test_training_on_arrays_keeps_the_columns_names():
    call("train", mlp("m.onnx", (4, 1)), *TRAIN, "-o", "a.onnx")
    np.savez("d.npz", x=RAW, y=PRICES)
    call("train", "a.onnx", "--data", "d.npz", "--lr", 0, "--epochs", 1, "-o", "b.onnx")
    np.savetxt("new.csv", RAW[:, ::-1], delimiter=",", header="d,c,b,a", comments="")
    before, after = (call("run", model, "-i", "new.csv").stdout for model in ("a.onnx", "b.onnx"))
    assert before == after


def trained_on_raw_values(own_scaler):
    """A least-squares fit of PRICES, with half of its slope."""
    x = (RAW - RAW.mean(0)) / RAW.std(0) if own_scaler else RAW
    slope = np.float32([[0.5e4 * X[:, 0].std() / x[:, 0].std()], [0], [0], [0]])
    weights = {"w": slope, "b": np.float32([PRICES.mean() - (x @ slope).mean()])}
    nodes = [helper.make_node("Gemm", ["z" if own_scaler else "x", "w", "b"], ["y"])]
    if own_scaler:
        weights |= {"mean": RAW.mean(0), "std": RAW.std(0)}
        nodes[:0] = [
            helper.make_node("Sub", ["x", "mean"], ["centred"]),
            helper.make_node("Div", ["centred", "std"], ["z"]),
        ]
    return save_model("m.onnx", nodes, {"x": ["n", 4]}, {"y": ["n", 1]}, weights)


@pytest.mark.parametrize("own_scaler", [False, True])
def test_a_model_that_knows_raw_values_starts_from_its_own_predictions(own_scaler):
    model = trained_on_raw_values(own_scaler)
    call("train", model, *TRAIN[:4], "--lr", 0, "--epochs", 1, "-o", "same.onnx")
    expected = in_onnx_runtime(model, RAW)
    np.testing.assert_allclose(in_onnx_runtime("same.onnx", RAW), expected, rtol=1e-5)
    found = result("train", model, *TRAIN[:4], "-o", "better.onnx")
    assert 0.6 < found["before"]["r2"] < 0.8
    assert found["after"]["r2"] > 0.999


def test_the_baseline_of_a_model_with_its_own_scaler_is_the_mean_row():
    np.save("x.npy", RAW[:1])
    found = result("explain", trained_on_raw_values(True), "-i", "x.npy")
    assert found["baseline_score"] == pytest.approx(PRICES.mean(), 1e-5)


def test_an_outside_scaling_follows_columns_of_other_names():
    given = {name: {"offset": 3, "scale": 1e3} for name in ("a", "d", "price")}
    Path("s.json").write_text(json.dumps(given))
    train = ["--lr", 1e-3, "--epochs", 1]
    call(
        "train",
        mlp("m.onnx", (4, 1)),
        "--data",
        "t.csv",
        "--scale",
        "s.json",
        *train,
        "-o",
        "a.onnx",
    )
    expected = result("eval", "a.onnx", "--data", "t.csv")["rmse"]
    Path("u.csv").write_text(Path("t.csv").read_text().replace("a,b,c,d,price", "A,B,C,depth,cost"))
    other = ["--data", "u.csv", "--features", "A,B,C,depth", "--label", "cost"]
    assert result("eval", "a.onnx", *other)["rmse"] == expected
    call("train", "a.onnx", *other, "--scale", "standard", "--lr", 0, "--epochs", 1, "-o", "b.onnx")
    assert result("eval", "b.onnx", "--data", "u.csv")["rmse"] == expected


def test_a_time_stamp_is_not_folded_into_weights():
    write_table(RAW + np.array([0, 1.7e7, 0, 0]), PRICES)
    model = samediff_model([(np.ones((4, 1), "f"), np.zeros(1, "f"))])
    assert "1,000 times its spread" in error_of("train", model, *TRAIN, "-o", "b.fb")


def test_an_index_does_not_stand_in_for_a_missing_feature():
    rows = np.c_[np.arange(len(X)), X[:, :3], PRICES]
    np.savetxt("t.csv", rows, delimiter=",", header="index,a,b,c,target", comments="")
    assert "with an id among them" in error_of("eval", mlp("m.onnx", (4, 1)), "--data", "t.csv")
