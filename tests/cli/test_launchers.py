"""`train` joins the job of a launcher or refuses, and is not misled by inherited variables."""

import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
from test_cli_failures import needs_mpi
from tiny import blobs, call, command_line, error_of, mlp, under_mpirun

TRAIN = ["train", "m.onnx", "--data", "d.npz", "--lr", 0.01, "--epochs", 1, "-o", "out.onnx"]
BATCH_SCRIPT = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
STEP = BATCH_SCRIPT | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlp("m.onnx")
    mlp("other.onnx", seed=1)
    np.savez("d.npz", **dict(zip("xy", blobs(), strict=True)))


@pytest.mark.parametrize(
    ("variables", "noted"),
    [
        (BATCH_SCRIPT, False),
        (STEP | {"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"}, False),
        ({"PMI_SIZE": "4"}, True),
        ({"PMI_SIZE": "4", "PMI_RANK": "1", "PMI_FD": "99"}, True),
        ({"OMPI_COMM_WORLD_SIZE": "4"}, True),
    ],
)
def test_inherited_variables_leave_a_plain_command(variables, noted):
    assert ("trains alone" in call(*TRAIN, env=os.environ | variables).stderr) == noted
    assert Path("out.onnx").exists()


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["inspect", "m.onnx"]])
def test_only_training_looks_for_a_job(arguments):
    variables = STEP | {"PMI_SIZE": "4", "PMIX_RANK": "1", "OMPI_COMM_WORLD_SIZE": "4"}
    assert call(*arguments, env=os.environ | variables).stdout


@pytest.mark.parametrize("more", [{}, {"SLURM_PTY_PORT": "1"}])
def test_tasks_without_mpi_refuse_to_train_alone(more):
    assert "--mpi=pmix" in error_of(*TRAIN, env=os.environ | STEP | more, start_new_session=True)
    assert not Path("out.onnx").exists()


def test_the_shell_of_srun_is_no_job():
    outer, terminal = pty.openpty()
    done = call(
        *TRAIN,
        env=os.environ | STEP | {"SLURM_PTY_PORT": "1", "SLURM_TASK_PID": str(os.getpid())},
        start_new_session=True,
        preexec_fn=lambda: os.open(os.ttyname(terminal), os.O_RDWR),
    )
    os.close(outer)
    os.close(terminal)
    assert "trains alone" in done.stderr


def launch(*command):
    launcher = under_mpirun()[:-1]
    return subprocess.run([*launcher, *command], capture_output=True, text=True, timeout=100)


@needs_mpi
@pytest.mark.parametrize(("tasks", "status"), [(None, 0), (2, 0), (3, 1)])
def test_ranks_join_by_pmix_alone(tasks, status):
    """As under `srun --mpi=pmix`, no variable of MPI's gives the size."""
    step = [f"SLURM_STEP_NUM_TASKS={tasks}"] if tasks else []
    done = launch("env", "-u", "OMPI_COMM_WORLD_SIZE", *step, *command_line(*TRAIN))
    assert (done.returncode, Path("out.onnx").exists()) == (status, not status), done.stderr
    assert ("finds only 2" if status else "on 2 processes") in done.stderr


@needs_mpi
def test_ranks_with_different_models_refuse():
    choose = 'test "$PMIX_RANK" = 0 && model=m.onnx || model=other.onnx; exec "$@" $model'
    done = launch("sh", "-c", choose, "sh", *command_line(TRAIN[0], *TRAIN[2:]))
    assert "differ in the model's weights" in done.stderr
    assert done.returncode != 0
    assert not Path("out.onnx").exists()
