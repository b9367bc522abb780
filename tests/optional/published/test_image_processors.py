"""Pictures against the libraries that wrote their configurations."""

import json

import numpy as np
import pytest
import timm
import transformers
from onnx import helper
from PIL import Image
from sklearn.datasets import load_sample_image
from tiny import save_model

import pullback

PHOTOGRAPH = Image.fromarray(load_sample_image("china.jpg"))
PICTURES = {"wide": PHOTOGRAPH, "tall and small": PHOTOGRAPH.crop((100, 50, 251, 283))}


def assert_prepared_like(want, picture, folder, deviation):
    """`deviation` is the least that the pixels, from 0 to 1, are divided by."""
    shape = ["n", "c", "h", "w"]
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    graph = pullback.load(save_model(folder / "m.onnx", nodes, {"x": shape}, {"y": shape}, {}))
    picture.save(folder / "a.png")
    got = pullback.load_dataset(folder / "a.png", graph, labelled=False).batch([0])[0]["x"][0]
    levels = np.abs(got - want) * deviation * 255
    print(f"at most {levels.max():.3f} levels apart, and {levels.mean():.5f} on average")
    assert levels.max() < 0.01


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize(
    "family",
    [
        "Beit",
        "Bit",
        "CLIP",
        "ConvNext",
        "DeiT",
        "Detr",
        "EfficientNet",
        "Levit",
        "MobileNetV2",
        "MobileViT",
        "PoolFormer",
        "Segformer",
        "Siglip",
        "ViT",
    ],
)
def test_transformers(family, picture, tmp_path):
    # The published models of these two have other sizes than the defaults.
    edge = {"ConvNext": 224, "MobileViT": 288}.get(family)
    options = {"size": {"shortest_edge": edge}} if edge else {}
    processor = getattr(transformers, family + "ImageProcessor")(**options)
    processor.save_pretrained(tmp_path)
    want = processor(PICTURES[picture], return_tensors="np")["pixel_values"][0]
    deviation = min(getattr(processor, "image_std", None) or [1])
    deviation **= 2 if family == "EfficientNet" else 1
    assert_prepared_like(want, PICTURES[picture], tmp_path, deviation)


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize(
    "name", ["resnet18.a1_in1k", "inception_v3.tv_in1k", "convnext_base.fb_in22k_ft_in1k_384"]
)
def test_timm(name, picture, tmp_path):
    config = timm.get_pretrained_cfg(name).to_dict()
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": config}))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))
    want = transform(PICTURES[picture]).numpy()
    assert_prepared_like(want, PICTURES[picture], tmp_path, min(config["std"]))
