#pragma once

#include "ops/rules.h"

// What the solvers and the factorisations share.
namespace pullback::ops {

/// An op's first operand as a batch of matrices, from which the types of its results follow.
struct MatrixBatch {
  explicit MatrixBatch(const Inference& in) : dtype(in.common_dtype(0, 0)) {
    const std::optional<Dims>& shape = in.shape(0);
    if (!shape) return;
    if (shape->size() < 2) fail("{} takes matrices, not {}", in.op.name, to_string(in.type(0)));
    batch = shape->sub(0, shape->size() - 2);
    rows = (*shape)[batch->size()];
    columns = shape->back();
  }

  static MatrixBatch square(const Inference& in) {
    MatrixBatch a(in);
    if (!ir::compatible(Dims{a.rows}, Dims{a.columns})) {
      fail("{} takes square matrices, not {}", in.op.name, to_string(in.type(0)));
    }
    a.rows = a.columns = std::max(a.rows, a.columns);
    return a;
  }

  /// The type with an array of `shape` for each matrix.
  [[nodiscard]] Type each(const Dims& shape) const {
    return {dtype, batch ? std::optional(join(*batch, shape)) : std::nullopt};
  }
  [[nodiscard]] Type like() const { return each({rows, columns}); }
  /// The shorter side, or `kUnknown`.
  [[nodiscard]] int64_t shorter() const { return std::min(rows, columns); }

  DType dtype;
  std::optional<Dims> batch;
  int64_t rows = kUnknown;
  int64_t columns = kUnknown;
};

}  // namespace pullback::ops
