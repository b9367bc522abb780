"""Writes the torch_* models with both of PyTorch's exporters. Arguments choose models by name."""

import copy
import sys
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from recording import BATCH, FOLDER, cotangent_for, normal, save_recording
from torch import nn
from torchvision.models.mobilenetv2 import InvertedResidual as BlockV2
from torchvision.models.mobilenetv3 import InvertedResidual as BlockV3
from torchvision.models.mobilenetv3 import InvertedResidualConfig
from torchvision.models.resnet import BasicBlock, Bottleneck
from transformers import BertConfig, BertModel


@dataclass(frozen=True)
class Variant:
    exporter: str  # "script" or "dynamo"
    opset: int
    batch1: bool = False
    unfolded: bool = False  # Keeps batch norms and the transposes of weights.
    external: bool = False

    def __str__(self):
        flags = [flag for flag in ("batch1", "unfolded", "external") if getattr(self, flag)]
        return "_".join([f"{self.exporter}{self.opset}", *flags])


def script(opset, **flags):
    return Variant("script", opset, **flags)


def dynamo(opset, **flags):
    return Variant("dynamo", opset, **flags)


class Head(nn.Module):
    """Pools and classifies, with the `view` that fixes a batch size in a Reshape."""

    def __init__(self, channels):
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.dropout = nn.Dropout()
        self.linear = nn.Linear(channels, 4)

    def forward(self, x):
        return self.linear(self.dropout(self.pool(x).view(x.size(0), -1)))


class Recurrent(nn.Module):
    """Reads both the sequence of outputs and the final states."""

    def __init__(self, kind, **options):
        super().__init__()
        self.recurrent = kind(5, 6, batch_first=True, **options)
        self.from_outputs = nn.Linear(12 if self.recurrent.bidirectional else 6, 4)
        self.from_state = nn.Linear(6, 4, bias=False)

    def forward(self, x):
        outputs, state = self.recurrent(x)
        state = state[1] if isinstance(state, tuple) else state
        return self.from_outputs(outputs[:, -1]) + self.from_state(state[-1])


class Encoder(nn.Module):
    def __init__(self, **options):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.encoder(x).mean(1))


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        config = BertConfig(
            vocab_size=20,
            hidden_size=8,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=16,
            max_position_embeddings=12,
        )
        self.bert = BertModel(config)

    def forward(self, input_ids, attention_mask):
        return self.bert(input_ids=input_ids, attention_mask=attention_mask).pooler_output


def stem(channels, activation):
    conv = nn.Conv2d(3, channels, 3, stride=2, padding=1, bias=False)
    return conv, nn.BatchNorm2d(channels), activation()


def mlp():
    return nn.Sequential(
        nn.Linear(6, 24),
        nn.BatchNorm1d(24),
        nn.ReLU(),
        nn.Linear(24, 16),
        nn.Tanh(),
        nn.Linear(16, 4),
    )


def resnet():
    shortcut = nn.Sequential(nn.Conv2d(4, 8, 1, stride=2, bias=False), nn.BatchNorm2d(8))
    return nn.Sequential(
        *stem(4, nn.ReLU),
        nn.MaxPool2d(3, stride=2, padding=1),
        BasicBlock(4, 4),
        BasicBlock(4, 8, stride=2, downsample=shortcut),
        Bottleneck(8, 2),
        Head(8),
    )


def mobilenet_v2():
    blocks = BlockV2(4, 4, 1, 1), BlockV2(4, 6, 2, 3), BlockV2(6, 6, 1, 3)
    return nn.Sequential(*stem(4, nn.ReLU6), *blocks, Head(6))


def mobilenet_v3():
    blocks = [
        BlockV3(InvertedResidualConfig(8, kernel, 16, 8, True, kind, stride, 1, 1), nn.BatchNorm2d)
        for kernel, kind, stride in ((3, "RE", 2), (5, "HS", 1))
    ]
    return nn.Sequential(*stem(8, nn.Hardswish), *blocks, Head(8))


IMAGES = {"x": normal(BATCH, 3, 13, 11)}
STEPS = {"x": normal(BATCH, 7, 5)}
EMBEDDINGS = {"x": normal(BATCH, 5, 8)}
TOKENS = {
    "input_ids": np.random.default_rng(0).integers(1, 20, (BATCH, 6)),
    "attention_mask": (np.arange(6) < np.array([[6], [4], [2]])).astype(np.int64),
}
DEEP = {"num_layers": 2, "bidirectional": True}

# A builder, its inputs and its exports.
MODELS = {
    "torch_mlp": (
        mlp,
        {"x": normal(BATCH, 6)},
        [script(7), script(13, batch1=True), dynamo(18, external=True), dynamo(25)],
    ),
    "torch_resnet": (
        resnet,
        IMAGES,
        [script(8), script(11, batch1=True), script(15, unfolded=True), dynamo(20)],
    ),
    "torch_mobilenet_v2": (
        mobilenet_v2,
        IMAGES,
        [script(10), script(12), dynamo(18, batch1=True)],
    ),
    "torch_mobilenet_v3": (mobilenet_v3, IMAGES, [script(11), script(14), dynamo(22)]),
    "torch_lstm": (
        lambda: Recurrent(nn.LSTM),
        STEPS,
        [script(9), script(14, batch1=True), script(17, unfolded=True), dynamo(18)],
    ),
    "torch_lstm_deep": (lambda: Recurrent(nn.LSTM, **DEEP), STEPS, [script(17), dynamo(22)]),
    "torch_gru": (lambda: Recurrent(nn.GRU), STEPS, [script(11), dynamo(20, batch1=True)]),
    "torch_gru_deep": (lambda: Recurrent(nn.GRU, **DEEP), STEPS, [script(19), dynamo(18)]),
    "torch_encoder": (Encoder, EMBEDDINGS, [script(14), script(17, batch1=True), dynamo(18)]),
    "torch_encoder_gelu": (
        lambda: Encoder(activation="gelu", norm_first=True),
        EMBEDDINGS,
        [script(16), script(20), dynamo(23)],
    ),
    "torch_bert": (Bert, TOKENS, [script(14), dynamo(21), dynamo(24)]),
}


def randomise(module):
    """Replaces the zeros and ones of a new module, which would hide mistakes."""
    for parameter in module.parameters():
        scale = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.3
        nn.init.normal_(parameter, std=scale)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm):
            nn.init.uniform_(layer.weight, 1.0, 2.5)
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            nn.init.normal_(layer.running_mean, std=0.3)
            nn.init.uniform_(layer.running_var, 0.5, 1.5)
    return module.eval()


def record(name, module, inputs):
    tensors = {key: torch.from_numpy(array) for key, array in inputs.items()}
    floats = {
        key: x.double().requires_grad_() for key, x in tensors.items() if x.is_floating_point()
    }
    output = copy.deepcopy(module).double()(*(tensors | floats).values())
    output.backward(torch.from_numpy(cotangent_for(output)))
    gradients = {key: x.grad.numpy() for key, x in floats.items()}
    save_recording(name, inputs, output.detach().numpy(), gradients)


def drop_stack_traces(path):
    """They name the folders of the machine that exported, and are most of the file."""
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        node.ClearField("metadata_props")
        node.ClearField("doc_string")
    path.write_bytes(model.SerializeToString())


def export(name, module, inputs, variant):
    path = FOLDER / f"{name}.{variant}.onnx"
    # Traced at another batch size than the recorded one, so that a size baked in would show.
    examples = tuple(torch.from_numpy(x[: 1 if variant.batch1 else 2]) for x in inputs.values())
    axes = {0: "batch", 1: "length"} if inputs is TOKENS else {0: "batch"}
    if variant.exporter == "dynamo":
        dynamic = None if variant.batch1 else [axes] * len(inputs)
        options = {"dynamic_shapes": dynamic, "external_data": variant.external, "verbose": False}
    else:
        dynamic = None if variant.batch1 else dict.fromkeys(inputs, axes) | {"y": {0: "batch"}}
        options = {"dynamic_axes": dynamic, "do_constant_folding": not variant.unfolded}
    torch.onnx.export(
        module,
        examples,
        path,
        input_names=list(inputs),
        output_names=["y"],
        opset_version=variant.opset,
        dynamo=variant.exporter == "dynamo",
        **options,
    )
    drop_stack_traces(path)


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        build, inputs, variants = MODELS[name]
        torch.manual_seed(0)
        module = randomise(build())
        record(name, module, inputs)
        for variant in variants:
            export(name, module, inputs, variant)
