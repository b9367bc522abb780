// How loops on bytes end: by rounding floats or scaled integers to levels.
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

/// Multiplies the lanes of a vector by `FixedPoint` factors.
class LaneFactors {
  using Table = ops::FactorTable;

 public:
#if HWY_TARGET == HWY_SCALAR
  static LaneFactors each(const Table& table, int64_t channel) { return {table.from(channel)}; }
  static LaneFactors all(const Table& table, int64_t channel) { return each(table, channel); }

  template <bool kRoundsNegatives = true>
  [[nodiscard]] Int32Vector times(Int32Vector x) const {
    const int64_t product = x.raw * *table_.at(Table::kMultiplier, 0);
    const int64_t sum = product + *table_.at(product < 0 ? Table::kBelow : Table::kAbove, 0);
    return Int32Vector(static_cast<std::int32_t>(sum >> *table_.at(Table::kShift, 0)));
  }

 private:
  LaneFactors(const Table& table) : table_(table) {}

  Table table_;
#else
  /// Each lane has the factor of its own channel, from `channel` on.
  static HWY_INLINE LaneFactors each(const Table& table, int64_t channel) {
    LaneFactors factors;
    PULLBACK_UNROLL for (int i = 0; i < 2 * Table::kMembers; ++i) {
      factors.members_[i % 2][i / 2] =
          hn::LoadU(Full<int64_t>(), table.at(static_cast<Table::Member>(i / 2), channel + i % 2));
    }
    return factors;
  }

  /// All lanes have the factor of one channel.
  static HWY_INLINE LaneFactors all(const Table& table, int64_t channel) {
    LaneFactors factors;
    PULLBACK_UNROLL for (int i = 0; i < Table::kMembers; ++i) {
      factors.members_[0][i] = factors.members_[1][i] =
          hn::Set(Full<int64_t>(), *table.at(static_cast<Table::Member>(i), channel));
    }
    return factors;
  }

  /// Without `kRoundsNegatives`, a result below zero may be off by one, which a relu hides.
  template <bool kRoundsNegatives = true>
  [[nodiscard]] HWY_INLINE Int32Vector times(Int32Vector x) const {
    const Full<std::int32_t> d;
    const auto of_even_lanes = [&](Int32Vector lanes, const VectorOf<int64_t>* members) HWY_ATTR
        __attribute__((always_inline)) {
      const auto product = hn::MulEven(lanes, hn::BitCast(d, members[Table::kMultiplier]));
      const auto half = kRoundsNegatives ? hn::IfNegativeThenElse(product, members[Table::kBelow],
                                                                  members[Table::kAbove])
                                         : members[Table::kAbove];
      return hn::BitCast(d, (product + half) >> members[Table::kShift]);
    };
    return hn::OddEven(hn::DupEven(of_even_lanes(hn::DupOdd(x), members_[1])),
                       of_even_lanes(x, members_[0]));
  }

 private:
  VectorOf<int64_t> members_[2][Table::kMembers];
#endif
};

/// Stores whole numbers as levels in bytes. Floats are rounded first, with ties to even.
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
    Int32Vector whole[kVectors];
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      // What overflows would become the lowest integer, which is right only for negative numbers.
      const auto bounded = hn::Min(values[v], hn::Set(Full<float>(), UINT8_MAX));
      whole[v].raw = _mm512_maskz_cvtps_epi32(kAll, bounded.raw);
    }
    store(whole, to, count);
  }

  template <int kVectors>
  HWY_INLINE void store(const Int32Vector (&values)[kVectors], std::uint8_t* to,
                        int64_t count) const {
    __m512i whole[4];
    PULLBACK_UNROLL for (int v = 0; v < 4; ++v) whole[v] = values[v % kVectors].raw;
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
  static constexpr __mmask16 kAll = 0xFFFF;

  __m512i zero_;
  __m512i low_;
  __m512i high_;
#else
  HWY_INLINE explicit LevelWriter(const ops::Levels& levels)
      : zero_(hn::Set(Full<std::int32_t>(), static_cast<std::int32_t>(levels.zero))),
        low_(hn::Set(Full<std::int32_t>(), static_cast<std::int32_t>(levels.low - levels.zero))),
        high_(hn::Set(Full<std::int32_t>(), static_cast<std::int32_t>(levels.high - levels.zero))) {
  }

  /// Stores the first `count` lanes of up to four vectors.
  template <int kVectors>
  HWY_INLINE void store(const VectorOf<float> (&values)[kVectors], std::uint8_t* to,
                        int64_t count) const {
    const Full<float> d;
    const auto low = hn::ConvertTo(d, low_);
    const auto high = hn::ConvertTo(d, high_);
    const auto excess = hn::Set(Full<std::int32_t>(), kRounderBits) - zero_;
    Int32Vector levels[kVectors];
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto rounded = hn::Min(hn::Max(values[v], low), high) + hn::Set(d, kRounder);
      levels[v] = hn::BitCast(Full<std::int32_t>(), rounded) - excess;
    }
    store_levels(levels, to, count);
  }

  template <int kVectors>
  HWY_INLINE void store(const Int32Vector (&values)[kVectors], std::uint8_t* to,
                        int64_t count) const {
    Int32Vector levels[kVectors];
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      levels[v] = hn::Min(hn::Max(values[v], low_), high_) + zero_;
    }
    store_levels(levels, to, count);
  }

 private:
  /// Added to this, a small number is rounded and lies in the low bits.
  static constexpr float kRounder = 0x1.8p23F;
  static constexpr std::int32_t kRounderBits = 0x4B400000;

  template <int kVectors>
  static HWY_INLINE void store_levels(const Int32Vector (&levels)[kVectors], std::uint8_t* to,
                                      int64_t count) {
    constexpr int64_t kLanes = kLanesOf<float>;
    const hn::Rebind<std::uint8_t, Full<float> > narrow;
    std::uint8_t part[kVectors * kLanes];
    std::uint8_t* const whole = count == kVectors * kLanes ? to : part;
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(hn::DemoteTo(narrow, levels[v]), narrow, whole + v * kLanes);
    }
    if (whole == part) std::memcpy(to, part, std::min(count, kVectors * kLanes));
  }

  Int32Vector zero_;
  Int32Vector low_;
  Int32Vector high_;
#endif
};

}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
