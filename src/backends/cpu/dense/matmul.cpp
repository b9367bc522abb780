#include <algorithm>

#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/int4_gemm.h"
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/dense/pairs.h"
#include "backends/cpu/dense/transposed_gemm.h"
#include "backends/cpu/kernels.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;

/// An operand as a stack of matrices.
struct Stack {
  Dims shape;
  Dims strides;

  /// A vector gains an axis of length 1 at `missing`.
  Stack(Dims all, Dims steps, size_t missing) : shape(std::move(all)), strides(std::move(steps)) {
    if (shape.size() > 1) return;
    shape.insert(missing, 1);
    strides.insert(missing, 1);
  }

  [[nodiscard]] size_t batch_rank() const { return shape.size() - 2; }
  [[nodiscard]] Dims batch() const { return shape.sub(0, batch_rank()); }
  [[nodiscard]] int64_t rows() const { return shape[batch_rank()]; }
  [[nodiscard]] int64_t row_step() const { return rows() == 1 ? 1 : strides[batch_rank()]; }
  [[nodiscard]] int64_t column_step() const { return shape.back() == 1 ? 1 : strides.back(); }
  [[nodiscard]] Dims batch_strides(const Dims& target) const {
    return broadcast_strides(batch(), strides.sub(0, batch_rank()), target);
  }
};

/// A matmul as `count` products of one size.
struct MatmulPlan {
  EpilogueSpec epilogue_spec;
  Dims output_strides;
  bool copies_a;
  bool swaps;  ///< A is the second operand, and B the first; both are transposed.
  int64_t count;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t a_steps[2];
  int64_t b_steps[2];
  Walk batch;
};

MatmulPlan plan_of(const Call& call) {
  const Packed* packed = packed_input(call, 1);
  const Stack b = packed != nullptr ? Stack(packed->shape, row_major_strides(packed->shape), 1)
                                    : Stack(call.input(1).shape, call.input(1).strides, 1);
  Stack a(call.input(0).shape, call.input(0).strides, 0);
  Dims batch = ir::broadcast(a.batch(), b.batch());
  Dims strides[] = {a.batch_strides(batch), b.batch_strides(batch)};
  bool copies_a = false;
  if (!batch.empty() && product(b.batch()) == 1) {
    // All of A meets one B, so its matrices are the rows of one product.
    const Dims flat{product(batch) * a.rows(), a.shape.back()};
    const std::optional<Dims> in_place = reshape_strides(a.shape, a.strides, flat);
    copies_a = !in_place;
    a = Stack(flat, in_place.value_or(row_major_strides(flat)), 0);
    batch = {};
  }
  // Vectors run along the result's rows. So the gradient of a thin matrix, as LoRA has, is computed
  // as its transpose.
  if (call.op.is(ops::kMatmulLayer) && call.inputs.size() == 2 && packed == nullptr &&
      call.shape().size() == 2 && batch.empty() && a.row_step() == 1 && a.rows() >= 256 &&
      b.shape.back() > 1 && b.shape.back() <= 8) {
    return {EpilogueSpec(call, 2),
            {1, a.rows()},
            false,
            true,
            1,
            b.shape.back(),
            a.rows(),
            b.rows(),
            {b.column_step(), b.row_step()},
            {a.column_step(), a.row_step()},
            Walk(batch, strides, {}, 1)};
  }
  return {EpilogueSpec(call, 2),
          row_major_strides(call.shape()),
          copies_a,
          false,
          product(batch),
          a.rows(),
          b.shape.back(),
          b.rows(),
          {a.row_step(), a.column_step()},
          {b.row_step(), b.column_step()},
          Walk(batch, strides, iota(batch.size()), 1)};
}

template <class T>
void multiply_floats(Call& call, const MatmulPlan& plan, const LayerOutput& target,
                     bool rounds = false) {
  const Packed* packed = packed_input(call, 1);
  const Gemm<T> first{
      .rows = plan.rows,
      .columns = plan.columns,
      .depth = plan.depth,
      .a = {call.input(plan.swaps ? 1 : 0).as<T>(), plan.a_steps[0], plan.a_steps[1]},
      .b = {packed != nullptr ? nullptr : call.input(plan.swaps ? 0 : 1).as<T>(), plan.b_steps[0],
            plan.b_steps[1]},
      .packed = elements_of<T>(packed),
      .c = target.data<T>(),
      .c_step = plan.columns,
      .epilogue = target.epilogue<T>()};
  Allocator& scratch = *call.environment.scratch;
  if constexpr (std::is_same_v<T, float>) {
    if (packed != nullptr && is_transposed(*packed))
      return multiply_transposed(first, *packed, scratch);
    if (packed != nullptr && packed->storage.dtype == DType::kUInt4)
      return multiply_int4(first, packed->storage, scratch);
  }
  if (plan.count == 1) return multiply_rounding_if(rounds, first, scratch);
  const auto product_at = [&](int64_t i) {
    Gemm<T> p = first;
    const int64_t offset = i * plan.rows * plan.columns;
    p.a.data += plan.batch.offset(0, i, plan.batch.extents.size());
    p.b.data += plan.batch.offset(1, i, plan.batch.extents.size());
    p.c += offset;
    p.epilogue = p.epilogue.at(offset, 0);
    return p;
  };
  constexpr double kSetUp = 2000;
  const double work =
      static_cast<double>(plan.rows * plan.columns) * static_cast<double>(plan.depth) + kSetUp;
  const int workers = workers_for_sums(work * static_cast<double>(plan.count), plan.count);
  if (plan.count % thread_count() != 0 && plan.count < 4 * int64_t{thread_count()} &&
      workers_for_sums(work, plan.rows) >= workers) {
    for (int64_t i = 0; i < plan.count; ++i) multiply_rounding_if(rounds, product_at(i), scratch);
    return;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (rounds && gains_from_pairs_alone(first)) {
      const Workspace<T> pairs(scratch, workers,
                               pairs_workspace_size(plan.rows, plan.columns, plan.depth));
      return parallel(workers, plan.count, [&](const Share& share) {
        for (int64_t i = share.begin; i < share.end; ++i)
          multiply_in_pairs_alone(product_at(i), pairs[share.worker]);
      });
    }
  }
  const Workspace<T> workspace(scratch, workers, workspace_size(first));
  parallel(workers, plan.count, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i)
      multiply_alone(product_at(i), workspace[share.worker]);
  });
}

/// `T` is unsigned, so that sums wrap. The planner gives integer products no epilogue.
template <class T>
void multiply_integers(Call& call, const MatmulPlan& plan, const LayerOutput& target) {
  const size_t levels = plan.batch.extents.size();
  parallel_for(plan.count * plan.rows, plan.columns * plan.depth, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const T* a = call.input(0).as<T>() + plan.batch.offset(0, i / plan.rows, levels) +
                   i % plan.rows * plan.a_steps[0];
      const T* b = call.input(1).as<T>() + plan.batch.offset(1, i / plan.rows, levels);
      T* c = target.data<T>() + i * plan.columns;
      std::fill_n(c, plan.columns, 0);
      for (int64_t k = 0; k < plan.depth; ++k, b += plan.b_steps[0]) {
        const T left = a[k * plan.a_steps[1]];
        const int64_t step = plan.b_steps[1];
#pragma omp simd
        for (int64_t j = 0; j < plan.columns; ++j) c[j] += left * b[j * step];
      }
    }
  });
}

template <bool kRounds>
void matmul(Call& call) {
  const MatmulPlan& plan = call.cached([&] { return plan_of(call); });
  const LayerOutput target(call, plan.epilogue_spec, plan.output_strides, plan.columns);
  if (plan.count == 0 || plan.rows == 0 || plan.columns == 0) return;
  if (plan.copies_a) call.contiguous_input(0);
  switch (call.types[0].dtype) {
    case DType::kFloat32:
      return multiply_floats<float>(call, plan, target, kRounds);
    case DType::kFloat64:
      return multiply_floats<double>(call, plan, target);
    case DType::kInt32:
      return multiply_integers<std::uint32_t>(call, plan, target);
    default:
      return multiply_integers<std::uint64_t>(call, plan, target);
  }
}

void pack_matrix(Call& call) {
  set_packed_output(call, packed_matrix(call.input(), allocator_for_packing(call)));
}

void transpose_packed(Call& call) {
  call.outputs[0] = std::make_shared<const Packed>(transposed_view(*packed_input(call, 0)));
}

void pack_rounded_matrix(Call& call) {
  if (call.types[0].dtype != DType::kFloat32 || call.input().shape[0] < kLeastPairedDepth ||
      call.input().size() == 0)
    return pack_matrix(call);
  set_packed_output(call, packed_pairs(weight_to_pack(call), allocator_for_packing(call), heap()));
}

}  // namespace

ir::Kernels matmul_kernels() {
  return {{ops::kMatmul, matmul<false>, ir::kComputes},
          {ops::kMatmulLayer, layer_kernel<matmul<false>>, ir::kComputes},
          {ops::kPackMatrix, pack_matrix},
          {ops::kTransposePacked, transpose_packed}};
}

ir::Kernels rounding_matmul_kernels() {
  return {{ops::kMatmulLayer, layer_kernel<matmul<true>>, ir::kComputes},
          {ops::kPackMatrix, pack_rounded_matrix}};
}

}  // namespace pullback::cpu
