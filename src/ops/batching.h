#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "graph/op.h"

namespace pullback::ir {

/// What a batching rule sees: an op's operands, some of which have one more leading axis. The rule
/// gives results that have it too, or none to have the op run once for each row. An element of a
/// batched list has the axis, and the list's length is the same for all rows.
struct Batching {
  const Op& op;
  const Attributes& attributes;
  Tensors inputs;
  std::vector<bool> batched;
  Tensor count;  ///< The length of the axis, as a vector of one.

  /// Whether no operand from `first` on is batched.
  [[nodiscard]] bool shares_from(size_t first) const;
  /// The rank of one row of an operand.
  [[nodiscard]] Tensor row_rank(size_t i) const;
  /// The operand with the axis, broadcast if it has none.
  [[nodiscard]] Tensor rows(size_t i) const;
  /// The operand such that it broadcasts, row by row, against a batch whose rows have `rank` axes.
  [[nodiscard]] Tensor aligned(size_t i, const Tensor& rank) const;
  /// The batch's length, and then `shape`.
  [[nodiscard]] Tensor leading(const Tensor& shape) const;
  /// Applies the op to `inputs` as they now are. An attribute "axis" is taken to be one of a row.
  [[nodiscard]] Tensors apply() const;
};

}  // namespace pullback::ir

// The rules that several ops share.
namespace pullback::ops {

using ir::Batching;

/// The axes of a batch that are these axes of a row.
Tensor past_batch(const Tensor& axes);

/// The length of a vector, as data if it is known.
Tensor length_of(const Tensor& vector);

Tensors batch_elementwise(Batching& batch);

/// For an op that treats the leading axes of all operands alike, but for its "axis" if it has one.
Tensors batch_leading(Batching& batch);

/// For an op whose operand 1 lists axes of operand 0.
Tensors batch_along_axes(Batching& batch);

/// For an op with a batch of its own, into which the rows are merged. The lists give its axis in
/// each operand and result; an operand without one must not be batched.
Tensors batch_merged(Batching& batch, std::initializer_list<std::optional<int64_t>> operand_axes,
                     std::initializer_list<int64_t> result_axes);

/// `batch_merged` for an image in operand 0 and in the result.
Tensors batch_images(Batching& batch);

}  // namespace pullback::ops
