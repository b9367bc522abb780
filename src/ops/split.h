#pragma once

#include "pullback/ops/elementwise.h"
#include "pullback/ops/shape.h"

namespace pullback::ops {

/// `count` equal pieces along `axis`. Unlike `array_split`, it fails if they cannot be equal.
inline Tensors split_evenly(const Tensor& x, std::int64_t count, std::int64_t axis = -1) {
  return split(x, broadcast_to(floor_divide(size_of(x, axis), count), count), axis);
}

}  // namespace pullback::ops
