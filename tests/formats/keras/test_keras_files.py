"""The containers: what a save keeps, and what a file may not do."""

import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from keras_files import (
    Layer,
    archive_files,
    dense,
    hdf5_in,
    reals,
    rng,
    run,
    source,
    write,
    write_archive,
    write_h5,
)

import pullback

LAYERS = [source(4), dense("hidden", 4, 5, "tanh"), dense("scores", 5, 3)]
X = reals(2, 4)
KERNEL = "model_weights/hidden/hidden/w0:0"
each_container = pytest.mark.parametrize("name", ["model.h5", "model.keras", "model"])


def expected():
    (w1, b1), (w2, b2) = (layer.weights for layer in LAYERS[1:])
    return np.tanh(X @ w1 + b1) @ w2 + b2


@each_container
def test_round_trip(name, tmp_path):
    path = write(tmp_path / name, LAYERS, loss="mse")
    graph = pullback.load(path)
    np.testing.assert_allclose(run(graph, X), expected(), atol=1e-6)
    assert [weight.name for weight in graph.parameters] == [
        f"{layer}/{weight}" for layer in ("hidden", "scores") for weight in ("kernel", "bias")
    ]
    copy = tmp_path / f"copy{path.suffix}"
    graph.save(copy)
    assert any(key.startswith("optimizer") for key in hdf5_in(copy))

    pullback.set_value(graph["scores/bias"], LAYERS[2].weights[1] + 1)
    graph.save(copy)
    np.testing.assert_allclose(run(copy, X), expected() + 1, atol=1e-6)
    assert not any(key.startswith("optimizer") for key in hdf5_in(copy))


def test_a_save_keeps_what_the_user_added(tmp_path):
    path = write_h5(tmp_path / "model.h5", LAYERS, compression="gzip", shuffle=True)
    with h5py.File(path, "a") as file:
        file.attrs["classes"] = ["ash", "elm"]
        file["notes/table"] = np.array([(1, 2.5)], "i2,f8")
        file["notes/flags"] = [True, False]
    graph = pullback.load(path)
    pullback.set_value(graph["scores/bias"], np.zeros(3, "f"))
    for name in ("a.h5", "b.h5"):
        graph.save(tmp_path / name)
    assert (tmp_path / "a.h5").read_bytes() == (tmp_path / "b.h5").read_bytes()
    with h5py.File(tmp_path / "a.h5") as file:
        assert file.attrs["classes"].tolist() == ["ash", "elm"]
        assert file["notes/table"][()].tolist() == [(1, 2.5)]
        assert file["notes/flags"][()].tolist() == [True, False]


def test_big_endian_weights(tmp_path):
    path = write_h5(tmp_path / "model.h5", LAYERS, dtype=">f4")
    np.testing.assert_allclose(run(path, X), expected(), atol=1e-6)


def test_a_zipped_folder_and_a_folder_saved_as_an_archive(tmp_path):
    files = {f"model/{name}": content for name, content in archive_files(LAYERS).items()}
    graph = pullback.load(write_archive(tmp_path / "zipped.keras", files))
    np.testing.assert_allclose(run(graph, X), expected(), atol=1e-6)
    pullback.load(write(tmp_path / "model", LAYERS)).save(tmp_path / "model.keras")
    assert sorted(zipfile.ZipFile(tmp_path / "model.keras").namelist()) == sorted(archive_files([]))


def test_a_name_of_the_other_container_is_refused(tmp_path):
    graph = pullback.load(write(tmp_path / "model.h5", LAYERS))
    with pytest.raises(pullback.Error, match=r"ends in \.keras, but what is written is Keras 2\.9"):
        graph.save(tmp_path / "model.keras")


def external_link(file, other):
    file[KERNEL] = h5py.ExternalLink(other, KERNEL)


def soft_link(file, _):
    file[KERNEL] = h5py.SoftLink("/model_weights/scores/scores/w0:0")


def external_storage(file, other):
    file.create_dataset(KERNEL, (4, 5), "f", external=[(other, 0, 80)])


def virtual(file, other):
    layout = h5py.VirtualLayout((4, 5), "f")
    layout[:] = h5py.VirtualSource(other, KERNEL, (4, 5))
    file.create_virtual_dataset(KERNEL, layout)


def other_filter(file, _):
    file.create_dataset(KERNEL, data=np.zeros((4, 5), "f"), compression="lzf")


def never_written(file, _):
    file.create_dataset(KERNEL, (1 << 20, 1 << 20), "f", chunks=(4, 4), compression="gzip")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (external_link, "is a link"),
        (soft_link, "is a link"),
        (external_storage, "is stored in another file"),
        (virtual, "is a virtual data set"),
        (other_filter, "needs the HDF5 filter 32000"),
        (never_written, "declares more data than the file holds"),
        (lambda *_: None, "is missing"),
    ],
)
def test_nothing_reaches_another_file(change, message, tmp_path):
    other = write_h5(tmp_path / "other.h5", LAYERS)
    path = write_h5(tmp_path / "model.h5", LAYERS)
    with h5py.File(path, "a") as file:
        del file[KERNEL]
        change(file, str(other))
    with pytest.raises(pullback.Error, match=f'model.h5: "/{KERNEL}" {message}'):
        pullback.load(path)


def test_a_folder_does_not_follow_a_link_out_of_it(tmp_path):
    path = write(tmp_path / "model", LAYERS)
    (path / "model.weights.h5").rename(tmp_path / "elsewhere.h5")
    (path / "model.weights.h5").symlink_to(tmp_path / "elsewhere.h5")
    with pytest.raises(pullback.Error, match="outside"):
        pullback.load(path)


def test_files_without_a_graph(tmp_path):
    path = write_h5(tmp_path / "model.h5", LAYERS)
    with h5py.File(path, "a") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "MyModel", "config": {}})
    with pytest.raises(pullback.Error, match="class MyModel, whose computation is Python code"):
        pullback.load(path)
    path.write_bytes(archive_files(LAYERS)["model.weights.h5"])
    with pytest.raises(pullback.Error, match="only the weights of a Keras model"):
        pullback.load(path)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([dense("a", 4, 4, reads=["b"]), dense("b", 4, 4, reads=["a"])], "reads its own output"),
        ([dense("b", 4, 4, reads=["c"])], 'there is no layer "c"'),
        ([dense("b", 5, 4, reads=["x"])], r'node "b" \(Dense\): cannot multiply'),
        ([dense("b", 4, 4, reads=["x"])] * 2, 'two layers are called "b"'),
    ],
)
def test_broken_graphs(layers, message, tmp_path):
    path = write(tmp_path / "model.keras", [source(4, reads=[]), *layers], outputs=["b"])
    with pytest.raises(pullback.Error, match=message):
        pullback.load(path)


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_damage_gives_one_error_on_any_thread(name, tmp_path):
    whole = write(tmp_path / name, [*LAYERS, Layer("Softmax", "last")]).read_bytes()
    files = [whole[:length] for length in range(9, len(whole), len(whole) // 8)]
    for _ in range(24):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(8, len(whole), 12)] = rng.integers(256, size=12)
        files.append(damaged.tobytes())

    def outcome(number):
        path = tmp_path / f"{number}{name}"
        path.write_bytes(files[number] if number >= 0 else whole)
        try:
            return run(path, X).shape
        except pullback.Error as error:
            return str(error).removeprefix(str(path))[:2]

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(outcome, range(-4, len(files))))
    assert outcomes[:8] == [(2, 3)] * 4 + [": "] * 4
