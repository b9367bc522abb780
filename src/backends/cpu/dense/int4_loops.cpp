#include "backends/cpu/dense/int4_loops.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/int4_loops.cpp"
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
/// How many words ahead a panel is fetched.
constexpr int64_t kAhead = 1024;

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

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

bool round_row(const float* row, int64_t block, int64_t depth, float* to) {
  const hn::FixedTag<float, kStepsInWord> d;
  const hn::RebindToSigned<decltype(d)> words;
  const hn::Rebind<std::int8_t, decltype(d)> bytes;
  static constexpr std::int32_t kEvenFirst[] = {0, 2, 4, 6, 1, 3, 5, 7};
  const auto order = hn::SetTableIndices(words, kEvenFirst);
  const auto load = [&](int64_t k) HWY_ATTR {
    return k + kStepsInWord <= depth ? hn::LoadU(d, row + k)
                                     : math::load_first(d, row + k, depth - k);
  };
  auto trace = hn::Zero(d);  // It becomes NaN at anything that is not finite.
  for (int64_t first = 0; first < depth; first += block, to += rounded_size(block)) {
    const int64_t end = std::min(depth, first + block);
    auto largest = hn::Set(d, 0x1p-120F);
    for (int64_t k = first; k < end; k += kStepsInWord) {
      largest = hn::Max(largest, hn::Abs(load(k)));
      trace = hn::MulAdd(load(k), hn::Zero(d), trace);
    }
    largest = hn::MaxOfLanes(d, largest);
    const auto factor = hn::Set(d, 127) / largest;
    auto total = hn::Zero(words);
    for (int64_t k = first; k < end; k += kStepsInWord) {
      const auto steps = hn::NearestInt(load(k) * factor);
      total += steps;
      hn::StoreU(hn::DemoteTo(bytes, hn::TableLookupLanes(steps, order)), bytes,
                 reinterpret_cast<std::int8_t*>(to + 2) + (k - first));
    }
    to[0] = hn::GetLane(largest) / 127;
    to[1] = std::bit_cast<float>(-8 * hn::GetLane(hn::SumOfLanes(words, total)));
  }
  return hn::AllFalse(d, hn::IsNaN(trace));
}

/// `sums` plus the products of the four bytes of each word. The levels are below 16, so that
/// nothing saturates.
template <bool kVnni>
HWY_INLINE Words add_bytes(Words sums, Words levels, Words steps) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kVnni) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(levels.raw), "v"(steps.raw));
    return sums;
  }
  return sums + Words{_mm512_madd_epi16(_mm512_maddubs_epi16(levels.raw, steps.raw),
                                        _mm512_set1_epi16(1))};
#else
  return sums + Words{_mm256_madd_epi16(_mm256_maddubs_epi16(levels.raw, steps.raw),
                                        _mm256_set1_epi16(1))};
#endif
}

template <bool kZeros, bool kVnni, int kRows>
void multiply_rounded(const Gemm<float>& p, const float* panel, int64_t block) {
  const Full<float> d;
  const Full<std::int32_t> words;
  const Words low_bits = hn::Set(words, 0x0f0f0f0f);
  const Words signs = hn::Set(words, 0x08080808);
  V sums[kRows][kVectors] = {};
  int64_t offsets[kRows];
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) offsets[r] = r * p.c_step;
  for (int64_t first = 0, at = 0; first < p.depth; first += block, at += rounded_size(block)) {
    const auto word_of = [&](int r, int64_t i) HWY_ATTR {
      return hn::BitCast(words, hn::Set(d, p.a.data[r * p.a.row_step + at + i]));
    };
    const float* const scales = panel;
    PULLBACK_UNROLL for (int i = 0; i < (kZeros ? 2 : 1) * kVectors; ++i, panel += kLanes) {
      __builtin_prefetch(panel + kAhead);
    }
    Words parts[kRows][kVectors];
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) parts[r][v] = word_of(r, 1);
    }
    const int64_t end = 2 + 2 * divide_up(std::min(block, p.depth - first), kStepsInWord);
    for (int64_t i = 2; i < end; i += 2, panel += kWidth) {
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
        __builtin_prefetch(panel + v * kLanes + kAhead);
        const Words given = hn::BitCast(words, hn::LoadU(d, panel + v * kLanes));
        const Words even = hn::Xor(hn::And(given, low_bits), signs);
        const Words odd = hn::Xor(hn::And(hn::ShiftRight<4>(given), low_bits), signs);
        PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
          parts[r][v] = add_bytes<kVnni>(parts[r][v], even, word_of(r, i));
          parts[r][v] = add_bytes<kVnni>(parts[r][v], odd, word_of(r, i + 1));
        }
      }
    }
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      const V step = hn::BitCast(d, word_of(r, 0));
      const V negated_sum = hn::ConvertTo(d, hn::ShiftRight<3>(word_of(r, 1)));
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
        V part = hn::ConvertTo(d, parts[r][v]);
        if constexpr (kZeros)
          part = hn::MulAdd(negated_sum, hn::LoadU(d, scales + kWidth + v * kLanes), part);
        sums[r][v] = hn::MulAdd(part, step * hn::LoadU(d, scales + v * kLanes), sums[r][v]);
      }
    }
  }
  store_tile(sums, p.epilogue, p.c, offsets, 0, kLanes);
  p.epilogue.activate(p.c, {p.c_step}, 0, kRows, kWidth);
}

template <bool kZeros, bool kVnni>
constexpr Int4Loops::Tiles kRoundedTiles{
    multiply_rounded<kZeros, kVnni, 1>, multiply_rounded<kZeros, kVnni, 2>,
    multiply_rounded<kZeros, kVnni, 3>, multiply_rounded<kZeros, kVnni, 4>};

#endif

template <bool kZeros>
Int4Loops loops_with() {
  Int4Loops loops{{multiply_tile<kZeros, 1>, multiply_tile<kZeros, 2>, multiply_tile<kZeros, 3>,
                   multiply_tile<kZeros, 4>},
                  widen<kZeros>};
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  loops.round = round_row;
  loops.multiply_rounded = __builtin_cpu_supports("avx512vnni")
                               ? kRoundedTiles<kZeros, HWY_TARGET == HWY_AVX3>
                               : kRoundedTiles<kZeros, false>;
#endif
  return loops;
}

Int4Loops best_loops(bool has_zeros) {
  return has_zeros ? loops_with<true>() : loops_with<false>();
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(best_loops);

Int4Loops int4_loops(bool has_zeros) { return HWY_DYNAMIC_DISPATCH(best_loops)(has_zeros); }

}  // namespace pullback::cpu
#endif
