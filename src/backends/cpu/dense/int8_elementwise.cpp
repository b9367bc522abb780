// Quantised sums, and functions of one byte.
#include <cstring>

#include "backends/cpu/kernels.h"
#include "backends/cpu/rows.h"
#include "backends/cpu/targets.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/int8_elementwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/int8-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

using std::uint8_t;

/// `factors` are those of `a`, of `b` and of 1.
void add_bytes(const uint8_t* a, const uint8_t* b, uint8_t* to, int64_t count,
               const std::array<float, 3>& factors, const ops::Levels& levels) {
  constexpr int kVectors = 4;
  constexpr int64_t kBlock = kVectors * kLanesOf<float>;
  const Full<float> d;
  const auto a_scale = hn::Set(d, factors[0]);
  const auto b_scale = hn::Set(d, factors[1]);
  const auto offset = hn::Set(d, factors[2]);
  const LevelWriter writer(levels);
  const auto load = [&](const uint8_t* from, int v) HWY_ATTR {
    const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Full<float>>(), from + v * kLanesOf<float>);
    return hn::ConvertTo(d, hn::PromoteTo(Full<std::int32_t>(), bytes));
  };
  uint8_t rest[2][kBlock] = {};
  for (; count > 0; count -= kBlock, a += kBlock, b += kBlock, to += kBlock) {
    if (HWY_UNLIKELY(count < kBlock)) {
      a = static_cast<uint8_t*>(std::memcpy(rest[0], a, count));
      b = static_cast<uint8_t*>(std::memcpy(rest[1], b, count));
    }
    VectorOf<float> sums[kVectors];
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[v] = hn::MulAdd(load(a, v), a_scale, hn::MulAdd(load(b, v), b_scale, offset));
    }
    writer.store(sums, to, std::min(count, kBlock));
  }
}

void look_up_bytes(const uint8_t* from, const uint8_t* table, uint8_t* to, int64_t count) {
  int64_t i = 0;
#if HWY_TARGET == HWY_AVX3
  constexpr int64_t kLanes = kLanesOf<uint8_t>;
  // The low seven bits of each index choose among two vectors of the table.
  const auto look_up = [](__m512i indices, const uint8_t* half) HWY_ATTR {
    asm("vpermi2b %2, %1, %0"
        : "+v"(indices)
        : "v"(_mm512_loadu_si512(half)), "v"(_mm512_loadu_si512(half + kLanes)));
    return indices;
  };
  for (const int64_t end = __builtin_cpu_supports("avx512vbmi") ? count : 0; i + kLanes <= end;
       i += kLanes) {
    const __m512i indices = _mm512_loadu_si512(from + i);
    _mm512_storeu_si512(
        to + i, _mm512_mask_blend_epi8(_mm512_movepi8_mask(indices), look_up(indices, table),
                                       look_up(indices, table + 2 * kLanes)));
  }
#endif
  for (; i < count; ++i) to[i] = table[from[i]];
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

using ir::Call;
using std::uint8_t;

HWY_EXPORT(add_bytes);
HWY_EXPORT(look_up_bytes);

/// Lays the first `count` operands out alike and without gaps, and makes the result so too. It
/// takes the place of an operand that nothing else needs.
const Array& allocate_alike(Call& call, size_t count) {
  const Dims& shape = call.shape();
  const Array& model = call.input(call.input().shape == shape ? 0 : count - 1);
  const Dims strides = strides_in_order(shape, memory_order(shape, model.broadcast(shape).strides));
  for (size_t i = 0; i < count; ++i) {
    if (call.input(i).shape != shape) call.inputs[i] = call.input(i).broadcast(shape);
    with_strides(call, i, strides);
  }
  for (size_t i = 0; i < count; ++i) {
    if (call.owns(i)) return call.outputs[0].emplace<Array>(call.input(i));
  }
  return call.allocate(0, strides);
}

/// Calls `visit(first, count)` for ranges of whole cache lines that cover `size` bytes.
void for_ranges(int64_t size, FunctionRef<void(int64_t, int64_t)> visit) {
  constexpr int64_t kBlock = 1024;
  parallel_for(divide_up(size, kBlock), kBlock / 4, [&](const Share& share) {
    visit(share.begin * kBlock, std::min(size, share.end * kBlock) - share.begin * kBlock);
  });
}

void add_int8(Call& call) {
  const Array& result = allocate_alike(call, 2);
  const auto number = [&](std::string_view name) {
    return static_cast<float>(call.attributes.get<double>(name));
  };
  const std::array factors{number("a_scale"), number("b_scale"), number("offset")};
  const ops::Levels levels = ops::Levels::of(call.attributes);
  for_ranges(result.size(), [&](int64_t first, int64_t count) {
    HWY_DYNAMIC_DISPATCH(add_bytes)
    (call.input(0).as<uint8_t>() + first, call.input(1).as<uint8_t>() + first,
     result.as<uint8_t>() + first, count, factors, levels);
  });
}

void lookup_int8(Call& call) {
  const Array& result = allocate_alike(call, 1);
  const auto* table = call.contiguous_input(1).as<uint8_t>();
  for_ranges(result.size(), [&](int64_t first, int64_t count) {
    HWY_DYNAMIC_DISPATCH(look_up_bytes)
    (call.input().as<uint8_t>() + first, table, result.as<uint8_t>() + first, count);
  });
}

}  // namespace

ir::Kernels int8_elementwise_kernels() {
  return {{ops::kAddInt8, add_int8}, {ops::kLookupInt8, lookup_int8}};
}

}  // namespace pullback::cpu
#endif
