"""Exports tiny models of transformers, timm and torchvision through both of PyTorch's exporters."""

import io
import warnings

import onnx_ir
import timm.layers
import timm.models
import torch
import torchvision
import transformers
from architectures import VARIANTS, export_missing
from torchvision.models import detection

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT = SIZES | {"vocab_size": 300, "max_position_embeddings": 40}
TEXT |= {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
DECODER = TEXT | {"use_cache": False}
GROUPED = DECODER | {"num_key_value_heads": 2, "head_dim": 8, "tie_word_embeddings": True}
PICTURE = SIZES | {"image_size": 32, "patch_size": 8}
WINDOWS = {"image_size": 32, "patch_size": 2, "embed_dim": 16, "window_size": 4}
WINDOWS |= {"depths": [2, 1], "num_heads": [2, 4]}
TWO_TOWERS = {"text_config": TEXT, "vision_config": PICTURE}
TWO_STACKS = {"d_model": 32} | {
    f"{stack}_{size}": value
    for stack in ("encoder", "decoder")
    for size, value in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
}
TRANSLATOR = TWO_STACKS | {"vocab_size": 300, "pad_token_id": 1, "decoder_start_token_id": 1}
TRANSLATOR |= {"use_cache": False, "bos_token_id": 0, "eos_token_id": 2}
WAVES = SIZES | {"conv_dim": [16, 16], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
WAVES |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
BACKBONE = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}

IDS = torch.arange(3, 27).reshape(2, 12)
TOKENS = {"input_ids": IDS, "attention_mask": (IDS < 24).long()}
ANSWER = {"decoder_input_ids": IDS[:, :5].clone()}
PIXELS = {"pixel_values": torch.rand(2, 3, 32, 32)}
SAMPLES = {"input_values": torch.rand(2, 200)}

# The head, the configuration and the inputs.
TRANSFORMERS = {
    "bert": ("ForMaskedLM", TEXT, TOKENS),
    "roberta": ("ForMaskedLM", TEXT, TOKENS),
    "t5": (
        "ForSeq2SeqLM",
        {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
        | {"vocab_size": 300, "use_cache": False},
        TOKENS | ANSWER,
    ),
    "mpnet": ("ForSequenceClassification", TEXT, TOKENS),
    "deberta-v2": (
        "ForSequenceClassification",
        TEXT | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
        TOKENS,
    ),
    "albert": ("ForQuestionAnswering", TEXT | {"embedding_size": 16}, TOKENS),
    "roformer": ("ForTokenClassification", TEXT, TOKENS),
    "modernbert": (
        "ForMaskedLM",
        TEXT | {"local_attention": 4, "cls_token_id": 0, "sep_token_id": 2},
        TOKENS,
    ),
    "marian": ("ForSeq2SeqLM", TRANSLATOR | {"max_position_embeddings": 40}, TOKENS | ANSWER),
    "m2m_100": ("ForSeq2SeqLM", TRANSLATOR | {"max_position_embeddings": 40}, TOKENS | ANSWER),
    "llama": ("ForCausalLM", GROUPED, TOKENS),
    "qwen3": ("ForCausalLM", GROUPED, TOKENS),
    "gpt2": ("ForCausalLM", DECODER, TOKENS),
    "opt": ("ForCausalLM", DECODER | {"ffn_dim": 48, "word_embed_proj_dim": 16}, TOKENS),
    "gptj": ("ForCausalLM", DECODER | {"rotary_dim": 4}, TOKENS),
    "gpt_neox": ("ForCausalLM", DECODER | {"hidden_size": 64}, TOKENS),
    "bloom": ("ForCausalLM", DECODER, TOKENS),
    "mpt": ("ForCausalLM", DECODER | {"max_seq_len": 40}, TOKENS),
    "gemma2": ("ForCausalLM", GROUPED | {"sliding_window": 4}, TOKENS),
    "phi": ("ForCausalLM", DECODER, TOKENS),
    "mamba": ("ForCausalLM", DECODER | {"state_size": 4}, {"input_ids": IDS[:, :4].clone()}),
    "gpt_neo": (
        "ForCausalLM",
        DECODER | {"attention_types": [[["global", "local"], 1]], "window_size": 4},
        TOKENS,
    ),
    "swin": ("ForImageClassification", WINDOWS, PIXELS),
    "swinv2": ("ForImageClassification", WINDOWS, PIXELS),
    "dinov2": ("ForImageClassification", PICTURE | {"image_size": 48}, PIXELS),
    "beit": ("ForImageClassification", PICTURE | {"use_relative_position_bias": True}, PIXELS),
    "clip": ("", TWO_TOWERS | {"projection_dim": 16}, TOKENS | PIXELS),
    "siglip": ("", TWO_TOWERS, TOKENS | PIXELS),
    "detr": (
        "ForObjectDetection",
        TWO_STACKS | {"num_queries": 5, "backbone_config": transformers.ResNetConfig(**BACKBONE)},
        PIXELS,
    ),
    "yolos": (
        "ForObjectDetection",
        PICTURE | {"image_size": [32, 32], "num_detection_tokens": 5},
        PIXELS,
    ),
    "whisper": (
        "ForSpeechSeq2Seq",
        TRANSLATOR | {"num_mel_bins": 10, "max_source_positions": 15, "max_target_positions": 20},
        {"input_features": torch.rand(2, 10, 30), "decoder_attention_mask": IDS[:, :5] > 3}
        | ANSWER,
    ),
    "speech_to_text": (
        "ForSpeechSeq2Seq",
        TRANSLATOR
        | {"input_feat_per_channel": 10, "conv_channels": 16, "max_source_positions": 40},
        {"input_features": torch.rand(2, 30, 10)} | ANSWER,
    ),
    "wavlm": ("ForAudioClassification", WAVES | {"use_weighted_layer_sum": True}, SAMPLES),
    "wav2vec2-conformer": (
        "ForCTC",
        WAVES | {"vocab_size": 20, "conv_depthwise_kernel_size": 3, "max_source_positions": 40},
        SAMPLES,
    ),
}


# The dynamo exporter fails on their fused attention.
UNFUSED = {"t5", "swin", "beit", "wav2vec2-conformer", "vit_relpos"}


class Outputs(torch.nn.Module):
    """Takes a model's inputs in order, and gives its logits or boxes."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        outputs = self.model(**dict(zip(self.names, inputs, strict=True)))
        return tuple(value for key, value in outputs.items() if "logits" in key or "boxes" in key)


def of_transformers(name):
    head, sizes, inputs = TRANSFORMERS[name]
    config = transformers.AutoConfig.for_model(name, **sizes)
    if name in UNFUSED:
        config._attn_implementation = "eager"
    model = getattr(transformers, "AutoModel" + head).from_config(config)
    if name == "detr":
        model.requires_grad_()  # It freezes its backbone, which leaves no trace in an export.
    return Outputs(model, list(inputs)), tuple(inputs.values())


def of_timm(name):
    models, layers = timm.models, timm.layers
    tokens = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2}
    heads = tokens | {"num_heads": 4}
    widths, once = (16, 16, 32, 32), (1, 1, 1, 1)
    nfnet = models.nfnet.NfCfg(
        depths=(1, 1),
        channels=(16, 32),
        stem_chs=16,
        attn_layer="se",
        attn_kwargs={},
        skipinit=True,
    )
    build, sizes = {
        "resnetblur": (
            models.ResNet,
            {"block": models.resnet.BasicBlock, "layers": once, "channels": widths}
            | {"aa_layer": layers.BlurPool2d},
        ),
        "tresnet": (models.TResNet, {"layers": once, "width_factor": 0.25}),
        "eva": (models.Eva, heads | {"use_rot_pos_emb": True, "swiglu_mlp": True}),
        "vit_relpos": (models.VisionTransformerRelPos, heads | {"rel_pos_dim": 16}),
        "xcit": (models.Xcit, heads | {"cls_attn_layers": 1}),
        "edgenext": (
            models.EdgeNeXt,
            {"dims": widths, "depths": once, "heads": (2, 2, 2, 2)},
        ),
        "convnextv2": (
            models.ConvNeXt,
            {"dims": widths, "depths": once, "use_grn": True, "ls_init_value": None},
        ),
        "caformer": (
            models.MetaFormer,
            {"dims": (16, 32), "depths": (1, 1), "res_scale_init_values": (None, 1.0)}
            | {
                "norm_layers": [
                    models.metaformer.LayerNorm2dNoBias,
                    models.metaformer.LayerNormNoBias,
                ]
            }
            | {"token_mixers": [models.metaformer.SepConv, models.metaformer.Attention]},
        ),
        "nfnet": (models.NormFreeNet, {"cfg": nfnet}),
        "resnetv2_evos": (
            models.ResNetV2,
            {"layers": (1, 1), "channels": (128, 128), "stem_chs": 32}
            | {"norm_layer": layers.EvoNorm2dS0},
        ),
        "levit": (
            models.Levit,
            {"img_size": 64, "embed_dim": (32, 48), "key_dim": 8, "depth": (1, 1)}
            | {"num_heads": (2, 3)},
        ),
        "convit": (models.ConVit, heads | {"embed_dim": 8, "local_up_to_layer": 1}),
        "resmlp": (
            models.MlpMixer,
            {"img_size": 32, "patch_size": 8, "embed_dim": 32, "num_blocks": 2, "mlp_ratio": 2}
            | {"block_layer": models.mlp_mixer.ResBlock, "norm_layer": models.mlp_mixer.Affine},
        ),
        "cait": (models.Cait, heads | {"depth_token_only": 1}),
    }[name]
    side = sizes.get("img_size", 64)
    layers.set_fused_attn(name not in UNFUSED)
    # Tracing would turn the optional arguments of the model's own `forward` into tensors.
    return torch.nn.Sequential(build(num_classes=5, **sizes)), (torch.rand(2, 3, side, side),)


class Boxes(torch.nn.Module):
    """A detector up to its decoded boxes, before it selects among them."""

    def __init__(self, build):
        super().__init__()
        norm = torchvision.ops.FrozenBatchNorm2d
        backbone = torchvision.ops.Conv2dNormActivation(3, 32, 8, 8, 0, norm_layer=norm)
        anchors = detection.anchor_utils.AnchorGenerator(((16,),), ((1.0,),))
        self.model = build(backbone, 3, anchor_generator=anchors)

    def forward(self, x):
        model = self.model
        x = model.transform.normalize(x[0])[None]
        features = [model.backbone(x)]
        [anchors] = model.anchor_generator(detection.image_list.ImageList(x, [(32, 32)]), features)
        outputs = model.head(features)
        decode = getattr(model.box_coder, "decode_single", model.box_coder.decode)
        return outputs["cls_logits"].sigmoid(), decode(outputs["bbox_regression"][0], anchors)


def of_torchvision(name):
    models = torchvision.models
    block = models.mobilenetv3.InvertedResidualConfig
    blocks = [block(16, 3, 16, 16, True, "RE", 2, 1, 1), block(16, 3, 32, 16, True, "HS", 1, 1, 1)]

    def resnet():
        model = models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1])
        model.layer3 = model.layer4 = torch.nn.Identity()
        model.fc = torch.nn.Linear(128, 5)
        return model

    model = {
        "resnet": resnet,
        "mobilenet_v3": lambda: models.MobileNetV3(blocks, 32, 5),
        "vision_transformer": lambda: models.VisionTransformer(32, 8, 2, 4, 32, 48, num_classes=5),
        "swin_transformer": lambda: models.SwinTransformer([2, 2], 16, [2, 1], [2, 4], [4, 4]),
        "retinanet": lambda: Boxes(detection.RetinaNet),
        "fcos": lambda: Boxes(detection.FCOS),
    }[name]()
    return model, (torch.rand(1, 3, 32, 32),)


@torch.no_grad()
def set_values(model, variant):
    if variant == "fresh":
        return
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 0.05 * torch.randn_like(parameter)
    for name, buffer in model.named_buffers():
        if variant == "first" and "running_" in name:
            buffer += torch.rand_like(buffer)


def export(library, name, exporter):
    torch.manual_seed(0)
    build = {"transformers": of_transformers, "timm": of_timm, "torchvision": of_torchvision}
    model, inputs = build[library](name)
    model.eval()
    if exporter == "dynamo":
        # Tracing takes most of the time and reads no value, so only the optimiser is run again.
        program = torch.onnx.export(model, inputs, optimize=False, verbose=False)
        traced = program.model_proto.SerializeToString()
    for variant in VARIANTS:
        set_values(model, variant)
        if exporter == "torchscript":
            torch.onnx.export(model, inputs, file := io.BytesIO(), dynamo=False)
            yield file.getvalue()
            continue
        program.model = onnx_ir.from_proto(type(program.model_proto).FromString(traced))
        stored = program.model.graph.initializers
        program.apply_weights({k: v for k, v in model.state_dict().items() if k in stored})
        program.optimize()
        yield program.model_proto.SerializeToString()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    export_missing(["transformers", "timm", "torchvision"], export)
