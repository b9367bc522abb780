#pragma once

#include "pullback/tensor.h"

// Between floats and the narrow types that stand for them. Operands broadcast.
namespace pullback {

/// `x` as `dtype`, rounded to the nearest value with halves going to the even one, and clamped to
/// the finite range of the type.
Tensor saturate(const Tensor& x, DType dtype);

/// round(x / scale) + zero_point, saturated to the dtype of `zero_point`. For an integer type, a
/// gradient with a path through it is an error, unless `GradOptions::straight_through` is set.
Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point);

/// (x - zero_point) * scale, with the dtype of `scale`. `zero_point` may be undefined.
Tensor dequantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point = {});

}  // namespace pullback
