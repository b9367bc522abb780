"""The two sides of `gpu.py`. Both take their batch from the host, and give their answer to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench.sides import LEARNING_RATE
from bench.workloads import MODELS, WORKLOADS

IMPORTS = (
    "torch._dynamo",
    "bench.models",
    "timm",
    "transformers.models.bert.modeling_bert",
    "transformers.models.gpt2.modeling_gpt2",
)

Steps = list[dict[str, Any]]


@dataclass(frozen=True)
class Case:
    section: str
    name: str
    batch: int
    device: str
    trains: bool = False
    precision: str = "float32"


@dataclass(frozen=True)
class Contender:
    call: Callable[[], Any]  # What is timed. It returns the outputs, or the loss.
    reference: Callable[[], Any]  # The same, for comparing the answers.
    trained_weights: int = 0
    profile: Callable[[], Steps] = list


def onnx_path(name: str) -> Path:
    return MODELS / "random" / f"{name}.onnx"


def torch_path(name: str) -> Path:
    return onnx_path(name).with_suffix(".pt")


def torch_device(device: str) -> str:
    """PyTorch has no OpenCL, so there the peer is its CPU."""
    return device if device.startswith("cuda") else "cpu"


def export(name: str) -> None:
    import torch

    from bench import models

    torch.set_num_threads(1)
    torch.manual_seed(0)
    module = (models.BUILDERS | models.OFFLINE_BUILDERS)[name]().eval()
    path = onnx_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(module, torch_path(name))
    models.write_onnx(WORKLOADS[name], module, path.with_suffix(".partial"))
    path.with_suffix(".partial").replace(path)


def open_pullback(case: Case) -> Contender:
    import pullback

    workload, graph = WORKLOADS[case.name], pullback.load(onnx_path(case.name))
    feeds = workload.feeds(case.batch)
    if not (case.trains and workload.training):
        session = pullback.Session(graph, device=case.device, precision=case.precision)
        run = partial(session.run, feeds)
        return Contender(run, run, profile=partial(session.profile, feeds))
    trainer = pullback.Trainer(
        graph,
        workload.training.loss,
        pullback.optim.Adam(LEARNING_RATE),
        device=case.device,
        precision=case.precision,
    )
    batch = (feeds, workload.training.labels(case.batch))
    shapes: list[Any] = [parameter.shape for parameter in graph.parameters]
    step = partial(trainer.step, *batch)
    return Contender(step, step, sum(map(math.prod, shapes)), partial(trainer.profile, *batch))


def open_torch(case: Case) -> Contender:
    import torch

    workload, device = WORKLOADS[case.name], torch.device(torch_device(case.device))
    # The pickle is the one that `export` wrote into the user's own cache.
    module = torch.load(torch_path(case.name), weights_only=False).to(device)
    feeds = [torch.from_numpy(array) for array in workload.feeds(case.batch).values()]

    def forward() -> Any:
        return module(*(x.to(device) for x in feeds))

    def in_float32(call: Callable[[], Any]) -> Any:
        default, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
        try:
            return call()
        finally:
            torch.backends.cudnn.allow_tf32 = default

    def infer() -> list[Any]:
        with torch.inference_mode():
            outputs = forward()
            return [y.cpu().numpy() for y in (outputs if type(outputs) is tuple else [outputs])]

    if not (case.trains and workload.training):
        return Contender(infer, partial(in_float32, infer))

    module.requires_grad_()  # Folding a norm leaves the new bias frozen.
    for layer in module.modules():
        if isinstance(layer, torch.nn.RNNBase):
            layer.train()  # Or else cuDNN keeps nothing for the backward pass.
    labels = torch.from_numpy(workload.training.labels(case.batch))
    losses = {"cross_entropy": torch.nn.CrossEntropyLoss, "mse": torch.nn.MSELoss}
    loss_function = losses[workload.training.loss]()
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE)

    def compute_loss() -> Any:
        on_device = labels.to(device)  # Later, this copy would wait for the forward pass.
        return loss_function(forward(), on_device)

    def step(compute: Callable[[], Any] = compute_loss) -> float:
        optimizer.zero_grad()
        loss = compute()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    rounded = partial(step, torch.autocast(device.type, torch.bfloat16)(compute_loss))
    return Contender(
        rounded if case.precision == "bfloat16" else step,
        partial(in_float32, step),
        sum(parameter.numel() for parameter in module.parameters()),
    )


def recover(device: str) -> bool:
    """Frees what PyTorch has kept. False if a failure has left the device unusable."""
    import torch

    import pullback

    try:
        if torch_device(device) != "cpu":
            torch.cuda.synchronize(device)
            torch.cuda.empty_cache()
        graph = pullback.Graph()
        x = graph.placeholder("x", "float32", ())
        pullback.Session(graph, device=device).run({x: 1.0}, [-x])
    except Exception:
        return False
    return True
