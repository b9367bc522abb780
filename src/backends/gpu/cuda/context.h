// What the files of the CUDA driver share: NVIDIA's libraries, and one GPU's context and stream.
#pragma once

#include <string>

#include "backends/gpu/cuda/driver_api.h"
#include "platform/shared_library.h"

/// Calls a function of CUDA's driver, and returns its status.
#define PULLBACK_TRY_CUDA(function, ...) \
  PULLBACK_IMPORT(::pullback::gpu::cuda_library(), function)(__VA_ARGS__)
/// The same, but it fails unless the call succeeds.
#define PULLBACK_CUDA(function, ...) \
  ::pullback::gpu::check_cuda(PULLBACK_TRY_CUDA(function, __VA_ARGS__), #function)

namespace pullback::gpu {

const platform::SharedLibrary& cuda_library();
void check_cuda(CUresult status, const char* function);

/// The GPU's compute capability, as 90 for sm_90.
int architecture_of(CUdevice device);
/// Its driver still runs older GPUs, but its libraries do not.
inline constexpr int kOldestForCuda13 = 75;

/// One of NVIDIA's libraries, such as "nvrtc", from its wheel beside Pullback's or else from the
/// system. `wheel` is its folder in the wheels of CUDA 12. It fails with what to install.
platform::SharedLibrary nvidia_library(std::string_view name, std::string_view wheel);

/// A GPU's primary context, which other libraries in the process share, and our stream in it.
struct CudaContext {
  /// Makes the context the thread's own for a while.
  class Current {
   public:
    explicit Current(const CudaContext& on) { PULLBACK_CUDA(cuCtxPushCurrent_v2, on.context); }
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current() {
      CUcontext popped = nullptr;
      PULLBACK_TRY_CUDA(cuCtxPopCurrent_v2, &popped);
    }
  };

  CUcontext context = nullptr;
  CUstream stream = nullptr;
  int architecture = 0;  ///< 90 stands for sm_90.
};

/// Compiles a kernel with NVRTC.
std::string compile_cuda(const std::string& source, int architecture);
/// NVRTC's version and options. Fails if the GPU is too old for it.
std::string describe_nvrtc(int architecture);

}  // namespace pullback::gpu
