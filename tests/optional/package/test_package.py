"""What `pip install .` and `cmake --install` give, used from outside the source tree."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[3]
MODEL = ROOT / "examples" / "fashion" / "cnn.onnx"
PROGRAM = """
import sys

import numpy as np

import pullback

graph = pullback.load(sys.argv[1])
trainer = pullback.Trainer(graph, "cross_entropy", pullback.optim.Adam(1e-3))
feeds = {"image": np.ones((2, 1, 28, 28), np.float32)}
losses: list[float] = [trainer.step(feeds, np.array([3, 3])) for _ in range(2)]
assert losses[1] < losses[0] and "site-packages" in pullback.__file__
graph.save("tuned.onnx")
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def run(*command, status=0):
    done = subprocess.run([*map(os.fspath, command)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_pip_gives_the_module_its_stubs_and_the_command():
    venv.create("environment", with_pip=True)
    run("environment/bin/pip", "install", ROOT)
    Path("program.py").write_text(PROGRAM)
    run("environment/bin/python", "program.py", MODEL)
    assert "105,866" in run("environment/bin/pullback", "inspect", "tuned.onnx")
    run("environment/bin/pullback", "inspect", "missing.onnx", status=1)
    Path("wrong.py").write_text("import pullback\n\npullback.load('m').inputs.name\n")
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable=environment/bin/python"]
    run(*mypy, "program.py")
    assert '"list[Tensor]" has no attribute "name"' in run(*mypy, "wrong.py", status=1)


def test_cmake_finds_the_installed_library(tmp_path):
    run("cmake", "--install", ROOT / "build" / "dev", "--prefix", tmp_path / "prefix")
    run(
        "cmake",
        "-S",
        ROOT / "examples" / "cpp",
        "-B",
        "build",
        f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix",
    )
    run("cmake", "--build", "build")
    labels = np.arange(40) % 2
    np.savez("data.npz", x=np.ones((40, 784), np.float32) * labels[:, None], y=labels)
    assert run("build/fine_tune", MODEL, "data.npz", "tuned.onnx").startswith("accuracy 1.000")
    assert "100.00%" in run("prefix/bin/pullback", "eval", "tuned.onnx", "--data", "data.npz")
