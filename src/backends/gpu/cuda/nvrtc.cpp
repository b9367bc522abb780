#include <filesystem>
#include <memory>

#include "backends/gpu/cuda/context.h"
#include "tensor/fail.h"

#define PULLBACK_TRY_NVRTC(function, ...) PULLBACK_IMPORT(nvrtc(), function)(__VA_ARGS__)
#define PULLBACK_NVRTC(function, ...) check(PULLBACK_TRY_NVRTC(function, __VA_ARGS__), #function)

namespace pullback::gpu {
namespace {

constexpr const char* kNoContraction = "--fmad=false";

const platform::SharedLibrary& nvrtc() {
  return platform::once([] {
    const platform::SharedLibrary library = nvidia_library("nvrtc", "cuda_nvrtc");
    // NVRTC asks for this part of itself by name alone, which does not find the one in its wheel.
    int major = 0;
    int minor = 0;
    library.find<decltype(nvrtcVersion)>("nvrtcVersion")(&major, &minor);
    const std::string builtins =
        std::filesystem::path(library.name())
            .replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    platform::SharedLibrary::open({&builtins, 1});
    return library;
  });
}

void check(nvrtcResult status, const char* function) {
  if (status != NVRTC_SUCCESS)
    fail("NVRTC failed in {}: {}", function, PULLBACK_TRY_NVRTC(nvrtcGetErrorString, status));
}

void destroy(nvrtcProgram program) { PULLBACK_TRY_NVRTC(nvrtcDestroyProgram, &program); }

}  // namespace

std::string compile_cuda(const std::string& source, int architecture) {
  nvrtcProgram program = nullptr;
  PULLBACK_NVRTC(nvrtcCreateProgram, &program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, decltype(&destroy)> owner(program,
                                                                                       destroy);
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  const std::array options{target.c_str(), kNoContraction};
  const bool compiled =
      PULLBACK_TRY_NVRTC(nvrtcCompileProgram, program, 2, options.data()) == NVRTC_SUCCESS;
  size_t size = 0;
  if (!compiled) {
    PULLBACK_NVRTC(nvrtcGetProgramLogSize, program, &size);
    std::string log(size, '\0');
    PULLBACK_NVRTC(nvrtcGetProgramLog, program, log.data());
    fail("NVRTC cannot compile a kernel for sm_{}: {}", architecture, log.c_str());
  }
  PULLBACK_NVRTC(nvrtcGetCUBINSize, program, &size);
  std::string binary(size, '\0');
  PULLBACK_NVRTC(nvrtcGetCUBIN, program, binary.data());
  return binary;
}

std::string describe_nvrtc(int architecture) {
  int major = 0;
  int minor = 0;
  PULLBACK_NVRTC(nvrtcVersion, &major, &minor);
  if (major >= 13 && architecture < kOldestForCuda13) {
    fail(
        "this GPU (sm_{}) is too old for the libraries of CUDA {}; install those of CUDA 12 with: "
        "pip install 'pullback[cuda12]'",
        architecture, major);
  }
  return fmt::format("NVRTC {}.{} sm_{} {}", major, minor, architecture, kNoContraction);
}

}  // namespace pullback::gpu
