// Arithmetic, activations, means and changes of scale on levels. Where a factor is computed in
// float32, that is because the reference kernel does so.
#include <set>

#include "formats/tflite/quantized/kernels.h"

namespace pullback::tflite {
namespace {

using Steps = std::function<Tensor(const KernelOperands&)>;

/// The kernel whose output lies `steps` from its zero point.
LevelKernel from_steps(Steps steps, std::optional<Clamp> clamp = Clamp{}) {
  if (!clamp) return {};
  return [steps = std::move(steps), bounds = *clamp](const KernelOperands& operands) {
    return Tensors{bounds.levels(steps(operands), operands.output)};
  };
}

/// A kernel of one input, which for bytes is run once on all levels, and then looked up.
LevelKernel tabulated(LevelKernel kernel) {
  return [kernel = std::move(kernel)](KernelOperands operands) {
    const Tensor x = operands.inputs[0].values;
    if (item_size(x.dtype()) > 1 || item_size(operands.output.zero.dtype()) > 1)
      return kernel(operands);
    const auto lowest = static_cast<int64_t>(ops::finite_range(x.dtype()).first);
    operands.inputs[0].values = astype(arange(lowest, lowest + UINT8_MAX + 1), x.dtype());
    return Tensors{take(kernel(operands)[0], astype(x, DType::kInt32) - lowest)};
  };
}

/// Both operands in one unit, which is `gain` times finer than twice the coarser of theirs.
struct AlignedOperands {
  AlignedOperands(const KernelOperands& operands, int64_t gain) {
    const Tensor twice = 2 * doubles(maximum(operands.inputs[0].scale, operands.inputs[1].scale));
    const auto align = [&](const QuantizedTensor& x) {
      return FixedPoint::of(doubles(x.scale) / twice)(x.centered() * gain);
    };
    a = align(operands.inputs[0]);
    b = align(operands.inputs[1]);
    unit = twice / gain;
  }

  Tensor a;
  Tensor b;
  Tensor unit;
};

template <Tensor (*kCombine)(const Operand&, const Operand&)>
Tensor sum_steps(const KernelOperands& operands) {
  const bool are_bytes = item_size(operands.inputs[0].values.dtype()) == 1;
  const AlignedOperands both(operands, are_bytes ? 1 << 20 : 1 << 15);
  return FixedPoint::of(both.unit / doubles(operands.output.scale))(kCombine(both.a, both.b));
}

Tensor squared_difference_steps(const KernelOperands& operands) {
  const AlignedOperands both(operands, 1 << 7);
  const Tensor difference = both.a - both.b;
  return FixedPoint::of(square(both.unit) / doubles(operands.output.scale))(difference *
                                                                            difference);
}

Tensor product_steps(const KernelOperands& operands) {
  const QuantizedTensor& a = operands.inputs[0];
  const QuantizedTensor& b = operands.inputs[1];
  return FixedPoint::of(doubles(a.scale) * doubles(b.scale) /
                        doubles(operands.output.scale))(a.centered() * b.centered());
}

Tensor identity_steps(const KernelOperands& operands) {
  const QuantizedTensor& x = operands.inputs[0];
  return FixedPoint::of(x.scale / operands.output.scale)(x.centered());
}

/// `slope` counts steps of `unit`.
Tensor leaky_steps(const KernelOperands& operands, const Operand& slope, const Operand& unit) {
  const QuantizedTensor& x = operands.inputs[0];
  const FixedPoint factor = FixedPoint::of(x.scale * unit / operands.output.scale);
  return where(x.centered() < 0, factor(x.centered() * slope), identity_steps(operands));
}

Tensor prelu_steps(const KernelOperands& operands) {
  return leaky_steps(operands, operands.inputs[1].centered(), operands.inputs[1].scale);
}

Tensor leaky_relu_steps(float slope, const KernelOperands& operands) {
  return leaky_steps(operands, 1, slope);
}

/// x * relu6(x + 3) / 6, in 16 bits throughout.
Tensor hard_swish_steps(const KernelOperands& operands) {
  constexpr int kGain = 128;
  constexpr int kOne = 1 << 15;
  const Tensor x = astype(operands.inputs[0].centered(), DType::kInt64) * kGain;
  const Tensor scale = operands.inputs[0].scale / kGain;
  const auto saturated = [](const Tensor& y) { return clip(y, INT16_MIN, INT16_MAX); };
  const auto times = [](const Tensor& y, const FixedPoint& factor) {
    return right_shift(y * factor.multiplier + kOne / 2, 15);
  };
  const FixedPoint to_gate = FixedPoint::of(scale / (3.0F / kOne), FixedPoint::kWide);
  const Tensor up = maximum(15 - to_gate.shift, 0);
  const Tensor last = minimum(up, 1);
  Tensor gate = saturated(left_shift(times(saturated(left_shift(x, up - last)), to_gate), last));
  gate = right_shift(ops::rounding_shift(gate, maximum(to_gate.shift - 15, 0)) + kOne, 1);
  const FixedPoint to_output = FixedPoint::of(scale / operands.output.scale, FixedPoint::kWide);
  const Tensor gated = truncate_divide(gate * times(x, to_output), kOne);
  return astype(ops::rounding_shift(gated, maximum(to_output.shift - 15, 0)), DType::kInt32);
}

Tensor requantized_steps(const KernelOperands& operands) {
  const QuantizedTensor& x = operands.inputs[0];
  return FixedPoint::of(doubles(x.scale) / doubles(operands.output.scale))(x.centered());
}

Tensor quantized_steps(const KernelOperands& operands) {
  return ops::round_away(operands.inputs[0].values / operands.output.scale);
}

/// The count of a mean goes into the multiplier, which is first widened by the count's bits.
Tensor reduced_steps(const Shape& axes, bool averages, bool keeps_axes,
                     const KernelOperands& operands) {
  const QuantizedTensor& x = operands.inputs[0];
  const Tensor count = maximum(prod(take(shape_of(x.values), Tensor::from(axes))), 1);
  const Tensor sums = sum(x.centered(), Ints(axes), keeps_axes);
  const FixedPoint factor = FixedPoint::of(doubles(x.scale) / doubles(operands.output.scale));
  if (!averages) return factor(sums);
  const Tensor bits = sum(astype(right_shift(count, arange(1, 33)) > 0, DType::kInt64));
  const Tensor gain = minimum(bits, 62 - factor.shift);
  return FixedPoint::of(floor_divide(left_shift(factor.multiplier, gain), count),
                        factor.shift + gain, FixedPoint::kTwice)(sums);
}

LevelKernel reduction_kernel(const LiteNode& node) {
  const std::optional<Dims> listed = ir::known_ints(node.input(1));
  if (!listed || !node.input().has_rank() || node.input().rank() == 0) return {};
  std::set<int64_t> axes;
  for (const int64_t axis : *listed)
    axes.insert(static_cast<int64_t>(normalize_axis(axis, node.input().rank())));
  return from_steps(std::bind_front(reduced_steps, Shape(axes.begin(), axes.end()), node.is("MEAN"),
                                    node.flag("keep_dims")));
}

/// The levels themselves are averaged, so halves go away from level 0 and not from the zero point.
Steps average_pool_steps(const LiteNode& node) {
  const Shape kernel{node.integer("filter_height"), node.integer("filter_width")};
  return [kernel, window = window_of(node)](const KernelOperands& operands) {
    const Tensor x = channels_first(operands.inputs[0].values);
    // Float32 then tells a half from the nearest other mean.
    const bool is_short = product(Dims(kernel)) < (item_size(x.dtype()) == 1 ? 1 << 15 : 1 << 7);
    const Tensor means =
        average_pool(is_short ? astype(x, DType::kFloat32) : doubles(x), kernel, window);
    return channels_last(ops::round_away(means)) - astype(operands.output.zero, DType::kInt32);
  };
}

Tensors padded(const KernelOperands& operands) {
  const Tensor widths = astype(operands.inputs[1].values, DType::kInt64);
  return {pad(operands.inputs[0].values, take(widths, 0, 1), take(widths, 1, 1),
              {.value = operands.output.zero})};
}

LevelKernel binary_kernel(const LiteNode& node) {
  if (node.is("PRELU")) return from_steps(prelu_steps);
  if (node.is("SQUARED_DIFFERENCE") && item_size(node.output_dtype()) == 1)
    return from_steps(squared_difference_steps);
  if (!node.is("ADD") && !node.is("SUB") && !node.is("MUL")) return {};
  return from_steps(node.is("ADD")   ? sum_steps<add>
                    : node.is("SUB") ? sum_steps<subtract>
                                     : product_steps,
                    Clamp::of(activation_of(node)));
}

LevelKernel unary_kernel(const LiteNode& node) {
  if (node.is("QUANTIZE")) return from_steps(requantized_steps);
  if (node.is("RELU")) return from_steps(identity_steps, Clamp{0});
  if (node.is("RELU6")) return from_steps(identity_steps, Clamp{0, 6});
  if (node.is("RELU_0_TO_1")) return from_steps(identity_steps, Clamp{0, 1});
  if (node.is("RELU_N1_TO_1")) return from_steps(identity_steps, Clamp{-1, 1});
  if (node.is("LEAKY_RELU"))
    return from_steps(std::bind_front(leaky_relu_steps, node.option<float>("alpha")));
  if (node.is("HARD_SWISH") && item_size(node.output_dtype()) == 1)
    return from_steps(hard_swish_steps);
  return {};
}

}  // namespace

LevelKernel elementwise_kernel(const LiteNode& node) {
  if (!node.has_input(0) || !has_levels(node.output_def())) return {};
  if (node.is("QUANTIZE") && is_float(node.input().dtype())) return from_steps(quantized_steps);
  if (!is_activation(node, 0)) return {};
  if (is_activation(node, 1)) return binary_kernel(node);
  if (LevelKernel kernel = unary_kernel(node)) return tabulated(std::move(kernel));
  if (node.is("MEAN") || node.is("SUM")) return reduction_kernel(node);
  if (!have_one_grid(node.input_def(), node.output_def())) return {};
  if (node.is("AVERAGE_POOL_2D"))
    return from_steps(average_pool_steps(node), Clamp::of(activation_of(node)));
  return node.is("PAD") ? padded : LevelKernel();
}

}  // namespace pullback::tflite
