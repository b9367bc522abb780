// The memory of a decoder's keys and values, which grow in place from run to run.
//
// A cache that grows is a read-only view of the start of a longer block. Each part of the block is
// written once, by the first run that appends to all that came before it. So no view ever changes.
#pragma once

#include <optional>

#include "tensor/array.h"

namespace pullback {

/// The allocator for a result that is a feed with something appended, which may be a cache. It is
/// known to be one when it is fed back.
Allocator& cache_heap();

/// An array of `shape` that starts with the elements of `past` along `axis`, and whose others the
/// caller must write. It shares the memory of `past` if it can. There is none unless `past` came
/// from `cache_heap`.
std::optional<Array> extend_cache(const Array& past, size_t axis, const Dims& shape);

/// Whether a run may return the array as it is, since it is the only view of its memory or that
/// memory never changes.
bool is_returnable_cache(const Array& array);

}  // namespace pullback
