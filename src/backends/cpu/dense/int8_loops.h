#pragma once

#include <array>
#include <span>

#include "backends/cpu/dense/microkernel.h"
#include "backends/cpu/lowering/int8_ops.h"

// The loops of 8-bit products and convolutions, which each instruction set has in its own form.
//
// A 32-bit word holds several steps of a sum: four bytes, or two bytes widened to 16 bits. Those of
// the image are unsigned, and those of the filter signed. A matrix's rows count as pixels.
namespace pullback::cpu {

/// Some pixels times one panel of a filter. Arrays over columns start at the panel's first.
struct Int8Panel {
  const std::uint8_t* image;
  std::span<const int64_t> pixels;  ///< Where each starts in the image, in bytes.
  /// At least one. They start at bytes of a pixel, and follow one another in the filter.
  std::span<const Segment> segments;
  int64_t words;               ///< In a segment: at least one.
  const std::int32_t* filter;  ///< [segments, words, columns rounded up to vectors].
  int64_t columns;
  /// If given, what each column's sums start with.
  const std::int32_t* initial = nullptr;
  /// If given, each dense sum loses its column's zero times its pixel's total.
  const std::int32_t* filter_zeros = nullptr;
  const std::int32_t* pixel_totals = nullptr;
  /// If given, each dense sum loses its column's total times its pixel's zero.
  const std::int32_t* filter_totals = nullptr;
  const std::int32_t* pixel_zeros = nullptr;
  /// If given, the result is the levels of sum * multiplier + offset, and otherwise the i32 sums.
  const float* multiplier = nullptr;
  const float* offset = nullptr;
  /// If given in place of those, the result is the levels of the sums times these factors.
  ops::FactorTable factors = {};
  ops::Levels levels;
  std::uint8_t* result;
  int64_t result_step;  ///< From a pixel to the next, in bytes.
};

struct Int8Loops {
  int64_t steps;  ///< In a word.
  int64_t lanes;  ///< Words in a vector.
  int64_t width;  ///< Columns in a panel, at most.
  int64_t rows;   ///< The pixels that are multiplied at a time.
  /// The loops take this off each byte of the image, so callers take it off the zero point.
  std::uint32_t shift;
  void (*dense)(const Int8Panel& panel);
  /// The same, where a segment has one word for each column.
  void (*depthwise)(const Int8Panel& panel);
  /// Makes `count` words, whose four bytes come from the four rows.
  void (*interleave)(const std::array<const std::uint8_t*, 4>& rows, int64_t count,
                     std::uint8_t* words);
  /// Writes bytes as the parts of words, with the bits in `flip` inverted. Returns their sum.
  std::uint32_t (*pack_row)(const std::uint8_t* from, int64_t count, std::uint8_t flip, void* to);
};

}  // namespace pullback::cpu
