"""ND4J's binary form of an array, against bytes that are put together here."""

import gzip
import struct

import ml_dtypes
import numpy as np
import pytest

import pullback

TYPES = {"FLOAT": "f4", "DOUBLE": "f8", "HALF": "f2", "INT": "i4", "LONG": "i8", "UBYTE": "u1"}


def text(word):
    return struct.pack(">H", len(word)) + word.encode()


def buffer(mode, kind, numbers, count=None):
    length = struct.pack(">i" if mode == "JAVACPP" else ">q", count or len(numbers))
    return text(mode) + length + text(kind) + np.array(numbers, ">" + TYPES[kind]).tobytes()


def encoded(shape, strides, numbers, mode="MIXED_DATA_TYPES", kind="FLOAT", flags=0, count=None):
    info = [len(shape), *shape, *strides, flags, 1, ord("c")]
    index = "INT" if mode == "JAVACPP" else "LONG"
    return buffer(mode, index, info) + buffer(mode, kind, numbers, count)


def load(tmp_path, contents):
    (tmp_path / "a.bin").write_bytes(contents)
    return pullback.load_arrays(tmp_path / "a.bin")[""]


@pytest.mark.parametrize("mode", ["JAVACPP", "LONG_SHAPE", "MIXED_DATA_TYPES"])
@pytest.mark.parametrize(("order", "strides"), [("C", [3, 1]), ("F", [1, 2])])
@pytest.mark.parametrize("kind", TYPES)
def test_each_version_order_and_type(mode, order, strides, kind, tmp_path):
    found = load(tmp_path, encoded([2, 3], strides, range(6), mode, kind))
    expected = np.arange(6, dtype=TYPES[kind]).reshape((2, 3), order=order)
    np.testing.assert_array_equal(found, expected, strict=True)


def test_a_large_gzipped_array(tmp_path):
    numbers = np.arange(400_000, dtype="f")
    found = load(tmp_path, gzip.compress(encoded([4, 100_000], [100_000, 1], numbers), 1))
    np.testing.assert_array_equal(found.ravel(), numbers)


def test_what_is_written(tmp_path):
    pullback.save_arrays(tmp_path / "a.bin", {"": np.arange(6, dtype="f").reshape(3, 2).T})
    expected = encoded([2, 3], [3, 1], [0, 2, 4, 1, 3, 5], flags=1 << 13)
    assert (tmp_path / "a.bin").read_bytes() == expected


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (3,), (2, 0)])
def test_round_trip(dtype, shape, tmp_path):
    array = np.ones(shape, dtype)
    pullback.save_arrays(tmp_path / "a.bin", {"": array})
    np.testing.assert_array_equal(pullback.load_arrays(tmp_path / "a.bin")[""], array, strict=True)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (encoded([2, 3], [3, 1], range(6))[:-1], "it is truncated"),
        (encoded([2, 3], [3, 1], range(6))[:40], "it is truncated"),
        (encoded([2, 3], [4, 1], range(6)), "does not fit its 6 elements"),
        (encoded([2, 3], [-3, 1], range(6)), "does not fit its 6 elements"),
        (encoded([10**6, 10**6], [0, 0], range(6)), "does not fit its 6 elements"),
        (encoded([10**9], [1], range(6), count=10**9), "it is truncated"),
        (encoded([2, -3], [3, 1], range(6)), r"the shape \[2,-3\]"),
        (encoded([1], [1], [1]).replace(b"\0\5FLOAT", text("UTF8")), "unsupported type UTF8"),
    ],
)
def test_damage_is_named(contents, message, tmp_path):
    with pytest.raises(pullback.Error, match=f"a.bin: .*{message}"):
        load(tmp_path, contents)


def test_one_file_holds_one_array_of_numbers(tmp_path):
    with pytest.raises(pullback.Error, match="a .bin file holds one array, not 2"):
        pullback.save_arrays(tmp_path / "a.bin", {"a": np.ones(1), "b": np.ones(1)})
    with pytest.raises(pullback.Error, match="cannot hold string"):
        pullback.save_arrays(tmp_path / "a.bin", {"": np.array(["a"])})
