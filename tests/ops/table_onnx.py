"""Images, quantisers, text, trees, optionals and maps."""

import re

import numpy as np
from cases import Case, between, op, reals

import pullback as pb

WORDS = np.array(["Ünï a,b", "", " c  d "], object)
KEYS = np.array([7, 3, 5])
BOXES = np.array([[[0, 0, 2, 2], [2, 2.25, 0, 0.25], [3, 3, 4, 4], [5, 5, 6, 6]]], np.float64)

# If column 1 is at most 0, the first target gets 2; otherwise the second gets 3.
STUMP = {
    "nodes": np.array(
        [[0, 0, 1, 0, 2, 1, 0, 0], [7, 0, 0, 0, 0, 0, 0, 1], [7, 0, 0, 0, 0, 0, 1, 2.0]]
    ),
    "votes": np.array([[0, 2], [1, 3.0]]),
    "members": np.zeros(0),
    "roots": [0],
    "features": 2,
    "targets": 2,
    "aggregate": 1,
}


def each(function):
    return np.vectorize(function, otypes=[object])


def padded(rows):
    width = max(map(len, rows))
    return np.array([row + [""] * (width - len(row)) for row in rows]), np.array(
        [len(row) for row in rows]
    )


def interpolated(x, positions):
    return np.stack([np.interp(positions, np.arange(len(row)), row) for row in x])


def as_map(x):
    return op("map_new")(pb.TensorArray.unstack(x), KEYS)


def bilinear(images, grid):
    def at(image, across, down):
        column = interpolated(image.reshape(-1, 5), np.array([(across + 1) * 2])).reshape(-1, 4)
        return interpolated(column, np.array([(down + 1) * 1.5]))[:, 0]

    values = [
        [[at(x, *point) for point in row] for row in rows]
        for x, rows in zip(images, grid, strict=True)
    ]
    return np.moveaxis(values, -1, 1)


CASES = [
    Case(
        "blend",
        lambda x: pb.resize(x, [7], [1]),
        lambda x: interpolated(x, (np.arange(7) + 0.5) * 4 / 7 - 0.5),
        reals(2, 4),
    ),
    Case(
        "",
        lambda x: pb.resize(x, [3], [-1], alignment="corners"),
        lambda x: interpolated(x, np.linspace(0, 3, 3)),
        reals(2, 4),
    ),
    Case(
        "",
        lambda x: pb.resize(
            x, [5], [0], interpolation="nearest", alignment="origin", rounding="down"
        ),
        lambda x: x[np.arange(5) * 3 // 5],
        reals(3, 2),
    ),
    Case(
        "",
        lambda x, grid: pb.grid_sample(x, grid, outside="edge", align_corners=True),
        lambda x, grid: interpolated(x[0], (grid.ravel() + 1) * 1.5)[None],
        reals(1, 2, 4),
        between(-1.2, 1.2, 1, 5, 1),
    ),
    Case(
        "bilinear_sample",
        lambda x, grid: pb.grid_sample(x, grid, outside="edge", align_corners=True),
        bilinear,
        reals(2, 3, 4, 5),
        between(-1.2, 1.2, 2, 3, 2, 2),
    ),
    Case(
        "non_max_suppression",
        lambda boxes, scores: pb.non_max_suppression(boxes, scores, min_score=0.25),
        lambda boxes, scores: np.array([[0, 0, 1], [0, 0, 2], [0, 1, 0], [0, 1, 3]]),
        BOXES,
        np.array([[[0.6, 0.9, 0.5, 0.1], [0.9, 0.8, 0.2, 0.3]]]),
    ),
    Case("allows_int8", op("allows_int8"), np.copy, np.uint8([0, 200])),
    Case(
        "quantize as_quantized",
        lambda x: pb.quantize(x, np.float32(0.5), np.int8(3)),
        lambda x: np.int8([3, 5, 1, 127, -128]),
        np.float32([0.25, 0.75, -1.1, 90, -90]),
    ),
    Case(
        "",
        lambda x, scale: pb.dequantize(x, scale, np.uint8(3)),
        lambda x, scale: (x - 3.0) * scale,
        np.uint8([0, 200]),
        reals(2),
    ),
    Case(
        "",
        lambda x: pb.saturate(x, "uint8"),
        lambda x: np.uint8([0, 2, 4, 255]),
        np.array([-3, 2.5, 3.5, 300]),
    ),
    Case("string_join", op("string_join"), np.add, WORDS[:, None], WORDS),
    Case("string_case", op("string_case", upper=True, ascii=False), each(str.upper), WORDS),
    Case(
        "string_case",
        op("string_case", upper=True, ascii=True),
        each(lambda text: text.encode().upper().decode()),
        WORDS,
    ),
    Case(
        "string_replace",
        op("string_replace", pattern="([a-d]) ?", rewrite=r"<\1>", every=True),
        each(lambda text: re.sub("([a-d]) ?", r"<\1>", text)),
        WORDS,
    ),
    # The example in SipHash's paper.
    Case(
        "string_hash",
        op("string_hash", key=[0x0706050403020100, 0x0F0E0D0C0B0A0908]),
        lambda x: np.uint64([0xA129CA6149BE45E5]),
        np.array(["".join(map(chr, range(15)))], object),
    ),
    Case(
        "decode_characters",
        op("decode_characters"),
        lambda x: (np.int32([[233, 8364], [97, 0]]), np.array([2, 1])),
        np.array(["é€", "a"], object),
    ),
    Case(
        "encode_characters",
        op("encode_characters"),
        lambda codes, counts: np.array(["é€", "", "a"]),
        np.int32([233, 8364, 97]),
        np.array([2, 0, 1]),
    ),
    Case(
        "string_matches",
        op("string_matches", pattern=r"\pL+ .*"),
        lambda x: np.array([True, False, False]),
        WORDS,
    ),
    Case(
        "string_split",
        op("string_split", delimiter="", limit=1),
        lambda x: padded([text.split(None, 1) for text in x]),
        WORDS,
    ),
    Case(
        "string_split",
        op("string_split", delimiter=" ", limit=-1),
        lambda x: padded([text.split(" ") for text in x]),
        WORDS,
    ),
    Case(
        "string_tokens",
        op("string_tokens", pattern="[ ,]", between=True, shortest=1),
        lambda x: padded([text.replace(",", " ").split() for text in x]),
        WORDS,
    ),
    Case("format_numbers", op("format_numbers"), each(str), np.array([0.125, -2.5])),
    Case(
        "parse_numbers",
        op("parse_numbers", dtype="int64"),
        lambda x: x.astype(np.int64),
        np.array(["-3", "+9007199254740993"], object),
    ),
    Case(
        "find_keys", op("find_keys", keys=KEYS), lambda x: np.array([2, -1, 0]), np.array([5, 4, 7])
    ),
    Case(
        "forest",
        op("forest", **STUMP),
        lambda x: np.where(x[:, 1:] <= 0, [2.0, 0], [0, 3.0]),
        reals(6, 2),
    ),
    Case(
        "decode_image",
        op("decode_image"),
        lambda x: np.uint8([[[0] * 3, [255] * 3], [[85] * 3, [170] * 3]]),
        np.frombuffer(b"P2 # grey\n2 2 3\n0 3 1 2", np.uint8),
    ),
    Case("optional_has", op("optional_has"), lambda x: np.True_, reals(2)),
    Case("optional_get", op("optional_get"), lambda x: x, reals(2)),
    Case("map_new", lambda x: pb.TensorArray.of(as_map(x)).stack(), lambda x: x, reals(3, 2)),
    Case(
        "map_keys", lambda x: op("map_keys", dtype="int64")(as_map(x)), lambda x: KEYS, reals(3, 2)
    ),
]
