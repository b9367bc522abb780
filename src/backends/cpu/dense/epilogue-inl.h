// Loads and stores at the ragged edge of a row, and the epilogue of a tile.
#if defined(PULLBACK_CPU_DENSE_FINISH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_DENSE_FINISH_INL_H
#undef PULLBACK_CPU_DENSE_FINISH_INL_H
#else
#define PULLBACK_CPU_DENSE_FINISH_INL_H
#endif

#include "backends/cpu/dense/microkernel.h"
#include "backends/cpu/math-inl.h"

#ifndef PULLBACK_UNROLL
// Arrays of vectors live in registers only if every loop over them is unrolled.
#define PULLBACK_UNROLL _Pragma("GCC unroll 36")
#endif

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Full = hn::ScalableTag<T>;
template <class T>
using VectorOf = hn::Vec<Full<T>>;
template <class T>
inline constexpr int64_t kLanesOf = hn::MaxLanes(Full<T>());

/// The vectors across a tile: 6 x 4 sums fill 32 registers, and 6 x 2 fill 16.
template <class T>
inline constexpr int kTileVectors = (HWY_TARGET == HWY_AVX3 && sizeof(T) == 4) ? 4 : 2;

/// The first `count` elements, then zeros. A count past the vector's end is a whole vector.
template <class T>
HWY_INLINE VectorOf<T> load_up_to(const T* from, int64_t count) {
  if (HWY_LIKELY(count >= kLanesOf<T>)) return hn::LoadU(Full<T>(), from);
  return math::load_first(Full<T>(), from, count);
}

template <class T>
HWY_INLINE void store_up_to(VectorOf<T> value, T* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanesOf<T>)) return hn::StoreU(value, Full<T>(), to);
  math::store_first(value, Full<T>(), to, count);
}

/// `value`, but zero wherever `gate` has reached a bound.
template <class V>
HWY_INLINE V gated(V value, V gate, V low, V high) {
  return hn::IfThenZeroElse(hn::Or(gate <= low, gate >= high), value);
}

/// `leaky_relu`.
template <class V>
HWY_INLINE V leaked(V value, V slope) {
  return hn::IfThenElse(value > hn::Zero(hn::DFromV<V>()), value, value * slope);
}

/// Applies the epilogue and stores the tile, whose rows start at `offsets`. Its last vector holds
/// `last` columns.
template <class T, int kRows, int kVectors>
HWY_INLINE void store_tile(VectorOf<T> (&sums)[kRows][kVectors], const Epilogue<T>& epilogue, T* c,
                           const int64_t* offsets, int64_t column, int64_t last) {
  constexpr int64_t kLanes = kLanesOf<T>;
  const auto count = [last](int v) { return v + 1 < kVectors ? kLanes : last; };
  if (epilogue.bias != nullptr) {
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto bias = load_up_to(epilogue.bias + column + v * kLanes, count(v));
      PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = hn::Add(sums[r][v], bias);
    }
  }
  if (epilogue.addend != nullptr) {
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      const T* addend = epilogue.addend + offsets[r] + column;
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Add(sums[r][v], load_up_to(addend + v * kLanes, count(v)));
      }
    }
  }
  const auto low = hn::Set(Full<T>(), epilogue.low);
  const auto high = hn::Set(Full<T>(), epilogue.high);
  if (epilogue.gate != nullptr) {
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      const T* gate = epilogue.gate + offsets[r] + column;
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = gated(sums[r][v], load_up_to(gate + v * kLanes, count(v)), low, high);
      }
    }
  } else if (epilogue.slopes != nullptr) {
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto slope = load_up_to(epilogue.slopes + column + v * kLanes, count(v));
      PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = leaked(sums[r][v], slope);
    }
  } else if (epilogue.clips()) {
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = math::at_most(math::at_least(sums[r][v], low), high);
      }
    }
  }
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
    T* row = c + offsets[r] + column;
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      store_up_to(sums[r][v], row + v * kLanes, count(v));
    }
  }
}

/// The rows of the next tile. The last two tiles share what is left, since a tile of few rows is
/// slow.
HWY_INLINE int64_t tile_height(int64_t remaining) {
  if (remaining >= 2 * kTileRows) return kTileRows;
  return remaining > kTileRows ? (remaining + 1) / 2 : remaining;
}

}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
