// Convolutions in which an output channel reads one input channel, or a small group of them.
// Vectors run across the channels.
#include <algorithm>
#include <tuple>
#include <utility>

#include "backends/cpu/dense/convolution.h"
#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/read_ahead.h"
#include "backends/cpu/targets.h"
#include "tensor/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

/// Calls `tile` with each pair of whole vectors of channels, and then with each that is left.
template <class T, class Tile>
HWY_INLINE void across_channels(int64_t channels, const Tile& tile) {
  constexpr int64_t kLanes = kLanesOf<T>;
  int64_t channel = 0;
  for (; channel + 2 * kLanes <= channels; channel += 2 * kLanes) {
    tile(std::integral_constant<int, 2>(), channel, kLanes);
  }
  for (; channel < channels; channel += kLanes) {
    tile(std::integral_constant<int, 1>(), channel, channels - channel);
  }
}

/// For each lane, that of one member of its group.
template <class T>
HWY_INLINE auto members_of(int64_t group, int64_t member) {
  const hn::RebindToSigned<Full<T>> d;
  const auto firsts = hn::And(hn::Iota(d, 0), hn::Set(d, -group));
  return hn::IndicesFromVec(Full<T>(), firsts + hn::Set(d, member));
}

/// The results of `kRows` pixels from `first`.
template <class T, int kRows, bool kGrouped>
void filter_pixels(const PixelBox& box, const PixelOffsets& pixels, int64_t first, int64_t channels,
                   const ConvOperands<T>& pass, ReadAhead& ahead) {
  constexpr int64_t kLanes = kLanesOf<T>;
  const T* sources[kRows];
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
    sources[r] = pass.source + pixels.source[first + r];
  }
  across_channels<T>(channels, [&](auto vectors, int64_t channel, int64_t count) HWY_ATTR {
    constexpr int kVectors = decltype(vectors)::value;
    VectorOf<T> sums[kRows][kVectors];
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(Full<T>());
    }
    ahead.advance(kRows * kVectors * std::ssize(box.taps));
    const int64_t group = kGrouped ? pass.group : 1;
    for (int64_t member = 0; member < group; ++member) {
      const auto lanes = members_of<T>(group, member);
      for (const Segment& tap : box.taps) {
        PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
          const int64_t at = channel + v * kLanes;
          const auto weight = load_up_to(
              pass.filter.template as<T>() + (tap.b * group + member) * channels + at, count);
          PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
            auto source = load_up_to(sources[r] + tap.a + at, count);
            if constexpr (kGrouped) source = hn::TableLookupLanes(source, lanes);
            sums[r][v] = hn::MulAdd(source, weight, sums[r][v]);
          }
        }
      }
    }
    store_tile(sums, pass.epilogue, pass.result, pixels.result + first, channel, count);
  });
  pass.epilogue.activate(pass.result, {.offsets = pixels.result}, first, first + kRows, channels);
}

/// Adds to the gradient, a row for each tap, of `kRows` taps from `first`.
template <class T, int kRows>
void sum_taps(const PixelBox& box, const PixelOffsets& pixels, int64_t first, int64_t channels,
              const WeightGradOperands<T>& pass, ReadAhead& ahead) {
  constexpr int64_t kLanes = kLanesOf<T>;
  const T* inputs[kRows];
  int64_t rows[kRows];
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
    inputs[r] = pass.input + box.taps[first + r].a;
    rows[r] = box.taps[first + r].b * channels;
  }
  across_channels<T>(channels, [&](auto vectors, int64_t channel, int64_t count) HWY_ATTR {
    constexpr int kVectors = decltype(vectors)::value;
    VectorOf<T> sums[kRows][kVectors];
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(Full<T>());
    }
    ahead.advance(kRows * kVectors * pixels.count);
    for (int64_t i = 0; i < pixels.count; ++i) {
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
        const int64_t at = channel + v * kLanes;
        const auto cotangent = load_up_to(pass.cotangent + pixels.result[i] + at, count);
        PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
          sums[r][v] = hn::MulAdd(load_up_to(inputs[r] + pixels.source[i] + at, count), cotangent,
                                  sums[r][v]);
        }
      }
    }
    store_tile(sums, Epilogue<T>{.addend = pass.gradient}, pass.gradient, rows, channel, count);
  });
}

template <class T, bool kGrouped = false>
void filter_all(const PixelBox& box, const PixelOffsets& pixels, int64_t channels,
                const ConvOperands<T>& pass, ReadAhead& ahead) {
  if constexpr (!kGrouped && sizeof(T) == sizeof(float)) {
    if (pass.group > 1) return filter_all<T, true>(box, pixels, channels, pass, ahead);
  }
  int64_t i = 0;
  for (; i + kTileRows <= pixels.count; i += kTileRows)
    filter_pixels<T, kTileRows, kGrouped>(box, pixels, i, channels, pass, ahead);
  for (; i + 2 <= pixels.count; i += 2)
    filter_pixels<T, 2, kGrouped>(box, pixels, i, channels, pass, ahead);
  if (i < pixels.count) filter_pixels<T, 1, kGrouped>(box, pixels, i, channels, pass, ahead);
}

template <class T>
void sum_all(const PixelBox& box, const PixelOffsets& pixels, int64_t channels,
             const WeightGradOperands<T>& pass, ReadAhead& ahead) {
  const auto taps = static_cast<int64_t>(box.taps.size());
  int64_t i = 0;
  for (; i + 5 <= taps; i += 5) sum_taps<T, 5>(box, pixels, i, channels, pass, ahead);
  for (; i + 4 <= taps; i += 4) sum_taps<T, 4>(box, pixels, i, channels, pass, ahead);
  for (; i < taps; ++i) sum_taps<T, 1>(box, pixels, i, channels, pass, ahead);
}

auto loops() {
  return std::tuple(&filter_all<float>, &filter_all<double>, &sum_all<float>, &sum_all<double>);
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

HWY_EXPORT(loops);

/// The loop that takes `Operands`.
template <class Operands>
auto loop_for() {
  return std::get<void (*)(const PixelBox&, const PixelOffsets&, int64_t, const Operands&,
                           ReadAhead&)>(HWY_DYNAMIC_DISPATCH(loops)());
}

/// Two images, in parts that are small enough for their boxes to meet in the cache.
template <class T>
class Parts {
 public:
  Parts(const std::vector<PixelBox>& boxes, int64_t channels, std::span<const T> source,
        const T* result, const T* gate = nullptr)
      : boxes_(boxes), source_(source), gate_(gate) {
    int64_t pixels = 0;
    for (const PixelBox& box : boxes) {
      pixels += box.pixels;
      work_ += box.pixels * std::ssize(box.taps) * divide_up(channels, tiles<T>().lanes);
    }
    result_ = {result, static_cast<size_t>(pixels * channels)};
    workers = workers_for(pixels, work_ / pixels + 2 * divide_up(channels, tiles<T>().lanes));
    const int64_t bytes = bytes_of<T>(std::ssize(source_) + std::ssize(result_));
    count = round_up(divide_up(bytes, block_bytes()), workers);
    streams_ = bytes > kCachedBytes;
  }

  /// Runs the loop that takes `Operands` on a share of the parts, `most` pixels at a time.
  template <class Operands>
  void run(const Share& share, int64_t most, int64_t channels, const Operands& operands) const {
    const auto loop = loop_for<Operands>();
    for (int64_t part = share.begin; part < share.end; ++part) {
      const auto next_of = [&](const T* data, size_t size) {
        return streams_ ? parts_of(data, static_cast<int64_t>(size), part + 1, part + 2, count)
                        : Upcoming{};
      };
      ReadAhead ahead({next_of(source_.data(), source_.size()),
                       next_of(result_.data(), result_.size()), next_of(gate_, result_.size())},
                      work_ / count);
      for (const PixelBox& box : boxes_) {
        for_pixels(box, part, count, most, [&](const PixelOffsets& pixels) {
          loop(box, pixels, channels, operands, ahead);
        });
      }
    }
  }

  int workers;
  int64_t count;

 private:
  const std::vector<PixelBox>& boxes_;
  std::span<const T> source_;
  std::span<const T> result_;
  const T* gate_;
  int64_t work_ = 0;  ///< In vector multiply-adds.
  bool streams_;
};

}  // namespace

template <class T>
void convolve_depthwise(const std::vector<PixelBox>& boxes, int64_t channels, int64_t source_size,
                        const ConvOperands<T>& pass) {
  const Parts<T> parts(boxes, channels, {pass.source, static_cast<size_t>(source_size)},
                       pass.result, pass.epilogue.gate);
  parallel(parts.workers, parts.count,
           [&](const Share& share) { parts.run(share, kMostPixels, channels, pass); });
}

template <class T>
void weight_gradient_depthwise(const Convolution& shape, const std::vector<PixelBox>& boxes,
                               const WeightGradOperands<T>& pass, Allocator& scratch) {
  const int64_t channels = shape.outputs;
  const int64_t size = shape.taps() * channels;
  const Parts<T> parts(boxes, channels,
                       {pass.input, static_cast<size_t>(shape.input_pixels() * channels)},
                       pass.cotangent);
  const Workspace<T> partial(scratch, parts.workers - 1, size);
  // The pixels of one call are read once for each few taps and channels, so they must stay in the
  // cache.
  const int64_t most = std::clamp<int64_t>(2048 / channels, 2 * kTileRows, 4 * kTileRows);
  parallel(parts.workers, parts.count, [&](const Share& share) {
    const WeightGradOperands<T> own{pass.input, pass.cotangent,
                                    share.worker == 0 ? pass.gradient : partial[share.worker - 1]};
    std::fill_n(own.gradient, size, T{0});
    parts.run(share, most, channels, own);
  });
  add_partial_sums(partial, parts.workers - 1, size, pass.gradient);
}

template void convolve_depthwise(const std::vector<PixelBox>&, int64_t, int64_t,
                                 const ConvOperands<float>&);
template void convolve_depthwise(const std::vector<PixelBox>&, int64_t, int64_t,
                                 const ConvOperands<double>&);
template void weight_gradient_depthwise(const Convolution&, const std::vector<PixelBox>&,
                                        const WeightGradOperands<float>&, Allocator&);
template void weight_gradient_depthwise(const Convolution&, const std::vector<PixelBox>&,
                                        const WeightGradOperands<double>&, Allocator&);

}  // namespace pullback::cpu
#endif
