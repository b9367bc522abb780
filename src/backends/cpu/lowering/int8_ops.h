#pragma once

#include <optional>

#include "graph/op.h"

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
};

/// The levels of sums * multiplier + offset, where both are f32 with an entry for each channel.
struct Requantization {
  Tensor multiplier;
  Tensor offset;
  Levels levels;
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

/// The levels of x / scale + zero, where all three are f32 and the last two are single numbers.
/// `zero` is a whole number from 0 to 255. NaN becomes the level `nan`.
Tensor quantize_int8(const Tensor& x, const Tensor& scale, const Tensor& zero, int64_t nan);

/// The mean of x - zero over an image's spatial axes, in f32 and with those axes kept.
Tensor global_average_pool_int8(const Tensor& x, int64_t zero);

/// `max_pool`, with the attributes of that op.
Tensor max_pool_int8(const Tensor& x, const ir::Attributes& pool);

/// table[x], for a table of 256 u8.
Tensor lookup_int8(const Tensor& x, const Tensor& table);

}  // namespace pullback::ops
