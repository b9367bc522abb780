#include "backends/cpu/dense/depthwise_rows.h"

#include <algorithm>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/depthwise_rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPixels = 8;
constexpr int64_t kLanes = kLanesOf<float>;

/// Up to `kPixels` neighbours in a row of the result.
struct RowTile {
  int64_t source;  ///< The offset of their first tap, which may lie left of the image.
  int64_t row_step;
  int64_t rows;         ///< Of taps that meet the image.
  unsigned columns;     ///< A bit for each column from that tap on, which is set if it is read.
  const float* filter;  ///< At the first of those rows.
  int64_t pixels;
  int64_t offsets[kPixels];  ///< In the result. Those past `pixels` repeat the first.
};

template <int kTaps, int kStride, bool kIsWhole>
HWY_INLINE void filter_channels(const RowTile& tile, int64_t channels, int64_t channel,
                                const ConvOperands<float>& pass) {
  const int64_t count = kIsWhole ? kLanes : channels - channel;
  VectorOf<float> sums[kPixels][1];
  PULLBACK_UNROLL for (int r = 0; r < kPixels; ++r) sums[r][0] = hn::Zero(Full<float>());
  const float* filter = tile.filter + channel;
  for (int64_t row = 0; row < tile.rows; ++row) {
    VectorOf<float> weights[kTaps];
    PULLBACK_UNROLL for (int tap = 0; tap < kTaps; ++tap, filter += channels) {
      weights[tap] = load_up_to(filter, count);
    }
    int64_t at = tile.source + row * tile.row_step + channel;
    unsigned columns = tile.columns;
    // Otherwise GCC computes every column's offset and test ahead of the loop, and spills them.
    asm("" : "+r"(columns));
    PULLBACK_UNROLL for (int column = 0; column < (kPixels - 1) * kStride + kTaps; ++column) {
      if (HWY_LIKELY((columns >> column & 1) != 0)) {
        const auto source = load_up_to(pass.source + at, count);
        PULLBACK_UNROLL for (int r = 0; r < kPixels; ++r) {
          const int tap = column - r * kStride;
          if (tap >= 0 && tap < kTaps) sums[r][0] = hn::MulAdd(source, weights[tap], sums[r][0]);
        }
      }
      at += channels;
      asm("" : "+r"(at));
    }
  }
  if (tile.pixels < kPixels) {
    PULLBACK_UNROLL for (int r = 1; r < kPixels; ++r) {
      if (r >= tile.pixels) sums[r][0] = sums[0][0];
    }
  }
  store_tile(sums, pass.epilogue, pass.result, tile.offsets, channel, count);
}

template <int kTaps, int kStride>
HWY_NOINLINE void filter_rows(const ops::Geometry& geometry, int64_t channels, int64_t first,
                              int64_t last, ConvOperands<float> pass) {
  const ops::WindowAxis down = geometry[0];
  const ops::WindowAxis across = geometry[1];
  RowTile tile{.row_step = across.input * channels};
  for (int64_t y = first; y < last; ++y) {
    const int64_t top = y * down.stride - down.before;
    const int64_t skipped = std::clamp<int64_t>(-top, 0, down.kernel);
    tile.rows = std::min(down.kernel, down.input - top) - skipped;
    tile.filter = pass.filter.as<float>() + skipped * kTaps * channels;
    for (int64_t x = 0; x < across.output; x += kPixels) {
      tile.pixels = std::min<int64_t>(kPixels, across.output - x);
      const int64_t left = x * kStride - across.before;
      const auto bits_up_to = [&](int64_t column) {
        return (1U << std::clamp<int64_t>(column - left, 0, (tile.pixels - 1) * kStride + kTaps)) -
               1;
      };
      tile.columns = bits_up_to(across.input) & ~bits_up_to(0);
      tile.source = ((top + skipped) * across.input + left) * channels;
      PULLBACK_UNROLL for (int r = 0; r < kPixels; ++r) {
        tile.offsets[r] = (y * across.output + x + (r < tile.pixels ? r : 0)) * channels;
      }
      int64_t channel = 0;
      for (; channel + kLanes <= channels; channel += kLanes)
        filter_channels<kTaps, kStride, true>(tile, channels, channel, pass);
      if (channel < channels) filter_channels<kTaps, kStride, false>(tile, channels, channel, pass);
    }
    pass.epilogue.activate(pass.result, {across.output * channels}, y, y + 1,
                           across.output * channels);
  }
}

void filter_any_rows(const ops::Geometry& geometry, int64_t channels, int64_t first, int64_t last,
                     const ConvOperands<float>& pass) {
  const bool skips = geometry[1].stride == 2;
  const auto loop = geometry[1].kernel == 3 ? (skips ? filter_rows<3, 2> : filter_rows<3, 1>)
                                            : (skips ? filter_rows<5, 2> : filter_rows<5, 1>);
  loop(geometry, channels, first, last, pass);
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(filter_any_rows);

bool suits_depthwise_rows(const ops::Geometry& geometry) {
  if (geometry.size() != 2) return false;
  const ops::WindowAxis& across = geometry[1];
  return (across.kernel == 3 || across.kernel == 5) && across.stride <= 2 && across.dilation == 1 &&
         geometry[0].dilation == 1;
}

void convolve_depthwise_rows(const ops::Geometry& geometry, int64_t channels, int64_t first,
                             int64_t last, const ConvOperands<float>& pass) {
  HWY_DYNAMIC_DISPATCH(filter_any_rows)(geometry, channels, first, last, pass);
}

}  // namespace pullback::cpu
#endif
