#pragma once

#include "pullback/tensor.h"

namespace pullback {

struct GradOptions {
  /// Weights for the elements of `of`, broadcast to its shape. Ones by default.
  Tensor cotangent = {};
  /// Takes the rounding in each quantiser to integers for the identity, and the integers that
  /// follow for real numbers. Without this, a quantiser on any path is an error.
  bool straight_through = false;
};

/// The derivative of `sum(of * cotangent)` by each of `wrt`, which may be any floating-point
/// values of the graph. The results are graph values, and can be differentiated again. Where `of`
/// does not depend on a value, its gradient is zeros.
Tensors grad(const Tensor& of, const Tensors& wrt, const GradOptions& options = {});

/// `x`, through which no gradient flows.
Tensor stop_gradient(const Tensor& x);

}  // namespace pullback
