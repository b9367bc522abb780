// Interpolation along one axis. Vectors run across the axes that lie inside it in memory.
#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement.h"
#include "backends/cpu/rows.h"
#include "backends/cpu/targets.h"
#include "tensor/fail.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/interpolate.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

/// Writes `count` slices of `inner` elements.
template <class T>
void blend_slices(const T* from, const int64_t* indices, const T* weights, int64_t taps,
                  int64_t count, int64_t inner, T* to) {
  for (; count > 0; --count, indices += taps, weights += taps, to += inner) {
    if (inner == 1) {
      T sum = from[indices[0]] * weights[0];
      for (int64_t tap = 1; tap < taps; ++tap) sum += from[indices[tap]] * weights[tap];
      *to = sum;
      continue;
    }
    for (int64_t i = 0; i < inner; i += kLanesOf<T>) {
      const auto slice = [&](int64_t tap) HWY_ATTR {
        return load_up_to(from + indices[tap] * inner + i, inner - i);
      };
      auto sum = slice(0) * hn::Set(Full<T>(), weights[0]);
      for (int64_t tap = 1; tap < taps; ++tap)
        sum = hn::MulAdd(slice(tap), hn::Set(Full<T>(), weights[tap]), sum);
      store_up_to(sum, to + i, inner - i);
    }
  }
}

template <class T>
void blend_as(ir::Call& call) {
  const Dims shape = call.input().shape;
  const size_t axis = normalize_axis(call.attributes.integer("axis"), shape.size());
  const Dims order = memory_order(shape, call.input().strides);
  const Array& result = call.allocate(0, strides_in_order(call.shape(), order));
  if (result.size() == 0) return;
  const Dims strides = strides_in_order(shape, order);
  const T* from = with_strides(call, 0, strides).as<T>();
  const std::span<const int64_t> indices = integer_input(call, 1);
  const T* weights = call.contiguous_input(2).as<T>();
  const int64_t length = shape[axis];
  for (const int64_t index : indices) {
    if (index < 0 || index >= length)
      fail("index {} is out of range for an axis of length {}", index, length);
  }
  const int64_t inner = strides[axis];
  const int64_t positions = result.shape[axis];
  const int64_t taps = call.attributes.integer("taps");
  parallel_for(result.size() / inner, taps * (2 + inner / 8), [&](const Share& share) {
    for (int64_t done = share.begin; done < share.end;) {
      const int64_t first = done % positions;
      const int64_t count = std::min(positions - first, share.end - done);
      blend_slices(from + done / positions * length * inner, indices.data() + first * taps,
                   weights + first * taps, taps, count, inner, result.as<T>() + done * inner);
      done += count;
    }
  });
}

void interpolate(ir::Call& call) {
  call.types[0].dtype == DType::kFloat32 ? blend_as<float>(call) : blend_as<double>(call);
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

HWY_EXPORT(interpolate);

void dispatch(ir::Call& call) { HWY_DYNAMIC_DISPATCH(interpolate)(call); }

}  // namespace

ir::Kernels interpolate_kernels() { return {{ops::kBlend, dispatch, ir::kComputes}}; }

}  // namespace pullback::cpu
#endif
