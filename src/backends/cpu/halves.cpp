#include "backends/cpu/halves.h"

#include "backends/cpu/targets.h"
#include "tensor/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/halves.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
constexpr std::int64_t kLanes = hn::MaxLanes(Floats());

template <class Half>
constexpr DType kDType = std::is_same_v<Half, Float16> ? DType::kFloat16 : DType::kBFloat16;

template <class Half>
void widen(const LoopOperand* operands, void* result, std::int64_t count) {
  const LoopOperand source = operands[0];
  auto* const to = static_cast<float*>(result);
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    hn::StoreU(load_widened(Floats(), source.at<Half>(i)), Floats(), to + i);
  convert(source.at<Half>(i), kDType<Half>, to + i, DType::kFloat32, count - i);
}

template <class Half>
void narrow(const LoopOperand* operands, void* result, std::int64_t count) {
  const hn::Rebind<Half, Floats> halves;
  const LoopOperand source = operands[0];
  auto* const to = static_cast<Half*>(result);
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    auto x = hn::LoadU(Floats(), source.at<float>(i));
    if constexpr (std::is_same_v<Half, BFloat16>) x = rounded_to(DType::kBFloat16, x);
    hn::StoreU(hn::DemoteTo(halves, x), halves, to + i);
  }
  convert(source.at<float>(i), DType::kFloat32, to + i, kDType<Half>, count - i);
}

Loop conversion(DType from, DType to) {
  if constexpr (kConvertsFloat16) {
    if (to == DType::kFloat32) return from == DType::kFloat16 ? widen<Float16> : widen<BFloat16>;
    return to == DType::kFloat16 ? narrow<Float16> : narrow<BFloat16>;
  }
  return nullptr;
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(conversion);

Loop half_conversion(DType from, DType to) {
  const bool fits =
      (is_half(from) && to == DType::kFloat32) || (from == DType::kFloat32 && is_half(to));
  return fits ? HWY_DYNAMIC_DISPATCH(conversion)(from, to) : nullptr;
}

}  // namespace pullback::cpu
#endif
