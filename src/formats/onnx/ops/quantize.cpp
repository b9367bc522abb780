// Quantisation.
#include "pullback/ops/quantize.h"

#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "ops/quantize.h"

namespace pullback::onnx {
namespace {

/// A scale or a zero point, shaped to broadcast against `x`: one for all, for each index of an
/// axis, or for each block along it.
Tensor spread(const OnnxNode& node, const Tensor& parameter, const Tensor& x) {
  const int64_t axis = node.integer("axis", 1);
  const int64_t block = node.count("block_size", 0, 0);
  if (parameter.size() == 1) return as_scalar(parameter);
  if (block > 0) return take(parameter, floor_divide(arange(0, size_of(x, axis)), block), axis);
  return with_trailing_axes(parameter,
                            ops::axes_after(x, axis) * minimum(early_rank(parameter), 1));
}

OpOutputs QuantizeLinear(const OnnxNode& node) {
  const Tensor x = node.input(0);
  const Tensor scale = spread(node, node.input(1), x);
  const DType dtype =
      node.dtype("output_dtype", node.has_input(2) ? node.input(2).dtype() : DType::kUInt8);
  const Tensor zero = node.has_input(2) ? spread(node, node.input(2), x) : scalar(0, dtype);
  if (zero.dtype() != dtype) fail("output_dtype is not the type of the zero point");
  const bool divides = is_float(scale.dtype()) && item_size(scale.dtype()) > 1;
  const DType precision = node.dtype("precision", divides ? scale.dtype() : DType::kFloat32);
  if (!node.flag("saturate", true) && is_float8(dtype)) {
    return astype(astype(x, precision) / astype(scale, precision) + astype(zero, precision), dtype);
  }
  return quantize(astype(x, precision), astype(scale, precision), zero);
}

OpOutputs DequantizeLinear(const OnnxNode& node) {
  const Tensor x = node.input(0);
  const Tensor scale = spread(node, node.input(1), x);
  const Tensor zero = node.has_input(2) ? spread(node, node.input(2), x) : Tensor();
  return astype(dequantize(x, widened(scale), zero), node.dtype("output_dtype", scale.dtype()));
}

/// `x` as u8 over its own range, with the scale and the zero point.
Tensors quantize_dynamically(const Tensor& x) {
  const Tensor low = minimum(min(x), 0);
  const Tensor span = maximum(max(x), 0) - low;
  const Tensor scale = where(equal(span, 0), 1, span / UINT8_MAX);
  const Tensor zero = saturate(-low / scale, DType::kUInt8);
  return {quantize(x, scale, zero), scale, zero};
}

OpOutputs DynamicQuantizeLinear(const OnnxNode& node) { return quantize_dynamically(node.input()); }

/// A parameter of the left side of a product, which may have an entry for each row.
Tensor for_rows(const Tensor& parameter) {
  const bool is_vector =
      parameter.defined() && parameter.size() != 1 && parameter.has_rank() && parameter.rank() == 1;
  return is_vector ? expand_dims(parameter, 1) : parameter;
}

OpOutputs MatMulInteger(const OnnxNode& node) {
  return matmul(centered(node.input(0), for_rows(node.optional_input(2))),
                centered(node.input(1), node.optional_input(3)));
}

Tensor requantize(const Tensor& sums, const Tensor& scale, const OnnxNode& node) {
  const Tensor ratio = scale / widened(node.input(6));
  return quantize(astype(sums, ratio.dtype()) * ratio, scalar(1, ratio.dtype()), node.input(7));
}

OpOutputs QLinearMatMul(const OnnxNode& node) {
  const Tensor sums = matmul(centered(node.input(0), for_rows(node.input(2))),
                             centered(node.input(3), node.input(5)));
  return requantize(sums, widened(for_rows(node.input(1))) * widened(node.input(4)), node);
}

/// The exact sums, as a convolution in floats that hold them. A backend may recognise the bytes.
Tensor integer_convolution(const OnnxNode& node, const Tensor& x, const Tensor& x_zero,
                           const Tensor& weight, const Tensor& weight_zero) {
  constexpr int64_t kExactInFloat32 = (1 << 24) / (255 * 255);
  // Without groups, f32 could go by Winograd's method, which rounds.
  const bool is_short = node.integer("group", 1) != 1 && ir::type_of(weight).is_static() &&
                        product(Dims(weight.shape()).sub(1)) <= kExactInFloat32;
  const DType exact = is_short ? DType::kFloat32 : DType::kFloat64;
  const Tensor zero =
      weight_zero.defined() ? with_trailing_axes(weight_zero, early_rank(weight) - 1) : weight_zero;
  return ops::as_quantized(
      convolve(node, astype(centered(x, x_zero), exact), astype(centered(weight, zero), exact)),
      DType::kInt32);
}

OpOutputs ConvInteger(const OnnxNode& node) {
  return integer_convolution(node, node.input(0), node.optional_input(2), node.input(1),
                             node.optional_input(3));
}

OpOutputs QLinearConv(const OnnxNode& node) {
  Tensor sums =
      integer_convolution(node, node.input(0), node.input(2), node.input(3), node.input(5));
  if (node.has_input(8)) sums = sums + per_channel(node.input(8), sums);
  return requantize(sums, per_channel(node.input(1) * node.input(4), sums), node);
}

// ONNX Runtime's own ops.

/// The product of a quantised matrix with the one in input 1, whose scale is input `scale`, whose
/// zero point is input `zero` and whose bias follows that.
Tensor product_as_floats(const OnnxNode& node, const Tensors& left, size_t scale, size_t zero) {
  const Tensor sums =
      matmul(centered(left[0], left[2]), centered(node.input(1), node.optional_input(zero)));
  const Tensor factor = left[1] * node.input(scale);
  return plus(astype(astype(sums, DType::kFloat32) * widened(factor), factor.dtype()),
              node.optional_input(zero + 1));
}

OpOutputs DynamicQuantizeMatMul(const OnnxNode& node) {
  return product_as_floats(node, quantize_dynamically(node.input()), 2, 3);
}

OpOutputs MatMulIntegerToFloat(const OnnxNode& node) {
  return product_as_floats(node, {node.input(0), node.input(2), node.optional_input(4)}, 3, 5);
}

/// Inputs `first` to `first + 2` as floats: a quantised array, its scale and its zero point.
Tensor floats_at(const OnnxNode& node, size_t first) {
  return dequantize(node.input(first), node.input(first + 1), node.optional_input(first + 2));
}

/// `y` quantised by the scale in input `first` and the zero point after it.
Tensor quantized_by(const OnnxNode& node, size_t first, const Tensor& y) {
  return quantize(
      y, node.input(first),
      node.has_input(first + 1) ? node.input(first + 1) : scalar(0, node.input().dtype()));
}

template <Tensor (*kFunction)(const Operand&, const Operand&)>
OpOutputs quantized_binary(const OnnxNode& node) {
  return quantized_by(node, 6, kFunction(floats_at(node, 0), floats_at(node, 3)));
}

OpOutputs QLinearSigmoid(const OnnxNode& node) {
  return quantized_by(node, 3, sigmoid(floats_at(node, 0)));
}

OpOutputs QLinearLeakyRelu(const OnnxNode& node) {
  return quantized_by(node, 3, leaky_relu(floats_at(node, 0), node.number("alpha", 0.01F)));
}

OpOutputs QLinearSoftmax(const OnnxNode& node) {
  const Tensor x = floats_at(node, 0);
  const int64_t axis = node.integer("axis", -1);
  return quantized_by(node, 3,
                      node.integer("opset") >= 13
                          ? softmax(x, axis)
                          : reshape(softmax(merge_from_axis(x, axis)), shape_of(x)));
}

Tensor quantized_pool(const OnnxNode& node, FunctionRef<Tensor(const Tensor&)> pool) {
  const Tensor x = floats_at(node, 0);
  return quantized_by(
      node, 3, node.flag("channels_last") ? moveaxis(pool(moveaxis(x, -1, 1)), 1, -1) : pool(x));
}

OpOutputs QLinearAveragePool(const OnnxNode& node) {
  return quantized_pool(node, [&](const Tensor& x) { return average_windows(node, x); });
}

OpOutputs QLinearGlobalAveragePool(const OnnxNode& node) {
  return quantized_pool(node, [](const Tensor& x) { return global_average_pool(x); });
}

OpOutputs QLinearConcat(const OnnxNode& node) {
  Tensors parts;
  for (size_t i = 2; node.has_input(i); i += 3) parts.push_back(floats_at(node, i));
  return quantize(concatenate(parts, node.integer("axis")), node.input(0), node.input(1));
}

OpOutputs QGemm(const OnnxNode& node) {
  if (node.has_input(7) != node.has_input(8))
    throw Unsupported("only one of y_scale and y_zero_point");
  const auto matrix = [&](size_t i, std::string_view transposed) {
    return centered(node.flag(transposed) ? transpose(node.input(i)) : node.input(i),
                    node.optional_input(i + 2));
  };
  const Tensor sums =
      plus(matmul(matrix(0, "transA"), matrix(3, "transB")), node.optional_input(6));
  const Tensor y = astype(sums, DType::kFloat32) *
                   scaled(node.input(1) * node.input(4), node.number("alpha", 1));
  return node.has_input(7) ? quantized_by(node, 7, y) : y;
}

}  // namespace

void add_quantize_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"ConvInteger", ConvInteger},
                                {"DequantizeLinear", DequantizeLinear},
                                {"DynamicQuantizeLinear", DynamicQuantizeLinear},
                                {"MatMulInteger", MatMulInteger},
                                {"QLinearConv", QLinearConv},
                                {"QLinearMatMul", QLinearMatMul},
                                {"QuantizeLinear", QuantizeLinear, &ops::kQuantize},
                            });

  table.add(kMicrosoftDomain, {
                                  {"DequantizeLinear", DequantizeLinear},
                                  {"DynamicQuantizeMatMul", DynamicQuantizeMatMul},
                                  {"MatMulIntegerToFloat", MatMulIntegerToFloat},
                                  {"QGemm", QGemm},
                                  {"QLinearAdd", quantized_binary<add>},
                                  {"QLinearAveragePool", QLinearAveragePool},
                                  {"QLinearConcat", QLinearConcat},
                                  {"QLinearGlobalAveragePool", QLinearGlobalAveragePool},
                                  {"QLinearLeakyRelu", QLinearLeakyRelu},
                                  {"QLinearMul", quantized_binary<multiply>},
                                  {"QLinearSigmoid", QLinearSigmoid},
                                  {"QLinearSoftmax", QLinearSoftmax},
                                  {"QuantizeLinear", QuantizeLinear, &ops::kQuantize},
                              });
}

Tensor centered(const Tensor& x, const Tensor& zero_point) {
  return zero_point.defined() ? widened(x) - widened(zero_point) : widened(x);
}

}  // namespace pullback::onnx
