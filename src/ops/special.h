#pragma once

#include "pullback/tensor.h"

namespace pullback::ops {

/// The `x` for which `igamma(a, x)` is `share`, but no less than the least normal float64.
Tensor gamma_quantile(const Tensor& a, const Tensor& share);

}  // namespace pullback::ops
