// How loops on bytes end: by rounding floats to levels.
#if defined(PULLBACK_CPU_DENSE_INT8_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_DENSE_INT8_INL_H
#undef PULLBACK_CPU_DENSE_INT8_INL_H
#else
#define PULLBACK_CPU_DENSE_INT8_INL_H
#endif

#include "backends/cpu/dense/epilogue-inl.h"
#include "backends/cpu/lowering/int8_ops.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {

using Int32Vector = VectorOf<std::int32_t>;

/// Rounds floats to levels, with ties to even, and stores them as bytes.
class LevelWriter {
 public:
#if HWY_TARGET == HWY_AVX3
  HWY_INLINE explicit LevelWriter(const ops::Levels& levels)
      : zero_(_mm512_set1_epi16(static_cast<std::int16_t>(levels.zero))),
        low_(_mm512_set1_epi8(static_cast<char>(levels.low))),
        high_(_mm512_set1_epi8(static_cast<char>(levels.high))) {}

  /// Stores the first `count` lanes of up to four vectors.
  template <int kVectors>
  HWY_INLINE void store(const VectorOf<float> (&values)[kVectors], std::uint8_t* to,
                        int64_t count) const {
    constexpr __mmask16 kAll = 0xFFFF;
    __m512i whole[4];
    PULLBACK_UNROLL for (int v = 0; v < 4; ++v) {
      // What overflows would become the lowest integer, which is right only for negative numbers.
      const auto bounded = hn::Min(values[v % kVectors], hn::Set(Full<float>(), UINT8_MAX));
      whole[v] = _mm512_maskz_cvtps_epi32(kAll, bounded.raw);
    }
    const __m512i first = _mm512_adds_epi16(_mm512_packs_epi32(whole[0], whole[1]), zero_);
    const __m512i second = _mm512_adds_epi16(_mm512_packs_epi32(whole[2], whole[3]), zero_);
    const __m512i bytes = _mm512_packus_epi16(first, kVectors > 2 ? second : first);
    const __m512i clipped = _mm512_min_epu8(_mm512_max_epu8(bytes, low_), high_);
    // Packing works on each quarter of a vector apart.
    const __m512i order = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
    _mm512_mask_storeu_epi8(to, _bzhi_u64(~std::uint64_t{0}, count),
                            _mm512_maskz_permutexvar_epi32(kAll, order, clipped));
  }

 private:
  __m512i zero_;
  __m512i low_;
  __m512i high_;
#else
  HWY_INLINE explicit LevelWriter(const ops::Levels& levels)
      : low_(hn::Set(Full<float>(), static_cast<float>(levels.low - levels.zero))),
        high_(hn::Set(Full<float>(), static_cast<float>(levels.high - levels.zero))),
        excess_(
            hn::Set(Full<std::int32_t>(), static_cast<std::int32_t>(kRounderBits - levels.zero))) {}

  /// Stores the first `count` lanes of up to four vectors.
  template <int kVectors>
  HWY_INLINE void store(const VectorOf<float> (&values)[kVectors], std::uint8_t* to,
                        int64_t count) const {
    constexpr int64_t kLanes = kLanesOf<float>;
    const hn::Rebind<std::uint8_t, Full<float> > narrow;
    std::uint8_t part[kVectors * kLanes];
    std::uint8_t* const whole = count == kVectors * kLanes ? to : part;
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto rounded =
          hn::Min(hn::Max(values[v], low_), high_) + hn::Set(Full<float>(), kRounder);
      hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(Full<std::int32_t>(), rounded) - excess_), narrow,
                 whole + v * kLanes);
    }
    if (whole == part) std::memcpy(to, part, count);
  }

 private:
  /// Added to this, a small number is rounded and lies in the low bits.
  static constexpr float kRounder = 0x1.8p23F;
  static constexpr std::int32_t kRounderBits = 0x4B400000;

  VectorOf<float> low_;
  VectorOf<float> high_;
  Int32Vector excess_;
#endif
};

}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
