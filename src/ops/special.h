#pragma once

#include "pullback/tensor.h"

namespace pullback::ops {

/// The derivatives of `igamma(a, x)` by `a` and by `x`.
Tensor igamma_slope(const Tensor& a, const Tensor& x);
Tensor gamma_density(const Tensor& a, const Tensor& x);

}  // namespace pullback::ops
