"""The library as `cmake --install` leaves it, and the programs in other languages that use it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from paths import ROOT
from tiny import mlp

import pullback

EXAMPLES = ROOT / "examples"
BUILD = Path(pullback.__file__).parents[2]
JNA = Path("/usr/share/java/jna.jar")
SAMEDIFF = ROOT.parent / "shared/samples/samediff/mlp_moon.fb"

pytestmark = pytest.mark.skipif(
    not (BUILD / "install" / "bin").exists(), reason="the module is not that of a whole build"
)


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", BUILD, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libpullback.so")).parent


@pytest.fixture(scope="module")
def build(prefix, libraries):
    """Compiles one file with the flags that pkg-config gives."""
    environment = os.environ | {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    flags = call("pkg-config", "--cflags", "--libs", "pullback", env=environment).split()

    def compiled(compiler, source, *options):
        program = prefix / source.stem
        link = [*flags, "-lm", f"-Wl,-rpath,{libraries}"]
        call(compiler, "-Wall", "-Werror", *options, source, "-o", program, *link, cwd=prefix)
        return program

    return compiled


@pytest.fixture(scope="module")
def surrogate(prefix):
    call(sys.executable, EXAMPLES / "surrogate.py", prefix / "surrogate.onnx")
    return prefix / "surrogate.onnx"


def by_hand(path, x):
    """The surrogate's value and Jacobian."""
    graph = pullback.load(path)
    w1, b1, w2 = (graph[name].numpy().astype(np.float64) for name in ("w1", "b1", "w2"))
    hidden = np.tanh(x @ w1 + b1)
    return x + hidden @ w2, np.eye(3) + (w1 * (1 - hidden**2) @ w2).T


def numbers_after(sign, text):
    return [
        [float(word) for word in line.split(sign)[1].split()]
        for line in text.splitlines()
        if sign in line
    ]


def test_only_public_symbols_are_exported(libraries):
    symbols = call("nm", "--dynamic", "--defined-only", "--demangle", libraries / "libpullback.so")
    names = [line.split(maxsplit=2)[2] for line in symbols.splitlines()]
    assert all(
        re.match(r"(typeinfo (name )?for |vtable for )?pullback(::|_)", name) for name in names
    )
    inner = (
        r"^[^(]*pullback::(ir|ops|cpu|onnx|passes|runtime|detail|data)::|pullback::(Array|Dims)\b"
    )
    assert not [name for name in names if re.search(inner, name)]
    header = (ROOT / "include/pullback/pullback_c.h").read_text()
    assert set(re.findall(r" (pullback_\w+)\(", header)) <= set(names)
    # Each free function that the other headers declare.
    declared = set()
    for path in (ROOT / "include").rglob("*.h"):
        declared |= set(re.findall(r"^(?:Tensors?|Graph|void) (\w+)\(", path.read_text(), re.M))
    assert declared <= {re.split(r"[(\[]", name)[0].rpartition("::")[2] for name in names}


def test_installed_command_stands_alone(prefix, surrogate):
    command = prefix / "bin/pullback"
    assert "libpullback" not in call("ldd", command)
    assert "w1" in call(command, "inspect", surrogate, "--json")


def test_cmake_project(prefix, surrogate, tmp_path):
    project = EXAMPLES / "installed"
    call("cmake", "-GNinja", "-S", project, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", tmp_path)
    y, gradient = numbers_after("=", call(tmp_path / "gradient", surrogate))
    expected, jacobian = by_hand(surrogate, np.array([0.5, -0.25, 1]))
    np.testing.assert_allclose([y, gradient], [expected, jacobian.sum(0)], rtol=1e-12)
    failed = subprocess.run([tmp_path / "gradient", "missing.onnx"], capture_output=True, text=True)
    assert (failed.returncode, "missing.onnx" in failed.stderr) == (1, True)


def test_newton_in_c(build, surrogate):
    output = call(build("cc", EXAMPLES / "c/newton.c", "-std=c99", "-pedantic"), surrogate)
    [x] = numbers_after("=", output)
    assert np.linalg.norm(by_hand(surrogate, np.array(x))[0] - [0.5, -0.25, 1]) < 1e-12
    assert output.count("step") <= 8


def test_training_in_c(build, surrogate, tmp_path):
    call(build("cc", EXAMPLES / "c/train.c"), surrogate, tmp_path / "tuned.onnx")
    x = np.random.default_rng(0).uniform(-1, 1, (100, 3)).astype(np.float32)
    truth = np.sin(x) + 0.5 * np.roll(x, -1, 1)
    before, after = (
        np.mean((pullback.Session(pullback.load(path)).run({"x": x})[0] - truth) ** 2)
        for path in (surrogate, tmp_path / "tuned.onnx")
    )
    assert after < 1e-3 < 0.05 < before


def test_jacobian_does_not_allocate(build, surrogate):
    counts = json.loads(call(build("cc", ROOT / "bench/jacobian.c"), surrogate, "2"))
    assert counts["allocations"] == 0 < counts["planning_allocations"]


@pytest.mark.skipif(not shutil.which("gfortran"), reason="gfortran is missing")
def test_fortran(build, surrogate):
    output = call(build("gfortran", EXAMPLES / "fortran/surrogate.f90"), surrogate)
    y, jacobian = by_hand(surrogate, np.array([0.5, -0.25, 1]))
    np.testing.assert_allclose(numbers_after("=", output), [y, *jacobian], rtol=1e-12)


@pytest.mark.skipif(not (shutil.which("javac") and JNA.exists()), reason="a JDK or JNA is missing")
def test_java(libraries, tmp_path):
    model, tuned = SAMEDIFF, tmp_path / "tuned"
    if not SAMEDIFF.exists():
        model = tmp_path / "model.onnx"
        mlp(model, (2, 16, 2))
    java = ["java", "-cp", JNA, f"-Djna.library.path={libraries}", EXAMPLES / "java/Moons.java"]
    [before], [after] = numbers_after(":", call(*java, model, tuned))
    assert before < 0.95 < after
    first, last = (pullback.load(path).parameters[0].numpy() for path in (model, tuned))
    assert not np.array_equal(first, last)
