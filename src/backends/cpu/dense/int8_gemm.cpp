// Products of 8-bit matrices with zero points, whose sums are exact.
//
// The left side is shifted to be unsigned and the right side to be signed, and each packs several
// steps of the sum into a 32-bit word. The zero points come in afterwards, through the sums of the
// rows and of the columns.
#include <algorithm>

#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/dense/mixed_kernels.h"
#include "backends/cpu/kernels.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;
using std::int32_t;
using std::uint32_t;
using std::uint8_t;

constexpr uint8_t kShift = 128;

/// Writes `count` columns of a matrix into a zeroed panel, whose last row takes their sums.
template <class Part>
void pack_panel(const Array& matrix, int64_t column, int64_t count, int64_t width, int32_t* panel) {
  constexpr int64_t kSteps = sizeof(int32_t) / sizeof(Part);
  const uint8_t flip = matrix.dtype == DType::kUInt8 ? kShift : 0;
  const int64_t step = matrix.strides[1];
  int32_t* const totals = panel + divide_up(matrix.shape[0], kSteps) * width;
  for (int64_t k = 0; k < matrix.shape[0]; ++k) {
    const uint8_t* from = matrix.as<uint8_t>() + k * matrix.strides[0] + column * step;
    int32_t* words = panel + k / kSteps * width;
    const int64_t place = k % kSteps * 8 * sizeof(Part);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const auto value = static_cast<std::int8_t>(from[i * step] ^ flip);
      words[i] |= static_cast<int32_t>(uint32_t{static_cast<Part>(value)} << place);
      totals[i] += value;
    }
  }
}

void pack_int8(Call& call) {
  const Int8Loops& loops = int8_loops();
  const Array& matrix = call.input();
  const int64_t columns = matrix.shape[1];
  const int64_t size = (divide_up(matrix.shape[0], loops.steps) + 1) * loops.width;
  const Array storage = Array::zeros(DType::kInt32, {divide_up(columns, loops.width), size},
                                     allocator_for_packing(call));
  const auto pack = loops.steps == 4 ? pack_panel<uint8_t> : pack_panel<std::uint16_t>;
  parallel_for(storage.shape[0], size, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const int64_t count = std::min(loops.width, columns - i * loops.width);
      pack(matrix, i * loops.width, count, round_up(count, loops.lanes),
           storage.as<int32_t>() + i * size);
    }
  });
  set_packed_output(call, storage);
}

/// The zero points in operand `i`, one for each element of `shape`, of values moved by `shift`.
Array zero_points(const Call& call, size_t i, const Dims& shape, int32_t shift) {
  Array points = clone(call.input(i).broadcast(shape), {}, *call.environment.scratch);
  for (uint32_t& point : std::span(points.as<uint32_t>(), points.size())) point += shift;
  return points;
}

void matmul_int8(Call& call) {
  const Array& output = call.allocate();
  if (output.size() == 0) return;
  const Int8Loops& loops = int8_loops();
  const Array& left = call.contiguous_input(0);
  const Packed& right = *packed_input(call, 1);
  const int64_t depth = right.shape[0];
  if (depth == 0) return fill_zeros(output);
  const int64_t columns = right.shape[1];
  const int64_t rows = output.size() / columns;
  const int64_t words = divide_up(depth, loops.steps);
  const uint8_t flip = left.dtype == DType::kInt8 ? kShift : 0;
  const Array row_zeros = zero_points(call, 2, join(left.shape.sub(0, left.rank() - 1), {1}), flip);
  const Array column_zeros =
      zero_points(call, 3, {1, columns}, right.dtype == DType::kUInt8 ? -kShift : 0);

  const int64_t panels = right.storage.shape[0];
  const int workers = workers_for_sums(
      static_cast<double>((rows + 8) * columns) * static_cast<double>(words), rows * panels);
  const bool by_rows = rows >= 4 * kTileRows * workers || panels < workers;
  // Rows start at cache lines, where tiles load them fastest.
  const int64_t pitch = round_up(words, kLineBytes / sizeof(int32_t));
  const int64_t band = even_part(rows, block_bytes() / bytes_of<int32_t>(pitch + 1), loops.rows);
  const Workspace<int32_t> workspace(*call.environment.scratch, workers, band * (pitch + 2));
  const Workspace<int64_t> starts(*call.environment.scratch, 1, band);
  for (int64_t i = 0; i < band; ++i) starts[0][i] = bytes_of<int32_t>(i * pitch);
  parallel(workers, by_rows ? rows : panels, [&](const Share& share) {
    constexpr Segment kWhole;
    const Share down = by_rows ? share : Share{0, rows};
    const Share across = by_rows ? Share{0, panels} : share;
    int32_t* const packed = workspace[share.worker];
    int32_t* const totals = packed + band * pitch;
    int32_t* const zeros = totals + band;
    for (int64_t row = down.begin; row < down.end; row += band) {
      const int64_t count = std::min(band, down.end - row);
      for (int64_t i = 0; i < count; ++i) {
        const uint32_t zero = row_zeros.as<uint32_t>()[row + i];
        const uint32_t total =
            loops.pack_row(left.as<uint8_t>() + (row + i) * depth, depth, flip, packed + i * pitch);
        totals[i] = static_cast<int32_t>(total - static_cast<uint32_t>(depth) * zero);
        zeros[i] = static_cast<int32_t>(zero - loops.shift);
      }
      for (int64_t j = across.begin; j < across.end; ++j) {
        const int64_t column = j * loops.width;
        const int64_t width = std::min(loops.width, columns - column);
        const int32_t* panel = right.storage.as<int32_t>() + j * right.storage.shape[1];
        loops.dense({.image = reinterpret_cast<const uint8_t*>(packed),
                     .pixels = {starts[0], static_cast<size_t>(count)},
                     .segments = {&kWhole, 1},
                     .words = words,
                     .filter = panel,
                     .columns = width,
                     .filter_zeros = column_zeros.as<int32_t>() + column,
                     .pixel_totals = totals,
                     .filter_totals = panel + words * round_up(width, loops.lanes),
                     .pixel_zeros = zeros,
                     .result = output.as<uint8_t>() + bytes_of<int32_t>(row * columns + column),
                     .result_step = bytes_of<int32_t>(columns)});
      }
    }
  });
}

}  // namespace

ir::Kernels int8_gemm_kernels() {
  return {{ops::kMatmulInt8, matmul_int8}, {ops::kPackInt8, pack_int8}};
}

}  // namespace pullback::cpu
