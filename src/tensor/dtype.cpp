#include "pullback/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

float from_half(uint16_t half) {
  const uint32_t sign = static_cast<uint32_t>(half & 0x8000U) << 16;
  const uint32_t rest = static_cast<uint32_t>(half & 0x7fffU) << 13;
  if (rest >= 0x0f800000U) return std::bit_cast<float>(sign | rest | 0x7f800000U);
  // Scaling moves the exponent's bias, and normalises subnormals on the way.
  return std::bit_cast<float>(sign |
                              std::bit_cast<uint32_t>(std::bit_cast<float>(rest) * 0x1p112F));
}

uint16_t to_half(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
  const float size = std::fabs(value);
  const auto bits = std::bit_cast<uint32_t>(size);
  uint32_t rest = 0;
  if (std::isnan(value)) {
    rest = 0x7e00U;
  } else if (size >= 65520.0F) {
    rest = 0x7c00U;
  } else if (size < 0x1p-14F) {
    rest = std::bit_cast<uint32_t>(size + 0.5F) - 0x3f000000U;  // The addition rounds to 2^-24.
  } else {
    rest = (bits - 0x38000000U + 0xfffU + ((bits >> 13) & 1U)) >> 13;
  }
  return static_cast<uint16_t>(sign | rest);
}

float from_brain(uint16_t half) { return std::bit_cast<float>(static_cast<uint32_t>(half) << 16); }

uint16_t to_brain(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return static_cast<uint16_t>((bits >> 16) | 0x40U);
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

/// Which codes of a small float are not finite numbers.
enum class Specials : uint8_t { kIeee, kTopIsNan, kNegativeZeroIsNan, kNone };

/// A float of a sign and `kBits` more bits. What overflows becomes infinite if it can, else NaN if
/// it can, else the largest number.
template <int kBits, int kFraction, int kBias, Specials kSpecials>
struct SmallFloat {
  static constexpr int kSign = 1 << kBits;
  static constexpr int kOne = 1 << kFraction;
  static constexpr int kLargest = kSpecials == Specials::kIeee       ? kSign - kOne - 1
                                  : kSpecials == Specials::kTopIsNan ? kSign - 2
                                                                     : kSign - 1;

  static float decode(uint8_t code) {
    const int rest = code & (kSign - 1);
    const int exponent = std::max(rest >> kFraction, 1);
    float size =
        std::ldexp(static_cast<float>(rest - (exponent - 1) * kOne), exponent - kBias - kFraction);
    if (rest > kLargest || (kSpecials == Specials::kNegativeZeroIsNan && code == kSign)) size = NAN;
    if (kSpecials == Specials::kIeee && rest == kLargest + 1) size = INFINITY;
    return (code & kSign) != 0 ? -size : size;
  }

  static uint8_t encode(float value) {
    const int sign = std::signbit(value) ? kSign : 0;
    if (std::isnan(value) && kSpecials == Specials::kIeee) return sign | (kSign - kOne / 2);
    if (std::isnan(value) && kSpecials == Specials::kNone) return sign ^ kSign;
    int rest = kSign;
    if (std::isfinite(value)) {
      const int exponent = std::max(std::ilogb(value), 1 - kBias);
      const float steps = std::nearbyint(std::ldexp(std::fabs(value), kFraction - exponent));
      rest = (exponent + kBias - 1) * kOne + static_cast<int>(steps);
    }
    if (kSpecials == Specials::kNegativeZeroIsNan && rest > kLargest) return kSign;
    if (kSpecials == Specials::kNegativeZeroIsNan && rest == 0) return 0;
    return sign | std::min(rest, kSpecials == Specials::kNone ? kLargest : kLargest + 1);
  }
};

/// An exponent alone: it has no sign and no zero.
struct PowerOfTwo {
  static constexpr int kBias = 127;
  static constexpr uint8_t kNan = 255;

  static float decode(uint8_t code) { return code == kNan ? NAN : std::ldexp(1.0F, code - kBias); }

  static uint8_t encode(float value) {
    if (!(value > 0) || std::isinf(value)) return kNan;
    const int exponent = std::ilogb(value);
    return std::max(exponent + kBias + (std::ldexp(value, -exponent) >= 1.5F ? 1 : 0), 0);
  }
};

template <int kBits, bool kSigned>
struct SmallInteger {
  static uint8_t encode(int32_t value) { return value & ((1 << kBits) - 1); }

  static int32_t decode(uint8_t code) {
    constexpr int kSign = kSigned ? 1 << (kBits - 1) : 0;
    return (encode(code) ^ kSign) - kSign;
  }
};

/// Rounds an inexact value to an odd float, so that rounding that again is like rounding once.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (static_cast<double>(nearest) == value || std::isnan(value)) return nearest;
  const uint32_t beyond = std::fabs(static_cast<double>(nearest)) > std::fabs(value) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - beyond) | 1U);
}

template <class From, class To>
To cast(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value <= static_cast<From>(Limits::lowest())) return Limits::lowest();
  }
  return static_cast<To>(value);
}

template <class From, class To = uint8_t>
To nonzero(From value) {
  return value != 0 ? 1 : 0;
}

using ConvertLoop = void (*)(const void*, void*, int64_t);

template <class From, class To, To (*Convert)(From) = cast<From, To>>
void loop(const void* source, void* destination, int64_t count) {
  const auto* in = static_cast<const From*>(source);
  auto* out = static_cast<To*>(destination);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = Convert(in[i]);
}

enum class DTypeFamily : uint8_t { kBool, kSigned, kUnsigned, kFloat, kString };

struct Info {
  std::string_view name;
  std::string_view short_name;
  size_t size;
  DTypeFamily family;
  DType compute;
  ConvertLoop widen = nullptr;  ///< To the compute type, and back; null for a compute type.
  ConvertLoop narrow = nullptr;
};

template <class T, class Wide>
constexpr Info narrow_integer(std::string_view name, std::string_view short_name) {
  const DTypeFamily family = std::is_signed_v<T> ? DTypeFamily::kSigned : DTypeFamily::kUnsigned;
  return {name, short_name, sizeof(T), family, dtype_of<Wide>(), loop<T, Wide>, loop<Wide, T>};
}

template <class Format>
constexpr Info small(std::string_view name, std::string_view short_name, DTypeFamily family) {
  using Wide = decltype(Format::decode(0));
  return {name,
          short_name,
          1,
          family,
          dtype_of<Wide>(),
          loop<uint8_t, Wide, Format::decode>,
          loop<Wide, uint8_t, Format::encode>};
}

// In the order of `DType`. A bool is true if its byte is not zero: borrowed memory may hold any.
constexpr std::array kInfo = {
    Info{"bool", "bool", 1, DTypeFamily::kBool, DType::kInt32,
         loop<uint8_t, int32_t, nonzero<uint8_t, int32_t>>},
    narrow_integer<std::int8_t, int32_t>("int8", "i8"),
    narrow_integer<std::int16_t, int32_t>("int16", "i16"),
    Info{"int32", "i32", 4, DTypeFamily::kSigned, DType::kInt32},
    Info{"int64", "i64", 8, DTypeFamily::kSigned, DType::kInt64},
    narrow_integer<uint8_t, int32_t>("uint8", "u8"),
    narrow_integer<uint16_t, int32_t>("uint16", "u16"),
    narrow_integer<uint32_t, int64_t>("uint32", "u32"),
    Info{"uint64", "u64", 8, DTypeFamily::kUnsigned, DType::kUInt64},
    Info{"float16", "f16", 2, DTypeFamily::kFloat, DType::kFloat32,
         loop<uint16_t, float, from_half>, loop<float, uint16_t, to_half>},
    Info{"bfloat16", "bf16", 2, DTypeFamily::kFloat, DType::kFloat32,
         loop<uint16_t, float, from_brain>, loop<float, uint16_t, to_brain>},
    Info{"float32", "f32", 4, DTypeFamily::kFloat, DType::kFloat32},
    Info{"float64", "f64", 8, DTypeFamily::kFloat, DType::kFloat64},
    Info{"string", "string", sizeof(void*), DTypeFamily::kString, DType::kString},
    small<SmallFloat<7, 3, 7, Specials::kTopIsNan>>("float8_e4m3fn", "f8e4m3fn",
                                                    DTypeFamily::kFloat),
    small<SmallFloat<7, 3, 8, Specials::kNegativeZeroIsNan>>("float8_e4m3fnuz", "f8e4m3fnuz",
                                                             DTypeFamily::kFloat),
    small<SmallFloat<7, 2, 15, Specials::kIeee>>("float8_e5m2", "f8e5m2", DTypeFamily::kFloat),
    small<SmallFloat<7, 2, 16, Specials::kNegativeZeroIsNan>>("float8_e5m2fnuz", "f8e5m2fnuz",
                                                              DTypeFamily::kFloat),
    small<PowerOfTwo>("float8_e8m0fnu", "f8e8m0", DTypeFamily::kFloat),
    small<SmallFloat<3, 1, 1, Specials::kNone>>("float4_e2m1fn", "f4e2m1", DTypeFamily::kFloat),
    small<SmallInteger<4, true>>("int4", "i4", DTypeFamily::kSigned),
    small<SmallInteger<4, false>>("uint4", "u4", DTypeFamily::kUnsigned),
    small<SmallInteger<2, true>>("int2", "i2", DTypeFamily::kSigned),
    small<SmallInteger<2, false>>("uint2", "u2", DTypeFamily::kUnsigned),
    small<SmallFloat<5, 3, 1, Specials::kNone>>("float6_e2m3fn", "f6e2m3", DTypeFamily::kFloat),
    small<SmallFloat<5, 2, 3, Specials::kNone>>("float6_e3m2fn", "f6e3m2", DTypeFamily::kFloat),
};

const Info& info(DType dtype) { return kInfo[static_cast<size_t>(dtype)]; }

/// The loop from a compute type toward `to`: to `to` itself if it is bool, else to its compute
/// type.
ConvertLoop bridge(DType from, DType to) {
  if (from == DType::kFloat64 && is_float(to) && item_size(to) < 4) {
    return loop<double, float, round_to_odd>;
  }
  return with_compute_type(from, [&]<class From>() -> ConvertLoop {
    if (to == DType::kBool) return loop<From, uint8_t, nonzero<From>>;
    return with_compute_type(compute_type(to),
                             []<class To>() -> ConvertLoop { return loop<From, To>; });
  });
}

}  // namespace

std::string_view dtype_name(DType dtype) { return info(dtype).name; }
std::string_view short_name(DType dtype) { return info(dtype).short_name; }
size_t item_size(DType dtype) { return info(dtype).size; }
bool is_float(DType dtype) { return info(dtype).family == DTypeFamily::kFloat; }
bool is_signed_integer(DType dtype) { return info(dtype).family == DTypeFamily::kSigned; }
DType compute_type(DType dtype) { return info(dtype).compute; }

bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || info(dtype).family == DTypeFamily::kUnsigned;
}

DType parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kInfo.size(); ++i) {
    if (kInfo[i].name == name || kInfo[i].short_name == name) return static_cast<DType>(i);
  }
  fail("\"{}\" is not a dtype; examples are float32, float64, int64 and bool", name);
}

void convert(const void* source, DType from, void* destination, DType to, int64_t count) {
  if (count == 0) return;
  if (from == to && to != DType::kBool) {
    std::memmove(destination, source, static_cast<size_t>(count) * item_size(to));
    return;
  }
  if (from == to) return loop<uint8_t, uint8_t, nonzero<uint8_t>>(source, destination, count);
  if (from == DType::kString || to == DType::kString) {
    fail("cannot convert {} to {}", dtype_name(from), dtype_name(to));
  }
  std::array<ConvertLoop, 3> stages{};
  size_t stage_count = 0;
  if (info(from).widen != nullptr) stages[stage_count++] = info(from).widen;
  if (to == DType::kBool || compute_type(from) != compute_type(to)) {
    stages[stage_count++] = bridge(compute_type(from), to);
  }
  if (info(to).narrow != nullptr) stages[stage_count++] = info(to).narrow;

  constexpr int64_t kBlock = 256;
  alignas(64) std::byte between[2][kBlock * sizeof(uint64_t)];
  for (int64_t done = 0; done < count; done += kBlock) {
    const void* in = static_cast<const std::byte*>(source) + done * item_size(from);
    for (size_t i = 0; i < stage_count; ++i) {
      void* out = i + 1 < stage_count ? between[i]
                                      : static_cast<std::byte*>(destination) + done * item_size(to);
      stages[i](in, out, std::min(kBlock, count - done));
      in = out;
    }
  }
}

}  // namespace pullback
