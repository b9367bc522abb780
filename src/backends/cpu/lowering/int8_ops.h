#pragma once

#include <optional>

#include "graph/op.h"
#include "ops/fixed_point.h"

// The ops that `lower_quantized` makes. Their activations are u8, whatever the file's are.
namespace pullback::ops {

/// How a real number becomes a u8: clip(round(x) + zero, low, high).
struct Levels {
  int64_t zero = 0;
  int64_t low = 0;
  int64_t high = UINT8_MAX;

  static Levels of(const ir::Attributes& attributes) {
    return {attributes.integer("zero"), attributes.integer("low"), attributes.integer("high")};
  }
  /// From three i32.
  static Levels of(const Array& bounds) {
    const auto* numbers = bounds.as<std::int32_t>();
    return {numbers[0], numbers[1], numbers[2]};
  }
};

/// How sums become levels.
struct Requantization {
  /// The levels of sums * multiplier + offset, where both are f32 with an entry for each channel.
  static Requantization in_floats(const Tensor& multiplier, const Tensor& offset, Levels levels) {
    return {multiplier, offset, levels};
  }
  /// clip(factors(sums) + zero, low, high), for factors that are vectors with an entry for each
  /// channel. `bounds` holds those three numbers, as i32.
  static Requantization in_integers(const FixedPoint& factors, const Tensor& bounds);

  Tensor factors;  ///< The multipliers, or a `FactorTable`'s array.
  Tensor rest;     ///< The offsets, or the bounds.
  Levels levels;
};

/// `FixedPoint` factors as loops read them, in an i64 array. Vectors multiply their even and their
/// odd lanes apart, so it is [even or odd, member, pairs of channels].
struct FactorTable {
  enum Member : std::uint8_t { kMultiplier, kAbove, kBelow, kShift, kMembers };
  /// Pairs of zeros at the end, into which the last vector may reach.
  static constexpr int64_t kPadding = 16;

  static FactorTable of(const Array& array) { return {array.as<int64_t>(), array.shape[2]}; }

  /// The same from a later channel on.
  [[nodiscard]] FactorTable from(int64_t channel) const { return {data, pairs, first + channel}; }
  /// Where a member starts for the channels `channel`, `channel` + 2 and so on.
  [[nodiscard]] const int64_t* at(Member member, int64_t channel) const {
    return data + (((first + channel) & 1) * kMembers + member) * pairs + ((first + channel) >> 1);
  }

  const int64_t* data = nullptr;
  int64_t pairs = 0;
  int64_t first = 0;
};

/// What `combine_int8` does to its operands less their zero points.
struct Combination {
  enum Kind : std::uint8_t {
    kSum,  ///< third(first(a * gain) + second(b * gain)), where those are its three factors.
    kDifference,
    kProduct,  ///< first(a * b).
  };

  Kind kind;
  int64_t a_zero;
  int64_t b_zero;
  int64_t gain = 1;
};

/// Whether a filter has one input and one output to a group, and at most two spatial axes.
inline bool is_depthwise_int8(const Dims& filter, int64_t groups) {
  return groups > 1 && filter[0] == groups && filter[1] == 1 && filter.size() <= 4;
}

/// filter - zero in the CPU's own form, for a `conv` with these attributes. The filter is u8 or i8,
/// and `zero` is i32, within the filter's range and with an entry for each output channel.
Tensor pack_filter_int8(const Tensor& filter, const Tensor& zero, const ir::Attributes& conv);

/// conv(x - zero, packed) + bias in i32, or requantised. `zero` is one i32 from 0 to 255, and
/// `bias` is i32 with an entry for each output channel.
Tensor conv_int8(const Tensor& x, const Tensor& zero, const Tensor& packed, const Tensor& bias,
                 const ir::Attributes& conv, const std::optional<Requantization>& requantization);

/// The levels of a * a_scale + b * b_scale + offset.
Tensor add_int8(const Tensor& a, double a_scale, const Tensor& b, double b_scale, double offset,
                const Levels& levels);

/// The levels of (a - a_zero) * (b - b_zero) * scale.
Tensor multiply_int8(const Tensor& a, double a_zero, const Tensor& b, double b_zero, double scale,
                     const Levels& levels);

/// A sum, a difference or a product in fixed point. `in_integers` has made `requantization`.
Tensor combine_int8(const Tensor& a, const Tensor& b, const Combination& combination,
                    const Requantization& requantization);

/// The levels of x / scale + zero, where all three are f32 and the last two are single numbers.
/// `zero` is a whole number from 0 to 255. NaN becomes the level `nan`.
Tensor quantize_int8(const Tensor& x, const Tensor& scale, const Tensor& zero, int64_t nan);

/// The mean of x - zero over an image's spatial axes, in f32 and with those axes kept.
Tensor global_average_pool_int8(const Tensor& x, int64_t zero);

/// `max_pool`, with the attributes of that op.
Tensor max_pool_int8(const Tensor& x, const ir::Attributes& pool);

/// The i8 that is 128 below each u8, or the reverse.
Tensor shift_int8(const Tensor& x);

/// table[x], for a table of 256 u8.
Tensor lookup_int8(const Tensor& x, const Tensor& table);

}  // namespace pullback::ops
