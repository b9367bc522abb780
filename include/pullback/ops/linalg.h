#pragma once

#include <optional>

#include "pullback/ops/reduce.h"
#include "pullback/tensor.h"

// Linear algebra on floats, computed in float64. A matrix lies in the last two axes, and any others
// are a batch. The gradient of a singular or eigen vector exists where the values are distinct.
namespace pullback::linalg {

/// The determinant. It has a gradient at a singular matrix too.
Tensor det(const Tensor& a);

struct LogDeterminant {
  Tensor sign;
  Tensor log_abs;
};

/// The determinant as sign * exp(log_abs), which does not overflow.
LogDeterminant slogdet(const Tensor& a);

/// The inverse. A singular matrix is an error.
Tensor inv(const Tensor& a);
/// The pseudo-inverse. Singular values up to `tolerance` times the largest count as zero; by
/// default that is the dtype's precision times the longer side.
Tensor pinv(const Tensor& a, std::optional<double> tolerance = {});

/// The `x` for which a x = b. `b` is a matrix, or a lone vector. A singular `a` is an error.
Tensor solve(const Tensor& a, const Tensor& b);

struct Triangle {
  bool lower = true;
  /// The diagonal is taken to be ones, and is not read.
  bool unit_diagonal = false;
};

/// `solve`, reading only one triangle of `a`. A zero on the diagonal gives infinities.
Tensor solve_triangular(const Tensor& a, const Tensor& b, const Triangle& triangle = {});
/// The shortest of the `x` that bring a x nearest to `b`.
Tensor lstsq(const Tensor& a, const Tensor& b);

/// The lower triangular `l` with l l^T = a. Only the lower triangle of `a` is read, and only that
/// has a gradient. A matrix that is not positive definite is an error.
Tensor cholesky(const Tensor& a);

struct Lu {
  Tensor factors;  ///< `u`, and below the diagonal `l`, whose own diagonal is ones.
  Tensor rows;     ///< Row `i` of l u is row `rows[i]` of the matrix.
};

/// The factors of a square matrix, with partial pivoting.
Lu lu(const Tensor& a);

struct Qr {
  Tensor q;
  Tensor r;
};

/// a = q r, with orthonormal columns in `q` and an upper triangular `r`. With `complete`, `q` is
/// square.
Qr qr(const Tensor& a, bool complete = false);

struct Svd {
  Tensor u;
  Tensor s;
  Tensor vh;
};

/// a = u diag(s) vh, with `s` descending. With `complete`, `u` and `vh` are square.
Svd svd(const Tensor& a, bool complete = false);

struct Eigensystem {
  Tensor values;
  Tensor vectors;  ///< Columns of length 1.
};

/// The ascending eigenvalues of a symmetric matrix, of which only the lower triangle is read.
Eigensystem eigh(const Tensor& a);
/// The eigenvalues of any square matrix, in no particular order. Both results are complex: they
/// have a last axis of 2. The largest entry of each vector is real and positive.
Eigensystem eig(const Tensor& a);

/// The vector norm over `axes`: (sum |x|^order)^(1 / order). An order of 0 counts the nonzero
/// elements, and an infinite one takes the largest or smallest. At zero the gradient is zero.
Tensor norm(const Tensor& x, double order = 2, const Axes& axes = {}, bool keepdims = false);

}  // namespace pullback::linalg
