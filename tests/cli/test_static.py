"""A static library loses no op, kernel, importer or exporter."""

import subprocess

import numpy as np
from tiny import COMMAND, call, mlp

STATIC = COMMAND.resolve().with_name("pullback_static")


def static(*arguments):
    return subprocess.check_output([STATIC, *arguments], text=True, timeout=100)


def test_it_has_every_op_and_importer():
    assert static("ops") == call("ops").stdout


def test_it_runs_and_exports(tmp_path):
    source, exported = tmp_path / "source.onnx", tmp_path / "exported.onnx"
    mlp(source)
    np.save(tmp_path / "x.npy", np.ones((2, 4), np.float32))
    run = ["-i", f"x={tmp_path / 'x.npy'}", "--threads", "1"]
    static("convert", source, exported, "--fetch", "y")
    assert static("run", exported, *run) == call("run", source, *run).stdout
