"""WebP, TIFF, GIF and untidy JPEG files, against Pillow."""

import io
import struct

import numpy as np
import pytest
from onnx import helper
from PIL import Image, ImageOps
from tiny import save_model

import pullback

NOISE = np.random.default_rng(0).integers(256, size=(21, 35, 4), dtype="u1")
RGBA = Image.fromarray(NOISE)
RGB = RGBA.convert("RGB")


def encoded(picture, format, **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif


@pytest.fixture
def read(tmp_path):
    path = save_model(
        tmp_path / "m.onnx",
        [helper.make_node("Identity", ["x"], ["y"])],
        {"x": ["n", "h", "w", 3]},
        {"y": ["n", "h", "w", 3]},
        {},
    )

    def read(content):
        (tmp_path / "picture").write_bytes(content)
        raw = pullback.PictureOptions(preset="raw")
        data = pullback.load_dataset(
            tmp_path / "picture", pullback.load(path), labelled=False, pictures=raw
        )
        return data.batch([0])[0]["x"][0]

    return read


def tiled_tiff(planar):
    """Pillow writes neither tiles nor planes. This one is big-endian, too."""
    padded = np.zeros((32, 48, 3), "u1")
    padded[:21, :35] = NOISE[..., :3]
    tiles = padded.reshape(2, 16, 3, 16, 3).transpose(
        (4, 0, 2, 1, 3) if planar else (0, 2, 1, 3, 4)
    )
    count = 18 if planar else 6
    size = tiles.size // count
    lists = np.array([8 + size * np.arange(count), [size] * count], ">u4").tobytes()
    at = 8 + tiles.size
    fields = [(256, 1, 35), (257, 1, 21), (258, 1, 8), (262, 1, 2), (277, 1, 3)]
    fields += [(284, 1, 1 + planar), (322, 1, 16), (323, 1, 16)]
    fields += [(324, count, at), (325, count, at + 4 * count)]
    entries = b"".join(struct.pack(">HHII", tag, 4, n, value) for tag, n, value in fields)
    directory = struct.pack(">H", len(fields)) + entries + bytes(4)
    return b"MM\0*" + struct.pack(">I", at + len(lists)) + tiles.tobytes() + lists + directory


JPEG = encoded(RGB, "JPEG")
FRAMES = {"save_all": True, "append_images": [ImageOps.mirror(RGB)]}
FILES = {
    "lossy WebP": encoded(RGB, "WEBP"),
    "lossless WebP": encoded(RGB, "WEBP", lossless=True),
    "WebP with alpha": encoded(RGBA, "WEBP"),
    "animated WebP": encoded(RGB, "WEBP", **FRAMES),
    "turned WebP": encoded(RGB, "WEBP", exif=turned(6)),
    "GIF": encoded(RGB, "GIF", interlace=False),
    "interlaced GIF": encoded(RGB, "GIF", interlace=True),
    "grey GIF": encoded(RGB.convert("L"), "GIF"),
    "transparent GIF": encoded(RGB.quantize(9), "GIF", transparency=3),
    "animated GIF": encoded(RGB, "GIF", **FRAMES),
    "GIF on a larger screen": b"GIF89a\x28\0\x1e\0" + encoded(RGB, "GIF")[10:],
    **{
        f"{mode} TIFF, {compression}": encoded(RGBA.convert(mode), "TIFF", compression=compression)
        for mode in ("1", "L", "LA", "RGB", "RGBA", "CMYK")
        for compression in ("raw", "tiff_lzw")
    },
    "TIFF with a palette": encoded(RGB.quantize(50), "TIFF"),
    "TIFF in strips": encoded(RGB, "TIFF", compression="tiff_adobe_deflate", strip_size=500),
    "fax TIFF": encoded(RGB.convert("1"), "TIFF", compression="group4"),
    "TIFF with 0 for white": encoded(RGB.convert("1"), "TIFF", tiffinfo={262: 0}),
    "JPEG in a TIFF": encoded(RGB.convert("YCbCr"), "TIFF", compression="jpeg"),
    "TIFF of two pages": encoded(RGB, "TIFF", **FRAMES),
    "turned TIFF": encoded(RGB, "TIFF", exif=turned(8)),
    "tiled TIFF": tiled_tiff(planar=False),
    "planar TIFF": tiled_tiff(planar=True),
    "JPEG with padding before its end": JPEG[:-2] + bytes(64) + JPEG[-2:],
    "JPEG with bytes between segments": JPEG[:20] + b"junk" + JPEG[20:],
    "JPEG of an unknown revision": JPEG[:11] + b"\3" + JPEG[12:],
    "JPEG with bytes after its end": JPEG + b"trailer",
}


@pytest.mark.parametrize("name", FILES)
def test_pixels_equal_pillows(read, name):
    want = ImageOps.exif_transpose(Image.open(io.BytesIO(FILES[name]))).convert("RGB")
    np.testing.assert_array_equal(read(FILES[name]), np.asarray(want))


def test_a_deep_tiff_keeps_its_upper_bits(read):
    deep = NOISE[..., 0].astype("u2") * 256 + NOISE[..., 1]
    got = read(encoded(Image.fromarray(deep), "TIFF"))
    np.testing.assert_array_equal(got, NOISE[..., [0, 0, 0]])


@pytest.mark.parametrize(
    "name",
    [
        "lossy WebP",
        "lossless WebP",
        "GIF",
        "RGB TIFF, raw",
        "RGB TIFF, tiff_lzw",
        "JPEG with bytes between segments",
    ],
)
def test_a_truncated_file_is_refused(read, name):
    with pytest.raises(pullback.Error, match=r"picture: the \w+ image .*truncated"):
        read(FILES[name][: len(FILES[name]) * 3 // 4])


def test_the_end_of_a_thumbnail_is_not_that_of_the_picture(read):
    segment = b"\xff\xe1" + struct.pack(">H", len(JPEG) + 2) + JPEG
    with pytest.raises(pullback.Error, match="truncated"):
        read(JPEG[:2] + segment + JPEG[2:-100])


def test_an_error_after_a_warning_is_still_one(read):
    untidy = FILES["JPEG with bytes between segments"]
    with pytest.raises(pullback.Error, match="the JPEG image cannot be read"):
        read(untidy.replace(b"\xff\xdb", b"\xff\xe5"))


def test_a_huge_size_is_refused_by_the_header(read):
    with pytest.raises(pullback.Error, match="cannot be 65535 by 65535 pixels"):
        read(b"GIF89a\xff\xff\xff\xff" + FILES["GIF"][10:])


def test_floats_are_not_taken_for_brightness(read):
    with pytest.raises(pullback.Error, match="holds floats"):
        read(encoded(Image.fromarray(np.float32(NOISE[..., 0] / 256)), "TIFF"))
