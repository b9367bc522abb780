// What the files of the OpenCL driver share.
#pragma once

#include <map>

#include "backends/gpu/driver.h"
#include "backends/gpu/opencl/api.h"

namespace pullback::gpu {

/// One device, with its queue and its buffers.
///
/// OpenCL has handles where the rest of Pullback does arithmetic on addresses. So each buffer gets
/// a range of made-up ones, which no processor can read.
struct OpenClContext {
  struct Place {
    cl_mem buffer = nullptr;
    size_t offset = 0;  ///< In bytes.
  };

  /// The buffer that holds `address`; none for a null one.
  [[nodiscard]] Place place_of(Word address) const {
    if (address == 0) return {};
    const auto& [start, buffer] = *std::prev(buffers.upper_bound(address));
    return {buffer, address - start};
  }

  cl_device_id device = nullptr;
  cl_context context = nullptr;
  cl_command_queue queue = nullptr;
  std::map<Word, cl_mem> buffers;  ///< By their first address.
};

}  // namespace pullback::gpu
