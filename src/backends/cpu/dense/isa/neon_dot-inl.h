// The dot products of Armv8.2. Only for Highway's target NEON, on AArch64.
#pragma once

#include "backends/cpu/dense/int8_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

struct NeonDot {
  static constexpr int kSteps = 4;
  /// Both operands must have the same sign, so the image's bytes are made signed as they are read.
  static constexpr int kShift = 128;
  static constexpr int kRows = 6;
  static constexpr int kVectors = 4;

  static HWY_INLINE void add(Int32Vector& sums, Int32Vector left, Int32Vector right) {
    left = hn::Xor(left, hn::BitCast(Full<int32_t>(), hn::Set(Full<uint8_t>(), kShift)));
    // This is `sdot %0.4s, %1.16b, %2.16b`, which an assembler refuses in a file for Armv8.0.
    asm volatile(
        ".irp "
        "n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".set .Lnumber_of_v\\n, \\n\n"
        ".endr\n"
        ".inst 0x4e809400 | .Lnumber_of_%0 | (.Lnumber_of_%1 << 5) | (.Lnumber_of_%2 << 16)"
        : "+w"(sums.raw)
        : "w"(left.raw), "w"(right.raw));
  }
};

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
