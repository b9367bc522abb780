// Factorisations by Eigen. Its templates are slow to compile, so all use one kind of f64 matrix.
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <cmath>
#include <vector>

#include "graph/kernel.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;
using Matrix = Eigen::MatrixXd;
using Matrices = std::vector<Matrix>;
using Lu = Eigen::PartialPivLU<Matrix>;

/// From one matrix of each input, one array of each output, as a matrix that is read by rows.
using Function = Matrices (*)(const Matrices& inputs, const ir::Attributes& attributes);

Matrix read_matrix(const Array& array, int64_t index) {
  Matrix matrix(array.shape[array.rank() - 2], array.shape.back());
  const double* from = array.as<double>() + index * matrix.size();
  for (int64_t row = 0; row < matrix.rows(); ++row) {
    for (int64_t column = 0; column < matrix.cols(); ++column) matrix(row, column) = *from++;
  }
  return matrix;
}

void write_matrix(const Matrix& matrix, const Array& array, int64_t index) {
  double* to = array.as<double>() + index * matrix.size();
  for (int64_t row = 0; row < matrix.rows(); ++row) {
    for (int64_t column = 0; column < matrix.cols(); ++column) *to++ = matrix(row, column);
  }
}

/// A function that gives no results has failed to converge, and its outputs are NaN.
void for_each_matrix(Call& call, Function function) {
  std::vector<Array> inputs;
  std::vector<Array> outputs;
  int64_t size = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i)
    inputs.push_back(clone(call.input(i), DType::kFloat64, *call.environment.scratch));
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    size += outputs.emplace_back(call.scratch(DType::kFloat64, call.shape(i))).size();
    copy(Array::scalar(std::nan(""), DType::kFloat64), outputs.back());
  }
  const Dims& shape = inputs[0].shape;
  const int64_t count = size == 0 ? 0 : product(shape.sub(0, shape.size() - 2));
  parallel_for(count, 1000 + product(shape.sub(shape.size() - 2)) * shape.back(),
               [&](const Share& share) {
                 for (int64_t index = share.begin; index < share.end; ++index) {
                   Matrices matrices;
                   for (const Array& input : inputs) matrices.push_back(read_matrix(input, index));
                   const Matrices results = function(matrices, call.attributes);
                   for (size_t i = 0; i < results.size(); ++i)
                     write_matrix(results[i], outputs[i], index);
                 }
               });
  for (size_t i = 0; i < outputs.size(); ++i) copy(outputs[i], call.allocate(i));
}

Matrix number(double value) { return Matrix::Constant(1, 1, value); }

bool is_singular(const Lu& lu) { return (lu.matrixLU().diagonal().array() == 0).any(); }

Matrices det(const Matrices& in, const ir::Attributes& /*attributes*/) {
  return {number(in[0].size() == 0 ? 1 : Lu(in[0]).determinant())};
}

Matrices slogdet(const Matrices& in, const ir::Attributes& /*attributes*/) {
  if (in[0].size() == 0) return {number(1), number(0)};
  const Lu lu(in[0]);
  auto sign = static_cast<double>(lu.permutationP().determinant());
  double log_abs = 0;
  for (const double pivot : lu.matrixLU().diagonal()) {
    sign *= pivot > 0 ? 1 : pivot < 0 ? -1 : pivot;
    log_abs += std::log(std::fabs(pivot));
  }
  return {number(sign + 0), number(log_abs)};
}

Matrices lu(const Matrices& in, const ir::Attributes& /*attributes*/) {
  const Lu lu(in[0]);
  Matrix rows(in[0].rows(), 1);
  for (int64_t i = 0; i < rows.size(); ++i)
    rows(lu.permutationP().indices()(i)) = static_cast<double>(i);
  return {lu.matrixLU(), rows};
}

Matrices solve(const Matrices& in, const ir::Attributes& /*attributes*/) {
  const Lu lu(in[0]);
  if (is_singular(lu)) fail("the matrix is singular");
  return {lu.solve(in[1])};
}

Matrices solve_triangular(const Matrices& in, const ir::Attributes& attributes) {
  // Reversing the order of rows and columns makes a lower triangle an upper one.
  const bool lower = attributes.flag("lower");
  Matrix a = lower ? Matrix(in[0].reverse()) : in[0];
  Matrix x = lower ? Matrix(in[1].reverse()) : in[1];
  if (attributes.flag("unit_diagonal")) a.diagonal().setOnes();
  a.triangularView<Eigen::Upper>().solveInPlace(x);
  return {lower ? Matrix(x.reverse()) : x};
}

Matrices cholesky(const Matrices& in, const ir::Attributes& /*attributes*/) {
  const Eigen::LLT<Matrix> factors(in[0]);
  if (factors.info() != Eigen::Success) fail("the matrix is not positive definite");
  return {factors.matrixL()};
}

Matrices factor_qr(const Matrix& a, bool complete) {
  const Eigen::HouseholderQR<Matrix> factors(a);
  Matrix q = Matrix::Identity(a.rows(), complete ? a.rows() : a.cols());
  factors.householderQ().applyThisOnTheLeft(q);
  Matrices results{q.leftCols(a.cols()),
                   factors.matrixQR().topRows(a.cols()).triangularView<Eigen::Upper>()};
  if (complete) results.emplace_back(q.rightCols(a.rows() - a.cols()));
  return results;
}

Matrices qr(const Matrices& in, const ir::Attributes& attributes) {
  return factor_qr(in[0], attributes.flag("complete"));
}

Matrices svd(const Matrices& in, const ir::Attributes& /*attributes*/) {
  if (!in[0].allFinite()) return {};
  const Eigen::BDCSVD<Matrix> factors(in[0], Eigen::ComputeThinU | Eigen::ComputeThinV);
  if (factors.info() != Eigen::Success) return {};
  return {factors.matrixU(), factors.singularValues(), factors.matrixV()};
}

Matrices cofactors(const Matrices& in, const ir::Attributes& attributes) {
  const Lu lu(in[0]);
  const int64_t size = in[0].rows();
  if (!is_singular(lu)) {
    const Matrix identity = Matrix::Identity(size, size);
    return {Matrix(lu.solve(identity)).transpose() * lu.determinant()};
  }
  // Only the last singular value is surely zero, and it is a factor of every term but one.
  const Matrices parts = svd(in, attributes);
  if (parts.empty()) return {};
  const double scale =
      Lu(parts[0]).determinant() * Lu(parts[2]).determinant() * parts[1].topRows(size - 1).prod();
  return {parts[0].col(size - 1) * parts[2].col(size - 1).transpose() * scale};
}

Matrices eigh(const Matrices& in, const ir::Attributes& /*attributes*/) {
  const Eigen::SelfAdjointEigenSolver<Matrix> system(in[0]);
  if (system.info() != Eigen::Success) return {};
  return {system.eigenvalues(), system.eigenvectors()};
}

Matrices eig(const Matrices& in, const ir::Attributes& /*attributes*/) {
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

template <Function kFunction>
void kernel(Call& call) {
  for_each_matrix(call, kFunction);
}

const ir::Kernels kKernels{
    {"det", kernel<det>},
    {"slogdet", kernel<slogdet>},
    {"cofactors", kernel<cofactors>},
    {"lu", kernel<lu>},
    {"solve", kernel<solve>},
    {"solve_triangular", kernel<solve_triangular>},
    {"cholesky", kernel<cholesky>},
    {"qr", kernel<qr>},
    {"svd", kernel<svd>},
    {"eigh", kernel<eigh>},
    {"eig", kernel<eig>},
};

}  // namespace
}  // namespace pullback::cpu
