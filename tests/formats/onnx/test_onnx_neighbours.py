"""The kinds of graph that other tools got wrong, and seeded sweeps of their attributes.

A sweep gives a model, its feeds and perhaps NumPy's answer; without one, ONNX Runtime's counts.
"""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from onnx_models import assert_gives, describe, graph_of, model_of, one_node, run_onnxruntime
from paths import SHARED

import pullback
from pullback import onnx_backend

SWEEPS = []


def sweep(function):
    SWEEPS.append(function)
    return function


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *options):
        return options[self.rng.integers(len(options))]

    def ints(self, low, high, count=None):
        """From `low` to `high`, both included."""
        return self.rng.integers(low, high + 1, count).tolist()

    def reals(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def positives(self, *shape):
        return np.abs(self.reals(*shape)) + np.float32(0.5)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.ints(1, rank)]
        return [int(axis) - self.one(0, rank) for axis in chosen]

    def window(self, rank, dilated=True):
        kernel = self.ints(2, 3, rank)
        window = {"kernel_shape": kernel, "strides": self.ints(1, 3, rank)}
        window["pads"] = [self.ints(0, size - 1) for size in kernel * 2]
        return window | ({"dilations": self.ints(1, 2, rank)} if dilated else {})

    def broadcasting(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.one(1, size, size) for size in shape][self.ints(0, len(shape)) :]


def pooled(x, reduce, kernel_shape, strides, pads, dilations, ceil_mode, count_include_pad=0):
    rank = len(kernel_shape)
    axes = []
    for size, taps, stride, dilation, before, after in zip(
        x.shape[2:], kernel_shape, strides, dilations, pads[:rank], pads[rank:], strict=True
    ):
        room = size + after - (taps - 1) * dilation + (stride - 1) * ceil_mode
        low, high = (0, size) if not count_include_pad else (-before, size + after)
        starts = range(-before, min(room, size), stride)
        axes.append(
            [
                [i + before for i in range(s, s + taps * dilation, dilation) if low <= i < high]
                for s in starts
            ]
        )
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    spatial = tuple(range(2, x.ndim))
    cells = [reduce(padded[:, :, *np.ix_(*window)], spatial) for window in itertools.product(*axes)]
    return np.stack(cells, -1).reshape(*x.shape[:2], *map(len, axes))


@sweep
def average_pool(draw):
    x = draw.reals(2, 2, *draw.ints(5, 8, draw.ints(1, 3)))
    window = draw.window(x.ndim - 2) | {
        "ceil_mode": draw.one(0, 1),
        "count_include_pad": draw.one(0, 1),
    }
    return *one_node("AveragePool", x, **window), [pooled(x, np.mean, **window)]


@sweep
def pad_then_max_pool(draw):
    x = draw.reals(2, 2, *draw.ints(5, 8, draw.ints(1, 2))) - 2
    before, after = ([0, 0, *draw.ints(0, 3, x.ndim - 2)] for _ in range(2))
    mode = draw.one("constant", "constant", "edge", "reflect", "wrap")
    window = draw.window(x.ndim - 2) | {"ceil_mode": draw.one(0, 1)}
    nodes = [
        make_node("Pad", ["x", "pads"], ["padded"], mode=mode),
        make_node("MaxPool", ["padded"], ["y"], **window),
    ]
    want = pooled(np.pad(x, list(zip(before, after, strict=True)), mode), np.max, **window)
    return model_of(nodes, {"x": x}, ["y"], {"pads": np.array(before + after)}), {"x": x}, [want]


@sweep
def pool_indices_and_automatic_padding(draw):
    x = draw.reals(2, 3, *draw.ints(4, 7, 2))
    window = {
        "kernel_shape": draw.ints(2, 3, 2),
        "strides": draw.ints(1, 2, 2),
        "auto_pad": draw.one("SAME_UPPER", "SAME_LOWER", "VALID"),
    }
    if draw.one(False, True):
        return one_node("MaxPool", x, outputs=2, storage_order=draw.one(0, 1), **window)
    return one_node(draw.one("AveragePool", "LpPool"), x, **window)


@sweep
def batch_norm(draw):
    x = draw.reals(4, 3, *draw.ints(1, 3, draw.ints(0, 3)))
    inputs = (x, draw.reals(3), draw.reals(3), draw.reals(3), draw.positives(3))
    if draw.one(False, True):
        return one_node(
            "BatchNormalization", *inputs, fed=5, epsilon=0.01, opset=draw.one(7, 9, 15)
        )
    return one_node("BatchNormalization", *inputs, outputs=3, training_mode=1, momentum=0.7)


@sweep
def layer_norm(draw):
    x = draw.reals(*draw.ints(2, 4, draw.ints(1, 4)))
    axis = draw.ints(-x.ndim, x.ndim - 1)
    bias = draw.one(None, draw.reals(*x.shape[axis:]))
    return one_node(
        "LayerNormalization",
        x,
        draw.reals(*x.shape[axis:]),
        bias,
        outputs=draw.ints(1, 3),
        axis=axis,
        epsilon=0.01,
    )


@sweep
def broadcast(draw):
    shape = draw.ints(2, 4, 3)
    a, b = draw.positives(*draw.broadcasting(shape)), draw.positives(*draw.broadcasting(shape))
    return one_node(draw.one("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min"), a, b, fed=2)


@sweep
def power_of_nonpositive_base(draw):
    x = np.append(draw.reals(5), np.float32(0))
    exponent = np.array(
        draw.ints(0, 4, draw.one(None, 6)), draw.one(np.float32, np.int32, np.int64)
    )
    model, feeds = one_node("Pow", x, exponent)
    return model, feeds, [x ** exponent.astype(np.float32)]


@sweep
def convolution(draw):
    rank, groups = draw.ints(1, 3), draw.ints(1, 3)
    window = draw.window(rank)
    if draw.one(False, False, True):
        window |= {
            "pads": None,
            "dilations": None,
            "auto_pad": draw.one("SAME_UPPER", "SAME_LOWER"),
        }
    weight = draw.reals(groups * draw.ints(1, 2), draw.one(1, 1, 2), *window["kernel_shape"])
    x = draw.reals(2, groups * weight.shape[1], *draw.ints(5, 7, rank))
    return one_node("Conv", x, weight, draw.reals(len(weight)), fed=2, group=groups, **window)


@sweep
def transposed_convolution(draw):
    rank, groups = draw.ints(1, 2), draw.ints(1, 2)
    window = draw.window(rank)
    x = draw.reals(2, 2 * groups, *draw.ints(4, 5, rank))
    way = draw.one("pads", "auto_pad", "output_shape")
    if way == "pads":
        window["output_padding"] = [draw.ints(0, stride - 1) for stride in window["strides"]]
    else:
        window |= {"pads": None, "kernel_shape": draw.ints(3, 4, rank)}
        spans = (np.array(x.shape[2:]) - 1) * window["strides"] + draw.ints(1, 3, rank)
        window[way] = (
            spans.tolist() if way == "output_shape" else draw.one("SAME_UPPER", "SAME_LOWER")
        )
    weight = draw.reals(2 * groups, 3, *window["kernel_shape"])
    return one_node(
        "ConvTranspose", x, weight, draw.reals(3 * groups), fed=2, group=groups, **window
    )


@sweep
def gather(draw):
    x = draw.reals(3, 3, 3)
    op = draw.one("Gather", "GatherElements", "GatherND")
    shape = {
        "Gather": draw.ints(1, 3, draw.ints(0, 2)),
        "GatherElements": draw.ints(1, 3, 3),
        "GatherND": [3, 4, draw.ints(1, 2)],
    }
    attributes = {"batch_dims": draw.one(0, 1)} if op == "GatherND" else {"axis": draw.ints(-3, 2)}
    return one_node(op, x, np.array(draw.ints(-3, 2, shape[op])), **attributes)


@sweep
def slices(draw):
    x = draw.reals(4, 5, 3)
    axes = draw.axes(3)
    steps = [draw.one(-3, -2, -1, -1, 1, 2) for _ in axes]
    starts = [draw.one(draw.ints(-7, 7), -1) for _ in axes]
    ends = [draw.one(draw.ints(-7, 7), int(np.sign(step)) * 2**40) for step in steps]
    return one_node(
        "Slice", x, starts, ends, axes, steps, fed=draw.one(1, 5), opset=draw.one(11, 13)
    )


@sweep
def products(draw):
    batch = draw.ints(2, 3, 2)
    a = draw.one(draw.reals(*draw.broadcasting(batch), 2, 4), draw.reals(4))
    b = draw.one(draw.reals(*draw.broadcasting(batch), 4, 3), draw.reals(4, 3), draw.reals(4))
    order = draw.rng.permutation(b.ndim).tolist()
    nodes = [
        make_node("Identity", ["stored"], ["same"]),
        make_node("Transpose", ["same"], ["b"], perm=order),
        make_node("MatMul", ["a", "b"], ["y"]),
    ]
    weights = {"stored": b.transpose(np.argsort(order))}
    return model_of(nodes, {"a": a}, ["y"], weights), {"a": a}, [np.asarray(a @ b)]


@sweep
def gemm(draw):
    bias = draw.one(None, draw.reals(*draw.broadcasting([3, 3])))
    flags = {"transA": draw.one(0, 1), "transB": draw.one(0, 1)}
    return one_node(
        "Gemm",
        draw.reals(3, 3),
        draw.reals(3, 3),
        bias,
        fed=3,
        alpha=0.5,
        beta=draw.one(1.0, 2.0),
        **flags,
    )


@sweep
def reductions(draw):
    x = draw.reals(2, 3, 4)
    op, reference = draw.one(
        ("ReduceMin", np.min),
        ("ReduceMax", np.max),
        ("ReduceProd", np.prod),
        ("ReduceProd", np.prod),
        ("ReduceMean", np.mean),
    )
    if op == "ReduceProd":
        x.flat[draw.ints(0, x.size - 1, 4)] = 0
    axes, keepdims = draw.one(draw.axes(3), draw.axes(3), None), draw.one(0, 1)
    old = one_node(op, x, axes=axes, keepdims=keepdims, opset=draw.one(11, 13))
    new = one_node(op, x, axes, keepdims=keepdims, fed=draw.ints(1, 2))
    return *draw.one(old, new), [
        np.asarray(reference(x, axes and tuple(axes), keepdims=bool(keepdims)))
    ]


@sweep
def softmax(draw):
    op = draw.one("Softmax", "LogSoftmax", "Hardmax")
    return one_node(
        op, draw.reals(2, 3, 4), axis=draw.one(None, draw.ints(-3, 2)), opset=draw.one(11, 12, 13)
    )


def recurrent_inputs(draw, op):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * 3
    direction = draw.one("forward", "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    inputs = [draw.reals(4, 2, 2), draw.reals(count, gates, 2), draw.reals(count, gates, 3)]
    inputs.append(draw.one(None, draw.reals(count, 2 * gates)))
    inputs.append(draw.one(None, np.array(draw.ints(0, 4, 2), np.int32)))
    inputs += [draw.one(None, draw.reals(count, 2, 3)) for _ in range(2 if op == "LSTM" else 1)]
    return (
        inputs,
        count,
        {"direction": direction, "hidden_size": 3, "clip": draw.one(None, None, 1.5), "fed": 9},
    )


@sweep
def gru(draw):
    inputs, count, options = recurrent_inputs(draw, "GRU")
    activations = draw.one(None, None, ["Sigmoid", "Softsign"] * count)
    return one_node(
        "GRU",
        *inputs,
        outputs=2,
        linear_before_reset=draw.one(None, 1),
        activations=activations,
        **options,
    )


@sweep
def lstm(draw):
    inputs, count, options = recurrent_inputs(draw, "LSTM")
    peepholes = draw.one(None, None, draw.reals(count, 9))
    return one_node(
        "LSTM", *inputs, peepholes, outputs=3, input_forget=draw.one(0, 0, 1), **options
    )


@sweep
def rnn(draw):
    inputs, count, options = recurrent_inputs(draw, "RNN")
    if draw.one(False, True):
        options |= {"activations": ["LeakyRelu"] * count, "activation_alpha": [0.1, 0.3][:count]}
    return one_node("RNN", *inputs, outputs=2, **options)


@sweep
def resize(draw):
    x = draw.reals(1, 2, *draw.ints(3, 6, 2))
    mode = draw.one("nearest", "linear", "cubic")
    options = {
        "mode": mode,
        "coordinate_transformation_mode": draw.one(
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "align_corners",
            "asymmetric",
        ),
        "nearest_mode": draw.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "exclude_outside": draw.one(0, 1) if mode == "cubic" else 0,
    }
    if draw.one(False, True):
        return one_node("Resize", x, None, None, [1, 2, *draw.ints(1, 9, 2)], **options)
    scales = np.array([1, 1, draw.one(0.5, 1.5, 2), draw.one(0.75, 1, 3)], np.float32)
    return one_node("Resize", x, None, scales, **options)


@sweep
def shrink_with_antialiasing(draw):
    x = draw.reals(1, 1, *draw.ints(5, 9, 2))
    model, feeds = one_node(
        "Resize",
        x,
        None,
        None,
        [1, 1, *draw.ints(2, 6, 2)],
        mode=draw.one("linear", "cubic"),
        antialias=1,
        exclude_outside=draw.one(0, 1),
    )
    return model, feeds, ReferenceEvaluator(model).run(None, feeds)


@sweep
def old_resize(draw):
    op, opset = draw.one(("Upsample", 9), ("Resize", 10))
    scales = np.array([1, 1, draw.one(1, 2, 3), draw.one(1.5, 2)], np.float32)
    return one_node(
        op, draw.reals(2, 2, 3, 4), scales, mode=draw.one("nearest", "linear"), opset=opset
    )


@sweep
def grid_sample(draw):
    rank = draw.one(2, 2, 3)
    options = {
        "mode": draw.one("nearest", "linear", "cubic" if rank == 2 else "linear"),
        "align_corners": draw.one(0, 1),
    }
    x, grid = draw.reals(2, 2, *draw.ints(2, 4, rank)), draw.reals(2, *draw.ints(1, 3, rank), rank)
    return one_node(
        "GridSample",
        x,
        grid,
        fed=2,
        padding_mode=draw.one("zeros", "border", "reflection"),
        **options,
    )


@sweep
def regions(draw):
    x = draw.reals(2, 2, 6, 7)
    corners = draw.rng.uniform(-1, 5, (3, 2))
    boxes = np.hstack([corners, corners + draw.rng.uniform(0.5, 6, (3, 2))]).astype(np.float32)
    examples = np.array(draw.ints(0, 1, 3))
    if draw.one(False, False, True):
        return one_node(
            "MaxRoiPool",
            x,
            np.column_stack([examples, boxes]).astype(np.float32),
            pooled_shape=[2, 3],
            spatial_scale=0.9,
        )
    options = {
        "output_height": 2,
        "output_width": 3,
        "sampling_ratio": draw.ints(0, 2),
        "spatial_scale": 0.9,
    }
    return one_node("RoiAlign", x, boxes, examples, fed=2, opset=draw.one(10, 16), **options)


def floats(name, shape=None):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


@sweep
def branches(draw):
    feeds = {"x": draw.reals(2, 3), "w": draw.reals(3, 3), "first": np.array(draw.one(False, True))}
    own = graph_of(
        [make_node("Mul", ["x", "own"], ["a"])], [], [floats("a")], {"own": draw.reals(3)}
    )
    captured = graph_of([make_node("MatMul", ["x", "w"], ["b"])], [], [floats("b")])
    nested = graph_of(
        [make_node("If", ["first"], ["c"], then_branch=captured, else_branch=own)],
        [],
        [floats("c")],
    )
    arms = {
        "then_branch": draw.one(own, captured, nested),
        "else_branch": draw.one(own, captured, nested),
    }
    return model_of([make_node("If", ["first"], ["y"], **arms)], feeds, ["y"]), feeds


@sweep
def loop(draw):
    trips, goes = draw.one(None, 0, 1, 5), draw.one(True, True, True, False)
    feeds = {"x": draw.positives(3), "w": draw.positives(3) + 1, "go": np.array(goes)}
    weights = {"bound": np.array(draw.one(1, 30), np.float32), "trips": np.array(trips or 0)}
    scalars = [describe("i", np.array(0)), describe("again", np.array(True))]
    nodes = [
        make_node("Mul", ["state", "w"], ["next"]),
        make_node("Sin", ["state"], ["seen"]),
        make_node("ReduceSum", ["next"], ["total"], keepdims=0),
        make_node("Less", ["total", "bound"], ["more"]),
    ]
    body = graph_of(
        nodes, [*scalars, floats("state")], ["more", "next", draw.one("seen", floats("seen"))]
    )
    node = make_node("Loop", ["" if trips is None else "trips", "go", "x"], ["y", "all"], body=body)
    state, seen = feeds["x"], []
    while goes and len(seen) != trips:
        seen.append(np.sin(state))
        state = state * feeds["w"]
        goes = state.sum() < weights["bound"]
    # With no trips, the shape of a step's output can only come from the inputs' declarations.
    outputs = ["y", "all"] if seen else ["y"]
    return model_of([node], feeds, outputs, weights), feeds, [state, np.array(seen)][: len(outputs)]


@sweep
def scan(draw):
    axis, output_axis = draw.ints(-2, 1), draw.ints(-2, 1)
    backward, output_backward = draw.one(0, 1), draw.one(0, 1)
    feeds = {"x": draw.reals(3, 3), "first": draw.reals(3), "decay": draw.reals(3)}
    nodes = [
        make_node("Mul", ["state", "decay"], ["kept"]),
        make_node("Add", ["kept", "row"], ["next"]),
        make_node("Tanh", ["next"], ["seen"]),
    ]
    body = graph_of(nodes, [floats("state"), floats("row")], [floats("next"), floats("seen")])
    node = make_node(
        "Scan",
        ["first", "x"],
        ["y", "all"],
        body=body,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_output_axes=[output_axis],
        scan_input_directions=[backward],
        scan_output_directions=[output_backward],
    )
    rows = np.moveaxis(feeds["x"], axis, 0)[:: -1 if backward else 1]
    states = list(
        itertools.accumulate(
            rows, lambda state, row: state * feeds["decay"] + row, initial=feeds["first"]
        )
    )
    seen = np.stack(np.tanh(states[1:])[:: -1 if output_backward else 1], output_axis)
    return model_of([node], feeds, ["y", "all"]), feeds, [states[-1], seen]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("make", SWEEPS, ids=lambda make: make.__name__)
def test_sweep(make, seed):
    model, feeds, *want = make(Draw(seed))
    want = want[0] if want else run_onnxruntime(model, feeds)
    # In turn, the first input declares its shape, only its rank, or neither.
    declared = model.graph.input[0].type.tensor_type
    for axis in declared.shape.dim if seed % 3 == 1 else []:
        axis.dim_param = "any"
    if seed % 3 == 2:
        declared.ClearField("shape")
    assert_gives(model, feeds, want)

    graph = onnx_backend.prepare(model).graph
    total = sum(pullback.sum(pullback.sin(y)) for y in graph.outputs if y.dtype == np.float32)
    wrt = [x for x in graph.inputs if x.dtype == np.float32]
    pullback.check_gradients(total, wrt, feeds, probes=2)


@pytest.mark.skipif(not SHARED.exists(), reason="the reference cases in ../shared are missing")
def test_reported_cases():
    command = [sys.executable, SHARED / "run_cases.py", SHARED / "cases" / "reported"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
