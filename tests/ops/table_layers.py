import itertools

import numpy as np
from cases import Case, between, integers, op, reals

import pullback as pb


def taps(x, kernel, fill, strides=None, dilations=None, before=None, after=None):
    """Every window of `x`, as [batch, channels, windows..., taps]."""
    ones, zeros = [1] * len(kernel), [0] * len(kernel)
    strides, dilations = strides or ones, dilations or ones
    x = np.pad(
        x,
        [(0, 0), (0, 0), *zip(before or zeros, after or zeros, strict=True)],
        constant_values=fill,
    )
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    windows = windows[(..., *(slice(None, None, step) for step in [*strides, *dilations]))]
    return windows.reshape(*windows.shape[: x.ndim], -1)


def conv(x, weight, groups=1, **window):
    windows = np.split(taps(x, weight.shape[2:], 0, **window), groups, 1)
    filters = np.split(weight.reshape(*weight.shape[:2], -1), groups)
    return np.concatenate(
        [np.einsum("nc...k,ock->no...", *pair) for pair in zip(windows, filters, strict=True)], 1
    )


def conv_transpose(y, weight, shape, **window):
    """By definition: each element is the product of `y` with the convolution of a unit image."""
    x = np.zeros(shape)
    for index in itertools.product(*map(range, shape[1:])):
        unit = np.zeros((1, *shape[1:]))
        unit[(0, *index)] = 1
        x[(..., *index)] = (conv(unit, weight, **window) * y).reshape(len(y), -1).sum(1)
    return x


def convolution(x, weight, backward="", **window):
    return Case(
        "conv",
        lambda x, w: pb.conv(x, w, **window),
        lambda x, w: conv(x, w, **window),
        x / 2,
        weight / 4,
        backward=backward,
    )


def pools(x, kernel, backward=False, **window):
    return [
        Case(
            "max_pool",
            lambda x: pb.max_pool(x, kernel, **window),
            lambda x: taps(x, kernel, -np.inf, **window).max(-1),
            x,
            backward="max_unpool" * backward,
        ),
        Case(
            "sum_pool",
            lambda x: pb.average_pool(x, kernel, **window),
            lambda x: np.nanmean(taps(x, kernel, np.nan, **window), -1),
            x,
            backward="sum_unpool" * backward,
        ),
    ]


def select_pairs(x, values):
    return np.take_along_axis(taps(values, [2], 0), taps(x, [2], 0).argmax(-1)[..., None], -1)[
        ..., 0
    ]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(projected, recurrent, hidden, cell):
    states = []
    for given in projected:
        enter, leave, forget, candidate = np.split(given + hidden @ recurrent.T, 4, -1)
        cell = sigmoid(forget) * cell + sigmoid(enter) * np.tanh(candidate)
        hidden = sigmoid(leave) * np.tanh(cell)
        states.append((hidden, cell))
    return list(np.stack(states, 1))


def gru(projected, recurrent, bias, hidden):
    states = []
    for step in projected:
        given, recalled = np.split(step, 3, -1), np.split(hidden @ recurrent.T, 3, -1)
        update, reset = sigmoid(given[0] + recalled[0]), sigmoid(given[1] + recalled[1])
        hidden = update * hidden + (1 - update) * np.tanh(given[2] + reset * (recalled[2] + bias))
        states.append(hidden)
    return np.stack(states)


def attention(queries, keys, values, mask):
    weights = np.exp(queries @ keys / 2 + mask)
    return weights / weights.sum(-1, keepdims=True) @ values


STRIDED = {"strides": [2, 1], "dilations": [1, 2], "before": [1, 0], "after": [1, 2]}
PAIRS = {
    "kernel": [2],
    "strides": [],
    "dilations": [],
    "before": [],
    "after": [],
    "padding": 0,
    "ceil_mode": False,
}
MATRIX, FILTER = (between(-1, 1, *shape).astype(np.float16) for shape in [(9, 20), (16, 4, 3, 3)])

ELSEWHERE = dict.fromkeys(
    ["matmul_int8", "pack_int8"],
    "backends/cpu/test_products.py::test_quantised_products_are_exact",
) | {"separable_layers": "passes/test_passes.py::test_separable_layers_run_in_bands"}
ELSEWHERE |= dict.fromkeys(
    ["recomputed", "unfolded"],
    "transform/test_quantized_training.py::test_the_written_file_keeps_what_lora_has_gained",
)
ELSEWHERE["pack_int4"] = "backends/cpu/test_int4.py::test_products"
ELSEWHERE |= {
    "add_int8": "backends/cpu/test_int8_layers.py::test_sums_and_products",
    "multiply_int8": "backends/cpu/test_int8_layers.py::test_sums_and_products",
    "quantize_int8": "backends/cpu/test_int8_layers.py::test_quantiser_is_exact",
    "global_average_pool_int8": "backends/cpu/test_int8_layers.py::test_global_average_pool",
    "combine_int8": "formats/tflite/test_tflite_levels.py::test_kernels_on_bytes",
    "shift_int8": "formats/tflite/test_tflite_levels.py::test_kernels_on_bytes",
    "integer_kernel": "formats/tflite/test_tflite_levels.py::test_gradients_pass_straight_through",
    "conv_int8": "backends/cpu/test_int8_layers.py::test_convolutions_sum_exactly",
    "lookup_int8": "backends/cpu/test_int8_layers.py::test_functions_of_a_byte_are_tables",
    "max_pool_int8": "backends/cpu/test_int8_layers.py::test_pools",
    "pack_filter_int8": "backends/cpu/test_int8_layers.py::test_convolutions_sum_exactly",
}

CASES = [
    *(
        Case("matmul", pb.matmul, np.matmul, reals(*a) / 2, reals(*b) / 2)
        for a, b in [
            ((3, 4), (4, 5)),
            ((2, 1, 3, 4), (3, 4, 2)),
            ((2, 3, 4), (4, 2)),
            ((4,), (2, 4, 3)),
            ((2, 3, 4), (4,)),
            ((4,), (4,)),
        ]
    ),
    Case("matmul", pb.matmul, np.matmul, reals(3, 0), reals(0, 2), order=0),
    Case("matmul", pb.matmul, np.matmul, integers(-9, 9, 3, 4), integers(-9, 9, 4, 2)),
    convolution(reals(2, 3, 5, 6), reals(4, 3, 3, 2), "conv_transpose conv_weight_grad", **STRIDED),
    convolution(reals(2, 4, 7), reals(6, 2, 3), groups=2, strides=[2]),
    convolution(reals(1, 3, 4, 4), reals(3, 1, 3, 3), groups=3, before=[1, 1], after=[1, 1]),
    convolution(reals(1, 2, 3, 3, 3), reals(2, 2, 2, 1, 2)),
    Case(
        "conv_transpose",
        lambda y, w: pb.conv_transpose(y, w, [4, 3], **STRIDED),
        lambda y, w: conv_transpose(y, w, (2, 2, 4, 3), **STRIDED),
        reals(2, 3, 2, 3),
        reals(3, 2, 3, 2) / 4,
    ),
    *pools(reals(2, 3, 5, 6), [3, 2], backward=True, **STRIDED),
    *pools(reals(1, 75, 5), [3], strides=[2], before=[1], after=[1]),
    *pools(reals(2, 1, 3, 4, 5), [2, 1, 2], strides=[1, 3, 3]),
    Case(
        "max_pool",
        lambda x: pb.max_pool(x, [2], strides=[2], ceil_mode=True),
        lambda x: taps(x, [2], -np.inf, [2], after=[1]).max(-1),
        reals(1, 2, 5),
    ),
    Case(
        "max_pool",
        lambda x: pb.max_pool(x, [2]),
        lambda x: taps(x, [2], 0).max(-1),
        [[[1, np.nan, 2, -np.inf, -np.inf]]],
        order=0,
    ),
    Case("max_select", op("max_select", **PAIRS), select_pairs, reals(2, 3, 6), reals(2, 3, 6)),
    Case(
        "max_select",
        op("max_select", **PAIRS),
        select_pairs,
        [[[1, 1, np.nan, np.nan, 2]]],
        reals(1, 1, 5),
        order=0,
    ),
    Case(
        "lstm",
        pb.lstm,
        lstm,
        reals(3, 2, 12),
        reals(12, 3) / 2,
        reals(2, 3),
        reals(2, 3),
        backward="lstm_backward",
    ),
    Case(
        "gru",
        pb.gru,
        gru,
        reals(3, 2, 9),
        reals(9, 3) / 2,
        reals(3),
        reals(2, 3),
        backward="gru_backward",
    ),
    Case(
        "",
        lambda x, b, h: pb.gru(x, MATRIX[:, :3].astype(x.dtype), b, h),
        lambda x, b, h: gru(x, MATRIX[:, :3], b, h),
        reals(3, 2, 9),
        reals(3),
        reals(2, 3),
        planned="pack_recurrent",
    ),
    Case(
        "attention",
        op("attention", scale=0.5, masked=True, dtype="float64", zero_nan=False),
        attention,
        reals(2, 3, 2),
        reals(2, 4),
        reals(2, 4, 3),
        reals(3, 4),
        backward="attention_backward",
    ),
    Case(
        "",
        lambda x, b: pb.relu(x @ MATRIX.astype(x.dtype) + b),
        lambda x, b: np.maximum(x @ MATRIX + b, 0),
        reals(5, 9),
        reals(20),
        planned="matmul_layer pack_matrix",
    ),
    Case(
        "",
        lambda x: pb.relu(pb.conv(x, FILTER.astype(x.dtype))),
        lambda x: np.maximum(conv(x, FILTER), 0),
        reals(1, 4, 6, 6),
        planned="conv_layer pack_filter",
    ),
    Case(
        "",
        lambda y, w: pb.relu(pb.conv_transpose(y, w, [4])),
        lambda y, w: np.maximum(conv_transpose(y, w, (1, 2, 4)), 0),
        reals(1, 3, 3),
        reals(3, 2, 2),
        planned="conv_transpose_layer",
    ),
]
