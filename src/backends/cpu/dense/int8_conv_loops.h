#pragma once

#include <array>
#include <span>

#include "backends/cpu/lowering/int8_ops.h"

// The loops of 8-bit convolutions, which are compiled for each instruction set.
//
// A 32-bit word holds several steps of a sum: four bytes, or two bytes widened to 16 bits. Those of
// the image are unsigned, and those of the filter signed.
namespace pullback::cpu {

/// Some pixels times one panel of a filter. Arrays over columns start at the panel's first.
struct Int8ConvPanel {
  const std::uint8_t* image;
  std::span<const int64_t> pixels;    ///< Where each starts in the image, in bytes.
  std::span<const int64_t> segments;  ///< Where each stretch of the sum starts, from its pixel.
  int64_t words;                      ///< In a segment.
  const std::int32_t* filter;         ///< [segments, words, columns rounded up to vectors].
  int64_t columns;
  const std::int32_t* initial;  ///< What each column's sums start with.
  /// If given, each sum loses its column's zero times its pixel's total.
  const std::int32_t* filter_zeros = nullptr;
  const std::int32_t* pixel_totals = nullptr;
  /// If given, the result is the levels of sum * multiplier + offset, and otherwise the i32 sums.
  const float* multiplier = nullptr;
  const float* offset = nullptr;
  ops::Levels levels;
  std::uint8_t* result;
  int64_t result_step;  ///< From a pixel to the next, in bytes.
};

struct Int8ConvLoops {
  int64_t steps;  ///< In a word.
  int64_t lanes;  ///< Words in a vector.
  int64_t width;  ///< Columns in a panel, at most.
  void (*dense)(const Int8ConvPanel& panel);
  /// The same, where a segment has one word for each column.
  void (*depthwise)(const Int8ConvPanel& panel);
  /// Makes `count` words, whose four bytes come from the four rows.
  void (*interleave)(const std::array<const std::uint8_t*, 4>& rows, int64_t count,
                     std::uint8_t* words);
};

/// The fastest loops with at most so many steps to a word.
Int8ConvLoops int8_conv_loops(int64_t most_steps);

}  // namespace pullback::cpu
