#include "ops/fixed_point.h"

#include <cmath>
#include <vector>

#include "ops/rules.h"

namespace pullback::ops {
namespace {

constexpr int kMultiplierBits = 31;
constexpr int kLongestShift = 62;

Tensor power_of_two(const Tensor& exponent) {
  return left_shift(scalar(1, DType::kInt64), exponent);
}

/// The shift that gives a multiplier all of its bits.
Tensor shift_for(const Tensor& magnitude) {
  std::vector<double> limits;
  for (int shift = 2; shift <= kLongestShift; ++shift)
    limits.push_back(std::ldexp(std::ldexp(1.0, kMultiplierBits) - 0.5, -shift));
  return sum(astype(expand_dims(magnitude, -1) < Tensor::from(limits), DType::kInt64), -1) + 1;
}

}  // namespace

FixedPoint FixedPoint::of(const Tensor& factor, Rounding rounding) {
  const Tensor exact = astype(factor, DType::kFloat64);
  const Tensor shift = shift_for(abs(exact));
  const Tensor multiplier = round_away(exact * astype(power_of_two(shift), DType::kFloat64));
  return of(astype(multiplier, DType::kInt64), shift, rounding);
}

FixedPoint FixedPoint::of(const Tensor& multiplier, const Tensor& shift, Rounding rounding) {
  if (rounding == kWide) {
    constexpr int kDropped = 16;
    const Tensor shorter = maximum(shift - kDropped, 1);
    const Tensor half = power_of_two(shorter - 1);
    return {minimum(rounding_shift(multiplier, kDropped), INT16_MAX), half, half, shorter};
  }
  const Tensor half = power_of_two(shift - 1);
  if (rounding == kOnce) return {multiplier, half, half - 1, shift};
  // A second rounding happens only if there are bits left to drop.
  const Tensor nudge =
      astype(shift > kMultiplierBits, DType::kInt64) * (int64_t{1} << (kMultiplierBits - 1));
  return {multiplier, half + nudge, half - nudge, shift};
}

Tensor FixedPoint::operator()(const Tensor& x) const {
  const Tensor product = astype(x, DType::kInt64) * multiplier;
  return astype(right_shift(product + where(product < 0, below, above), shift), DType::kInt32);
}

Tensor rounding_shift(const Tensor& x, const Operand& shift) {
  const Tensor half = right_shift(left_shift(scalar(1, x.dtype()), shift), 1);
  return right_shift(x + where(x < 0, maximum(half - 1, 0), half), shift);
}

Tensor round_away(const Tensor& x) {
  const bool is_double = x.dtype() == DType::kFloat64;
  const Tensor wide = is_double ? x : astype(x, DType::kFloat32);
  // With a whole half, the sum would round the float just below a half up to 1.
  const double nearly_half = is_double ? std::nextafter(0.5, 0.0) : std::nextafter(0.5F, 0.0F);
  const double largest = is_double ? INT32_MAX : 0x1p30;
  return astype(clip(wide + sign(wide) * nearly_half, -largest, largest), DType::kInt32);
}

}  // namespace pullback::ops
