"""The C++ tests under QEMU: on an x86 without AVX2, and cross-compiled for AArch64."""

import os
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pullback"
FILTER = "--gtest_filter=-Fork.*"  # QEMU's own threads do not survive a fork.


def run(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-4000:]
    return done.stdout


def arm_libraries():
    """Debian's packages, unpacked into a folder. The system's own are left as they are."""
    root, state = CACHE / "aarch64", CACHE / "aarch64-packages"
    listed = re.search(r"BUILD_PACKAGES=\((.*?)\)", (ROOT / "dev").read_text(), re.DOTALL)[1]
    packages = [name for name in listed.split() if name.endswith("-dev")]
    stamp = root / "installed.txt"
    if stamp.exists() and stamp.read_text().split() == packages:
        return root
    shutil.rmtree(root, ignore_errors=True)
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Dir::Cache::archives": state / "archives",
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "update")
    run(
        *apt, "install", "--download-only", "--no-install-recommends", "libstdc++-12-dev", *packages
    )
    for package in state.glob("archives/*.deb"):
        run("dpkg-deb", "--extract", package, root)
    for link in root.rglob("*"):
        if link.is_symlink() and (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(root / target.relative_to("/"))
    stamp.write_text("\n".join(packages))
    return root


def test_x86_without_avx2():
    tests = ROOT / "build/dev/bin/pullback_tests"
    assert "AVX2" not in run("qemu-x86_64", "-cpu", "Nehalem", tests, FILTER)


def test_neon_microkernels(tmp_path):
    """The microkernels alone, which compile in a minute, with and without the dot products."""
    root, program = arm_libraries(), tmp_path / "microkernels"
    header = f"-DHEADER={tmp_path}/graph/all_ops.h"
    run("cmake", f"-DSOURCES={ROOT}/src", header, "-P", "cmake/list_ops.cmake")
    run(
        *("aarch64-linux-gnu-g++", f"--sysroot={root}", "-std=c++20", "-O2", "-fopenmp-simd"),
        *("-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"),
        *(f"-I{folder}" for folder in ("include", "src", "tests", tmp_path)),
        *("src/backends/cpu/dense/microkernel.cpp", "src/backends/cpu/dense/mixed_kernels.cpp"),
        *("src/platform/processor.cpp", "tests/backends/cpu/microkernels_test.cpp"),
        *ROOT.glob("tests/backends/cpu/models/*.cpp"),
        *("-lgtest_main", "-lgtest", "-lhwy", "-o", program),
    )
    assert "neon_dot" in run("qemu-aarch64", "-L", root, "-cpu", "neoverse-n1", program)
    assert "neon_dot" not in run("qemu-aarch64", "-L", root, "-cpu", "cortex-a72", program)


def test_aarch64():
    root, build = arm_libraries(), "build/aarch64"
    cross = ["--toolchain", ROOT / "cmake/aarch64.cmake", f"-DCMAKE_SYSROOT={root}"]
    run("cmake", "--preset", "dev", "-B", build, *cross)
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count()))
    run("cmake", "--build", build, "--parallel", jobs, "--target", "pullback_tests")
    assert "NEON" in run("qemu-aarch64", "-L", root, f"{build}/bin/pullback_tests", FILTER)
