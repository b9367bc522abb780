"""Files of arrays and pictures, as programs and people save them."""

import gzip
import io
import json
import struct

import ml_dtypes
import numpy as np
import pytest
from limiting import limited
from onnx import helper
from paths import ROOT
from PIL import Image, ImageOps
from safetensors import numpy as safetensors
from tiny import save_model

import pullback
from pullback import load_arrays, load_dataset, save_arrays

GRID = np.arange(24).reshape(2, 3, 4)
NUMBERS = {code: GRID.astype(code) for code in ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8"]}
NUMBERS |= {"scalar": np.float32(2.5), "empty": np.zeros((0, 3))}
ARRAYS = NUMBERS | {
    "big endian": GRID.astype(">f4"),
    "column-major": np.asfortranarray(GRID),
    "text": np.array([["é😀", ""], ["a b", "xyz"]], order="F"),
}


def assert_same(got, want):
    assert got.keys() == want.keys()
    for name, array in want.items():
        np.testing.assert_array_equal(got[name], array, err_msg=name)
        assert got[name].shape == array.shape
        assert array.dtype.kind == "U" or got[name].dtype == array.dtype.newbyteorder("=")


@pytest.mark.parametrize("name", ARRAYS)
def test_npy(name, tmp_path):
    np.save(tmp_path / "a.npy", ARRAYS[name])
    assert_same(load_arrays(tmp_path / "a.npy"), {"": ARRAYS[name]})
    save_arrays(tmp_path / "b.npy", {"": ARRAYS[name]})
    assert_same({"": np.load(tmp_path / "b.npy")}, {"": ARRAYS[name]})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save, tmp_path):
    arrays = ARRAYS | {"/model/large:0": np.arange(1_200_000, dtype="f")}
    save(tmp_path / "a.npz", **arrays)
    assert_same(load_arrays(tmp_path / "a.npz"), arrays)
    save_arrays(tmp_path / "b.npz", arrays)
    assert_same(dict(np.load(tmp_path / "b.npz")), arrays)


def test_safetensors(tmp_path):
    arrays = {k: np.asarray(v) for k, v in NUMBERS.items()} | {"b": GRID.astype(ml_dtypes.bfloat16)}
    safetensors.save_file(arrays, tmp_path / "a", {"note": "text"})
    assert_same(load_arrays(tmp_path / "a"), arrays)
    save_arrays(tmp_path / "b.safetensors", arrays)
    assert_same(safetensors.load_file(tmp_path / "b.safetensors"), arrays)


def test_samples_that_others_wrote():
    paths = sorted((ROOT.parent / "shared" / "samples" / "numpy").glob("*.np?"))
    if not paths:
        pytest.skip("../shared is missing")
    for path in paths:
        want = np.load(path)
        assert_same(load_arrays(path), dict(want) if path.suffix == ".npz" else {"": want})


def idx(array):
    code = {"u1": 8, "i2": 11, "f8": 14}[array.dtype.str[1:]]
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


@pytest.mark.parametrize("dtype", ["u1", "i2", "f8"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx(dtype, pack, tmp_path):
    (tmp_path / "a").write_bytes(pack(idx(GRID.astype(dtype))))
    assert_same(load_arrays(tmp_path / "a"), {"": GRID.astype(dtype)})


def saved(save, *arrays, **options):
    stream = io.BytesIO()
    save(stream, *arrays, **options)
    return stream.getvalue()


WHOLE_FILES = {
    "npy": saved(np.save, GRID.astype("u1")),
    "npz": saved(np.savez_compressed, x=GRID),
    "safetensors": safetensors.save({"x": GRID.astype("u1")}),
    "idx": idx(GRID.astype("u1")),
    "idx.gz": gzip.compress(idx(GRID.astype("u1"))),
}


@pytest.mark.parametrize("kind", WHOLE_FILES)
def test_a_file_that_is_cut_anywhere_is_refused(kind, tmp_path):
    for length in [0, *range(2, len(WHOLE_FILES[kind]))]:
        (tmp_path / "cut").write_bytes(WHOLE_FILES[kind][:length])
        with pytest.raises(pullback.Error, match="cut: "):
            load_arrays(tmp_path / "cut")


def two_bytes_at(*starts):
    """A safetensors file with an array at each start."""
    header = {
        f"x{i}": {"dtype": "U8", "shape": [2], "data_offsets": [start, start + 2]}
        for i, start in enumerate(starts)
    }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"abcd"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (two_bytes_at(0, 2, 2), "overlap"),
        (two_bytes_at(2), "gap"),
        (two_bytes_at(2**64 - 3), "expected an integer"),
        (b"\0\0\x08\xc8" + b"\0\0\0\1" * 200 + b"x", "200 axes"),
        (saved(np.save, np.uint32([0x110000]).view("U1")), "code point 0x110000"),
        (saved(np.save, np.array([{}])), "pickled objects"),
        (saved(np.save, np.zeros(2, "f4,i4")), "records"),
        (saved(np.save, np.zeros(2, complex)), '"c16" are not supported'),
        (WHOLE_FILES["npy"] + b"more", "more than the 24 bytes"),
        (b"\x80\x04\x95", "pickle"),
        (b"ARROW1\x00\x00", "Arrow"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_files_that_are_not_read(content, message, tmp_path):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(pullback.Error, match=message):
        load_arrays(tmp_path / "data")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_any_byte_but_zero_is_true(pack, tmp_path):
    (tmp_path / "a").write_bytes(pack(saved(np.save, np.uint8([0, 1, 2, 255]).view(bool))))
    assert load_arrays(tmp_path / "a")[""].view("u1").tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("row", "count", "limits", "message"),
    [
        (b"1,2\n", 1000, {"unpacked": 3999}, "4000 unpacked bytes"),
        (b"1", 2**21, {"memory": 2**20}, "bytes of memory"),
        (b",", 2**22, {}, "more than 4194304 cells"),
    ],
)
def test_a_small_file_cannot_unpack_to_any_table(row, count, limits, message, tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(row * count))
    with limited(**limits), pytest.raises(pullback.Error, match=message):
        load_arrays(tmp_path / "a")


def passing(path, shape):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    return pullback.load(save_model(path / "m.onnx", nodes, {"x": shape}, {"y": shape}, {}))


@pytest.mark.parametrize(
    ("declared", "given", "fed"),
    [
        (["n", 1, 3, 4], (3, 4), (1, 3, 4)),
        (["n", 3, 4, 1], (12,), (3, 4, 1)),
        ([1, 12], (3, 4), (12,)),
        (["n", "t", 4], (12,), (3, 4)),
        (["n", 1, "h", "w"], (3, 4), (1, 3, 4)),
        (["n", 4, 3], (3, 4), None),
    ],
)
def test_rows_are_reshaped_to_the_input(declared, given, fed, tmp_path):
    np.savez(tmp_path / "d.npz", x=GRID.reshape(2, *given), y=[0.0, 1.0])
    if fed is None:
        with pytest.raises(pullback.Error, match="transpose the data"):
            load_dataset(tmp_path / "d.npz", passing(tmp_path, declared))
        return
    feeds, labels = load_dataset(tmp_path / "d.npz", passing(tmp_path, declared)).batch([1, 0])
    assert_same(feeds, {"x": GRID[::-1].reshape(2, *fed).astype("f")})
    assert_same({"y": labels}, {"y": np.array([1, 0])})


def test_a_folder_of_idx_files(tmp_path):
    for part, pack, offset in [("train", gzip.compress, 0), ("t10k", bytes, 100)]:
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(pack(idx(np.uint8(GRID + offset))))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(pack(idx(np.uint8([offset, 1]))))
    for test, offset in [(False, 0), (True, 100)]:
        data = load_dataset(tmp_path, passing(tmp_path, ["n", 12]), test=test)
        feeds, labels = data.batch([0, 1])
        np.testing.assert_array_equal(feeds["x"], np.float32((GRID.reshape(2, 12) + offset) / 255))
        assert labels.tolist() == [offset, 1]
        assert "divided by 255" in data.notes[0]


PIXELS = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype="u1")
PICTURE = Image.fromarray(PIXELS)
GREY = PIXELS[..., 0]


def loaded(tmp_path, picture, name="a.png", shape=("n", "h", "w", 3), save=None, **options):
    (tmp_path / "data" / "cat").mkdir(parents=True)
    picture.save(tmp_path / "data" / "cat" / name, **save or {})
    pictures = pullback.PictureOptions(**{"preset": "raw"} | options)
    data = load_dataset(tmp_path / "data", passing(tmp_path, list(shape)), pictures=pictures)
    return data.batch([0])[0]["x"][0]


@pytest.mark.parametrize(
    ("picture", "want"),
    [
        (PICTURE, PIXELS),
        (PICTURE.convert("RGBA"), PIXELS),
        (PICTURE.convert("P"), PICTURE.convert("P").convert("RGB")),
        (Image.fromarray(GREY), GREY[..., None].repeat(3, 2)),
        (Image.fromarray(GREY).convert("LA"), GREY[..., None].repeat(3, 2)),
        (Image.fromarray(GREY.astype("u2") * 257), GREY[..., None].repeat(3, 2)),
    ],
    ids=["rgb", "alpha", "palette", "grey", "grey and alpha", "16-bit"],
)
def test_kinds_of_png(picture, want, tmp_path):
    np.testing.assert_array_equal(loaded(tmp_path, picture, "A.PNG"), np.asarray(want))


@pytest.mark.parametrize(("name", "mode"), [("a.jpe", "CMYK"), ("a.jpg", "L"), ("a.bmp", "RGB")])
def test_other_kinds_of_picture(name, mode, tmp_path):
    got = loaded(tmp_path, PICTURE.convert(mode), name)
    path = tmp_path / "data" / "cat" / name
    np.testing.assert_allclose(got, np.asarray(Image.open(path).convert("RGB")), atol=2)
    assert len(load_dataset(path, passing(tmp_path, ["n", "h", "w", 3]), labelled=False)) == 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_pictures_are_turned_upright(orientation, name, tmp_path):
    exif = Image.Exif()
    exif[0x112] = orientation
    got = loaded(tmp_path, PICTURE, name, save={"exif": exif})
    want = ImageOps.exif_transpose(Image.open(tmp_path / "data" / "cat" / name))
    np.testing.assert_allclose(got, np.asarray(want), atol=2)


def resized(size, box=None):
    planes = [Image.fromarray(PIXELS[..., i].astype("f")) for i in range(3)]
    return np.stack([plane.resize(size, Image.Resampling.BILINEAR, box) for plane in planes], -1)


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({"size": [5, 31]}, resized((31, 5))),
        ({"size": [7], "center_crop": True}, resized((7, 7), (4, 0, 16, 12))),
        ({"preset": "inception"}, PIXELS / 127.5 - 1),
        ({"preset": "caffe"}, PIXELS[..., ::-1] - [103.939, 116.779, 123.68]),
        ({"preset": "", "mean": [0.5], "std": [1, 2, 4]}, (PIXELS / 255 - 0.5) / [1, 2, 4]),
        ({"shape": ["n", 1, 12, 20]}, [PIXELS @ [0.299, 0.587, 0.114]]),
        (
            {"preset": "", "shape": ["n", 3, 12, 20]},
            ((PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1),
        ),
    ],
)
def test_preprocessing(options, want, tmp_path):
    np.testing.assert_allclose(loaded(tmp_path, PICTURE, **options), want, atol=1e-4)


def test_stray_files_are_noted_and_bad_pictures_named(tmp_path):
    root = tmp_path / "data"
    for name in ["dog/1.png", "cat/2.png", "cat/more/3.png"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        PICTURE.save(root / name)
    for name in [".DS_Store", "cat/._2.png", "dog/Thumbs.db", "README.txt"]:
        (root / name).write_bytes(b"junk")
    data = load_dataset(root, passing(tmp_path, ["n", 3, 4, 4]))
    assert (data.classes, data.batch([0, 1, 2])[1].tolist()) == (["cat", "dog"], [0, 0, 1])
    assert "skipped 4" in data.notes[0]
    (root / "cat" / "cut.png").write_bytes((root / "dog" / "1.png").read_bytes()[:99])
    (root / "dog" / "empty.jpg").touch()
    with pytest.raises(pullback.Error, match=r"2 files .*\n.*cut.png: .*\n.*empty.jpg: "):
        load_dataset(root, passing(tmp_path, ["n", 3, 4, 4]))
