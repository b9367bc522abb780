"""No output of the command costs the user an input, a better model, or the work of a training."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from model_files import contents, make
from onnx import helper
from PIL import Image
from tiny import blobs, call, command_line, error_of, mlp, result, save_model, weights_in

import pullback

X, Y = blobs(60)
TRAIN = ["train", "m.onnx", "--data", "d.npz", "--lr", 0.01]


def write_table(name, labels):
    rows = [",".join([*map(str, x), "uvw"[y]]) for x, y in zip(X, labels, strict=True)]
    Path(name).write_text("\n".join(["a,b,c,d,label", *rows, ""]))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make("external", "m")
    np.savez("d.npz", x=X, y=Y)
    np.save("x.npy", X)
    write_table("t.csv", Y)


@pytest.mark.parametrize(
    "arguments",
    [
        "eval m.onnx --data t.csv --report t.csv",
        "eval m.onnx --data t.csv --report m.onnx",
        "eval m.onnx --data t.csv --report m.onnx.data",
        "eval m.onnx --data t.csv --classes classes.txt --report classes.txt",
        "eval m.onnx --data arrays --report arrays/y.npy",
        "run m.onnx -i t.csv --drop label -o ./t.csv",
        "run m.onnx -i x=x.npy -o x.npy",
        "run m.onnx -i x.npy -o soft.npy",
        "run m.onnx -i x.npy -o hard.npy",
        "run m.onnx -i soft.npy -o x.npy",
        "run m.onnx -i x.npy -o tokenizer.json",
        "run m.onnx -i arrays -o x.npy",
        "run m.onnx -i t.csv --scale scale.json -o scale.json",
        "grad m.onnx -o m.onnx",
        "grad m.onnx -i x.npy -o x.npy",
        "grad m.onnx -i d.npz --cotangent x.npy -o x.npy",
        "explain m.onnx -i x.npy -o x.npy",
        "explain m.onnx -i d.npz --baseline x.npy -o x.npy",
        "bench m.onnx --trace m.onnx",
        "convert m.onnx m.onnx --dtype float16",
        "train m.onnx --data t.csv -o o.onnx --report m.onnx.data",
        "train m.onnx --data t.csv -o m.onnx --report m.onnx.data",
        "train m.onnx --data t.csv --validation d.npz -o o.onnx --report d.npz",
        "train m.onnx --data t.csv -o o.onnx --report ./o.onnx",
        "train m.onnx --data t.csv -o o.onnx --report o.onnx.data",
        "train m.onnx --data t.csv -o m.onnx.data",
        "train a --data b/d.npz -o b",
        "train a --data d.npz -o b --report b/variables/variables.index",
        "train a --data d.npz -o c --checkpoint c/state",
    ],
)
def test_no_output_replaces_an_input_or_another_output(arguments):
    for name in ["classes.txt", "tokenizer.json", "scale.json"]:
        Path(name).write_text("u\nv\nw\n")
    Path("soft.npy").symlink_to("x.npy")
    Path("hard.npy").hardlink_to("x.npy")
    Path("arrays").mkdir()
    Path("arrays/x.npy").symlink_to("../x.npy")
    np.save("arrays/y.npy", Y)
    make("saved_v1", "a")
    shutil.copy("d.npz", make("saved_v1", "b"))
    before = contents()
    causes = "this run reads|two outputs|a part of the model|a folder outside"
    assert re.search(causes, error_of(*arguments.split()))
    assert contents() == before


def test_predictions_may_lie_among_the_pictures_but_not_replace_one():
    mean = helper.make_node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)
    save_model("p.onnx", [mean], {"x": ["n", 3, 4, 4]}, {"y": ["n", 3]}, {})
    Path("photos").mkdir()
    Image.new("RGB", (4, 4), "red").save("photos/a.png")
    for _ in range(2):
        call("run", "p.onnx", "-i", "photos", "-o", "photos/predictions.csv")
    assert "this run reads" in error_of("explain", "p.onnx", "-i", "photos", "-o", "photos/a.png")


def test_external_data_does_not_land_on_the_sources():
    os.rename("m.onnx", "renamed.onnx")
    before = weights_in("renamed.onnx")
    call("convert", "renamed.onnx", "m.onnx", "--external-data", "--dtype", "float64")
    np.testing.assert_equal(weights_in("renamed.onnx"), before)


def test_only_a_better_model_replaces_its_source():
    call(*TRAIN, "-o", "m.onnx")
    before = contents()
    worse = ["train", "m.onnx", "--data", "d.npz", "--lr", 50, "--epochs", 1]
    assert "m.onnx: it is kept" in error_of(*worse, "-o", "m.onnx")
    assert contents() == before
    assert result(*worse, "-o", "other.onnx")["worse"]


def test_a_savedmodel_is_tuned_in_place_beside_its_data_or_into_onnx():
    graph = pullback.load(make("saved_v1", "a"))
    x = np.random.default_rng(0).normal(size=(20, *graph.inputs[0].shape[1:])).astype("f")
    np.savez("a/d.npz", x=x, y=pullback.Session(graph).run({graph.inputs[0]: x})[0] + 0.5)
    train = ["train", "a", "--data", "a/d.npz", "--lr", 0.01]
    loss = result(*train, "-o", "tuned.onnx")["after"]["loss"]
    onnx.checker.check_model("tuned.onnx")
    call(*train, "-o", "a")
    for model in ("a", "tuned.onnx"):
        assert result("eval", model, "--data", "a/d.npz")["loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "o.pb"], "the name ends in .pb"),
        (["-o", "link.onnx"], "a link to another folder"),
        (["-o", "o.onnx", "--report", "no/r.html"], "no/r.html: cannot write"),
        (["-o", "o.onnx", "--checkpoint", "x.npy"], "x.npy: cannot make the folder"),
    ],
)
def test_an_unusable_destination_is_found_before_any_step(arguments, message):
    Path("out").mkdir()
    Path("link.onnx").symlink_to("out/o.onnx")
    errors = call(*TRAIN, *arguments, status=1).stderr
    assert message in errors
    assert "optimizer:" not in errors


def test_a_closed_pipe_does_not_cost_the_model():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command_line(*TRAIN, "-o", "o.onnx"), stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == 0
    assert weights_in("o.onnx").keys() == weights_in("m.onnx").keys()


def test_a_destination_that_vanishes_does_not_cost_the_model(tmp_path):
    for folder in ("out", "rescue"):
        Path(folder).mkdir()
    # The first checkpoint shows that the checks are over and the training is under way.
    arguments = [*TRAIN, "--epochs", 300, "--checkpoint", "state", "-o", "out/o.onnx"]
    environment = os.environ | {"TMPDIR": str(tmp_path / "rescue")}
    with subprocess.Popen(command_line(*arguments), stderr=subprocess.PIPE, env=environment) as run:
        while not any(Path("state").glob("checkpoint-*")):
            assert run.poll() is None
            time.sleep(0.001)
        Path("out").rmdir()
        rescued = re.search("the tuned model is in (.*) instead", run.communicate()[1].decode())
    assert run.returncode == 1
    assert result("eval", rescued[1], "--data", "d.npz")["accuracy"] > 0.9


def trainer_and_data():
    graph = pullback.load("m.onnx")
    return pullback.Trainer(graph, "cross_entropy", pullback.optim.Adam(0.01)), ({"x": X}, Y)


def test_a_checkpoint_that_cannot_be_written_does_not_end_the_training():
    trainer, data = trainer_and_data()
    with pytest.warns(UserWarning, match="state/checkpoint-.*cannot write"):
        history = trainer.fit(
            data, epochs=3, checkpoint="state", on_step=lambda _: shutil.rmtree("state", True)
        )
    assert len(history.epochs) == 3
    assert "cannot write" in history.checkpoint_error


def test_a_checkpoint_folder_serves_one_run_at_a_time():
    def start_another(_):
        for resume in ([], ["--resume"]):
            line = error_of(*TRAIN, "--checkpoint", "state", *resume, "-o", "o.onnx")
            assert "state: the folder is in use" in line
        other, _ = trainer_and_data()
        with pytest.raises(pullback.Error, match="in use"):
            other.fit(data, checkpoint="state", resume=True)

    trainer, data = trainer_and_data()
    assert len(trainer.fit(data, checkpoint="state", on_epoch=start_another).epochs) == 1
    assert os.listdir("state") == ["checkpoint-000001-0000000000.safetensors"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: write_table("t.csv", np.r_[1, Y[1:]]), "checksum of the data"),
        (lambda: write_table("v.csv", np.r_[1, Y[1:]]), "checksum of the validation data"),
        (lambda: ["--features", "b,a,c,d"], "checksum of the data"),
        (lambda: ["--scale", "minmax"], "scaling"),
        (lambda: ["--loss", "kl_divergence"], "loss"),
        (lambda: ["--class-weights", "1,2,30"], "loss"),
        (lambda: ["--weight-decay", 0.1], "optimizer's setting"),
        (lambda: ["--clip-norm", 1], "clipping"),
    ],
)
def test_resuming_needs_the_same_data(change, message):
    write_table("v.csv", Y)
    train = ["train", "m.onnx", "--data", "t.csv", "--validation", "v.csv", "--lr", 0.01]
    train += ["--epochs", 2, "--checkpoint", "state", "--resume", "-o", "o.onnx"]
    call(*train)
    # The same rows, spelt otherwise.
    Path("t.csv").write_text(Path("t.csv").read_text().replace(",", ";"))
    assert "no step was taken" in call(*train).stderr
    assert f"whose {message} was" in error_of(*train, *(change() or []))


def test_resuming_needs_the_same_lora_scale():
    train = [
        *TRAIN,
        "--lora",
        2,
        "--epochs",
        1,
        "--checkpoint",
        "state",
        "--resume",
        "-o",
        "o.onnx",
    ]
    call(*train)
    assert "whose LoRA scale was" in error_of(*train, "--lora-alpha", 64)


def test_a_users_copy_of_a_checkpoint_is_not_removed():
    train = [*TRAIN, "--checkpoint", "state", "--resume", "-o", "o.onnx"]
    call(*train, "--epochs", 1)
    [first] = Path("state").iterdir()
    copies = [shutil.copy(first, first.with_stem(first.stem + end)) for end in ("-best", " (1)")]
    call(*train, "--epochs", 5)
    assert [path.exists() for path in (first, *copies)] == [False, True, True]


@pytest.mark.parametrize("command", [["eval"], ["train", "-o", "again.onnx"]])
def test_raw_arrays_for_a_model_of_scaled_columns_get_a_warning(command):
    Path("s.json").write_text('{"a": {"offset": 1, "scale": 2}}')
    call("train", "m.onnx", "--data", "t.csv", "--scale", "s.json", "-o", "o.onnx")
    warning = "warning: the model was trained on scaled columns"
    assert warning in call(*command, "o.onnx", "--data", "d.npz").stderr
    assert warning not in call(*command, "o.onnx", "--data", "t.csv").stderr


def test_resuming_needs_the_same_pictures():
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["mean", "w"], ["y"]),
    ]
    save_model("p.onnx", nodes, {"x": ["n", 3, 4, 4]}, {"y": ["n", 2]}, {"w": X[:3, :2]})
    for colour in ("red", "blue"):
        Path("photos", colour).mkdir(parents=True)
        Image.new("RGB", (4, 4), colour).save(f"photos/{colour}/a.png")
    options = ["--lr", 0.01, "--epochs", 1, "--checkpoint", "state", "--resume", "-o", "o.onnx"]
    call("train", "p.onnx", "--data", "photos", *options)
    os.rename("photos", "moved")
    call("train", "p.onnx", "--data", "moved", *options)
    Image.new("RGB", (4, 4), "pink").save("moved/red/a.png")
    assert "checksum of the data" in error_of("train", "p.onnx", "--data", "moved", *options)


def peak_megabytes(*arguments):
    """Through a small process, since a child's peak starts at the size of its parent."""
    script = """if True:
        import resource, subprocess, sys
        subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)"""
    return float(subprocess.check_output([sys.executable, "-c", script, *command_line(*arguments)]))


@pytest.mark.parametrize("name", ["y.csv", "y.json", "y.npy"])
def test_writing_results_takes_little_more_memory_than_they_do(name):
    mlp("wide.onnx", (4, 100))
    np.save("many.npy", np.tile(X, (700, 1)))  # 17 MB of results.
    few, many = (
        peak_megabytes("run", "wide.onnx", "-i", x, "-o", name) for x in ("x.npy", "many.npy")
    )
    assert many - few < 2 * 17


def test_an_array_runs_in_batches_on_request():
    mlp("deep.onnx", (4, 2000, 3))
    np.save("many.npy", np.tile(X, (250, 1)))  # 120 MB between the layers.
    run = ["run", "deep.onnx", "-i", "many.npy"]
    whole = peak_megabytes(*run, "-o", "whole.npy")
    assert peak_megabytes(*run, "--batch-size", 32, "-o", "batched.npy") < whole - 100
    np.testing.assert_allclose(np.load("batched.npy"), np.load("whole.npy"), atol=1e-5)


def test_a_result_over_all_examples_is_not_computed_in_batches():
    total = helper.make_node("ReduceMean", ["x"], ["y"], axes=[0])
    save_model("mean.onnx", [total], {"x": ["n", 4]}, {"y": [1, 4]}, {})
    assert "leave out --batch-size" in error_of(
        "run", "mean.onnx", "-i", "x.npy", "--batch-size", 7
    )
