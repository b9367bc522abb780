#pragma once

#include <span>

#include "graph/kernel.h"

// What the kernels that move data share.
namespace pullback::cpu {

/// The elements of an integer input in row-major order, valid until the kernel returns.
std::span<const int64_t> integer_input(ir::Call& call, size_t i);

/// Strides with no gaps for `shape`, whose axes lie in memory in the order of `model`'s.
Dims strides_like(const Dims& shape, const Array& model);

}  // namespace pullback::cpu
