#pragma once

// The instruction sets that hot files are compiled for: AVX-512, AVX2 and a baseline, or NEON.
// Include this before any header of Highway.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
