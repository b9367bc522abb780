// Kernels that scan or order the elements along one axis.
#include "backends/cpu/rows.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "backends/cpu/kernels.h"
#include "backends/cpu/reduce_loops.h"
#include "tensor/convert.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {

using ir::Call;

const Array& with_strides(Call& call, size_t input, const Dims& strides) {
  const Array& array = call.input(input);
  if (!same_layout(array.shape, array.strides, strides)) {
    Array arranged = Array::empty(array.dtype, array.shape, strides, *call.environment.scratch);
    copy(array, arranged);
    call.inputs[input] = std::move(arranged);
  }
  return call.input(input);
}

AxisRows::AxisRows(const Array& array, int64_t along)
    : axis(normalize_axis(along, array.rank())), length(array.shape[axis]) {
  for (const int64_t other : memory_order(array.shape, array.strides)) {
    if (other == static_cast<int64_t>(axis)) continue;
    order.push_back(other);
    count *= array.shape[other];
  }
  order.push_back(static_cast<int64_t>(axis));
  strides = strides_in_order(array.shape, order);
}

const AxisRows& AxisRows::of(Call& call, int64_t axis) {
  return call.cached([&] {
    AxisRows rows(call.input(), axis);
    // Empty rows take no memory, so there may be too many of them to loop over.
    const auto is_empty = [](const ir::Type& type) { return type.shape->contains(0); };
    if (std::ranges::all_of(call.types, is_empty)) rows.count = 0;
    return rows;
  });
}

const Array& AxisRows::arrange(Call& call, size_t input) const {
  return with_strides(call, input, strides);
}

const Array& AxisRows::make(Call& call, size_t output) const {
  Dims shape = call.shape(output);
  const bool drops_axis = shape.size() < order.size();
  if (drops_axis) shape.insert(axis, 1);
  if (shape[axis] == length && !drops_axis) return call.allocate(output, strides);
  Dims steps = strides_in_order(shape, order);
  if (drops_axis) steps.erase(axis);
  return call.allocate(output, steps);
}

namespace {

template <ReduceOp kOp>
void locate(Call& call) {
  const AxisRows& rows = AxisRows::of(call, call.attributes.integer("axis"));
  const ReduceLoops fold = find_reduce_loops(kOp, call.input().dtype);
  with_compute_type(call.input().dtype, [&]<class T>() {
    const T* x = rows.read<T>(call, 0);
    auto* indices = rows.allocate<int64_t>(call);
    parallel_for(rows.count, 20 + rows.length / 2, [&](const Share& share) {
      // The vectorised reduction finds the piece with the best element, and a search finds it
      // there.
      constexpr int64_t kPiece = 512;
      for (int64_t row = share.begin; row < share.end; ++row) {
        const T* elements = x + row * rows.length;
        T best{};
        int64_t index = 0;
        for (int64_t start = 0; start < rows.length && !std::isnan(best); start += kPiece) {
          T found;
          fold.each_row(elements + start, 1, std::min(kPiece, rows.length - start), 0, &found);
          if (start > 0 && (kOp == ReduceOp::kMax ? found <= best : found >= best)) continue;
          best = found;
          index = start;
        }
        while (elements[index] != best && !std::isnan(elements[index])) ++index;
        indices[row] = index;
      }
    });
  });
}

/// Walks each row from one end, with `state = step(state, a, b)`, and writes the state before it.
template <class Step>
void scan(Call& call, double first, Step step) {
  const AxisRows& rows = AxisRows::of(call, call.attributes.integer("axis"));
  const bool reverse = call.attributes.flag("reverse");
  with_compute_type(call.input().dtype, [&]<class Signed>() {
    // Integers wrap. Floats carry a double, which keeps a long f32 sum accurate.
    using T = typename std::conditional_t<std::is_integral_v<Signed>, std::make_unsigned<Signed>,
                                          std::type_identity<Signed>>::type;
    using State = std::conditional_t<std::is_integral_v<T>, T, double>;
    const T* a = rows.read<T>(call, 0);
    const T* b = rows.read<T>(call, call.inputs.size() - 1);
    T* result = rows.overwrite<T>(call, 0);
    parallel_for(rows.count, 4 * rows.length, [&](const Share& share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        auto state = static_cast<State>(first);
        int64_t i = reverse ? (row + 1) * rows.length - 1 : row * rows.length;
        for (int64_t left = rows.length; left > 0; --left, i += reverse ? -1 : 1) {
          result[i] = static_cast<T>(std::exchange(state, step(state, a[i], b[i])));
        }
      }
    });
  });
}

void cumsum(Call& call) {
  scan(call, 0, [](auto state, auto x, auto) { return state + x; });
}
void cumprod(Call& call) {
  scan(call, 1, [](auto state, auto x, auto) { return state * x; });
}

void recurrence(Call& call) {
  for (Datum& input : call.inputs) input = std::get<Array>(input).broadcast(call.shape());
  scan(call, 0, [](auto state, auto a, auto b) { return a * state + b; });
}

}  // namespace

ir::Kernels rows_kernels() {
  return {
      {ops::kArgmax, locate<ReduceOp::kMax>, ir::kComputes},
      {ops::kArgmin, locate<ReduceOp::kMin>, ir::kComputes},
      {ops::kExclusiveCumsum, cumsum, ir::kComputes},
      {ops::kExclusiveCumprod, cumprod, ir::kComputes},
      {ops::kRecurrence, recurrence, ir::kComputes},
  };
}

}  // namespace pullback::cpu
