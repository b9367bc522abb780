// The cross-entropy of a last layer with many classes, as one op that never holds all logits.
#pragma once

#include <vector>

#include "pullback/tensor.h"

namespace pullback::ops {

/// The sum of some matrix products, plus a bias. LoRA gives a layer its second product.
struct Logits {
  struct Product {
    Tensor rows;    ///< [..., depth]
    Tensor matrix;  ///< [depth, classes]
  };

  std::vector<Product> products;
  Tensor bias;  ///< [classes], or undefined.
};

/// weights * -log_softmax(logits)[labels], where a label that is out of range costs nothing.
/// `labels` are int64. They and `weights` have the shape of the products' leading axes.
Tensor linear_cross_entropy(const Logits& logits, const Tensor& labels, const Tensor& weights);

/// Where the operands of that op stand, and those of its backward pass: the labels, the weights,
/// each product's rows, matrix and transposed matrix, the bias if there is one, and in the backward
/// pass the cotangent. A backend may pack the two forms of a matrix each in its own way.
struct CrossEntropyOperands {
  static constexpr size_t kLabels = 0;
  static constexpr size_t kWeights = 1;

  CrossEntropyOperands(size_t count, bool backward)
      : end(count - (backward ? 1 : 0)), products((end - 2) / 3), has_bias((end - 2) % 3 != 0) {}

  static size_t rows(size_t product) { return 2 + 3 * product; }
  static size_t matrix(size_t product) { return rows(product) + 1; }
  static size_t transposed(size_t product) { return rows(product) + 2; }
  [[nodiscard]] size_t bias() const { return rows(products); }
  [[nodiscard]] size_t cotangent() const { return end; }

  /// The backward pass gives the losses, and then the cotangents of what these name.
  static constexpr size_t kLosses = 0;
  static size_t rows_output(size_t product) { return 1 + 2 * product; }
  static size_t matrix_output(size_t product) { return 2 + 2 * product; }
  [[nodiscard]] size_t bias_output() const { return rows_output(products); }

  size_t end;  ///< Of the operands that both ops have.
  size_t products;
  bool has_bias;
};

}  // namespace pullback::ops
