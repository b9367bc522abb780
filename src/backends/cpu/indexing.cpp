// Kernels that read and write by index.
#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement.h"
#include "tensor/convert.h"
#include "tensor/fail.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"
#include "tensor/transfer.h"

namespace pullback::cpu {
namespace {

using ir::Call;

/// The loops between an array and the slices of it that some indices pick: over the axes that lie
/// outside the indexed one in memory, then over the indices, then a transfer of the axes inside.
struct GatherLoops {
  enum Role : std::uint8_t { kWhole, kPicked };

  Walk outer;
  Transfer inner;
  int64_t outer_count;
  int64_t inner_count;
  int64_t length;        ///< Of the indexed axis.
  int64_t whole_stride;  ///< Along the indexed axis, in source and destination.
  int64_t picked_stride;

  [[nodiscard]] int64_t offset(Role role, int64_t position) const {
    return outer.offset(role, position, outer.extents.size());
  }
  [[nodiscard]] int64_t offset_of_index(int64_t index) const {
    return (index < 0 ? index + length : index) * whole_stride;
  }
};

/// `picked` has the strides of the slices, with the axes of the indices made into one.
GatherLoops plan_picking(DType dtype, const Dims& shape, size_t axis, const Dims& whole,
                         const Dims& picked, GatherLoops::Role source, Combine combine) {
  const Dims order = memory_order(shape, whole);
  Dims outer = shape;
  Dims inner = shape;
  bool inside = false;
  for (const int64_t each : order) {
    if (!inside) inner[each] = 1;
    inside |= each == static_cast<int64_t>(axis);
    if (inside) outer[each] = 1;
  }
  const std::array strides{whole, picked};
  return {Walk(outer, strides, order, 1),
          Transfer(inner, {dtype, strides[source]}, {dtype, strides[1 - source]}, combine),
          product(outer),
          product(inner),
          shape[axis],
          whole[axis],
          picked[axis]};
}

[[noreturn]] void refuse_index(int64_t index, int64_t length) {
  fail("index {} is out of range for an axis of length {}", index, length);
}

std::span<const int64_t> checked_indices(Call& call, int64_t length) {
  const auto indices = integer_input(call, 1);
  for (const int64_t index : indices) {
    if (index < -length || index >= length) refuse_index(index, length);
  }
  return indices;
}

template <class T>
void gather_elements(const GatherLoops& picking, std::span<const int64_t> indices, const T* from,
                     T* to) {
  for (const int64_t index : indices) *to++ = from[picking.offset_of_index(index)];
}

struct TakePlan {
  Dims strides;
  GatherLoops picking;
};

/// The result keeps the input's memory order.
TakePlan plan_take(const Call& call) {
  const Array& x = call.input();
  const Array& indices = call.input(1);
  const size_t axis = normalize_axis(call.attributes.integer("axis"), x.rank());
  Dims flat = x.shape;
  flat[axis] = indices.size();
  const Dims picked = strides_like(flat, x);
  Dims within = row_major_strides(indices.shape);
  for (int64_t& stride : within) stride *= picked[axis];
  return {join(join(picked.sub(0, axis), within), picked.sub(axis + 1)),
          plan_picking(x.dtype, x.shape, axis, x.strides, picked, GatherLoops::kWhole,
                       Combine::kReplace)};
}

void take_kernel(Call& call) {
  const TakePlan& plan = call.cached([&] { return plan_take(call); });
  const GatherLoops& picking = plan.picking;
  const auto indices = checked_indices(call, picking.length);
  const Array& x = call.input();
  const Array& result = call.allocate(0, plan.strides);
  if (picking.inner_count == 0) return;
  const int64_t count = std::ssize(indices);
  if (count == 1 && picking.outer_count == 1) {
    picking.inner(
        x.data + picking.offset_of_index(indices[0]) * static_cast<int64_t>(item_size(x.dtype)),
        result.data);
    return;
  }
  const auto width = static_cast<int64_t>(item_size(x.dtype));
  parallel_for(picking.outer_count * count, 2 + picking.inner_count / 3, [&](const Share& share) {
    for (int64_t done = share.begin; done < share.end;) {
      const int64_t position = done / count;
      const int64_t first = done % count;
      const auto run = indices.subspan(first, std::min(count - first, share.end - done));
      const std::byte* from = x.data + picking.offset(GatherLoops::kWhole, position) * width;
      std::byte* to = result.data + done * picking.inner_count * width;
      if (picking.inner_count == 1) {
        with_width(width, [&]<class T>() {
          gather_elements(picking, run, reinterpret_cast<const T*>(from), reinterpret_cast<T*>(to));
        });
      } else {
        for (const int64_t index : run) {
          picking.inner(from + picking.offset_of_index(index) * width, to);
          to += picking.inner_count * width;
        }
      }
      done += std::ssize(run);
    }
  });
}

/// Element `i` comes from `i * step + indices[i] * stride`.
template <class T>
void gather_row(std::span<const int64_t> indices, int64_t length, const T* from, int64_t stride,
                int64_t step, T* to) {
  for (int64_t index : indices) {
    if (static_cast<std::uint64_t>(index) >= static_cast<std::uint64_t>(length)) [[unlikely]] {
      if (index < -length || index >= length) refuse_index(index, length);
      index += length;
    }
    *to++ = from[index * stride];
    from += step;
  }
}

void take_along_axis_kernel(Call& call) {
  const Array& x = call.input();
  const Array& result = call.allocate();
  if (result.size() == 0) return;
  const size_t axis = normalize_axis(call.attributes.integer("axis"), x.rank());
  const int64_t length = x.shape[axis];
  const int64_t stride = x.strides[axis];
  const int64_t* const indices = integer_input(call, 1).data();
  // The loops over the elements that the index 0 would read.
  const Walk& walk = call.cached([&] {
    Dims strides = x.strides;
    strides[axis] = 0;
    return Walk(result.shape, {&strides, 1}, iota(x.rank()), 1);
  });
  const int64_t count = walk.extents.back();
  const int64_t step = walk.strides[0].back();
  parallel_for(result.size() / count, 16 + 2 * count, [&](const Share& share) {
    with_width(item_size(x.dtype), [&]<class T>() {
      for (int64_t row = share.begin; row < share.end; ++row) {
        const T* from =
            reinterpret_cast<const T*>(x.data) + walk.offset(0, row, walk.extents.size() - 1);
        T* to = reinterpret_cast<T*>(result.data) + row * count;
        gather_row(std::span(indices + row * count, count), length, from, stride, step, to);
      }
    });
  });
}

struct ScatterPlan {
  Dims strides;
  /// Set if the updates must first be copied into this shape, for their index axes to become one.
  std::optional<Dims> spread;
  GatherLoops picking;
};

ScatterPlan plan_scatter(const Call& call) {
  const Array& x = call.input();
  const Array& indices = call.input(1);
  const Array& updates = call.input(2);
  const size_t axis = normalize_axis(call.attributes.integer("axis"), x.rank());
  const Dims places = join(join(x.shape.sub(0, axis), indices.shape), x.shape.sub(axis + 1));
  Dims flat = x.shape;
  flat[axis] = indices.size();
  const std::optional<Dims> picked =
      reshape_strides(places, updates.broadcast(places).strides, flat);
  // Broadcast zeros, with which a gradient starts, have no memory order of their own.
  const bool follows_updates = picked && x.strides.contains(0);
  const Dims strides =
      x.dense() ? x.strides
                : strides_in_order(x.shape, follows_updates ? memory_order(flat, *picked)
                                                            : memory_order(x.shape, x.strides));
  return {
      strides, picked ? std::nullopt : std::optional(places),
      plan_picking(x.dtype, x.shape, axis, strides, picked.value_or(row_major_strides(flat)),
                   GatherLoops::kPicked, static_cast<Combine>(call.attributes.integer("combine")))};
}

void scatter_kernel(Call& call) {
  const ScatterPlan& plan = call.cached([&] { return plan_scatter(call); });
  const GatherLoops& picking = plan.picking;
  const auto indices = checked_indices(call, picking.length);
  if (call.owns(0)) {
    call.outputs[0] = std::move(call.inputs[0]);
  } else {
    copy(call.input(), call.allocate(0, plan.strides));
  }
  const auto& result = std::get<Array>(call.outputs[0]);
  if (picking.inner_count == 0 || indices.empty()) return;
  if (plan.spread) {
    call.inputs[2] = clone(call.input(2).broadcast(*plan.spread), {}, *call.environment.scratch);
  }
  const auto width = static_cast<int64_t>(item_size(result.dtype));
  // Indices may repeat, so one thread goes through all of them in order.
  const int64_t cycles = std::ssize(indices) * (8 + picking.inner_count / 2);
  parallel_for(picking.outer_count, cycles, [&](const Share& share) {
    for (int64_t position = share.begin; position < share.end; ++position) {
      const std::byte* from =
          call.input(2).data + picking.offset(GatherLoops::kPicked, position) * width;
      std::byte* to = result.data + picking.offset(GatherLoops::kWhole, position) * width;
      for (const int64_t index : indices) {
        picking.inner(from, to + picking.offset_of_index(index) * width);
        from += picking.picked_stride * width;
      }
    }
  });
}

void argwhere_kernel(Call& call) {
  const Array& x = call.contiguous_input();
  const std::span flags(x.as<const std::uint8_t>(), x.size());
  const int64_t count = std::ssize(flags) - std::ranges::count(flags, 0);
  const Array result =
      Array::empty(DType::kInt64, {count, static_cast<int64_t>(x.rank())}, call.allocator);
  auto* to = result.as<int64_t>();
  Dims at(x.rank(), 0);
  for (const std::uint8_t flag : flags) {
    if (flag != 0) to = std::copy(at.begin(), at.end(), to);
    for (size_t axis = x.rank(); axis-- > 0 && ++at[axis] == x.shape[axis];) at[axis] = 0;
  }
  call.outputs[0] = result;
}

}  // namespace

ir::Kernels indexing_kernels() {
  return {{ops::kTake, take_kernel},
          {ops::kTakeAlongAxis, take_along_axis_kernel},
          {ops::kScatter, scatter_kernel},
          {ops::kArgwhere, argwhere_kernel}};
}

}  // namespace pullback::cpu
