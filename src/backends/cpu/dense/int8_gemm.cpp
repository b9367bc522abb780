// Products of 8-bit matrices with zero points, whose sums are exact.
//
// The left side is shifted to be unsigned and the right side to be signed, and each packs several
// steps of the sum into a 32-bit word. The zero points come in afterwards, through the sums of the
// rows and of the columns.
#include "backends/cpu/dense/int8_gemm.h"

#include <algorithm>

#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/targets.h"
#include "tensor/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/int8_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/int8-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLanes = kLanesOf<std::int32_t>;
constexpr int kVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
constexpr int kRows = HWY_TARGET == HWY_AVX3 ? 6 : 4;

template <int kSteps, int kHeight>
HWY_INLINE void multiply_tile(const Int8Panel& panel, int64_t row) {
  const Full<std::int32_t> d;
  const Full<std::uint32_t> wrapping;
  Int32Vector sums[kHeight][kVectors];
  PULLBACK_UNROLL for (int r = 0; r < kHeight; ++r) {
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  const int64_t words = panel.words;
  const std::int32_t* a = panel.a + row * words;
  const std::int32_t* b = panel.b;
  for (int64_t k = 0; k < words; ++k, b += kVectors * kLanes) {
    __builtin_prefetch(b + words * kVectors * kLanes, 0, 2);
    Int32Vector right[kVectors];
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(d, b + v * kLanes);
    PULLBACK_UNROLL for (int r = 0; r < kHeight; ++r) {
      const Int32Vector left = hn::Set(d, a[r * words + k]);
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
          add_products<kSteps>(sums[r][v], left, right[v]);
    }
  }
  PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
    const int64_t count = panel.columns - v * kLanes;
    if (count <= 0) continue;
    const auto totals = hn::LoadU(wrapping, panel.column_totals + v * kLanes);
    const auto zeros = load_up_to(panel.column_zeros + v * kLanes, count);
    PULLBACK_UNROLL for (int r = 0; r < kHeight; ++r) {
      const auto excess = totals * hn::Set(wrapping, panel.row_zeros[row + r]) +
                          zeros * hn::Set(wrapping, panel.row_totals[row + r]);
      store_up_to(hn::BitCast(wrapping, sums[r][v]) - excess,
                  panel.c + (row + r) * panel.c_step + v * kLanes, count);
    }
  }
}

template <int kSteps>
void multiply_panel(const Int8Panel& panel) {
  int64_t row = 0;
  for (; row + kRows <= panel.rows; row += kRows) multiply_tile<kSteps, kRows>(panel, row);
  for (; row + 2 <= panel.rows; row += 2) multiply_tile<kSteps, 2>(panel, row);
  if (row < panel.rows) multiply_tile<kSteps, 1>(panel, row);
}

template <class Part>
std::uint32_t pack_row(const std::uint8_t* from, int64_t count, std::uint8_t flip, void* to) {
  auto* const parts = static_cast<Part*>(to);
  std::uint32_t total = 0;
#pragma omp simd reduction(+ : total)
  for (int64_t i = 0; i < count; ++i) {
    const std::uint8_t value = from[i] ^ flip;
    parts[i] = value;
    total += value;
  }
  return total;
}

Int8Loops int8_loops() {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni"))
    return {4, kVectors * kLanes, multiply_panel<4>, pack_row<std::uint8_t>};
#endif
  return {2, kVectors * kLanes, multiply_panel<2>, pack_row<std::uint16_t>};
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

using ir::Call;
using std::int32_t;
using std::uint32_t;
using std::uint8_t;

HWY_EXPORT(int8_loops);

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
  const Int8Loops loops = HWY_DYNAMIC_DISPATCH(int8_loops)();
  const Array& matrix = call.input();
  const int64_t columns = matrix.shape[1];
  const int64_t size = (divide_up(matrix.shape[0], loops.steps) + 1) * loops.width;
  const Array storage = Array::zeros(DType::kInt32, {divide_up(columns, loops.width), size},
                                     allocator_for_packing(call));
  const auto pack = loops.steps == 4 ? pack_panel<uint8_t> : pack_panel<std::uint16_t>;
  parallel_for(storage.shape[0], size, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      pack(matrix, i * loops.width, std::min(loops.width, columns - i * loops.width), loops.width,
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
  const Int8Loops loops = HWY_DYNAMIC_DISPATCH(int8_loops)();
  const Array& left = call.contiguous_input(0);
  const Packed& right = *packed_input(call, 1);
  const int64_t depth = right.shape[0];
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
  const int64_t band = even_part(rows, block_bytes() / bytes_of<int32_t>(words + 1), 2 * kTileRows);
  const Workspace<int32_t> workspace(*call.environment.scratch, workers, band * (words + 1));
  parallel(workers, by_rows ? rows : panels, [&](const Share& share) {
    const Share down = by_rows ? share : Share{0, rows};
    const Share across = by_rows ? Share{0, panels} : share;
    int32_t* const packed = workspace[share.worker];
    auto* const totals = reinterpret_cast<uint32_t*>(packed + band * words);
    for (int64_t row = down.begin; row < down.end; row += band) {
      const int64_t count = std::min(band, down.end - row);
      const uint32_t* zeros = row_zeros.as<uint32_t>() + row;
      for (int64_t i = 0; i < count; ++i) {
        totals[i] = loops.pack_row(left.as<uint8_t>() + (row + i) * depth, depth, flip,
                                   packed + i * words) -
                    static_cast<uint32_t>(depth) * zeros[i];
      }
      for (int64_t j = across.begin; j < across.end; ++j) {
        const int64_t column = j * loops.width;
        const int32_t* panel = right.storage.as<int32_t>() + j * right.storage.shape[1];
        loops.multiply({count, columns - column, words, packed, panel, zeros, totals,
                        column_zeros.as<uint32_t>() + column,
                        reinterpret_cast<const uint32_t*>(panel + words * loops.width),
                        output.as<uint32_t>() + row * columns + column, columns});
      }
    }
  });
}

}  // namespace

ir::Kernels int8_gemm_kernels() {
  return {{ops::kMatmulInt8, matmul_int8}, {ops::kPackInt8, pack_int8}};
}

}  // namespace pullback::cpu
#endif
