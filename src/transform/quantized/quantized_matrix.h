#pragma once

#include "transform/quantized/weight_grid.h"

// LoRA on a quantised weight: where it meets the data, and how its update gets into the levels.
namespace pullback::transform {

/// A quantised weight as the matrix that dense layers multiply by.
struct QuantizedMatrix {
  /// Nothing if the graph reads the weight of these levels in any other way too.
  static std::optional<QuantizedMatrix> of(const analysis::Quantization& quantization,
                                           const ir::Value* levels);

  /// An array of the weight's shape as [rows, columns], and back.
  [[nodiscard]] Tensor from_weight(const Tensor& x) const;
  [[nodiscard]] Tensor to_weight(const Tensor& x) const;

  Dims shape;  ///< Of the weight, whose rows may be padded to whole blocks.
  int64_t rows = 0;
  int64_t columns = 0;
  bool is_transposed = false;
  std::vector<const ir::Node*> layers = {};
  /// How many consecutive rows of a column share a scale, if the scales are worth fitting; or 0.
  int64_t block = 0;
};

/// The products of a layer's features with those near them, summed over the examples in `x`.
Tensor feature_products(const QuantizedMatrix& matrix, const Tensor& x);

/// The levels and scales that best do the work of the weight plus `change`, a matrix. `products`
/// are the `feature_products` of real examples, and may be undefined.
///
/// Each level moves with the probability that makes it right on average, where the nearest level
/// would erase a small change. Then each column's scales are fitted by least squares, so that they
/// cancel the part of the rounding noise that the examples would show most.
WeightLevels with_change(const WeightGrid& grid, const QuantizedMatrix& matrix,
                         const Tensor& change, const Tensor& products, DType scale_dtype);

}  // namespace pullback::transform
