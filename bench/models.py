"""Each workload's PyTorch module, and the ONNX file with the same parameters.

`python -m bench.models NAME...` writes both into the cache.
"""

import shutil
import sys
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import nn

from bench.workloads import LORA_RANK, MODELS, SMOLLM2, WORKLOADS, Workload


class SequenceClassifier(nn.Module):
    """Classifies a sequence by the last output of a recurrent layer."""

    def __init__(self, recurrent: nn.RNNBase) -> None:
        super().__init__()
        self.recurrent = recurrent
        self.head = nn.Linear(recurrent.hidden_size, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.recurrent(x)[0][:, -1])


class HiddenStates(nn.Module):
    """A transformer that returns its last hidden state alone."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor
    ) -> torch.Tensor:
        return self.encoder(input_ids, attention_mask, token_type_ids).last_hidden_state


class UNet(nn.Module):
    """Halves an image three times and doubles it again, joining the two at each size."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        self.down = nn.ModuleList(self.block(*pair) for pair in pairwise((3, *widths)))
        steps = list(pairwise(reversed(widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in steps)
        self.up = nn.ModuleList(self.block(*pair) for pair in steps)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        first, second = (nn.Conv2d(width, outputs, 3, padding=1) for width in (inputs, outputs))
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for block in self.down:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


class DecodingStep(nn.Module):
    """A language model's logits for one more token, and its keys and values with that token's."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        from transformers import DynamicCache

        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(input_ids, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def fold_norms(module: nn.Module) -> nn.Module:
    """Folds each batch norm into the convolution declared just before it, as exporters do."""
    for parent in list(module.eval().modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())
    return module


def mlp(*widths: int) -> nn.Module:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def small_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )


def vision_model(name: str) -> nn.Module:
    import torchvision

    module = torchvision.models.get_model(name)
    # With the initial statistics the activations vanish, and any answer would pass the check.
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.bias, 0.0, 1.0)
    with torch.no_grad():
        module.train()(torch.randn(4, 3, 224, 224))
    return fold_norms(module)


def minilm() -> nn.Module:
    from transformers import BertModel

    name = "sentence-transformers/all-MiniLM-L6-v2"
    return HiddenStates(BertModel.from_pretrained(name, add_pooling_layer=False))


def perturbed(module: nn.Module) -> nn.Module:
    """New biases and norms are all alike, and the exporter would store equal ones as one weight."""
    for parameter in module.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    return module


def random_minilm() -> nn.Module:
    from transformers import BertConfig, BertModel

    config = BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return HiddenStates(perturbed(BertModel(config, add_pooling_layer=False)))


def vit() -> nn.Module:
    import timm

    return perturbed(timm.create_model("vit_small_patch16_224"))


def random_distilgpt2() -> nn.Module:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=6, attn_implementation="eager")
    return DecodingStep(perturbed(GPT2LMHeadModel(config)))


def distilgpt2() -> nn.Module:
    from transformers import GPT2LMHeadModel

    name = "distilbert/distilgpt2"
    return DecodingStep(GPT2LMHeadModel.from_pretrained(name, attn_implementation="eager"))


def smollm2() -> nn.Module:
    from transformers import LlamaForCausalLM

    module: nn.Module = LlamaForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    return module


class Logits(nn.Module):
    """A language model on whole texts, with no cache."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        # Without a mask it would look for packed texts, by an op that cannot be exported.
        mask = torch.ones_like(input_ids)
        logits: torch.Tensor = self.model(input_ids, mask, use_cache=False).logits
        return logits


BUILDERS: dict[str, Callable[[], nn.Module]] = {
    "tiny_mlp": lambda: mlp(8, 64, 64, 1),
    "mnist_mlp": lambda: mlp(784, 512, 256, 10),
    "small_cnn": small_cnn,
    "lstm": lambda: SequenceClassifier(nn.LSTM(256, 256, num_layers=2, batch_first=True)),
    "gru": lambda: SequenceClassifier(nn.GRU(256, 256, batch_first=True)),
    "mobilenet_v2": lambda: vision_model("mobilenet_v2"),
    "resnet18": lambda: vision_model("resnet18"),
    "resnet50": lambda: vision_model("resnet50"),
    "unet": UNet,
    "vit": vit,
    "minilm": minilm,
    "distilgpt2_step": distilgpt2,
    "distilgpt2": distilgpt2,
    "smollm2": lambda: DecodingStep(smollm2()),
    "smollm2_text": lambda: Logits(smollm2()),
}

# The same architectures with random weights, for a machine that can download none.
OFFLINE_BUILDERS = {"minilm": random_minilm, "distilgpt2_step": random_distilgpt2}

# Where others have published an export of the same weights, that file is the one to run.
PUBLISHED = {"minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")}


def write_onnx(workload: Workload, module: nn.Module, path: Path) -> None:
    feeds = workload.feeds(1)
    axes = {name: {0: "batch"} for name in (*feeds, "y")}
    if workload.language:
        axes = {name: {0: "batch", 1: "length"} for name in axes}
        feeds = {name: x[:, :8] for name, x in feeds.items()}
    if workload.decoder:
        axes |= {name: {0: "batch", 2: "past"} for name in feeds if name.startswith("past_")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(torch.from_numpy(array) for array in feeds.values()),
            path,
            input_names=list(feeds),
            output_names=["y"],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def write_quantized(source: Workload, path: Path) -> None:
    """Unsigned weights take ONNX Runtime's path whose sums are exact on every processor."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    if not source.onnx_path.exists():
        export(source)
    quantize_dynamic(source.onnx_path, path, weight_type=QuantType.QUInt8)


def write_float16(source: Workload, path: Path) -> None:
    """Inputs and outputs stay float32, as in most published files."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    if not source.onnx_path.exists():
        export(source)
    model = convert_float_to_float16(
        onnx.load(source.onnx_path), max_finite_val=65504, keep_io_types=True
    )
    onnx.save(model, path, "protobuf")


def write_4bit(source: Workload, path: Path) -> None:
    """Each MatMul and Gemm with a weight becomes MatMulNBits at accuracy level 4."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if not source.onnx_path.exists():
        export(source)
    model = onnx.load(source.onnx_path)
    nodes = []
    for node in model.graph.node:
        # The quantiser leaves Gemm alone.
        if node.op_type == "Gemm" and not any(a.i for a in node.attribute):
            product = f"{node.name}/product"
            nodes.append(onnx.helper.make_node("MatMul", node.input[:2], [product], product))
            nodes.append(onnx.helper.make_node("Add", [product, node.input[2]], node.output))
        else:
            nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    onnx.save(quantizer.model.model, path, "protobuf")


def add_adapters(path: Path) -> None:
    """Puts LoRA's matrices beside each 4-bit layer but the head.

    `fine_tune` does the same, but a single step can only be timed with a `Trainer`.
    """
    import onnx
    from onnx.helper import make_node

    model = onnx.load(path, "protobuf")
    generator = torch.Generator().manual_seed(0)
    nodes, count = [], 0
    for node in model.graph.node:
        nodes.append(node)
        if node.op_type != "MatMulNBits" or node.output[0] == "y":
            continue
        size = {attribute.name: attribute.i for attribute in node.attribute}
        a, b, result = f"lora_a_{count}", f"lora_b_{count}", node.output[0]
        start = (2 * torch.rand(size["K"], LORA_RANK, generator=generator) - 1) / size["K"] ** 0.5
        for name, value in ((a, start), (b, torch.zeros(LORA_RANK, size["N"]))):
            model.graph.initializer.append(onnx.numpy_helper.from_array(value.numpy(), name))
        node.output[0] = f"{result}/frozen"
        nodes += [
            make_node("MatMul", [node.input[0], a], [f"{result}/narrow"]),
            make_node("Add", [f"{result}/narrow"] * 2, [f"{result}/doubled"]),
            make_node("MatMul", [f"{result}/doubled", b], [f"{result}/change"]),
            make_node("Add", [node.output[0], f"{result}/change"], [result]),
        ]
        count += 1
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    onnx.save(model, path, "protobuf")


def write_calibrated(workload: Workload, path: Path) -> None:
    """Unsigned activations and signed weights take ONNX Runtime's fastest path on x86."""
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    source = WORKLOADS[workload.quantizes]
    if not source.onnx_path.exists():
        export(source)
    batches = iter([source.feeds(2)])
    quantize_static(
        source.onnx_path,
        path,
        SimpleNamespace(get_next=lambda: next(batches, None)),
        quant_format=QuantFormat[workload.static_format],
        per_channel=True,
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QInt8,
    )


def export(workload: Workload) -> None:
    MODELS.mkdir(parents=True, exist_ok=True)
    # An interrupted export must not pass for a cached one.
    partial = MODELS / f"{workload.name}.partial"
    if workload.static_format:
        write_calibrated(workload, partial)
    elif workload.quantizes:
        write_quantized(WORKLOADS[workload.quantizes], partial)
    elif workload.halves:
        write_float16(WORKLOADS[workload.halves], partial)
    elif workload.four_bits:
        write_4bit(WORKLOADS[workload.four_bits], partial)
        if workload.language:
            add_adapters(partial)
    else:
        torch.manual_seed(0)
        module = BUILDERS[workload.decoder or workload.resizes or workload.name]().eval()
        if workload.training and not workload.resizes:
            torch.save(module, partial)
            partial.replace(workload.torch_path)
        if published := PUBLISHED.get(workload.resizes or workload.name):
            from huggingface_hub import hf_hub_download

            shutil.copyfile(hf_hub_download(*published), partial)
        else:
            write_onnx(workload, module, partial)
    partial.replace(workload.onnx_path)


if __name__ == "__main__":
    # Pickle records a class's module, which must not be __main__.
    from bench import models

    for argument in sys.argv[1:]:
        print(f"exporting {argument}", file=sys.stderr)
        models.export(WORKLOADS[argument])
