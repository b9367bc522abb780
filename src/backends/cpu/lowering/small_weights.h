// Frozen f32 weights that a file stores in fewer bits, and that can be packed as small.
#pragma once

#include <optional>

#include "graph/ir.h"

namespace pullback::passes {

/// The value in float16 or bfloat16 of which `weight` is a cast, or null.
const ir::Value* half_behind(const ir::Value* weight);

/// A matrix that is the transpose of (levels - zeros) * scales, with two levels in each byte.
struct Int4Weight {
  const ir::Value* bytes;
  const ir::Value* scales;
  const ir::Value* zeros;
  Dims shape;  ///< Of the levels: columns, blocks, and the steps of a block.
};

/// Matches a weight as MatMulNBits computes it.
std::optional<Int4Weight> int4_behind(const ir::Value* weight);

/// A frozen f32 matrix in the CPU's own form, as small as it is stored.
Tensor packed_matrix(const Tensor& weight);

}  // namespace pullback::passes
