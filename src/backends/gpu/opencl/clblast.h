#pragma once

#include "backends/gpu/libraries.h"
#include "backends/gpu/opencl/context.h"

namespace pullback::gpu {

/// Null unless CLBlast is installed, and this is one plain product in float32 or float64.
std::unique_ptr<Routine> clblast_product(const OpenClContext& on, const LibraryProduct& wanted);

}  // namespace pullback::gpu
