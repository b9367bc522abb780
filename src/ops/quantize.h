#pragma once

#include "pullback/tensor.h"

namespace pullback::ops {

/// Floats that are whole numbers, as an integer `dtype`. Unlike `astype`, this lets a
/// straight-through gradient pass.
Tensor as_quantized(const Tensor& x, DType dtype);

}  // namespace pullback::ops
