"""The workloads and their data. To add one, add a row here and a builder in models.py."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]
FeedMaker = Callable[[np.random.Generator, int], Feeds]

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pullback"
MODELS = CACHE / "models" / "bench"


@dataclass(frozen=True)
class Workload:
    name: str
    make_feeds: FeedMaker
    output_shape: tuple[int, ...]  # Of one example.
    loss: Literal["cross_entropy", "mse"]
    training_batch: int
    convolutional: bool = False  # PyTorch then has two memory formats to choose from.
    imports: tuple[str, ...] = ()  # What defines the PyTorch module.

    @property
    def onnx_path(self) -> Path:
        return MODELS / f"{self.name}.onnx"

    @property
    def torch_path(self) -> Path:
        return MODELS / f"{self.name}.pt"

    def feeds(self, batch: int) -> Feeds:
        """The same inputs in every process."""
        return self.make_feeds(np.random.default_rng(0), batch)

    def labels(self, batch: int) -> Array:
        """The same targets in every process."""
        random = np.random.default_rng(1)
        if self.loss == "cross_entropy":
            return random.integers(self.output_shape[-1], size=batch)
        return random.standard_normal((batch, *self.output_shape), np.float32)


def floats(*shape: int) -> FeedMaker:
    return lambda random, batch: {"x": random.standard_normal((batch, *shape), np.float32)}


def tokens(length: int) -> FeedMaker:
    # Low ids are special, and PyTorch gives the padding id no gradient.
    return lambda random, batch: {
        "input_ids": random.integers(1000, 30000, (batch, length)),
        "attention_mask": np.ones((batch, length), np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }


_IMAGES = floats(3, 224, 224)
_VISION = ("torchvision.models",)
_BERT = ("transformers.models.bert.modeling_bert",)

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("tiny_mlp", floats(8), (1,), "mse", 64),
        Workload("mnist_mlp", floats(784), (10,), "cross_entropy", 64),
        Workload("small_cnn", floats(1, 28, 28), (10,), "cross_entropy", 64, convolutional=True),
        Workload("lstm", floats(64, 256), (10,), "cross_entropy", 32),
        Workload("gru", floats(64, 256), (10,), "cross_entropy", 32),
        Workload(
            "mobilenet_v2",
            _IMAGES,
            (1000,),
            "cross_entropy",
            8,
            convolutional=True,
            imports=_VISION,
        ),
        Workload(
            "resnet18", _IMAGES, (1000,), "cross_entropy", 8, convolutional=True, imports=_VISION
        ),
        Workload("minilm", tokens(128), (128, 384), "mse", 8, imports=_BERT),
    )
}
