"""Pictures as a model's makers prepared them, against Pillow."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from PIL import Image
from tiny import call, save_model

import pullback
from pullback import PictureOptions, load_dataset

# Black and white noise, on which a filter with negative lobes overshoots most.
NOISE = 255 * np.random.default_rng(0).integers(2, size=(53, 75, 3), dtype="u1")
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
NORMAL = {"image_mean": MEAN, "image_std": STD}
CLIP = NORMAL | {"size": {"shortest_edge": 20}, "crop_size": 16, "resample": 3}
TIMM = {"input_size": [3, 16, 16], "crop_pct": 0.95, "mean": MEAN, "std": STD}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(NOISE).save("a.png")


def model(shape=("n", "c", "h", "w"), channels=3, last=False, path="m.onnx"):
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"], perm=[0, 3, 1, 2] if last else [0, 1, 2, 3]),
        helper.make_node("Conv", ["t", "k"], ["f"]),
        helper.make_node("ReduceMean", ["f"], ["y"], axes=[2, 3], keepdims=0),
    ]
    noise = np.random.default_rng(0).normal(size=(2, channels)) / 100
    weights = {"k": np.float32(np.eye(2, channels) + noise)[..., None, None]}
    return save_model(path, nodes, {"x": list(shape)}, {"y": ["n", 2]}, weights)


def fed(path, **options):
    data = load_dataset(
        "a.png", pullback.load(path), labelled=False, pictures=PictureOptions(**options)
    )
    return data.batch([0])[0]["x"][0]


def pillow(resized, resample, corner=(0, 0), size=None):
    whole = np.asarray(Image.fromarray(NOISE).resize(resized[::-1], resample))
    height, width = size or resized
    return whole[corner[0] : corner[0] + height, corner[1] : corner[1] + width]


def assert_within_rounding(got, want):
    pixels = (got.transpose(1, 2, 0) * STD + MEAN) * 255
    np.testing.assert_allclose(pixels, want, atol=1.001)
    assert np.abs(pixels - want).mean() < 0.001


@pytest.mark.parametrize("size", [(19, 32), (70, 90), (19, 66)])
@pytest.mark.parametrize("resample", range(6))
def test_each_filter(resample, size):
    config = NORMAL | {"size": {"height": size[0], "width": size[1]}, "resample": resample}
    Path("preprocessor_config.json").write_text(json.dumps(config))
    assert_within_rounding(fed(model()), pillow(size, resample))


@pytest.mark.parametrize(
    ("config", "want"),
    [
        ({"size": 16}, pillow((16, 16), 2)),
        (CLIP, pillow((20, 28), 3, (2, 6), (16, 16))),
        (
            {"feature_extractor_type": "CLIPFeatureExtractor", "size": 17, "crop_size": 16},
            pillow((17, 24), 2, (0, 4), (16, 16)),
        ),
        (
            {"image_processor_type": "DeiTImageProcessor", "size": 19, "crop_size": 16},
            pillow((19, 19), 2, (1, 1), (16, 16)),
        ),
        ({"size": 19, "crop_size": 16, "do_center_crop": False}, pillow((19, 19), 2)),
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 16, "crop_pct": 0.875},
            pillow((18, 25), 2, (1, 4), (16, 16)),
        ),
        (
            {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 384}},
            pillow((384, 384), 2),
        ),
        ({"size": {"shortest_edge": 20, "longest_edge": 40}}, pillow((20, 28), 2)),
        ({"size": {"shortest_edge": 40, "longest_edge": 40}}, pillow((28, 40), 2)),
        ({"do_resize": False, "size": 16}, NOISE),
    ],
)
def test_the_geometry_of_transformers(config, want):
    Path("preprocessor_config.json").write_text(json.dumps(NORMAL | config))
    assert_within_rounding(fed(model()), want)


@pytest.mark.parametrize(
    ("config", "want"),
    [
        ({"do_normalize": False} | NORMAL, NOISE / 255),
        ({"do_rescale": False, "image_mean": 100, "image_std": 2}, (NOISE - 100.0) / 2),
        ({"rescale_factor": 1 / 127.5, "rescale_offset": True}, NOISE / 127.5 - 1),
        ({"include_top": True} | NORMAL, (NOISE / 255 - MEAN) / STD / STD),
        ({"do_flip_channel_order": True} | NORMAL, ((NOISE / 255 - MEAN) / STD)[..., ::-1]),
    ],
)
def test_the_scaling_of_transformers(config, want):
    Path("processor_config.json").write_text(json.dumps({"image_processor": config}))
    np.testing.assert_allclose(fed(model()).transpose(1, 2, 0), want, atol=1e-5)


@pytest.mark.parametrize(
    ("side", "config", "want"),
    [
        (16, {}, pillow((16, 22), 3, (0, 3), (16, 16))),
        # Offsets of 1.5 and 5 pixels.
        (
            16,
            {"crop_pct": 0.84, "interpolation": "bilinear"},
            pillow((19, 26), 2, (2, 5), (16, 16)),
        ),
        (16, {"crop_pct": 0.8, "crop_mode": "squash"}, pillow((20, 20), 3, (2, 2), (16, 16))),
        (
            20,
            {"test_input_size": [3, 20, 20], "test_crop_pct": 1.0},
            pillow((20, 28), 3, (0, 4), (20, 20)),
        ),
    ],
)
def test_timm(side, config, want):
    Path("config.json").write_text(json.dumps({"pretrained_cfg": TIMM | config}))
    assert_within_rounding(fed(model(["n", 3, side, side])), want)


def test_the_input_and_the_options_come_before_a_companion():
    Path("preprocessor_config.json").write_text(json.dumps(CLIP))
    larger = pillow((40, 56), 3, (4, 12), (32, 32))
    assert_within_rounding(fed(model(["n", 3, 32, 32])), larger)
    assert_within_rounding(fed(model(), size=[32]), larger)
    assert_within_rounding(fed(model(), center_crop=False), pillow((16, 16), 3))
    raw = fed(model(), preset="raw").transpose(1, 2, 0)
    np.testing.assert_allclose(raw, pillow((20, 28), 3, (2, 6), (16, 16)), atol=1)


@pytest.mark.parametrize("command", ["convert", "train"])
def test_the_recipe_travels_with_the_model(command):
    Path("download/p/0").mkdir(parents=True)
    Image.fromarray(NOISE).save("download/p/0/a.png")
    Path("download/preprocessor_config.json").write_text(json.dumps(CLIP))
    training = ["--data", "download/p", "--epochs", 1, "--lr", 0.01, "-o"]
    call(command, model(path="download/m.onnx"), *training * (command == "train"), "copy.onnx")
    assert_within_rounding(fed("copy.onnx"), pillow((20, 28), 3, (2, 6), (16, 16)))
    assert "shortest edge of 20" in call("inspect", "copy.onnx").stdout


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"size": {"longest_edge": 64}}, "is not supported"),
        ({"size": 8, "crop_size": 16}, "needs padding"),
        ({"size": 8, "resample": 9}, "no filter 9"),
        ({"size": -8}, "above 0"),
        ({"image_mean": [0], "image_std": [0]}, "cannot be 0"),
    ],
)
def test_a_recipe_that_cannot_be_followed_is_refused(config, message):
    Path("preprocessor_config.json").write_text(json.dumps(config))
    with pytest.raises(pullback.Error, match=f"^preprocessor_config.json: .*{message}.*`preset`"):
        fed(model())
    assert fed(model(), preset="unit").max() == 1


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
def test_an_input_with_four_open_axes_gets_the_layout_that_runs(channels, last):
    want = (53, 75, channels) if last else (channels, 53, 75)
    assert fed(model(channels=channels, last=last)).shape == want


def test_mere_confidence_chooses_no_preset():
    """A model without biases is right at any scale, and surest of the largest numbers."""
    for name, colour in [("0", "red"), ("1", "lime")]:
        Path("p", name).mkdir(parents=True)
        for i in range(4):
            Image.new("RGB", (2, 2), colour).save(f"p/{name}/{i}.png")
    data = load_dataset("p", pullback.load(model(["n", 2, 2, 3], last=True)))
    assert data.batch([0])[0]["x"].max() < 3


def brightness_classifier(black, white, gain):
    """Tells six levels of grey apart, if pixels go from `black` to `white`."""
    levels = np.arange(6) * 51
    for i, level in enumerate(levels):
        Path(f"p/{i}").mkdir(parents=True)
        for j in range(2):
            Image.new("L", (2, 2), int(abs(level - 3 * j))).save(f"p/{i}/{j}.png")
    centres = black + levels / 255 * (white - black)
    scale = gain / (white - black) ** 2
    weights = {"w": np.float32([2 * centres * scale]), "b": np.float32(-(centres**2) * scale)}
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["m"], axes=[1, 2, 3]),
        helper.make_node("Flatten", ["m"], ["f"]),
        helper.make_node("Gemm", ["f", "w", "b"], ["y"]),
    ]
    return pullback.load(
        save_model("m.onnx", nodes, {"x": ["n", 3, 2, 2]}, {"y": ["n", 6]}, weights)
    )


@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (0, 255)])
def test_labels_choose_the_preset_of_a_trained_model(black, white):
    data = load_dataset("p", brightness_classifier(black, white, gain=200))
    np.testing.assert_allclose(data.batch([0, 10])[0]["x"][:, 0, 0, 0], [black, white], atol=1e-5)


@pytest.mark.parametrize(("gain", "options"), [(0.01, {}), (200, {"new_classes": True})])
def test_an_untrained_head_chooses_no_preset(gain, options):
    data = load_dataset("p", brightness_classifier(0, 255, gain), **options)
    assert any("torchvision is assumed" in note for note in data.notes)
