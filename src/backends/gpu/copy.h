// Writing through a view on a GPU. A source broadcasts, and must not overlap the destination.
#pragma once

#include "backends/gpu/gpu.h"

namespace pullback::gpu {

/// Converts too, between any dtypes.
void copy_on(Gpu& gpu, const Array& source, const Array& destination);

void add_on(Gpu& gpu, const Array& source, const Array& destination);

/// Sets each element to the low bytes of `bits`.
void fill_on(Gpu& gpu, const Array& destination, std::uint64_t bits = 0);

}  // namespace pullback::gpu
