// Reductions, searches for an extremum, and scans.
#include "backends/gpu/reduce.h"

#include <algorithm>

#include "backends/gpu/kernels.h"
#include "tensor/convert.h"
#include "tensor/layout.h"

namespace pullback::gpu {

using ir::Call;

PartialReduction::Merged PartialReduction::merge(std::span<const Array> operands,
                                                 const Array& result) {
  const Array& x = operands[0];
  std::vector<Dims> strides;
  strides.reserve(operands.size() + 1);
  for (const Array& operand : operands)
    strides.push_back(broadcast_strides(operand.shape, operand.strides, x.shape));
  strides.push_back(broadcast_strides(result.shape, result.strides, x.shape));
  const auto bytes = [](const Array& operand) {
    return operand.defined() ? std::min(operand.extent().size(), operand.byte_size()) : 0;
  };
  const size_t model = std::ranges::max_element(operands, {}, bytes) - operands.begin();
  Walk walk(x.shape, strides, memory_order(x.shape, strides[model]), 0);
  // With one more axis, there is always one to reduce.
  walk.extents.insert(0, 1);
  for (Dims& each : walk.strides) each.insert(0, 0);
  Merged merged{.result_strides = walk.strides.back(), .model = model, .axis = 0};
  for (size_t axis = 0; axis < walk.extents.size(); ++axis) {
    if (merged.result_strides[axis] == 0 && walk.extents[axis] >= walk.extents[merged.axis])
      merged.axis = axis;
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    merged.operands.push_back(
        operands[i].defined() ? operands[i].view(walk.extents, walk.strides[i]) : Array());
  }
  return merged;
}

PartialReduction::PartialReduction(Gpu& gpu, Merged merged)
    : merged_(std::move(merged)),
      lines_(gpu, merged_.operands[merged_.model], merged_.axis, Lines::kPieces),
      parts_shape_(merged_.operands[0].shape) {
  parts_shape_[merged_.axis] = lines_.pieces();
  for (size_t axis = 0; axis < parts_shape_.size(); ++axis)
    count_ *= merged_.result_strides[axis] != 0 ? parts_shape_[axis] : 1;
}

void PartialReduction::launch(std::string_view kernel, std::span<const Array> outputs,
                              KernelArguments others,
                              const std::optional<KernelOption>& option) const {
  std::vector<Array> arrays = merged_.operands;
  for (const Array& output : outputs) {
    Dims strides = merged_.result_strides;
    int64_t stride = output.strides[0];
    for (size_t axis = strides.size(); axis-- > 0;) {
      if (strides[axis] == 0) strides[axis] = std::exchange(stride, stride * parts_shape_[axis]);
    }
    arrays.push_back(output.view(parts_shape_, strides));
  }
  lines_.launch(kernel, arrays, others, option);
}

void reduce_into(Call& call, Combine how, const Array& x, const Array& result, int64_t divisor) {
  const PartialReduction reduction(gpu_of(call), {&x, 1}, result);
  const KernelOption option{"HOW", static_cast<int64_t>(how)};
  const int64_t count = result.size();
  const Array row = result.view({1, count}, {count, 1});
  if (reduction.parts() == 1) return reduction.launch("reduce_lines", {&row, 1}, {divisor}, option);
  const Array parts = call.scratch(compute_type(x.dtype), {reduction.parts(), count});
  reduction.launch("reduce_lines", {&parts, 1}, {1}, option);
  reduce_into(call, how, parts, row, divisor);
}

std::array<Array, 2> sum_with_product(Call& call, const std::array<Array, 4>& operands,
                                      const Dims& shape, DType dtype) {
  const int64_t count = product(shape);
  const Dims strides = row_major_strides(shape);
  const Array both = Array::empty(dtype, {1, 2 * count}, call.allocator);
  const PartialReduction reduction(gpu_of(call), operands, both.view(shape, strides));
  const Array parts = reduction.parts() == 1
                          ? both
                          : call.scratch(compute_type(dtype), {reduction.parts(), 2 * count});
  reduction.launch("sum_with_product",
                   std::array{parts.narrowed(1, 0, count), parts.narrowed(1, count, count)});
  if (reduction.parts() > 1) reduce_into(call, Combine::kAdd, parts, both);
  return {both.view(shape, strides), both.view(shape, strides, count)};
}

namespace {

/// Makes the output, which lacks the `dropped` axes of `kept`, and returns it with them.
Array allocate_reduced(Call& call, const Dims& kept, const Dims& dropped) {
  const Dims strides = strides_like(kept, call.input());
  Dims fewer = strides;
  for (size_t axis = kept.size(); axis-- > 0;) {
    if (dropped.contains(static_cast<int64_t>(axis))) fewer.erase(axis);
  }
  return call.allocate(0, fewer).view(kept, strides);
}

void reduce_to(Call& call, Combine how, const Dims& kept, const Dims& dropped) {
  const Array& x = call.input();
  if (x.shape == kept) {
    call.outputs[0] = x.reshaped(call.shape());
    return;
  }
  const Array result = allocate_reduced(call, kept, dropped);
  reduce_into(call, how, x, result, call.op.is(ops::kMean) ? x.size() / result.size() : 1);
}

template <Combine kHow>
void reduce(Call& call) {
  const Dims& axes =
      call.cached([&] { return normalize_axes(call.input(1).to_ints(), call.input().rank()); });
  Dims kept = call.input().shape;
  for (const int64_t axis : axes) kept[axis] = 1;
  reduce_to(call, kHow, kept, call.attributes.flag("keepdims") ? Dims() : axes);
}

void sum_to_shape(Call& call) {
  const size_t leading = call.input().rank() - call.shape().size();
  reduce_to(call, Combine::kAdd, join(Dims(leading, 1), call.shape()), iota(leading));
}

/// `places` is undefined in the first pass.
void locate_into(Call& call, Combine how, const Array& x, const Array& places, size_t axis,
                 const Array& result) {
  const Lines lines(gpu_of(call), x, axis, Lines::kPieces);
  const KernelOption option{"HOW", static_cast<int64_t>(how)};
  if (lines.pieces() == 1)
    return lines.launch("locate_in_lines", std::array{x, places, Array(), result}, {}, option);
  Dims shape = x.shape;
  shape[axis] = lines.pieces();
  const Array extrema = call.scratch(x.dtype, shape);
  const Array found = call.scratch(DType::kInt64, shape);
  lines.launch("locate_in_lines", std::array{x, places, extrema, found}, {}, option);
  locate_into(call, how, extrema, found, axis, result);
}

template <Combine kHow>
void locate(Call& call) {
  const Array& x = call.input();
  const size_t axis = normalize_axis(call.attributes.integer("axis"), x.rank());
  Dims kept = x.shape;
  kept[axis] = 1;
  locate_into(call, kHow, x, {}, axis, allocate_reduced(call, kept, {static_cast<int64_t>(axis)}));
}

void scan(Call& call) {
  const Dims& shape = call.shape();
  const size_t axis = normalize_axis(call.attributes.integer("axis"), shape.size());
  const bool is_sum = call.op.is(ops::kExclusiveCumsum);
  const Array first = call.input().broadcast(shape);
  std::array arrays{call.allocate(0, strides_like(shape, first)), is_sum ? Array() : first,
                    call.op.is(ops::kExclusiveCumprod)
                        ? Array()
                        : call.input(call.inputs.size() - 1).broadcast(shape)};
  if (product(shape) == 0) return;
  for (Array& array : arrays) {
    if (!array.defined() || !call.attributes.flag("reverse")) continue;
    array = array.view(shape, array.strides, (shape[axis] - 1) * array.strides[axis]);
    array.strides[axis] *= -1;
  }
  Lines(gpu_of(call), arrays[0], axis, is_sum ? Lines::kOneGroup : Lines::kOneLane)
      .launch("scan_lines", arrays);
}

}  // namespace

ir::Kernels reduce_kernels() {
  return {
      {.op = ops::kSum, .run = reduce<Combine::kAdd>, .accepts = has_elements},
      {.op = ops::kMean, .run = reduce<Combine::kAdd>, .accepts = has_elements},
      {.op = ops::kProd, .run = reduce<Combine::kMultiply>, .accepts = has_elements},
      {.op = ops::kMax, .run = reduce<Combine::kMax>, .accepts = has_elements},
      {.op = ops::kMin, .run = reduce<Combine::kMin>, .accepts = has_elements},
      {.op = ops::kSumToShape, .run = sum_to_shape, .accepts = has_elements},
      {.op = ops::kArgmax, .run = locate<Combine::kMax>, .accepts = has_elements},
      {.op = ops::kArgmin, .run = locate<Combine::kMin>, .accepts = has_elements},
      {ops::kExclusiveCumsum, scan},
      {ops::kExclusiveCumprod, scan},
      {ops::kRecurrence, scan},
  };
}

}  // namespace pullback::gpu
