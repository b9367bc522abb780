#pragma once

#include <optional>

#include "pullback/tensor.h"

// Elementwise functions that are made of those in elementwise.h.
namespace pullback {

/// The nearest integer toward zero.
Tensor trunc(const Tensor& x);
/// 2 to the power `x`.
Tensor exp2(const Tensor& x);
/// The logarithm to base 2.
Tensor log2(const Tensor& x);
/// The logarithm to base 10.
Tensor log10(const Tensor& x);
/// sqrt(a^2 + b^2), without overflow.
Tensor hypot(const Operand& a, const Operand& b);
/// log(exp(a) + exp(b)), without overflow.
Tensor logaddexp(const Operand& a, const Operand& b);

/// Whether |a - b| <= atol + rtol * |b|. NaN is close to nothing.
Tensor isclose(const Operand& a, const Operand& b, double rtol = 1e-5, double atol = 1e-8);
/// Whether `isclose` holds everywhere.
Tensor allclose(const Operand& a, const Operand& b, double rtol = 1e-5, double atol = 1e-8);

/// The bits of `x` moved left by `count`, with those that leave coming in on the right.
Tensor rotate_left(const Tensor& x, const Operand& count);
/// The inverse of `rotate_left`.
Tensor rotate_right(const Tensor& x, const Operand& count);
/// The number of bits that are set, in the dtype of `x`. A negative number is in two's complement.
Tensor bitwise_count(const Tensor& x);

/// min(max(x, 0), 6).
Tensor relu6(const Tensor& x);
/// `elu`, scaled so that a layer keeps a mean of 0 and a variance of 1.
Tensor selu(const Tensor& x);
/// x / (1 + |x|).
Tensor softsign(const Tensor& x);
/// log(sigmoid(x)), without overflow.
Tensor log_sigmoid(const Tensor& x);
/// slope * x + 1/2, clipped to [0, 1].
Tensor hard_sigmoid(const Tensor& x, double slope = 1.0 / 6);
/// x * hard_sigmoid(x).
Tensor hard_swish(const Tensor& x);
/// x * tanh(softplus(x)).
Tensor mish(const Tensor& x);
/// Anguita's rational approximation of 1.7159 * tanh(2 x / 3).
Tensor rational_tanh(const Tensor& x);

}  // namespace pullback
