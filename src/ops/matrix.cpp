#include "pullback/ops/matrix.h"

#include "ops/ranked.h"
#include "ops/rules.h"

namespace pullback {
namespace {

using namespace ops;

Tensor index(const Operand& value) { return scalar(value, DType::kInt64); }

/// The offset of the diagonal that each element of a matrix is on.
Tensor offsets(const Operand& rows, const Operand& columns) {
  const auto positions = [](const Tensor& count) {
    return arange(0, checked(count, count >= 0, "a matrix cannot have a negative size"));
  };
  return positions(index(columns)) - expand_dims(positions(index(rows)), 1);
}

void require_matrices(const Tensor& x) {
  if (x.has_rank() && x.rank() < 2)
    fail("expected a matrix, but got {}", to_string(ir::type_of(x)));
}

Tensor offsets(const Tensor& x) {
  require_matrices(x);
  return offsets(size_of(x, -2), size_of(x, -1));
}

Tensor kept(const Tensor& x, const Tensor& mask) {
  return where(mask, x, zeros(Shape(), x.dtype()));
}

/// Each matrix as one row, and the places there of one diagonal.
std::pair<Tensor, Tensor> flat_diagonal(const Tensor& x, const Operand& offset) {
  require_matrices(x);
  const Tensor rows = size_of(x, -2);
  const Tensor columns = size_of(x, -1);
  const Tensor row = maximum(-index(offset), 0);
  const Tensor column = maximum(index(offset), 0);
  const Tensor steps = arange(0, minimum(rows - row, columns - column));
  return {reshape(x, concatenate({shape_part(x, 0, -2), ravel(rows * columns)})),
          (row + steps) * columns + column + steps};
}

}  // namespace

Tensor dot(const Tensor& a, const Tensor& b) {
  return once_ranked({a, b}, a.dtype(), [](const Tensors& in) {
    if (in[0].rank() == 0 || in[1].rank() == 0) return in[0] * in[1];
    return in[1].rank() <= 2 ? matmul(in[0], in[1]) : tensordot(in[0], in[1], {-1}, {-2});
  });
}

Tensor outer(const Tensor& a, const Tensor& b) { return expand_dims(ravel(a), 1) * ravel(b); }

Tensor cross(const Tensor& a, const Tensor& b) {
  const auto turned = [](const Tensor& x, const Shape& order) {
    return take(checked(x, equal(size_of(x, -1), 3), "cross takes vectors of length 3"),
                Tensor::from(order), -1);
  };
  return turned(a, {1, 2, 0}) * turned(b, {2, 0, 1}) - turned(a, {2, 0, 1}) * turned(b, {1, 2, 0});
}

Tensor eye(const Operand& rows, const std::optional<Operand>& columns, const Operand& offset,
           DType dtype) {
  return astype(equal(offsets(rows, columns.value_or(rows)), index(offset)), dtype);
}

Tensor tri(const Operand& rows, const std::optional<Operand>& columns, const Operand& offset,
           DType dtype) {
  return astype(offsets(rows, columns.value_or(rows)) <= index(offset), dtype);
}

Tensor tril(const Tensor& x, const Operand& offset) { return kept(x, offsets(x) <= index(offset)); }
Tensor triu(const Tensor& x, const Operand& offset) { return kept(x, offsets(x) >= index(offset)); }

Tensor band_part(const Tensor& x, const Operand& below, const Operand& above) {
  const Tensor along = offsets(x);
  return kept(x, ((index(below) < 0) | (-along <= index(below))) &
                     ((index(above) < 0) | (along <= index(above))));
}

Tensor diagonal(const Tensor& x, const Operand& offset) {
  const auto [flat, places] = flat_diagonal(x, offset);
  return take(flat, places, -1);
}

Tensor set_diagonal(const Tensor& x, const Operand& values, const Operand& offset) {
  const auto [flat, places] = flat_diagonal(x, offset);
  return reshape(scatter(flat, places, ir::as_tensor(values, x.dtype()), -1), shape_of(x));
}

Tensor diagonal_matrix(const Tensor& x, const Operand& offset) {
  const Tensor side = ravel(size_of(x, -1) + abs(index(offset)));
  return set_diagonal(zeros(concatenate({shape_part(x, 0, -1), side, side}), x.dtype()), x, offset);
}

Tensor diag(const Tensor& x, const Operand& offset) {
  return once_ranked({x, index(offset)}, x.dtype(), [](const Tensors& in) {
    if (in[0].rank() == 1) return diagonal_matrix(in[0], in[1]);
    if (in[0].rank() == 2) return diagonal(in[0], in[1]);
    fail("diag takes a vector or a matrix, not {}", to_string(ir::type_of(in[0])));
  });
}

Tensor trace(const Tensor& x, const Operand& offset) { return sum(diagonal(x, offset), -1); }

}  // namespace pullback
