#pragma once

#include <cmath>
#include <optional>
#include <string>

#include "tensor/array.h"

// Telling whether a conversion keeps integers as they are.
namespace pullback {

/// From here on, several integers round to the same double.
inline constexpr double kFirstUnsafeInteger = 0x1p53;

/// Whether `x` is an integer to which no other integer rounds.
inline bool is_safe_integer(double x) {
  return std::abs(x) < kFirstUnsafeInteger && x == static_cast<double>(static_cast<int64_t>(x));
}

/// The first of `numbers` that would change as the integer or bool type `dtype`, as text. A float
/// that is no safe integer counts too, since it may have been rounded already.
std::optional<std::string> first_misfit(const Array& numbers, DType dtype);

/// `numbers` as the integer or bool type `dtype`. Fails if there is a `first_misfit`.
Array exactly_as(const Array& numbers, DType dtype);

}  // namespace pullback
