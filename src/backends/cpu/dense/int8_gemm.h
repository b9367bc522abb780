#pragma once

#include "tensor/dims.h"

// What the loops of 8-bit products, compiled for each instruction set, share with their kernel.
namespace pullback::cpu {

/// C = A B - row_zeros column_totals - row_totals column_zeros, for one panel of B.
struct Int8Panel {
  int64_t rows;
  int64_t columns;
  int64_t words;  ///< In a row of A. Past the end of the sum, B's parts of a word are zero.
  const std::int32_t* a;
  const std::int32_t* b;
  const std::uint32_t* row_zeros;
  const std::uint32_t* row_totals;  ///< Of the row less its zero point.
  const std::uint32_t* column_zeros;
  const std::uint32_t* column_totals;
  std::uint32_t* c;
  int64_t c_step;
};

struct Int8Loops {
  int64_t steps;  ///< Of the sum, in a word.
  int64_t width;  ///< Of a panel.
  void (*multiply)(const Int8Panel& panel);
  /// Writes bytes as the parts of words, with the bits in `flip` inverted. Returns their sum.
  std::uint32_t (*pack_row)(const std::uint8_t* from, int64_t count, std::uint8_t flip, void* to);
};

}  // namespace pullback::cpu
