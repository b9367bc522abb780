#pragma once

#include <cstdint>

#include "pullback/tensor.h"

// The arithmetic of runtimes that use no floats between quantised layers.
namespace pullback::ops {

/// A real factor as a whole multiplier and a shift. Integers are scaled by it as
/// (product + (product < 0 ? below : above)) >> shift. All members are int64, and broadcast.
struct FixedPoint {
  enum Rounding : std::uint8_t {
    /// To the product's upper 32 bits with halves going up, and from those to the result with
    /// halves going away from zero.
    kTwice,
    /// To the nearest result, with halves going away from zero.
    kOnce,
    /// To the nearest result with halves going up. The multiplier has only 15 bits, which leaves
    /// room for integers of 48.
    kWide,
  };

  /// `factor` is a float, and below 2^30 in magnitude.
  static FixedPoint of(const Tensor& factor, Rounding rounding = kTwice);
  /// multiplier / 2^shift, for a multiplier of 31 bits.
  static FixedPoint of(const Tensor& multiplier, const Tensor& shift, Rounding rounding);

  /// Integers times the factor, as int32.
  Tensor operator()(const Tensor& x) const;

  Tensor multiplier;
  Tensor above;
  Tensor below;
  Tensor shift;
};

/// Integers divided by 2^shift, with halves going away from zero.
Tensor rounding_shift(const Tensor& x, const Operand& shift);

/// The nearest int32 to each float, with halves going away from zero. It saturates: for float32 at
/// 2^30, which leaves room for a zero point.
Tensor round_away(const Tensor& x);

}  // namespace pullback::ops
