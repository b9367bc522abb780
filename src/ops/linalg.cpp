// Determinants, solvers and norms.
#include "pullback/ops/linalg.h"

#include <cmath>
#include <limits>

#include "graph/all_ops.h"
#include "ops/linalg.h"
#include "pullback/ops/matrix.h"

namespace pullback::linalg {
namespace {

using namespace ops;

Tensor per_matrix(const Tensor& x) { return expand_dims(x, {-2, -1}); }

/// Both operands have the same batch.
Types solution_type(const Inference& in) {
  const MatrixBatch a = MatrixBatch::square(in);
  const Type expected = a.each({a.rows, kUnknown});
  if (!ir::compatible(expected.shape, in.shape(1))) {
    fail("cannot solve {} for {}", to_string(in.type(0)), to_string(in.type(1)));
  }
  return {{in.common_dtype(), ir::refine(expected.shape, in.shape(1))}};
}

double precision_of(DType dtype) {
  return dtype == DType::kFloat64 ? std::numeric_limits<double>::epsilon()
                                  : std::numeric_limits<float>::epsilon();
}

Tensor solve_with(const Op& op, const Tensor& a, const Tensor& b, const Attributes& attributes) {
  if (b.has_rank() && b.rank() == 1)
    return squeeze(solve_with(op, a, expand_dims(b, 1), attributes), -1);
  if (a.has_rank() && b.has_rank() && a.rank() <= 2 && b.rank() <= 2) return op({a, b}, attributes);
  const Tensor batch = broadcast_shapes(shape_part(a, 0, -2), shape_part(b, 0, -2));
  const auto spread = [&](const Tensor& x) {
    return broadcast_to(x, concatenate({batch, shape_part(x, -2)}));
  };
  return op({spread(a), spread(b)}, attributes);
}

}  // namespace
}  // namespace pullback::linalg

namespace pullback::ops {

using namespace linalg;

/// The gradient of the determinant, which exists even where the inverse does not.
const Op kCofactors({.name = "cofactors",
                     .dtypes = kFloats,
                     .infer = [](const Inference& in) -> Types {
                       return {MatrixBatch::square(in).like()};
                     },
                     .vjp =
                         [](Vjp& v) {
                           const Tensor inverse = transposed(inv(v.input()));
                           const Tensor g = v.cotangent();
                           return sum(g * v.output(), {-2, -1}, true) * inverse -
                                  matmul(matmul(v.output(), transposed(g)), inverse);
                         }});

const Op kDet({.name = "det",
               .dtypes = kFloats,
               .infer = [](const Inference& in) -> Types {
                 return {MatrixBatch::square(in).each({})};
               },
               .vjp = [](Vjp& v) { return per_matrix(v.cotangent()) * kCofactors({v.input()}); }});

const Op kSlogdet(
    {.name = "slogdet",
     .dtypes = kFloats,
     .infer = [](const Inference& in) { return Types(2, MatrixBatch::square(in).each({})); },
     .vjp =
         [](Vjp& v) {
           return v.cotangents[1].defined()
                      ? per_matrix(v.cotangent(1)) * transposed(inv(v.input()))
                      : Tensor();
         }});

const Op kSolve({.name = "solve", .dtypes = kFloats, .infer = solution_type, .vjp = [](Vjp& v) {
                   const Tensor of_b = v.once([&] {
                     return kSolve.apply({transposed(v.input(0)), v.cotangent()});
                   })[0];
                   return v.operand == 1 ? of_b : -matmul(of_b, transposed(v.output()));
                 }});

const Op kSolveTriangular({.name = "solve_triangular",
                           .attributes = {{"lower", kInt}, {"unit_diagonal", kInt}},
                           .dtypes = kFloats,
                           .infer = solution_type,
                           .vjp = [](Vjp& v) {
                             const bool lower = v.attributes.flag("lower");
                             const int64_t skipped = v.attributes.integer("unit_diagonal");
                             Tensor of_b = v.once([&] {
                               return kSolveTriangular.apply(
                                   {transposed(v.input(0)), v.cotangent()},
                                   v.attributes.with("lower", !lower));
                             })[0];
                             if (v.operand == 1) return of_b;
                             const Tensor whole = -matmul(of_b, transposed(v.output()));
                             return lower ? tril(whole, -skipped) : triu(whole, skipped);
                           }});

// Its own rule holds at repeated singular values, where that of `svd` does not.
const Op kPinv({.name = "pinv",
                .attributes = {{"tolerance", kFloat}},
                .dtypes = kFloats,
                .infer = [](const Inference& in) -> Types {
                  const MatrixBatch a(in);
                  return {a.each({a.columns, a.rows})};
                },
                .vjp =
                    [](Vjp& v) {
                      const Tensor& a = v.input();
                      const Tensor& p = v.output();
                      const Tensor pt = transposed(p);
                      const Tensor left = matmul(matmul(transposed(v.cotangent()), p), pt);
                      const Tensor right = matmul(matmul(pt, p), transposed(v.cotangent()));
                      return left - matmul(a, matmul(p, left)) + right -
                             matmul(matmul(right, p), a) - matmul(matmul(pt, v.cotangent()), pt);
                    },
                .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
                  const Svd parts = svd(astype(in[0], DType::kFloat64));
                  const double given = attributes.get<double>("tolerance");
                  const Tensor side = astype(max(shape_part(in[0], -2)), DType::kFloat64);
                  const Tensor tolerance = given >= 0 ? scalar(given, DType::kFloat64)
                                                      : side * precision_of(in[0].dtype());
                  const Tensor dropped = parts.s <= tolerance * max(parts.s, -1, true);
                  const Tensor scales = where(dropped, 0, 1 / where(dropped, 1, parts.s));
                  return {astype(transposed(matmul(parts.u * expand_dims(scales, -2), parts.vh)),
                                 in[0].dtype())};
                }});

}  // namespace pullback::ops

namespace pullback::linalg {

Tensor det(const Tensor& a) { return kDet({a}); }

LogDeterminant slogdet(const Tensor& a) {
  const Tensors parts = kSlogdet.apply({a});
  return {parts[0], parts[1]};
}

Tensor inv(const Tensor& a) { return solve(a, eye(size_of(a, -1), {}, 0, a.dtype())); }

Tensor pinv(const Tensor& a, std::optional<double> tolerance) {
  if (tolerance && !(*tolerance >= 0)) fail("a tolerance cannot be {}", *tolerance);
  return kPinv({a}, {{"tolerance", tolerance.value_or(-1)}});
}

Tensor solve(const Tensor& a, const Tensor& b) { return solve_with(kSolve, a, b, {}); }

Tensor solve_triangular(const Tensor& a, const Tensor& b, const Triangle& triangle) {
  return solve_with(kSolveTriangular, a, b,
                    {{"lower", triangle.lower}, {"unit_diagonal", triangle.unit_diagonal}});
}

Tensor lstsq(const Tensor& a, const Tensor& b) { return matmul(pinv(a), b); }

Tensor norm(const Tensor& x, double order, const Axes& axes, bool keepdims) {
  if (order == 0) return sum(astype(not_equal(x, 0), x.dtype()), axes, keepdims);
  if (order == 1) return sum(abs(x), axes, keepdims);
  if (std::isinf(order)) return (order > 0 ? max : min)(abs(x), axes, keepdims);
  if (!is_float(x.dtype()))
    fail("the norm of order {} takes floats, not {}", order, dtype_name(x.dtype()));
  const Tensor wide = x.dtype() == DType::kFloat64 ? x : astype(x, DType::kFloat32);
  const Tensor total = sum(order == 2 ? square(wide) : power(abs(wide), order), axes, keepdims);
  const Tensor is_zero = equal(total, 0);
  const Tensor safe = where(is_zero, 1, total);
  return astype(where(is_zero, 0, order == 2 ? sqrt(safe) : power(safe, 1 / order)), x.dtype());
}

}  // namespace pullback::linalg
