// Products, linear algebra, Fourier transforms and special functions.
#include "pullback/ops/linalg.h"

#include "bindings.h"
#include "pullback/error.h"
#include "pullback/ops/fft.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/special.h"
#include "results.h"

namespace pullback::python {
namespace {

Tensor summation(const std::string& equation, const nb::args& operands) {
  return einsum(equation, Convert<Tensors>::from(operands));
}

Tensor contraction(const Tensor& a, const Tensor& b, nb::handle axes) {
  if (int64_t count = 0; nb::try_cast(axes, count)) {
    Shape last;
    Shape first;
    if (count < 0 || count > a.rank())
      throw Error("tensordot cannot pair " + std::to_string(count) + " axes");
    for (int64_t i = 0; i < count; ++i) {
      last.push_back(i - count);
      first.push_back(i);
    }
    return tensordot(a, b, last, first);
  }
  if (!PySequence_Check(axes.ptr()) || nb::len(axes) != 2)
    wrong_type("a count, or a pair of lists of axes", axes);
  const auto side = [&](int i) {
    return Convert<Ints>::from(nb::object(axes[i])).tensor().to_vector<int64_t>();
  };
  return tensordot(a, b, side(0), side(1));
}

Tensor triangular(const Tensor& a, const Tensor& b, bool lower, bool unit_diagonal) {
  return linalg::solve_triangular(a, b, {lower, unit_diagonal});
}

void bind_matrices(nb::module_& module) {
  const auto offset = "offset"_a = 0;
  define(module, "einsum", summation,
         "A sum of products in Einstein's notation, such as \"bij,bjk->bik\".", "equation"_a,
         "operands"_a);
  define(module, "tensordot", contraction,
         "The sum of products over pairs of axes: two lists, or so many from the end of `a` "
         "and\nthe start of `b`.",
         "a"_a, "b"_a, "axes"_a = 2);
  define(module, "dot", dot,
         "The sum of products over the last axis of `a` and the last but one of `b`.", "a"_a,
         "b"_a);
  define(module, "outer", outer, "Each element of `a` times each element of `b`, as a matrix.",
         "a"_a, "b"_a);
  define(module, "cross", cross, "The cross product of vectors of length 3 along the last axis.",
         "a"_a, "b"_a);
  define(module, "eye", eye, "Ones on one diagonal.", "rows"_a, "columns"_a = nb::none(), offset,
         "dtype"_a = "float32");
  define(module, "tri", tri, "Ones on and below one diagonal.", "rows"_a, "columns"_a = nb::none(),
         offset, "dtype"_a = "float32");
  define(module, "tril", tril, "`x` with zeros above one diagonal.", "x"_a, offset);
  define(module, "triu", triu, "`x` with zeros below one diagonal.", "x"_a, offset);
  define(
      module, "band_part", band_part,
      "`x` with zeros but for so many diagonals around the main one. A negative count keeps all.",
      "x"_a, "below"_a, "above"_a);
  define(module, "diagonal", diagonal, "One diagonal of each matrix in the last two axes.", "x"_a,
         offset);
  define(module, "set_diagonal", set_diagonal, "`x` with one diagonal of each matrix replaced.",
         "x"_a, "values"_a, offset);
  define(module, "diagonal_matrix", diagonal_matrix,
         "For each vector along the last axis, the square matrix that has it as a diagonal.", "x"_a,
         offset);
  define(module, "diag", diag, "`diagonal_matrix` of a vector, or `diagonal` of a matrix.", "x"_a,
         offset);
  define(module, "trace", trace, "The sum of one diagonal of each matrix in the last two axes.",
         "x"_a, offset);
}

void bind_solvers(nb::module_ module) {
  using namespace linalg;
  define(module, "det", det, "The determinant.", "a"_a);
  define_several(module, "slogdet", slogdet,
                 "The determinant's sign, and the logarithm of its size.", "a"_a);
  define(module, "inv", inv, "The inverse. A singular matrix is an error.", "a"_a);
  define(module, "pinv", pinv,
         "The pseudo-inverse. Singular values up to `tolerance` times the largest count as zero.",
         "a"_a, "tolerance"_a = nb::none());
  define(module, "solve", solve, "The `x` for which a x = b. `b` is a matrix, or a lone vector.",
         "a"_a, "b"_a);
  define(module, "solve_triangular", triangular, "`solve`, reading only one triangle of `a`.",
         "a"_a, "b"_a, nb::kw_only(), "lower"_a = true, "unit_diagonal"_a = false);
  define(module, "lstsq", lstsq, "The shortest of the `x` that bring a x nearest to `b`.", "a"_a,
         "b"_a);
  define(module, "cholesky", cholesky,
         "The lower triangular `l` with l l^T = a. Only the lower triangle of `a` is read.", "a"_a);
  define_several(module, "lu", lu,
                 "`l` and `u` in one matrix, and the rows of `a` that their product has.", "a"_a);
  define_several(module, "qr", qr, "`q` and `r`. With `complete`, `q` is square.", "a"_a,
                 nb::kw_only(), "complete"_a = false);
  define_several(module, "svd", svd, "`u`, `s` and `vh`. With `complete`, `u` and `vh` are square.",
                 "a"_a, nb::kw_only(), "complete"_a = false);
  define_several(
      module, "eigh", eigh,
      "The ascending eigenvalues and the vectors of a symmetric matrix, from its lower triangle.",
      "a"_a);
  define_several(module, "eig", eig,
                 "The eigenvalues and vectors of any square matrix. Both have a last axis of 2: "
                 "they are complex.",
                 "a"_a);
  define(module, "norm", norm, "The vector norm over `axis`: (sum |x|^order)^(1 / order).", "x"_a,
         "order"_a = 2.0, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false);
}

void bind_transforms(nb::module_ module) {
  const auto length = "length"_a = nb::none();
  const auto axis = "axis"_a = -1;
  define(module, "fft", fft::fft, "The spectrum of a complex signal.", "x"_a, length, axis);
  define(module, "ifft", fft::ifft, "The inverse of `fft`.", "x"_a, length, axis);
  define(module, "rfft", fft::rfft, "The first length // 2 + 1 terms of a real signal's spectrum.",
         "x"_a, length, axis);
  define(module, "irfft", fft::irfft, "The inverse of `rfft`. `length` is that of the result.",
         "x"_a, length, axis);
}

void bind_special(nb::module_& module) {
  define(module, "lgamma", lgamma, "The logarithm of the gamma function's absolute value.", "x"_a);
  define(module, "digamma", digamma, "The derivative of `lgamma`.", "x"_a);
  define(module, "polygamma", polygamma, "The `n`th derivative of `digamma`.", "n"_a, "x"_a);
  define(module, "zeta", zeta, "The sum of (q + k)^-s over k = 0, 1, 2...", "s"_a, "q"_a = 1);
  define(module, "igamma", igamma, "The regularised lower incomplete gamma function.", "a"_a,
         "x"_a);
  define(module, "igammac", igammac, "1 - igamma(a, x), accurate for large `x`.", "a"_a, "x"_a);
  define(module, "betainc", betainc, "The regularised incomplete beta function.", "a"_a, "b"_a,
         "x"_a);
  define(module, "erfinv", erfinv, "The inverse of `erf`.", "x"_a);
}

}  // namespace

void bind_linalg(nb::module_& module) {
  bind_matrices(module);
  bind_special(module);
  bind_solvers(module.def_submodule(
      "linalg", "Linear algebra on the matrices in the last two axes, computed in float64."));
  bind_transforms(module.def_submodule(
      "fft",
      "Fourier transforms. A complex array has a last axis of 2, which `axis` does not count."));
}

}  // namespace pullback::python
