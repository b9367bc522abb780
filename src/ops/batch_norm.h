#pragma once

#include "pullback/tensor.h"

namespace pullback::ops {

/// The share of a running statistic that an update keeps, where a file does not say. It is the
/// default of ONNX and of PyTorch.
inline constexpr double kUsualMomentum = 0.9;

/// `batch_norm` of five operands, with the momentum that training gives its running statistics.
/// Exporters write 0 or 1 where they know none, so those stand for the usual one.
Tensor batch_norm_with_momentum(const Tensors& operands, double epsilon, double momentum);

}  // namespace pullback::ops
