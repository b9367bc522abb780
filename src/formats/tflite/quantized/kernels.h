#pragma once

#include <functional>

#include "formats/tflite/ops/layers.h"
#include "formats/tflite/quantized/grids.h"
#include "ops/fixed_point.h"

// The integer arithmetic of LiteRT's reference kernels, as functions of tensors.
namespace pullback::tflite {

using ops::FixedPoint;

struct KernelOperands {
  /// Without values if the operator leaves it out.
  [[nodiscard]] QuantizedTensor optional(size_t i) const {
    return i < inputs.size() ? inputs[i] : QuantizedTensor{};
  }

  std::vector<QuantizedTensor> inputs;
  QuantizedTensor output;  ///< Only the scale and the zero point.
};

/// Gives an operator's outputs, and then the next values of its states. It runs when a plan is
/// made, so it holds the options and no node.
using LevelKernel = std::function<Tensors(const KernelOperands&)>;

// Each family gives an empty kernel for other operators, and for types that it does not cover.
// Those operators are computed in floats, and then rounded.

LevelKernel layer_kernel(const LiteNode& node);
LevelKernel elementwise_kernel(const LiteNode& node);
LevelKernel interpolating_kernel(const LiteNode& node);
LevelKernel recurrent_kernel(const LiteNode& node);

/// Whether an input is there, with levels of at most 16 bits and a single scale.
bool is_activation(const LiteNode& node, size_t input);

inline Tensor doubles(const Tensor& x) { return astype(x, DType::kFloat64); }

/// The real numbers between which an activation keeps its input.
struct Clamp {
  /// Nothing for an activation that is no clamp.
  static std::optional<Clamp> of(FusedActivation activation);

  /// The levels of `steps`, which are int32 and count from the zero point of `output`.
  [[nodiscard]] Tensor levels(const Tensor& steps, const QuantizedTensor& output) const;

  std::optional<double> low = {};
  std::optional<double> high = {};
};

}  // namespace pullback::tflite
