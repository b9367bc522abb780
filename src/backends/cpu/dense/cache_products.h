// The two products of attention with few queries, as in a step of decoding. They take as long as
// the keys and values take to arrive from memory.
#pragma once

#include "backends/cpu/dense/gemm.h"

namespace pullback::cpu {

/// Computes a product without an epilogue, if it has few rows and each key or value in B is
/// contiguous. Otherwise it does nothing and returns false.
template <class T>
bool multiply_with_cache(const Gemm<T>& product);

/// Up to so many rows, a product takes as long as its cache takes to load.
inline constexpr int64_t kFewQueries = 8;

/// The same for a `cache` in float16 or bfloat16, in the place of B. The caller has checked what
/// `multiply_with_cache` does, and that each key or value is a whole number of vectors.
void multiply_with_half_cache(const Gemm<float>& product, StridedMatrix<std::uint16_t> cache,
                              DType dtype);

}  // namespace pullback::cpu
