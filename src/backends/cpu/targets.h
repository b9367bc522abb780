#pragma once

// The instruction sets that hot files are compiled for: AVX-512, AVX2 and a baseline, or NEON.
// Include this before any header of Highway. The bits below HWY_AVX3 are the later kinds of AVX-512
// that each release adds, in which our own code for HWY_AVX3 would not be chosen.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1) | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
