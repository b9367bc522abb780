// Factorisations. Each rule is the transpose of what differentiating the defining equation gives.
#include "graph/all_ops.h"
#include "ops/linalg.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/matrix.h"

namespace pullback::linalg {
namespace {

using namespace ops;

/// a^T b.
Tensor inner(const Tensor& a, const Tensor& b) { return matmul(transposed(a), b); }
/// a b^T.
Tensor outer_of(const Tensor& a, const Tensor& b) { return matmul(a, transposed(b)); }
/// x t^-T, for a triangular `t`.
Tensor over_transpose(const Tensor& x, const Tensor& t, bool lower) {
  return transposed(solve_triangular(t, transposed(x), {.lower = lower}));
}

Tensor on_diagonal(const Tensor& x) { return eye(size_of(x, -1), {}, 0, DType::kBool); }

/// The cotangent of the lower triangle that stands for a symmetric matrix with the cotangent `g`.
Tensor folded(const Tensor& g) { return tril(g) + tril(transposed(g), -1); }

/// `x[i, j] / (values[j] - values[i])`, and 0 on the diagonal. Where `x` is 0 the loss does not
/// tell the two vectors apart, so equal values do no harm.
Tensor over_gaps(const Tensor& x, const Tensor& values) {
  const Tensor gaps = expand_dims(values, -2) - expand_dims(values, -1);
  const Tensor unused = on_diagonal(x) | (equal(gaps, 0) & equal(x, 0));
  return where(unused, 0, x / where(unused, 1, gaps));
}

/// The cotangent that `q` gets from the columns that complete it. Householder's reflections make
/// those [0; I] + d w, where d = q - [I; 0] and w = d_top^-T d_bottom^T.
Tensor through_completion(const Tensor& q, const Tensor& g) {
  const Tensor columns = size_of(q, -1);
  const Tensor d = q - eye(size_of(q, -2), columns, 0, q.dtype());
  const Tensor inverse = pinv(slice(d, 0, columns, -2));
  const Tensor w = transposed(matmul(slice(d, columns, INT64_MAX, -2), inverse));
  const Tensor of_bottom = transposed(matmul(inverse, inner(d, g)));
  return outer_of(g, w) + concatenate({-matmul(w, of_bottom), of_bottom}, -2);
}

struct ComplexTensor {
  static ComplexTensor of(const Tensor& pairs) { return {take(pairs, 0, -1), take(pairs, 1, -1)}; }

  [[nodiscard]] Tensor pairs() const { return stack({real, imaginary}, -1); }
  [[nodiscard]] Tensor squared_size() const { return square(real) + square(imaginary); }
  [[nodiscard]] ComplexTensor adjoint() const { return {transposed(real), -transposed(imaginary)}; }

  [[nodiscard]] ComplexTensor times(const ComplexTensor& b) const {
    return {real * b.real - imaginary * b.imaginary, real * b.imaginary + imaginary * b.real};
  }

  /// The real matrix that acts like this one on `stacked` columns.
  [[nodiscard]] Tensor blocks() const {
    return concatenate({concatenate({real, -imaginary}, -1), concatenate({imaginary, real}, -1)},
                       -2);
  }
  [[nodiscard]] Tensor stacked() const { return concatenate({real, imaginary}, -2); }

  static ComplexTensor unstacked(const Tensor& x) {
    const Tensor half = size_of(x, -1);
    return {slice(x, 0, half, -2), slice(x, half, INT64_MAX, -2)};
  }

  Tensor real;
  Tensor imaginary;
};

/// Orthonormal columns, and after them those that make a square.
Tensor completed(const Tensor& columns) {
  return concatenate({columns, kQr.apply({columns}, {{"complete", true}})[2]}, -1);
}

}  // namespace
}  // namespace pullback::linalg

namespace pullback::ops {

using namespace linalg;

const Op kCholesky({.name = "cholesky",
                    .dtypes = kFloats,
                    .infer = [](const Inference& in) -> Types {
                      return {MatrixBatch::square(in).like()};
                    },
                    .vjp =
                        [](Vjp& v) {
                          const Tensor upper = transposed(v.output());
                          const Tensor product = tril(matmul(upper, tril(v.cotangent())));
                          const Tensor halved = where(on_diagonal(product), product / 2, product);
                          return folded(solve_triangular(
                              upper, over_transpose(halved, upper, false), {.lower = false}));
                        }});

const Op kLu({.name = "lu",
              .dtypes = kFloats,
              .infer = [](const Inference& in) -> Types {
                const MatrixBatch a = MatrixBatch::square(in);
                return {a.like(), {DType::kInt64, a.each({a.rows}).shape}};
              },
              .vjp =
                  [](Vjp& v) {
                    const Tensor& factors = v.output();
                    const Tensor l = where(on_diagonal(factors), 1, tril(factors));
                    const Tensor g = v.cotangent();
                    const Tensor middle =
                        tril(inner(l, tril(g, -1)), -1) + triu(outer_of(triu(g), triu(factors)));
                    const Tensor permuted = solve_triangular(
                        transposed(l), over_transpose(middle, factors, false), {.lower = false});
                    return inner(one_hot(v.output(1), size_of(factors, -1), g.dtype()), permuted);
                  }});

/// Takes a matrix that is not wide. Gives `q`, `r` and, if asked, the columns that complete `q`.
const Op kQr({.name = "qr",
              .attributes = {{"complete", kInt}},
              .dtypes = kFloats,
              .infer =
                  [](const Inference& in) {
                    const MatrixBatch a(in);
                    if (a.rows != kUnknown && a.columns > a.rows)
                      fail("expected a tall matrix, but got {}", to_string(in.type(0)));
                    Types types{a.like(), a.each({a.columns, a.columns})};
                    if (in.attributes.flag("complete"))
                      types.push_back(a.each(
                          {a.rows, a.shorter() == kUnknown ? kUnknown : a.rows - a.columns}));
                    return types;
                  },
              .vjp =
                  [](Vjp& v) {
                    const Tensor& q = v.output(0);
                    const Tensor& r = v.output(1);
                    Tensor of_q = v.cotangent(0);
                    if (v.outputs.size() > 2 && v.cotangents[2].defined())
                      of_q = of_q + through_completion(q, v.cotangent(2));
                    const Tensor m = outer_of(r, triu(v.cotangent(1))) - inner(of_q, q);
                    return over_transpose(of_q + matmul(q, tril(m) + transposed(tril(m, -1))), r,
                                          false);
                  }});

/// Gives `u`, `s` and `v`.
const Op kSvd({.name = "svd",
               .dtypes = kFloats,
               .infer = [](const Inference& in) -> Types {
                 const MatrixBatch a(in);
                 return {a.each({a.rows, a.shorter()}), a.each({a.shorter()}),
                         a.each({a.columns, a.shorter()})};
               },
               .vjp =
                   [](Vjp& v) {
                     const Tensor& s = v.output(1);
                     const Tensor scales = expand_dims(s, -2);
                     // What one side's vectors give, before it is multiplied by the other side's:
                     // they turn among themselves, and lean out of their span.
                     const auto side = [&](size_t i) {
                       const Tensor& vectors = v.output(i);
                       const Tensor within = inner(vectors, v.cotangent(i));
                       const Tensor turn =
                           over_gaps(within - transposed(within), square(s)) * scales;
                       const Tensor lean = (v.cotangent(i) - matmul(vectors, within)) /
                                           where(equal(scales, 0), 1, scales);
                       return matmul(vectors, turn) + lean;
                     };
                     Tensor left = v.output(0) * expand_dims(v.cotangent(1), -2);
                     if (v.cotangents[0].defined()) left = left + side(0);
                     const Tensor result = outer_of(left, v.output(2));
                     return v.cotangents[2].defined() ? result + outer_of(v.output(0), side(2))
                                                      : result;
                   }});

const Op kEigh({.name = "eigh",
                .dtypes = kFloats,
                .infer = [](const Inference& in) -> Types {
                  const MatrixBatch a = MatrixBatch::square(in);
                  return {a.each({a.rows}), a.like()};
                },
                .vjp =
                    [](Vjp& v) {
                      const Tensor& vectors = v.output(1);
                      Tensor middle = diagonal_matrix(v.cotangent(0));
                      if (v.cotangents[1].defined()) {
                        const Tensor within = inner(vectors, v.cotangent(1));
                        middle = middle + over_gaps((within - transposed(within)) / 2, v.output(0));
                      }
                      return folded(outer_of(matmul(vectors, middle), vectors));
                    }});

/// The vectors have any length and phase, and the rule holds for a loss that ignores both.
const Op kEig(
    {.name = "eig",
     .dtypes = kFloats,
     .infer = [](const Inference& in) -> Types {
       const MatrixBatch a = MatrixBatch::square(in);
       return {a.each({a.rows, 2}), a.each({a.rows, a.rows, 2})};
     },
     .vjp =
         [](Vjp& v) {
           const ComplexTensor adjoint = ComplexTensor::of(v.output(1)).adjoint();
           const ComplexTensor of_values = ComplexTensor::of(v.cotangent(0));
           ComplexTensor middle{diagonal_matrix(of_values.real),
                                diagonal_matrix(of_values.imaginary)};
           if (v.cotangents[1].defined()) {
             const ComplexTensor gaps =
                 ComplexTensor::of(expand_dims(v.output(0), -3) - expand_dims(v.output(0), -2));
             const Tensor size = where(on_diagonal(gaps.real), 1, gaps.squared_size());
             const ComplexTensor within = ComplexTensor::unstacked(
                 matmul(adjoint.blocks(), ComplexTensor::of(v.cotangent(1)).stacked()));
             const ComplexTensor turn = within.times({gaps.real / size, gaps.imaginary / size});
             middle = {middle.real + turn.real, middle.imaginary + turn.imaginary};
           }
           return ComplexTensor::unstacked(
                      solve(adjoint.blocks(), matmul(middle.blocks(), adjoint.stacked())))
               .real;
         }});

}  // namespace pullback::ops

namespace pullback::linalg {

Tensor cholesky(const Tensor& a) { return kCholesky({a}); }

Lu lu(const Tensor& a) {
  const Tensors parts = kLu.apply({a});
  return {parts[0], parts[1]};
}

Qr qr(const Tensor& a, bool complete) {
  // The columns beyond a square do not change `q`.
  const Tensor rows = size_of(a, -2);
  const Tensors parts = kQr.apply({slice(a, 0, rows, -1)}, {{"complete", complete}});
  const Tensor r = concatenate({parts[1], inner(parts[0], slice(a, rows, INT64_MAX, -1))}, -1);
  if (!complete) return {parts[0], r};
  const Tensor below = zeros(
      concatenate({shape_part(a, 0, -2), shape_part(parts[2], -1), shape_part(a, -1)}), a.dtype());
  return {concatenate({parts[0], parts[2]}, -1), concatenate({r, below}, -2)};
}

Svd svd(const Tensor& a, bool complete) {
  const Tensors parts = kSvd.apply({a});
  if (complete) return {completed(parts[0]), parts[1], transposed(completed(parts[2]))};
  return {parts[0], parts[1], transposed(parts[2])};
}

Eigensystem eigh(const Tensor& a) {
  const Tensors parts = kEigh.apply({a});
  return {parts[0], parts[1]};
}

Eigensystem eig(const Tensor& a) {
  const Tensors parts = kEig.apply({a});
  const ComplexTensor vectors = ComplexTensor::of(parts[1]);
  const Tensor sizes = vectors.squared_size();
  const Tensor rows = expand_dims(arange(0, size_of(a, -1)), 1);
  const Tensor is_largest =
      equal(rows, min(where(equal(sizes, max(sizes, -2, true)), rows, INT64_MAX), -2, true));
  const auto largest = [&](const Tensor& x) { return sum(where(is_largest, x, 0), -2, true); };
  const Tensor scale = rsqrt(largest(sizes) * sum(sizes, -2, true));
  return {
      parts[0],
      vectors.times({largest(vectors.real) * scale, -largest(vectors.imaginary) * scale}).pairs()};
}

}  // namespace pullback::linalg
