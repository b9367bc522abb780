"""MediaPipe's .task files."""

import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tflite_files import unzipped, zipped
from tflite_models import described_cnn, loaded, mlp, written
from tiny import blobs

import pullback

INNER = {"embedder.tflite": mlp(outputs=5).to_bytes(), "classifier.tflite": mlp().to_bytes()}
MEMBERS = {
    "detector.tflite": described_cnn(),
    "notes.binarypb": b"abc",
    "gestures.task": zipped(INNER),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "data", [zipped(MEMBERS), zipped(MEMBERS, before=bytes(2)), bytes(4) + zipped(MEMBERS)],
    ids=["plain", "padded", "pasted"],
)  # fmt: skip
@pytest.mark.parametrize(
    ("member", "width"),
    [("detector", 4), ("embedder.tflite", 5), ("gestures.task/classifier:serving_default", 3)],
)
def test_a_member_is_chosen(data, member, width):
    assert pullback.load(written("a.task", data), signature=member).outputs[0].shape[-1] == width


@pytest.mark.parametrize("member", ["", "notes"])
def test_without_a_choice_the_models_are_listed(member):
    with pytest.raises(
        pullback.Error, match='a.task: .*"gestures.task/embedder.tflite".*signature'
    ):
        pullback.load(written("a.task", zipped(MEMBERS)), signature=member)


def test_the_bundle_is_saved_with_its_tuned_member():
    x, labels = blobs()
    graph = pullback.load(written("a.task", zipped(MEMBERS)), signature="classifier")
    result = pullback.fine_tune(graph, (x, labels), epochs=2, lr=0.01, threads=1)
    result.save("tuned.task")
    result.save("alone.tflite")
    data = Path("tuned.task").read_bytes()
    members = unzipped(data)
    assert list(members) == list(MEMBERS)
    assert members | {"gestures.task": b""} == MEMBERS | {"gestures.task": b""}
    assert unzipped(members["gestures.task"]) == INNER | {
        "classifier.tflite": Path("alone.tflite").read_bytes()
    }
    for info in zipfile.ZipFile(io.BytesIO(data)).infolist():
        start = (
            info.header_offset + 30 + sum(struct.unpack_from("<HH", data, info.header_offset + 26))
        )
        assert (info.compress_type, start % 16) == (zipfile.ZIP_STORED, 0)
    # The tuned member needs no naming.
    got, want = (
        pullback.Session(g).run({"x": x}, ["y"])
        for g in (pullback.load("tuned.task"), result.graph)
    )
    np.testing.assert_array_equal(got, want)


def test_bundles_may_not_nest_without_end():
    data = zipped(INNER)
    for _ in range(5):
        data = zipped({"inner.task": data})
    with pytest.raises(pullback.Error, match="nest over 4 deep"):
        loaded(data)
