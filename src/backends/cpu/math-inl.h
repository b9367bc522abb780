// Functions of f32 and f64 vectors. Unlike Highway's own, they hold on NaN, infinities, zeros and
// subnormals, and are within a few units in the last place everywhere.
//
// Include this after <hwy/foreach_target.h>: the guard lets it in once for each target.
#if defined(PULLBACK_CPU_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_MATH_INL_H
#undef PULLBACK_CPU_MATH_INL_H
#else
#define PULLBACK_CPU_MATH_INL_H
#endif

#include "backends/cpu/targets.h"

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE::math {

namespace hn = hwy::HWY_NAMESPACE;

template <class V>
using Lane = hn::TFromD<hn::DFromV<V>>;

template <class V>
inline constexpr bool kSingle = sizeof(Lane<V>) == sizeof(float);

template <class V>
HWY_INLINE V splat(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<Lane<V>>(value));
}

/// The first `count` lanes, and zeros. Nothing beyond them is read.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, std::int64_t count) {
#if HWY_TARGET == HWY_AVX2 || !HWY_MEM_OPS_MIGHT_FAULT
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#else
  HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
  std::memcpy(lanes, from, count * sizeof(*from));
  return hn::Load(d, lanes);
#endif
}

/// Stores the first `count` lanes.
template <class D>
HWY_INLINE void store_first(hn::Vec<D> x, D d, hn::TFromD<D>* to, std::int64_t count) {
#if HWY_TARGET == HWY_AVX2 || !HWY_MEM_OPS_MIGHT_FAULT
  hn::BlendedStore(x, hn::FirstN(d, count), d, to);
#else
  HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())];
  hn::Store(x, d, lanes);
  std::memcpy(to, lanes, count * sizeof(*to));
#endif
}

/// The larger operand: NaN if `x` is, and `x` if only `bound` is.
template <class V>
HWY_INLINE V at_least(V x, V bound) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Max(bound, x);  // The instruction gives its second operand if either is NaN.
#else
  return hn::IfThenElse(x < bound, bound, x);
#endif
}

/// The smaller operand: NaN if `x` is, and `x` if only `bound` is.
template <class V>
HWY_INLINE V at_most(V x, V bound) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Min(bound, x);
#else
  return hn::IfThenElse(x > bound, bound, x);
#endif
}

/// The larger operand, or NaN if either is.
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b));
}

/// The smaller operand, or NaN if either is.
template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b));
}

namespace detail {

/// c[0] + c[1] x + c[2] x^2 + ...
template <class V, size_t N>
HWY_INLINE V polynomial(V x, const std::array<double, N>& c) {
  V sum = splat<V>(c[N - 1]);
#pragma GCC unroll 16
  for (size_t i = 1; i < N; ++i) sum = hn::MulAdd(sum, x, splat<V>(c[N - 1 - i]));
  return sum;
}

template <class V>
inline constexpr int kMantissaBits = kSingle<V> ? 23 : 52;
template <class V>
inline constexpr int kBias = kSingle<V> ? 127 : 1023;
/// Adding this rounds a small number to an integer, which lands in the lowest bits.
template <class V>
inline constexpr double kRounder = kSingle<V> ? 0x1.8p23 : 0x1.8p52;
/// log(2) in two parts, of which the first is short enough to multiply by an exponent exactly.
template <class V>
inline constexpr double kLn2High = kSingle<V> ? 0x1.62e4p-1 : 0x1.62e42feep-1;
template <class V>
inline constexpr double kLn2Low = kSingle<V> ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;

template <class V>
HWY_INLINE auto bits_of(V x) {
  return hn::BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), x);
}

/// 2 to the power of the integer nearest to `n`, which must be the exponent of a normal number.
template <class V>
HWY_INLINE V power_of_two(V n) {
  const auto biased = bits_of(n + splat<V>(kRounder<V> + kBias<V>));
  return hn::BitCast(hn::DFromV<V>(), hn::ShiftLeft<kMantissaBits<V>>(biased));
}

/// x * 2^n for an integer `n`, with overflow and gradual underflow.
template <class V>
HWY_INLINE V scale(V x, V n) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (sizeof(V) == sizeof(__m512) && kSingle<V>) {
    return V{_mm512_maskz_scalef_ps(0xffff, x.raw, n.raw)};
  }
#endif
  const V rounder = splat<V>(kRounder<V>);
  const V half = hn::MulAdd(n, splat<V>(0.5), rounder) - rounder;
  return x * power_of_two(half) * power_of_two(n - half);
}

/// Splits exp(x) into (1 + fraction) * 2^n. Returns the fraction.
template <class V>
HWY_INLINE V exp_parts(V x, V& n) {
  const V rounder = splat<V>(kRounder<V>);
  n = hn::MulAdd(x, splat<V>(std::numbers::log2e), rounder) - rounder;
  const V r = hn::NegMulAdd(n, splat<V>(kLn2Low<V>), hn::NegMulAdd(n, splat<V>(kLn2High<V>), x));
  // (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2: a minimax fit, and Taylor's series.
  if constexpr (kSingle<V>) {
    constexpr std::array kFit{0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646};
    return hn::MulAdd(r * r, polynomial(r, kFit), r);
  } else {
    constexpr std::array kSeries{1. / 2,       1. / 6,        1. / 24,        1. / 120,
                                 1. / 720,     1. / 5040,     1. / 40320,     1. / 362880,
                                 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    return hn::MulAdd(r * r, polynomial(r, kSeries), r);
  }
}

}  // namespace detail

/// `exp` for an operand that cannot overflow it, which is a little faster.
template <class V>
HWY_INLINE V exp_bounded(V x) {
  const V lowest = splat<V>(kSingle<V> ? -104 : -746);
  V n;
  const V fraction = detail::exp_parts(at_least(x, lowest), n);
  // Scaling a zero spares masked attention scores the slow path of an underflow.
  return detail::scale(hn::IfThenZeroElse(x < lowest, fraction + splat<V>(1)), n);
}

template <class V>
HWY_INLINE V exp(V x) {
  return exp_bounded(at_most(x, splat<V>(kSingle<V> ? 89 : 710)));
}

template <class V>
HWY_INLINE V expm1(V x) {
  V n;
  const V fraction =
      detail::exp_parts(at_most(at_least(x, splat<V>(-40)), splat<V>(kSingle<V> ? 89 : 710)), n);
  // Half of 2^n is finite even when the result is about to overflow.
  const V half = detail::power_of_two(n - splat<V>(1));
  const V result = hn::MulAdd(half, fraction, half - splat<V>(0.5));
  return hn::IfThenElse(hn::Abs(x) < splat<V>(0x1p-60), x, result + result);
}

template <class V>
HWY_INLINE V log(V x) {
  using namespace detail;
  using Limits = std::numeric_limits<Lane<V>>;
  const hn::DFromV<V> d;
  const auto subnormal = x < splat<V>(Limits::min());
  const V normal = hn::IfThenElse(subnormal, x * splat<V>(0x1p54), x);
  // x = (1 + f) * 2^n, with 1 + f between sqrt(1/2) and sqrt(2).
  const auto one = bits_of(splat<V>(1));
  const auto biased = hn::ShiftRight<kMantissaBits<V>>(
      bits_of(normal) + (one - bits_of(splat<V>(std::numbers::sqrt2 / 2))));
  const V f =
      hn::BitCast(d, bits_of(normal) + one - hn::ShiftLeft<kMantissaBits<V>>(biased)) - splat<V>(1);
  const V n = hn::BitCast(d, biased + bits_of(splat<V>(kRounder<V>))) -
              splat<V>(kRounder<V> + kBias<V>) - hn::IfThenElseZero(subnormal, splat<V>(54));
  // log(1 + f) = 2 atanh(s) = f - s * (f - s^2 * (2/3 + 2/5 s^2 + ...)).
  const V s = f / (f + splat<V>(2));
  const V series = kSingle<V>
                       ? polynomial(s * s, std::array{2. / 3, 2. / 5, 2. / 7, 2. / 9})
                       : polynomial(s * s, std::array{2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11,
                                                      2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21});
  const V small = hn::NegMulAdd(s, hn::NegMulAdd(s * s, series, f), n * splat<V>(kLn2Low<V>));
  const V result = hn::MulAdd(n, splat<V>(kLn2High<V>), f + small);
  const V infinity = splat<V>(Limits::infinity());
  const V outside =
      hn::IfThenElse(x == hn::Zero(d), hn::Neg(infinity), splat<V>(Limits::quiet_NaN()));
  return hn::IfThenElse(x > hn::Zero(d), hn::IfThenElse(x < infinity, result, x), outside);
}

template <class V>
HWY_INLINE V log1p(V x) {
  const V one = splat<V>(1);
  const V sum = one + x;
  const V lost = (x - (sum - one)) /
                 sum;  // The correction is NaN at -1 and at infinity, where the result needs none.
  return hn::IfThenElse(sum == one, x, log(sum) + hn::IfThenZeroElse(hn::IsNaN(lost), lost));
}

template <class V>
HWY_INLINE V tanh(V x) {
  V n;
  const V size = at_most(hn::Abs(x), splat<V>(20));
  const V fraction = detail::exp_parts(size + size, n);
  const V power = detail::power_of_two(n);
  const V less_one = hn::MulAdd(power, fraction, power - splat<V>(1));
  return hn::CopySign(less_one / (less_one + splat<V>(2)), x);
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const V odds = exp_bounded(at_most(x, splat<V>(40)));  // From there on the result is 1.
  return odds / (splat<V>(1) + odds);
}

template <class V>
HWY_INLINE V silu(V x) {
  return x * sigmoid(x);
}

template <class V>
HWY_INLINE V softplus(V x) {
  return at_least(x, splat<V>(0)) + log1p(exp_bounded(hn::Neg(hn::Abs(x))));
}

// The error function and its kin, for f32 alone.
namespace detail {

/// exp(-factor * x^2) for a power of two `factor`. The square's rounding error, which the
/// exponential would magnify, is made up for.
template <class V>
HWY_INLINE V gaussian(V x, double factor) {
  const V square = x * x;
#if HWY_NATIVE_FMA
  const V lost = hn::MulSub(x, x, square);
#else
  const V high = hn::BitCast(hn::DFromV<V>(), hn::ShiftLeft<12>(hn::ShiftRight<12>(bits_of(x))));
  const V lost = (high * high - square) + (x - high) * (x + high);
#endif
  return exp_bounded(square * splat<V>(-factor)) * hn::MulAdd(lost, splat<V>(-factor), splat<V>(1));
}

/// erfc(z) * exp(z^2) at z = x / unit, for z from 0 to 10.3: a minimax fit in t = 3 / (3 + z).
template <class V>
HWY_INLINE V scaled_erfc(V x, double unit) {
  static_assert(kSingle<V>);
  constexpr std::array kFit{0.35800233, 0.5889297, 0.7869591,    0.82789904,
                            0.63804644, 0.2863088, -0.034592338, -0.12531589};
  const V t = splat<V>(3 * unit) / (splat<V>(3 * unit) + x);
  return t * polynomial(t - splat<V>(0.5), kFit);
}

/// The standard normal distribution function, and in `bell`, exp(-x^2 / 2).
template <class V>
HWY_INLINE V normal_distribution(V x, V& bell) {
  const V size = at_most(hn::Abs(x), splat<V>(14.5));
  bell = gaussian(size, 0.5);
  const V tail = splat<V>(0.5) * scaled_erfc(size, std::numbers::sqrt2) * bell;
  return hn::IfThenElse(x < splat<V>(0), tail, splat<V>(1) - tail);
}

}  // namespace detail

template <class V>
HWY_INLINE V erfc(V x) {
  const V size = at_most(hn::Abs(x), splat<V>(10.3));
  const V tail = detail::scaled_erfc(size, 1) * detail::gaussian(size, 1);
  return hn::IfThenElse(x < splat<V>(0), splat<V>(2) - tail, tail);
}

template <class V>
HWY_INLINE V erf(V x) {
  // erf(x) / x - 1 for |x| <= 1: a minimax fit in x^2.
  constexpr std::array kFit{0.12837917,  -0.37612626,   0.11283579,  -0.026853347,
                            0.005187162, -0.0007997853, 7.806903e-05};
  const V size = at_most(hn::Abs(x), splat<V>(4));
  const V square = size * size;
  const V near = hn::MulAdd(size, detail::polynomial(square, kFit), size);
  const V far =
      hn::NegMulAdd(detail::scaled_erfc(size, 1), exp_bounded(hn::Neg(square)), splat<V>(1));
  return hn::CopySign(hn::IfThenElse(size < splat<V>(1), near, far), x);
}

template <class V>
HWY_INLINE V gelu(V x) {
  V bell;
  return x * detail::normal_distribution(x, bell);
}

/// The derivative of `gelu`.
template <class V>
HWY_INLINE V gelu_slope(V x) {
  V bell;
  const V distribution = detail::normal_distribution(x, bell);
  return hn::MulAdd(x * splat<V>(std::numbers::inv_sqrtpi / std::numbers::sqrt2), bell,
                    distribution);
}

}  // namespace pullback::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
