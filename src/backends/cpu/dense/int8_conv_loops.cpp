#include "backends/cpu/dense/int8_conv_loops.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/int8_conv_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/int8-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t;
using std::uint8_t;

constexpr int64_t kLanes = kLanesOf<int32_t>;
constexpr int64_t kWordBytes = sizeof(int32_t);
constexpr int kMostVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;

template <int kVectors, class T>
HWY_INLINE VectorOf<T> load_columns(const T* from, int v, int64_t columns) {
  return load_up_to(from + v * kLanes, v + 1 < kVectors ? kLanes : columns - v * kLanes);
}

template <int kRows, int kVectors>
HWY_INLINE void store_sums(const Int32Vector (&sums)[kRows][kVectors], const Int8ConvPanel& panel,
                           int64_t row) {
  const int64_t columns = panel.columns;
  const int64_t step = panel.result_step;
  uint8_t* const result = panel.result + row * step;
  if (panel.multiplier == nullptr) {
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
        store_up_to(sums[r][v], reinterpret_cast<int32_t*>(result + r * step) + v * kLanes,
                    v + 1 < kVectors ? kLanes : columns - v * kLanes);
      }
    }
    return;
  }
  VectorOf<float> values[kRows][kVectors];
  PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
    const auto multiplier = load_columns<kVectors>(panel.multiplier, v, columns);
    const auto offset = load_columns<kVectors>(panel.offset, v, columns);
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      values[r][v] = hn::MulAdd(hn::ConvertTo(Full<float>(), sums[r][v]), multiplier, offset);
    }
  }
  const LevelWriter writer(panel.levels);
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r)
      writer.store(values[r], result + r * step, columns);
}

/// With each word of the sum, it also fetches the next `ahead_step` bytes from `ahead`.
template <int kSteps, bool kDepthwise, int kRows, int kVectors>
HWY_INLINE void multiply_tile(const Int8ConvPanel& panel, int64_t row, const uint8_t* ahead,
                              int64_t ahead_step) {
  const Full<int32_t> d;
  Int32Vector sums[kRows][kVectors];
  PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Int32Vector initial = load_columns<kVectors>(panel.initial, v, panel.columns);
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = initial;
  }
  const uint8_t* pixels[kRows];
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) pixels[r] = panel.image + panel.pixels[row + r];
  const int32_t* filter = panel.filter;
  const int64_t length = kDepthwise ? kWordBytes : panel.words * kWordBytes;
  const int64_t* segment = panel.segments.data();
  const int64_t* const last_segment = segment + panel.segments.size();
  // Neither loop is ever empty. Told so, the compiler keeps each sum in one register.
  do {
    int64_t at = *segment;
    const int64_t end = at + length;
    do {
      Int32Vector right[kVectors];
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) right[v] =
          hn::LoadU(d, filter + v * kLanes);
      PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
        int32_t word = 0;
        if constexpr (!kDepthwise) std::memcpy(&word, pixels[r] + at, sizeof(word));
        PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Int32Vector left =
              kDepthwise
                  ? hn::LoadU(d, reinterpret_cast<const int32_t*>(pixels[r] + at) + v * kLanes)
                  : hn::Set(d, word);
          sums[r][v] = add_products<kSteps>(sums[r][v], left, right[v]);
        }
      }
      if constexpr (!kDepthwise) __builtin_prefetch(ahead += ahead_step, 0, 2);
      filter += kVectors * kLanes;
    } while ((at += kWordBytes) != end);
  } while (++segment != last_segment);
  if (kSteps == 4 && !kDepthwise && panel.filter_zeros != nullptr) {
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Int32Vector zeros = load_columns<kVectors>(panel.filter_zeros, v, panel.columns);
      PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
        sums[r][v] -= zeros * hn::Set(d, panel.pixel_totals[row + r]);
      }
    }
  }
  store_sums(sums, panel, row);
}

template <int kSteps, bool kDepthwise, int kVectors = kMostVectors>
HWY_NOINLINE void multiply_panel(const Int8ConvPanel& panel) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kLanes)
      return multiply_panel<kSteps, kDepthwise, kVectors - 1>(panel);
  }
  constexpr int kRows = HWY_TARGET == HWY_AVX3 && !kDepthwise ? 6 : 4;
  constexpr int64_t kCacheLine = 64;
  constexpr int64_t kRowBytes = kVectors * kLanes * kWordBytes;
  const int64_t rows = std::ssize(panel.pixels);
  // The next panel follows this one, and each tile fetches its share of that.
  const int64_t depth = std::ssize(panel.segments) * panel.words;
  const int64_t step =
      std::min(kCacheLine, divide_up(kRowBytes, std::max<int64_t>(rows / kRows, 1)));
  const uint8_t* ahead = reinterpret_cast<const uint8_t*>(panel.filter) + depth * kRowBytes;
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows, ahead += depth * step)
    multiply_tile<kSteps, kDepthwise, kRows, kVectors>(panel, row, ahead, step);
  if constexpr (kRows > 4) {
    for (; row + 2 <= rows; row += 2)
      multiply_tile<kSteps, kDepthwise, 2, kVectors>(panel, row, ahead, 0);
  }
  for (; row < rows; ++row) multiply_tile<kSteps, kDepthwise, 1, kVectors>(panel, row, ahead, 0);
}

void interleave(const std::array<const uint8_t*, 4>& rows, int64_t count, uint8_t* words) {
  const Full<uint8_t> d;
  constexpr int64_t kBytes = kLanesOf<uint8_t>;
  const auto [first, second, third, fourth] = rows;
  if (count < kBytes) {
    for (int64_t i = 0; i < count * kWordBytes; ++i)
      words[i] = rows[i % kWordBytes][i / kWordBytes];
    return;
  }
  for (int64_t next = 0; next < count; next += kBytes) {
    const int64_t i = std::min(next, count - kBytes);
    hn::StoreInterleaved4(hn::LoadU(d, first + i), hn::LoadU(d, second + i),
                          hn::LoadU(d, third + i), hn::LoadU(d, fourth + i), d,
                          words + i * kWordBytes);
  }
}

template <int kSteps>
Int8ConvLoops loops_with() {
  return {kSteps,
          kLanes,
          kMostVectors * kLanes,
          multiply_panel<kSteps, false>,
          multiply_panel<kSteps, true>,
          interleave};
}

Int8ConvLoops choose_loops([[maybe_unused]] int64_t most_steps) {
#if HWY_TARGET == HWY_AVX3
  if (most_steps >= 4 && __builtin_cpu_supports("avx512vnni")) return loops_with<4>();
#endif
  return loops_with<2>();
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(choose_loops);

Int8ConvLoops int8_conv_loops(int64_t most_steps) {
  return HWY_DYNAMIC_DISPATCH(choose_loops)(most_steps);
}

}  // namespace pullback::cpu
#endif
