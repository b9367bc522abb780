// The kernels of linear algebra: each matrix of a batch is converted to f64 and factorised.
#include <cmath>
#include <stdexcept>
#include <vector>

#include "backends/cpu/factorizations.h"
#include "backends/cpu/kernels.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;

MatrixView matrix_at(const Array& array, int64_t index) {
  const int64_t rows = array.shape[array.rank() - 2];
  const int64_t columns = array.shape.back();
  return {array.as<double>() + index * rows * columns, rows, columns};
}

void for_each_matrix(Call& call, Factorization op, const FactorOptions& options) {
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
                 std::vector<MatrixView> matrices(inputs.size());
                 std::vector<double*> results(outputs.size());
                 for (int64_t index = share.begin; index < share.end; ++index) {
                   for (size_t i = 0; i < inputs.size(); ++i)
                     matrices[i] = matrix_at(inputs[i], index);
                   for (size_t i = 0; i < outputs.size(); ++i)
                     results[i] = outputs[i].as<double>() + outputs[i].size() / count * index;
                   try {
                     factorize(op, matrices, options, results);
                   } catch (const std::domain_error& error) {
                     fail("{} of {}: {}", call.op.name, describe(call.input()), error.what());
                   }
                 }
               });
  for (size_t i = 0; i < outputs.size(); ++i) copy(outputs[i], call.allocate(i));
}

template <Factorization kOp>
void plain(Call& call) {
  for_each_matrix(call, kOp, {});
}

void qr(Call& call) {
  for_each_matrix(call, Factorization::kQr, {.complete = call.attributes.flag("complete")});
}

void solve_triangular(Call& call) {
  for_each_matrix(call, Factorization::kSolveTriangular,
                  {.lower = call.attributes.flag("lower"),
                   .unit_diagonal = call.attributes.flag("unit_diagonal")});
}

}  // namespace

ir::Kernels linalg_kernels() {
  return {
      {ops::kDet, plain<Factorization::kDet>},
      {ops::kSlogdet, plain<Factorization::kSlogdet>},
      {ops::kCofactors, plain<Factorization::kCofactors>},
      {ops::kLu, plain<Factorization::kLu>},
      {ops::kSolve, plain<Factorization::kSolve>},
      {ops::kSolveTriangular, solve_triangular},
      {ops::kCholesky, plain<Factorization::kCholesky>},
      {ops::kQr, qr},
      {ops::kSvd, plain<Factorization::kSvd>},
      {ops::kEigh, plain<Factorization::kEigh>},
      {ops::kEig, plain<Factorization::kEig>},
  };
}

}  // namespace pullback::cpu
