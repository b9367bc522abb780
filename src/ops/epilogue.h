// Products that finish their results as they store them. A backend's lowering makes these ops.
#pragma once

#include <limits>

#include "graph/op.h"

namespace pullback::ops {

/// What a product does to its result before storing it: clip(result + bias + addend, low, high).
struct EpilogueOperands {
  Tensor bias;    ///< One for each column or channel; may be undefined.
  Tensor addend;  ///< Of the result's rank, and usually of its shape; may be undefined.
  /// Shaped like the result; may be undefined. With it, the result is not clipped but is zero where
  /// gate <= low or gate >= high, as the cotangent of a clamp that gave `gate` is.
  Tensor gate;
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  /// For a packed filter, in place of a clamp: those of a `leaky_relu`, one for each channel.
  Tensor slopes;
  const ir::Op* activation = nullptr;  ///< An elementwise op that is applied last.
};

/// The op "<name>_layer": `op` with an epilogue, whose operands follow the op's own. The op is
/// `matmul`, `conv` or `conv_transpose`.
Tensor layer(const ir::Op& op, Tensors inputs, const ir::Attributes& attributes,
             const EpilogueOperands& epilogue);

}  // namespace pullback::ops
