#pragma once

#include "backends/cpu/dense/gemm.h"
#include "tensor/datum.h"

// Products with the transpose of a packed matrix, as for the gradient of a frozen layer's input.
// They turn one block of it over at a time, so that the weight is held only once.
namespace pullback::cpu {

/// The transpose of `matrix`, which shares its storage.
Packed transposed_view(const Packed& matrix);

/// Whether `transposed_view` made it.
bool is_transposed(const Packed& matrix);

/// `multiply`, with such a view of floats or of 4-bit integers in the place of B.
void multiply_transposed(const Gemm<float>& product, const Packed& matrix, Allocator& scratch);

}  // namespace pullback::cpu
