"""Writes cnn.onnx: a small convolutional classifier of 28x28 images, not yet trained.

`./dev demo` trains that file on Fashion-MNIST, without this script or PyTorch.
"""

from pathlib import Path

import torch
from torch import nn


def build() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 64),
        nn.ReLU(),
        nn.Linear(64, 10),
    )


if __name__ == "__main__":
    torch.onnx.export(
        build().eval(),
        (torch.zeros(1, 1, 28, 28),),
        Path(__file__).with_name("cnn.onnx"),
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
