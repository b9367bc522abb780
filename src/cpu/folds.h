#pragma once

#include <cstdint>
#include <limits>

#include "pullback/dtype.h"

// The inner loops of reductions.
namespace pullback::cpu {

enum class Reduction : std::uint8_t { kSum, kProduct, kMax, kMin };

/// The result of reducing no elements.
template <Reduction kReduction, class T>
constexpr T neutral() {
  using Limits = std::numeric_limits<T>;
  if (kReduction == Reduction::kSum) return 0;
  if (kReduction == Reduction::kProduct) return 1;
  if (kReduction == Reduction::kMax)
    return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  return Limits::has_infinity ? Limits::infinity() : Limits::max();
}

/// Both loops read a matrix whose rows start `stride` elements apart.
struct Fold {
  using Loop = void (*)(const void* matrix, std::int64_t rows, std::int64_t columns,
                        std::int64_t stride, void* result);

  Loop each_row;
  Loop each_column;
};

/// The loops for a compute type or bool.
Fold find_fold(Reduction reduction, DType dtype);

}  // namespace pullback::cpu
