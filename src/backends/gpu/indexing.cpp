// Kernels that read and write by index. A scatter combines the updates to one place in a fixed
// order, so its results are the same in every run.
#include <algorithm>
#include <cmath>

#include "backends/gpu/kernels.h"
#include "backends/gpu/lines.h"
#include "backends/gpu/sort.h"
#include "tensor/convert.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

using ir::Call;

constexpr std::string_view kBadIndex = "index {} is out of range for an axis of length {}";

size_t axis_of(const Call& call) {
  return normalize_axis(call.attributes.integer("axis"), call.input().rank());
}

/// `dims` with `middle` in the place of one axis.
Dims spliced(const Dims& dims, size_t axis, const Dims& middle) {
  return join(join(dims.sub(0, axis), middle), dims.sub(axis + 1));
}

struct GatherPlan {
  /// Both arrays' strides are for the result's shape.
  GatherPlan(const Dims& shape, Dims result, const Dims& x_strides, const Dims& index_strides)
      : strides(std::move(result)),
        walk(shape, std::array{x_strides, index_strides}, memory_order(shape, strides), 1) {}

  Dims strides;
  Walk walk;
};

/// The result keeps the input's memory order.
GatherPlan plan_take(const Call& call) {
  const Array& x = call.input();
  const Array& indices = call.input(1);
  const size_t axis = axis_of(call);
  const Dims picked = strides_like(spliced(x.shape, axis, {indices.size()}), x);
  Dims within = row_major_strides(indices.shape);
  for (int64_t& stride : within) stride *= picked[axis];
  return {call.shape(), spliced(picked, axis, within),
          spliced(x.strides, axis, Dims(indices.rank(), 0)),
          spliced(Dims(x.rank(), 0), axis, indices.strides)};
}

GatherPlan plan_take_along_axis(const Call& call) {
  const Array& indices = call.input(1);
  return {call.shape(), strides_like(call.shape(), indices),
          spliced(call.input().strides, axis_of(call), {0}), indices.strides};
}

template <GatherPlan (*kPlan)(const Call&)>
void gather(Call& call) {
  constexpr int64_t kPerGroup = 4 * kGroup;  // As kernels/indexing.cl has it.
  const auto& [strides, walk] = call.cached([&] { return kPlan(call); });
  const Array& x = call.input();
  const Array& y = call.allocate(0, strides);
  const size_t axis = axis_of(call);
  launch(gpu_of(call), "gather", divide_up(y.size(), kPerGroup),
         {as_bits(x), call.input(1), as_bits(y), y.size(), walk.extents, walk.strides[0],
          walk.strides[1], x.strides[axis], x.shape[axis], Fault{call, kBadIndex}});
}

/// Loops over the elements of the first array. The strides are those of the position along `axis`,
/// and then each array's, without that axis.
Walk walk_beside(size_t axis, std::initializer_list<const Array*> arrays) {
  const Array& first = **arrays.begin();
  std::vector<Dims> strides{spliced(Dims(first.rank(), 0), axis, {1})};
  for (const Array* array : arrays) strides.push_back(spliced(array->strides, axis, {0}));
  return {first.shape, strides, memory_order(first.shape, first.strides), 1};
}

void scatter_sorted(Call& call, const Array& y, const Array& updates, size_t axis) {
  Gpu& gpu = gpu_of(call);
  const int64_t how = call.attributes.integer("combine");
  const int64_t count = updates.shape[axis];
  const int64_t limit = y.shape[axis];
  const Array unsorted = call.scratch(DType::kUInt64, {1, count});
  launch(gpu, "keys_of_indices", groups_for(count),
         {call.input(1), unsorted, count, limit, Fault{call, kBadIndex}});
  const Array order = call.scratch(DType::kInt64, {1, count});
  const Array keys = sort_keys(call, unsorted, order);

  // A thread goes through a chunk, and then through the chunks' parts, so those are equally many.
  const auto chunk = static_cast<int64_t>(std::sqrt(count));
  const Dims shape = spliced(updates.shape, axis, {divide_up(count, chunk)});
  const Array parts = Array::empty(compute_type(y.dtype), shape, strides_like(shape, updates),
                                   *call.environment.scratch);
  const Walk few = walk_beside(axis, {&parts, &updates});
  launch(gpu, "combine_chunks", groups_for(parts.size()),
         {parts, updates, keys, order, parts.size(), few.extents, few.strides[0], few.strides[1],
          few.strides[2], parts.strides[axis], updates.strides[axis], count, chunk, how});
  const Walk all = walk_beside(axis, {&updates, &y, &parts});
  launch(gpu, "scatter_sorted", groups_for(updates.size()),
         {y, updates, parts, keys, order, updates.size(), all.extents, all.strides[0],
          all.strides[2], all.strides[1], all.strides[3], y.strides[axis], updates.strides[axis],
          parts.strides[axis], count, chunk, limit, how});
}

void scatter(Call& call) {
  // Up to these, comparing each index with all others is faster than the launches of a sort.
  constexpr int64_t kFewIndices = 512;
  constexpr int64_t kFewComparisons = 1 << 25;
  constexpr int64_t kAlwaysFew = 16;
  const Array& x = call.input();
  const Array& indices = call.contiguous_input(1);
  const int64_t count = indices.size();
  const size_t axis = axis_of(call);
  const Array updates = call.input(2)
                            .broadcast(spliced(x.shape, axis, indices.shape))
                            .reshaped(spliced(x.shape, axis, {count}), *call.environment.scratch);
  if (call.owns(0)) {
    call.outputs[0] = x;
  } else {
    // Broadcast zeros, with which a gradient starts, have no memory order of their own.
    copy(x, call.allocate(0, strides_like(x.shape, x.strides.contains(0) ? updates : x)));
  }
  const auto& y = std::get<Array>(call.outputs[0]);
  if (count > kFewIndices || (count > kAlwaysFew && count * updates.size() > kFewComparisons))
    return scatter_sorted(call, y, updates, axis);
  const Walk walk = walk_beside(axis, {&updates, &y});
  launch(gpu_of(call), "scatter_few", groups_for(updates.size()),
         {y, updates, indices, updates.size(), walk.extents, walk.strides[0], walk.strides[2],
          walk.strides[1], y.strides[axis], updates.strides[axis], count, y.shape[axis],
          call.attributes.integer("combine"), Fault{call, kBadIndex}});
}

}  // namespace

ir::Kernels indexing_kernels() {
  return {
      {.op = ops::kTake, .run = gather<plan_take>, .accepts = has_elements},
      {.op = ops::kTakeAlongAxis, .run = gather<plan_take_along_axis>, .accepts = has_elements},
      {.op = ops::kScatter, .run = scatter, .accepts = has_elements},
  };
}

}  // namespace pullback::gpu
