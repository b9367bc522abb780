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
Outputs Tensordot(const Node& node) {
  if (node.flag(0) || node.flag(1) || node.flag(2)) fail("it transposes an operand or its result");
  const Shape left = node.integers(1, node.integer(0));
  const Shape right = node.integers(left.size() + 2, node.integer(left.size() + 1));
  return tensordot(node.input(), node.input_like_first(1), left, right);
}

Outputs Cross(const Node& node) { return cross(node.input(), node.input_like_first(1)); }

/// Takes the rows, the columns and the shape of a batch, after the negated letter of an order.
Outputs Eye(const Node& node) {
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

Outputs Tri(const Node& node) {
  const int64_t rows = node.integer(0);
  return tri(node.literal(rows), node.literal(node.integer(1, rows)), node.integer(2, 0),
             node.dtype());
}

Outputs Triu(const Node& node) { return triu(node.input(), node.integer(0, 0)); }

Outputs BandPart(const Node& node) {
  return band_part(node.input(), node.index_or_integer(1, 0), node.index_or_integer(2, 1));
}

/// An array of any rank becomes one of twice that.
Outputs Diag(const Node& node) {
  const Tensor shape = shape_of(node.input());
  return reshape(diagonal_matrix(ravel(node.input())), joined({shape, shape}));
}

Outputs DiagPart(const Node& node) {
  const Tensor& x = node.input();
  const Tensor half = slice(shape_of(x), 0, floor_divide(rank_of(x), 2), 0);
  return reshape(diagonal(reshape(x, joined({prod(half), prod(half)}))), half);
}

Outputs MatrixDiag(const Node& node) { return diagonal_matrix(node.input()); }
Outputs MatrixDiagPart(const Node& node) { return diagonal(node.input()); }
Outputs SetDiag(const Node& node) { return set_diagonal(node.input(), node.input_like_first(1)); }
Outputs Trace(const Node& node) { return trace(node.input()); }

/// Of a positive definite matrix.
Outputs LogDeterminant(const Node& node) {
  return 2 * sum(log(diagonal(linalg::cholesky(node.input()))), -1);
}

Outputs Solve(const Node& node) {
  return linalg::solve(node.flag(0) ? transposed(node.input()) : node.input(), node.input(1));
}

Outputs SolveTriangular(const Node& node) {
  const bool is_adjoint = node.flag(1);
  return linalg::solve_triangular(is_adjoint ? transposed(node.input()) : node.input(),
                                  node.input(1), {.lower = node.flag(0, true) != is_adjoint});
}

/// Only the fast method, by the normal equations, regularises.
Outputs LeastSquares(const Node& node) {
  const Tensor& a = node.input();
  const double ridge = node.real(0, 0);
  if (ridge == 0 || !node.flag(0, true)) return linalg::lstsq(a, node.input(1));
  return linalg::solve(matmul(transposed(a), a) + ridge * eye(size_of(a, -1), {}, 0, a.dtype()),
                       matmul(transposed(a), node.input(1)));
}

Outputs Lu(const Node& node) {
  const linalg::Lu found = linalg::lu(node.input());
  return {found.factors, found.rows};
}

Outputs Qr(const Node& node) {
  const linalg::Qr found = linalg::qr(node.input(), node.flag(0));
  return {found.q, found.r};
}

Outputs Svd(const Node& node) {
  const linalg::Svd found = linalg::svd(node.input(), node.integer(0) != 0 && node.integer(1) != 0);
  return {found.s, found.u, transposed(found.vh)};
}

Outputs Eig(const Node& node) {
  const linalg::Eigensystem found = linalg::eig(node.input());
  return {found.values, found.vectors};
}

const Importers kMatrices({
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

}  // namespace
}  // namespace pullback::samediff
