"""Each model of the benchmark, exported with open axes, gets the kernels of its static twin."""

import numpy as np
import pytest
import torch
from shared_plans import assert_like_static_twin

import pullback
from bench import models
from bench.workloads import MODELS, WORKLOADS

#: The axes that vary besides the batch, and the multiple that their lengths must be of.
OPEN_AXES = {
    "tiny_mlp": ([], 1),
    "mnist_mlp": ([], 1),
    "small_cnn": ([], 1),
    "vit": ([], 1),
    "lstm": ([1], 1),
    "gru": ([1], 1),
    "mobilenet_v2": ([2, 3], 4),
    "resnet18": ([2, 3], 4),
    "resnet50": ([2, 3], 4),
    "unet": ([2, 3], 8),
    "minilm": ([1], 1),
    "minilm_8bit": ([1], 1),
    "distilgpt2_step": ([2], 1),
}


def exported(name, axes):
    workload, path = WORKLOADS[name], MODELS / f"{name}_open.onnx"
    if not axes or name.startswith("minilm"):
        if not workload.onnx_path.exists():
            models.export(workload)
        return workload.onnx_path
    if not path.exists():
        feeds = workload.feeds(1)
        open_axes = {
            key: {axis: f"axis{axis}" for axis in [0, *axes] if axis < x.ndim}
            for key, x in feeds.items()
        }
        MODELS.mkdir(parents=True, exist_ok=True)
        arguments = tuple(map(torch.from_numpy, feeds.values()))
        options = {"input_names": list(feeds), "dynamic_axes": open_axes, "opset_version": 17}
        partial = path.with_suffix(".partial")
        torch.onnx.export(
            models.BUILDERS[name]().eval(), arguments, partial, dynamo=False, **options
        )
        partial.replace(path)
    return path


def cut(x, axes, length):
    return np.ascontiguousarray(
        x[tuple(slice(length if i in axes else None) for i in range(x.ndim))]
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OPEN_AXES)
def test_the_kernels_are_the_static_twins(name):
    axes, step = OPEN_AXES[name]
    workload = WORKLOADS[name]
    if axes:
        sizes = [(1 + i % 4, step * (2 + i // 4)) for i in range(49)]
        earlier = [
            {key: cut(x, axes, length) for key, x in workload.feeds(batch).items()}
            for batch, length in sizes
        ]
    else:
        earlier = [workload.feeds(batch) for batch in range(2, 6 if name == "vit" else 51)]
    # For a single row, a static plan takes a residual for a bias.
    last = workload.feeds(2 if name == "distilgpt2_step" else 1)
    graph = pullback.load(exported(name, axes))
    # A last bit of difference moves a value to the next of 256 levels, and that spreads.
    assert_like_static_twin(graph, [*earlier, last], 0.1 if workload.quantizes else 1e-4)
