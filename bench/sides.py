"""Each engine's way of doing each job. A side's process imports only its own engine."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from bench.workloads import Array, Feeds, Workload

# Small enough that thousands of steps on one batch neither diverge nor reach a loss of zero.
LEARNING_RATE = 1e-5


@dataclass(frozen=True)
class Job:
    workload: Workload
    threads: int
    feeds: Feeds
    labels: Array


@dataclass(frozen=True)
class Prepared:
    call: Callable[[], Any]  # What is timed. It returns the outputs, or the loss.
    trained_weights: int = 0


@dataclass(frozen=True)
class Side:
    name: str
    imports: tuple[str, ...]  # Loaded before memory is measured. The first gives the version.
    prepare: Callable[[Job], Prepared]
    applies_to: Callable[[Workload], bool] = lambda _: True


def pullback_inference(job: Job) -> Prepared:
    import pullback

    session = pullback.Session(pullback.load(job.workload.onnx_path), threads=job.threads)
    return Prepared(partial(session.run, job.feeds))


def onnxruntime_inference(job: Job) -> Prepared:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    path = str(job.workload.onnx_path)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Prepared(partial(session.run, [session.get_outputs()[0].name], job.feeds))


def pullback_training(job: Job) -> Prepared:
    import pullback

    graph = pullback.load(job.workload.onnx_path)
    optimizer = pullback.optim.Adam(LEARNING_RATE)
    trainer = pullback.Trainer(graph, job.workload.loss, optimizer, threads=job.threads)
    shapes: list[Any] = [parameter.shape for parameter in graph.parameters]
    return Prepared(partial(trainer.step, job.feeds, job.labels), sum(map(math.prod, shapes)))


def torch_training(job: Job, *, channels_last: bool) -> Prepared:
    import torch

    torch.set_flush_denormal(True)
    torch.set_num_threads(job.threads)
    # The pickle is the one that bench.models wrote into the user's own cache.
    module = torch.load(job.workload.torch_path, weights_only=False).eval()
    feeds = {name: torch.from_numpy(array) for name, array in job.feeds.items()}
    if channels_last:
        module = module.to(memory_format=torch.channels_last)
        feeds = {name: x.to(memory_format=torch.channels_last) for name, x in feeds.items()}
    forward = partial(module, *feeds.values()) if len(feeds) == 1 else partial(module, **feeds)
    labels = torch.from_numpy(job.labels)
    losses = {"cross_entropy": torch.nn.CrossEntropyLoss, "mse": torch.nn.MSELoss}
    loss_function = losses[job.workload.loss]()
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = loss_function(forward(), labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return Prepared(step, sum(parameter.numel() for parameter in module.parameters()))


# An optimizer imports torch._dynamo when it is first used.
_TORCH = ("torch", "torch._dynamo", "bench.models")

SIDES = {
    "pullback_inference": Side("Pullback", ("pullback",), pullback_inference),
    "pullback_training": Side("Pullback", ("pullback",), pullback_training),
    "onnxruntime": Side("ONNX Runtime", ("onnxruntime",), onnxruntime_inference),
    "torch": Side("PyTorch", _TORCH, partial(torch_training, channels_last=False)),
    "torch_channels_last": Side(
        "PyTorch",
        _TORCH,
        partial(torch_training, channels_last=True),
        applies_to=lambda workload: workload.convolutional,
    ),
}
