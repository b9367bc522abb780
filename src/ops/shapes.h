#pragma once

#include <initializer_list>

#include "pullback/tensor.h"

// Short composites over shapes, for importers. None needs a static shape or rank.
namespace pullback::ops {

/// Numbers and integer tensors, one after the other, as an int64 vector.
Tensor joined(std::initializer_list<Ints> parts);

/// A one-element array with rank 0.
Tensor as_scalar(const Tensor& x);

/// `x` with the axes from `first` on made into one. A negative `first` counts from the end.
Tensor merge_from(const Tensor& x, std::int64_t first);

/// How many axes of `x` come after `axis`.
Tensor axes_after(const Tensor& x, std::int64_t axis);

/// `x` with `count` more axes of length 1 at its end.
Tensor with_trailing_axes(const Tensor& x, const Operand& count);

/// 0, 1, ... along `axis`, shaped to broadcast against `x`.
Tensor positions_along(const Tensor& x, std::int64_t axis);

/// `x` with each slice along `axis` repeated `times` times in place.
Tensor repeat_each(const Tensor& x, const Ints& times, std::int64_t axis);

/// `count` equal pieces along `axis`. Unlike `array_split`, it fails if they cannot be equal.
Tensors split_evenly(const Tensor& x, std::int64_t count, std::int64_t axis = -1);

}  // namespace pullback::ops
