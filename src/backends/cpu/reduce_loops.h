#pragma once

#include <cstdint>
#include <limits>

#include "pullback/dtype.h"

// The inner loops of reductions.
namespace pullback::cpu {

enum class ReduceOp : std::uint8_t { kSum, kProduct, kMax, kMin };

/// The result of reducing no elements.
template <ReduceOp kOp, class T>
constexpr T neutral() {
  using Limits = std::numeric_limits<T>;
  if (kOp == ReduceOp::kSum) return 0;
  if (kOp == ReduceOp::kProduct) return 1;
  if (kOp == ReduceOp::kMax) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  return Limits::has_infinity ? Limits::infinity() : Limits::max();
}

/// Both loops read a matrix whose rows start `stride` elements apart.
struct ReduceLoops {
  using Loop = void (*)(const void* matrix, std::int64_t rows, std::int64_t columns,
                        std::int64_t stride, void* result);

  Loop each_row;
  Loop each_column;
};

/// The loops for a compute type or bool.
ReduceLoops find_reduce_loops(ReduceOp reduction, DType dtype);

}  // namespace pullback::cpu
