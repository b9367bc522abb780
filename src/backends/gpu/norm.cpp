// Layer norm and RMS norm, alone or with their neighbours, and batch norm in training mode.
#include "backends/gpu/kernels.h"
#include "backends/gpu/reduce.h"
#include "tensor/convert.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

using ir::Call;

/// The operand after `next`, which moves on, if the attribute says that there is one.
Array optional_input(const Call& call, std::string_view name, size_t& next) {
  return call.op.has(ir::kLowered) && call.attributes.flag(name) ? call.input(next++) : Array();
}

KernelOption centering(const Call& call) {
  const bool centers = call.op.has(ir::kLowered)
                           ? call.attributes.flag("centers")
                           : call.op.is(ops::kStandardize, ops::kStandardizeBackward);
  return {"CENTERS", centers ? 1 : 0};
}

void norm(Call& call) {
  size_t next = 1;
  const Array addend = optional_input(call, "addend", next);
  const Array scale = optional_input(call, "scale", next);
  const Array bias = optional_input(call, "bias", next);
  const Array& y = output_over(call, 0, 0);
  const Array& factors = call.allocate(1, strides_like(call.shape(1), y));
  next = 2;
  const auto optional_output = [&](std::string_view name) {
    const bool is_kept = call.op.has(ir::kLowered) && call.attributes.flag(name);
    return is_kept ? call.allocate(next++, y.strides) : Array();
  };
  const Array normal = optional_output("keeps_normal");
  const Array total = optional_output("keeps_total");
  Lines(gpu_of(call), y, y.rank() - 1)
      .launch("norm_lines",
              std::array{y, call.input(), addend, scale, bias, factors, normal, total},
              {call.attributes.get<double>("epsilon")}, centering(call));
}

void norm_backward(Call& call) {
  size_t next = 3;
  const Array scale = optional_input(call, "scale", next);
  const Array addend = optional_input(call, "addend", next);
  const Array& dx = output_over(call, 0, 2);
  Lines(gpu_of(call), dx, dx.rank() - 1)
      .launch("norm_backward_lines",
              std::array{dx, call.input(0), call.input(1), call.input(2), scale, addend}, {},
              centering(call));
}

void scale_gradients(Call& call) {
  const Array& g = call.input(0);
  const Array& x = call.input(1);
  const Dims shape = ir::broadcast(g.shape, x.shape);
  const auto [of_bias, of_scale] =
      sum_with_product(call, {x.broadcast(shape), g, {}, {}}, call.shape(), g.dtype);
  call.outputs[0] = of_scale;
  call.outputs[1] = of_bias;
}

/// A number for each channel, shaped to broadcast against the batch.
Array spread(const Call& call, const Array& vector) {
  Dims shape(call.input().rank() - 1, 1);
  shape[0] = vector.size();
  return vector.reshaped(shape);
}

void batch_statistics(Call& call) {
  const Array& x = call.input();
  const Array& center = call.allocate(1);
  const PartialReduction reduction(gpu_of(call), {&x, 1}, spread(call, center));
  const Array parts = call.scratch(center.dtype, {3, reduction.parts(), center.size()});
  const std::array moments{parts.at(0, 0), parts.at(0, 1), parts.at(0, 2)};
  reduction.launch("moments_of_pieces", moments);
  Lines(gpu_of(call), moments[0], 0)
      .launch("finish_statistics",
              std::array{moments[0], moments[1], moments[2], call.input(1), call.input(2),
                         call.allocate(0), center, call.allocate(2)},
              {call.attributes.get<double>("epsilon")});
}

void training_norm_backward(Call& call) {
  const Array& dx = output_over(call, 0, 4, call.input());
  const Array& x = call.input();
  const Array& g = call.input(4);
  const Array center = spread(call, call.input(2));
  const Array factor = spread(call, call.input(3));
  const auto [of_bias, of_scale] =
      sum_with_product(call, {x, g, center, factor}, center.shape, center.dtype);
  const int64_t count = x.size() / center.size();
  PartialReduction(
      gpu_of(call),
      std::array{x, g, spread(call, call.input(1)), center, factor, of_bias, of_scale, dx}, of_bias)
      .launch("training_norm_backward", {}, {count > 1 ? 1 / static_cast<double>(count) : 0});
  call.outputs[1] = of_scale.reshaped(call.shape(1));
  call.outputs[2] = of_bias.reshaped(call.shape(2));
}

void update_statistics(Call& call) {
  const int64_t channels = call.input(1).size();
  launch(gpu_of(call), "update_statistics", groups_for(channels),
         {call.input(0), call.input(1), call.input(2), channels,
          call.attributes.get<double>("momentum"), call.attributes.flag("unbiased")});
}

}  // namespace

ir::Kernels norm_kernels() {
  return {
      {.op = ops::kStandardize, .run = norm, .accepts = has_elements},
      {.op = ops::kRmsNorm, .run = norm, .accepts = has_elements},
      {.op = ops::kNormLayer, .run = norm, .accepts = all_have_elements},
      {.op = ops::kStandardizeBackward, .run = norm_backward, .accepts = has_elements},
      {.op = ops::kRmsNormBackward, .run = norm_backward, .accepts = has_elements},
      {.op = ops::kNormLayerBackward, .run = norm_backward, .accepts = all_have_elements},
      {.op = ops::kScaleGradients, .run = scale_gradients, .accepts = all_have_elements},
      {.op = ops::kBatchStatistics, .run = batch_statistics, .accepts = has_elements},
      {.op = ops::kTrainingNormBackward, .run = training_norm_backward, .accepts = has_elements},
      {ops::kUpdateStatistics, update_statistics},
  };
}

}  // namespace pullback::gpu
