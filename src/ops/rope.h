#pragma once

#include "pullback/tensor.h"

namespace pullback::ops {

/// Rotary position embedding: x * cosines + turned(x) * sines, where `turned` makes (-b, a) of each
/// pair (a, b) along the last axis. A pair is two neighbours if `interleaved`, and otherwise has
/// one element in each half. The tables have an entry for each element, and broadcast.
Tensor rope(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved);

}  // namespace pullback::ops
