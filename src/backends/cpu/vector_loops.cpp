// The elementwise loops that are compiled for each instruction set.
#include <cmath>

#include "backends/cpu/loops.h"
#include "backends/cpu/targets.h"
#include "platform/once.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using math::splat;
using std::int64_t;
using std::uint8_t;

template <class T>
using Tag = hn::CappedTag<T, kChunk>;

template <auto Function, class V, class... Args, size_t... I>
HWY_INLINE void apply(const LoopOperand* operands, void* result, int64_t count, V (*)(Args...),
                      std::index_sequence<I...>) {
  using T = math::Lane<V>;
  const Tag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const LoopOperand in[] = {operands[I]...};
  auto* out = static_cast<T*>(result);
  int64_t i = 0;
  // Each instruction of a long function waits for the last, so several vectors are interleaved.
  for (; lanes > 1 && i + 3 * lanes <= count; i += 3 * lanes) {
    const V first = Function(hn::LoadU(d, in[I].template at<T>(i))...);
    const V second = Function(hn::LoadU(d, in[I].template at<T>(i + lanes))...);
    const V third = Function(hn::LoadU(d, in[I].template at<T>(i + 2 * lanes))...);
    hn::StoreU(first, d, out + i);
    hn::StoreU(second, d, out + i + lanes);
    hn::StoreU(third, d, out + i + 2 * lanes);
  }
  for (; i + lanes <= count; i += lanes) {
    hn::StoreU(Function(hn::LoadU(d, in[I].template at<T>(i))...), d, out + i);
  }
  if (lanes > 1 && i < count) {
    const int64_t rest = count - i;
    math::store_first(Function(math::load_first(d, in[I].template at<T>(i), rest)...), d, out + i,
                      rest);
  }
}

/// The loop that applies a function of vectors.
template <auto Function>
void loop(const LoopOperand* operands, void* result, int64_t count) {
  apply<Function>(operands, result, count, Function, detail::positions(Function));
}

template <class V>
struct Arithmetic {
  static V add(V a, V b) { return a + b; }
  static V subtract(V a, V b) { return a - b; }
  static V multiply(V a, V b) { return a * b; }
  static V divide(V a, V b) { return a / b; }
  static V negative(V x) { return hn::Neg(x); }
  static V square(V x) { return x * x; }
  static V cube(V x) { return x * x * x; }
  static V abs(V x) { return hn::Abs(x); }
  static V sqrt(V x) { return hn::Sqrt(x); }
  static V relu(V x) { return math::at_least(x, splat<V>(0)); }
  static V clip(V x, V low, V high) { return math::minimum(math::maximum(x, low), high); }
  static V hard_swish(V x) {
    const V ramp = hn::MulAdd(x, splat<V>(1. / 6), splat<V>(0.5));
    return x * math::at_most(math::at_least(ramp, splat<V>(0)), splat<V>(1));
  }

  static V round(V x) {
    const V whole = splat<V>(
        math::kSingle<V>
            ? 0x1p23
            : 0x1p52);  // Adding this to a smaller number rounds that number to an integer.
    return hn::IfThenElse(hn::Abs(x) < whole, hn::CopySign((hn::Abs(x) + whole) - whole, x), x);
  }
  static V floor(V x) { return round(x) - hn::IfThenElseZero(round(x) > x, splat<V>(1)); }
  static V ceil(V x) { return hn::Neg(floor(hn::Neg(x))); }
};

template <class T>
void add_floats(LoopTable& table) {
  using V = hn::Vec<Tag<T>>;
  using A = Arithmetic<V>;
  table.add(dtype_of<T>(), {
                               {ops::kAdd, loop<A::add>},
                               {ops::kSubtract, loop<A::subtract>},
                               {ops::kMultiply, loop<A::multiply>},
                               {ops::kDivide, loop<A::divide>},
                               {ops::kNegative, loop<A::negative>},
                               {ops::kAbs, loop<A::abs>},
                               {ops::kSqrt, loop<A::sqrt>},
                               {ops::kRelu, loop<A::relu>},
                               {ops::kClip, loop<A::clip>},
                               {ops::kRound, loop<A::round>},
                               {ops::kFloor, loop<A::floor>},
                               {ops::kCeil, loop<A::ceil>},
                               {ops::kMaximum, loop<math::maximum<V>>},
                               {ops::kMinimum, loop<math::minimum<V>>},
                               {ops::kExp, loop<math::exp<V>>},
                               {ops::kExpm1, loop<math::expm1<V>>},
                               {ops::kLog, loop<math::log<V>>},
                               {ops::kLog1p, loop<math::log1p<V>>},
                               {ops::kTanh, loop<math::tanh<V>>},
                               {ops::kSigmoid, loop<math::sigmoid<V>>},
                               {ops::kSilu, loop<math::silu<V>>},
                               {ops::kHardSwish, loop<A::hard_swish>},
                               {ops::kSoftplus, loop<math::softplus<V>>},
                           });
}

using Floats = hn::Vec<Tag<float>>;

/// Exporters write norms and GELU with small constant powers, and so do those ops' gradients.
template <class T, Loop kGeneral>
void power(const LoopOperand* operands, void* result, int64_t count) {
  using A = Arithmetic<hn::Vec<Tag<T>>>;
  const T exponent = operands[1].mask == LoopOperand::kRepeated ? *operands[1].at<T>(0) : 0;
  if (exponent == 1) return copy_loop(sizeof(T))(operands, result, count);
  (exponent == 2   ? loop<A::square>
   : exponent == 3 ? loop<A::cube>
                   : kGeneral)(operands, result, count);
}

template <class T>
T library_power(T base, T exponent) {
  return std::pow(base, exponent);
}

// Without vectors, the portable loops are the faster ones.
#if HWY_TARGET != HWY_SCALAR

/// `fast` where `covered` holds, and elsewhere what the C library gives.
template <class Mask, class Function>
HWY_INLINE Floats patched(Floats fast, Mask covered, Floats a, Floats b, Function function) {
  const Tag<float> d;
  if (HWY_LIKELY(hn::AllTrue(d, covered))) return fast;
  HWY_ALIGN float first[kChunk];
  HWY_ALIGN float second[kChunk];
  hn::Store(a, d, first);
  hn::Store(b, d, second);
  for (size_t i = 0; i < hn::Lanes(d); ++i) first[i] = function(first[i], second[i]);
  return hn::IfThenElse(covered, fast, hn::Load(d, first));
}

/// The sine, or the cosine, which is a quarter turn ahead.
template <int kQuarters>
Floats wave(Floats x) {
  const Tag<float> d;
  const hn::RebindToUnsigned<Tag<float>> words;
  const Floats rounder = splat<Floats>(math::detail::kRounder<Floats>);
  const Floats shifted = hn::MulAdd(x, splat<Floats>(2 * std::numbers::inv_pi), rounder);
  Floats r = x;
  for (const double part :
       {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}) {  // These three parts add up to pi / 2.
    r = hn::NegMulAdd(shifted - rounder, splat<Floats>(part), r);
  }
  const Floats square = r * r;
  const Floats sine = hn::MulAdd(
      r * square,
      math::detail::polynomial(square, std::array{-1. / 6, 1. / 120, -1. / 5040, 1. / 362880}), r);
  const Floats cosine = math::detail::polynomial(
      square, std::array{1., -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800});
  const auto quarter = hn::BitCast(words, shifted) + hn::Set(words, kQuarters);
  const Floats part = hn::IfThenElse(hn::RebindMask(d, hn::TestBit(quarter, hn::Set(words, 1))),
                                     cosine, hn::CopySign(sine, r));
  const Floats y = hn::Xor(part, hn::BitCast(d, hn::ShiftLeft<31>(hn::ShiftRight<1>(quarter))));
  return patched(
      kQuarters == 0 ? hn::IfThenElse(x == hn::Zero(d), x, y) : y, hn::Abs(x) < splat<Floats>(1e5),
      x, x, [](float angle, float) { return kQuarters == 0 ? std::sin(angle) : std::cos(angle); });
}

/// In f64, since the exponential magnifies the logarithm's error.
Floats any_power(Floats base, Floats exponent) {
  const Tag<float> d;
  const hn::Half<Tag<float>> half;
  const hn::Rebind<double, decltype(half)> wide;
  const auto part = [&](auto x, auto y) HWY_ATTR {
    return hn::DemoteTo(half,
                        math::exp(math::log(hn::PromoteTo(wide, x)) * hn::PromoteTo(wide, y)));
  };
  const Floats fast = hn::Combine(d, part(hn::UpperHalf(half, base), hn::UpperHalf(half, exponent)),
                                  part(hn::LowerHalf(half, base), hn::LowerHalf(half, exponent)));
  return patched(fast, hn::AndNot(hn::IsNaN(fast), base > hn::Zero(d)), base, exponent,
                 library_power<float>);
}

enum class Relation : uint8_t { kEqual, kLess, kLessEqual };

template <Relation kRelation, class T>
HWY_INLINE auto holds(T a, T b) {
  if constexpr (kRelation == Relation::kEqual) return a == b;
  if constexpr (kRelation == Relation::kLess) return a < b;
  if constexpr (kRelation == Relation::kLessEqual) return a <= b;
}

/// The loops that make and read bools.
template <class T>
struct Masks {
  using D = Tag<T>;
  using Words = hn::RebindToUnsigned<D>;
  using Bytes = hn::Rebind<uint8_t, D>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());

  static HWY_INLINE void store(hn::Mask<D> mask, uint8_t* bools) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    hn::StoreU(hn::Vec<Bytes>{_mm_maskz_set1_epi8(mask.raw, 1)}, Bytes(), bools);
#else
    const auto words = hn::IfThenElseZero(hn::RebindMask(Words(), mask), hn::Set(Words(), 1));
    hn::StoreU(hn::TruncateTo(Bytes(), words), Bytes(), bools);
#endif
  }

  static HWY_INLINE hn::Mask<D> load(const uint8_t* bools) {
    const auto words = hn::PromoteTo(hn::Rebind<std::uint32_t, D>(), hn::LoadU(Bytes(), bools));
    if constexpr (sizeof(T) == sizeof(float)) {
      return hn::RebindMask(D(), words != hn::Zero(Words()));
    } else {
      return hn::RebindMask(D(), hn::PromoteTo(Words(), words) != hn::Zero(Words()));
    }
  }

  template <Relation kRelation>
  static void compare(const LoopOperand* operands, void* result, int64_t count) {
    const LoopOperand a = operands[0];
    const LoopOperand b = operands[1];
    auto* out = static_cast<uint8_t*>(result);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes)
      store(holds<kRelation>(hn::LoadU(D(), a.at<T>(i)), hn::LoadU(D(), b.at<T>(i))), out + i);
    for (; i < count; ++i) out[i] = holds<kRelation>(*a.at<T>(i), *b.at<T>(i));
  }

  static void where(const LoopOperand* operands, void* result, int64_t count) {
    const LoopOperand condition = operands[0];
    const LoopOperand a = operands[1];
    const LoopOperand b = operands[2];
    auto* out = static_cast<T*>(result);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      hn::StoreU(hn::IfThenElse(load(condition.at<uint8_t>(i)), hn::LoadU(D(), a.at<T>(i)),
                                hn::LoadU(D(), b.at<T>(i))),
                 D(), out + i);
    }
    for (; i < count; ++i) out[i] = *(*condition.at<uint8_t>(i) != 0 ? a : b).at<T>(i);
  }

  static void add_to(LoopTable& table) {
    table.add(dtype_of<T>(), {{ops::kEqual, compare<Relation::kEqual>},
                              {ops::kLess, compare<Relation::kLess>},
                              {ops::kLessEqual, compare<Relation::kLessEqual>},
                              {ops::kWhere, where}});
  }
};

#endif

LoopTable make_table() {
  LoopTable table;
  add_floats<float>(table);
  add_floats<double>(table);
  table.add(DType::kFloat64, {{ops::kPower, power<double, each<library_power<double>>>}});
  table.add(DType::kFloat32, {
                                 {ops::kErf, loop<math::erf<Floats>>},
                                 {ops::kErfc, loop<math::erfc<Floats>>},
                                 {ops::kGelu, loop<math::gelu<Floats>>},
                                 {ops::kGeluSlope, loop<math::gelu_slope<Floats>>},
                             });
#if HWY_TARGET != HWY_SCALAR
  Masks<float>::add_to(table);
  Masks<double>::add_to(table);
  table.add(DType::kFloat32, {{ops::kPower, power<float, loop<any_power>>}});
  // Reducing the angle takes a fused multiply-add.
  if (HWY_NATIVE_FMA)
    table.add(DType::kFloat32, {{ops::kSin, loop<wave<0>>}, {ops::kCos, loop<wave<1>>}});
#else
  table.add(DType::kFloat32, {{ops::kPower, power<float, each<library_power<float>>>}});
#endif
  return table;
}

}  // namespace

const LoopTable* loop_table() {
  return &platform::once([] { return make_table(); });
}

}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(loop_table);

const LoopTable& vector_loops() { return *HWY_DYNAMIC_DISPATCH(loop_table)(); }

}  // namespace pullback::cpu
#endif
