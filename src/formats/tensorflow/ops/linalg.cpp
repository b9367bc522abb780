// Matrices and their factorisations.
#include "pullback/ops/linalg.h"

#include "formats/tensorflow/node.h"
#include "pullback/ops/matrix.h"

namespace pullback::tensorflow {
namespace {

using ops::transposed;

Tensor matrix_input(const TfNode& node) {
  return node.flag("adjoint") ? transposed(node.input()) : node.input();
}

TfOutputs Einsum(const TfNode& node) { return einsum(node.text("equation"), node.inputs()); }
TfOutputs Cross(const TfNode& node) { return cross(node.input(0), node.input(1)); }

/// The result has the axes of the input twice.
TfOutputs Diag(const TfNode& node) {
  const Tensor shape = shape_of(node.input());
  return reshape(diagonal_matrix(ravel(node.input())), concatenate({shape, shape}));
}

TfOutputs DiagPart(const TfNode& node) {
  const Tensor shape = shape_part(node.input(), 0, floor_divide(ops::early_rank(node.input()), 2));
  return reshape(diagonal(reshape(node.input(), joined({prod(shape), prod(shape)}))), shape);
}

/// The diagonal that input `i` chooses, in the versions that have it.
int64_t offset_of(const TfNode& node, size_t i) {
  if (i >= node.input_count()) return 0;
  node.ignore({"align"});  // Of diagonals with different lengths.
  const Shape range = node.known_integers(i);
  if (range.empty() || range.front() != range.back()) throw Unsupported("several diagonals");
  return range[0];
}

/// The later versions take the rows, the columns and the value of the other elements.
TfOutputs MatrixDiag(const TfNode& node) {
  const Tensor x = node.input();
  if (node.input_count() == 1) return diagonal_matrix(x);
  const int64_t offset = offset_of(node, 1);
  const Tensor given_rows = node.indices(2);
  const Tensor given_columns = node.indices(3);
  const Tensor square = astype((given_rows < 0) & (given_columns < 0), DType::kInt64);
  const Tensor rows =
      size_of(x, -1) + std::max<int64_t>(-offset, 0) + square * std::max<int64_t>(offset, 0);
  const Tensor columns =
      size_of(x, -1) + std::max<int64_t>(offset, 0) + square * std::max<int64_t>(-offset, 0);
  const Tensor shape = joined({shape_part(x, 0, -1), where(given_rows < 0, rows, given_rows),
                               where(given_columns < 0, columns, given_columns)});
  return set_diagonal(broadcast_to(node.input(4), shape), x, offset);
}

TfOutputs MatrixDiagPart(const TfNode& node) { return diagonal(node.input(), offset_of(node, 1)); }

TfOutputs MatrixSetDiag(const TfNode& node) {
  return set_diagonal(node.input(), node.input(1), offset_of(node, 2));
}

TfOutputs MatrixBandPart(const TfNode& node) {
  return band_part(node.input(), node.indices(1), node.indices(2));
}

TfOutputs LogMatrixDeterminant(const TfNode& node) {
  const linalg::LogDeterminant result = linalg::slogdet(node.input());
  return {result.sign, result.log_abs};
}

TfOutputs MatrixInverse(const TfNode& node) { return linalg::inv(matrix_input(node)); }
TfOutputs MatrixSolve(const TfNode& node) {
  return linalg::solve(matrix_input(node), node.input(1));
}

TfOutputs MatrixTriangularSolve(const TfNode& node) {
  return linalg::solve_triangular(matrix_input(node), node.input(1),
                                  {.lower = node.flag("lower", true) != node.flag("adjoint")});
}

/// Only the lower triangle is read, but both share the gradient.
TfOutputs Cholesky(const TfNode& node) {
  const Tensor x = node.input();
  return linalg::cholesky(with_gradient_of(x, (x + transposed(x)) / 2));
}

TfOutputs Lu(const TfNode& node) {
  const linalg::Lu result = linalg::lu(node.input());
  return {result.factors, astype(result.rows, node.dtype("output_idx_type", DType::kInt32))};
}

TfOutputs Qr(const TfNode& node) {
  const linalg::Qr result = linalg::qr(node.input(), node.flag("full_matrices"));
  return {result.q, result.r};
}

Tensor nothing_like(const Tensor& x) { return zeros({0}, x.dtype()); }

TfOutputs Svd(const TfNode& node) {
  const bool has_vectors = node.flag("compute_uv", true);
  const linalg::Svd result = linalg::svd(node.input(), node.flag("full_matrices") && has_vectors);
  if (has_vectors) return {result.s, result.u, transposed(result.vh)};
  return {result.s, nothing_like(result.s), nothing_like(result.s)};
}

TfOutputs SelfAdjointEig(const TfNode& node) {
  const linalg::Eigensystem result = linalg::eigh(node.input());
  return {result.values,
          node.flag("compute_v", true) ? result.vectors : nothing_like(result.values)};
}

}  // namespace

void add_linalg_importers(Importers& table) {
  table.add({
      {"Einsum", Einsum},
      {"Cross", Cross},
      {"Diag", Diag},
      {"DiagPart", DiagPart},
      {"MatrixDiag", MatrixDiag},
      {"MatrixDiagV2", MatrixDiag},
      {"MatrixDiagV3", MatrixDiag},
      {"BatchMatrixDiag", MatrixDiag},
      {"MatrixDiagPart", MatrixDiagPart},
      {"MatrixDiagPartV2", MatrixDiagPart},
      {"MatrixDiagPartV3", MatrixDiagPart},
      {"MatrixSetDiag", MatrixSetDiag},
      {"MatrixSetDiagV2", MatrixSetDiag},
      {"MatrixSetDiagV3", MatrixSetDiag},
      {"BatchMatrixSetDiag", MatrixSetDiag},
      {"MatrixBandPart", MatrixBandPart},
      {"MatrixDeterminant", unary<linalg::det>},
      {"BatchMatrixDeterminant", unary<linalg::det>},
      {"LogMatrixDeterminant", LogMatrixDeterminant, nullptr, "sign log_abs_determinant"},
      {"MatrixInverse", MatrixInverse},
      {"BatchMatrixInverse", MatrixInverse},
      {"MatrixSolve", MatrixSolve},
      {"MatrixTriangularSolve", MatrixTriangularSolve},
      {"Cholesky", Cholesky},
      {"Lu", Lu, nullptr, "lu p"},
      {"Qr", Qr, nullptr, "q r"},
      {"Svd", Svd, nullptr, "s u v"},
      {"SelfAdjointEigV2", SelfAdjointEig, nullptr, "e v"},
  });
}

}  // namespace pullback::tensorflow
