#include "backends/cpu/casts.h"

#include "backends/cpu/targets.h"
#include "tensor/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/casts.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Integers = hn::Rebind<std::int32_t, Floats>;
constexpr std::int64_t kLanes = hn::MaxLanes(Floats());

template <class Integer>
void to_floats(const LoopOperand* operands, void* result, std::int64_t count) {
  const LoopOperand source = operands[0];
  auto* const to = static_cast<float*>(result);
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto x = hn::LoadU(hn::Rebind<Integer, Floats>(), source.at<Integer>(i));
    if constexpr (sizeof(Integer) == 1) {
      hn::StoreU(hn::ConvertTo(Floats(), hn::PromoteTo(Integers(), x)), Floats(), to + i);
    } else {
      hn::StoreU(hn::ConvertTo(Floats(), x), Floats(), to + i);
    }
  }
  convert(source.at<Integer>(i), dtype_of<Integer>(), to + i, DType::kFloat32, count - i);
}

/// As `convert` does it: NaN becomes 0, the rest saturates at the range of i32, and that wraps.
void to_bytes(const LoopOperand* operands, void* result, std::int64_t count) {
  const hn::Rebind<std::uint8_t, Floats> bytes;
  const LoopOperand source = operands[0];
  auto* const to = static_cast<std::uint8_t*>(result);
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto x = hn::LoadU(Floats(), source.at<float>(i));
    const auto whole = hn::ConvertTo(
        Integers(), hn::IfThenElseZero(x == x, x));  // NOLINT(misc-redundant-expression)
    hn::StoreU(hn::DemoteTo(bytes, whole & hn::Set(Integers(), UINT8_MAX)), bytes, to + i);
  }
  convert(source.at<float>(i), DType::kFloat32, to + i, DType::kUInt8, count - i);
}

Loop conversion(DType from, DType to) {
  if (from == DType::kFloat32)
    return to == DType::kUInt8 || to == DType::kInt8 ? to_bytes : nullptr;
  if (to != DType::kFloat32) return nullptr;
  if (from == DType::kUInt8) return to_floats<std::uint8_t>;
  if (from == DType::kInt8) return to_floats<std::int8_t>;
  return from == DType::kInt32 ? to_floats<std::int32_t> : nullptr;
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(conversion);

Loop integer_conversion(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(conversion)(from, to); }

}  // namespace pullback::cpu
#endif
