#pragma once

#include "pullback/tensor.h"

// Special functions of floats, computed in float64. Outside its domain a function gives NaN.
// Derivatives by a shape parameter (`a` and `b`, and the `s` of `zeta`) have no closed form, and
// are taken by differences of the eighth order, which are good to about ten digits.
namespace pullback {

/// The logarithm of the gamma function's absolute value.
Tensor lgamma(const Tensor& x);
/// The derivative of `lgamma`.
Tensor digamma(const Tensor& x);
/// The `n`th derivative of `digamma`. `n` is a whole number of the same dtype, and has no gradient.
Tensor polygamma(const Operand& n, const Operand& x);
/// Hurwitz's zeta function: the sum of (q + k)^-s over k = 0, 1, 2...
Tensor zeta(const Operand& s, const Operand& q = 1);
/// The regularised lower incomplete gamma function.
Tensor igamma(const Operand& a, const Operand& x);
/// 1 - igamma(a, x), accurate for large `x`.
Tensor igammac(const Operand& a, const Operand& x);
/// The regularised incomplete beta function.
Tensor betainc(const Operand& a, const Operand& b, const Operand& x);
/// The inverse of `erf`.
Tensor erfinv(const Tensor& x);

}  // namespace pullback
