#pragma once

#include <optional>

#include "pullback/tensor.h"

namespace pullback {

struct TensorArrayOptions {
  /// What every element must match; an axis may be `kUnknown`. If all are known, an element that
  /// was never written reads as zeros.
  std::optional<Shape> element_shape = {};
  /// Whether a write past the end extends the array.
  bool growing = false;
};

/// A sequence of arrays of one dtype, which gradients flow through.
///
/// It is a value: a write returns the new array and leaves the old one as it was. In a graph that
/// costs O(1) unless the old one is still needed. Indices are never negative.
class TensorArray {
 public:
  /// `size` elements that have not been written.
  TensorArray(DType dtype, const Operand& size, const TensorArrayOptions& options = {});

  /// Wraps a tensor of `Kind::kList`, such as a loop's state or an ONNX sequence.
  explicit TensorArray(Tensor list);

  /// The slices of `x` along its first axis.
  static TensorArray unstack(const Tensor& x, const TensorArrayOptions& options = {});

  /// Consecutive pieces of `x` with these lengths, which add up to that of its first axis.
  static TensorArray split(const Tensor& x, const Ints& lengths,
                           const TensorArrayOptions& options = {});

  /// The list, to carry through a loop or to fetch.
  operator const Tensor&() const { return list_; }

  /// The number of elements, as an int64 of rank 0.
  [[nodiscard]] Tensor size() const;

  /// One element.
  [[nodiscard]] Tensor read(const Operand& index) const;

  /// The array with `value` at `index`, in place of what was there.
  [[nodiscard]] TensorArray write(const Operand& index, const Operand& value) const;

  /// The elements at `indices`, along a new first axis.
  [[nodiscard]] Tensor gather(const Ints& indices) const;

  /// The array with the slices of `values` at `indices`, which must differ.
  [[nodiscard]] TensorArray scatter(const Ints& indices, const Tensor& values) const;

  /// All elements, along a new first axis.
  [[nodiscard]] Tensor stack() const;

  /// All elements, joined along their first axis.
  [[nodiscard]] Tensor concat() const;

 private:
  Tensor list_;
};

/// As for a `Tensor`.
TensorArray identity(const TensorArray& array);
/// As for a `Tensor`.
TensorArray no_op(const TensorArray& array, const Tensors& after = {});
/// As for a `Tensor`.
TensorArray stop_gradient(const TensorArray& array);

}  // namespace pullback
