#pragma once

#include <string_view>

#include "graph/backend.h"

namespace pullback::ir {

/// The backend of a GPU, for a name such as "cuda", "cuda:1" or "opencl"; null for any other name.
/// With `rounds`, its products may round their operands. Fails if the GPU or a library is missing.
const Backend* gpu_backend(std::string_view device, bool rounds);

}  // namespace pullback::ir
