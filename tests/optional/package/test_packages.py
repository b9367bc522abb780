"""What `./dev package` leaves in dist does the main job in clean environments."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pullback"
MODEL = ROOT / "tests/data/exported/torch_mlp.script7.onnx"
CLEAN = {
    key: text for key, text in os.environ.items() if key not in ("PYTHONPATH", "LD_LIBRARY_PATH")
}

# Loads, differentiates, trains, saves and loads again.
MAIN_JOB = f"""
import numpy as np, pullback
graph = pullback.load({str(MODEL)!r})
[x], [y] = graph.inputs, graph.outputs
feeds = {{x.name: np.ones((4, *x.shape[1:]), np.float32)}}
before, gradient = pullback.Session(graph).run(feeds, [y, *pullback.grad(y, [x])])
trainer = pullback.Trainer(graph, "mse", pullback.optim.Adam(1e-2))
losses = [trainer.step(feeds, before + 1) for _ in range(30)]
graph.save("tuned.onnx")
[after] = pullback.Session(pullback.load("tuned.onnx")).run(feeds)
assert gradient.any() and losses[-1] < losses[0] / 4 and np.mean((after - before - 1) ** 2) < 0.25
"""

USES = {
    "onnx": "import onnx; onnx.checker.check_model(onnx.load({model!r}))",
    "onnxruntime": "import onnxruntime; onnxruntime.InferenceSession({model!r})",
    "torch": "import torch; assert (torch.ones(512, 512) @ torch.ones(512, 512)).min() == 512",
    "tensorflow": "import tensorflow as tf; assert tf.reduce_sum(tf.ones(3)) == 3",
}


def call(*command, cwd, **variables):
    done = subprocess.run(command, cwd=cwd, env=CLEAN | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def built(pattern):
    [path] = (ROOT / "dist").glob(pattern)
    return path


def install_and_use(source, folder):
    call(sys.executable, "-m", "venv", "environment", cwd=folder)
    programs = folder / "environment/bin"
    call(programs / "pip", "install", source, cwd=folder)
    call(programs / "python", "-c", MAIN_JOB, cwd=folder)
    assert "ONNX" in call(programs / "pullback", "inspect", "tuned.onnx", cwd=folder)


def test_wheel(tmp_path):
    install_and_use(built("*manylinux*.whl"), tmp_path)
    [library] = tmp_path.rglob("libpullback.so")
    borrowed = [
        line.split()[0]
        for line in call("ldd", library, cwd=tmp_path).splitlines()
        if str(tmp_path) not in line
    ]
    system = ("linux-vdso", "/lib", "libc.", "libm.", "libz.", "libgcc_s.", "libstdc++.")
    assert all(name.startswith(system) for name in borrowed), borrowed


def test_sdist(tmp_path):
    install_and_use(built("*.tar.gz"), tmp_path)


def test_git(tmp_path):
    install_and_use(f"git+file://{ROOT}", tmp_path)


@pytest.mark.parametrize(
    ("environment", "others"),
    [
        ("peers", ["onnx", "onnxruntime", "torch"]),
        ("tensorflow", ["tensorflow", "onnx", "onnxruntime"]),
    ],
)
def test_wheel_beside_other_frameworks(environment, others, tmp_path):
    programs = CACHE / environment / "bin"
    call(programs / "pip", "install", "--no-deps", "--target", "site", built("*.whl"), cwd=tmp_path)
    theirs = "\n".join(USES[name].format(model=str(MODEL)) for name in others)
    for script in (f"{theirs}\n{MAIN_JOB}\n{theirs}", f"{MAIN_JOB}\n{theirs}\n{MAIN_JOB}"):
        call(programs / "python", "-c", script, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))


def test_deb(tmp_path):
    package = built("*.deb")
    assert "libfmt" in call("dpkg-deb", "--field", package, "Depends", cwd=tmp_path)
    call("dpkg-deb", "--extract", package, "root", cwd=tmp_path)
    prefix = tmp_path / "root/usr"
    call(
        sys.executable,
        ROOT / "examples/surrogate.py",
        "a.onnx",
        cwd=tmp_path,
        PYTHONPATH=os.environ["PYTHONPATH"],
    )
    call(prefix / "bin/pullback", "convert", "a.onnx", "b.onnx", cwd=tmp_path)
    call(
        "cmake",
        "-S",
        ROOT / "examples/installed",
        "-B",
        "build",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        cwd=tmp_path,
    )
    call("cmake", "--build", "build", cwd=tmp_path)
    assert "gradient =" in call("build/gradient", "b.onnx", cwd=tmp_path)


def test_missing_library_names_its_package(tmp_path):
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path],
        env=CLEAN | {"PKG_CONFIG_LIBDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0
    assert "apt install libhwy-dev" in " ".join(done.stderr.split())
