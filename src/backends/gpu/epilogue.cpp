#include "backends/gpu/epilogue.h"

#include <algorithm>
#include <bit>

#include "graph/all_ops.h"
#include "tensor/convert.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

int activation_number(const ir::Op* op) {
  const std::array in_kernel{&ops::kGelu, &ops::kHardSwish, &ops::kSigmoid, &ops::kSilu,
                             &ops::kTanh};
  return static_cast<int>(std::ranges::find(in_kernel, op) - in_kernel.begin()) + 1;
}

}  // namespace

KernelArguments DeviceEpilogue::arguments(const Array& y) const {
  // `y` stands in for a missing array, so that one variant serves all epilogues.
  const auto given = [&](const Array& array) {
    return KernelArgument(array.defined() ? array : y);
  };
  int steps = 0;
  for (const bool is_taken :
       {clamps(), gate.defined(), addend.defined(), bias.defined(), alpha != 1})
    steps = 2 * steps + (is_taken ? 1 : 0);
  return {y, given(bias), given(addend), given(gate), steps, alpha, low, high};
}

bool DeviceEpilogue::is_aligned(const Array& y) const {
  return starts_on_quad(y) && starts_on_quad(bias) && starts_on_quad(addend) &&
         starts_on_quad(gate);
}

void finish_sums(Gpu& gpu, const Array& parts, const Array& y, const DeviceEpilogue& epilogue) {
  constexpr int64_t kPartsPerThread = 4;
  constexpr int64_t kWidest = 32;
  const int64_t count = parts.size() / y.size();
  const int64_t columns = epilogue.bias.defined() ? epilogue.bias.size() : y.size();
  const int64_t rows = y.size() / columns;
  const auto width = static_cast<int64_t>(
      std::bit_floor<size_t>(std::clamp<int64_t>(count / kPartsPerThread, 1, kWidest)));
  launch(
      gpu, kernel_named("finish_sums"), groups_for(rows * divide_up(columns, 4) * width),
      joined(epilogue.arguments(y), {parts, count, rows, columns, width}),
      {{"WHOLE", columns % 4 == 0 && epilogue.is_aligned(y)}, {"ACTIVATION", epilogue.activation}});
}

void sum_in_parts(ir::Call& call, int64_t count, const Array& y, const DeviceEpilogue& epilogue,
                  ComputeSums compute) {
  if (count == 1) return compute(y, epilogue);
  const Array parts = call.scratch(compute_type(y.dtype), {count, y.size()});
  compute(parts, {});
  finish_sums(gpu_of(call), parts, y, epilogue);
}

LayerResult::LayerResult(const ir::Call& call, Dims shape, Dims order)
    : shape_(std::move(shape)),
      order_(std::move(order)),
      strides_(strides_in_order(shape_, order_)) {
  if (!call.op.has(ir::kLowered)) return;
  const ir::Attributes& layer = call.attributes;
  size_t end = call.inputs.size();
  if (layer.flag("gate")) gate_ = --end;
  if (layer.flag("addend")) addend_ = --end;
  if (layer.flag("bias")) bias_ = --end;
  numbers_.low = layer.get<double>("low");
  numbers_.high = layer.get<double>("high");
  if (const int64_t index = layer.integer("activation"); index >= 0)
    numbers_.activation = activation_number(ir::all_ops()[index]);
}

void LayerResult::make(ir::Call& call, ComputeSums compute) const {
  // Where a plan's lengths are unknown, an addend may turn out larger than the product.
  const bool grows = call.shape() != shape_;
  const Array& y = call.allocate(0, grows ? strides_in_order(call.shape(), order_) : strides_);
  if (y.size() == 0) return;
  DeviceEpilogue epilogue = numbers_;
  if (bias_ != 0) epilogue.bias = laid_out(call, call.input(bias_), {y.shape[order_.back()]}, {1});
  if (addend_ != 0) epilogue.addend = laid_out(call, call.input(addend_), y.shape, y.strides);
  if (gate_ != 0) epilogue.gate = laid_out(call, call.input(gate_), y.shape, y.strides);
  if (!grows) return compute(y, epilogue);
  const Array sums = Array::empty(y.dtype, shape_, strides_, *call.environment.scratch);
  compute(sums, {});
  copy(sums, y);
  finish_sums(gpu_of(call), y, y, epilogue);
}

Array laid_out(const ir::Call& call, const Array& array, const Dims& shape, const Dims& strides) {
  if (array.shape == shape && same_layout(shape, array.strides, strides))
    return array.view(shape, strides);
  Array result = Array::empty(array.dtype, shape, strides, *call.environment.scratch);
  copy(array, result);
  return result;
}

}  // namespace pullback::gpu
