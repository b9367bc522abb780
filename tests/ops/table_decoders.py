"""The fused ops of language models."""

import numpy as np
from cases import Case, integers, op, reals


def rope(x, cosines, sines, interleaved):
    pairs = x.reshape(*x.shape[:-1], -1, 2) if interleaved else np.stack(np.split(x, 2, -1), -1)
    turned = np.stack([-pairs[..., 1], pairs[..., 0]], -1 if interleaved else -2)
    return x * cosines + turned.reshape(x.shape) * sines


def cross_entropy(labels, weights, x, matrix, narrow, thin, bias):
    logits = x @ matrix + narrow @ thin + bias
    scores = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    return -weights * np.take_along_axis(scores, labels[..., None], -1)[..., 0]


def fused_cross_entropy(labels, weights, x, matrix, narrow, thin, bias):
    products = [x, matrix, matrix.T, narrow, thin, thin.T]
    return op("linear_cross_entropy")(labels, weights, *products, bias)


CASES = [
    Case(
        "rms_norm",
        lambda x, scale: op("rms_norm", epsilon=0.01)(x)[0] * scale,
        lambda x, scale: x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.01) * scale,
        reals(2, 3, 19),
        reals(19),
        backward="rms_norm_backward",
    ),
    *(
        Case(
            "rope",
            op("rope", interleaved=interleaved, transposed=False),
            lambda *inputs, interleaved=interleaved: rope(*inputs, interleaved),
            reals(2, 1, 3, 10),
            reals(2, 3, 10),
            reals(3, 10),
            order=3,
        )
        for interleaved in (False, True)
    ),
    Case(
        "linear_cross_entropy",
        fused_cross_entropy,
        cross_entropy,
        integers(0, 5, 2, 3),
        reals(2, 3),
        *(reals(2, 3, 4), reals(4, 5) / 2),
        *(reals(2, 3, 2), reals(2, 5) / 2),
        reals(5),
        backward="linear_cross_entropy_backward",
    ),
]

ELSEWHERE = {
    "attention_over_halves": "passes/test_grouped_attention.py::test_a_cache_stays_in_16_bits",
    "transpose_packed": "backends/cpu/test_frozen_weights.py::test_a_gradient_shares_the_weight",
    "pack_table": "backends/cpu/test_frozen_weights.py::test_a_table_is_read_in_its_file",
    "take_rows": "backends/cpu/test_frozen_weights.py::test_a_table_is_read_in_its_file",
}
