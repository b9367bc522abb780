#pragma once

#include "backends/cpu/dense/gemm.h"

// Products of floats with a frozen matrix of 4-bit integers, which has a scale and a zero point for
// each block of rows in each column.
namespace pullback::cpu {

/// `multiply`, with a matrix from the op `pack_int4` in the place of B.
void multiply_int4(const Gemm<float>& product, const Array& storage, Allocator& scratch);

/// How many rows of such a matrix share a scale.
int64_t int4_block(const Array& storage);

/// Writes `width` columns of one of its panels as floats, for `rows` rows from `row`, where a block
/// starts. It may write up to `kStepsInWord` rows too many.
void widen_int4(const Array& storage, int64_t panel, int64_t row, int64_t rows, int64_t width,
                float* to);

}  // namespace pullback::cpu
