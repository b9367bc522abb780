#include "backends/cpu/dense/winograd_transforms.h"

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/epilogue-inl.h"
#include "backends/cpu/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

using V = VectorOf<float>;
constexpr int64_t kLanes = kLanesOf<float>;

// Polynomials are evaluated at 0, a, -a, b, -b and infinity. These points are exact in binary, and
// round several times less than the customary 1 and 2.
constexpr double kA = 0.625;
constexpr double kB = 1.5;
constexpr double kA2 = kA * kA;
constexpr double kB2 = kB * kB;
// The reciprocal of each point's distances to the others, multiplied together.
constexpr double kScale0 = 1 / (kA2 * kB2);
constexpr double kScaleA = 1 / (2 * kA2 * (kA2 - kB2));
constexpr double kScaleB = 1 / (2 * kB2 * (kB2 - kA2));

HWY_INLINE V times(double factor, V x) { return math::splat<V>(factor) * x; }
HWY_INLINE V plus(V base, double factor, V x) {
  return hn::MulAdd(math::splat<V>(factor), x, base);
}
HWY_INLINE V minus(V base, double factor, V x) {
  return hn::NegMulAdd(math::splat<V>(factor), x, base);
}

/// The values at a point and at its negative, from a polynomial's even and odd parts.
HWY_INLINE void at_pair(V even, double factor, V odd, V* values) {
  values[0] = plus(even, factor, odd);
  values[1] = minus(even, factor, odd);
}

HWY_INLINE void input_line(const V* d, V* t) {
  t[0] = plus(minus(d[4], kA2 + kB2, d[2]), kA2 * kB2, d[0]);
  at_pair(minus(d[4], kB2, d[2]), kA, minus(d[3], kB2, d[1]), t + 1);
  at_pair(minus(d[4], kA2, d[2]), kB, minus(d[3], kA2, d[1]), t + 3);
  t[5] = plus(minus(d[5], kA2 + kB2, d[3]), kA2 * kB2, d[1]);
}

HWY_INLINE void filter_line(const V* g, V* t) {
  t[0] = times(kScale0, g[0]);
  at_pair(plus(times(kScaleA, g[0]), kScaleA * kA2, g[2]), kScaleA * kA, g[1], t + 1);
  at_pair(plus(times(kScaleB, g[0]), kScaleB * kB2, g[2]), kScaleB * kB, g[1], t + 3);
  t[5] = g[2];
}

HWY_INLINE void output_line(const V* t, V* y) {
  const V even_a = t[1] + t[2];
  const V odd_a = t[1] - t[2];
  const V even_b = t[3] + t[4];
  const V odd_b = t[3] - t[4];
  y[0] = t[0] + even_a + even_b;
  y[1] = plus(times(kA, odd_a), kB, odd_b);
  y[2] = plus(times(kA2, even_a), kB2, even_b);
  y[3] = plus(plus(t[5], kA * kA2, odd_a), kB * kB2, odd_b);
}

HWY_INLINE void cotangent_line(const V* y, V* t) {
  t[0] = y[0];
  at_pair(plus(y[0], kA2, y[2]), kA, plus(y[1], kA2, y[3]), t + 1);
  at_pair(plus(y[0], kB2, y[2]), kB, plus(y[1], kB2, y[3]), t + 3);
  t[5] = y[3];
}

HWY_INLINE void gradient_line(const V* t, V* g) {
  const V even_a = t[1] + t[2];
  const V even_b = t[3] + t[4];
  g[0] = plus(plus(times(kScale0, t[0]), kScaleA, even_a), kScaleB, even_b);
  g[1] = plus(times(kScaleA * kA, t[1] - t[2]), kScaleB * kB, t[3] - t[4]);
  g[2] = plus(plus(t[5], kScaleA * kA2, even_a), kScaleB * kB2, even_b);
}

/// Applies `kLine` down the columns of a square and then along its rows. `load` and `store` take
/// row-major indices, in order.
template <int kIn, int kOut, void (*kLine)(const V*, V*), class Load, class Store>
HWY_INLINE void transform_square(const Load& load, const Store& store) {
  V between[kOut][kIn];
  V in[kIn];
  V out[kOut];
  PULLBACK_UNROLL for (int j = 0; j < kIn; ++j) {
    PULLBACK_UNROLL for (int i = 0; i < kIn; ++i) in[i] = load(i * kIn + j);
    kLine(in, out);
    PULLBACK_UNROLL for (int i = 0; i < kOut; ++i) between[i][j] = out[i];
  }
  PULLBACK_UNROLL for (int i = 0; i < kOut; ++i) {
    kLine(between[i], out);
    PULLBACK_UNROLL for (int j = 0; j < kOut; ++j) store(i * kOut + j, out[j]);
  }
}

/// Reads the points of one vector of tiles.
struct FromPlanes {
  Planes planes;
  HWY_INLINE V operator()(int point) const {
    return hn::LoadU(Full<float>(), planes.data + point * planes.step);
  }
};

/// Writes them, in order.
struct ToPlanes {
  mutable Planes planes;
  HWY_INLINE void operator()(int /*point*/, V value) const {
    hn::StoreU(value, Full<float>(), planes.data);
    planes.data += planes.step;
  }
};

struct ToVectors {
  V* vectors;
  HWY_INLINE void operator()(int index, V value) const { vectors[index] = value; }
};

template <int kSide, void (*kLine)(const V*, V*)>
void from_pixels(const float* const* pixels, int64_t count, Planes to) {
  for (int64_t c = 0; c < count; c += kLanes) {
    const auto load = [&](int pixel) HWY_ATTR { return load_up_to(pixels[pixel] + c, count - c); };
    transform_square<kSide, kSourceSide, kLine>(load, ToPlanes{to.at(c)});
  }
}

template <class Stored>
void from_taps(const Stored* taps, int64_t tap_step, int64_t count, Planes to) {
  for (int64_t c = 0; c < count; c += kLanes) {
    const auto load = [&](int tap) HWY_ATTR {
      return load_widened(Full<float>(), taps + tap * tap_step + c);
    };
    transform_square<3, kSourceSide, filter_line>(load, ToPlanes{to.at(c)});
  }
}

void filter(WeightPointer<float> taps, int64_t tap_step, int64_t count, Planes to) {
  if (taps.dtype() == DType::kFloat16) return from_taps(taps.as<Float16>(), tap_step, count, to);
  if (taps.dtype() == DType::kBFloat16) return from_taps(taps.as<BFloat16>(), tap_step, count, to);
  from_taps(taps.as<float>(), tap_step, count, to);
}

/// Whether a square from `output_line` or `gradient_line` came from finite points. Each point has a
/// share in one of its corners.
template <int kSide>
HWY_INLINE bool has_finite_corners(const V* square) {
  constexpr int kLastRow = kSide * (kSide - 1);
  const V sum = square[0] + square[kSide - 1] + (square[kLastRow] + square[kLastRow + kSide - 1]);
  return hn::AllTrue(Full<float>(), hn::Abs(sum) < math::splat<V>(Epilogue<float>::kInfinity));
}

int64_t output(Planes from, int64_t count, const Epilogue<float>& epilogue, float* result,
               const int64_t* offsets) {
  const V low = math::splat<V>(epilogue.low);
  const V high = math::splat<V>(epilogue.high);
  const float* const addend = epilogue.addend;
  const float* const gate = epilogue.gate;
  for (int64_t c = 0; c < count; c += kLanes) {
    V pixels[kResultSide * kResultSide];
    transform_square<kSourceSide, kResultSide, output_line>(FromPlanes{from.at(c)},
                                                            ToVectors{pixels});
    if (HWY_UNLIKELY(!has_finite_corners<kResultSide>(pixels))) return c;
    const V bias =
        epilogue.bias != nullptr ? load_up_to(epilogue.bias + c, count - c) : math::splat<V>(0);
    PULLBACK_UNROLL for (int pixel = 0; pixel < kResultSide * kResultSide; ++pixel) {
      if (offsets[pixel] < 0) continue;
      V value = pixels[pixel] + bias;
      if (addend != nullptr) value += load_up_to(addend + offsets[pixel] + c, count - c);
      if (epilogue.slopes != nullptr)
        value = leaked(value, load_up_to(epilogue.slopes + c, count - c));
      value = gate != nullptr
                  ? gated(value, load_up_to(gate + offsets[pixel] + c, count - c), low, high)
                  : math::at_most(math::at_least(value, low), high);
      store_up_to(value, result + offsets[pixel] + c, count - c);
    }
  }
  return count;
}

bool gradient(Planes from, int64_t count, bool adds, float* taps, int64_t tap_step) {
  for (int64_t c = 0; c < count; c += kLanes) {
    V values[3 * 3];
    transform_square<kSourceSide, 3, gradient_line>(FromPlanes{from.at(c)}, ToVectors{values});
    if (HWY_UNLIKELY(!has_finite_corners<3>(values))) return false;
    PULLBACK_UNROLL for (int tap = 0; tap < 3 * 3; ++tap) {
      float* to = taps + tap * tap_step + c;
      store_up_to(adds ? values[tap] + load_up_to(to, count - c) : values[tap], to, count - c);
    }
  }
  return true;
}

const WinogradTransforms* all_transforms() {
  static constexpr WinogradTransforms kAll{from_pixels<kSourceSide, input_line>, filter, output,
                                           from_pixels<kResultSide, cotangent_line>, gradient};
  return &kAll;
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(all_transforms);

const WinogradTransforms& transforms() { return *HWY_DYNAMIC_DISPATCH(all_transforms)(); }

}  // namespace pullback::cpu
#endif
