// Factorisations by Eigen. Its templates are slow to compile, so all use one kind of f64 matrix.
#include "backends/cpu/factorizations.h"

#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <cmath>
#include <stdexcept>
#include <vector>

namespace pullback::cpu {
namespace {

using std::int64_t;
using Matrix = Eigen::MatrixXd;
using Matrices = std::vector<Matrix>;
using PivotedLu = Eigen::PartialPivLU<Matrix>;

Matrix number(double value) { return Matrix::Constant(1, 1, value); }

bool is_singular(const PivotedLu& lu) { return (lu.matrixLU().diagonal().array() == 0).any(); }

Matrices det(const Matrices& in, const FactorOptions& /*options*/) {
  return {number(in[0].size() == 0 ? 1 : PivotedLu(in[0]).determinant())};
}

Matrices slogdet(const Matrices& in, const FactorOptions& /*options*/) {
  if (in[0].size() == 0) return {number(1), number(0)};
  const PivotedLu lu(in[0]);
  auto sign = static_cast<double>(lu.permutationP().determinant());
  double log_abs = 0;
  for (const double pivot : lu.matrixLU().diagonal()) {
    sign *= pivot > 0 ? 1 : pivot < 0 ? -1 : pivot;
    log_abs += std::log(std::fabs(pivot));
  }
  return {number(sign + 0), number(log_abs)};
}

Matrices lu(const Matrices& in, const FactorOptions& /*options*/) {
  const PivotedLu lu(in[0]);
  Matrix rows(in[0].rows(), 1);
  for (int64_t i = 0; i < rows.size(); ++i)
    rows(lu.permutationP().indices()(i)) = static_cast<double>(i);
  return {lu.matrixLU(), rows};
}

Matrices solve(const Matrices& in, const FactorOptions& /*options*/) {
  const PivotedLu lu(in[0]);
  if (is_singular(lu)) throw std::domain_error("the matrix is singular");
  return {lu.solve(in[1])};
}

Matrices solve_triangular(const Matrices& in, const FactorOptions& options) {
  // Reversing the order of rows and columns makes a lower triangle an upper one.
  const bool lower = options.lower;
  Matrix a = lower ? Matrix(in[0].reverse()) : in[0];
  Matrix x = lower ? Matrix(in[1].reverse()) : in[1];
  if (options.unit_diagonal) a.diagonal().setOnes();
  a.triangularView<Eigen::Upper>().solveInPlace(x);
  return {lower ? Matrix(x.reverse()) : x};
}

Matrices cholesky(const Matrices& in, const FactorOptions& /*options*/) {
  const Eigen::LLT<Matrix> factors(in[0]);
  if (factors.info() != Eigen::Success)
    throw std::domain_error("the matrix is not positive definite");
  return {factors.matrixL()};
}

Matrices qr(const Matrices& in, const FactorOptions& options) {
  const Matrix& a = in[0];
  const Eigen::HouseholderQR<Matrix> factors(a);
  Matrix q = Matrix::Identity(a.rows(), options.complete ? a.rows() : a.cols());
  factors.householderQ().applyThisOnTheLeft(q);
  Matrices results{q.leftCols(a.cols()),
                   factors.matrixQR().topRows(a.cols()).triangularView<Eigen::Upper>()};
  if (options.complete) results.emplace_back(q.rightCols(a.rows() - a.cols()));
  return results;
}

Matrices svd(const Matrices& in, const FactorOptions& /*options*/) {
  if (!in[0].allFinite()) return {};
  const Eigen::BDCSVD<Matrix> factors(in[0], Eigen::ComputeThinU | Eigen::ComputeThinV);
  if (factors.info() != Eigen::Success) return {};
  return {factors.matrixU(), factors.singularValues(), factors.matrixV()};
}

Matrices cofactors(const Matrices& in, const FactorOptions& options) {
  const PivotedLu lu(in[0]);
  const int64_t size = in[0].rows();
  if (!is_singular(lu)) {
    const Matrix identity = Matrix::Identity(size, size);
    return {Matrix(lu.solve(identity)).transpose() * lu.determinant()};
  }
  // Only the last singular value is surely zero, and it is a factor of every term but one.
  const Matrices parts = svd(in, options);
  if (parts.empty()) return {};
  const double scale = PivotedLu(parts[0]).determinant() * PivotedLu(parts[2]).determinant() *
                       parts[1].topRows(size - 1).prod();
  return {parts[0].col(size - 1) * parts[2].col(size - 1).transpose() * scale};
}

Matrices eigh(const Matrices& in, const FactorOptions& /*options*/) {
  const Eigen::SelfAdjointEigenSolver<Matrix> system(in[0]);
  if (system.info() != Eigen::Success) return {};
  return {system.eigenvalues(), system.eigenvectors()};
}

Matrices eig(const Matrices& in, const FactorOptions& /*options*/) {
  if (!in[0].allFinite()) return {};
  const Eigen::EigenSolver<Matrix> system(in[0]);
  if (system.info() != Eigen::Success) return {};
  const int64_t size = in[0].rows();
  Matrix values(size, 2);
  Matrix vectors = Matrix::Zero(size, 2 * size);
  for (int64_t i = 0; i < size; ++i) {
    values(i, 0) = system.eigenvalues()(i).real();
    values(i, 1) = system.eigenvalues()(i).imag();
    // A conjugate pair shares two columns: the real and imaginary parts of the first one's vector.
    const int64_t first = values(i, 1) < 0 ? i - 1 : i;
    vectors.col(2 * i) = system.pseudoEigenvectors().col(first);
    if (values(i, 1) != 0)
      vectors.col(2 * i + 1) =
          system.pseudoEigenvectors().col(first + 1) * (first == i ? 1.0 : -1.0);
  }
  return {values, vectors};
}

/// In the order of `Factorization`.
constexpr Matrices (*kFunctions[])(const Matrices&, const FactorOptions&) = {
    det, slogdet, cofactors, lu, solve, solve_triangular, cholesky, qr, svd, eigh, eig};

Matrix read(const MatrixView& view) {
  Matrix matrix(view.rows, view.columns);
  for (int64_t row = 0; row < view.rows; ++row) {
    for (int64_t column = 0; column < view.columns; ++column)
      matrix(row, column) = view.data[row * view.columns + column];
  }
  return matrix;
}

void write(const Matrix& matrix, double* to) {
  for (int64_t row = 0; row < matrix.rows(); ++row) {
    for (int64_t column = 0; column < matrix.cols(); ++column) *to++ = matrix(row, column);
  }
}

}  // namespace

void factorize(Factorization op, std::span<const MatrixView> inputs, const FactorOptions& options,
               std::span<double* const> outputs) {
  Matrices matrices;
  for (const MatrixView& input : inputs) matrices.push_back(read(input));
  const Matrices results = kFunctions[static_cast<size_t>(op)](matrices, options);
  for (size_t i = 0; i < results.size(); ++i) write(results[i], outputs[i]);
}

}  // namespace pullback::cpu
