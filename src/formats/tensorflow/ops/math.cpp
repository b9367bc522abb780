// Arithmetic, activations and reductions. At a tie or a kink the gradient is TensorFlow's.
#include "pullback/ops/math.h"
#include "formats/tensorflow/node.h"
#include "graph/all_ops.h"
#include "ops/strings.h"
#include "pullback/grad.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/special.h"

namespace pullback::tensorflow {
namespace {

TfOutputs Cast(const TfNode& node) {
  const DType dtype = node.dtype("DstT");
  if (node.flag("Truncate") && is_float(dtype) && is_float(node.input().dtype()) &&
      item_size(dtype) < item_size(node.input().dtype())) {
    throw Unsupported("Truncate");
  }
  return astype(node.input(), dtype);
}

TfOutputs Add(const TfNode& node) {
  if (node.input().dtype() == DType::kString) return ops::string_join(node.input(0), node.input(1));
  return node.input(0) + node.input(1);
}

TfOutputs AddN(const TfNode& node) {
  node.ignore({"shape"});
  Tensor total = node.input();
  if (total.kind() != Kind::kArray) throw Unsupported("of lists");
  for (size_t i = 1; i < node.input_count(); ++i) total = total + node.input(i);
  return total;
}

TfOutputs Reciprocal(const TfNode& node) { return ops::quotient(1, node.input()); }

/// The divisor is replaced too, so that no gradient is NaN.
TfOutputs DivNoNan(const TfNode& node) {
  const Tensor is_zero = equal(node.input(1), 0);
  return where(is_zero, 0, node.input(0) / where(is_zero, 1, node.input(1)));
}

TfOutputs MulNoNan(const TfNode& node) {
  const Tensor is_zero = equal(node.input(1), 0);
  return where(is_zero, 0, node.input(0) * node.input(1));
}

template <Tensor (*kFunction)(const Tensor&)>
TfOutputs times_unless_zero(const TfNode& node) {
  const Tensor is_zero = equal(node.input(0), 0);
  const Tensor factor = kFunction(node.input(1));
  return where(is_zero, 0, node.input(0) * factor);
}

TfOutputs Betainc(const TfNode& node) {
  return betainc(node.input(0), node.input(1), node.input(2));
}

TfOutputs SquaredDifference(const TfNode& node) { return square(node.input(0) - node.input(1)); }

/// The exponent gets no gradient where the base has no logarithm.
TfOutputs Pow(const TfNode& node) {
  const Tensor base = node.input(0);
  const Tensor exponent = node.input(1);
  const bool is_number = exponent.has_rank() && exponent.rank() == 0;
  if (!is_float(base.dtype()) || is_number) return power(base, exponent);
  return power(base, where(base > 0, exponent, stop_gradient(exponent)));
}

// At a tie the first operand gets all of the gradient.

TfOutputs Maximum(const TfNode& node) {
  const Tensor a = node.input(0);
  const Tensor b = node.input(1);
  return is_float(a.dtype()) ? where((a >= b) | isnan(a), a, b) : maximum(a, b);
}

TfOutputs Minimum(const TfNode& node) {
  const Tensor a = node.input(0);
  const Tensor b = node.input(1);
  return is_float(a.dtype()) ? where((a <= b) | isnan(a), a, b) : minimum(a, b);
}

/// At a bound, TensorFlow gives the gradient to `x`.
Tensor clip_by_value(const Tensor& x, const Tensor& low, const Tensor& high) {
  const Tensor raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}

TfOutputs ClipByValue(const TfNode& node) {
  return clip_by_value(node.input(), node.input(1), node.input(2));
}

/// Shapes that do not broadcast are always an error here, even if the op would call them unequal.
template <Tensor (*kFunction)(const Operand&, const Operand&)>
TfOutputs compare(const TfNode& node) {
  node.ignore({"incompatible_shape_error"});
  return binary<kFunction>(node);
}

TfOutputs ApproximateEqual(const TfNode& node) {
  return abs(node.input(0) - node.input(1)) < node.number("tolerance", 1e-5);
}

/// The count is clamped to the width of the type, less one.
template <Tensor (*kFunction)(const Operand&, const Operand&)>
TfOutputs shift(const TfNode& node) {
  return kFunction(node.input(), clip(node.input(1), 0, 8 * item_size(node.input().dtype()) - 1));
}

/// The condition has the shape of the operands, or that of their first axis, or none.
TfOutputs Select(const TfNode& node) {
  return where(along_leading_axes(node.input(0), node.input(1)), node.input(1), node.input(2));
}

TfOutputs SelectV2(const TfNode& node) {
  return where(node.input(0), node.input(1), node.input(2));
}

TfOutputs LeakyRelu(const TfNode& node) {
  return leaky_relu(node.input(), node.number("alpha", 0.2));
}
TfOutputs Elu(const TfNode& node) { return elu(node.input()); }

TfOutputs Selu(const TfNode& node) {
  constexpr double kScale = 1.0507009873554805;
  constexpr double kAlpha = 1.6732632423543772;
  return kScale * where(equal(node.input(), 0), node.input(), elu(node.input(), kAlpha));
}

TfOutputs Softmax(const TfNode& node) { return softmax(node.input()); }
TfOutputs LogSoftmax(const TfNode& node) { return log_softmax(node.input()); }

template <Tensor (*kFunction)(const Tensor&, const Axes&, bool)>
TfOutputs reduce(const TfNode& node) {
  return kFunction(node.input(), node.input(1), node.flag("keep_dims"));
}

TfOutputs EuclideanNorm(const TfNode& node) {
  return sqrt(sum(square(node.input()), node.input(1), node.flag("keep_dims")));
}

TfOutputs L2Loss(const TfNode& node) { return sum(square(node.input())) / 2; }

template <Tensor (*kFunction)(const Tensor&, int64_t, bool)>
TfOutputs position(const TfNode& node) {
  return astype(kFunction(node.input(), node.known_integer(1), false),
                node.dtype("output_type", DType::kInt64));
}

template <Tensor (*kFunction)(const Tensor&, int64_t, const CumulativeOptions&)>
TfOutputs cumulative(const TfNode& node) {
  return kFunction(node.input(), node.known_integer(1),
                   {.exclusive = node.flag("exclusive"), .reverse = node.flag("reverse")});
}

TfOutputs MatMul(const TfNode& node) {
  node.ignore({"a_is_sparse", "b_is_sparse"});
  const auto operand = [&](size_t i, std::string_view transposed) {
    Tensor x = node.input(i, 2);
    if (node.is("SparseMatMul")) x = astype(x, DType::kFloat32);  // Either may be bfloat16.
    return node.flag(transposed) ? transpose(x) : x;
  };
  return matmul(operand(0, "transpose_a"), operand(1, "transpose_b"));
}

TfOutputs BatchMatMul(const TfNode& node) {
  const auto operand = [&](size_t i, std::string_view adjoint) {
    const Tensor x = astype(node.input(i), node.dtype("Tout", node.input(i).dtype()));
    return node.flag(adjoint) ? swapaxes(x, -1, -2) : x;
  };
  return matmul(operand(0, "adj_x"), operand(1, "adj_y"));
}

TfOutputs BiasAdd(const TfNode& node) {
  const Tensor x = node.input();
  const Tensor bias = node.input(1, 1);
  const bool channels_first = node.choice("data_format", {"NHWC", "NCHW"}) == 1;
  return x + (channels_first ? ops::with_trailing_axes(bias, rank_of(x) - 2) : bias);
}

/// The second output is the gradient by the logits.
TfOutputs SoftmaxCrossEntropyWithLogits(const TfNode& node) {
  const Tensor labels = node.input(1);
  const Tensor shape = broadcast_shapes(shape_of(node.input()), shape_of(labels));
  const Tensor log_probabilities = log_softmax(broadcast_to(node.input(), shape));
  return {-sum(labels * log_probabilities, 1), exp(log_probabilities) - labels};
}

TfOutputs SparseSoftmaxCrossEntropyWithLogits(const TfNode& node) {
  const Tensor log_probabilities = log_softmax(node.input(0, 2));
  const Tensor labels = from_the_start(node.input(1, 1));
  const Tensor chosen = take_along_axis(log_probabilities, expand_dims(labels, 1), 1);
  return {-squeeze(chosen, 1),
          exp(log_probabilities) - one_hot(labels, size_of(log_probabilities, 1), chosen.dtype())};
}

/// A class is among the best `k` if fewer than `k` others score higher.
TfOutputs InTopK(const TfNode& node) {
  const Tensor scores = node.input(0, 2);
  const Tensor targets = node.indices(1);
  const Tensor k = node.is("InTopK") ? scalar(node.integer("k"), DType::kInt64) : node.indices(2);
  const Tensor exists = (targets >= 0) & (targets < size_of(scores, 1));
  const Tensor own = take_along_axis(scores, expand_dims(where(exists, targets, 0), 1), 1);
  return exists & all(isfinite(scores), 1) & (sum(astype(scores > own, DType::kInt64), 1) < k);
}

/// Moves the range so that zero is one of its steps, and rounds to those. As in TensorFlow, the
/// gradient goes to `x` inside the range and to a bound outside it.
Tensor fake_quantize(const TfNode& node, const Tensor& low, const Tensor& high) {
  const int64_t bits = node.integer("num_bits", 8);
  if (bits < 2 || bits > 16) fail("num_bits must be from 2 to 16, not {}", bits);
  const int64_t first = node.flag("narrow_range") ? 1 : 0;
  const int64_t last = (int64_t{1} << bits) - 1;
  const Tensor is_empty = equal(low, 0) & equal(high, 0);
  const Tensor span = where(is_empty, 1, high - low);
  const Tensor step = span / (last - first);
  const Tensor zero = floor(clip(first - low / step, first, last) + 0.5);
  const Tensor lowest = (first - zero) * step;
  const Tensor clamped = clip_by_value(node.input(), with_gradient_of(lowest, low),
                                       with_gradient_of((last - zero) * step, high));
  const Tensor rounded = floor((clamped - lowest) * ((last - first) / span) + 0.5) * step + lowest;
  return where(is_empty, 0, with_gradient_of(rounded, clamped));
}

TfOutputs FakeQuantWithMinMaxArgs(const TfNode& node) {
  const auto bound = [&](std::string_view name, double otherwise) {
    return node.literal(node.number(name, otherwise), DType::kFloat32);
  };
  return fake_quantize(node, bound("min", -6), bound("max", 6));
}

TfOutputs FakeQuantWithMinMaxVars(const TfNode& node) {
  return fake_quantize(node, node.input(1), node.input(2));
}

}  // namespace

void add_math_importers(Importers& table) {
  table.add({
      {"Cast", Cast, &ops::kAstype},
      {"Abs", unary<abs>, &ops::kAbs},
      {"Neg", unary<negative>, &ops::kNegative},
      {"Sign", unary<sign>, &ops::kSign},
      {"Floor", unary<floor>, &ops::kFloor},
      {"Ceil", unary<ceil>, &ops::kCeil},
      {"Round", unary<round>, &ops::kRound},
      {"Rint", unary<round>, &ops::kRound},
      {"Square", unary<square>},
      {"Reciprocal", Reciprocal},
      {"Inv", Reciprocal},
      {"Sqrt", unary<sqrt>, &ops::kSqrt},
      {"Rsqrt", unary<rsqrt>},
      {"Exp", unary<exp>, &ops::kExp},
      {"Expm1", unary<expm1>, &ops::kExpm1},
      {"Log", unary<log>, &ops::kLog},
      {"Log1p", unary<log1p>, &ops::kLog1p},
      {"Sin", unary<sin>, &ops::kSin},
      {"Cos", unary<cos>, &ops::kCos},
      {"Tan", unary<tan>, &ops::kTan},
      {"Asin", unary<asin>, &ops::kAsin},
      {"Acos", unary<acos>, &ops::kAcos},
      {"Atan", unary<atan>, &ops::kAtan},
      {"Sinh", unary<sinh>, &ops::kSinh},
      {"Cosh", unary<cosh>, &ops::kCosh},
      {"Tanh", unary<tanh>, &ops::kTanh},
      {"Asinh", unary<asinh>, &ops::kAsinh},
      {"Acosh", unary<acosh>, &ops::kAcosh},
      {"Atanh", unary<atanh>, &ops::kAtanh},
      {"Erf", unary<erf>, &ops::kErf},
      {"Erfc", unary<erfc>, &ops::kErfc},
      {"Erfinv", unary<erfinv>},
      {"Lgamma", unary<lgamma>},
      {"Digamma", unary<digamma>},
      {"Polygamma", binary<polygamma>},
      {"Zeta", binary<zeta>},
      {"Igamma", binary<igamma>},
      {"Igammac", binary<igammac>},
      {"Betainc", Betainc},
      {"IsNan", unary<isnan>},
      {"IsInf", unary<isinf>},
      {"IsFinite", unary<isfinite>},

      {"Add", Add, &ops::kAdd},
      {"AddV2", Add, &ops::kAdd},
      {"AddN", AddN},
      {"AccumulateNV2", AddN},
      {"Sub", binary<subtract>, &ops::kSubtract},
      {"Mul", binary<multiply>, &ops::kMultiply},
      {"Div", binary<ops::quotient>},
      {"RealDiv", binary<ops::quotient>, &ops::kDivide},
      {"TruncateDiv", binary<truncate_divide>},
      {"FloorDiv", binary<floor_divide>},
      {"FloorMod", binary<remainder>, &ops::kRemainder},
      {"Mod", binary<fmod>, &ops::kFmod},
      {"TruncateMod", binary<fmod>, &ops::kFmod},
      {"DivNoNan", DivNoNan},
      {"MulNoNan", MulNoNan},
      {"Xdivy", times_unless_zero<reciprocal>},
      {"Xlogy", times_unless_zero<log>},
      {"Xlog1py", times_unless_zero<log1p>},
      {"SquaredDifference", SquaredDifference},
      {"Pow", Pow, &ops::kPower},
      {"Atan2", binary<atan2>, &ops::kAtan2},
      {"Maximum", Maximum, &ops::kMaximum},
      {"Minimum", Minimum, &ops::kMinimum},
      {"ClipByValue", ClipByValue},

      {"Equal", compare<equal>, &ops::kEqual},
      {"NotEqual", compare<not_equal>},
      {"Less", binary<less>, &ops::kLess},
      {"LessEqual", binary<less_equal>, &ops::kLessEqual},
      {"Greater", binary<greater>},
      {"GreaterEqual", binary<greater_equal>},
      {"ApproximateEqual", ApproximateEqual},
      {"LogicalNot", unary<logical_not>},
      {"LogicalAnd", binary<logical_and>},
      {"LogicalOr", binary<logical_or>},
      {"Invert", unary<bitwise_not>, &ops::kBitwiseNot},
      {"BitwiseAnd", binary<bitwise_and>, &ops::kBitwiseAnd},
      {"BitwiseOr", binary<bitwise_or>, &ops::kBitwiseOr},
      {"BitwiseXor", binary<bitwise_xor>, &ops::kBitwiseXor},
      {"LeftShift", shift<left_shift>, &ops::kLeftShift},
      {"RightShift", shift<right_shift>, &ops::kRightShift},
      {"Select", Select},
      {"SelectV2", SelectV2, &ops::kWhere},

      {"Sigmoid", unary<sigmoid>, &ops::kSigmoid},
      {"Softplus", unary<softplus>, &ops::kSoftplus},
      {"Relu", unary<relu>, &ops::kRelu},
      {"Relu6", unary<relu6>},
      {"LeakyRelu", LeakyRelu},
      {"Elu", Elu},
      {"Selu", Selu},
      {"Softsign", unary<softsign>},
      {"Softmax", Softmax, &ops::kSoftmax},
      {"LogSoftmax", LogSoftmax, &ops::kLogSoftmax},

      {"Sum", reduce<sum>, &ops::kSum},
      {"Prod", reduce<prod>, &ops::kProd},
      {"Max", reduce<max>, &ops::kMax},
      {"Min", reduce<min>, &ops::kMin},
      {"Mean", reduce<mean>, &ops::kMean},
      {"All", reduce<all>},
      {"Any", reduce<any>},
      {"EuclideanNorm", EuclideanNorm},
      {"L2Loss", L2Loss},
      {"ArgMax", position<argmax>, &ops::kArgmax},
      {"ArgMin", position<argmin>, &ops::kArgmin},
      {"Cumsum", cumulative<cumsum>},
      {"Cumprod", cumulative<cumprod>},

      {"MatMul", MatMul, &ops::kMatmul},
      {"SparseMatMul", MatMul},
      {"BatchMatMul", BatchMatMul, &ops::kMatmul},
      {"BatchMatMulV2", BatchMatMul, &ops::kMatmul},
      {"BatchMatMulV3", BatchMatMul, &ops::kMatmul},
      {"BiasAdd", BiasAdd},
      {"BiasAddV1", BiasAdd},
      {"SoftmaxCrossEntropyWithLogits", SoftmaxCrossEntropyWithLogits, nullptr, "loss backprop"},
      {"SparseSoftmaxCrossEntropyWithLogits", SparseSoftmaxCrossEntropyWithLogits, nullptr,
       "loss backprop"},
      {"InTopK", InTopK},
      {"InTopKV2", InTopK},
      {"FakeQuantWithMinMaxArgs", FakeQuantWithMinMaxArgs},
      {"FakeQuantWithMinMaxVars", FakeQuantWithMinMaxVars},
      {"FakeQuantWithMinMaxVarsPerChannel", FakeQuantWithMinMaxVars},
  });
}

}  // namespace pullback::tensorflow
