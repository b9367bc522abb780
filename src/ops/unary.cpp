#include <numbers>

#include "graph/all_ops.h"
#include "ops/rules.h"
#include "pullback/grad.h"
#include "pullback/ops/math.h"

namespace pullback {
namespace {

using namespace ops;

Tensor pass_through(Vjp& v) { return v.cotangent(); }
Types same_type(const Inference& in) { return {in.type(0)}; }

Tensor erf_slope(const Tensor& x) { return 2 * std::numbers::inv_sqrtpi * exp(-square(x)); }

Tensor normal_distribution(const Tensor& x) { return 0.5 * erfc(x * -(std::numbers::sqrt2 / 2)); }

Tensor normal_density(const Tensor& x) {
  return exp(-0.5 * square(x)) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

/// Integers and bools are whole and finite already.
Tensor whole(const Op& op, const Tensor& x) {
  if (!is_integer(x.dtype())) return op({x});
  return x.has_data() ? copy(x) : identity(x);
}

Tensor special(const Op& op, const Tensor& x) {
  return is_float(x.dtype()) ? op({x}) : not_equal(x, x);
}

}  // namespace

const Op ops::kIdentity(
    {.name = "identity", .flags = kView | kRearranges, .infer = same_type, .vjp = pass_through});
const Op ops::kStopGradient({.name = "stop_gradient",
                             .flags = kStopsGradient | kView,
                             .infer = same_type});

const Op ops::kAstype({.name = "astype",
                       .attributes = {{"dtype", kDType}},
                       .dtypes = kOrdered,
                       .flags = kElementwise | kNeverFails,
                       .infer = [](const Inference& in) -> Types {
                         const DType dtype = in.attributes.get<DType>("dtype");
                         if (dtype == DType::kString) fail("astype does not make strings");
                         in.common_dtype();
                         return {{dtype, in.shape(0)}};
                       },
                       .vjp = [](Vjp& v) { return astype(v.cotangent(), v.input().dtype()); }});

const Op ops::kNegative(elementwise("negative", kNumbers, [](Vjp& v) { return -v.cotangent(); }));
const Op ops::kAbs(elementwise("abs", kNumbers,
                               [](Vjp& v) { return v.cotangent() * sign(v.input()); }));
const Op ops::kSign(elementwise("sign", kNumbers));
const Op ops::kFloor(elementwise("floor", kFloats));
const Op ops::kCeil(elementwise("ceil", kFloats));
const Op ops::kRound(elementwise("round", kFloats));
const Op ops::kIsnan(predicate("isnan", kFloats));
const Op ops::kIsinf(predicate("isinf", kFloats));

const Op ops::kSqrt(elementwise("sqrt", kFloats,
                                [](Vjp& v) { return v.cotangent() / (2 * v.output()); }));
const Op ops::kExp(elementwise("exp", kFloats, [](Vjp& v) { return v.cotangent() * v.output(); }));
const Op ops::kExpm1(elementwise("expm1", kFloats,
                                 [](Vjp& v) { return v.cotangent() * exp(v.input()); }));
const Op ops::kLog(elementwise("log", kFloats, [](Vjp& v) { return v.cotangent() / v.input(); }));
const Op ops::kLog1p(elementwise("log1p", kFloats,
                                 [](Vjp& v) { return v.cotangent() / (1 + v.input()); }));

const Op ops::kSin(elementwise("sin", kFloats,
                               [](Vjp& v) { return v.cotangent() * cos(v.input()); }));
const Op ops::kCos(elementwise("cos", kFloats,
                               [](Vjp& v) { return -v.cotangent() * sin(v.input()); }));
const Op ops::kTan(elementwise("tan", kFloats,
                               [](Vjp& v) { return v.cotangent() * (1 + square(v.output())); }));
const Op ops::kAsin(elementwise("asin", kFloats, [](Vjp& v) {
  return v.cotangent() * rsqrt(1 - square(v.input()));
}));
const Op ops::kAcos(elementwise("acos", kFloats, [](Vjp& v) {
  return -v.cotangent() * rsqrt(1 - square(v.input()));
}));
const Op ops::kAtan(elementwise("atan", kFloats,
                                [](Vjp& v) { return v.cotangent() / (1 + square(v.input())); }));

const Op ops::kSinh(elementwise("sinh", kFloats,
                                [](Vjp& v) { return v.cotangent() * cosh(v.input()); }));
const Op ops::kCosh(elementwise("cosh", kFloats,
                                [](Vjp& v) { return v.cotangent() * sinh(v.input()); }));
const Op ops::kTanh(elementwise("tanh", kFloats,
                                [](Vjp& v) { return v.cotangent() * (1 - square(v.output())); }));
const Op ops::kAsinh(elementwise("asinh", kFloats,
                                 [](Vjp& v) { return v.cotangent() / cosh(v.output()); }));
const Op ops::kAcosh(elementwise("acosh", kFloats,
                                 [](Vjp& v) { return v.cotangent() / sinh(v.output()); }));
const Op ops::kAtanh(elementwise("atanh", kFloats,
                                 [](Vjp& v) { return v.cotangent() / (1 - square(v.input())); }));

const Op ops::kErf(elementwise("erf", kFloats,
                               [](Vjp& v) { return v.cotangent() * erf_slope(v.input()); }));
const Op ops::kErfc(elementwise("erfc", kFloats,
                                [](Vjp& v) { return -v.cotangent() * erf_slope(v.input()); }));

const Op ops::kSigmoid(elementwise("sigmoid", kFloats, [](Vjp& v) {
  return v.cotangent() * v.output() * (1 - v.output());
}));
const Op ops::kSoftplus(elementwise("softplus", kFloats,
                                    [](Vjp& v) { return v.cotangent() * sigmoid(v.input()); }));

// The rule reads the output, so that the layer before need not keep its own.
const Op ops::kRelu(elementwise("relu", kNumbers,
                                [](Vjp& v) { return where(v.output() <= 0, 0, v.cotangent()); }));

const Op ops::kGeluSlope({.name = "gelu_slope",
                          .dtypes = kFloats,
                          .flags = kElementwise | kNeverFails,
                          .infer = first_type,
                          .expand = [](const Tensors& in, const Attributes&) -> Tensors {
                            return {normal_distribution(in[0]) + in[0] * normal_density(in[0])};
                          }});

const Op ops::kGelu({.name = "gelu",
                     .dtypes = kFloats,
                     .flags = kElementwise | kNeverFails,
                     .infer = first_type,
                     .vjp = [](Vjp& v) { return v.cotangent() * kGeluSlope({v.input()}); },
                     .expand = [](const Tensors& in, const Attributes&) -> Tensors {
                       return {in[0] * normal_distribution(in[0])};
                     }});

// These two find their slopes from the operand alone, so that training keeps nothing else.
const Op ops::kSilu({.name = "silu",
                     .dtypes = kFloats,
                     .flags = kElementwise | kNeverFails,
                     .infer = first_type,
                     .vjp =
                         [](Vjp& v) {
                           const Tensor gate = sigmoid(v.input());
                           return v.cotangent() * (gate + v.input() * gate * (1 - gate));
                         },
                     .expand = [](const Tensors& in, const Attributes&) -> Tensors {
                       return {in[0] * sigmoid(in[0])};
                     }});

const Op ops::kHardSwish({.name = "hard_swish",
                          .dtypes = kFloats,
                          .flags = kElementwise | kNeverFails,
                          .infer = first_type,
                          .vjp =
                              [](Vjp& v) {
                                const Tensor& x = v.input();
                                return where(x <= -3, 0,
                                             v.cotangent() * where(x >= 3, 1, x * (1. / 3) + 0.5));
                              },
                          .expand = [](const Tensors& in, const Attributes&) -> Tensors {
                            return {in[0] * clip(in[0] * (1. / 6) + 0.5, 0, 1)};
                          }});

const Op ops::kBitwiseNot(elementwise("bitwise_not", kIntegers));
const Op ops::kLogicalNot(elementwise("logical_not", kBools));

Tensor identity(const Tensor& x) { return kIdentity({x}); }
Tensor stop_gradient(const Tensor& x) { return kStopGradient({x}); }

Tensor astype(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : kAstype({x}, {{"dtype", dtype}});
}

Tensor negative(const Tensor& x) { return kNegative({x}); }
Tensor abs(const Tensor& x) { return kAbs({x}); }
Tensor sign(const Tensor& x) { return kSign({x}); }
Tensor floor(const Tensor& x) { return whole(kFloor, x); }
Tensor ceil(const Tensor& x) { return whole(kCeil, x); }
Tensor round(const Tensor& x) { return whole(kRound, x); }
Tensor square(const Tensor& x) { return x * x; }
Tensor reciprocal(const Tensor& x) { return 1 / x; }
Tensor sqrt(const Tensor& x) { return kSqrt({x}); }
Tensor rsqrt(const Tensor& x) { return 1 / sqrt(x); }
Tensor exp(const Tensor& x) { return kExp({x}); }
Tensor expm1(const Tensor& x) { return kExpm1({x}); }
Tensor log(const Tensor& x) { return kLog({x}); }
Tensor log1p(const Tensor& x) { return kLog1p({x}); }
Tensor sin(const Tensor& x) { return kSin({x}); }
Tensor cos(const Tensor& x) { return kCos({x}); }
Tensor tan(const Tensor& x) { return kTan({x}); }
Tensor asin(const Tensor& x) { return kAsin({x}); }
Tensor acos(const Tensor& x) { return kAcos({x}); }
Tensor atan(const Tensor& x) { return kAtan({x}); }
Tensor sinh(const Tensor& x) { return kSinh({x}); }
Tensor cosh(const Tensor& x) { return kCosh({x}); }
Tensor tanh(const Tensor& x) { return kTanh({x}); }
Tensor asinh(const Tensor& x) { return kAsinh({x}); }
Tensor acosh(const Tensor& x) { return kAcosh({x}); }
Tensor atanh(const Tensor& x) { return kAtanh({x}); }
Tensor erf(const Tensor& x) { return kErf({x}); }
Tensor erfc(const Tensor& x) { return kErfc({x}); }
Tensor isnan(const Tensor& x) { return special(kIsnan, x); }
Tensor isinf(const Tensor& x) { return special(kIsinf, x); }
Tensor isfinite(const Tensor& x) { return logical_not(isnan(x) | isinf(x)); }

Tensor sigmoid(const Tensor& x) { return kSigmoid({x}); }
Tensor softplus(const Tensor& x) { return kSoftplus({x}); }
Tensor relu(const Tensor& x) { return kRelu({x}); }
Tensor leaky_relu(const Tensor& x, const Operand& slope) { return where(x > 0, x, x * slope); }
Tensor silu(const Tensor& x) { return kSilu({x}); }
Tensor hard_swish(const Tensor& x) { return kHardSwish({x}); }
Tensor gelu(const Tensor& x) { return kGelu({x}); }

Tensor elu(const Tensor& x, double alpha) {
  // The arm that is not chosen must stay finite, or its zero cotangent would become NaN.
  const Tensor positive = x > 0;
  return where(positive, x, alpha * expm1(where(positive, 0, x)));
}

Tensor gelu_tanh(const Tensor& x) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * (kScale + kScale * 0.044715 * square(x)));
}

Tensor logical_not(const Tensor& x) { return kLogicalNot({x}); }

Tensor bitwise_not(const Tensor& x) {
  return x.dtype() == DType::kBool ? logical_not(x) : kBitwiseNot({x});
}

}  // namespace pullback
