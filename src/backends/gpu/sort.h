#pragma once

#include "graph/kernel.h"

namespace pullback::gpu {

/// Sorts each row of a row-major matrix of u64, stably. Writes to `places`,
/// a row-major matrix of i64, where the first keys of each row stood. Returns those keys.
Array sort_keys(ir::Call& call, const Array& keys, const Array& places);

}  // namespace pullback::gpu
