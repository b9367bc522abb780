// AVX-512 VNNI and BF16. Only for Highway's target AVX3.
#pragma once

#include "backends/cpu/dense/int8_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

struct Avx512Vnni {
  static constexpr int kSteps = 4;
  static constexpr int kShift = 0;
  static constexpr int kRows = 6;
  static constexpr int kVectors = 4;

  static HWY_INLINE void add(Int32Vector& sums, Int32Vector left, Int32Vector right) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
  }
};

/// `vdpbf16ps` has the registers and the tile of a multiply-add, and so shares the loops of floats.
void multiply_pairs_in_vectors(const GemmBlock<float>& block) { tiles<float>().multiply(block); }

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
