#pragma once

#include <cstdint>
#include <optional>

#include "pullback/tensor.h"

// Making and rearranging arrays. A negative axis counts from the end.
namespace pullback {

/// An array of rank 0.
Tensor scalar(const Operand& value, DType dtype);
/// An array filled with `value`.
Tensor full(const Ints& shape, const Operand& value, DType dtype);
/// An array of zeros.
Tensor zeros(const Ints& shape, DType dtype = DType::kFloat32);
/// An array of ones.
Tensor ones(const Ints& shape, DType dtype = DType::kFloat32);
/// Zeros with the shape and dtype of `x`.
Tensor zeros_like(const Tensor& x);
/// Ones with the shape and dtype of `x`.
Tensor ones_like(const Tensor& x);
/// The numbers from `start` up to but not including `stop`.
Tensor arange(const Operand& start, const Operand& stop, const Operand& step = 1);
/// A copy of `x` in row-major order, which shares no memory with it.
Tensor copy(const Tensor& x);

/// The shape of `x` when it runs, as an int64 vector.
Tensor shape_of(const Tensor& x);
/// The length of one axis of `x` when it runs, as an int64 of rank 0.
Tensor size_of(const Tensor& x, std::int64_t axis);
/// The number of elements of `x` when it runs, as an int64 of rank 0.
Tensor size_of(const Tensor& x);
/// The number of axes of `x` when it runs, as an int64 of rank 0.
Tensor rank_of(const Tensor& x);

/// The same elements in another shape, in which one length may be -1. A view if possible.
Tensor reshape(const Tensor& x, const Ints& shape);
/// The same elements as a vector.
Tensor ravel(const Tensor& x);
/// A view with new axes of length 1, at these positions in the result.
Tensor expand_dims(const Tensor& x, const Ints& axes);
/// A view without these axes, which have length 1.
Tensor squeeze(const Tensor& x, const Ints& axes);
/// A view without any axis of length 1.
Tensor squeeze(const Tensor& x);
/// A view whose axis `i` is axis `axes[i]` of `x`.
Tensor transpose(const Tensor& x, const Ints& axes);
/// A view with the axes reversed.
Tensor transpose(const Tensor& x);
/// A view with two axes exchanged.
Tensor swapaxes(const Tensor& x, std::int64_t a, std::int64_t b);
/// A view with one axis moved, and the others in their order.
Tensor moveaxis(const Tensor& x, std::int64_t from, std::int64_t to);
/// A view that repeats `x` along the axes that it lacks or that have length 1.
Tensor broadcast_to(const Tensor& x, const Ints& shape);
/// The shape to which arrays of two shapes broadcast.
Tensor broadcast_shapes(const Ints& a, const Ints& b);

/// A view of `x[starts[i]:stops[i]:steps[i]]` along each `axes[i]`, with Python's rules for
/// bounds that are negative or out of range. Steps are 1 by default.
Tensor slice(const Tensor& x, const Ints& starts, const Ints& stops, const Ints& axes,
             const std::optional<Ints>& steps = {});
/// A view in reverse order along `axes`.
Tensor flip(const Tensor& x, const Ints& axes);
/// The arrays joined along an axis that they have.
Tensor concatenate(const Tensors& parts, std::int64_t axis = 0);
/// The arrays joined along a new axis.
Tensor stack(const Tensors& parts, std::int64_t axis = 0);
/// Views of consecutive pieces with these lengths, which add up to the length of `axis`.
Tensors split(const Tensor& x, const Ints& lengths, std::int64_t axis = 0);
/// `x` repeated `repeats[i]` times along each axis `i`.
Tensor tile(const Tensor& x, const Ints& repeats);

enum class PadMode : std::uint8_t { kConstant, kEdge, kReflect, kSymmetric, kWrap };

struct PadOptions {
  /// Where new elements come from, as in `numpy.pad`.
  PadMode mode = PadMode::kConstant;
  /// The constant; zero by default.
  std::optional<Operand> value = {};
};

/// `x` with `before[i]` and `after[i]` elements added to axis `i`. Negative counts remove.
Tensor pad(const Tensor& x, const Ints& before, const Ints& after, const PadOptions& options = {});

}  // namespace pullback
