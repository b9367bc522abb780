// Matrix products: each goes to a kernel for dot products, to the vendor's library or to tiles.
#include "backends/gpu/matmul.h"

#include <bit>

#include "backends/gpu/kernels.h"
#include "backends/gpu/libraries.h"
#include "backends/gpu/product.h"
#include "backends/gpu/tiles.h"
#include "tensor/convert.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

using ir::Call;

Array swapped(Array matrices) {
  const size_t last = matrices.rank() - 1;
  std::swap(matrices.shape[last - 1], matrices.shape[last]);
  std::swap(matrices.strides[last - 1], matrices.strides[last]);
  return matrices;
}

/// Matrices of `a` that meet the same matrix of `b` become the rows of one product, if they can.
Contraction contraction_of(const Array& a, const Array& b, const Array& y) {
  const size_t last = y.rank() - 1;
  Dims outer[] = {effective_strides(a), effective_strides(b), effective_strides(y)};
  Contraction p{.a = a,
                .b = b,
                .y = y,
                .rows = {{1}, {0}, {0}},
                .depth = {{a.shape[last]}, {outer[0][last]}, {outer[1][last - 1]}},
                .columns = y.shape[last],
                .b_column = outer[1][last],
                .y_column = outer[2][last]};
  for (Dims& strides : outer) strides.pop_back();
  outer[1].back() = 0;
  Walk walk(y.shape.sub(0, last), outer, iota(last), 0);
  if (!walk.extents.empty() && walk.strides[1].back() == 0) {
    p.rows = {{walk.extents.back()}, {walk.strides[0].back()}, {walk.strides[2].back()}};
    walk.extents.pop_back();
    for (Dims& strides : walk.strides) strides.pop_back();
  }
  p.batch = std::move(walk.extents);
  p.a_batch = std::move(walk.strides[0]);
  p.b_batch = std::move(walk.strides[1]);
  p.y_batch = std::move(walk.strides[2]);
  return p;
}

double multiply_adds(const Contraction& p) {
  return static_cast<double>(p.y.size()) * static_cast<double>(p.depth.lengths[0]);
}

/// Dot products read an operand again for each of the other's lines, but take a single launch.
bool suits_dots(const Contraction& p) {
  constexpr double kSmall = 1 << 22;
  return multiply_adds(p) <= kSmall || p.rows.lengths[0] == 1 || p.columns <= 4;
}

int64_t power_of_two_from(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<size_t>(value)));
}

void multiply_dots(Call& call, const Contraction& p, const DeviceEpilogue& epilogue) {
  constexpr int64_t kThreadsInUnit = 1024;
  constexpr int64_t kRun = 8;  // The steps that a thread reads at once, and the floats in a sector.
  constexpr int64_t kLongestShare = 16 * kRun;
  Gpu& gpu = gpu_of(call);
  const int64_t count = p.y.size();
  const int64_t depth = p.depth.lengths[0];
  const bool along_depth = (p.columns < kRun ? p.depth.a_strides : p.depth.other_strides)[0] == 1;
  const int64_t sharers = divide_up(gpu.properties().units * kThreadsInUnit, count);
  const int64_t width = power_of_two_from(
      std::min({along_depth ? std::max(sharers, kRun) : sharers, divide_up(depth, kRun),
                along_depth ? kGroup : kGroup / power_of_two_from(std::min(count, kRun))}));
  const int64_t parts = p.y.dense() && depth > width * kLongestShare
                            ? std::min(divide_up(sharers, width), divide_up(depth, width * kRun))
                            : 1;
  sum_in_parts(call, parts, p.y, epilogue, [&](const Array& y, const DeviceEpilogue& last) {
    launch(gpu, kernel_named("multiply_dots"), groups_for(count * width) * parts,
           joined(last.arguments(y),
                  {p.a, p.b, join(p.batch, {p.rows.lengths[0], p.columns}),
                   join(p.a_batch, {p.rows.a_strides[0], 0}), join(p.b_batch, {0, p.b_column}),
                   join(p.y_batch, {p.rows.other_strides[0], p.y_column}), count, p.columns, depth,
                   p.depth.a_strides[0], p.depth.other_strides[0], width, along_depth, parts}),
           {{"ACTIVATION", last.activation}});
  });
}

/// Our own tiles need no second launch for an epilogue, and CLBlast takes seconds to compile.
bool suits_library(const Call& call, const Contraction& p) {
  constexpr double kLeastForCublas = 1 << 26;
  constexpr double kLeastForClblast = 1 << 30;
  const Gpu& gpu = gpu_of(call);
  if (gpu.properties().api != "cuda") return multiply_adds(p) >= kLeastForClblast;
  if (p.a.dtype == DType::kFloat32 && !may_round(call) && splits_floats(gpu)) return false;
  return multiply_adds(p) >= kLeastForCublas;
}

std::optional<LibraryProduct::Matrix> library_matrix(int64_t rows, int64_t row_step,
                                                     int64_t columns, int64_t column_step,
                                                     const Dims& batch) {
  const int64_t batch_stride = batch.empty() ? 0 : batch[0];
  if (batch.size() > 1 || batch_stride < 0) return std::nullopt;
  if (column_step == 1 && row_step >= columns) return {{false, row_step, batch_stride}};
  if (row_step == 1 && column_step >= rows) return {{true, column_step, batch_stride}};
  return std::nullopt;
}

/// Has the library compute the product with all of a linear epilogue, unless it cannot.
bool start_library(Call& call, const Contraction& p, const DeviceEpilogue& epilogue) {
  using Addend = LibraryProduct::Addend;
  constexpr Word kBestAlignment = 16;
  const int64_t rows = p.rows.lengths[0];
  const int64_t depth = p.depth.lengths[0];
  const auto a = library_matrix(rows, p.rows.a_strides[0], depth, p.depth.a_strides[0], p.a_batch);
  const auto b = library_matrix(depth, p.depth.other_strides[0], p.columns, p.b_column, p.b_batch);
  const auto y = library_matrix(rows, p.rows.other_strides[0], p.columns, p.y_column, p.y_batch);
  if (!a || !b || !y || y->is_transposed) return false;
  const std::array arguments{word_of(p.a.data),
                             word_of(p.b.data),
                             word_of(p.y.data),
                             word_of(epilogue.bias.data),
                             word_of(epilogue.addend.data),
                             std::bit_cast<Word>(epilogue.alpha)};
  Word offsets = kBestAlignment | (a->batch_stride | b->batch_stride) * item_size(p.a.dtype) |
                 y->batch_stride * item_size(p.y.dtype);
  for (const Word address : std::span(arguments).first(5)) offsets |= address;
  const LibraryProduct wanted{.dtype = p.a.dtype,
                              .result_dtype = p.y.dtype,
                              .may_round = may_round(call),
                              .count = product(p.batch),
                              .rows = rows,
                              .columns = p.columns,
                              .depth = depth,
                              .a = *a,
                              .b = *b,
                              .y = *y,
                              .has_bias = epilogue.bias.defined(),
                              .addend = !epilogue.addend.defined()         ? Addend::kNone
                                        : epilogue.addend.data == p.y.data ? Addend::kInPlace
                                                                           : Addend::kSeparate,
                              .alignment = int64_t{1} << std::countr_zero(offsets)};
  const std::shared_ptr<Routine> routine =
      gpu_of(call).routine(wanted.key(), [&](Driver& driver) { return driver.product(wanted); });
  if (routine) gpu_of(call).start(*routine, arguments);
  return routine != nullptr;
}

/// The libraries' own activations may turn NaN into a number, or approximate, so they are not used.
bool multiply_by_library(Call& call, const Contraction& p, const DeviceEpilogue& epilogue) {
  if (!is_float(p.a.dtype)) return false;
  if (!epilogue.is_nonlinear() && start_library(call, p, epilogue)) return true;
  if (epilogue.addend.data == p.y.data || !p.y.dense() || !start_library(call, p, {})) return false;
  finish_sums(gpu_of(call), p.y, p.y, epilogue);
  return true;
}

/// An operand as a stack of matrices of this rank. A vector gains an axis at `missing`.
Array stacked(Array operand, size_t rank, size_t missing) {
  while (operand.rank() < rank) {
    const size_t axis = operand.rank() == 1 ? missing : 0;
    operand.shape.insert(axis, 1);
    operand.strides.insert(axis, 0);
  }
  return operand;
}

void matmul(Call& call) {
  struct MatmulPlan {
    Dims matrices;  ///< The result's shape, with the axes that a vector lacks.
    LayerResult result;
  };
  const size_t rank = std::max({call.input(0).rank(), call.input(1).rank(), size_t{2}});
  const Array a = stacked(call.input(0), rank, 0);
  const Array b = stacked(call.input(1), rank, 1);
  const MatmulPlan& plan = call.cached([&] {
    const Dims matrices = join(ir::broadcast(a.shape.sub(0, rank - 2), b.shape.sub(0, rank - 2)),
                               {a.shape[rank - 2], b.shape.back()});
    Dims shape = matrices;
    if (call.input(1).rank() == 1) shape.pop_back();
    if (call.input(0).rank() == 1) shape.erase(rank - 2);
    return MatmulPlan{matrices, {call, shape, iota(shape.size())}};
  });
  plan.result.make(call, [&](const Array& y, const DeviceEpilogue& epilogue) {
    multiply_into(call, a, b, y.view(plan.matrices, row_major_strides(plan.matrices)), epilogue);
  });
}

}  // namespace

void multiply_into(Call& call, const Array& a, const Array& b, const Array& y,
                   const DeviceEpilogue& epilogue) {
  if (y.size() == 0) return;
  const bool is_column_major = y.strides.back() != 1 && y.strides[y.rank() - 2] == 1;
  const Contraction p = is_column_major && !epilogue.bias.defined()
                            ? contraction_of(swapped(b), swapped(a), swapped(y))
                            : contraction_of(a, b, y);
  const std::optional<bool> asked = asks_for_library();
  if (suits_dots(p) && (asked != true || a.size() == 0)) return multiply_dots(call, p, epilogue);
  if (asked.value_or(suits_library(call, p)) && multiply_by_library(call, p, epilogue)) return;
  multiply_tiles(call, p, epilogue);
}

void multiply(Call& call, const Array& a, const Array& b, const Array& c,
              const ProductOptions& options) {
  multiply_into(call, a, b, c,
                {.alpha = options.alpha, .addend = options.accumulates ? c : Array()});
}

ir::Kernels matmul_kernels() { return {{ops::kMatmul, matmul}, {ops::kMatmulLayer, matmul}}; }

}  // namespace pullback::gpu
