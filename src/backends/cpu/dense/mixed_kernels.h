#pragma once

#include <string_view>

#include "backends/cpu/dense/int8_loops.h"

// The table of microkernels whose operands are narrower than their sums: bytes, and pairs of
// bfloat16. Each instruction set has a row in it, and a file in `isa`.
namespace pullback::cpu {

struct PairLoops {
  /// For a block of `kPairs`. Null if the processor multiplies floats as fast.
  void (*multiply)(const GemmBlock<float>& block) = nullptr;
  double speedup = 1;         ///< Over f32, roughly.
  int64_t rows = kTileRows;   ///< Those that are multiplied at a time.
  bool prefers_rows = false;  ///< Whether a column-major A is best transposed beforehand.
};

struct MixedKernels {
  std::string_view name;
  bool (*is_supported)();
  Int8Loops bytes;
  PairLoops pairs;
};

/// The rows for the vectors that Highway has chosen, the fastest first. The last needs no more.
std::span<const MixedKernels> mixed_kernel_table();

/// The first of them that this processor supports.
const MixedKernels& mixed_kernels();

/// Overrides that choice, until it is called with null. What was packed before is of no use.
void set_mixed_kernels_for_test(const MixedKernels* kernels);

/// The fastest loops with at most so many steps to a word.
inline const Int8Loops& int8_loops(int64_t most_steps = 4) {
  const Int8Loops& best = mixed_kernels().bytes;
  return best.steps <= most_steps ? best : mixed_kernel_table().back().bytes;
}

/// Multiplies a block with the microkernel for its right operand's dtype.
template <class T>
void multiply_block(const GemmBlock<T>& block) {
  if constexpr (std::is_same_v<T, float>) {
    if (block.b.data.dtype() == kPairs) return mixed_kernels().pairs.multiply(block);
  }
  tiles<T>().multiply(block);
}

}  // namespace pullback::cpu
