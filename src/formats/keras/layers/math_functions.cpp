// Arithmetic, reductions and products among the functions of `keras.ops` and TensorFlow.
#include <cmath>
#include <limits>
#include <numbers>

#include "formats/keras/layers/operands.h"
#include "pullback/grad.h"
#include "pullback/ops/array.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/math.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/special.h"
#include "pullback/ops/statistics.h"

namespace pullback::keras {
namespace {

using Call = const LayerCall&;
using Out = LayerOutputs;

/// Bools are below integers, and those below floats.
int breadth(DType dtype) {
  return static_cast<int>(item_size(dtype)) + (is_float(dtype) ? 200 : is_integer(dtype) ? 100 : 0);
}

Tensor floats(const Tensor& x) { return is_float(x.dtype()) ? x : astype(x, DType::kFloat32); }
Tensor bools(const Tensor& x) { return astype(x, DType::kBool); }

Tensors pair_of(Call call) {
  return promoted(
      call, {call.argument({"x", "x1", "a"}, 0), call.argument({"y", "x2", "b", "other"}, 1)});
}

template <Tensor (*kFunction)(const Tensor&)>
Out unary(Call call) {
  return kFunction(call.operand());
}

template <Tensor (*kFunction)(const Tensor&)>
Out on_floats(Call call) {
  return kFunction(floats(call.operand()));
}

template <Tensor (*kFunction)(const Operand&, const Operand&),
          Tensor (*kCast)(const Tensor&) = nullptr>
Out binary(Call call) {
  const Tensors pair = pair_of(call);
  if constexpr (kCast != nullptr) return kFunction(kCast(pair[0]), kCast(pair[1]));
  return kFunction(pair[0], pair[1]);
}

Tensor divide_no_nan(const Operand& a, const Operand& b) {
  return where(equal(b, 0), 0, a / where(equal(b, 0), 1, b));
}
Tensor squared_difference(const Operand& a, const Operand& b) { return square(a - b); }
Tensor cbrt(const Tensor& x) { return sign(x) * power(abs(x), 1.0 / 3); }
Tensor sinc(const Tensor& x) {
  const Tensor angle = std::numbers::pi * where(equal(x, 0), 1, x);
  return where(equal(x, 0), 1, sin(angle) / angle);
}

Axes axes_of(Call call) {
  return call.has("axis") ? Axes(ravel(indices_of(call, {"axis"}))) : Axes();
}

bool keeps_axes(Call call) { return call.flag("keepdims", call.flag("keep_dims")); }

template <Tensor (*kReduce)(const Tensor&, const Axes&, bool)>
Out reduction(Call call) {
  Tensor x = call.operand();
  x = astype(x, dtype_argument(call, x.dtype() == DType::kBool ? DType::kInt32 : x.dtype()));
  return kReduce(x, axes_of(call), keeps_axes(call));
}

template <Tensor (*kReduce)(const Tensor&, const Axes&, bool)>
Out statistic(Call call) {
  // TensorFlow's mean of integers is an integer.
  return kReduce(call.is_keras3() ? floats(call.operand()) : call.operand(), axes_of(call),
                 keeps_axes(call));
}

template <Tensor (*kReduce)(const Tensor&, const Axes&, bool),
          Tensor (*kJoin)(const Operand&, const Operand&)>
Out extreme(Call call) {
  const Tensor y = kReduce(call.operand(), axes_of(call), keeps_axes(call));
  return call.has("initial") ? kJoin(y, call.number("initial")) : y;
}

Tensor deviation(const Tensor& x, const Axes& axes, bool keepdims) {
  return stddev(x, axes, keepdims);
}

template <Tensor (*kFind)(const Tensor&, int64_t, bool)>
Out arg_extreme(Call call) {
  const bool is_flat = call.is_keras3() && !call.has("axis");
  const Tensor x = call.operand();
  Tensor y = kFind(is_flat ? ravel(x) : x, call.integer("axis", 0), keeps_axes(call));
  if (is_flat && keeps_axes(call)) y = reshape(y, Shape(x.rank(), 1));
  return astype(y, dtype_argument(call, call.is_keras3() ? DType::kInt32 : DType::kInt64));
}

template <Tensor (*kScan)(const Tensor&, int64_t, const CumulativeOptions&)>
Out cumulative(Call call) {
  Tensor x = call.operand();
  x = astype(x, dtype_argument(call, x.dtype() == DType::kBool ? DType::kInt32 : x.dtype()));
  return kScan(call.is_keras3() && !call.has("axis") ? ravel(x) : x, call.integer("axis", 0),
               {call.flag("exclusive"), call.flag("reverse")});
}

Out Clip(Call call) {
  const Tensors all =
      promoted(call, {call.argument({}, 0), call.argument({"x_min", "clip_value_min"}),
                      call.argument({"x_max", "clip_value_max"})});
  return clip(all[0], all[1], all[2]);
}

Out Round(Call call) {
  const double factor = std::pow(10, call.number("decimals", 0));
  return factor == 1 ? round(call.operand()) : round(call.operand() * factor) / factor;
}

Out NanToNum(Call call) {
  const Tensor x = call.operand();
  if (!is_float(x.dtype())) return x;
  const double largest = x.dtype() == DType::kFloat16   ? 65504
                         : x.dtype() == DType::kFloat64 ? std::numeric_limits<double>::max()
                                                        : std::numeric_limits<float>::max();
  const Tensor finite = where(x > 0, call.number("posinf", largest),
                              scalar(call.number("neginf", -largest), x.dtype()));
  return where(isnan(x), call.number("nan", 0), where(isinf(x), finite, x));
}

Out Matmul(Call call) {
  Tensors pair = pair_of(call);
  if (call.flag("transpose_a", call.flag("adjoint_a"))) pair[0] = swapaxes(pair[0], -1, -2);
  if (call.flag("transpose_b", call.flag("adjoint_b"))) pair[1] = swapaxes(pair[1], -1, -2);
  return matmul(pair[0], pair[1]);
}

Out Tensordot(Call call) {
  const Tensors pair = pair_of(call);
  const Json axes = call.setting("axes");
  if (axes.is_list()) {
    if (axes.list().size() != 2) fail("its axes are {}", axes.dump());
    return tensordot(pair[0], pair[1], lengths_of(axes.list()[0]).to_vector(),
                     lengths_of(axes.list()[1]).to_vector());
  }
  const int64_t count = axes.integer();
  if (count < 0 || count > pair[0].rank()) fail("it cannot sum over {} axes", count);
  return tensordot(pair[0], pair[1], iota(pair[0].rank()).sub(pair[0].rank() - count).to_vector(),
                   iota(count).to_vector());
}

Out Einsum(Call call) {
  if (!call.is_keras3()) throw Unsupported("an einsum whose operands Keras has not saved");
  return einsum(call.text("subscripts"), promoted(call, call.arguments().positional));
}

Out Norm(Call call) {
  const Tensor x = floats(call.operand());
  const Json order = call.setting("ord");
  const bool is_euclidean =
      order.is_null() || order.dump() == "\"euclidean\"" || order.dump() == "\"fro\"";
  const size_t axes = call.has("axis")   ? call.integers("axis").size()
                      : call.is_keras3() ? x.rank()
                                         : 1;
  if (!is_euclidean && axes > 1) throw Unsupported("the norm of a matrix");
  return linalg::norm(x, is_euclidean ? 2 : number_of(order), axes_of(call), keeps_axes(call));
}

Out Moments(Call call) {
  const Tensor axes = ravel(indices_of(call, {"axes"}));
  const Tensor x = floats(call.operand());
  return Tensors{mean(x, axes, keeps_axes(call)), var(x, axes, keeps_axes(call))};
}

Out Average(Call call) {
  const Tensor x = floats(call.operand());
  Tensor weights = call.tensor(call.argument({"weights"}, 1));
  if (!weights.defined()) return mean(x, axes_of(call));
  if (weights.rank() < x.rank()) weights = layers::along_axes(weights, x, call.integers("axis"));
  return average(x, astype(weights, x.dtype()), axes_of(call));
}

template <int kWhole>
Out Quantile(Call call) {
  static_cast<void>(call.choice("method", {"linear"}));
  const Tensor x = floats(call.operand());
  std::optional<int64_t> axis;
  if (call.has("axis")) axis = call.integer("axis");
  const Tensor share =
      kWhole == 0 ? scalar(0.5, x.dtype()) : astype(call.operand({"q"}, 1), x.dtype());
  const Tensor y = quantile(x, share / std::max(kWhole, 1), axis);
  if (!keeps_axes(call)) return y;
  return axis ? expand_dims(y, *axis < 0 ? *axis : *axis + share.rank())
              : ops::with_trailing_axes(y, x.rank());
}

void add_elementwise(Importers& table) {
  const auto add = std::bind_front(add_function, std::ref(table));
  add("Abs Absolute", "math.abs", unary<abs>);
  add("Fabs", "", on_floats<abs>);
  add("Negative", "math.negative", unary<negative>);
  add("Sign", "math.sign", unary<sign>);
  add("Square", "math.square", unary<square>);
  add("Floor", "math.floor", on_floats<floor>);
  add("Ceil", "math.ceil", on_floats<ceil>);
  add("Trunc", "", unary<trunc>);
  add("Round", "math.round math.rint", Round);
  add("Reciprocal", "math.reciprocal", on_floats<reciprocal>);
  add("Sqrt", "math.sqrt", on_floats<sqrt>);
  add("Rsqrt", "math.rsqrt", on_floats<rsqrt>);
  add("Cbrt", "", on_floats<cbrt>);
  add("Exp", "math.exp", on_floats<exp>);
  add("Exp2", "", on_floats<exp2>);
  add("Expm1", "math.expm1", on_floats<expm1>);
  add("Log", "math.log", on_floats<log>);
  add("Log2", "", on_floats<log2>);
  add("Log10", "", on_floats<log10>);
  add("Log1p", "math.log1p", on_floats<log1p>);
  add("Sin", "math.sin", on_floats<sin>);
  add("Sinc", "", on_floats<sinc>);
  add("Cos", "math.cos", on_floats<cos>);
  add("Tan", "math.tan", on_floats<tan>);
  add("Sinh", "math.sinh", on_floats<sinh>);
  add("Cosh", "math.cosh", on_floats<cosh>);
  add("Tanh", "math.tanh", on_floats<tanh>);
  add("Arcsin", "math.asin", on_floats<asin>);
  add("Arccos", "math.acos", on_floats<acos>);
  add("Arctan", "math.atan", on_floats<atan>);
  add("Arcsinh", "math.asinh", on_floats<asinh>);
  add("Arccosh", "math.acosh", on_floats<acosh>);
  add("Arctanh", "math.atanh", on_floats<atanh>);
  add("Erf", "math.erf", on_floats<erf>);
  add("Erfc", "math.erfc", on_floats<erfc>);
  add("Erfinv", "math.erfinv", on_floats<erfinv>);
  add("Lgamma", "math.lgamma", on_floats<lgamma>);
  add("Isnan", "math.is_nan", on_floats<isnan>);
  add("Isinf", "math.is_inf", on_floats<isinf>);
  add("Isfinite", "math.is_finite", on_floats<isfinite>);
  add("Deg2rad", "", [](Call c) -> Out { return floats(c.operand()) * (std::numbers::pi / 180); });
  add("Rad2deg", "", [](Call c) -> Out { return floats(c.operand()) * (180 / std::numbers::pi); });
  add("LogicalNot", "math.logical_not",
      [](Call c) -> Out { return logical_not(bools(c.operand())); });
  add("BitwiseNot BitwiseInvert", "bitwise.invert", unary<bitwise_not>);
  add("StopGradient", "stop_gradient", unary<stop_gradient>);
  add("Clip", "clip_by_value", Clip);
  add("NanToNum", "", NanToNum);

  add("Add", "__operators__.add math.add", binary<pullback::add>);
  add("", "nn.bias_add", [](Call c) -> Out {
    const Tensors pair = promoted(c, {c.argument({}, 0), c.argument({"bias"})});
    return c.has_channels_first() ? layers::add_channel_bias(pair[0], pair[1]) : pair[0] + pair[1];
  });
  add("Subtract", "math.subtract", binary<subtract>);
  add("Multiply", "math.multiply", binary<multiply>);
  add("Divide TrueDivide", "math.truediv math.divide realdiv", binary<divide>);
  add("DivideNoNan", "math.divide_no_nan", binary<divide_no_nan>);
  add("FloorDivide", "math.floordiv floor_div", binary<floor_divide>);
  add("Mod", "math.floormod", binary<remainder>);
  add("Fmod", "truncatemod", binary<fmod>);
  add("Power", "math.pow", binary<power>);
  add("FloatPower", "", binary<power, floats>);
  add("Maximum", "math.maximum", binary<maximum>);
  add("Minimum", "math.minimum", binary<minimum>);
  add("Arctan2", "", binary<atan2, floats>);
  add("", "math.atan2", [](Call c) -> Out { return atan2(c.operand(), c.operand({"x"}, 1)); });
  add("Hypot", "", binary<hypot, floats>);
  add("Logaddexp", "", binary<logaddexp, floats>);
  add("", "math.squared_difference", binary<squared_difference>);
  add("Equal", "math.equal __operators__.eq", binary<equal>);
  add("NotEqual", "math.not_equal __operators__.ne", binary<not_equal>);
  add("Less", "math.less", binary<less>);
  add("LessEqual", "math.less_equal", binary<less_equal>);
  add("Greater", "math.greater", binary<greater>);
  add("GreaterEqual", "math.greater_equal", binary<greater_equal>);
  add("LogicalAnd", "math.logical_and", binary<logical_and, bools>);
  add("LogicalOr", "math.logical_or", binary<logical_or, bools>);
  add("LogicalXor", "math.logical_xor", binary<logical_xor, bools>);
  add("BitwiseAnd", "bitwise.bitwise_and", binary<bitwise_and>);
  add("BitwiseOr", "bitwise.bitwise_or", binary<bitwise_or>);
  add("BitwiseXor", "bitwise.bitwise_xor", binary<bitwise_xor>);
  add("LeftShift BitwiseLeftShift", "bitwise.left_shift", binary<left_shift>);
  add("RightShift BitwiseRightShift", "bitwise.right_shift", binary<right_shift>);
  add("", "math.add_n", [](Call c) -> Out {
    return layers::merge(promoted(c, c.argument({}, 0).elements()), pullback::add);
  });
}

}  // namespace

Tensors promoted(const LayerCall& call, const std::vector<LayerArgument>& arguments) {
  Tensors tensors;
  std::optional<DType> common;
  bool has_float = false;
  for (const LayerArgument& argument : arguments) {
    if (argument.is_none()) fail("it lacks an operand");
    const DType dtype = tensors.emplace_back(call.tensor(argument)).dtype();
    has_float |= is_float(dtype);
    const bool is_plain = argument.form == CallWire::kConstant && !argument.constant.is_object();
    if (!is_plain && (!common || breadth(dtype) > breadth(*common))) common = dtype;
  }
  if (tensors.empty()) fail("it has no operands");
  if (has_float && !(common && is_float(*common))) common = call.dtype();
  if (!common) common = tensors[0].dtype() == DType::kInt64 ? DType::kInt32 : tensors[0].dtype();
  for (size_t i = 0; i < tensors.size(); ++i) {
    // A number is converted from the file's text, not from a rounded copy.
    const bool is_number = arguments[i].form == CallWire::kConstant && *common != DType::kString;
    tensors[i] = is_number
                     ? call.literal(astype(ir::wrap(array_of(arguments[i].constant)), *common))
                     : astype(tensors[i], *common);
  }
  return tensors;
}

Tensor indices_of(const LayerCall& call, Names names, size_t position) {
  return astype(call.operand(names, position), DType::kInt64);
}

DType dtype_argument(const LayerCall& call, DType otherwise) {
  // A TFOpLambda has a "dtype" of its own among its settings.
  for (const auto& [name, value] : call.arguments().named) {
    if ((name != "dtype" && name != "out_type" && name != "output_type") || value.is_none())
      continue;
    call.ignore(name);
    return dtype_named(value.constant.text());
  }
  const Json& own = call.layer().config["dtype"];
  return call.layer().is_function && own.is_text() ? dtype_named(own.text()) : otherwise;
}

void add_math_functions_importers(Importers& table) {
  add_elementwise(table);
  const auto add = std::bind_front(add_function, std::ref(table));
  add("Sum", "math.reduce_sum", reduction<sum>);
  add("Prod", "math.reduce_prod", reduction<prod>);
  add("Max Amax", "math.reduce_max", extreme<max, maximum>);
  add("Min Amin", "math.reduce_min", extreme<min, minimum>);
  add("Ptp", "", reduction<ptp>);
  add("Mean", "math.reduce_mean", statistic<mean>);
  add("Var", "math.reduce_variance", statistic<var>);
  add("Std", "math.reduce_std", statistic<deviation>);
  add("Logsumexp", "math.reduce_logsumexp", statistic<logsumexp>);
  add("All", "math.reduce_all",
      [](Call c) -> Out { return all(c.operand(), axes_of(c), keeps_axes(c)); });
  add("Any", "math.reduce_any",
      [](Call c) -> Out { return any(c.operand(), axes_of(c), keeps_axes(c)); });
  add("CountNonzero", "math.count_nonzero", [](Call c) -> Out {
    return astype(count_nonzero(c.operand(), axes_of(c), keeps_axes(c)),
                  dtype_argument(c, c.is_keras3() ? DType::kInt32 : DType::kInt64));
  });
  add("Argmax", "math.argmax", arg_extreme<argmax>);
  add("Argmin", "math.argmin", arg_extreme<argmin>);
  add("Cumsum", "math.cumsum", cumulative<cumsum>);
  add("Cumprod", "math.cumprod", cumulative<cumprod>);
  add("Average", "", Average);
  add("Median", "", Quantile<0>);
  add("Quantile", "", Quantile<1>);
  add("Percentile", "", Quantile<100>);
  add("Moments", "nn.moments", Moments);
  add("Norm", "norm", Norm);

  add("Matmul", "linalg.matmul", Matmul);
  add("Tensordot", "tensordot", Tensordot);
  add("Einsum", "einsum", Einsum);
  add("Dot", "", [](Call c) -> Out { return dot(pair_of(c)[0], pair_of(c)[1]); });
  add("Inner", "",
      [](Call c) -> Out { return tensordot(pair_of(c)[0], pair_of(c)[1], {-1}, {-1}); });
  add("Outer", "", [](Call c) -> Out { return outer(pair_of(c)[0], pair_of(c)[1]); });
  add("Det", "linalg.det", on_floats<linalg::det>);
  add("Inv", "linalg.inv", on_floats<linalg::inv>);
  add("Cholesky", "linalg.cholesky", on_floats<linalg::cholesky>);
  add("Solve", "", [](Call c) -> Out { return linalg::solve(pair_of(c)[0], pair_of(c)[1]); });
}

}  // namespace pullback::keras
