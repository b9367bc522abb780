// ND4J has up to three ops for one function: of two arrays, of an array and a number, and an older
// one of two arrays. They share an importer.
#include <cmath>

#include "formats/layers/nd4j_gelu.h"
#include "formats/samediff/node.h"
#include "graph/all_ops.h"
#include "ops/rules.h"
#include "pullback/ops/math.h"
#include "pullback/ops/special.h"

namespace pullback::samediff {
namespace {

using ops::quotient;

/// A function that takes integers as floats.
template <Tensor (*kFunction)(const Tensor&)>
OpOutputs Real(const SdNode& node) {
  const Tensor& x = node.input();
  return kFunction(is_float(x.dtype()) ? x : astype(x, DType::kFloat64));
}

/// Floats outrank integers, which outrank bools; within a kind the wider type wins.
DType promoted(DType a, DType b) {
  const auto rank = [](DType type) {
    return std::tuple(is_float(type), is_integer(type), item_size(type));
  };
  return rank(b) > rank(a) ? b : a;
}

template <Tensor (*kFunction)(const Operand&, const Operand&), size_t kFirst = 0>
OpOutputs Binary(const SdNode& node) {
  const DType dtype = promoted(node.input(0).dtype(), node.input(1).dtype());
  return kFunction(astype(node.input(kFirst), dtype), astype(node.input(1 - kFirst), dtype));
}

template <Tensor (*kFunction)(const Operand&, const Operand&)>
OpOutputs Logical(const SdNode& node) {
  if (node.real(0, 0) != 0) fail("it takes another number than zero for false");
  return kFunction(astype(node.input(0), DType::kBool), astype(node.input(1), DType::kBool));
}

template <Tensor (*kFunction)(const Tensor&, const Operand&)>
OpOutputs Rotate(const SdNode& node) {
  return kFunction(node.input(), node.input_like_first(1));
}

Tensor quotient_or_zero(const Operand& a, const Operand& b) {
  return where(equal(b, 0), 0, quotient(a, where(equal(b, 0), 1, b)));
}

Tensor squared_difference(const Operand& a, const Operand& b) { return square(a - b); }
Tensor second(const Operand& a, const Operand& b) {
  const Tensors both = ir::unify({a, b});
  return broadcast_to(both[1], shape_of(both[0]));
}

Tensor cube(const Tensor& x) { return square(x) * x; }
Tensor one_minus(const Tensor& x) { return 1 - x; }
Tensor rectified_tanh(const Tensor& x) { return relu(tanh(x)); }

// At a kink, these have the slope that ND4J gives them.

Tensor hard_tanh(const Tensor& x) { return where(abs(x) > 1, sign(x), x); }

Tensor steep_hard_sigmoid(const Tensor& x) { return hard_tanh(0.4 * x) / 2 + 0.5; }

Tensor at_least(const Operand& x, const Operand& bound) { return where(x <= bound, bound, x); }
Tensor at_most(const Operand& x, const Operand& bound) { return where(x >= bound, bound, x); }

/// Halves go away from zero.
Tensor round_outward(const Tensor& x) {
  if (!is_float(x.dtype())) return x;
  return where(equal(abs(x - trunc(x)), 0.5), trunc(x) + sign(x), round(x));
}

Tensor hard_tanh_slope(const Tensor& x) { return astype(abs(x) <= 1, x.dtype()); }
Tensor softsign_slope(const Tensor& x) { return reciprocal(square(1 + abs(x))); }

OpOutputs Cast(const SdNode& node) { return astype(node.input(), node.dtype_argument(0)); }

OpOutputs Relu(const SdNode& node) {
  const double cutoff = node.parameter(0);
  const Tensor& x = node.input();
  return cutoff == 0 ? relu(x) : at_least(x, cutoff);
}

OpOutputs Relu6(const SdNode& node) { return clip(node.input(), node.parameter(0), 6); }
OpOutputs Elu(const SdNode& node) { return elu(node.input(), node.parameter(1)); }

OpOutputs LeakyRelu(const SdNode& node) {
  return where(node.input() < 0, node.input() * node.parameter(0.01), node.input());
}

OpOutputs LeakyReluSlope(const SdNode& node) {
  return where(node.input() >= 0, ones_like(node.input()), node.parameter(0.01));
}

OpOutputs ThresholdedRelu(const SdNode& node) {
  return where(node.input() > node.parameter(0), node.input(), 0);
}

OpOutputs Step(const SdNode& node) {
  return astype(node.input() > node.parameter(0), node.input().dtype());
}

OpOutputs LogBase(const SdNode& node) { return log(node.input()) / std::log(node.parameter(M_E)); }

OpOutputs SigmoidBackward(const SdNode& node) {
  const Tensor y = sigmoid(node.input());
  return node.input(1) * y * (1 - y);
}

OpOutputs TanhBackward(const SdNode& node) {
  return node.input(1) * (1 - square(tanh(node.input())));
}

OpOutputs Clip(const SdNode& node) {
  return clip(node.input(), node.input_or_real(1, 0), node.input_or_real(2, 1));
}

OpOutputs Match(const SdNode& node) { return meets_condition(node); }

/// Takes the bound, the replacement unless that is an input, the tolerance and the condition.
OpOutputs Replace(const SdNode& node) {
  return where(meets_condition(node, 2), node.input_or_real(1, 1), node.input());
}

template <Tensor (*kFunction)(const Operand&, const Operand&)>
OpOutputs Fold(const SdNode& node) {
  Tensor result = node.input();
  for (size_t i = 1; node.has_input(i); ++i) result = kFunction(result, node.input_like_first(i));
  return result;
}

OpOutputs Average(const SdNode& node) { return Fold<add>(node).values[0] / node.inputs().size(); }
OpOutputs LargestInput(const SdNode& node) {
  return astype(argmax(stack(node.inputs()), 0), node.dtype_argument(0));
}

OpOutputs DifferingBits(const SdNode& node) {
  return sum(astype(bitwise_count(node.input() ^ node.input_like_first(1)), DType::kInt64));
}

}  // namespace

void add_elementwise_importers(Importers& table) {
  table.add({
      {"abs", Unary<abs>, &ops::kAbs},
      {"neg", Unary<negative>, &ops::kNegative},
      {"sign", Unary<sign>, &ops::kSign},
      {"ceil", Unary<ceil>, &ops::kCeil},
      {"floor", Unary<floor>, &ops::kFloor},
      {"Floor", Unary<floor>, &ops::kFloor},
      {"rint", Unary<round>, &ops::kRound},
      {"round", Unary<round_outward>},
      {"square", Unary<square>},
      {"cube", Unary<cube>},
      {"oneminus", Unary<one_minus>},
      {"Reciprocal", Real<reciprocal>},
      {"sqrt", Real<sqrt>, &ops::kSqrt},
      {"rsqrt", Real<rsqrt>},
      {"exp", Real<exp>, &ops::kExp},
      {"expm1", Real<expm1>, &ops::kExpm1},
      {"log", Real<log>, &ops::kLog},
      {"log1p", Real<log1p>, &ops::kLog1p},
      {"log_x", LogBase},
      {"sin", Real<sin>, &ops::kSin},
      {"cos", Real<cos>, &ops::kCos},
      {"tan", Real<tan>, &ops::kTan},
      {"asin", Real<asin>, &ops::kAsin},
      {"acos", Real<acos>, &ops::kAcos},
      {"atan", Real<atan>, &ops::kAtan},
      {"sinh", Real<sinh>, &ops::kSinh},
      {"cosh", Real<cosh>, &ops::kCosh},
      {"tanh", Real<tanh>, &ops::kTanh},
      {"asinh", Real<asinh>, &ops::kAsinh},
      {"acosh", Real<acosh>, &ops::kAcosh},
      {"atanh", Real<atanh>, &ops::kAtanh},
      {"erf", Real<erf>, &ops::kErf},
      {"erfc", Real<erfc>, &ops::kErfc},
      {"lgamma", Real<lgamma>},
      {"digamma", Real<digamma>},
      {"isnan", Real<isnan>},
      {"isinf", Real<isinf>},
      {"isfinite", Real<isfinite>},
      {"not", Unary<is_zero>},
      {"boolean_not", Unary<is_zero>},
      {"toggle_bits", Unary<bitwise_not>},
      {"cast", Cast, &ops::kAstype},
      {"ClipByValue", Clip},
      {"clipbyvalue", Clip},
      {"match_condition_transform", Match},
      {"cas", Replace},
      {"car", Replace},
  });

  table.add({
      {"sigmoid", Real<sigmoid>, &ops::kSigmoid},
      {"logsigmoid", Real<log_sigmoid>},
      {"hard_sigmoid", Real<steep_hard_sigmoid>},
      {"hardtanh", Real<hard_tanh>},
      {"rational_tanh", Real<rational_tanh>},
      {"rectified_tanh", Real<rectified_tanh>},
      {"softplus", Real<softplus>, &ops::kSoftplus},
      {"softsign", Real<softsign>},
      {"swish", Real<silu>},
      {"mish", Real<mish>},
      {"selu", Real<selu>},
      {"gelu", Real<layers::sigmoid_gelu>},
      {"precise_gelu", Real<layers::precise_gelu>},
      {"relu", Relu, &ops::kRelu},
      {"relu6", Relu6},
      {"leakyrelu", LeakyRelu},
      {"thresholdedrelu", ThresholdedRelu},
      {"elu", Elu},
      {"step", Step},
      {"hardtanhderivative", Real<hard_tanh_slope>},
      {"softsignderivative", Real<softsign_slope>},
      {"leakyreluderivative", LeakyReluSlope},
      {"sigmoid_bp", SigmoidBackward},
      {"tanh_bp", TanhBackward},
  });

  table.add({
      {"add", Binary<add>, &ops::kAdd},
      {"add_scalar", Binary<add>, &ops::kAdd},
      {"subtract", Binary<subtract>, &ops::kSubtract},
      {"sub_scalar", Binary<subtract>, &ops::kSubtract},
      {"reversesubtract", Binary<subtract, 1>},
      {"rsub_scalar", Binary<subtract, 1>},
      {"multiply", Binary<multiply>, &ops::kMultiply},
      {"mul_scalar", Binary<multiply>, &ops::kMultiply},
      {"divide", Binary<quotient>, &ops::kDivide},
      {"realdiv", Binary<quotient>, &ops::kDivide},
      {"div_scalar", Binary<quotient>, &ops::kDivide},
      {"reversedivide", Binary<quotient, 1>},
      {"rdiv_scalar", Binary<quotient, 1>},
      {"divide_no_nan", Binary<quotient_or_zero>},
      {"truncatediv", Binary<truncate_divide>},
      {"floordiv", Binary<floor_divide>},
      {"floormod", Binary<remainder>},
      {"mod", Binary<remainder>},
      {"fmod", Binary<fmod>},
      {"fmod_scalar", Binary<fmod>},
      {"Pow", Binary<power>, &ops::kPower},
      {"pow", Binary<power>, &ops::kPower},
      {"pow_pairwise", Binary<power>, &ops::kPower},
      {"tf_atan2", Binary<atan2>, &ops::kAtan2},
      {"squaredsubtract", Binary<squared_difference>},
      {"maximum", Binary<maximum>, &ops::kMaximum},
      {"max_scalar", Binary<at_least>},
      {"minimum", Binary<minimum>, &ops::kMinimum},
      {"scalar_min", Binary<at_most>},
      {"set_scalar", Binary<second>},
      {"igamma", Binary<igamma>},
      {"igammac", Binary<igammac>},
      {"polygamma", Binary<polygamma>},
      {"zeta", Binary<zeta>},
      {"mergeadd", Fold<add>},
      {"mergesum", Fold<add>},
      {"mergemax", Fold<maximum>},
      {"mergeavg", Average},
      {"mergemaxindex", LargestInput},
  });

  table.add({
      {"equals", Binary<equal>, &ops::kEqual},
      {"equals_scalar", Binary<equal>, &ops::kEqual},
      {"not_equals", Binary<not_equal>},
      {"notequals_scalar", Binary<not_equal>},
      {"less", Binary<less>, &ops::kLess},
      {"lessthan_scalar", Binary<less>, &ops::kLess},
      {"less_equal", Binary<less_equal>, &ops::kLessEqual},
      {"lessthanorequal_scalar", Binary<less_equal>, &ops::kLessEqual},
      {"greater", Binary<greater>},
      {"greaterthan_scalar", Binary<greater>},
      {"greater_equal", Binary<greater_equal>},
      {"greaterthanorequal_scalar", Binary<greater_equal>},
      {"and", Logical<logical_and>},
      {"boolean_and", Logical<logical_and>},
      {"or", Logical<logical_or>},
      {"boolean_or", Logical<logical_or>},
      {"xor", Logical<logical_xor>},
      {"boolean_xor", Logical<logical_xor>},
      {"bitwise_and", Binary<bitwise_and>},
      {"bitwise_or", Binary<bitwise_or>},
      {"bitwise_xor", Binary<bitwise_xor>},
      {"shift_bits", Binary<left_shift>},
      {"rshift_bits", Binary<right_shift>},
      {"cyclic_shift_bits", Rotate<rotate_left>},
      {"cyclic_rshift_bits", Rotate<rotate_right>},
      {"bits_hamming_distance", DifferingBits},
  });
}

Tensor is_zero(const Tensor& x) { return logical_not(astype(x, DType::kBool)); }

Tensor meets_condition(const SdNode& node, size_t tolerance_at) {
  const double mode = node.real(tolerance_at + 1);
  const double tolerance = node.real(tolerance_at);
  const double bound = node.real(0);
  const Tensor& given = node.input();
  const Tensor x = is_float(given.dtype()) ? given : astype(given, DType::kFloat64);
  switch (mode >= 0 && mode < 16 ? static_cast<int>(mode) : -1) {
    case 0:
      return abs(x - bound) <= tolerance;
    case 1:
      return abs(x - bound) > tolerance;
    case 2:
      return x < bound;
    case 3:
      return x > bound;
    case 4:
      return x <= bound;
    case 5:
      return x >= bound;
    case 6:
      return abs(x) < bound;
    case 7:
      return abs(x) > bound;
    case 8:
      return isinf(x);
    case 9:
      return isnan(x);
    case 10:
      return equal(x, bound);
    case 11:
      return not_equal(x, bound);
    case 12:
      return abs(x) >= bound;
    case 13:
      return abs(x) <= bound;
    case 14:
      return isfinite(x);
    case 15:
      return logical_not(isfinite(x));
    default:
      fail("there is no condition number {}", mode);
  }
}

}  // namespace pullback::samediff
