#pragma once

#include <array>

#include "backends/cpu/dense/gemm.h"

// The inner loops of products with a matrix of 4-bit integers.
//
// That matrix is a series of panels, each as wide as a float one, and a panel is a series of
// blocks. A block is a row of scales, perhaps a row of zero points, and rows of 32-bit words that
// each hold 8 steps of the sum. Levels and zero points are stored less 8.
namespace pullback::cpu {

inline constexpr int kStepsInWord = 8;
inline constexpr int kInt4TileRows = 4;

/// The words that a block of activations takes once it is rounded to 8 bits: its scale, its sum
/// times -8, and then for each 8 steps the even ones and the odd ones.
constexpr int64_t rounded_size(int64_t block) { return 2 + block / 4; }

/// The loops over one panel, whose blocks have `block` rows.
struct Int4Loops {
  /// Products with all of the panel's columns, for each number of rows from 1.
  using Tiles = std::array<void (*)(const Gemm<float>& product, const float* panel, int64_t block),
                           kInt4TileRows>;

  /// For rows of A without gaps, and a depth of whole words.
  Tiles multiply;
  /// Writes `width` of the columns as floats. It may write up to `kStepsInWord` rows too many.
  void (*widen)(const float* panel, int64_t block, int64_t depth, int64_t width, float* to);
  /// Rounds a row of A, and says whether it is finite. Null if the processor would gain nothing.
  bool (*round)(const float* row, int64_t block, int64_t depth, float* to) = nullptr;
  /// For rows that `round` wrote.
  Tiles multiply_rounded = {};
};

/// Those of the best instruction set, for panels with or without zero points.
Int4Loops int4_loops(bool has_zeros);

}  // namespace pullback::cpu
