#pragma once

#include "backends/cpu/dense/gemm.h"

// Products of floats with a frozen matrix of 4-bit integers, which has a scale and a zero point for
// each block of rows in each column.
namespace pullback::cpu {

/// `multiply`, with a matrix from the op `pack_int4` in the place of B.
void multiply_int4(const Gemm<float>& product, const Array& storage, Allocator& scratch);

}  // namespace pullback::cpu
