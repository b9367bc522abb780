// Vectors of f32 from and to float16 and bfloat16. Highway's own conversions truncate bfloat16, and
// without an instruction for float16 they know no infinity.
#if defined(PULLBACK_CPU_HALVES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PULLBACK_CPU_HALVES_INL_H
#undef PULLBACK_CPU_HALVES_INL_H
#else
#define PULLBACK_CPU_HALVES_INL_H
#endif

#include "backends/cpu/math-inl.h"
#include "pullback/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Float16 = hwy::float16_t;
using BFloat16 = hwy::bfloat16_t;

inline constexpr bool kConvertsFloat16 =
    (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON);

/// A whole vector, from elements of its own type or of half its width.
template <class D, class Stored>
HWY_INLINE hn::Vec<D> load_widened(D d, const Stored* from) {
  if constexpr (sizeof(Stored) > 2) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<Stored, Float16> && kConvertsFloat16) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Stored, D>(), from));
  } else {
    const hn::RebindToUnsigned<D> words;
    const auto* halves = reinterpret_cast<const std::uint16_t*>(from);
    const auto bits =
        hn::ShiftLeft<16>(hn::PromoteTo(words, hn::LoadU(hn::Rebind<std::uint16_t, D>(), halves)));
    if constexpr (std::is_same_v<Stored, BFloat16>) return hn::BitCast(d, bits);
    // Scaling moves the exponent's bias, and normalises subnormals on the way.
    const auto rest = hn::ShiftRight<3>(hn::And(bits, hn::Set(words, 0x7fffffffU)));
    const auto size = hn::BitCast(d, rest) * hn::Set(d, 0x1p112F);
    const auto special = hn::Or(size, hn::Set(d, std::numeric_limits<float>::infinity()));
    return hn::CopySignToAbs(hn::IfThenElse(size < hn::Set(d, 0x1p16F), size, special),
                             hn::BitCast(d, bits));
  }
}

/// The nearest numbers that `dtype` has, if that is float16 or bfloat16; else `x`.
template <class V>
HWY_INLINE V rounded_to(DType dtype, V x) {
  if constexpr (math::kSingle<V>) {
    const hn::DFromV<V> d;
    if (dtype == DType::kFloat16) {
      // Adding a power of two whose last place is that of the result rounds to it.
      const V infinity = hn::Set(d, std::numeric_limits<float>::infinity());
      const V power =
          hn::Min(hn::Max(hn::And(x, infinity), hn::Set(d, 0x1p-14F)), hn::Set(d, 0x1p15F));
      const V rounder = power * hn::Set(d, 0x1p13F);
      const V size = (hn::Abs(x) + rounder) - rounder;
      return hn::CopySignToAbs(hn::IfThenElse(size > hn::Set(d, 65504.0F), infinity, size), x);
    }
    if (dtype == DType::kBFloat16) {
      const hn::RebindToUnsigned<decltype(d)> words;
      const auto bits = hn::BitCast(words, x);
      const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
      const V raised = hn::BitCast(d, bits + odd + hn::Set(words, 0x7fffU));
      const V quiet = hn::BitCast(d, hn::Or(bits, hn::Set(words, 0x400000U)));
      return hn::And(hn::IfThenElse(hn::IsNaN(x), quiet, raised),
                     hn::BitCast(d, hn::Set(words, 0xffff0000U)));
    }
  }
  return x;
}

}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
