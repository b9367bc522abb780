// The packed matrix is a series of panels, each as wide as a float one, and a panel is a series of
// blocks. A block is a row of scales, perhaps a row of zero points, and rows of 32-bit words that
// each hold 8 steps of the sum. Levels and zero points are stored less 8. The dtype of the storage
// is int4 if every zero point is 8 and so left out, and otherwise uint4.
#include "backends/cpu/dense/int4_gemm.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/dense/layer.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/targets.h"
#include "tensor/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/int4_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

using V = VectorOf<float>;
using Words = VectorOf<std::int32_t>;
constexpr int64_t kLanes = kLanesOf<float>;
constexpr int kVectors = kTileVectors<float>;
constexpr int64_t kWidth = kVectors * kLanes;

/// The signed level at step `step` of each word.
HWY_INLINE V level(Words words, int step) {
#if HWY_TARGET == HWY_AVX3
  const __m512 levels = _mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1);
  return V{_mm512_maskz_permutexvar_ps(0xffff, hn::ShiftRightSame(words, 4 * step).raw, levels)};
#else
  return hn::ConvertTo(Full<float>(), hn::ShiftRight<28>(hn::ShiftLeftSame(words, 28 - 4 * step)));
#endif
}

/// Calls `use(k, v, centered)` with each vector of levels in the block at `data`, less its zero
/// points. Its rows go from `k` to `end`, rounded up to a whole word. Returns the data's end.
template <bool kZeros, class Use>
HWY_INLINE const float* for_each_level(const float* data, int64_t k, int64_t end, const Use& use) {
  constexpr int64_t kHeader = (kZeros ? 2 : 1) * kWidth;
  constexpr int64_t kAhead = 1024;
  const Full<float> d;
  const float* const zeros = data + kWidth;
  PULLBACK_UNROLL for (int64_t i = 0; i < kHeader; i += kLanes)
      __builtin_prefetch(data + i + kAhead);
  for (data += kHeader; k < end; k += kStepsInWord, data += kWidth) {
    Words words[kVectors];
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      __builtin_prefetch(data + v * kLanes + kAhead);
      words[v] = hn::BitCast(Full<std::int32_t>(), hn::LoadU(d, data + v * kLanes));
    }
    PULLBACK_UNROLL for (int step = 0; step < kStepsInWord; ++step) {
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
        const V given = level(words[v], step);
        use(k + step, v, kZeros ? given - hn::LoadU(d, zeros + v * kLanes) : given);
      }
    }
  }
  return data;
}

template <bool kZeros, int kRows>
void multiply_tile(const Gemm<float>& p, const float* panel, int64_t block) {
  const Full<float> d;
  V sums[kRows][kVectors];
  const float* a[kRows];
  int64_t offsets[kRows];
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = p.a.at(r, 0).data;
    offsets[r] = r * p.c_step;
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  for (int64_t first = 0; first < p.depth; first += block) {
    // A block's sums are scaled once, which is cheaper than scaling each level.
    const float* const scales = panel;
    V parts[kRows][kVectors] = {};
    const auto add = [&](int64_t k, int v, V centered) HWY_ATTR __attribute__((always_inline)) {
      PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
        parts[r][v] = hn::MulAdd(hn::Set(d, a[r][k]), centered, parts[r][v]);
      }
    };
    panel = for_each_level<kZeros>(panel, first, std::min(p.depth, first + block), add);
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::MulAdd(parts[r][v], hn::LoadU(d, scales + v * kLanes), sums[r][v]);
      }
    }
  }
  store_tile(sums, p.epilogue, p.c, offsets, 0, kLanes);
  p.epilogue.activate(p.c, {p.c_step}, 0, kRows, kWidth);
}

template <bool kZeros>
void widen(const float* panel, int64_t block, int64_t depth, int64_t width, float* to) {
  const Full<float> d;
  for (int64_t first = 0; first < depth; first += block) {
    const float* const scales = panel;
    const auto store = [&](int64_t k, int v, V centered) HWY_ATTR __attribute__((always_inline)) {
      const int64_t column = v * kLanes;
      if (column < width)
        hn::StoreU(centered * hn::LoadU(d, scales + column), d, to + k * width + column);
    };
    panel = for_each_level<kZeros>(panel, first, std::min(depth, first + block), store);
  }
}

template <bool kZeros>
constexpr Int4Loops kLoops{{multiply_tile<kZeros, 1>, multiply_tile<kZeros, 2>,
                            multiply_tile<kZeros, 3>, multiply_tile<kZeros, 4>},
                           widen<kZeros>};

const Int4Loops* int4_loops(bool zeros) { return zeros ? &kLoops<true> : &kLoops<false>; }

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

HWY_EXPORT(int4_loops);

constexpr float kMiddle = 8;

/// Takes bytes as [columns, blocks, block / 2], and scales and zero points in f32, which broadcast
/// to [columns, blocks, 1].
void pack_int4(ir::Call& call) {
  const Array& bytes = call.contiguous_input(0);
  const int64_t columns = bytes.shape[0];
  const int64_t blocks = bytes.shape[1];
  const int64_t words = bytes.shape[2] / bytes_of<float>(1);
  const Array scales = contiguous(call.input(1).broadcast({columns, blocks, 1}));
  const Array zeros = contiguous(call.input(2).broadcast({columns, blocks, 1}));
  const bool has_zeros = std::ranges::any_of(std::span(zeros.as<float>(), zeros.size()),
                                             [](float zero) { return zero != kMiddle; });
  const int64_t header = has_zeros ? 2 : 1;
  const int64_t width = tiles<float>().width;
  const int64_t block_size = (header + words) * width;
  const Array storage =
      Array::zeros(has_zeros ? DType::kUInt4 : DType::kInt4,
                   {divide_up(columns, width), blocks, bytes_of<float>(block_size)},
                   allocator_for_packing(call));
  parallel_for(storage.shape[0], blocks * block_size, [&](const Share& share) {
    for (int64_t n = share.begin * width; n < std::min(columns, share.end * width); ++n) {
      float* to = storage.as<float>() + n / width * blocks * block_size + n % width;
      for (int64_t i = n * blocks; i < (n + 1) * blocks; ++i, to += block_size) {
        to[0] = scales.as<float>()[i];
        if (has_zeros) to[width] = zeros.as<float>()[i] - kMiddle;
        for (int64_t j = 0; j < words; ++j) {
          std::uint32_t word = 0;
          std::memcpy(&word, bytes.data + bytes_of<float>(i * words + j), sizeof(word));
          word ^= 0x88888888U;
          std::memcpy(to + (header + j) * width, &word, sizeof(word));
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

}  // namespace

void multiply_int4(const Gemm<float>& product, const Array& storage, Allocator& scratch) {
  const bool has_zeros = storage.dtype == DType::kUInt4;
  const Int4Loops& loops = *HWY_DYNAMIC_DISPATCH(int4_loops)(has_zeros);
  const int64_t width = tiles<float>().width;
  const int64_t depth = product.depth;
  const int64_t panels = storage.shape[0];
  const int64_t block =
      (storage.shape[2] / bytes_of<float>(width) - (has_zeros ? 2 : 1)) * kStepsInWord;
  const auto panel = [&](int64_t i) {
    return reinterpret_cast<const float*>(storage.data + i * storage.strides[0]);
  };
  // Few rows take their weights from the registers. For more, and for a last panel that is not
  // whole, some panels at a time are widened, and stay in the cache for the float microkernel.
  const int64_t tile_rows = std::ssize(loops.multiply);
  const bool is_thin =
      product.rows <= 2 * tile_rows && product.a.column_step == 1 && depth % kStepsInWord == 0;
  const int64_t thin_panels = is_thin ? product.columns / width : 0;
  const int64_t group =
      is_thin ? 1 : std::max<int64_t>(1, block_bytes() / bytes_of<float>(depth * width));
  const int workers = workers_for_sums(
      static_cast<double>((product.rows + 2) * product.columns) * static_cast<double>(depth),
      panels);
  const Workspace<float> widened(scratch, workers,
                                 thin_panels < panels ? (group * depth + kStepsInWord) * width : 0);
  parallel(workers, panels, [&](const Share& share) {
    int64_t i = share.begin;
    for (; i < std::min(share.end, thin_panels); ++i) {
      for (int64_t row = 0; row < product.rows; row += tile_rows) {
        const Gemm<float> tile = part_of(product, row, tile_rows, i * width, width);
        loops.multiply[tile.rows - 1](tile, panel(i), block);
      }
    }
    for (; i < share.end; i += group) {
      const int64_t count = std::min(group, share.end - i);
      Gemm<float> part = part_of(product, 0, product.rows, i * width, count * width);
      for (int64_t j = 0; j < count; ++j) {
        loops.widen(panel(i + j), block, depth, tiles<float>().width_at(j * width, part.columns),
                    widened[share.worker] + j * depth * width);
      }
      part.packed = widened[share.worker];
      multiply_alone<float>(part, nullptr);
    }
  });
}

ir::Kernels int4_gemm_kernels() { return {{ops::kPackInt4, pack_int4}}; }

}  // namespace pullback::cpu
#endif
