// Arithmetic, activations and reductions. At a tie or a kink the gradient is TensorFlow's.
#include "pullback/ops/math.h"
#include "formats/tensorflow/node.h"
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

const Importers kImporters({
    {"Cast", Cast, "astype"},
    {"Abs", unary<abs>, "abs"},
    {"Neg", unary<negative>, "negative"},
    {"Sign", unary<sign>, "sign"},
    {"Floor", unary<floor>, "floor"},
    {"Ceil", unary<ceil>, "ceil"},
    {"Round", unary<round>, "round"},
    {"Rint", unary<round>, "round"},
    {"Square", unary<square>},
    {"Reciprocal", Reciprocal},
    {"Inv", Reciprocal},
    {"Sqrt", unary<sqrt>, "sqrt"},
    {"Rsqrt", unary<rsqrt>},
    {"Exp", unary<exp>, "exp"},
    {"Expm1", unary<expm1>, "expm1"},
    {"Log", unary<log>, "log"},
    {"Log1p", unary<log1p>, "log1p"},
    {"Sin", unary<sin>, "sin"},
    {"Cos", unary<cos>, "cos"},
    {"Tan", unary<tan>, "tan"},
    {"Asin", unary<asin>, "asin"},
    {"Acos", unary<acos>, "acos"},
    {"Atan", unary<atan>, "atan"},
    {"Sinh", unary<sinh>, "sinh"},
    {"Cosh", unary<cosh>, "cosh"},
    {"Tanh", unary<tanh>, "tanh"},
    {"Asinh", unary<asinh>, "asinh"},
    {"Acosh", unary<acosh>, "acosh"},
    {"Atanh", unary<atanh>, "atanh"},
    {"Erf", unary<erf>, "erf"},
    {"Erfc", unary<erfc>, "erfc"},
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

    {"Add", Add, "add"},
    {"AddV2", Add, "add"},
    {"AddN", AddN},
    {"AccumulateNV2", AddN},
    {"Sub", binary<subtract>, "subtract"},
    {"Mul", binary<multiply>, "multiply"},
    {"Div", binary<ops::quotient>},
    {"RealDiv", binary<ops::quotient>, "divide"},
    {"TruncateDiv", binary<truncate_divide>},
    {"FloorDiv", binary<floor_divide>},
    {"FloorMod", binary<remainder>, "remainder"},
    {"Mod", binary<fmod>, "fmod"},
    {"TruncateMod", binary<fmod>, "fmod"},
    {"DivNoNan", DivNoNan},
    {"MulNoNan", MulNoNan},
    {"Xdivy", times_unless_zero<reciprocal>},
    {"Xlogy", times_unless_zero<log>},
    {"Xlog1py", times_unless_zero<log1p>},
    {"SquaredDifference", SquaredDifference},
    {"Pow", Pow, "power"},
    {"Atan2", binary<atan2>, "atan2"},
    {"Maximum", Maximum, "maximum"},
    {"Minimum", Minimum, "minimum"},
    {"ClipByValue", ClipByValue},

    {"Equal", compare<equal>, "equal"},
    {"NotEqual", compare<not_equal>},
    {"Less", binary<less>, "less"},
    {"LessEqual", binary<less_equal>, "less_equal"},
    {"Greater", binary<greater>},
    {"GreaterEqual", binary<greater_equal>},
    {"ApproximateEqual", ApproximateEqual},
    {"LogicalNot", unary<logical_not>},
    {"LogicalAnd", binary<logical_and>},
    {"LogicalOr", binary<logical_or>},
    {"Invert", unary<bitwise_not>, "bitwise_not"},
    {"BitwiseAnd", binary<bitwise_and>, "bitwise_and"},
    {"BitwiseOr", binary<bitwise_or>, "bitwise_or"},
    {"BitwiseXor", binary<bitwise_xor>, "bitwise_xor"},
    {"LeftShift", shift<left_shift>, "left_shift"},
    {"RightShift", shift<right_shift>, "right_shift"},
    {"Select", Select},
    {"SelectV2", SelectV2, "where"},

    {"Sigmoid", unary<sigmoid>, "sigmoid"},
    {"Softplus", unary<softplus>, "softplus"},
    {"Relu", unary<relu>, "relu"},
    {"Relu6", unary<relu6>},
    {"LeakyRelu", LeakyRelu},
    {"Elu", Elu},
    {"Selu", Selu},
    {"Softsign", unary<softsign>},
    {"Softmax", Softmax, "softmax"},
    {"LogSoftmax", LogSoftmax, "log_softmax"},

    {"Sum", reduce<sum>, "sum"},
    {"Prod", reduce<prod>, "prod"},
    {"Max", reduce<max>, "max"},
    {"Min", reduce<min>, "min"},
    {"Mean", reduce<mean>, "mean"},
    {"All", reduce<all>},
    {"Any", reduce<any>},
    {"EuclideanNorm", EuclideanNorm},
    {"L2Loss", L2Loss},
    {"ArgMax", position<argmax>, "argmax"},
    {"ArgMin", position<argmin>, "argmin"},
    {"Cumsum", cumulative<cumsum>},
    {"Cumprod", cumulative<cumprod>},

    {"MatMul", MatMul, "matmul"},
    {"SparseMatMul", MatMul},
    {"BatchMatMul", BatchMatMul, "matmul"},
    {"BatchMatMulV2", BatchMatMul, "matmul"},
    {"BatchMatMulV3", BatchMatMul, "matmul"},
    {"BiasAdd", BiasAdd},
    {"BiasAddV1", BiasAdd},
    {"SoftmaxCrossEntropyWithLogits", SoftmaxCrossEntropyWithLogits, "", "loss backprop"},
    {"SparseSoftmaxCrossEntropyWithLogits", SparseSoftmaxCrossEntropyWithLogits, "",
     "loss backprop"},
    {"InTopK", InTopK},
    {"InTopKV2", InTopK},
    {"FakeQuantWithMinMaxArgs", FakeQuantWithMinMaxArgs},
    {"FakeQuantWithMinMaxVars", FakeQuantWithMinMaxVars},
    {"FakeQuantWithMinMaxVarsPerChannel", FakeQuantWithMinMaxVars},
});

}  // namespace
}  // namespace pullback::tensorflow
