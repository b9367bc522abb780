#include "backends/gpu/cuda/context.h"

#include <vector>

#include "platform/child_process.h"
#include "tensor/fail.h"

namespace pullback::gpu {

const platform::SharedLibrary& cuda_library() {
  return platform::once([] {
    const auto library = platform::SharedLibrary::open(std::array<std::string, 1>{"libcuda.so.1"});
    if (!library) {
      fail(
          "the device \"cuda\" needs an NVIDIA GPU and its driver, but libcuda.so.1 was not found; "
          "install the driver (nvidia-driver on Debian), or in a container pass --gpus all");
    }
    return *library;
  });
}

void check_cuda(CUresult status, const char* function) {
  if (status == CUDA_SUCCESS) return;
  const char* cause = nullptr;
  PULLBACK_TRY_CUDA(cuGetErrorString, status, &cause);
  const std::string message =
      fmt::format("CUDA failed in {}: {}", function, cause != nullptr ? cause : "unknown error");
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  throw Error(message);
}

int architecture_of(CUdevice device) {
  int major = 0;
  int minor = 0;
  PULLBACK_CUDA(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  PULLBACK_CUDA(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return 10 * major + minor;
}

namespace {

/// The versions of CUDA whose libraries the driver can run, the best for its GPUs first.
std::vector<int> cuda_versions() {
  int version = 0;
  PULLBACK_CUDA(cuDriverGetVersion, &version);
  if (version < 12000) {
    fail(
        "NVIDIA's driver is for CUDA {}.{}, but the device \"cuda\" needs 12 or later; install "
        "driver 525 or a newer one",
        version / 1000, version % 1000 / 10);
  }
  if (version < 13000) return {12};
  int count = 0;
  PULLBACK_CUDA(cuDeviceGetCount, &count);
  for (int index = 0; index < count; ++index) {
    CUdevice device = 0;
    PULLBACK_CUDA(cuDeviceGet, &device, index);
    if (architecture_of(device) < kOldestForCuda13) return {12, 13};
  }
  return {13, 12};
}

}  // namespace

platform::SharedLibrary nvidia_library(std::string_view name, std::string_view wheel) {
  const std::string wheels = platform::library_folder() / ".." / "nvidia";
  std::vector<std::string> places;
  for (const int cuda : cuda_versions()) {
    const std::string file = fmt::format("lib{}.so.{}", name, cuda);
    places.insert(places.end(), {fmt::format("{}/cu{}/lib/{}", wheels, cuda, file),
                                 fmt::format("{}/{}/lib/{}", wheels, wheel, file), file,
                                 "/usr/local/cuda/lib64/" + file});
  }
  if (const auto library = platform::SharedLibrary::open(places)) return *library;
  fail(
      "the device \"cuda\" needs lib{0}.so.{1}, which was not found; install it with: pip install "
      "'pullback[cuda{1}]', or add the folder of CUDA's libraries to LD_LIBRARY_PATH",
      name, cuda_versions().front());
}

}  // namespace pullback::gpu
