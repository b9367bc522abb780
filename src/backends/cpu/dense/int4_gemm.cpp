#include "backends/cpu/dense/int4_gemm.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "backends/cpu/dense/int4_loops.h"
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/kernels.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

/// The start of a packed matrix, which its panels follow.
struct alignas(kAlignment) Int4Header {
  int64_t block;       ///< In rows.
  int64_t block_size;  ///< In words.
  int64_t panel_size;  ///< In words.
  bool has_zeros;      ///< If not, every zero point is 8.
  bool allows_int8;

  [[nodiscard]] const float* panel(int64_t i) const {
    return reinterpret_cast<const float*>(this + 1) + i * panel_size;
  }
};

void pack_int4(ir::Call& call) {
  constexpr float kMiddle = 8;
  const Array& bytes = call.contiguous_input(0);
  const int64_t columns = bytes.shape[0];
  const int64_t blocks = bytes.shape[1];
  const int64_t words = bytes.shape[2] / bytes_of<float>(1);
  const Array scales = contiguous(call.input(1).broadcast({columns, blocks, 1}));
  const Array zeros = contiguous(call.input(2).broadcast({columns, blocks, 1}));
  const bool has_zeros = std::ranges::any_of(std::span(zeros.as<float>(), zeros.size()),
                                             [](float zero) { return zero != kMiddle; });
  const int64_t first_word = has_zeros ? 2 : 1;
  const int64_t width = tiles<float>().width;
  const int64_t panels = divide_up(columns, width);
  const int64_t block_size = (first_word + words) * width;
  const Array storage = Array::zeros(
      DType::kUInt4, {bytes_of<Int4Header>(1) + bytes_of<float>(panels * blocks * block_size)},
      allocator_for_packing(call));
  *storage.as<Int4Header>() = {words * kStepsInWord, block_size, blocks * block_size, has_zeros,
                               call.attributes.flag("allows_int8")};
  auto* const data = reinterpret_cast<float*>(storage.as<Int4Header>() + 1);
  parallel_for(panels, blocks * block_size, [&](const Share& share) {
    for (int64_t n = share.begin * width; n < std::min(columns, share.end * width); ++n) {
      float* to = data + n / width * blocks * block_size + n % width;
      for (int64_t i = n * blocks; i < (n + 1) * blocks; ++i, to += block_size) {
        to[0] = scales.as<float>()[i];
        if (has_zeros) to[width] = zeros.as<float>()[i] - kMiddle;
        for (int64_t j = 0; j < words; ++j) {
          std::uint32_t word = 0;
          std::memcpy(&word, bytes.data + bytes_of<float>(i * words + j), sizeof(word));
          word ^= 0x88888888U;
          std::memcpy(to + (first_word + j) * width, &word, sizeof(word));
        }
      }
    }
  });
  call.outputs[0] = std::make_shared<const Packed>(Packed{DType::kFloat32, call.shape(), storage});
}

/// So many rows and columns of a product, from `row` and `column`.
Gemm<float> part_of(Gemm<float> p, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  const int64_t offset = row * p.c_step + column;
  p.rows = std::min(rows, p.rows - row);
  p.columns = std::min(columns, p.columns - column);
  p.a = p.a.at(row, 0);
  p.c += offset;
  p.epilogue = p.epilogue.at(offset, column);
  return p;
}

/// The rows of A rounded to 8 bits. It is undefined if that is not allowed, or if A is not finite.
Array rounded_rows(const Gemm<float>& p, const Int4Header& matrix, const Int4Loops& loops,
                   Allocator& scratch) {
  if (!matrix.allows_int8 || loops.round == nullptr || p.a.column_step != 1) return {};
  const int64_t size = divide_up(p.depth, matrix.block) * rounded_size(matrix.block);
  Array rows = Array::empty(DType::kFloat32, {p.rows, size}, scratch);
  std::atomic<bool> is_finite = true;
  parallel_for(p.rows, p.depth, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      if (!loops.round(p.a.at(i, 0).data, matrix.block, p.depth, rows.as<float>() + i * size))
        is_finite = false;
    }
  });
  return is_finite ? rows : Array();
}

}  // namespace

void multiply_int4(const Gemm<float>& product, const Array& storage, Allocator& scratch) {
  const Int4Header& matrix = *storage.as<Int4Header>();
  const Int4Loops loops = int4_loops(matrix.has_zeros);
  const int64_t width = tiles<float>().width;
  const int64_t depth = product.depth;
  const int64_t panels = divide_up(product.columns, width);
  // Few rows, or rounded ones, meet the levels in registers. For others, and for a last panel that
  // is not whole, some panels at a time are widened, and stay in the cache for the float
  // microkernel.
  const Array rounded = rounded_rows(product, matrix, loops, scratch);
  Gemm<float> direct = product;
  if (rounded.defined()) direct.a = {rounded.as<float>(), rounded.strides[0]};
  const Int4Loops::Tiles& multiply = rounded.defined() ? loops.multiply_rounded : loops.multiply;
  const bool is_direct =
      rounded.defined() || (product.rows <= 2 * int64_t{kInt4TileRows} &&
                            product.a.column_step == 1 && depth % kStepsInWord == 0);
  const int64_t direct_panels = is_direct ? product.columns / width : 0;
  const int64_t group =
      is_direct ? 1 : std::max<int64_t>(1, block_bytes() / bytes_of<float>(depth * width));
  const int workers = workers_for_sums(
      static_cast<double>((product.rows + 2) * product.columns) * static_cast<double>(depth),
      panels);
  const Workspace<float> widened(
      scratch, workers, direct_panels < panels ? (group * depth + kStepsInWord) * width : 0);
  parallel(workers, panels, [&](const Share& share) {
    int64_t i = share.begin;
    for (; i < std::min(share.end, direct_panels); ++i) {
      for (int64_t row = 0; row < product.rows; row += kInt4TileRows) {
        const Gemm<float> tile = part_of(direct, row, kInt4TileRows, i * width, width);
        multiply[tile.rows - 1](tile, matrix.panel(i), matrix.block);
      }
    }
    for (; i < share.end; i += group) {
      const int64_t count = std::min(group, share.end - i);
      Gemm<float> part = part_of(product, 0, product.rows, i * width, count * width);
      for (int64_t j = 0; j < count; ++j) {
        loops.widen(matrix.panel(i + j), matrix.block, depth,
                    tiles<float>().width_at(j * width, part.columns),
                    widened[share.worker] + j * depth * width);
      }
      part.packed = widened[share.worker];
      multiply_alone<float>(part, nullptr);
    }
  });
}

int64_t int4_block(const Array& storage) { return storage.as<Int4Header>()->block; }

void widen_int4(const Array& storage, int64_t panel, int64_t row, int64_t rows, int64_t width,
                float* to) {
  const Int4Header& matrix = *storage.as<Int4Header>();
  const float* const start = matrix.panel(panel) + row / matrix.block * matrix.block_size;
  int4_loops(matrix.has_zeros).widen(start, matrix.block, rows, width, to);
}

ir::Kernels int4_gemm_kernels() { return {{ops::kPackInt4, pack_int4}}; }

}  // namespace pullback::cpu
