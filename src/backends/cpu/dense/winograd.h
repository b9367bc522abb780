#pragma once

#include <algorithm>

#include "backends/cpu/dense/convolution.h"
#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/winograd_transforms.h"
#include "tensor/parallel.h"

// What Winograd's convolutions share with the gradient of their weights: tiles, and their products.
namespace pullback::cpu::winograd {

inline constexpr int64_t kTaps = 9;
inline constexpr int64_t kLine = kAlignment / sizeof(float);
/// The channels of a result that are transformed together.
inline constexpr int64_t kBand = 64;
/// What a vector of transforms costs, in vector multiply-adds.
inline constexpr double kTransformCost = 180;

/// At least `size`, and an odd number of cache lines: rows so far apart use every set of the cache.
inline int64_t staggered(int64_t size) { return (divide_up(size, kLine) | 1) * kLine; }

struct TiledImage {
  int64_t height;
  int64_t width;
  int64_t channels;
};

/// The 4 x 4 tiles that cover a result, and the 6 x 6 tiles of the source that they read.
struct Tiling {
  TiledImage source;
  TiledImage result;
  int64_t top;  ///< The source's padding.
  int64_t left;
  int64_t down;
  int64_t across;
  int64_t count;

  Tiling(const Convolution& shape, ConvDirection direction) {
    const ops::WindowAxis& y = shape.geometry[0];
    const ops::WindowAxis& x = shape.geometry[1];
    const bool forward = direction == ConvDirection::kForward;
    source = {y.input, x.input, shape.inputs};
    result = {y.output, x.output, shape.outputs};
    if (!forward) std::swap(source, result);
    top = forward ? y.before : 2 - y.before;
    left = forward ? x.before : 2 - x.before;
    down = divide_up(result.height, kResultSide);
    across = divide_up(result.width, kResultSide);
    count = shape.batch * down * across;
  }

  /// Calls `visit` with the index and the offset of each pixel of a tile; -1 outside the image.
  template <int64_t kSide, class Visit>
  void for_tile(int64_t tile, Visit visit) const {
    const TiledImage& image = kSide == kSourceSide ? source : result;
    const int64_t y = tile / across % down * kResultSide - (kSide == kSourceSide ? top : 0);
    const int64_t x = tile % across * kResultSide - (kSide == kSourceSide ? left : 0);
    const int64_t corner = (tile / across / down * image.height + y) * image.width + x;
    for (int64_t i = 0; i < kSide; ++i) {
      const bool inside = y + i >= 0 && y + i < image.height;
#pragma GCC unroll 6
      for (int64_t j = 0; j < kSide; ++j) {
        const int64_t offset = (corner + i * image.width + j) * image.channels;
        visit(i * kSide + j, inside && x + j >= 0 && x + j < image.width ? offset : -1);
      }
    }
  }

  /// The part of an image that matches `tiles` tiles from `first`, a row of tiles further on.
  [[nodiscard]] Upcoming ahead(const float* data, const TiledImage& image, int64_t first,
                               int64_t tiles) const {
    const int64_t size = count / down / across * image.height * image.width * image.channels;
    return parts_of(data, size, first + across, first + across + tiles, count);
  }

  /// Transforms `channels` of `tiles` tiles from `first`, into rows that are `pitch` apart.
  template <int64_t kSide>
  void transform(const float* image, const float* zeros, int64_t first, int64_t tiles,
                 int64_t channels, Planes to, int64_t pitch) const {
    const auto run = kSide == kSourceSide ? transforms().input : transforms().cotangent;
    const float* pixels[kSide * kSide];
    for (int64_t i = 0; i < tiles; ++i) {
      for_tile<kSide>(first + i, [&](int64_t pixel, int64_t offset) {
        pixels[pixel] = offset < 0 ? zeros : image + offset;
      });
      run(pixels, channels, to.at(i * pitch));
    }
  }
};

/// The time, in vector multiply-adds, of `tiles` tiles for which the filter is transformed once.
inline double cost_of(int64_t tiles, int64_t sources, int64_t results) {
  const int64_t lanes = cpu::tiles<float>().lanes;
  const auto in = static_cast<double>(divide_up(sources, lanes));
  const auto out = static_cast<double>(divide_up(results, lanes));
  const double weights = static_cast<double>(sources) * out;
  return static_cast<double>(tiles) * (kPoints * weights + kTransformCost * (in + out)) +
         kTransformCost * weights;
}

/// How workers share out the tiles and the bands of channels.
struct Division {
  int64_t down = 1;
  int64_t across = 1;
  int64_t tiles;
  int64_t channels;

  Division(const Convolution& shape, const Tiling& tiling)
      : tiles(tiling.count), channels(tiling.result.channels) {
    const int64_t bands = divide_up(channels, kBand);
    const int64_t workers = workers_for_sums(shape.multiply_adds() / 3, tiles * bands);
    const auto cost = [&](int64_t rows, int64_t columns) {
      return cost_of(divide_up(tiles, rows), tiling.source.channels,
                     std::min(channels, divide_up(bands, columns) * kBand));
    };
    for (int64_t columns = 1; columns <= std::min(workers, bands); ++columns) {
      const int64_t rows = std::min(workers / columns, tiles);
      if (cost(rows, columns) < cost(down, across)) {
        down = rows;
        across = columns;
      }
    }
  }

  [[nodiscard]] int workers() const { return static_cast<int>(down * across); }
  [[nodiscard]] int64_t most_tiles() const { return divide_up(tiles, down); }
  [[nodiscard]] Share tiles_of(int worker) const {
    return {tiles * (worker / across) / down, tiles * (worker / across + 1) / down};
  }
  [[nodiscard]] Share channels_of(int worker) const {
    const int64_t bands = divide_up(channels, kBand);
    return {bands * (worker % across) / across * kBand,
            std::min(channels, bands * (worker % across + 1) / across * kBand)};
  }
};

/// The product of each point's planes. `block` describes the first. Up to four ranges are fetched.
inline void multiply_points(GemmBlock<float> block, Planes a, Planes b, Planes c, bool adds,
                            std::span<const Upcoming> upcoming) {
  static constexpr Segment kWhole;
  const auto multiply = tiles<float>().multiply;
  block.segments = {&kWhole, 1};
  for (int64_t point = 0; point < kPoints; ++point) {
    block.a = a.data + point * a.step;
    block.b.data = b.data + point * b.step;
    block.c = c.data + point * c.step;
    block.epilogue.addend = adds ? block.c : nullptr;
    if (!upcoming.empty()) {
      const int64_t turns = kPoints / std::ssize(upcoming);
      const Upcoming& next = upcoming[point / turns];
      block.upcoming = parts_of(static_cast<const char*>(next.data), next.bytes, point % turns,
                                point % turns + 1, turns);
    }
    multiply(block);
  }
}

}  // namespace pullback::cpu::winograd
