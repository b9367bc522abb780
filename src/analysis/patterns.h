#pragma once

#include <vector>

#include "tensor/array.h"

namespace pullback::analysis {

/// Recognises the floats that a formula made, since training leaves no such order behind. It reads
/// only a sample of a large array.
class Patterns {
 public:
  /// `array` lies on the host. If it is undefined or empty, it has no pattern.
  explicit Patterns(Array array);

  /// How many axes are longer than 1.
  [[nodiscard]] int64_t long_axes() const;
  [[nodiscard]] float largest_magnitude() const;

  [[nodiscard]] bool is_uniform() const;
  [[nodiscard]] bool is_zero() const { return is_uniform() && sample_[0] == 0; }
  /// Zeros and ones, with some of each.
  [[nodiscard]] bool is_binary() const;
  /// Zeros and numbers that softmax turns into zeros.
  [[nodiscard]] bool is_additive_mask() const;
  /// Round numbers, as in anchors and strides.
  [[nodiscard]] bool is_grid() const;
  /// Mostly zeros and never negative, as in mel filters, permutations and adjacency matrices.
  [[nodiscard]] bool is_sparse() const;
  [[nodiscard]] bool is_identity() const;
  /// Along some axis the elements only rise or fall, or form an arithmetic or geometric series.
  [[nodiscard]] bool is_series() const;
  /// A sinusoidal position encoding, a rotary table or a Fourier basis, with or without a window.
  [[nodiscard]] bool is_sinusoids() const;
  /// Within [-1, 1] and with the sine or the cosine of zero, as even a short rotary table is.
  [[nodiscard]] bool may_be_rotary() const;
  /// Each filter of a convolution is its own mirror image, as blur, edge and sinc filters are.
  [[nodiscard]] bool has_symmetric_filters() const;

 private:
  Array array_;
  std::vector<float> sample_;
};

}  // namespace pullback::analysis
