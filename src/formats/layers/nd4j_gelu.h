#pragma once

#include <cmath>
#include <numbers>

#include "pullback/ops/elementwise.h"

// ND4J's two GELUs, which SameDiff and DL4J share. Neither is the exact function.
namespace pullback::layers {

inline Tensor sigmoid_gelu(const Tensor& x) { return x * sigmoid(1.702 * x); }

/// Unlike `gelu_tanh`, it cubes the coefficient too.
inline Tensor precise_gelu(const Tensor& x) {
  const Tensor small = 0.044715 * x;
  return 0.5 * x * (1 + tanh(std::sqrt(2 / std::numbers::pi) * (x + square(small) * small)));
}

}  // namespace pullback::layers
