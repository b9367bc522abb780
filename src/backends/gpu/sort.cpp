// Sorting and selection. Every dtype is ordered through one kind of key, so there is one sort.
#include "backends/gpu/sort.h"

#include <algorithm>

#include "backends/gpu/kernels.h"
#include "backends/gpu/lines.h"
#include "tensor/layout.h"

namespace pullback::gpu {

using ir::Call;

Array sort_keys(Call& call, const Array& keys, const Array& places) {
  // A key searches each of the runs that its own is merged with, which costs little in short ones.
  constexpr int64_t kFirstWays = 64;
  constexpr int64_t kWays = 8;
  const int64_t length = keys.shape[1];
  Array sorted = keys;
  Array order = places;
  for (int64_t run = 1, merged = 0; merged < length; run = merged) {
    merged = std::min(run == 1 ? kFirstWays : run * kWays, length);
    const Array new_order = merged == length ? places : call.scratch(places.dtype, keys.shape);
    const Array new_keys = call.scratch(keys.dtype, new_order.shape);
    launch(gpu_of(call), "merge_runs", groups_for(keys.size()),
           {sorted, order, new_keys, new_order, keys.size(), length, new_order.shape[1], run,
            merged, places.shape[1]});
    sorted = new_keys;
    order = new_order;
  }
  return sorted;
}

namespace {

/// Gives as many of each row's sorting indices as the output has room for.
void argsort(Call& call) {
  const Array& x = call.input();
  const size_t axis = normalize_axis(call.attributes.integer("axis"), x.rank());
  Dims order = memory_order(x.shape, x.strides);
  order.erase(std::ranges::find(order, static_cast<int64_t>(axis)) - order.begin());
  order.push_back(static_cast<int64_t>(axis));
  const Array& result = call.allocate(0, strides_in_order(call.shape(), order));
  if (result.size() == 0) return;
  const int64_t rows = x.size() / x.shape[axis];
  const int64_t wanted = result.shape[axis];
  const Array keys = call.scratch(DType::kUInt64, {rows, x.shape[axis]});
  const Walk walk(x.shape, {&x.strides, 1}, order, 1);
  launch(gpu_of(call), "make_keys", groups_for(x.size()),
         {x, keys, x.size(), walk.extents, walk.strides[0], call.attributes.flag("descending")});
  sort_keys(call, keys, result.view({rows, wanted}, {wanted, 1}));
}

}  // namespace

ir::Kernels sort_kernels() { return {{ops::kArgsort, argsort}, {ops::kTopIndices, argsort}}; }

}  // namespace pullback::gpu
