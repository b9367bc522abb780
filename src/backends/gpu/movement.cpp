// Kernels that move boxes of an array, and the checks of a condition.
#include <algorithm>

#include "backends/gpu/copy.h"
#include "backends/gpu/kernels.h"
#include "backends/gpu/lines.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

using ir::Call;

/// For a kernel of the CPU that touches elements only through `copy`.
void as_on_cpu(Call& call) { ir::cpu_backend().kernel(call.op)->run(call); }

void concatenate(Call& call) {
  const size_t axis = normalize_axis(call.attributes.integer("axis"), call.shape().size());
  const Array& result = call.allocate(0, call.cached([&] {
    // The largest part that is not broadcast sets the memory order.
    const auto span = [](const Datum& part) {
      const auto& array = std::get<Array>(part);
      return std::min(array.extent().size(), array.byte_size());
    };
    return strides_like(call.shape(),
                        std::get<Array>(*std::ranges::max_element(call.inputs, {}, span)));
  }));
  int64_t start = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Array& part = call.input(i);
    copy(part, result.narrowed(axis, start, part.shape[axis]));
    start += part.shape[axis];
  }
}

void pad(Call& call) {
  Array kept = call.input();
  Array inside = call.allocate(0, strides_like(call.shape(), kept));
  const Dims& before = call.cached([&] { return call.input(2).to_ints(); });
  copy(call.input(1).view({}, {}), inside);
  for (size_t axis = 0; axis < before.size(); ++axis) {
    const int64_t first = std::clamp<int64_t>(before[axis], 0, inside.shape[axis]);
    const int64_t last = std::clamp(before[axis] + kept.shape[axis], first, inside.shape[axis]);
    inside = inside.narrowed(axis, first, last - first);
    kept = kept.narrowed(axis, first - before[axis], last - first);
  }
  copy(kept, inside);
}

void slice_add(Call& call) {
  const Array& base = call.input();
  const Array& update = call.input(1);
  // Broadcast zeros, with which a gradient starts, have no memory order of their own.
  const Dims strides = base.dense()
                           ? base.strides
                           : strides_like(base.shape, base.strides.contains(0) ? update : base);
  if (call.owns(0)) {
    call.outputs[0] = base;
  } else {
    copy(base, call.allocate(0, strides));
  }
  const auto& result = std::get<Array>(call.outputs[0]);
  struct Box {
    Dims strides;
    int64_t offset;
  };
  const Box& box = call.cached([&] {
    std::vector<Datum> operands(call.inputs.begin() + 1, call.inputs.end());
    operands[0] = result;
    const auto view = std::get<Array>(ir::evaluate(ops::kSlice, {}, std::move(operands))[0]);
    return Box{view.strides,
               (view.data - result.data) / static_cast<int64_t>(item_size(view.dtype))};
  });
  add_on(gpu_of(call), update, result.view(update.shape, box.strides, box.offset));
}

void count_up(Call& call) {
  launch(gpu_of(call), "count_up", groups_for(call.shape()[0]), {call.allocate(), call.shape()[0]});
}

/// A condition on the device is checked there, so that the host need not wait for it.
void check(Call& call) {
  const size_t last = call.inputs.size() - 1;
  if (call.input(last).device() == nullptr) {
    call.inputs[last] = contiguous(call.input(last));
    return as_on_cpu(call);
  }
  const Array& condition = call.contiguous_input(last);
  launch(gpu_of(call), "require_all", groups_for(condition.size()),
         {condition, condition.size(),
          Fault{call, call.attributes.get<std::string>("message"), false}});
  call.outputs[0] = last == 0 ? Datum() : std::move(call.inputs[0]);
}

}  // namespace

ir::Kernels movement_kernels() {
  return {
      {ops::kBitcast, as_on_cpu},
      {.op = ops::kCheck, .run = check, .unmoved = 0b1},
      {.op = ops::kChecked, .run = check, .unmoved = 0b11},
      {ops::kConcatenate, concatenate},
      {ops::kCopy, as_on_cpu},
      {ops::kIota, count_up},
      {ops::kPad, pad},
      {ops::kSliceAdd, slice_add},
  };
}

}  // namespace pullback::gpu
