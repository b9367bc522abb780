#pragma once

#include "backends/cpu/lowering/match_quantized.h"
#include "graph/rewrite.h"

namespace pullback::passes {

/// A convolution, a matrix product or a sum pool of dequantised bytes, with frozen weights.
class Int8Layer {
 public:
  static std::optional<Int8Layer> of(Match product);
  /// The layer that alone feeds a quantiser, with the biases and scales between the two.
  static std::optional<Int8Layer> before(Match bytes, const Quantizer& quantizer, const Uses& uses);
  /// The same for a quantiser in fixed point, with a bias of integers.
  static std::optional<Int8Layer> before(const IntegerQuantizer& quantizer, const Uses& uses);

  /// The bytes that it reads.
  [[nodiscard]] Match input() const { return input_.bytes; }

  /// The quantiser's levels if it has one, and otherwise the product. `x` is the input as u8.
  [[nodiscard]] Tensor build(ir::Rewriter& copies, const Tensor& x) const;

 private:
  Int8Layer(Match product, const Dequantizer& input) : product_(product), input_(input) {}

  bool match_weight();
  [[nodiscard]] bool fits_kernel() const;
  [[nodiscard]] bool is_matmul() const;
  [[nodiscard]] size_t channel_axis() const;
  [[nodiscard]] Tensor per_channel(const Tensor& operand) const;
  [[nodiscard]] Tensor packed_filter(ir::Rewriter& copies) const;

  Match product_;
  Dequantizer input_;
  Dequantizer weight_;       ///< Empty for a pool, whose weights are ones.
  bool transposes_ = false;  ///< Whether the weight's bytes have the outputs last.
  // The layer as a convolution.
  Dims filter_;
  ir::Attributes attributes_;
  /// Each adds, multiplies or divides by its second operand.
  std::vector<Match> steps_;
  std::optional<Quantizer> quantizer_;
  std::optional<IntegerQuantizer> integer_quantizer_;
};

}  // namespace pullback::passes
