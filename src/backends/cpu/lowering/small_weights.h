// Frozen f32 weights that a file stores in fewer bits, and that can be packed as small.
#pragma once

#include <map>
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

/// Puts the frozen f32 matrices of one program into the CPU's own form, as small as they are
/// stored. A matrix and its transpose, which the gradient of a layer's input needs, share one copy.
class WeightPacker {
 public:
  /// With `rounds`, floats are packed in pairs along the sum, and so cannot be shared.
  explicit WeightPacker(bool rounds) : rounds_(rounds) {}

  /// For a product with so many `rows`, which may be unknown.
  Tensor pack(const Tensor& weight, int64_t rows);

 private:
  bool rounds_;
  int64_t elements_ = 0;  ///< Packed so far.
  /// By a matrix, and whether it was transposed.
  std::map<std::pair<const ir::Value*, bool>, Tensor> packed_;
};

}  // namespace pullback::passes
