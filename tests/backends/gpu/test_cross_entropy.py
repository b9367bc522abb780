"""A last layer of many classes with its cross-entropy, on a device."""

import pytest
from beside_cpu import check, normal, planned_ops, rng

import pullback as pb

HEADS = {
    "plain": lambda x, table, bias: x @ table.T,
    "with a bias and LoRA": lambda x, table, bias: x @ table.T + bias + x[..., :2] @ table.T[:2],
}


# On PoCL, the second takes several bands of rows.
@pytest.mark.parametrize(
    "sizes",
    [(3, 6, 4100), (330, 6, 4100), pytest.param((1500, 64, 50257), marks=pytest.mark.hardware)],
    ids=str,
)
@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
def test_a_step_computes_the_logits_once(device, head, sizes):
    length, depth, classes = sizes

    def losses(x, table, bias, labels, weights):
        scores = pb.log_softmax(head(x, table, bias))
        return (
            -pb.sum(
                pb.where(
                    pb.equal(labels[..., None], pb.arange(pb.shape_of(scores)[-1])), scores, 0
                ),
                -1,
            )
            * weights
        )

    def step(*inputs):
        total = pb.mean(losses(*inputs))
        return [total, *pb.grad(total, list(inputs[: 2 if head is HEADS["plain"] else 3]))]

    labels = rng.integers(classes, size=(2, length))
    labels[0, :2] = -100, classes  # These cost nothing.
    weights = normal(2, length).clip(min=0)
    arrays = normal(2, length, depth), normal(classes, depth) / 3, normal(classes), labels, weights
    check(device, losses, *arrays)
    check(device, step, *arrays, tolerance=2e-5)
    ops = [op for op in planned_ops(device, step, *arrays) if "softmax" in op or "entropy" in op]
    assert ops == ["linear_cross_entropy_backward"]
