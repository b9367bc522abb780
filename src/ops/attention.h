#pragma once

#include "pullback/tensor.h"

namespace pullback::ops {

/// softmax(queries keys * scale + mask) values, where the products are `matmul`s: so `keys` is
/// [..., depth, positions]. `mask` may be undefined, and must broadcast to the scores. With
/// `zero_nan`, weights that are NaN, as where a whole row is masked out, count as zeros.
Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values, const Tensor& mask,
              double scale, bool zero_nan = false);

}  // namespace pullback::ops
