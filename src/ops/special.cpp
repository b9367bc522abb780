#include "pullback/ops/special.h"

#include <numbers>

#include "graph/all_ops.h"
#include "ops/rules.h"
#include "ops/special.h"
#include "pullback/grad.h"

namespace pullback {
namespace {

using namespace ops;
using ir::unify;

/// The derivative of an elementwise function by one operand, from central differences of the eighth
/// order in float64. The function is smooth within `reach` of that operand's value.
Tensor slope_by_differences(const Op& op, const Tensors& operands, size_t by, const Tensor& reach) {
  const Tensor offsets = Tensor::from<double>({-4, -3, -2, -1, 1, 2, 3, 4});
  const Tensor weights = Tensor::from<double>(
      {1. / 280, -4. / 105, 1. / 5, -4. / 5, 4. / 5, -1. / 5, 4. / 105, -1. / 280});
  const Tensor step = stop_gradient(astype(reach, DType::kFloat64)) / 128;
  Tensors points;
  for (const Tensor& operand : operands)
    points.push_back(expand_dims(astype(operand, DType::kFloat64), -1));
  points[by] = points[by] + expand_dims(step, -1) * offsets;
  return astype(sum(op(points) * weights, -1) / step, operands[by].dtype());
}

/// A distribution changes with its shape parameter on the scale of that or of its square root.
Tensor slope_by_shape(const Op& op, const Tensors& operands, size_t by) {
  return slope_by_differences(op, operands, by, minimum(operands[by], sqrt(operands[by])));
}

/// log(x^exponent), where 0^0 is 1.
Tensor log_power(const Tensor& x, const Tensor& exponent) {
  return exponent * log(where(equal(exponent, 0) & equal(x, 0), 1, x));
}

/// The derivatives of `igamma(a, x)` by `a` and by `x`.
Tensor igamma_slope(const Tensor& a, const Tensor& x);

Tensor gamma_density(const Tensor& a, const Tensor& x) {
  return exp(log_power(x, a - 1) - x - lgamma(a));
}

Tensor igamma_slope(const Tensor& a, const Tensor& x) {
  // Differences are taken in whichever tail is small, since the other has lost those digits.
  return where(x > a, -slope_by_shape(kIgammac, {a, x}, 0), slope_by_shape(kIgamma, {a, x}, 0));
}

}  // namespace

const Op ops::kLgamma(elementwise("lgamma", kFloats,
                                  [](Vjp& v) { return v.cotangent() * digamma(v.input()); }));

const Op ops::kPolygamma(elementwise("polygamma", kFloats, [](Vjp& v) {
  return v.operand == 0 ? Tensor() : v.cotangent() * polygamma(v.input(0) + 1, v.input(1));
}));

const Op ops::kZeta(elementwise("zeta", kFloats, [](Vjp& v) {
  const Tensor& s = v.input(0);
  return v.cotangent() * (v.operand == 0
                              ? slope_by_differences(kZeta, v.inputs, 0, minimum(s - 1, 1))
                              : -s * zeta(s + 1, v.input(1)));
}));

const Op ops::kIgamma(elementwise("igamma", kFloats, [](Vjp& v) {
  return v.cotangent() * (v.operand == 0 ? igamma_slope : gamma_density)(v.input(0), v.input(1));
}));

const Op ops::kIgammac(elementwise("igammac", kFloats, [](Vjp& v) {
  return -v.cotangent() * (v.operand == 0 ? igamma_slope : gamma_density)(v.input(0), v.input(1));
}));

const Op ops::kGammaQuantile(elementwise("gamma_quantile", kFloats, [](Vjp& v) {
  const Tensor by_share = v.cotangent() / gamma_density(v.input(0), v.output());
  return v.operand == 1 ? by_share : -by_share * igamma_slope(v.input(0), v.output());
}));

const Op ops::kBetainc(elementwise("betainc", kFloats, [](Vjp& v) {
  if (v.operand < 2) return v.cotangent() * slope_by_shape(kBetainc, v.inputs, v.operand);
  const Tensor& a = v.input(0);
  const Tensor& b = v.input(1);
  const Tensor& x = v.input(2);
  return v.cotangent() *
         exp(log_power(x, a - 1) + log_power(1 - x, b - 1) + lgamma(a + b) - lgamma(a) - lgamma(b));
}));

const Op ops::kErfinv(elementwise("erfinv", kFloats, [](Vjp& v) {
  return v.cotangent() * exp(square(v.output())) * (0.5 / std::numbers::inv_sqrtpi);
}));

Tensor ops::gamma_quantile(const Tensor& a, const Tensor& share) {
  return kGammaQuantile({a, share});
}

Tensor lgamma(const Tensor& x) { return kLgamma({x}); }
Tensor digamma(const Tensor& x) { return polygamma(0, x); }
Tensor polygamma(const Operand& n, const Operand& x) { return kPolygamma(unify({n, x})); }
Tensor zeta(const Operand& s, const Operand& q) { return kZeta(unify({s, q})); }
Tensor igamma(const Operand& a, const Operand& x) { return kIgamma(unify({a, x})); }
Tensor igammac(const Operand& a, const Operand& x) { return kIgammac(unify({a, x})); }
Tensor betainc(const Operand& a, const Operand& b, const Operand& x) {
  return kBetainc(unify({a, b, x}));
}
Tensor erfinv(const Tensor& x) { return kErfinv({x}); }

}  // namespace pullback
