"""A model is its main file and the files that it names. Loading and saving touch no others."""

import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from model_files import KINDS, contents, describe, identity, make, retrained, save_quietly
from tiny import blobs, call, mlp, result

import pullback

X = blobs(5)[0]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    umask = os.umask(0o022)
    yield tmp_path
    os.umask(umask)


def in_onnxruntime(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": X})[0]


def assert_holds(path, graph):
    [expected] = pullback.Session(graph).run({"x": X})
    np.testing.assert_allclose(in_onnxruntime(path), expected, rtol=1e-5)


def test_other_outputs_keep_the_nodes_of_the_file():
    graph = pullback.load(mlp("a.onnx"))
    graph.set_outputs([graph["h1"] * 2, graph["z0"]])
    graph.save("b.onnx")
    onnx.checker.check_model("b.onnx", full_check=True)
    *kept, added = onnx.load("b.onnx").graph.node
    assert (kept, added.op_type) == (onnx.load("a.onnx").graph.node[:3], "Mul")
    doubled, sums = onnxruntime.InferenceSession("b.onnx").run(None, {"x": X})
    np.testing.assert_allclose(doubled, 2 * np.tanh(sums), atol=1e-6)


def test_a_savedmodel_takes_only_its_own_files_along():
    source = make("saved_v2", "a")
    own = {file.relative_to(source) for file in contents(source)}
    for name in [".env", ".git/config", "train.npz", "assets/.secret", "variables/old.index"]:
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text("mine")
    pullback.load(source).save("b")
    assert {file.relative_to("b") for file in contents("b")} == own


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["same", "onnx"])
def test_a_private_model_has_private_copies(kind, name, scratch):
    source = make(kind, "a")
    for path in Path().rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    graph = describe(retrained(source, 1), ["u", "v"], scratch)
    save_quietly(graph, f"b{KINDS[kind] if name == 'same' else '.onnx'}")
    written = [*Path().glob("b*"), *contents("b")]
    assert {path.stat().st_mode & 0o077 for path in written} == {0}


@pytest.mark.parametrize(
    ("kind", "private"),
    [
        ("external", "a.onnx.data"),
        ("saved_v1", "a"),
        ("saved_v1", "a/variables"),
        ("saved_v1", "a/variables/variables.data-00000-of-00001"),
    ],
)
def test_one_private_part_makes_every_copy_private(kind, private):
    source = make(kind, "a")
    Path(private).chmod(0o700)
    Path("out").mkdir()
    for name in (f"b{KINDS[kind]}", "c.onnx"):
        save_quietly(pullback.load(source), f"out/{name}")
    assert {mode & 0o077 for _, mode in contents("out").values()} == {0}


@pytest.mark.skipif(os.geteuid() != 0, reason="only the superuser can give a file away")
def test_a_replaced_model_keeps_its_owner_and_a_copy_gains_no_group():
    source = make("onnx", "a")
    os.chown(source, 1234, 5678)
    source.chmod(0o640)
    for name in (source, "b.onnx"):
        pullback.load(source).save(name)
    assert (source.stat().st_uid, source.stat().st_gid) == (1234, 5678)
    assert Path("b.onnx").stat().st_mode & 0o777 == 0o600


def test_a_hidden_asset_that_the_graph_names_is_not_dropped():
    source = make("saved_v2", "a")
    (source / "assets/notes.txt").rename(source / "assets/.otes.txt")
    main = source / "saved_model.pb"
    main.write_bytes(main.read_bytes().replace(b"notes.txt", b".otes.txt"))
    with pytest.raises(pullback.Error, match=r"\.otes.txt: it is hidden"):
        pullback.load(source).save("b")


def test_a_users_extra_assets_and_folders_are_not_replaced():
    for name in "ab":
        (make("saved_v1", name) / "assets.extra").mkdir()
        Path(name, "assets.extra/notes.txt").write_text(name)
    Path("b.pullback-tmp").mkdir()
    Path("b.pullback-tmp/mine").write_text("mine")
    with pytest.warns(UserWarning, match="notes.txt is kept"):
        pullback.load("a").save("b")
    assert Path("b/assets.extra/notes.txt").read_text() == "b"
    assert os.listdir("b.pullback-tmp") == ["mine"]


def test_new_data_is_as_private_as_the_model_that_it_replaces():
    graph = retrained(make("external", "a"), 1)
    Path("b.onnx").touch(0o600)
    graph.save("b.onnx")
    assert [path.stat().st_mode & 0o777 for path in Path().glob("b.*")] == [0o600, 0o600]


def test_data_that_another_model_may_name_is_left_and_noted():
    source = make("external", "a")
    first, second = retrained(source, 1), retrained(source, 2)
    before = in_onnxruntime(source)
    shutil.copy(source, "copy.onnx")
    with pytest.warns(UserWarning, match="a.onnx no longer needs a.onnx.data"):
        assert len(first.save(source)) == 1
    assert result("inspect", source)["files"] == ["a.onnx", "a.onnx.1.data"]
    shutil.copy(source, "first.onnx")
    save_quietly(second, source)
    np.testing.assert_array_equal(in_onnxruntime("copy.onnx"), before)
    assert_holds("first.onnx", first)
    assert_holds(source, second)


def test_files_elsewhere_are_named_in_full_even_without_a_working_directory(scratch):
    source = make("external", scratch / "a")
    os.rmdir(os.getcwd())
    graph = retrained(source, 1)
    assert pullback.summary(graph)["files"] == [str(source), f"{source}.data"]
    assert f"needs {source}.data," in save_quietly(graph, source)[0]


def test_saving_again_and_again_does_not_fill_the_folder():
    source = make("external", "a")
    for seed in range(5):
        graph = retrained(source, seed)
        assert graph.save("b.onnx") == []
    assert len(list(Path().glob("b.onnx*"))) == 2
    assert_holds("b.onnx", graph)


def test_the_same_weights_give_the_same_files():
    make("external", "a")
    call("convert", "a.onnx", "b.onnx", "--external-data")
    before = contents()
    call("convert", "a.onnx", "b.onnx", "--external-data")
    assert contents() == before


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_writers_at_once_leave_one_whole_model(kind, scratch):
    source, path = make(kind, "a"), f"b{KINDS[kind]}"
    graphs = [describe(retrained(source, seed), [f"{seed}", "v"], scratch) for seed in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for _ in range(5):
            list(pool.map(pullback.Graph.save, graphs, [path] * 3))
            assert identity(pullback.load(path), scratch) in [identity(g, scratch) for g in graphs]
    assert list(Path().rglob("*.pullback-tmp")) == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_variable_added_beside_a_model_stays_out_of_its_file(kind, scratch):
    graph, path = retrained(make(kind, "a"), 1), f"b{KINDS[kind]}"
    steps = graph.variable(0.0, "steps_taken")
    assert pullback.Session(graph).run({}, [pullback.assign_add(steps, 1)]) == [1]
    save_quietly(graph, path)
    assert identity(pullback.load(path), scratch) == identity(graph, scratch)
    assert "steps_taken" not in pullback.load(path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_graph_outlasts_its_files(kind, scratch):
    described = describe(retrained(make(kind, "a"), 1), ["u", "v"], scratch)
    save_quietly(described, f"b{KINDS[kind]}")
    graph = pullback.load(f"b{KINDS[kind]}")
    for file in contents():
        file.write_bytes(b"")
    save_quietly(graph, f"c{KINDS[kind]}")
    assert identity(pullback.load(f"c{KINDS[kind]}"), scratch) == identity(described, scratch)
    if kind == "saved_v2":
        assert Path("c/assets/notes.txt").stat().st_size > 0


@pytest.mark.parametrize("temporary", ["/var/tmp", "/no/such/folder"])
@pytest.mark.parametrize("width", [8, 1500])
def test_copying_over_a_large_model_changes_no_answer(temporary, width):
    mlp("m.onnx", (4, 1500, 1500, 3))
    mlp("new.onnx", (4, width, width, 3), seed=1)
    code = """if True:
        import shutil, numpy, pullback
        graph, x = pullback.load("m.onnx"), numpy.ones((1, 4), "f")
        before = pullback.Session(graph).run({"x": x})[0]
        shutil.copyfile("new.onnx", "m.onnx")
        assert (pullback.Session(graph).run({"x": x})[0] == before).all()"""
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"TMPDIR": temporary})


@pytest.mark.parametrize("mmap", [False, True])
def test_the_file_itself_is_mapped_only_on_request(mmap):
    source = make("external", "a")
    graph = pullback.load(source, mmap=mmap)
    assert (f"{source.resolve()}.data" in Path("/proc/self/maps").read_text()) == mmap
    assert_holds(source, graph)


@pytest.mark.parametrize("kind", ["graphdef", "metagraph", "saved_v1", "samediff"])
def test_a_model_does_not_inherit_what_its_predecessor_remembered(kind, scratch):
    source, path = make(kind, "a"), f"b{KINDS[kind]}"
    save_quietly(describe(pullback.load(source), ["u", "v"], scratch), path)
    pullback.load(source).save(path)
    assert result("inspect", path)["preparation"] is None


def test_a_side_file_beside_a_savedmodel_is_read_until_the_model_is_replaced():
    source = make("saved_v1", "a")
    text = '{"version": 1, "labels": [{"output": "", "columns": [], "classes": ["u", "v"]}]}'
    make("saved_v1", "b")
    Path("b.pullback.json").write_text(text)
    assert result("inspect", "b")["preparation"]["labels"][0]["classes"] == ["u", "v"]
    with pytest.warns(UserWarning, match="no longer needs b.pullback.json"):
        pullback.load(source).save("b")
    assert result("inspect", "b")["preparation"] is None
    assert Path("b.pullback.json").read_text() == text


@pytest.mark.parametrize("name", ["a.copy", "a", "a.index", "a.data-00000-of-00001"])
@pytest.mark.parametrize("copied", [False, True])
def test_a_metagraph_does_not_take_over_another_ones_checkpoint(name, copied):
    graph = retrained(make("metagraph", "a"), 1)
    if copied and not Path(name).exists():
        shutil.copy("a.meta", name)
    before = contents()
    with pytest.raises(pullback.Error, match="another model|part of the model|ends in .index"):
        graph.save(name)
    assert contents() == before


@pytest.mark.parametrize("kind", ["graphdef", "metagraph", "saved_v1", "samediff"])
def test_a_name_that_ends_in_onnx_gets_onnx(kind, scratch):
    graph = describe(retrained(make(kind, "a"), 1), ["u", "v"], scratch)
    save_quietly(graph, "b.ONNX")
    onnx.checker.check_model("b.ONNX")
    assert identity(pullback.load("b.ONNX"), scratch)[1] == ["u", "v"]


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("onnx", "b.pb"),
        ("onnx", "b.csv"),
        ("onnx", "b.safetensors"),
        ("graphdef", "b.pbtxt"),
        ("graphdef", "b.meta"),
        ("saved_v1", "b.pb"),
        ("saved_v1", "b.keras"),
        ("samediff", "b.tflite"),
    ],
)
def test_a_name_of_another_format_is_refused(kind, name):
    with pytest.raises(pullback.Error, match=f"{name}: the name ends in"):
        pullback.load(make(kind, "a")).save(name)
    assert not Path(name).exists()


def test_save_tells_what_an_export_leaves_out():
    graph = pullback.Graph()
    x = graph.placeholder("x", "float32", [2])
    graph.set_outputs([x + pullback.assign_add(graph.variable(np.float32(0), "count"), 1.0)])
    with pytest.warns(UserWarning, match='"count" keeps no assignment'):
        assert graph.save("a.onnx") == graph.export_onnx("b.onnx")


@pytest.mark.parametrize("location", [".env", ".ssh/key", "sub/../.env", "link"])
def test_a_model_cannot_name_a_hidden_file(location):
    model = onnx.load(make("external", "a"), load_external_data=False)
    for folder in (".ssh", "sub"):
        Path(folder).mkdir()
    for name in (".env", ".ssh/key"):
        shutil.copy("a.onnx.data", name)
    Path("link").symlink_to(".env")
    next(w for w in model.graph.initializer if w.external_data).external_data[0].value = location
    Path("b.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(pullback.Error, match="hidden"):
        pullback.load("b.onnx")


def test_a_model_may_itself_be_hidden_or_lie_in_a_hidden_folder():
    Path(".models").mkdir()
    graph = retrained(make("external", ".models/a"), 1)
    graph.save(".models/.b.onnx")
    assert_holds(".models/.b.onnx", pullback.load(".models/.b.onnx"))


def cache(files, shared):
    """Moves files into a Hugging Face cache, where those in `shared` take a second link."""
    repository = Path(".cache/hub/models--some--model")
    snapshot = repository / "snapshots/0123"
    for number, (file, name) in enumerate(files.items()):
        chain = [snapshot / name, repository / f"blobs/{number}"]
        chain += [Path(f".cache/hub/blobs/{number:02}/{number}")] * (file in shared)
        for place in chain:
            place.parent.mkdir(parents=True, exist_ok=True)
        Path(file).rename(chain[-1])
        for link, target in itertools.pairwise(chain):
            link.symlink_to(os.path.relpath(target, link.parent))
    return snapshot


@pytest.mark.parametrize("shared", [[], ["a.onnx"], ["a.onnx.data"], ["a.onnx", "a.onnx.data"]])
def test_a_download_cache_is_read_and_never_written(shared):
    expected = in_onnxruntime(make("external", "a"))
    snapshot = cache({"a.onnx": "onnx/a.onnx", "a.onnx.data": "onnx/a.onnx.data"}, shared)
    graph, before = pullback.load(snapshot / "onnx/a.onnx"), contents()
    np.testing.assert_allclose(pullback.Session(graph).run({"x": X})[0], expected, atol=1e-5)
    with pytest.raises(pullback.Error, match="download cache"):
        graph.save(snapshot / "onnx/a.onnx")
    with pytest.raises(pullback.Error, match="download cache"):
        graph.save(snapshot.parents[1] / "blobs/0")
    assert contents() == before


def test_a_cached_model_reaches_no_other_repository():
    make("external", "a")
    snapshot = cache({"a.onnx": "a.onnx", "a.onnx.data": "a.onnx.data"}, ["a.onnx", "a.onnx.data"])
    (snapshot / "a.onnx.data").unlink()
    (snapshot / "a.onnx.data").symlink_to(Path(".cache/hub/blobs/01/1").resolve())
    with pytest.raises(pullback.Error, match="outside the model's folder"):
        pullback.load(snapshot / "a.onnx")


def test_a_read_only_file_is_not_replaced():
    source = make("onnx", "a")
    source.chmod(0o444)
    with pytest.raises(pullback.Error, match="Permission denied"):
        pullback.load(source).save(source)
