// The loops on bytes, for any instruction that sums the products of a word's parts.
//
// A `Dot` describes one such instruction: its `kSteps` and `kShift` as in `Int8Loops`, the tile of
// `kRows` by `kVectors` sums that fills its registers, and `add`, which never saturates.
#if defined(PULLBACK_CPU_DENSE_INT8_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_DENSE_INT8_LOOPS_INL_H
#undef PULLBACK_CPU_DENSE_INT8_LOOPS_INL_H
#else
#define PULLBACK_CPU_DENSE_INT8_LOOPS_INL_H
#endif

#include "backends/cpu/dense/int8-inl.h"
#include "backends/cpu/dense/int8_loops.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t;
using std::uint8_t;

constexpr int64_t kLanes = kLanesOf<int32_t>;
constexpr int64_t kWordBytes = sizeof(int32_t);

/// For processors with no exact sum of four products of bytes.
struct WidenedDot {
  static constexpr int kSteps = 2;
  static constexpr int kShift = 0;
  static constexpr int kRows = HWY_TARGET == HWY_AVX3 ? 6 : 4;
  static constexpr int kVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;

  static HWY_INLINE void add(Int32Vector& sums, Int32Vector left, Int32Vector right) {
#if HWY_TARGET == HWY_AVX3
    sums += Int32Vector{_mm512_madd_epi16(left.raw, right.raw)};
#elif HWY_TARGET == HWY_AVX2
    sums += Int32Vector{_mm256_madd_epi16(left.raw, right.raw)};
#else
    const auto low = [](Int32Vector word)
                         HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(word)); };
    sums += low(left) * low(right) + hn::ShiftRight<16>(left) * hn::ShiftRight<16>(right);
#endif
  }
};

template <int kVectors, class T>
HWY_INLINE VectorOf<T> load_columns(const T* from, int v, int64_t columns) {
  return load_up_to(from + v * kLanes, v + 1 < kVectors ? kLanes : columns - v * kLanes);
}

/// Takes the zero points' share out of the sums of the pixels from `row`.
template <int kRows, int kVectors>
HWY_INLINE void subtract_zeros(Int32Vector (&sums)[kRows][kVectors], const Int8Panel& panel,
                               int64_t row) {
  const auto subtract = [&](const int32_t* of_columns, const int32_t* of_pixels) HWY_ATTR
      __attribute__((always_inline)) {
    if (of_columns == nullptr) return;
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Int32Vector factors = load_columns<kVectors>(of_columns, v, panel.columns);
      PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
        sums[r][v] -= factors * hn::Set(Full<int32_t>(), of_pixels[row + r]);
      }
    }
  };
  subtract(panel.filter_zeros, panel.pixel_totals);
  subtract(panel.filter_totals, panel.pixel_zeros);
}

/// Narrow rows without gaps between them are stored as one wide row, which takes fewer steps.
template <class Vector, int kRows, int kVectors>
HWY_INLINE void store_levels(const Vector (&values)[kRows][kVectors], const Int8Panel& panel,
                             uint8_t* result) {
  constexpr int kWidest = 4;
  constexpr int kJoined = kWidest / kVectors;
  const LevelWriter writer(panel.levels);
  const int64_t columns = panel.columns;
  const int64_t step = panel.result_step;
  if constexpr (kJoined > 1 && kRows % kJoined == 0) {
    if (columns == kVectors * kLanes && step == columns) {
      PULLBACK_UNROLL for (int r = 0; r < kRows; r += kJoined) {
        Vector joined[kWidest];
        PULLBACK_UNROLL for (int i = 0; i < kWidest; ++i) joined[i] =
            values[r + i / kVectors][i % kVectors];
        writer.store(joined, result + r * step, kWidest * kLanes);
      }
      return;
    }
  }
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r)
      writer.store(values[r], result + r * step, columns);
}

template <bool kRoundsNegatives, int kRows, int kVectors>
HWY_INLINE void store_scaled(const Int32Vector (&sums)[kRows][kVectors], const Int8Panel& panel,
                             uint8_t* result) {
  Int32Vector values[kRows][kVectors];
  PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
    const LaneFactors factors = LaneFactors::each(panel.factors, v * kLanes);
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      values[r][v] = factors.times<kRoundsNegatives>(sums[r][v]);
    }
  }
  store_levels(values, panel, result);
}

template <int kRows, int kVectors>
HWY_INLINE void store_sums(const Int32Vector (&sums)[kRows][kVectors], const Int8Panel& panel,
                           int64_t row) {
  const int64_t columns = panel.columns;
  const int64_t step = panel.result_step;
  uint8_t* const result = panel.result + row * step;
  if (panel.factors.data != nullptr) {
    return panel.levels.low < panel.levels.zero ? store_scaled<true>(sums, panel, result)
                                                : store_scaled<false>(sums, panel, result);
  }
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
  store_levels(values, panel, result);
}

template <int kVectors>
HWY_INLINE Int32Vector initial_sums(const Int8Panel& panel, int v) {
  return panel.initial != nullptr ? load_columns<kVectors>(panel.initial, v, panel.columns)
                                  : hn::Zero(Full<int32_t>());
}

/// Hides where the sums go next. Otherwise GCC keeps a second copy of each in the loop before, as
/// another type of vector, and runs out of registers.
template <int kRows, int kVectors>
HWY_INLINE void pin([[maybe_unused]] Int32Vector (&sums)[kRows][kVectors]) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) asm volatile("" : "+v"(sums[r][v].raw));
  }
#endif
}

/// With each word of the sum, it also fetches the next `ahead_step` bytes from `ahead`.
template <class Dot, bool kDepthwise, int kRows, int kVectors>
HWY_INLINE void multiply_tile(const Int8Panel& panel, int64_t row, const uint8_t* ahead,
                              int64_t ahead_step) {
  const Full<int32_t> d;
  Int32Vector sums[kRows][kVectors];
  PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Int32Vector initial = initial_sums<kVectors>(panel, v);
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = initial;
  }
  const uint8_t* pixels[kRows];
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) pixels[r] = panel.image + panel.pixels[row + r];
  const int32_t* filter = panel.filter;
  const int64_t length = kDepthwise ? kWordBytes : panel.words * kWordBytes;
  const Segment* segment = panel.segments.data();
  const Segment* const last_segment = segment + panel.segments.size();
  // Neither loop is ever empty. Told so, the compiler keeps each sum in one register.
  do {
    int64_t at = segment->a;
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
          Dot::add(sums[r][v], left, right[v]);
        }
      }
      if constexpr (!kDepthwise) __builtin_prefetch(ahead += ahead_step, 0, 2);
      filter += kVectors * kLanes;
    } while ((at += kWordBytes) != end);
  } while (++segment != last_segment);
  pin(sums);
  if constexpr (!kDepthwise) subtract_zeros(sums, panel, row);
  store_sums(sums, panel, row);
}

template <class Dot, bool kDepthwise, int kVectors = Dot::kVectors>
HWY_NOINLINE void multiply_panel(const Int8Panel& panel) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kLanes)
      return multiply_panel<Dot, kDepthwise, kVectors - 1>(panel);
  }
  // A tile of one vector needs more rows, or each sum would wait for its last step.
  constexpr int kRows = kVectors == 1 ? 8 : kDepthwise ? 4 : Dot::kRows;
  constexpr int64_t kRowBytes = kVectors * kLanes * kWordBytes;
  const int64_t rows = std::ssize(panel.pixels);
  // The next panel follows this one, and each tile fetches its share of that.
  const int64_t depth = std::ssize(panel.segments) * panel.words;
  const int64_t step =
      std::min(kLineBytes, divide_up(kRowBytes, std::max<int64_t>(rows / kRows, 1)));
  const uint8_t* ahead = reinterpret_cast<const uint8_t*>(panel.filter) + depth * kRowBytes;
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows, ahead += depth * step)
    multiply_tile<Dot, kDepthwise, kRows, kVectors>(panel, row, ahead, step);
  // With too few rows to share that out, a tile fetches one line of each row of the next panel.
  const int64_t last_step = rows < kRows ? kRowBytes : 0;
  if constexpr (kRows > 4) {
    for (; row + 2 <= rows; row += 2)
      multiply_tile<Dot, kDepthwise, 2, kVectors>(panel, row, ahead, last_step);
  }
  for (; row < rows; ++row)
    multiply_tile<Dot, kDepthwise, 1, kVectors>(panel, row, ahead, last_step);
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

template <class Part>
std::uint32_t pack_row(const uint8_t* from, int64_t count, uint8_t flip, void* to) {
  auto* const parts = static_cast<Part*>(to);
  std::uint32_t total = 0;
#pragma omp simd reduction(+ : total)
  for (int64_t i = 0; i < count; ++i) {
    const uint8_t value = from[i] ^ flip;
    parts[i] = value;
    total += value;
  }
  return total;
}

template <class Dot>
constexpr Int8Loops kInt8Loops{
    .steps = Dot::kSteps,
    .lanes = kLanes,
    .width = Dot::kVectors* kLanes,
    .rows = Dot::kRows,
    .shift = Dot::kShift,
    .dense = multiply_panel<Dot, false>,
    .depthwise = multiply_panel<Dot, true>,
    .interleave = interleave,
    .pack_row = pack_row<std::conditional_t<Dot::kSteps == 4, uint8_t, std::uint16_t>>};

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
