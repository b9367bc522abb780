// Diagonals, triangles and factorisations.
#include "pullback/ops/linalg.h"

#include "formats/samediff/node.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/nn.h"

namespace pullback::samediff {
namespace {

using ops::joined;
using ops::transposed;

/// The axes of each operand follow their number.
OpOutputs Tensordot(const SdNode& node) {
  if (node.flag(0) || node.flag(1) || node.flag(2)) fail("it transposes an operand or its result");
  const Shape left = node.integers(1, node.integer(0));
  const Shape right = node.integers(left.size() + 2, node.integer(left.size() + 1));
  return tensordot(node.input(), node.input_like_first(1), left, right);
}

OpOutputs Cross(const SdNode& node) { return cross(node.input(), node.input_like_first(1)); }

/// Takes the rows, the columns and the shape of a batch, after the negated letter of an order.
OpOutputs Eye(const SdNode& node) {
  node.ignore(kReals, 0);  // The dtype.
  Shape sizes = node.integers();
  if (!sizes.empty() && sizes[0] < 0) sizes.erase(sizes.begin());
  const auto size = [&](size_t i) {
    if (node.has_input(0)) return ops::as_scalar(node.indices(node.has_input(i) ? i : 0));
    if (sizes.empty()) fail("it has no size");
    return node.literal(sizes[i < sizes.size() ? i : 0]);
  };
  const Tensor batch =
      node.has_input(2) ? node.indices(2) : Tensor::from(Dims(sizes).sub(2).to_vector());
  return broadcast_to(eye(size(0), size(1), 0, node.dtype()), joined({batch, size(0), size(1)}));
}

OpOutputs Tri(const SdNode& node) {
  const int64_t rows = node.integer(0);
  return tri(node.literal(rows), node.literal(node.integer(1, rows)), node.integer(2, 0),
             node.dtype());
}

OpOutputs Triu(const SdNode& node) { return triu(node.input(), node.integer(0, 0)); }

OpOutputs BandPart(const SdNode& node) {
  return band_part(node.input(), node.index_or_integer(1, 0), node.index_or_integer(2, 1));
}

/// An array of any rank becomes one of twice that.
OpOutputs Diag(const SdNode& node) {
  const Tensor shape = shape_of(node.input());
  return reshape(diagonal_matrix(ravel(node.input())), joined({shape, shape}));
}

OpOutputs DiagPart(const SdNode& node) {
  const Tensor& x = node.input();
  const Tensor half = slice(shape_of(x), 0, floor_divide(rank_of(x), 2), 0);
  return reshape(diagonal(reshape(x, joined({prod(half), prod(half)}))), half);
}

OpOutputs MatrixDiag(const SdNode& node) { return diagonal_matrix(node.input()); }
OpOutputs MatrixDiagPart(const SdNode& node) { return diagonal(node.input()); }
OpOutputs SetDiag(const SdNode& node) {
  return set_diagonal(node.input(), node.input_like_first(1));
}
OpOutputs Trace(const SdNode& node) { return trace(node.input()); }

/// Of a positive definite matrix.
OpOutputs LogDeterminant(const SdNode& node) {
  return 2 * sum(log(diagonal(linalg::cholesky(node.input()))), -1);
}

OpOutputs Solve(const SdNode& node) {
  return linalg::solve(node.flag(0) ? transposed(node.input()) : node.input(), node.input(1));
}

OpOutputs SolveTriangular(const SdNode& node) {
  const bool is_adjoint = node.flag(1);
  return linalg::solve_triangular(is_adjoint ? transposed(node.input()) : node.input(),
                                  node.input(1), {.lower = node.flag(0, true) != is_adjoint});
}

/// Only the fast method, by the normal equations, regularises.
OpOutputs LeastSquares(const SdNode& node) {
  const Tensor& a = node.input();
  const double ridge = node.real(0, 0);
  if (!node.flag(0, true) || ridge == 0) return linalg::lstsq(a, node.input(1));
  return linalg::solve(matmul(transposed(a), a) + ridge * eye(size_of(a, -1), {}, 0, a.dtype()),
                       matmul(transposed(a), node.input(1)));
}

OpOutputs Lu(const SdNode& node) {
  node.ignore(kIntegers, 0);  // The dtype of the permutation.
  const linalg::Lu found = linalg::lu(node.input());
  return {found.factors, found.rows};
}

OpOutputs Qr(const SdNode& node) {
  const linalg::Qr found = linalg::qr(node.input(), node.flag(0));
  return {found.q, found.r};
}

OpOutputs Svd(const SdNode& node) {
  node.ignore(kIntegers, 2);  // The size at which ND4J changes its algorithm.
  const bool has_vectors = node.integer(1, 0) != 0;
  const linalg::Svd found = linalg::svd(node.input(), node.integer(0) != 0 && has_vectors);
  return {found.s, found.u, transposed(found.vh)};
}

OpOutputs Eig(const SdNode& node) {
  const linalg::Eigensystem found = linalg::eig(node.input());
  return {found.values, found.vectors};
}

}  // namespace

void add_linalg_importers(Importers& table) {
  table.add({
      {"tensordot", Tensordot},
      {"cross", Cross},
      {"eye", Eye},
      {"tri", Tri},
      {"triu", Triu},
      {"matrix_band_part", BandPart},
      {"diag", Diag},
      {"diag_part", DiagPart},
      {"matrix_diag", MatrixDiag},
      {"matrix_diag_part", MatrixDiagPart},
      {"matrix_set_diag", SetDiag},
      {"trace", Trace},
      {"matrix_determinant", Unary<linalg::det>},
      {"matrix_inverse", Unary<linalg::inv>},
      {"cholesky", Unary<linalg::cholesky>},
      {"logdet", LogDeterminant},
      {"solve", Solve},
      {"triangular_solve", SolveTriangular},
      {"lstsq", LeastSquares},
      {"lu", Lu},
      {"qr", Qr},
      {"svd", Svd},
      {"eig", Eig},
  });
}

}  // namespace pullback::samediff
