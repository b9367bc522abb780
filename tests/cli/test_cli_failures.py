"""The command with bad input, a full disk, signals and several processes."""

import os
import random
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from tiny import (
    HAS_MPI,
    assert_same_weights,
    blobs,
    call,
    command_line,
    error_of,
    mlp,
    under_mpirun,
    weights_in,
)

X, Y = blobs(67)
TRAIN = ["train", "m.onnx", "--data", "d.npz"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = mlp(tmp_path / "m.onnx").read_bytes()
    mlp("argmax.onnx", last="ArgMax")
    np.savez("d.npz", x=X, y=Y)
    np.savez("range.npz", x=X, y=np.where(np.arange(67) == 41, 3, Y))
    np.savez("short.npz", x=X, y=Y[1:])
    np.savez("nan.npz", x=np.where(np.arange(67)[:, None] == 9, np.nan, X), y=Y)
    np.savez("values.npz", x=X, y=X[:, :3])
    for name, array in {"x": X, "wide": np.zeros((2, 5), "f"), "words": X.astype(str)}.items():
        np.save(name, array)
    for name, content in {
        "empty": b"",
        "cut.onnx": model[:-40],
        "cut.npz": Path("d.npz").read_bytes()[:-40],
        "model.h5": b"\x89HDF\r\n\x1a\n" + bytes(100),
        "t.csv": b"a,b,c,d,y\n1,2,3,4,0\n1,2,3,4,5\n",
        "out.npz": b"precious",
        "out.onnx": b"precious",
    }.items():
        Path(name).write_bytes(content)


BAD_INPUT = [
    ("run missing -i x.npy", "missing: cannot open it"),
    ("run empty -i x.npy", "empty: .*empty"),
    ("run cut.onnx -i x.npy", "cut.onnx: .*truncated"),
    ("train model.h5 --data d.npz", "model.h5: .*HDF5"),
    ("run m.onnx", '"x"'),
    ("run m.onnx -i missing.npy", "missing.npy: cannot open it"),
    ("run m.onnx -i z=x.npy", 'no value is named "z".*inputs: "x"'),
    ("run m.onnx -i wide.npy", r'"x".*f32\[2,5\]'),
    ("run m.onnx -i words.npy", '"x".*str'),
    ("run m.onnx -i x.npy --fetch nothing", 'no value is named "nothing"'),
    ("run m.onnx -i x=[[1],2]", "differ in length"),
    ("grad m.onnx -i wide.npy", r'"x".*f32\[2,5\]'),
    ("grad argmax.onnx -i x.npy", r'cut by .*"choose" \(ArgMax\)'),
    ("train m.onnx --data missing", "missing: cannot open it"),
    ("train m.onnx --data empty", "empty: the file is empty"),
    ("train m.onnx --data cut.npz", "cut.npz: .*truncated"),
    ("train m.onnx --data m.onnx", "m.onnx: it is not a table"),
    ("train m.onnx --data x.npy", "no labels"),
    ("train m.onnx --data d.npz --label z", 'no array is named "z".*"x", "y"'),
    ("train m.onnx --data short.npz", "66 examples, but the rest of the data has 67"),
    ("train m.onnx --data range.npz", "range.npz: row 41: the label 3 is out of range"),
    ("train m.onnx --data t.csv", "t.csv:3: the label 5 is out of range"),
    ("train m.onnx --data nan.npz", "nan.npz: row 9: nan is not a number"),
    ("train m.onnx --data d.npz --loss mse", r"the labels are i64\[1\], but the output"),
    ("train m.onnx --data d.npz --freeze fc9", '"fc9" matches no weight'),
    ("train m.onnx --data d.npz --freeze *", "nothing to train"),
    ("train m.onnx --data values.npz --optimizer sgd --lr 1e6", "(NaN|infinite) in update"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_INPUT)
def test_bad_input_gives_one_error_and_leaves_the_output(arguments, message):
    before = sorted(os.listdir())
    output = Path("out.onnx" if arguments.startswith("train") else "out.npz")
    line = error_of(*arguments.split(), "-o", output)
    assert re.search(message, line), line
    assert output.read_bytes() == b"precious"
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize("path", ["no/such/folder.onnx", ".", "d.npz"])
def test_a_bad_destination_is_found_before_training(path):
    [line] = call(*TRAIN, "-o", path, status=1).stderr.splitlines()
    assert line.startswith(f"error: {path}: ")


@pytest.mark.parametrize(
    "arguments",
    [
        "fly",
        "run",
        "run m.onnx --nonsense",
        "run m.onnx -i x.npy -o y.txt",
        "run m.onnx --dtype int8",
        "train m.onnx -o o",
        "train m.onnx --data d.npz",
        "train m.onnx --data d.npz -o o --batch-size 0",
        "train m.onnx --data d.npz -o o --lr nan",
        "train m.onnx --data d.npz -o o --loss guess",
        "train m.onnx --data d.npz -o o --resume",
    ],
)
def test_bad_usage(arguments):
    assert error_of(*arguments.split(), status=2)


def checkpoints():
    return {path.name: path.read_bytes() for path in Path("state").glob("checkpoint-*")}


def test_a_full_disk_harms_neither_the_model_nor_the_checkpoint():
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    resumable = [*TRAIN, "--lr", 0.01, "--checkpoint", "state", "--resume"]
    call(*resumable, "--epochs", 2, "-o", "o.onnx")
    before = checkpoints(), Path("m.onnx").read_bytes()
    done = call(*resumable, "--epochs", 4, "-o", "m.onnx", preexec_fn=fill_disk, status=1)
    assert "m.onnx: cannot write" in done.stderr
    assert "optimizer:" not in done.stderr
    assert (checkpoints(), Path("m.onnx").read_bytes()) == before
    assert len(os.listdir("state")) == 2


def test_a_disk_that_is_too_full_for_checkpoints_does_not_cost_the_model():
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1200, 1200))

    arguments = [*TRAIN, "--lr", 0.01, "--epochs", 2]
    done = call(*arguments, "--checkpoint", "state", "-o", "o.onnx", preexec_fn=fill_disk)
    assert "warning: state/checkpoint-" in done.stderr
    call(*arguments, "-o", "whole.onnx")
    assert Path("o.onnx").read_bytes() == Path("whole.onnx").read_bytes()


STEPS = [*TRAIN, "--lr", 0.01, "--batch-size", 3]
LONG = [*STEPS, "--epochs", 12]
RESUMABLE = ["--checkpoint", "state", "--checkpoint-seconds", 0, "--resume", "-o", "resumed.onnx"]


def wait_for_progress(process):
    newest = max(Path("state").glob("checkpoint-*"), default=None)
    while (
        process.poll() is None and max(Path("state").glob("checkpoint-*"), default=None) == newest
    ):
        time.sleep(0.001)


def test_a_run_that_is_killed_and_resumed_ends_in_the_same_file():
    call(*LONG, "-o", "whole.onnx")
    for number in [signal.SIGINT, signal.SIGTERM] + [signal.SIGKILL] * 6:
        process = subprocess.Popen(command_line(*LONG, *RESUMABLE), stderr=subprocess.DEVNULL)
        wait_for_progress(process)
        time.sleep(random.random() / 500)
        process.send_signal(number)
        # On a busy machine the run may finish before the signal comes.
        assert process.wait() in (0, -number if number == signal.SIGKILL else 128 + number)
    call(*LONG, *RESUMABLE)
    assert Path("resumed.onnx").read_bytes() == Path("whole.onnx").read_bytes()


needs_mpi = pytest.mark.skipif(not HAS_MPI, reason="this build has no MPI")


@needs_mpi
@pytest.mark.parametrize(
    "options", [["--batch-size", 11], ["--class-weights", "1,2,5", "--accumulate", 2]]
)
def test_two_ranks_give_the_weights_of_one(options):
    arguments = [*TRAIN, "--lr", 0.01, "--epochs", 3, *options]
    call(*arguments, "-o", "one.onnx")
    done = subprocess.run(
        under_mpirun(*arguments, "-o", "two.onnx"), capture_output=True, text=True, timeout=100
    )
    assert (done.returncode, done.stdout.count("wrote")) == (0, 1), done.stderr
    assert_same_weights(weights_in("two.onnx"), weights_in("one.onnx"), 1e-5)


@needs_mpi
def test_a_rank_that_dies_ends_the_job_and_it_resumes():
    job = subprocess.Popen(under_mpirun(*STEPS, "--epochs", 10**6, *RESUMABLE))
    wait_for_progress(job)
    ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
    os.kill(int(ranks[-1]), signal.SIGKILL)
    assert job.wait(100) != 0
    assert not Path("resumed.onnx").exists()
    epochs = ["--epochs", int(max(checkpoints()).split("-")[1]) + 2]
    subprocess.run(under_mpirun(*STEPS, *epochs, *RESUMABLE), check=True, timeout=100)
    call(*STEPS, *epochs, "-o", "whole.onnx")
    assert_same_weights(weights_in("resumed.onnx"), weights_in("whole.onnx"), 1e-4)
