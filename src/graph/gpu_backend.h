#pragma once

#include <string_view>

#include "graph/backend.h"

namespace pullback::ir {

/// The backend of a GPU, for a name such as "cuda", "cuda:1" or "opencl"; null for any other name.
/// With `rounds`, its products may round their operands. Fails if the GPU or a library is missing.
const Backend* gpu_backend(std::string_view device, bool rounds);

// For arrays that other libraries in the process share. `gpu` is the device of such a backend.

struct GpuAddress {
  std::string_view api;  ///< "cuda" or "opencl".
  int index;
};

GpuAddress address_of(const Device& gpu);

/// Makes later work wait for all that is now in CUDA's default stream.
void follow_default_stream(Device& gpu);

/// Says that work in any stream may still use memory that is about to be released.
void expect_foreign_work(Device& gpu) noexcept;

}  // namespace pullback::ir
