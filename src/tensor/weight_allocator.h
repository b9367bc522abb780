#pragma once

#include "tensor/buffer.h"

namespace pullback {

/// The allocator for `size` bytes that will be kept long and read often, as weights are. Large
/// blocks lie side by side on huge pages, which spares a run most of its TLB misses.
Allocator& weight_allocator(std::size_t size);

}  // namespace pullback
