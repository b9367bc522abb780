// Reductions, as passes that each reduce one run of axes. How a pass is cut up depends on its shape
// alone, so results do not depend on the number of threads.
#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/reduce_loops.h"
#include "backends/cpu/rows.h"
#include "tensor/convert.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;

/// Reduces [outer, length, inner] to [outer, pieces, inner]. A long axis takes several passes,
/// which shares it between threads and makes the rounding error grow only with its logarithm.
struct ReducePass {
  ReducePass(int64_t outer, int64_t length, int64_t inner)
      : outer(outer),
        length(length),
        inner(inner),
        piece(std::min<int64_t>(length, inner == 1 ? 4096 : 256)),
        pieces(divide_up(length, piece)) {}

  void run(const ReduceLoops& fold, const std::byte* from, std::byte* to, int64_t width) const {
    if (inner == 1 && pieces == 1) {
      return parallel_for(outer, 8 + length * width / 24, [&](const Share& share) {
        fold.each_row(from + share.begin * length * width, share.end - share.begin, length, length,
                      to + share.begin * width);
      });
    }
    constexpr int64_t kPanel = 1024;
    const int64_t panels = divide_up(inner, kPanel);
    parallel_for(
        outer * pieces * panels, piece * (1 + inner / panels * width / 24) / (inner == 1 ? 6 : 1),
        [&](const Share& share) {
          for (int64_t task = share.begin; task < share.end; ++task) {
            const int64_t column = task % panels * kPanel;
            const int64_t start = task / panels % pieces * piece;
            const int64_t count = std::min(piece, length - start);
            const std::byte* matrix =
                from + ((task / panels / pieces * length + start) * inner + column) * width;
            std::byte* result = to + (task / panels * inner + column) * width;
            if (inner == 1) {
              fold.each_row(matrix, 1, count, 0, result);
            } else {
              fold.each_column(matrix, count, std::min(kPanel, inner - column), inner, result);
            }
          }
        });
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t piece;
  int64_t pieces;
};

struct ReducePlan {
  ReduceLoops fold;
  Dims input_strides;  ///< With no gaps.
  Dims result_strides;
  std::vector<ReducePass> passes;
};

/// `kept` is the input's shape with the reduced axes at length 1, and `dropped` lists those that
/// the result lacks.
ReducePlan make_plan(const Array& input, ReduceOp reduction, DType dtype, const Dims& kept,
                     const Dims& dropped) {
  const Dims order = memory_order(input.shape, input.strides);
  ReducePlan plan{find_reduce_loops(reduction, dtype), strides_in_order(input.shape, order),
                  strides_in_order(kept, order)};
  if (input.size() != 0) {
    const std::array strides{plan.input_strides,
                             broadcast_strides(kept, plan.result_strides, input.shape)};
    Walk walk(input.shape, strides, order, 0);
    Dims& extents = walk.extents;
    // The longest run goes first, which leaves the least for the others.
    const auto weight = [&](size_t level) {
      return walk.strides[1][level] == 0 ? extents[level] : 1;
    };
    while (!extents.empty()) {
      size_t level = 0;
      for (size_t i = 1; i < extents.size(); ++i) level = weight(i) > weight(level) ? i : level;
      if (weight(level) == 1) break;
      extents[level] = plan.passes
                           .emplace_back(product(extents.sub(0, level)), extents[level],
                                         product(extents.sub(level + 1)))
                           .pieces;
    }
  }
  for (size_t axis = kept.size(); axis-- > 0;) {
    if (dropped.contains(static_cast<int64_t>(axis))) plan.result_strides.erase(axis);
  }
  return plan;
}

DType folded_type(DType dtype) { return dtype == DType::kBool ? dtype : compute_type(dtype); }

/// The highest value of an integer type that is narrower than its compute type.
double highest_of(DType dtype) {
  std::uint32_t highest = UINT32_MAX;
  while (Array::scalar(highest, dtype).item() != highest) highest >>= 1;
  return highest;
}

template <ReduceOp kOp>
void fill_neutral(const Array& result) {
  const DType dtype = result.dtype;
  if (kOp >= ReduceOp::kMax && !is_float(dtype) && compute_type(dtype) != dtype) {
    const double lowest = is_signed_integer(dtype) ? -1 - highest_of(dtype) : 0;
    return copy(Array::scalar(kOp == ReduceOp::kMax ? lowest : highest_of(dtype), dtype), result);
  }
  with_compute_type(compute_type(dtype), [&]<class T>() {
    const T element = neutral<kOp, T>();
    copy(Array::from(&element, dtype_of<T>(), {}), result);
  });
}

/// The reduction of an input that has elements, in `folded_type`.
Array fold(Call& call, const ReducePlan& plan) {
  const DType dtype = folded_type(call.input().dtype);
  if (call.input().dtype != dtype) {
    const Array wide =
        Array::empty(dtype, call.input().shape, plan.input_strides, *call.environment.scratch);
    copy(call.input(), wide);
    call.inputs[0] = wide;
  }
  const Array& input = with_strides(call, 0, plan.input_strides);
  if (plan.passes.empty()) return call.take(0).view(call.shape(), plan.result_strides);
  const auto width = static_cast<int64_t>(item_size(dtype));
  const std::byte* from = input.data;
  BufferRef partial;
  for (size_t i = 0; i + 1 < plan.passes.size(); ++i) {
    const ReducePass& pass = plan.passes[i];
    BufferRef next =
        call.environment.scratch->allocate(pass.outer * pass.pieces * pass.inner * width);
    pass.run(plan.fold, from, next->data, width);
    partial = std::move(next);
    from = partial->data;
  }
  Array result = Array::empty(dtype, call.shape(), plan.result_strides, call.allocator);
  plan.passes.back().run(plan.fold, from, result.data, width);
  return result;
}

void deliver(Call& call, Array result) {
  if (result.dtype == call.types[0].dtype) {
    call.outputs[0] = std::move(result);
  } else {
    copy(result, call.allocate(0, result.strides));
  }
}

const ReducePlan& plan_along_axes(Call& call, ReduceOp reduction) {
  return call.cached([&] {
    const Array& input = call.input();
    const Dims axes = normalize_axes(call.input(1).to_ints(), input.rank());
    Dims kept = input.shape;
    for (const int64_t axis : axes) kept[axis] = 1;
    return make_plan(input, reduction, folded_type(input.dtype), kept,
                     call.attributes.flag("keepdims") ? Dims() : axes);
  });
}

template <ReduceOp kOp>
void reduce(Call& call) {
  if (call.input().size() == 0) return fill_neutral<kOp>(call.allocate());
  deliver(call, fold(call, plan_along_axes(call, kOp)));
}

void mean(Call& call) {
  const int64_t size = call.input().size();
  if (size == 0) {
    const DType dtype = call.types[0].dtype;
    return copy(
        Array::scalar(is_float(dtype) ? std::numeric_limits<double>::quiet_NaN() : 0, dtype),
        call.allocate());
  }
  Array sums = fold(call, plan_along_axes(call, ReduceOp::kSum));
  with_compute_type(sums.dtype, [&]<class T>() {
    const int64_t count = sums.size();
    const int64_t each = size / count;
    const auto terms = static_cast<T>(each);
    T* const elements = sums.as<T>();
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) elements[i] /= terms;
  });
  deliver(call, std::move(sums));
}

void sum_to_shape(Call& call) {
  const Array& input = call.input();
  const Dims& shape = call.shape();
  if (input.shape == shape) {
    call.outputs[0] = std::move(call.inputs[0]);
    return;
  }
  if (input.size() == 0) return fill_neutral<ReduceOp::kSum>(call.allocate());
  const size_t leading = input.rank() - shape.size();
  if (input.size() == product(shape)) {
    call.outputs[0] = input.view(shape, input.strides.sub(leading));
    return;
  }
  deliver(call, fold(call, call.cached([&] {
            return make_plan(input, ReduceOp::kSum, folded_type(input.dtype),
                             join(Dims(leading, 1), shape), iota(leading));
          })));
}

}  // namespace

ir::Kernels reduce_kernels() {
  return {
      {ops::kSum, reduce<ReduceOp::kSum>},
      {ops::kProd, reduce<ReduceOp::kProduct>},
      {ops::kMax, reduce<ReduceOp::kMax>},
      {ops::kMin, reduce<ReduceOp::kMin>},
      {ops::kMean, mean},
      {ops::kSumToShape, sum_to_shape},
  };
}

}  // namespace pullback::cpu
