// Arithmetic, comparisons and activations.
#include <algorithm>
#include <array>
#include <cmath>

#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "pullback/ops/math.h"

namespace pullback::onnx {
namespace {

/// The second operand. Before opset 7 it could line up with any axis of the first.
Tensor second_operand(const OnnxNode& node) {
  Tensor b = node.input(1);
  if (node.opset() >= 7) return b;
  node.ignore("broadcast");
  if (!node.has("axis")) return b;
  const Tensor spanned = size_of(shape_part(node.input(0), node.integer("axis")));
  return with_trailing_axes(b, spanned - early_rank(b));
}

using BinaryFunction = Tensor (*)(const Operand&, const Operand&);

template <BinaryFunction kFunction>
OpOutputs binary(const OnnxNode& node) {
  return kFunction(node.input(0), second_operand(node));
}

Tensor fold(BinaryFunction function, const Tensors& inputs) {
  if (inputs.empty()) fail("it has no inputs");
  Tensor result = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) result = function(result, inputs[i]);
  return result;
}

template <BinaryFunction kFunction>
OpOutputs variadic(const OnnxNode& node) {
  return fold(kFunction, node.inputs());
}

OpOutputs Mean(const OnnxNode& node) { return fold(add, node.inputs()) / node.inputs().size(); }

OpOutputs Div(const OnnxNode& node) { return ops::quotient(node.input(), second_operand(node)); }

OpOutputs Mod(const OnnxNode& node) {
  return node.flag("fmod") ? fmod(node.input(0), node.input(1)) : node.input(0) % node.input(1);
}

OpOutputs Pow(const OnnxNode& node) {
  const Tensor base = node.input(0);
  const Tensor exponent = second_operand(node);
  if (base.dtype() == exponent.dtype()) return power(base, exponent);
  DType wide = compute_type(base.dtype());
  if (!is_float(wide)) wide = is_float(exponent.dtype()) ? DType::kFloat64 : DType::kInt64;
  return astype(power(astype(base, wide), astype(exponent, wide)), base.dtype());
}

OpOutputs BitShift(const OnnxNode& node) {
  const bool left = node.choice("direction", {"LEFT", "RIGHT"}) == 0;
  return (left ? left_shift : right_shift)(node.input(0), node.input(1));
}

OpOutputs Clip(const OnnxNode& node) {
  const Tensor x = node.input();
  const auto bound = [&](size_t i, std::string_view name, double unbounded) {
    if (node.has_input(i)) return node.scalar_input(i);
    if (node.has(name)) return scalar(node.number(name), x.dtype());
    return is_float(x.dtype()) ? scalar(unbounded, x.dtype()) : Tensor();
  };
  const Tensor low = bound(1, "min", -HUGE_VAL);
  const Tensor high = bound(2, "max", HUGE_VAL);
  if (low.defined()) return high.defined() ? clip(x, low, high) : maximum(x, low);
  return high.defined() ? minimum(x, high) : x;
}

OpOutputs IsInf(const OnnxNode& node) {
  const Tensor x = widened(node.input());
  return isinf(x) &
         where(x > 0, node.flag("detect_positive", true), node.flag("detect_negative", true));
}

OpOutputs Erf(const OnnxNode& node) {
  const Tensor x = node.input();
  return is_float(x.dtype()) ? erf(x) : astype(erf(astype(x, DType::kFloat32)), x.dtype());
}

OpOutputs Where(const OnnxNode& node) { return where(node.input(0), node.input(1), node.input(2)); }

Tensor hard_sigmoid(const Tensor& x, double alpha, double beta) {
  return clip(x * alpha + beta, 0, 1);
}

template <Tensor (*kFunction)(const Tensor&)>
Tensor plain(const Tensor& x, double /*alpha*/, double /*beta*/) {
  return kFunction(x);
}

// The defaults are floats, as the attributes that they stand for are.
constexpr auto kActivations = std::to_array<NamedActivation>({
    {"Relu", 0, 0, 0, plain<relu>},
    {"Tanh", 0, 0, 0, plain<tanh>},
    {"Sigmoid", 0, 0, 0, plain<sigmoid>},
    {"Softsign", 0, 0, 0, plain<softsign>},
    {"Softplus", 0, 0, 0, plain<softplus>},
    {"HardSwish", 0, 0, 0, plain<hard_swish>},
    {"HardSigmoid", 2, 0.2F, 0.5, hard_sigmoid},
    {"Elu", 1, 1, 0, [](const Tensor& x, double alpha, double) { return elu(x, alpha); }},
    {"LeakyRelu", 1, 0.01F, 0,
     [](const Tensor& x, double alpha, double) { return leaky_relu(x, alpha); }},
    {"ThresholdedRelu", 1, 1, 0,
     [](const Tensor& x, double alpha, double) { return where(x > alpha, x, 0); }},
    {"Affine", 2, 1, 0, [](const Tensor& x, double a, double b) { return x * a + b; }},
    {"ScaledTanh", 2, 1, 1, [](const Tensor& x, double a, double b) { return a * tanh(x * b); }},
    {"ParametricSoftplus", 2, 1, 1,
     [](const Tensor& x, double a, double b) { return a * softplus(x * b); }},
    {"Selu", 2, 1.67326319217681885F, 1.05070102214813232F,
     [](const Tensor& x, double alpha, double gamma) { return gamma * elu(x, alpha); }},
    {"Clip", 2, -HUGE_VAL, HUGE_VAL,
     [](const Tensor& x, double low, double high) { return clip(x, low, high); }},
});

/// An op that is the activation of its own name.
OpOutputs activation(const OnnxNode& node) {
  NamedActivation chosen = find_activation(node.op());
  chosen.alpha = node.number("alpha", chosen.alpha);
  if (chosen.parameter_count > 1) chosen.beta = node.number("beta", chosen.beta);
  return chosen(node.input());
}

OpOutputs PRelu(const OnnxNode& node) {
  const Tensor x = node.input(0);
  const Tensor slope = node.input(1);
  return leaky_relu(x,
                    node.opset() < 7 && slope.size() != 1 && slope.has_rank() && slope.rank() == 1
                        ? per_channel(slope, x)
                        : slope);
}

OpOutputs Selu(const OnnxNode& node) {
  const NamedActivation selu = find_activation("Selu");
  const bool is_rounded = node.opset() < 6;
  return selu.function(node.input(), node.number("alpha", is_rounded ? 1.6732F : selu.alpha),
                       node.number("gamma", is_rounded ? 1.0507F : selu.beta));
}

OpOutputs Celu(const OnnxNode& node) {
  const double alpha = node.number("alpha", 1);
  const Tensor x = widened(node.input());
  const Tensor positive = x > 0;
  return astype(where(positive, x, alpha * expm1(where(positive, 0, x) / alpha)),
                node.input().dtype());
}

Tensor gelu_of(const OnnxNode& node, const Tensor& x) {
  return (node.choice("approximate", {"none", "tanh"}) == 0 ? gelu : gelu_tanh)(x);
}

Tensor swish_of(const OnnxNode& node, const Tensor& x) {
  return x * sigmoid(scaled(x, node.number("alpha", 1)));
}

OpOutputs Gelu(const OnnxNode& node) { return gelu_of(node, node.input()); }
OpOutputs Swish(const OnnxNode& node) { return swish_of(node, node.input()); }

/// A gated linear unit: the activation of the first input, times the second.
template <Tensor (*kActivation)(const OnnxNode&, const Tensor&)>
OpOutputs gated(const OnnxNode& node) {
  const ir::Type gate = ir::type_of(node.input(0));
  const ir::Type value = ir::type_of(node.input(1));
  if (!ir::compatible(gate.shape, value.shape)) {
    fail("the gate {} must have the shape of {}", to_string(gate), to_string(value));
  }
  return astype(kActivation(node, widened(node.input(0))) * widened(node.input(1)), gate.dtype);
}

OpOutputs Shrink(const OnnxNode& node) {
  const DType dtype = node.input().dtype();
  const Tensor x = astype(node.input(), is_float(dtype) ? dtype : DType::kFloat64);
  const double bias = node.number("bias", 0);
  const double threshold = node.number("lambd", 0.5);
  return astype(where(x < -threshold, x + bias, where(x > threshold, x - bias, 0)), dtype);
}

}  // namespace

void add_elementwise_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"Abs", unary<abs>, &ops::kAbs},
                                {"Acos", unary<acos>, &ops::kAcos},
                                {"Acosh", unary<acosh>, &ops::kAcosh},
                                {"Add", binary<add>, &ops::kAdd},
                                {"And", binary<logical_and>, &ops::kBitwiseAnd},
                                {"Asin", unary<asin>, &ops::kAsin},
                                {"Asinh", unary<asinh>, &ops::kAsinh},
                                {"Atan", unary<atan>, &ops::kAtan},
                                {"Atanh", unary<atanh>, &ops::kAtanh},
                                {"BitShift", BitShift},
                                {"BitwiseAnd", binary<bitwise_and>, &ops::kBitwiseAnd},
                                {"BitwiseNot", unary<bitwise_not>, &ops::kBitwiseNot},
                                {"BitwiseOr", binary<bitwise_or>, &ops::kBitwiseOr},
                                {"BitwiseXor", binary<bitwise_xor>, &ops::kBitwiseXor},
                                {"Ceil", unary<ceil>, &ops::kCeil},
                                {"Clip", Clip, &ops::kClip},
                                {"Cos", unary<cos>, &ops::kCos},
                                {"Cosh", unary<cosh>, &ops::kCosh},
                                {"Div", Div, &ops::kDivide},
                                {"Equal", binary<equal>, &ops::kEqual},
                                {"Erf", Erf, &ops::kErf},
                                {"Exp", unary<exp>, &ops::kExp},
                                {"Expm1", unary<expm1>, &ops::kExpm1},
                                {"Floor", unary<floor>, &ops::kFloor},
                                {"Greater", binary<greater>, &ops::kLess},
                                {"GreaterOrEqual", binary<greater_equal>, &ops::kLessEqual},
                                {"Identity", unary<identity>, &ops::kIdentity},
                                {"IsInf", IsInf, &ops::kIsinf},
                                {"IsNaN", unary<isnan>, &ops::kIsnan},
                                {"Less", binary<less>, &ops::kLess},
                                {"LessOrEqual", binary<less_equal>, &ops::kLessEqual},
                                {"Log", unary<log>, &ops::kLog},
                                {"Log1p", unary<log1p>, &ops::kLog1p},
                                {"Max", variadic<maximum>, &ops::kMaximum},
                                {"Mean", Mean},
                                {"Min", variadic<minimum>, &ops::kMinimum},
                                {"Mod", Mod, &ops::kRemainder},
                                {"Mul", binary<multiply>, &ops::kMultiply},
                                {"Neg", unary<negative>, &ops::kNegative},
                                {"Not", unary<logical_not>, &ops::kLogicalNot},
                                {"Or", binary<logical_or>, &ops::kBitwiseOr},
                                {"Pow", Pow, &ops::kPower},
                                {"Reciprocal", unary<reciprocal>},
                                {"Round", unary<round>, &ops::kRound},
                                {"Sign", unary<sign>, &ops::kSign},
                                {"Sin", unary<sin>, &ops::kSin},
                                {"Sinh", unary<sinh>, &ops::kSinh},
                                {"Sqrt", unary<sqrt>, &ops::kSqrt},
                                {"Sub", binary<subtract>, &ops::kSubtract},
                                {"Sum", variadic<add>, &ops::kAdd},
                                {"Tan", unary<tan>, &ops::kTan},
                                {"Where", Where, &ops::kWhere},
                                {"Xor", binary<logical_xor>, &ops::kBitwiseXor},
                            });

  table.add(kDefaultDomain, {
                                {"Celu", Celu},
                                {"Elu", activation},
                                {"GeGLU", gated<gelu_of>},
                                {"Gelu", Gelu, &ops::kGelu},
                                {"HardSigmoid", activation},
                                {"HardSwish", unary<hard_swish>},
                                {"LeakyRelu", activation},
                                {"Mish", unary<mish>},
                                {"PRelu", PRelu},
                                {"Relu", unary<relu>, &ops::kRelu},
                                {"Selu", Selu},
                                {"Shrink", Shrink},
                                {"Sigmoid", unary<sigmoid>, &ops::kSigmoid},
                                {"Softplus", unary<softplus>, &ops::kSoftplus},
                                {"Softsign", unary<softsign>},
                                {"SwiGLU", gated<swish_of>},
                                {"Swish", Swish},
                                {"Tanh", unary<tanh>, &ops::kTanh},
                                {"ThresholdedRelu", activation},
                            });
}

NamedActivation find_activation(std::string_view name) {
  const auto alike = [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  };
  for (const NamedActivation& known : kActivations) {
    if (std::equal(name.begin(), name.end(), known.name.begin(), known.name.end(), alike))
      return known;
  }
  throw Unsupported(fmt::format("the activation \"{}\"", name));
}

}  // namespace pullback::onnx
