#pragma once

#include <array>

#include "backends/cpu/dense/gemm.h"

// Products of floats with a frozen matrix of 4-bit integers, which has a scale and a zero point for
// each block of rows in each column.
namespace pullback::cpu {

inline constexpr int kStepsInWord = 8;

/// The loops over one panel, whose blocks have `block` rows.
struct Int4Loops {
  /// A product with all of its columns, for each number of rows from 1.
  std::array<void (*)(const Gemm<float>& product, const float* panel, int64_t block), 4> multiply;
  /// Writes `width` of its columns as floats. It may write up to `kStepsInWord` rows too many.
  void (*widen)(const float* panel, int64_t block, int64_t depth, int64_t width, float* to);
};

/// `multiply`, with a matrix from the op `pack_int4` in the place of B.
void multiply_int4(const Gemm<float>& product, const Array& storage, Allocator& scratch);

}  // namespace pullback::cpu
