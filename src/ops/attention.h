#pragma once

#include "pullback/tensor.h"

namespace pullback::ops {

/// softmax(queries keys * scale + mask) values, where the products are `matmul`s: so `keys` is
/// [..., depth, positions]. `mask` may be undefined, and must broadcast to the scores.
Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values, const Tensor& mask,
              double scale);

}  // namespace pullback::ops
