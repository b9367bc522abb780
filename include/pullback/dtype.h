#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace pullback {

/// The type of a tensor's elements. New types are added at the end.
enum class DType : std::uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kString,
  // The types of quantised models, as `ml_dtypes` defines them. Each takes a byte in memory, and
  // lies in its low bits.
  kFloat8E4M3FN,
  kFloat8E4M3FNUZ,
  kFloat8E5M2,
  kFloat8E5M2FNUZ,
  kFloat8E8M0,
  kFloat4E2M1,
  kInt4,
  kUInt4,
  kInt2,
  kUInt2,
  kFloat6E2M3,
  kFloat6E3M2,
};

/// NumPy's name for the type, such as "float32".
std::string_view dtype_name(DType dtype);

/// The type with a given name, long ("float32") or short ("f32").
DType parse_dtype(std::string_view name);

/// The bytes that one element takes in memory.
std::size_t item_size(DType dtype);

/// Whether the type is a floating-point type of any width.
bool is_float(DType dtype);

/// Whether the type is a signed or unsigned integer. Bool is not.
bool is_integer(DType dtype);

/// The dtype of an arithmetic C++ type.
template <class T>
requires(std::is_arithmetic_v<T> && sizeof(T) <= 8) constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  } else {
    constexpr DType kNarrowest = std::is_signed_v<T> ? DType::kInt8 : DType::kUInt8;
    constexpr int kDoublings = sizeof(T) == 8 ? 3 : static_cast<int>(sizeof(T) / 2);
    return static_cast<DType>(static_cast<int>(kNarrowest) + kDoublings);
  }
}

}  // namespace pullback
