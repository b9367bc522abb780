"""PNG files of every colour type and depth, against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms
from pullback._core import _internal

import pullback

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
KINDS = [(GREY, depth) for depth in (1, 2, 4, 8, 16)] + [(PALETTE, depth) for depth in (1, 2, 4, 8)]
KINDS += [(colour, depth) for colour in (RGB, GREY_ALPHA, RGBA) for depth in (8, 16)]
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
COLOUR_CHUNKS = [
    {},
    {b"gAMA": struct.pack(">I", 100_000)},
    {b"gAMA": struct.pack(">I", 0)},
    {
        b"gAMA": struct.pack(">I", 25_000),
        b"cHRM": struct.pack(">8I", 34570, 35850, 73470, 26530, 15960, 84040, 3660, 10),
    },
    {b"sRGB": b"\0"},
    {b"iCCP": b"profile\0\0" + zlib.compress(PROFILE)},
]
# Each pass of Adam7: its first row and column, and the steps between them.
PASSES = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
PASSES += [(1, 0, 2, 1)]


def packed(row, depth):
    bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
    return b"\0" + np.packbits(bits).tobytes()


def png(colour, depth, chunks, *, interlaced=False, transparent=False):
    rng = np.random.default_rng(depth)
    samples = rng.integers(2**depth, size=(9, 11, CHANNELS[colour]))
    parts = [samples[y::dy, x::dx] for y, x, dy, dx in PASSES] if interlaced else [samples]
    chunks = {b"IHDR": struct.pack(">2I5B", 11, 9, depth, colour, 0, 0, interlaced)} | chunks
    if colour == PALETTE:
        chunks[b"PLTE"] = rng.bytes(3 * 2**depth)
    if transparent and colour in (GREY, RGB, PALETTE):
        chunks[b"tRNS"] = b"\x80\0" if colour == PALETTE else samples[0, 0].astype(">u2").tobytes()
    chunks[b"IDAT"] = zlib.compress(b"".join(packed(row, depth) for part in parts for row in part))
    chunks[b"IEND"] = b""
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )


def decoded(file):
    return _internal.apply("decode_image", [np.frombuffer(file, "u1")])[0].numpy()


def by_pillow(file):
    picture = Image.open(io.BytesIO(file))
    if picture.mode == "I;16":  # `convert` would clip these samples, where it narrows all others.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype("u1"))
    return np.asarray(picture.convert("RGBA"))[..., :3]


@pytest.mark.parametrize(("colour", "depth"), KINDS)
@pytest.mark.parametrize("options", [{}, {"interlaced": True}, {"transparent": True}], ids=str)
def test_pixels_are_pillows(colour, depth, options):
    for chunks in COLOUR_CHUNKS:
        file = png(colour, depth, chunks, **options)
        np.testing.assert_array_equal(decoded(file), by_pillow(file), err_msg=str(list(chunks)))


def test_a_file_that_is_cut_short_is_refused():
    file = png(RGB, 8, {})
    for length in range(4, len(file) - 20, 7):
        with pytest.raises(pullback.Error, match="the PNG image is damaged: it is truncated"):
            decoded(file[:length])
