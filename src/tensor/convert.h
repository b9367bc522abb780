#pragma once

#include <cstdint>
#include <string_view>

#include "pullback/dtype.h"

namespace pullback {

/// The name of a dtype in messages, such as "f32".
std::string_view short_name(DType dtype);

bool is_signed_integer(DType dtype);

/// The type in which kernels do arithmetic on `dtype`: f32, f64, i32, i64 or u64.
DType compute_type(DType dtype);

/// Converts `count` consecutive numbers. Floats become integers by truncation, saturating at the
/// range of the compute type, and NaN becomes 0. Integers wrap.
void convert(const void* source, DType from, void* destination, DType to, std::int64_t count);

/// Calls `function.template operator()<T>()` with the C++ type of a compute type.
template <class Function>
decltype(auto) with_compute_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::kFloat32:
      return function.template operator()<float>();
    case DType::kFloat64:
      return function.template operator()<double>();
    case DType::kInt32:
      return function.template operator()<std::int32_t>();
    case DType::kUInt64:
      return function.template operator()<std::uint64_t>();
    default:
      return function.template operator()<std::int64_t>();
  }
}

/// The same for f32 and f64 alone.
template <class Function>
decltype(auto) with_float_type(DType dtype, Function function) {
  if (dtype == DType::kFloat64) return function.template operator()<double>();
  return function.template operator()<float>();
}

/// The same with an unsigned type of the element's width, for code that only moves data.
template <class Function>
decltype(auto) with_width(std::size_t width, Function function) {
  switch (width) {
    case 1:
      return function.template operator()<std::uint8_t>();
    case 2:
      return function.template operator()<std::uint16_t>();
    case 4:
      return function.template operator()<std::uint32_t>();
    default:
      return function.template operator()<std::uint64_t>();
  }
}

}  // namespace pullback
