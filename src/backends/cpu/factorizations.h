#pragma once

#include <cstdint>
#include <span>

// Linear algebra on single matrices. Its source is slow to compile, so it includes nothing else of
// the project's.
namespace pullback::cpu {

enum class Factorization : std::uint8_t {
  kDet,
  kSlogdet,
  kCofactors,
  kLu,
  kSolve,
  kSolveTriangular,
  kCholesky,
  kQr,
  kSvd,
  kEigh,
  kEig
};

/// A row-major matrix.
struct MatrixView {
  const double* data;
  std::int64_t rows;
  std::int64_t columns;
};

/// The attributes of the ops.
struct FactorOptions {
  bool lower = false;
  bool unit_diagonal = false;
  bool complete = false;
};

/// Computes `op` for one matrix of each input, and writes its results in row-major order. It leaves
/// them as they are if it does not converge, and throws `std::domain_error` if there is no answer.
void factorize(Factorization op, std::span<const MatrixView> inputs, const FactorOptions& options,
               std::span<double* const> outputs);

}  // namespace pullback::cpu
