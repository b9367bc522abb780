// The elementwise loops that are compiled for each instruction set.
#include "cpu/loops.h"
#include "cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_loops.cpp"
#include <hwy/foreach_target.h>

#include "cpu/math-inl.h"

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
HWY_INLINE void apply(const Source* operands, void* result, int64_t count, V (*)(Args...),
                      std::index_sequence<I...>) {
  using T = math::Lane<V>;
  const Tag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const Source in[] = {operands[I]...};
  auto* out = static_cast<T*>(result);
  int64_t i = 0;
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
void loop(const Source* operands, void* result, int64_t count) {
  apply<Function>(operands, result, count, Function, detail::positions(Function));
}

template <class V>
struct Arithmetic {
  static V add(V a, V b) { return a + b; }
  static V subtract(V a, V b) { return a - b; }
  static V multiply(V a, V b) { return a * b; }
  static V divide(V a, V b) { return a / b; }
  static V negative(V x) { return hn::Neg(x); }
  static V abs(V x) { return hn::Abs(x); }
  static V sqrt(V x) { return hn::Sqrt(x); }
  static V relu(V x) { return math::at_least(x, splat<V>(0)); }
  static V clip(V x, V low, V high) { return math::minimum(math::maximum(x, low), high); }

  static V round(V x) {
    const V whole =
        splat<V>(math::kSingle<V> ? 0x1p23 : 0x1p52);  // No fraction survives beside it.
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
                               {"add", loop<A::add>},
                               {"subtract", loop<A::subtract>},
                               {"multiply", loop<A::multiply>},
                               {"divide", loop<A::divide>},
                               {"negative", loop<A::negative>},
                               {"abs", loop<A::abs>},
                               {"sqrt", loop<A::sqrt>},
                               {"relu", loop<A::relu>},
                               {"clip", loop<A::clip>},
                               {"round", loop<A::round>},
                               {"floor", loop<A::floor>},
                               {"ceil", loop<A::ceil>},
                               {"maximum", loop<math::maximum<V>>},
                               {"minimum", loop<math::minimum<V>>},
                               {"exp", loop<math::exp<V>>},
                               {"expm1", loop<math::expm1<V>>},
                               {"log", loop<math::log<V>>},
                               {"log1p", loop<math::log1p<V>>},
                               {"tanh", loop<math::tanh<V>>},
                               {"sigmoid", loop<math::sigmoid<V>>},
                               {"softplus", loop<math::softplus<V>>},
                           });
}

using Floats = hn::Vec<Tag<float>>;

// Without vectors, the portable loops for masks are the faster ones.
#if HWY_TARGET != HWY_SCALAR

const Tag<float> kFloats;
const hn::RebindToUnsigned<Tag<float>> kWords;
const hn::Rebind<uint8_t, Tag<float>> kBytes;

enum class Relation : uint8_t { kEqual, kLess, kLessEqual };

template <Relation kRelation, class T>
HWY_INLINE auto holds(T a, T b) {
  if constexpr (kRelation == Relation::kEqual) return a == b;
  if constexpr (kRelation == Relation::kLess) return a < b;
  if constexpr (kRelation == Relation::kLessEqual) return a <= b;
}

template <Relation kRelation>
void compare(const Source* operands, void* result, int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(kFloats));
  const Source a = operands[0];
  const Source b = operands[1];
  auto* out = static_cast<uint8_t*>(result);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const auto mask =
        holds<kRelation>(hn::LoadU(kFloats, a.at<float>(i)), hn::LoadU(kFloats, b.at<float>(i)));
    const auto words = hn::IfThenElseZero(hn::RebindMask(kWords, mask), hn::Set(kWords, 1));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    hn::StoreU(hn::Vec<decltype(kBytes)>{_mm512_maskz_cvtepi32_epi8(0xffff, words.raw)}, kBytes,
               out + i);
#else
    hn::StoreU(hn::U8FromU32(words), kBytes, out + i);
#endif
  }
  for (; i < count; ++i) out[i] = holds<kRelation>(*a.at<float>(i), *b.at<float>(i));
}

HWY_INLINE auto load_mask(const uint8_t* bools) {
  return hn::RebindMask(kFloats,
                        hn::PromoteTo(kWords, hn::LoadU(kBytes, bools)) != hn::Zero(kWords));
}

void where(const Source* operands, void* result, int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(kFloats));
  const Source condition = operands[0];
  const Source a = operands[1];
  const Source b = operands[2];
  auto* out = static_cast<float*>(result);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    hn::StoreU(
        hn::IfThenElse(load_mask(condition.at<uint8_t>(i)), hn::LoadU(kFloats, a.at<float>(i)),
                       hn::LoadU(kFloats, b.at<float>(i))),
        kFloats, out + i);
  }
  for (; i < count; ++i) out[i] = *(*condition.at<uint8_t>(i) != 0 ? a : b).at<float>(i);
}

#endif

LoopTable make_table() {
  LoopTable table;
  add_floats<float>(table);
#if HWY_HAVE_FLOAT64
  add_floats<double>(table);
#endif
  table.add(DType::kFloat32, {
                                 {"erf", loop<math::erf<Floats>>},
                                 {"erfc", loop<math::erfc<Floats>>},
                                 {"gelu", loop<math::gelu<Floats>>},
                                 {"gelu_slope", loop<math::gelu_slope<Floats>>},
                             });
#if HWY_TARGET != HWY_SCALAR
  table.add(DType::kFloat32, {
                                 {"equal", compare<Relation::kEqual>},
                                 {"less", compare<Relation::kLess>},
                                 {"less_equal", compare<Relation::kLessEqual>},
                                 {"where", where},
                             });
#endif
  return table;
}

}  // namespace

const LoopTable* loop_table() {
  static const LoopTable table = make_table();
  return &table;
}

}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(loop_table);

const LoopTable& vector_loops() { return *HWY_DYNAMIC_DISPATCH(loop_table)(); }

}  // namespace pullback::cpu
#endif
