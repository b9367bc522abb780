#include "backends/cpu/dense/mixed_kernels.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "backends/cpu/targets.h"
#include "platform/once.h"
#include "platform/processor.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/mixed_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/int8_loops-inl.h"

#if HWY_TARGET == HWY_AVX3
#include "backends/cpu/dense/isa/amx-inl.h"
#elif HWY_TARGET == HWY_AVX2
#include "backends/cpu/dense/isa/avx_vnni-inl.h"
#elif HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64
#include "backends/cpu/dense/isa/neon_dot-inl.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

bool always() { return true; }

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
bool has_avx512_vnni() {
  return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl");
}
#endif

#if HWY_TARGET == HWY_AVX3
bool has_avx512_bf16() { return has_avx512_vnni() && __builtin_cpu_supports("avx512bf16"); }

/// Intel's processors have the instruction too, but are reported to be slower with it than in f32.
bool has_fast_avx512_bf16() { return has_avx512_bf16() && __builtin_cpu_is("amd"); }

bool may_use_amx() {
  return has_avx512_bf16() && std::getenv("PULLBACK_NO_AMX") == nullptr && platform::request_amx();
}
#endif

constexpr MixedKernels kTable[] = {
#if HWY_TARGET == HWY_AVX3
    {"amx", may_use_amx, amx::kBytes, amx::kPairLoops},
    {"avx512_bf16", has_fast_avx512_bf16, kInt8Loops<Avx512Vnni>, {multiply_pairs_in_vectors, 2}},
    {"avx512_vnni", has_avx512_vnni, kInt8Loops<Avx512Vnni>},
#elif HWY_TARGET == HWY_AVX2
    {"avx_vnni", platform::has_avx_vnni, kInt8Loops<AvxVnni<VnniEncoding::kVex> >},
    // This lets a processor with AVX-512 test the source of the row above.
    {"avx_vnni_evex", has_avx512_vnni, kInt8Loops<AvxVnni<VnniEncoding::kEvex> >},
#elif HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64
    {"neon_dot", platform::has_neon_dot, kInt8Loops<NeonDot>},
#endif
    {"widened", always, kInt8Loops<WidenedDot>}};

std::span<const MixedKernels> table() { return kTable; }

const MixedKernels* best_row() {
  return platform::once([] {
    return std::ranges::find_if(kTable, [](const MixedKernels& row) { return row.is_supported(); });
  });
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

HWY_EXPORT(table);
HWY_EXPORT(best_row);

constinit std::atomic<const MixedKernels*> chosen_by_test = nullptr;

}  // namespace

std::span<const MixedKernels> mixed_kernel_table() { return HWY_DYNAMIC_DISPATCH(table)(); }

const MixedKernels& mixed_kernels() {
  const MixedKernels* chosen = chosen_by_test.load(std::memory_order_relaxed);
  return chosen != nullptr ? *chosen : *HWY_DYNAMIC_DISPATCH(best_row)();
}

void set_mixed_kernels_for_test(const MixedKernels* kernels) { chosen_by_test = kernels; }

}  // namespace pullback::cpu
#endif
