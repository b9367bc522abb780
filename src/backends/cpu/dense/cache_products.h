// The two products of attention with few queries, as in a step of decoding. They take as long as
// the keys and values take to arrive from memory.
#pragma once

#include "backends/cpu/dense/gemm.h"

namespace pullback::cpu {

/// Computes a product without an epilogue, if it has few rows and each key or value in B is
/// contiguous. Otherwise it does nothing and returns false.
template <class T>
bool multiply_with_cache(const Gemm<T>& product);

}  // namespace pullback::cpu
