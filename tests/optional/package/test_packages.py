"""What `./dev package` leaves in dist does the main job in clean environments.

tests/c_api/test_installed.py covers `cmake --install`.
"""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import nanobind
import numpy as np
import pytest

ROOT = Path(__file__).parents[3]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pullback"
MODEL = ROOT / "examples/fashion/cnn.onnx"

# With the compiler, the flags, the headers and the depth of build/dev, the cache has the kernels.
AS_BUILD_DEV = {
    "CXX": os.environ.get("CXX", "c++"),
    "SKBUILD_BUILD_DIR": "build/wheel",
    "SKBUILD_CMAKE_DEFINE": f"PULLBACK_WERROR=ON;nanobind_DIR={nanobind.cmake_dir()};"
    f"Python_NumPy_INCLUDE_DIR={np.get_include()}",
}

MAIN_JOB = f"""
import numpy as np

import pullback

assert "site" in pullback.__file__
graph = pullback.load({str(MODEL)!r})
[x], [y] = graph.inputs, graph.outputs
images = np.ones((2, 1, 28, 28), np.float32)
[slopes] = pullback.Session(graph).run({{x: images}}, pullback.grad(pullback.max(y), [x]))
assert np.any(slopes)
trainer = pullback.Trainer(graph, "cross_entropy", pullback.optim.Adam(1e-3))
losses: list[float] = [trainer.step({{x: images}}, np.array([3, 3])) for _ in range(20)]
graph.save("tuned.onnx")
[scores] = pullback.Session(pullback.load("tuned.onnx")).run({{"image": images}})
assert losses[-1] < losses[0] / 4 and np.argmax(scores[0]) == 3
"""

USES = {
    "onnx": "import onnx; onnx.checker.check_model(onnx.load({model!r}))",
    "onnxruntime": "import onnxruntime; onnxruntime.InferenceSession({model!r})",
    "torch": "import torch; assert (torch.ones(512, 512) @ torch.ones(512, 512)).min() == 512",
    "tensorflow": "import tensorflow as tf; assert tf.reduce_sum(tf.ones(3)) == 3",
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)


def call(*command, status=0, **variables):
    done = subprocess.run(
        command,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == status, done.stdout[-6000:]
    return done.stdout


def built(pattern):
    [path] = (ROOT / "dist").glob(pattern)
    return path


def install(source, **options):
    call(sys.executable, "-m", "venv", "environment")
    return call("environment/bin/pip", "install", source, **AS_BUILD_DEV, **options)


@pytest.mark.parametrize("source", ["*manylinux*.whl", "*.tar.gz", "git"])
def test_pip_gives_the_module_its_stubs_and_the_command(source):
    install(f"git+{ROOT.as_uri()}" if source == "git" else built(source))
    Path("job.py").write_text(MAIN_JOB)
    call("environment/bin/python", "job.py")
    assert "105,866" in call("environment/bin/pullback", "inspect", "tuned.onnx")
    call("environment/bin/pullback", "inspect", "missing.onnx", status=1)
    Path("wrong.py").write_text("import pullback\n\npullback.load('m').inputs.name\n")
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable=environment/bin/python"]
    [error, _summary] = call(*mypy, "job.py", "wrong.py", status=1).splitlines()
    assert '"list[Tensor]" has no attribute "name"' in error


def test_a_missing_library_is_named_by_its_package(tmp_path):
    output = install(built("*.tar.gz"), status=1, PKG_CONFIG_LIBDIR=str(tmp_path))
    assert "apt install libhwy-dev" in " ".join(output.split())


def test_the_sdist_holds_only_what_a_build_needs():
    with tarfile.open(built("*.tar.gz")) as archive:
        entries = {Path(name).parts[1] for name in archive.getnames()}
    files = {"CMakeLists.txt", "CMakePresets.json", "LICENSE", "PKG-INFO", "README.md"}
    assert entries == files | {"pyproject.toml", "cli", "cmake", "include", "python", "src"}


def unpack_wheel():
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", built("*.whl"))
    return Path("site").resolve()


def test_the_wheel_carries_its_libraries():
    site = unpack_wheel()
    system = ("linux-vdso", "/lib", "libc.", "libm.", "libz.", "libgcc_s.", "libstdc++.")
    for program in (*site.glob("pullback/*.so"), site / "pullback/bin/pullback"):
        lines = call("ldd", program).splitlines()
        assert all(str(site) in line or line.split()[0].startswith(system) for line in lines), lines
    assert any(site.glob("*.dist-info/licenses/libhwy*"))
    with_mpirun = {"OMPI_COMM_WORLD_SIZE": "2", "PMIX_RANK": "0", "status": 1}
    train = ["train", MODEL, "--data", "none.npz", "-o", "tuned.onnx"]
    assert "this build has no MPI" in call(site / "pullback/bin/pullback", *train, **with_mpirun)


@pytest.mark.parametrize(
    ("environment", "others"),
    [
        ("peers", ["onnx", "onnxruntime", "torch"]),
        ("tensorflow", ["tensorflow", "onnx", "onnxruntime"]),
    ],
)
def test_the_wheel_beside_other_frameworks(environment, others):
    site = unpack_wheel()
    theirs = "\n".join(USES[name].format(model=str(MODEL)) for name in others)
    for script in (f"{theirs}\n{MAIN_JOB}\n{theirs}", f"{MAIN_JOB}\n{theirs}\n{MAIN_JOB}"):
        call(CACHE / environment / "bin/python", "-c", script, PYTHONPATH=str(site))


def test_cmake_finds_the_library_of_the_deb(tmp_path):
    assert "libfmt" in call("dpkg-deb", "--field", built("*.deb"), "Depends")
    call("dpkg-deb", "--extract", built("*.deb"), "root")
    project = ROOT / "examples/cpp"
    call("cmake", "-GNinja", "-S", project, "-B", "b", f"-DCMAKE_PREFIX_PATH={tmp_path}/root/usr")
    call("cmake", "--build", "b")
    labels = np.arange(40) % 2
    np.savez("data.npz", x=np.ones((40, 784), np.float32) * labels[:, None], y=labels)
    assert call("b/fine_tune", MODEL, "data.npz", "tuned.onnx").startswith("accuracy 1.000")
    assert "100.00%" in call("root/usr/bin/pullback", "eval", "tuned.onnx", "--data", "data.npz")
