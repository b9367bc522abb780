// Interpolation along one axis, or at points of an image. Vectors run across the axes that lie
// further inside in memory.
#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement.h"
#include "backends/cpu/rows.h"
#include "backends/cpu/targets.h"
#include "pullback/ops/image.h"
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
HWY_INLINE void blend_slices(const T* from, const int64_t* indices, const T* weights, int64_t taps,
                             int64_t count, int64_t inner, T* to) {
  for (; count > 0; --count, indices += taps, weights += taps, to += inner) {
    if (inner == 1) {
      T sum = from[indices[0]] * weights[0];
      _Pragma("GCC unroll 4") for (int64_t tap = 1; tap < taps; ++tap) sum +=
          from[indices[tap]] * weights[tap];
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

/// The two pixels along one axis that make up the value at a point, as `ops::taps_at` gives them.
template <class T>
struct LinearTaps {
  LinearTaps(T point, int64_t length, Outside outside, bool align_corners) {
    const T share = (point + 1) / 2;
    const auto extent = static_cast<T>(length);
    const T position = align_corners ? share * (extent - 1) : share * extent - static_cast<T>(0.5);
    if (!std::isfinite(position)) return;
    const T before = std::floor(position);
    const T fraction = position - before;
    weights = {1 - fraction, 1 - (1 - fraction)};
    for (int i = 0; i < 2; ++i) {
      const auto index =
          static_cast<int64_t>(std::clamp<T>(before + static_cast<T>(i), -0x1p62, 0x1p62));
      if (index >= 0 && index < length) {
        indices[i] = index;
      } else if (outside == Outside::kReflect) {
        const int64_t period = std::max<int64_t>(2 * length - (align_corners ? 2 : 0), 1);
        const int64_t phase = (index % period + period) % period;
        indices[i] = phase < length ? phase : period - phase - (align_corners ? 0 : 1);
      } else {
        indices[i] = index < 0 ? 0 : length - 1;
        if (outside == Outside::kZeros) weights[i] = 0;
      }
    }
  }

  std::array<int64_t, 2> indices = {};
  std::array<T, 2> weights = {};
};

template <class T>
void sample_as(ir::Call& call) {
  constexpr int64_t kBlock = 256;
  constexpr int64_t kTaps = 4;
  const Dims shape = call.input().shape;
  const int64_t channels = shape[1];
  const int64_t pixels = shape[2] * shape[3];
  const int64_t points = product(call.shape().sub(2));
  // A copy with the channels last pays if vectors are filled, and most pixels are read.
  const bool is_last = memory_order(shape, call.input().strides).back() == 1 ||
                       (channels >= 8 && 2 * points >= pixels);
  const Dims order = is_last ? channels_last_order(shape.size()) : iota(shape.size());
  const Array& result = call.allocate(0, strides_in_order(call.shape(), order));
  if (result.size() == 0) return;
  if (shape.contains(0)) fail("the image {} has no pixel to read", to_string(shape));
  const T* const images = with_strides(call, 0, strides_in_order(shape, order)).as<T>();
  const Array& grid = call.contiguous_input(1);
  const auto outside = static_cast<Outside>(call.attributes.integer("outside"));
  const bool align_corners = call.attributes.flag("align_corners");
  const int64_t blocks = divide_up(points, kBlock);
  const int64_t inner = is_last ? channels : 1;
  parallel_for(result.shape[0] * blocks, kBlock * (32 + 4 * channels), [&](const Share& share) {
    int64_t indices[kBlock * kTaps];
    T weights[kBlock * kTaps];
    for (int64_t block = share.begin; block < share.end; ++block) {
      const int64_t example = block / blocks;
      const int64_t first = block % blocks * kBlock;
      const int64_t count = std::min(kBlock, points - first);
      const T* point = grid.as<T>() + 2 * (example % grid.shape[0] * points + first);
      for (int64_t i = 0; i < count; ++i, point += 2) {
        const LinearTaps<T> down(point[1], shape[2], outside, align_corners);
        const LinearTaps<T> across(point[0], shape[3], outside, align_corners);
        PULLBACK_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
          indices[i * kTaps + tap] = down.indices[tap / 2] * shape[3] + across.indices[tap % 2];
          weights[i * kTaps + tap] = down.weights[tap / 2] * across.weights[tap % 2];
        }
      }
      const T* from = images + example % shape[0] * channels * pixels;
      T* to = result.as<T>() + example * channels * points + first * inner;
      for (int64_t plane = 0; plane < channels / inner; ++plane)
        blend_slices(from + plane * pixels, indices, weights, kTaps, count, inner,
                     to + plane * points);
    }
  });
}

void sample(ir::Call& call) {
  call.types[0].dtype == DType::kFloat32 ? sample_as<float>(call) : sample_as<double>(call);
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
HWY_EXPORT(sample);

void blend(ir::Call& call) { HWY_DYNAMIC_DISPATCH(interpolate)(call); }
void bilinear_sample(ir::Call& call) { HWY_DYNAMIC_DISPATCH(sample)(call); }

}  // namespace

ir::Kernels interpolate_kernels() {
  return {{ops::kBilinearSample, bilinear_sample, ir::kComputes},
          {ops::kBlend, blend, ir::kComputes}};
}

}  // namespace pullback::cpu
#endif
