"""NVRTC compiles the kernels that the other tests of this folder have run on OpenCL."""

import ctypes
import os
import re
from itertools import islice
from pathlib import Path

import pytest
from devices import CACHE, STARTED, nvidia_folder
from paths import ROOT

KERNELS = ROOT / "src" / "backends" / "gpu" / "kernels"


@pytest.fixture(scope="module")
def sources():
    """By the kernel's name. A cached file starts with its source, and is touched when used."""
    found = {}
    for path in sorted((CACHE / "kernels").glob("*-*")):
        if path.stat().st_mtime >= STARTED:
            source = path.read_bytes().partition(b"\0")[0].decode()
            found.setdefault(path.name.rpartition("-")[0], []).append(source)
    if not found:
        pytest.skip("no kernel has run; run the whole folder")
    return found


@pytest.fixture(scope="module")
def nvrtc():
    folder = nvidia_folder() / "cu13" / "lib"
    ctypes.CDLL(next(folder.glob("libnvrtc-builtins.so.*")))
    return ctypes.CDLL(folder / "libnvrtc.so.13")


def errors_in(nvrtc, source, architecture):
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    options = (ctypes.c_char_p * 2)(b"--gpu-architecture=sm_%d" % architecture, b"--fmad=false")
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return f"status {status}: {log.value.decode()}" if status else ""


def features(source):
    """Its dtypes and options, and the functions that it calls, which vary in generated kernels."""
    head, _, kernel = source.partition("\n//")[0], *source.rpartition("\nKERNEL void ")[1:]
    settings = re.findall(r"#define (\w+?)\d*(_\w+)? (\w+)", head)
    return {*settings, *re.findall(r"(\w+)\(", kernel)}


def covering(variants):
    """Few of the variants, which between them have every feature."""
    have = {source: features(source) for source in variants}
    missing = set().union(*have.values())
    while missing:
        best = max(have, key=lambda source: len(have[source] & missing))
        missing -= have[best]
        yield best


@pytest.mark.parametrize(("architecture", "most_variants"), [(80, 2), (90, None)])
def test_kernels_compile(architecture, most_variants, sources, nvrtc):
    """An error in a dtype or an option shows on either target, so only one gets them all."""
    chosen = [(n, s) for n in sources for s in islice(covering(sources[n]), most_variants)]
    errors = {name: log for name, s in chosen if (log := errors_in(nvrtc, s, architecture))}
    assert errors == {}


@pytest.mark.parametrize("cores", [1, 2, 3])
def test_tiles_compile_for_tensor_cores(cores, sources, nvrtc):
    """OpenCL has none, so no cached variant uses them."""
    floats = [s for s in sources.get("multiply_tiles", []) if "#define a_dtype f32\n" in s]
    if not floats:
        pytest.skip("no large product has run")
    source, count = re.subn(r"(?m)^#define CORES \d$", f"#define CORES {cores}", floats[0])
    assert count == 1
    assert [errors_in(nvrtc, source, architecture) for architecture in (80, 90)] == ["", ""]


def test_no_kernel_is_left_out(sources, request):
    collected = {item.path for item in request.session.items}
    if request.config.option.keyword or set(Path(__file__).parent.glob("test_*.py")) - collected:
        pytest.skip("it needs the whole folder to run")
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("other processes may still be running their tests")
    text = "".join(path.read_text(encoding="utf-8") for path in KERNELS.glob("*.cl"))
    assert set(re.findall(r"^KERNEL void (\w+)\(", text, re.MULTILINE)) - set(sources) == set()
