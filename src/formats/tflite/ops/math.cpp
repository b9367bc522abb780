// Arithmetic, activations, reductions, complex numbers and random draws.
#include "pullback/ops/math.h"

#include <algorithm>

#include "formats/tflite/ops/layers.h"
#include "formats/tflite/quantized/grids.h"
#include "graph/all_ops.h"
#include "pullback/ops/fft.h"

namespace pullback::tflite {
namespace {

template <Tensor (*kFunction)(const Operand&, const Operand&)>
OpOutputs arithmetic(const LiteNode& node) {
  return activate(kFunction(node.input(0), node.input(1)), activation_of(node));
}

template <FusedActivation kActivation>
OpOutputs activation(const LiteNode& node) {
  return activate(node.input(), kActivation);
}

OpOutputs Relu0To1(const LiteNode& node) { return clip(node.input(), 0, 1); }
OpOutputs Prelu(const LiteNode& node) { return leaky_relu(node.input(), node.input(1)); }
OpOutputs Elu(const LiteNode& node) { return elu(node.input()); }

OpOutputs LeakyRelu(const LiteNode& node) {
  return leaky_relu(node.input(), node.option<float>("alpha"));
}

OpOutputs Gelu(const LiteNode& node) {
  return node.flag("approximate") ? gelu_tanh(node.input()) : gelu(node.input());
}

/// Of a complex number, a real type takes the real part.
OpOutputs Cast(const LiteNode& node) {
  node.ignore({"in_data_type", "out_data_type"});  // The tensors say the same.
  const bool from_complex = is_complex(node.input_def());
  if (!is_complex(node.output_def())) {
    return astype(from_complex ? take(node.input(), 0, -1) : node.input(), node.output_dtype());
  }
  const bool is_narrow = node.output_def().type == TensorType::kComplex64;
  const Tensor x = astype(node.input(), is_narrow ? DType::kFloat32 : DType::kFloat64);
  return from_complex ? x : stack({x, zeros_like(x)}, -1);
}

/// Converters keep float16 weights behind this op.
OpOutputs Dequantize(const LiteNode& node) {
  if (!is_float(node.input().dtype())) throw Unsupported("of integers without a scale");
  return astype(node.input(), node.output_dtype());
}

/// `import_quantized` rounds the result, as it does that of any other op.
OpOutputs Quantize(const LiteNode& node) {
  if (!is_float(node.input().dtype()) || !has_levels(node.output_def()))
    throw Unsupported("of integers without a scale");
  return node.input();
}

OpOutputs FakeQuant(const LiteNode& node) {
  return node.as_tensorflow({{"min", std::vector{node.option<float>("min")}},
                             {"max", std::vector{node.option<float>("max")}},
                             node.attribute("num_bits"),
                             {"narrow_range", Shape{node.flag("narrow_range") ? 1 : 0}}});
}

/// An axis may be listed twice, and a scalar is left alone whatever is listed.
Tensor reduced_axes(const LiteNode& node) {
  const Tensor x = node.input();
  const std::optional<Dims> listed = ir::known_ints(node.input(1));
  if (!listed || !x.has_rank()) return node.indices(1);
  Dims axes;
  for (size_t i = 0; i < listed->size() && x.rank() > 0; ++i) {
    const auto axis = static_cast<int64_t>(normalize_axis((*listed)[i], x.rank()));
    if (!axes.contains(axis)) axes.push_back(axis);
  }
  return Tensor::from(axes.to_vector());
}

template <Tensor (*kFunction)(const Tensor&, const Axes&, bool)>
OpOutputs reduce(const LiteNode& node) {
  return kFunction(node.input(), reduced_axes(node), node.flag("keep_dims"));
}

template <Tensor (*kFunction)(const Tensor&, int64_t, bool)>
OpOutputs position(const LiteNode& node) {
  node.ignore({"output_type"});
  return astype(kFunction(node.input(), node.known_integer(1), false), node.output_dtype());
}

OpOutputs Cumsum(const LiteNode& node) {
  return cumsum(node.input(), node.known_integer(1),
                {.exclusive = node.flag("exclusive"), .reverse = node.flag("reverse")});
}

OpOutputs Rfft2d(const LiteNode& node) {
  const Tensor lengths = node.indices(1);
  const Tensor rows = fft::rfft(node.input(), take(lengths, 1));
  return fft::fft(rows, take(lengths, 0), -2);
}

OpOutputs Random(const LiteNode& node) {
  const auto seed = [&](std::string_view name) -> tensorflow::NamedAttribute {
    return {name, Shape{node.option<int64_t>(name)}};
  };
  if (node.is("MULTINOMIAL")) {
    return astype(node.as_tensorflow({seed("seed"), seed("seed2")})[0], node.output_dtype());
  }
  return node.as_tensorflow({seed("seed"), seed("seed2"), {"dtype", node.output_dtype()}});
}

using enum FusedActivation;

}  // namespace

void add_math_importers(LiteImporters& table) {
  table.add({
      {"ABS", unary<abs>, &ops::kAbs},
      {"SIGN", unary<sign>, &ops::kSign},
      {"FLOOR", unary<floor>, &ops::kFloor},
      {"CEIL", unary<ceil>, &ops::kCeil},
      {"ROUND", unary<round>, &ops::kRound},
      {"SQUARE", unary<square>},
      {"SQRT", unary<sqrt>, &ops::kSqrt},
      {"RSQRT", unary<rsqrt>},
      {"EXP", unary<exp>, &ops::kExp},
      {"LOG", unary<log>, &ops::kLog},
      {"SIN", unary<sin>, &ops::kSin},
      {"COS", unary<cos>, &ops::kCos},
      {"DEQUANTIZE", Dequantize},
      {"QUANTIZE", Quantize},
      {"DENSIFY", unary<identity>},
      {"FAKE_QUANT", FakeQuant, nullptr, "min max num_bits narrow_range",
       "FakeQuantWithMinMaxArgs"},

      {"MUL", arithmetic<multiply>, &ops::kMultiply, "activation"},
      {"DIV", arithmetic<ops::quotient>, &ops::kDivide, "activation"},
      {"FLOOR_DIV", binary<floor_divide>},
      {"FLOOR_MOD", binary<remainder>, &ops::kRemainder},
      {"MAXIMUM", binary<maximum>, &ops::kMaximum},
      {"MINIMUM", binary<minimum>, &ops::kMinimum},
      {"ATAN2", binary<atan2>, &ops::kAtan2},
      same_as("POW", "Pow", &ops::kPower),
      same_as("SQUARED_DIFFERENCE", "SquaredDifference"),

      {"EQUAL", binary<equal>, &ops::kEqual},
      {"NOT_EQUAL", binary<not_equal>},
      {"LESS", binary<less>, &ops::kLess},
      {"LESS_EQUAL", binary<less_equal>, &ops::kLessEqual},
      {"GREATER", binary<greater>},
      {"GREATER_EQUAL", binary<greater_equal>},
      {"LOGICAL_NOT", unary<logical_not>},
      {"LOGICAL_AND", binary<logical_and>},
      {"LOGICAL_OR", binary<logical_or>},
      {"BITWISE_XOR", binary<bitwise_xor>, &ops::kBitwiseXor},
      same_as("RIGHT_SHIFT", "RightShift", &ops::kRightShift),

      {"LOGISTIC", unary<sigmoid>, &ops::kSigmoid},
      {"TANH", unary<tanh>, &ops::kTanh},
      {"RELU", activation<kRelu>, &ops::kRelu},
      {"RELU6", activation<kRelu6>},
      {"RELU_N1_TO_1", activation<kReluN1To1>},
      {"RELU_0_TO_1", Relu0To1},
      {"LEAKY_RELU", LeakyRelu, nullptr, "alpha"},
      {"PRELU", Prelu},
      {"ELU", Elu},
      {"GELU", Gelu, nullptr, "approximate"},
      {"HARD_SWISH", unary<hard_swish>},

      {"REDUCE_PROD", reduce<prod>, &ops::kProd, "keep_dims"},
      {"REDUCE_MAX", reduce<max>, &ops::kMax, "keep_dims"},
      {"REDUCE_MIN", reduce<min>, &ops::kMin, "keep_dims"},
      {"REDUCE_ALL", reduce<all>, nullptr, "keep_dims"},
      {"REDUCE_ANY", reduce<any>, nullptr, "keep_dims"},
      {"ARG_MAX", position<argmax>, &ops::kArgmax, "output_type"},
      {"ARG_MIN", position<argmin>, &ops::kArgmin, "output_type"},

      {"RANDOM_UNIFORM", Random, nullptr, "seed seed2", "RandomUniform"},
      {"RANDOM_STANDARD_NORMAL", Random, nullptr, "seed seed2", "RandomStandardNormal"},
      {"MULTINOMIAL", Random, nullptr, "seed seed2", "Multinomial"},
  });
  table.add(
      {
          {"NEG", unary<negative>, &ops::kNegative},
          {"ADD", arithmetic<add>, &ops::kAdd, "activation pot_scale_int16"},
          {"SUB", arithmetic<subtract>, &ops::kSubtract, "activation pot_scale_int16"},
          same_as("ADD_N", "AddN"),
          {"SUM", reduce<sum>, &ops::kSum, "keep_dims"},
          {"MEAN", reduce<mean>, &ops::kMean, "keep_dims"},
          {"CUMSUM", Cumsum, nullptr, "exclusive reverse"},
      },
      LiteFamily::kLinear);
  table.add(
      {
          {"CAST", Cast, &ops::kAstype, "in_data_type out_data_type"},
          {"RFFT2D", Rfft2d},
          same_as("REAL", "Real"),
          same_as("IMAG", "Imag"),
          same_as("COMPLEX_ABS", "ComplexAbs"),
      },
      LiteFamily::kComplex);
}

}  // namespace pullback::tflite
