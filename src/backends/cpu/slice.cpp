// Kernels that read or write boxes of an array.
#include "ops/slice.h"

#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement.h"
#include "tensor/cache_heap.h"
#include "tensor/layout.h"
#include "tensor/transfer.h"

namespace pullback::cpu {
namespace {

using ir::Call;

/// A part of an array, without the array.
struct Subarray {
  Dims shape;
  Dims strides;
  int64_t offset = 0;

  void narrow(size_t axis, int64_t start, int64_t length) {
    shape[axis] = length;
    offset = shape.contains(0) ? 0 : offset + start * strides[axis];
  }
  [[nodiscard]] std::byte* start(const Array& array) const {
    return array.data + offset * static_cast<int64_t>(item_size(array.dtype));
  }
};

/// What the last four operands select from an array with these strides.
Subarray sliced_box(Call& call, const Dims& shape, const Dims& strides) {
  const size_t first = call.inputs.size() - 4;
  const auto starts = integer_input(call, first);
  const auto stops = integer_input(call, first + 1);
  const auto axes = integer_input(call, first + 2);
  const auto steps = integer_input(call, first + 3);
  Subarray box{shape, strides};
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = normalize_axis(axes[i], shape.size());
    const ops::Range range = ops::resolve_range(shape[axis], starts[i], stops[i], steps[i]);
    box.narrow(axis, range.start, range.length);
    if (range.length > 1) box.strides[axis] *= range.step;
  }
  return box;
}

void slice_kernel(Call& call) {
  auto& x = std::get<Array>(call.inputs[0]);
  const Subarray& box = call.cached([&] { return sliced_box(call, x.shape, x.strides); });
  x.data = box.start(x);
  x.shape = box.shape;
  x.strides = box.strides;
  call.outputs[0] = std::move(x);
}

void slice_add_kernel(Call& call) {
  struct Plan {
    Dims strides;
    Subarray box;
    Transfer add;
  };
  const Array& base = call.input();
  const Array& update = call.input(1);
  const Plan& plan = call.cached([&] {
    // Broadcast zeros, with which a gradient starts, have no memory order of their own.
    const Dims strides = base.dense()
                             ? base.strides
                             : strides_like(base.shape, base.strides.contains(0) ? update : base);
    const Subarray box = sliced_box(call, base.shape, strides);
    return Plan{strides, box,
                Transfer(box.shape, {update.dtype, update.strides}, {base.dtype, box.strides},
                         Combine::kAdd)};
  });
  if (call.owns(0)) {
    call.outputs[0] = std::move(call.inputs[0]);
  } else {
    copy(base, call.allocate(0, plan.strides));
  }
  plan.add(update.data, plan.box.start(std::get<Array>(call.outputs[0])));
}

/// An output that is put together from parts of the inputs.
class PiecewiseOutput {
 public:
  explicit PiecewiseOutput(Subarray whole) : whole_(std::move(whole)) {}

  [[nodiscard]] const Subarray& whole() const { return whole_; }

  void add(const Call& call, size_t input, const Subarray& from, const Subarray& to) {
    if (to.shape.contains(0)) return;
    const DType dtype = call.input(input).dtype;
    const auto width = static_cast<int64_t>(item_size(dtype));
    pieces_.push_back({input, from.offset * width, to.offset * width,
                       Transfer(to.shape, {dtype, from.strides}, {dtype, to.strides})});
  }

  void run(Call& call) const {
    std::byte* result = call.allocate(0, whole_.strides).data;
    for (const Piece& piece : pieces_) {
      piece.transfer(call.input(piece.input).data + piece.from, result + piece.to);
    }
  }

 private:
  struct Piece {
    size_t input;
    int64_t from;  ///< Both in bytes.
    int64_t to;
    Transfer transfer;
  };

  Subarray whole_;
  std::vector<Piece> pieces_;
};

PiecewiseOutput plan_concatenation(const Call& call) {
  const size_t axis = normalize_axis(call.attributes.integer("axis"), call.shape().size());
  // The largest part that is not broadcast sets the memory order.
  const auto weight = [](const Datum& part) {
    const auto& array = std::get<Array>(part);
    int64_t distinct = 1;
    for (size_t i = 0; i < array.rank(); ++i)
      distinct *= array.strides[i] != 0 ? array.shape[i] : 1;
    return distinct;
  };
  const auto& model = std::get<Array>(*std::ranges::max_element(call.inputs, {}, weight));
  PiecewiseOutput assembly({call.shape(), strides_like(call.shape(), model)});
  int64_t start = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Array& part = call.input(i);
    Subarray place = assembly.whole();
    place.narrow(axis, start, part.shape[axis]);
    assembly.add(call, i, {part.shape, part.strides}, place);
    start += part.shape[axis];
  }
  return assembly;
}

/// Concatenates into a row-major array, or after a cache that was fed back.
void append_to_cache(Call& call) {
  const size_t axis = normalize_axis(call.attributes.integer("axis"), call.shape().size());
  const std::optional<Array> extended = extend_cache(call.input(), axis, call.shape());
  const Array& result = extended ? call.outputs[0].emplace<Array>(*extended) : call.allocate();
  int64_t start = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Array& part = call.input(i);
    if (i > 0 || !extended) copy(part, result.narrowed(axis, start, part.shape[axis]));
    start += part.shape[axis];
  }
}

void concatenate_kernel(Call& call) {
  if (&call.allocator == &cache_heap()) return append_to_cache(call);
  call.cached([&] { return plan_concatenation(call); }).run(call);
}

PiecewiseOutput plan_padding(Call& call) {
  const Array& x = call.input();
  const auto before = integer_input(call, 2);
  PiecewiseOutput assembly({call.shape(), strides_like(call.shape(), x)});
  const Subarray constant{call.shape(), Dims(x.rank(), 0)};
  Subarray kept{x.shape, x.strides};
  Subarray inside = assembly.whole();
  for (const int64_t axis : memory_order(x.shape, x.strides)) {
    const int64_t length = call.shape()[axis];
    const int64_t first = std::clamp<int64_t>(before[axis], 0, length);
    const int64_t last = std::clamp(before[axis] + x.shape[axis], first, length);
    for (const auto& [start, stop] : {std::pair(int64_t{0}, first), std::pair(last, length)}) {
      Subarray border = inside;
      border.narrow(axis, start, stop - start);
      assembly.add(call, 1, constant, border);
    }
    inside.narrow(axis, first, last - first);
    kept.narrow(axis, last > first ? first - before[axis] : 0, last - first);
  }
  assembly.add(call, 0, kept, inside);
  return assembly;
}

void pad_kernel(Call& call) {
  call.cached([&] { return plan_padding(call); }).run(call);
}

void split_kernel(Call& call) {
  const Array& x = call.input();
  const size_t axis =
      call.cached([&] { return normalize_axis(call.attributes.integer("axis"), x.rank()); });
  int64_t start = 0;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    call.outputs[i] = x.narrowed(axis, start, call.shape(i)[axis]);
    start += call.shape(i)[axis];
  }
}

}  // namespace

ir::Kernels slice_kernels() {
  return {
      {ops::kSlice, slice_kernel},
      {ops::kSliceAdd, slice_add_kernel},
      {ops::kConcatenate, concatenate_kernel},
      {ops::kPad, pad_kernel},
      {ops::kSplit, split_kernel},
  };
}

}  // namespace pullback::cpu
