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
LORA_RANK = 8
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Training:
    loss: Literal["cross_entropy", "mse"]
    output_shape: tuple[int, ...]  # Of one example.
    batch: int
    convolutional: bool = False  # PyTorch then has two memory formats to choose from.
    imports: tuple[str, ...] = ()  # What defines the PyTorch module.

    def labels(self, batch: int) -> Array:
        """The same targets in every process."""
        random = np.random.default_rng(1)
        if self.loss == "cross_entropy":
            return random.integers(self.output_shape[-1], size=batch)
        return random.standard_normal((batch, *self.output_shape), np.float32)


@dataclass(frozen=True)
class Workload:
    name: str
    make_feeds: FeedMaker
    training: Training | None = None
    halves: str = ""  # The workload of which this is the copy in float16.
    four_bits: str = ""  # The workload of which this is the copy with MatMulNBits.
    quantizes: str = ""  # The workload of which this is the quantised copy.
    static_format: Literal["QDQ", "QOperator"] | None = None  # Without one, it is dynamic.
    in_code: bool = False  # It has no file: each side builds it.
    samediff: bool = False  # Its file is one that ND4J writes.
    resizes: str = ""  # The workload of which this is a longer or shorter form.
    language: bool = False  # It gives logits for every token, and is tuned with LoRA.
    decoder: str = ""  # The model, with a cache of any length, whose steps this runs.
    tflite: Literal["float", "int8"] | None = None  # Its file is a published one of this kind.

    @property
    def is_converted(self) -> bool:
        return bool(self.quantizes or self.halves or self.four_bits)

    @property
    def onnx_path(self) -> Path:
        return MODELS / f"{self.decoder or self.name}.onnx"

    @property
    def samediff_path(self) -> Path:
        return MODELS / f"{self.name}.fb"

    @property
    def tflite_path(self) -> Path:
        return MODELS / f"{self.name}.tflite"

    @property
    def torch_path(self) -> Path:
        return MODELS / f"{self.name}.pt"

    def feeds(self, batch: int) -> Feeds:
        """The same inputs in every process."""
        return self.make_feeds(np.random.default_rng(0), batch)


def floats(*shape: int) -> FeedMaker:
    return lambda random, batch: {"x": random.standard_normal((batch, *shape), np.float32)}


def pixels(height: int, width: int) -> FeedMaker:
    return lambda random, batch: {"x": random.random((batch, height, width, 3), np.float32)}


def levels(*shape: int) -> FeedMaker:
    return lambda random, batch: {"x": random.integers(-128, 128, (batch, *shape), np.int8)}


def tokens(length: int) -> FeedMaker:
    # Low ids are special, and PyTorch gives the padding id no gradient.
    return lambda random, batch: {
        "input_ids": random.integers(1000, 30000, (batch, length)),
        "attention_mask": np.ones((batch, length), np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }


def text(length: int) -> FeedMaker:
    return lambda random, batch: {"input_ids": random.integers(1000, 30000, (batch, length))}


def decoding(layers: int, heads: int, length: int, width: int) -> FeedMaker:
    names = [f"past_{kind}_{layer}" for layer in range(layers) for kind in ("keys", "values")]
    return lambda random, batch: {
        "input_ids": random.integers(1000, 30000, (batch, 1)),
        **{n: random.standard_normal((batch, heads, length, width), np.float32) for n in names},
    }


def classes(count: int, batch: int, **options: Any) -> Training:
    return Training("cross_entropy", (count,), batch, **options)


_IMAGES = floats(3, 224, 224)
_TORCHVISION = classes(1000, 8, convolutional=True, imports=("torchvision.models",))
_BERT = ("transformers.models.bert.modeling_bert",)
_STATIC_FORMATS: dict[str, Literal["QDQ", "QOperator"]] = {"qdq": "QDQ", "qlinear": "QOperator"}

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("tiny_mlp", floats(8), Training("mse", (1,), 64)),
        Workload("mnist_mlp", floats(784), classes(10, 64)),
        Workload("small_cnn", floats(1, 28, 28), classes(10, 64, convolutional=True)),
        Workload("lstm", floats(64, 256), classes(10, 32)),
        Workload("gru", floats(64, 256), classes(10, 32)),
        Workload("mobilenet_v2", _IMAGES, _TORCHVISION),
        Workload("resnet18", _IMAGES, _TORCHVISION),
        Workload("resnet50", _IMAGES, _TORCHVISION),
        Workload("unet", floats(3, 128, 128), Training("mse", (2, 128, 128), 8, True)),
        Workload("vit", _IMAGES, classes(1000, 8, imports=("timm",))),
        Workload("minilm", tokens(128), Training("mse", (128, 384), 8, imports=_BERT)),
        Workload("distilgpt2_step", decoding(6, 12, 64, 64)),
        Workload("minilm_8bit", tokens(128), quantizes="minilm"),
        Workload("distilgpt2_step_4bit", decoding(6, 12, 64, 64), four_bits="distilgpt2_step"),
        *(
            Workload(f"{name}_{suffix}", _IMAGES, quantizes=name, static_format=form)
            for name in ("mobilenet_v2", "resnet18", "resnet50")
            for suffix, form in _STATIC_FORMATS.items()
        ),
        Workload("smollm2_text", text(256), language=True),
        Workload("smollm2_text_4bit", text(256), language=True, four_bits="smollm2_text"),
        Workload("lstm_640", floats(640, 256), classes(10, 32), resizes="lstm"),
        Workload("minilm_48", tokens(48), Training("mse", (48, 384), 2), resizes="minilm"),
        Workload("minilm_480", tokens(480), Training("mse", (480, 384), 2), resizes="minilm"),
        Workload("recurrent_loop", floats(10_000, 16), in_code=True),
        Workload("euler_loop", floats(10_000, 16), in_code=True),
        Workload("surrogate", floats(16), in_code=True),
        Workload("small_ops", floats(4), samediff=True),
        Workload("samediff_mlp", floats(784), classes(10, 64), samediff=True),
    )
}
WORKLOADS |= {
    f"{name}_float16": Workload(f"{name}_float16", WORKLOADS[name].make_feeds, halves=name)
    for name in ("mobilenet_v2", "resnet18", "minilm", "distilgpt2_step")
}
WORKLOADS |= {
    f"{name}_{length}": Workload(
        f"{name}_{length}", decoding(layers, heads, length, 64), decoder=name
    )
    # GPT-2 has only 1,024 positions.
    for name, layers, heads, longest in (("distilgpt2", 6, 12, 900), ("smollm2", 30, 3, 2000))
    for length in (100, 500, longest)
}

# All of MediaPipe's models that stock LiteRT runs, with the sizes of their pictures.
MEDIAPIPE = {
    "face_detection_full_range_sparse": (192, 192),
    "face_detection_short_range": (128, 128),
    "face_landmark": (192, 192),
    "hand_landmark_full": (224, 224),
    "hand_landmark_lite": (224, 224),
    "hand_recrop": (256, 256),
    "iris_landmark": (64, 64),
    "palm_detection_full": (192, 192),
    "palm_detection_lite": (192, 192),
    "pose_detection": (224, 224),
    "pose_landmark_full": (256, 256),
    "selfie_segmentation": (256, 256),
    "selfie_segmentation_landscape": (144, 256),
}
_MLPERF_TINY = {
    "ad01_int8": (640,),
    "kws_ref_model": (49, 10, 1),
    "pretrainedResnet_quant": (32, 32, 3),
    "vww_96_int8": (96, 96, 3),
}
WORKLOADS |= {
    name: Workload(name, pixels(*size), tflite="float") for name, size in MEDIAPIPE.items()
}
WORKLOADS |= {
    name: Workload(name, levels(*shape), tflite="int8") for name, shape in _MLPERF_TINY.items()
}
