// AVX-VNNI, on processors without AVX-512. Only for Highway's target AVX2.
#pragma once

#include "backends/cpu/dense/int8_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

/// AVX-VNNI has the first, and AVX-512 VNNI the second. Left alone, an assembler takes the second.
enum class VnniEncoding : std::uint8_t { kVex, kEvex };

template <VnniEncoding kEncoding>
struct AvxVnni {
  static constexpr int kSteps = 4;
  static constexpr int kShift = 0;
  // Twelve sums hide the instruction's latency on two ports, and fit in 16 registers.
  static constexpr int kRows = 6;
  static constexpr int kVectors = 2;

  static HWY_INLINE void add(Int32Vector& sums, Int32Vector left, Int32Vector right) {
    if constexpr (kEncoding == VnniEncoding::kVex) {
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(left.raw), "x"(right.raw));
    } else {
      asm volatile("%{evex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(left.raw), "x"(right.raw));
    }
  }
};

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
