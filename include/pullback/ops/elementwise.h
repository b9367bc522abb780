#pragma once

#include "pullback/tensor.h"

// Operands broadcast as in NumPy and share one dtype. Ties and kinks follow PyTorch.
namespace pullback {

/// `x` itself, of any kind. It costs nothing in a plan.
Tensor identity(const Tensor& x);
/// `x` converted to `dtype`. Floats become integers by truncation; integers wrap.
Tensor astype(const Tensor& x, DType dtype);

/// -x.
Tensor negative(const Tensor& x);
/// |x|.
Tensor abs(const Tensor& x);
/// -1, 0 or 1; NaN for NaN.
Tensor sign(const Tensor& x);
/// The nearest integer that is not above `x`.
Tensor floor(const Tensor& x);
/// The nearest integer that is not below `x`.
Tensor ceil(const Tensor& x);
/// The nearest integer, with halves going to the even one.
Tensor round(const Tensor& x);
/// x * x.
Tensor square(const Tensor& x);
/// 1 / x.
Tensor reciprocal(const Tensor& x);
/// The square root.
Tensor sqrt(const Tensor& x);
/// 1 / sqrt(x).
Tensor rsqrt(const Tensor& x);
/// e to the power `x`.
Tensor exp(const Tensor& x);
/// exp(x) - 1, accurate near zero.
Tensor expm1(const Tensor& x);
/// The natural logarithm.
Tensor log(const Tensor& x);
/// log(1 + x), accurate near zero.
Tensor log1p(const Tensor& x);
/// The sine.
Tensor sin(const Tensor& x);
/// The cosine.
Tensor cos(const Tensor& x);
/// The tangent.
Tensor tan(const Tensor& x);
/// The inverse sine.
Tensor asin(const Tensor& x);
/// The inverse cosine.
Tensor acos(const Tensor& x);
/// The inverse tangent.
Tensor atan(const Tensor& x);
/// The hyperbolic sine.
Tensor sinh(const Tensor& x);
/// The hyperbolic cosine.
Tensor cosh(const Tensor& x);
/// The hyperbolic tangent.
Tensor tanh(const Tensor& x);
/// The inverse hyperbolic sine.
Tensor asinh(const Tensor& x);
/// The inverse hyperbolic cosine.
Tensor acosh(const Tensor& x);
/// The inverse hyperbolic tangent.
Tensor atanh(const Tensor& x);
/// The error function.
Tensor erf(const Tensor& x);
/// 1 - erf(x), accurate for large `x`.
Tensor erfc(const Tensor& x);
/// Whether each element is NaN.
Tensor isnan(const Tensor& x);
/// Whether each element is infinite.
Tensor isinf(const Tensor& x);
/// Whether each element is neither NaN nor infinite.
Tensor isfinite(const Tensor& x);

/// 1 / (1 + exp(-x)).
Tensor sigmoid(const Tensor& x);
/// log(1 + exp(x)), without overflow.
Tensor softplus(const Tensor& x);
/// max(x, 0), with a gradient of 0 at 0.
Tensor relu(const Tensor& x);
/// `x` where it is positive, else `slope * x`.
Tensor leaky_relu(const Tensor& x, const Operand& slope = 0.01);
/// `x` where it is positive, else `alpha * expm1(x)`.
Tensor elu(const Tensor& x, double alpha = 1);
/// x * sigmoid(x).
Tensor silu(const Tensor& x);
/// `x` times the standard normal distribution function of `x`.
Tensor gelu(const Tensor& x);
/// The approximation of `gelu` by a hyperbolic tangent.
Tensor gelu_tanh(const Tensor& x);

/// a + b.
Tensor add(const Operand& a, const Operand& b);
/// a - b.
Tensor subtract(const Operand& a, const Operand& b);
/// a * b.
Tensor multiply(const Operand& a, const Operand& b);
/// a / b. Integers are divided as float32.
Tensor divide(const Operand& a, const Operand& b);
/// a / b rounded toward zero. An integer division by zero is an error.
Tensor truncate_divide(const Operand& a, const Operand& b);
/// a / b rounded down.
Tensor floor_divide(const Operand& a, const Operand& b);
/// What `floor_divide` leaves: it has the sign of `b`.
Tensor remainder(const Operand& a, const Operand& b);
/// What `truncate_divide` leaves: it has the sign of `a`.
Tensor fmod(const Operand& a, const Operand& b);
/// `a` to the power `b`.
Tensor power(const Operand& a, const Operand& b);
/// The angle of the point (x, y).
Tensor atan2(const Operand& y, const Operand& x);
/// The larger operand, or NaN if either is. A tie splits the gradient.
Tensor maximum(const Operand& a, const Operand& b);
/// The smaller operand, or NaN if either is. A tie splits the gradient.
Tensor minimum(const Operand& a, const Operand& b);
/// min(max(x, low), high). At a bound the gradient goes to the bound.
Tensor clip(const Tensor& x, const Operand& low, const Operand& high);
/// `a` where the bool `condition` holds, else `b`.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// a == b. Strings are compared too.
Tensor equal(const Operand& a, const Operand& b);
/// a != b.
Tensor not_equal(const Operand& a, const Operand& b);
/// a < b.
Tensor less(const Operand& a, const Operand& b);
/// a <= b.
Tensor less_equal(const Operand& a, const Operand& b);
/// a > b.
Tensor greater(const Operand& a, const Operand& b);
/// a >= b.
Tensor greater_equal(const Operand& a, const Operand& b);

/// Not, of bools.
Tensor logical_not(const Tensor& x);
/// And, of bools.
Tensor logical_and(const Operand& a, const Operand& b);
/// Or, of bools.
Tensor logical_or(const Operand& a, const Operand& b);
/// Exclusive or, of bools.
Tensor logical_xor(const Operand& a, const Operand& b);
/// Each bit of an integer or bool, flipped.
Tensor bitwise_not(const Tensor& x);
/// And, of each bit.
Tensor bitwise_and(const Operand& a, const Operand& b);
/// Or, of each bit.
Tensor bitwise_or(const Operand& a, const Operand& b);
/// Exclusive or, of each bit.
Tensor bitwise_xor(const Operand& a, const Operand& b);
/// `a` shifted left by `b` bits. A count that is negative or too large shifts every bit out.
Tensor left_shift(const Operand& a, const Operand& b);
/// `a` shifted right by `b` bits, keeping its sign.
Tensor right_shift(const Operand& a, const Operand& b);

// Each operator is the function above that NumPy gives it. There is no `==`: call `equal`.

inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator~(const Tensor& x) { return bitwise_not(x); }
inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return divide(a, b); }
inline Tensor operator%(const Operand& a, const Operand& b) { return remainder(a, b); }
inline Tensor operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Tensor operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Tensor operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return less(a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return less_equal(a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return greater(a, b); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return greater_equal(a, b); }

}  // namespace pullback
