"""The host's side of CUDA, on a stand-in for NVIDIA's driver that copies, and counts launches."""

import os
import subprocess
import sys

import pytest
from devices import nvidia_folder

# No kernel runs, so a short download gives zeros: a finite loss and norm, and no fault.
DRIVER = """
#include <stdlib.h>
#include <string.h>
#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuInit) SUCCEEDS(cuDeviceGetName) SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2) SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuEventCreate) SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventRecord)
SUCCEEDS(cuStreamCreate) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamWaitEvent) SUCCEEDS(cuModuleLoadData) SUCCEEDS(cuModuleGetFunction)
SUCCEEDS(cuStreamBeginCapture_v2) SUCCEEDS(cuStreamEndCapture) SUCCEEDS(cuGraphLaunch)
SUCCEEDS(cuGraphInstantiateWithFlags) SUCCEEDS(cuGraphDestroy) SUCCEEDS(cuGraphExecDestroy)
int launches;
int cuLaunchKernel() { return ++launches, 0; }
int cuGetExportTable() { return 801; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGetCount(int* count) { return *count = 2, 0; }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDeviceGetAttribute(int* value, int which) {
  return *value = which == 75 ? atoi(getenv("MAJOR")) : which == 76 ? 0 : 100, 0;
}
int cuMemAlloc_v2(void** block, size_t size) { return posix_memalign(block, 256, size); }
int cuMemHostAlloc(void** block, size_t size) { return cuMemAlloc_v2(block, size); }
int cuMemFree_v2(void* block) { return free(block), 0; }
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t size) {
  return size <= 24 ? memset(to, 0, size) : memcpy(to, from, size), 0;
}
"""
START = """
import ctypes, sys, types, numpy as np, pullback
graph = pullback.Graph()
x = graph.placeholder("x", "float32", [8, 16])
X = np.arange(128, dtype="f").reshape(8, 16)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    variables = os.environ | {
        "LD_LIBRARY_PATH": f"{folder}:{nvidia_folder() / 'cu13' / 'lib'}",
        "XDG_CACHE_HOME": str(folder),
        "CUDA_CACHE_DISABLE": "1",  # NVRTC would ask the driver for its cache.
    }

    def run(script, major=9):
        command, env = [sys.executable, "-c", START + script], variables | {"MAJOR": str(major)}
        done = subprocess.run(command, capture_output=True, text=True, timeout=100, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_a_training_step_is_soon_replayed(python):
    script = """
for _ in range(3):
    x = pullback.relu(x @ graph.variable(np.eye(16, dtype="f")) + graph.variable(X[0]))
graph.set_outputs([x])
trainer = pullback.Trainer(graph, "cross_entropy", pullback.optim.Adam(), device="cuda")
launches = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "launches")
for _ in range(12):
    launches.value = 0
    trainer.step({"x": X}, np.zeros(8, int))
    print(launches.value)
"""
    # The update is never replayed, since its coefficients are new in each step.
    assert python(script).split()[5:] == ["1"] * 7


def test_an_old_gpu_gets_cuda_12_or_asks_for_it(python):
    script = """
try:
    pullback.Session(graph, device="cuda")
except pullback.Error as error:
    assert "pip install 'pullback[cuda12]'" in str(error)
else:
    assert "libnvrtc.so.12" in open("/proc/self/maps").read()
"""
    python(script, major=7)


def test_pytorch_exports_from_another_gpu_than_its_current_one(python):
    script = """
import contextlib
current = [0]
@contextlib.contextmanager
def device(index):
    current.append(index)
    yield
    current.pop()
[there] = pullback.Session(graph, device="cuda:1").run({x: X}, [x], on_device=True)
class Tensor:
    __dlpack_device__ = there.__dlpack_device__
    def __dlpack__(self, stream):
        assert current[-1] == 1
        return there.__dlpack__(stream=stream)
sys.modules["torch"] = types.SimpleNamespace(Tensor=Tensor, cuda=sys.modules["__main__"])
print(np.array_equal(pullback.Session(graph).run({x: Tensor()}, [x])[0], X), current)
"""
    assert python(script) == "True [0]\n"
