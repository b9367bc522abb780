// Convolutions and products of levels. In a hybrid one, only the weights are stored as levels, and
// each example is quantised by its own range as it comes.
#include <algorithm>
#include "formats/tflite/quantized/kernels.h"
#include "tensor/convert.h"

namespace pullback::tflite {
namespace {

/// The linear part of a layer, on operands that are laid out as our ops take them.
struct LinearPart {
  /// The exact sums of products of int32, in `dtype`.
  [[nodiscard]] Tensor sums(const Tensor& x, const Tensor& weights, DType dtype,
                            const KernelOperands& operands) const {
    if (is_convolution || dtype != DType::kInt32)
      return astype(apply(doubles(x), doubles(weights), operands), dtype);
    return apply(x, weights, operands);
  }

  /// A bias, or the scales of the weights, as they broadcast against the sums.
  [[nodiscard]] Tensor per_channel(const Tensor& numbers) const {
    return is_convolution ? reshape(numbers, {-1, 1, 1}) : ravel(numbers);
  }

  std::function<Tensor(const Tensor& x, const Tensor& weights, const KernelOperands&)> apply;
  // These take the file's operands.
  std::function<Tensor(const Tensor& x, const Tensor& weights)> arrange_input;
  std::function<Tensor(const Tensor& weights)> arrange_weights;
  bool is_convolution;
  size_t input = 0;
  size_t bias = 2;
  int channel_axis = 0;  ///< Of the file's weights.
};

LinearPart convolution(const LiteNode& node) {
  LinearPart part{.arrange_input = [](const Tensor& x, const Tensor&) { return channels_first(x); },
                  .arrange_weights =
                      [](const Tensor& w) {
                        return transpose(w, {3, 0, 1, 2});
                      },
                  .is_convolution = true};
  Window window = window_of(node);
  if (node.is("TRANSPOSE_CONV")) {
    part.input = 2;
    part.bias = 3;
    part.apply = [window](const Tensor& x, const Tensor& w, const KernelOperands& operands) {
      const Tensor shape = astype(operands.inputs[0].values, DType::kInt64);
      return conv_transpose(x, w, slice(shape, 1, 3, 0), window);
    };
    return part;
  }
  window.dilations = {node.integer("dilation_h", 1), node.integer("dilation_w", 1)};
  int64_t groups = channels_of(node);
  if (groups == kUnknown) throw Unsupported("channels that are not known before the run");
  if (node.is("CONV_2D")) {
    part.arrange_weights = channels_first;
    groups = std::max<int64_t>(groups / std::max<int64_t>(node.input(1, 4).dim(3), 1), 1);
  } else {
    part.channel_axis = 3;
  }
  part.apply = [window, groups](const Tensor& x, const Tensor& w, const KernelOperands&) {
    return conv(x, w, window, groups);
  };
  return part;
}

LinearPart matrix_product(const LiteNode& node) {
  const auto turned_if = [](bool turns, const Tensor& x) {
    return turns ? swapaxes(x, -1, -2) : x;
  };
  LinearPart part{
      .apply = [](const Tensor& x, const Tensor& w, const KernelOperands&) { return matmul(x, w); },
      .is_convolution = false};
  const bool is_dense = node.is("FULLY_CONNECTED");
  const bool turns_weights = is_dense || node.flag("adj_y");
  part.arrange_weights = std::bind_front(turned_if, turns_weights);
  part.channel_axis = static_cast<int>(node.input_def(1).shape.size()) - (turns_weights ? 2 : 1);
  const bool makes_rows = is_dense && !node.flag("keep_num_dims");
  part.arrange_input = [=, turns = !is_dense && node.flag("adj_x")](const Tensor& x,
                                                                    const Tensor& w) {
    return makes_rows ? reshape(x, joined({-1, size_of(w, 1)})) : turned_if(turns, x);
  };
  return part;
}

/// The weights as int32, less their zero points.
Tensor centered_weights(const LinearPart& part, const QuantizedTensor& weights) {
  // The kernels on bytes take weights of 4 bits as bytes.
  const DType dtype = weights.values.dtype();
  const Tensor levels =
      dtype == DType::kInt4 ? astype(weights.values, DType::kInt8) : weights.values;
  return QuantizedTensor{part.arrange_weights(levels), {}, weights.zero}.centered();
}

Tensors in_file_layout(const LinearPart& part, const Tensor& y) {
  return {part.is_convolution ? channels_last(y) : y};
}

LevelKernel integer_layer(const LiteNode& node, const LinearPart& part, Clamp clamp) {
  const DType dtype = node.input(part.input).dtype();
  const bool has_narrow_bias =
      node.has_input(part.bias) && node.input(part.bias).dtype() == DType::kInt32;
  const bool is_wide = dtype == DType::kInt16 && !has_narrow_bias;
  const FixedPoint::Rounding rounding = node.is("FULLY_CONNECTED") ? FixedPoint::kOnce
                                        : is_wide                  ? FixedPoint::kWide
                                                                   : FixedPoint::kTwice;
  // The older kernels multiply the two scales in float32.
  const bool rounds_product =
      node.is("BATCH_MATMUL") || (dtype == DType::kUInt8 && part.is_convolution);
  return [=](const KernelOperands& operands) {
    QuantizedTensor x = operands.inputs[part.input];
    const QuantizedTensor& weights = operands.inputs[1];
    x.values = part.arrange_input(x.values, weights.values);
    const DType wide = dtype == DType::kInt16 ? DType::kInt64 : DType::kInt32;
    Tensor sums = part.sums(x.centered(), centered_weights(part, weights), wide, operands);
    if (const Tensor bias = operands.optional(part.bias).values; bias.defined())
      sums = sums + part.per_channel(astype(bias, wide));
    const Tensor scales = part.per_channel(weights.scale);
    const Tensor both =
        rounds_product ? doubles(x.scale * scales) : doubles(x.scale) * doubles(scales);
    const FixedPoint factor = FixedPoint::of(both / doubles(operands.output.scale), rounding);
    return in_file_layout(part, clamp.levels(factor(sums), operands.output));
  };
}

/// `x` as int8 with a scale for each index of the axes that are not listed.
QuantizedTensor quantize_by_range(const Tensor& x, const Axes& axes, bool is_symmetric) {
  if (is_symmetric) {
    const Tensor reach = max(abs(x), axes, true);
    const Tensor range = where(equal(reach, 0), INT8_MAX, reach);
    return {astype(ops::round_away(x * (INT8_MAX / range)), DType::kInt8), range / INT8_MAX};
  }
  const Tensor low = doubles(minimum(min(x, axes, true), 0));
  const Tensor span = doubles(maximum(max(x, axes, true), 0)) - low;
  const Tensor step = where(equal(span, 0), 1, span / UINT8_MAX);
  const Tensor zero = ops::round_away(INT8_MIN - low / step);
  const Tensor scale = astype(step, DType::kFloat32);
  const Tensor levels = ops::round_away(astype(zero, DType::kFloat32) + x * (1 / scale));
  return {astype(clip(levels, INT8_MIN, INT8_MAX), DType::kInt8), scale, zero};
}

LevelKernel hybrid_layer(const LiteNode& node, const LinearPart& part, FusedActivation activation) {
  const bool is_symmetric =
      part.is_convolution ? node.is("CONV_2D") && node.input_def(1).quantization.scales.size() == 1
                          : !node.flag("asymmetric_quantize_inputs");
  return [=](const KernelOperands& operands) {
    const QuantizedTensor& stored = operands.inputs[1];
    const QuantizedTensor x =
        quantize_by_range(part.arrange_input(operands.inputs[part.input].values, stored.values),
                          part.is_convolution ? Axes{1, 2, 3} : Axes{-1}, is_symmetric);
    const Tensor weights = centered_weights(part, stored);
    const auto sums_of = [&](const Tensor& steps) {
      return part.sums(steps, weights, DType::kInt32, operands);
    };
    // A convolution of bytes pads with one zero point, so each example's own is taken off after it.
    const Tensor sums =
        part.is_convolution && !is_symmetric
            ? sums_of(astype(x.values, DType::kInt32)) -
                  x.zero * sums_of(ones(joined({1, shape_part(x.values, 1)}), DType::kInt32))
            : sums_of(x.centered());
    Tensor y = astype(sums, DType::kFloat32) * (x.scale * part.per_channel(stored.scale));
    if (const Tensor bias = operands.optional(part.bias).values; bias.defined())
      y = y + part.per_channel(bias);
    return in_file_layout(part, activate(y, activation));
  };
}

/// Whether the weights have one zero point, and one scale for all outputs or for each.
bool has_plain_weights(const LiteNode& node, const LinearPart& part) {
  const TensorDef& weights = node.input_def(1);
  const TensorQuantization& grid = weights.quantization;
  if (!has_levels(weights) || grid.scales.empty() || item_size(*weights.dtype()) > 2) return false;
  return grid.scales.size() == 1 ||
         (grid.axis == part.channel_axis &&
          std::ranges::count(grid.zero_points, 0) == std::ssize(grid.zero_points));
}

}  // namespace

LevelKernel layer_kernel(const LiteNode& node) {
  const bool multiplies = node.is("FULLY_CONNECTED") || node.is("BATCH_MATMUL");
  if (!multiplies && !node.is("CONV_2D") && !node.is("DEPTHWISE_CONV_2D") &&
      !node.is("TRANSPOSE_CONV")) {
    return {};
  }
  const LinearPart part = multiplies ? matrix_product(node) : convolution(node);
  const FusedActivation activation =
      node.is("BATCH_MATMUL") ? FusedActivation::kNone : activation_of(node);
  if (!has_plain_weights(node, part)) return {};
  const DType bias =
      node.has_input(part.bias) ? node.input(part.bias).dtype() : node.output_dtype();
  if (node.input(part.input).dtype() == DType::kFloat32) {
    const bool is_hybrid = bias == DType::kFloat32 && node.output_dtype() == DType::kFloat32 &&
                           is_signed_integer(node.input(1).dtype());
    return is_hybrid ? hybrid_layer(node, part, activation) : LevelKernel();
  }
  const std::optional<Clamp> clamp = Clamp::of(activation);
  const bool is_integral =
      clamp && is_activation(node, part.input) && is_integer(bias) && has_levels(node.output_def());
  return is_integral ? integer_layer(node, part, *clamp) : LevelKernel();
}

}  // namespace pullback::tflite
