// 3 x 3 convolutions with a quarter of the multiplications. Tiles and filter are transformed, and
// multiplied in one small product for each of 36 points.
//
// A transformed filter is four times as large, so none is kept between calls: it is made anew from
// the packed one, and if it is large, a piece at a time that never leaves the cache.
#include <algorithm>

#include "cpu/dense/convolution.h"
#include "cpu/dense/gemm.h"
#include "cpu/dense/transforms.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

constexpr int64_t kTaps = 9;
constexpr int64_t kLine = kAlignment / sizeof(float);
/// The channels of a result that are transformed together.
constexpr int64_t kBand = 64;
/// The largest filter that is transformed whole, and the weights of each tap in a piece of another.
constexpr int64_t kMostResidentBytes = 10 << 20;
constexpr int64_t kPiece = 2048;
/// What a vector of transforms costs, in vector multiply-adds.
constexpr double kTransformCost = 180;

/// At least `size`, and an odd number of cache lines: rows so far apart use every set of the cache.
int64_t staggered(int64_t size) { return (divide_up(size, kLine) | 1) * kLine; }

struct Image {
  int64_t height;
  int64_t width;
  int64_t channels;
};

/// The 4 x 4 tiles that cover a result, and the 6 x 6 tiles of the source that they read.
struct Tiling {
  Image source;
  Image result;
  int64_t top;  ///< The source's padding.
  int64_t left;
  int64_t down;
  int64_t across;
  int64_t count;

  Tiling(const Convolution& shape, Direction direction) {
    const ops::WindowAxis& y = shape.geometry[0];
    const ops::WindowAxis& x = shape.geometry[1];
    const bool forward = direction == Direction::kForward;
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
    const Image& image = kSide == kSourceSide ? source : result;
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
  [[nodiscard]] Upcoming ahead(const float* data, const Image& image, int64_t first,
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
double cost_of(int64_t tiles, int64_t sources, int64_t results) {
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
void multiply_points(Block<float> block, Planes a, Planes b, Planes c, bool adds,
                     std::span<const Upcoming> upcoming) {
  static constexpr Segment kWhole;
  const auto multiply = tiles<float>().multiply;
  block.segments = {&kWhole, 1};
  for (int64_t point = 0; point < kPoints; ++point) {
    block.a = a.data + point * a.step;
    block.b.data = b.data + point * b.step;
    block.c = c.data + point * c.step;
    block.finish.addend = adds ? block.c : nullptr;
    if (!upcoming.empty()) {
      const int64_t turns = kPoints / std::ssize(upcoming);
      const Upcoming& next = upcoming[point / turns];
      block.upcoming = parts_of(static_cast<const char*>(next.data), next.bytes, point % turns,
                                point % turns + 1, turns);
    }
    multiply(block);
  }
}

/// A convolution or its transpose.
class Filtering {
 public:
  Filtering(const Convolution& shape, Direction direction, const FilterLayout& layout,
            const Pass<float>& pass)
      : tiling_(shape, direction),
        division_(shape, tiling_),
        layout_(layout),
        pass_(pass),
        flipped_(direction == Direction::kBackward),
        width_(tiles<float>().width_at(0, layout.results)),
        pitch_(round_up(layout.sources, kLine)) {
    const int64_t whole_bytes = bytes_of<float>(kPoints * layout.sources * layout.results);
    constexpr int64_t kMostTiles = 11 * kTileRows;
    resident_ = division_.most_tiles() > kMostTiles && whole_bytes <= kMostResidentBytes;
    if (resident_) {
      // The tiles stay in the cache, but a filter that does not must serve more of them.
      const int64_t tile_bytes =
          bytes_of<float>(kPoints * (pitch_ + std::min(kBand, layout.results)));
      const int64_t least = (whole_bytes > 4 * block_bytes() ? 8 : 4) * kTileRows;
      group_ = even_part(division_.most_tiles(),
                         std::clamp(2 * block_bytes() / tile_bytes, least, kMostTiles), kTileRows);
      depth_ = layout.sources;
    } else {
      group_ = even_part(division_.most_tiles(), kMostTiles, kTileRows);
      depth_ = std::min(layout.sources, kPiece / width_);
    }
    source_plane_ = staggered(group_ * pitch_);
    filter_plane_ = staggered(depth_ * width_);
    band_ = std::min(kBand, round_up(layout.results, kLine));
    result_plane_ = staggered(group_ * band_);
  }

  void run(Allocator& scratch) const {
    const int64_t panels = divide_up(layout_.results, width_);
    const Workspace<float> filters(scratch, resident_ ? panels : division_.workers(),
                                   kPoints * filter_plane_);
    const Workspace<float> workspace(scratch, division_.workers(),
                                     kPoints * (source_plane_ + result_plane_));
    const Array zeros = Array::zeros(DType::kFloat32, {pitch_}, scratch);
    if (resident_) {
      parallel(division_.workers(), panels * depth_, [&](const Share& share) {
        for (int64_t i = share.begin; i < share.end;) {
          const int64_t count = std::min(share.end - i, depth_ - i % depth_);
          const int64_t column = i / depth_ * width_;
          const int64_t width = tiles<float>().width_at(column, layout_.results);
          transform_filter(column, i % depth_, count,
                           {filters[i / depth_] + i % depth_ * width, filter_plane_});
          i += count;
        }
      });
    }
    parallel(division_.workers(), division_.workers(), [&](const Share& share) {
      const Share own = division_.tiles_of(share.worker);
      const Share channels = division_.channels_of(share.worker);
      const Planes sources{workspace[share.worker], source_plane_};
      const Planes sums{sources.data + kPoints * source_plane_, result_plane_};
      for (int64_t first = own.begin; first < own.end; first += group_) {
        const int64_t count = std::min(group_, own.end - first);
        tiling_.transform<kSourceSide>(pass_.source, zeros.as<float>(), first, count,
                                       layout_.sources, sources, pitch_);
        Upcoming images[4] = {tiling_.ahead(pass_.source, tiling_.source, first + count, count)};
        size_t ranges = 1;
        for (const float* image :
             {pass_.finish.addend, pass_.finish.gate, &std::as_const(*pass_.result)}) {
          if (image != nullptr)
            images[ranges++] = tiling_.ahead(image, tiling_.result, first, count);
        }
        std::span<const Upcoming> upcoming(images, ranges);
        for (int64_t band = channels.begin; band < channels.end; band += kBand) {
          const int64_t end = std::min(channels.end, band + kBand);
          for (int64_t column = band; column < end; column += width_) {
            multiply_panel(count, column, sources,
                           {filters[resident_ ? column / width_ : share.worker], filter_plane_},
                           sums.at(column - band), std::exchange(upcoming, {}));
          }
          write_results(first, count, band, end - band, sums);
        }
      }
    });
  }

 private:
  /// Transforms `count` source channels from `first`, of the panel at `column`.
  void transform_filter(int64_t column, int64_t first, int64_t count, Planes to) const {
    const int64_t width = tiles<float>().width_at(column, layout_.results);
    const float* panel = pass_.filter + column * layout_.height;
    const int64_t tap_step = layout_.chunk * width * (flipped_ ? -1 : 1);
    for (int64_t done = 0; done < count;) {
      const int64_t channel = first + done;
      const int64_t length = std::min(count - done, layout_.chunk - channel % layout_.chunk);
      transforms().filter(panel + layout_.row(channel, flipped_ ? kTaps - 1 : 0) * width, tap_step,
                          length * width, to.at(done * width));
      done += length;
    }
  }

  void multiply_panel(int64_t count, int64_t column, Planes sources, Planes filter, Planes sums,
                      std::span<const Upcoming> images) const {
    const int64_t width = tiles<float>().width_at(column, layout_.results);
    Block<float> block{.rows = count,
                       .columns = width,
                       .a_rows = {pitch_},
                       .b = {.step = width},
                       .c_rows = {band_}};
    for (int64_t first = 0; first < layout_.sources; first += depth_) {
      block.depth = std::min(depth_, layout_.sources - first);
      Upcoming upcoming{filter.data + filter.step, bytes_of<float>(kPoints * filter.step)};
      if (!resident_) {
        transform_filter(column, first, block.depth, filter);
        // The packed filter is fetched a chunk ahead.
        const int64_t ahead = column * layout_.height + (first + layout_.chunk) * kTaps * width;
        const int64_t size = std::min(block.depth * kTaps * width, layout_.size() - ahead);
        upcoming = size > 0 ? Upcoming{pass_.filter + ahead, bytes_of<float>(size)} : Upcoming{};
      }
      multiply_points(block, sources.at(first), filter, sums, first > 0,
                      resident_ && !images.empty() ? images : std::span(&upcoming, 1));
    }
  }

  void write_results(int64_t first, int64_t count, int64_t channel, int64_t channels,
                     Planes sums) const {
    const auto output = transforms().output;
    const Finish<float> finish = pass_.finish.at(channel, channel);
    int64_t offsets[kResultSide * kResultSide];
    for (int64_t i = 0; i < count; ++i) {
      tiling_.for_tile<kResultSide>(
          first + i, [&](int64_t pixel, int64_t offset) { offsets[pixel] = offset; });
      output(sums.at(i * band_), channels, finish, pass_.result + channel, offsets);
      finish.activate(pass_.result + channel, {.offsets = offsets}, 0, std::size(offsets),
                      channels);
    }
  }

  Tiling tiling_;
  Division division_;
  const FilterLayout& layout_;
  const Pass<float>& pass_;
  bool flipped_;
  int64_t width_;  ///< Of a panel.
  int64_t pitch_;  ///< Of a transformed source.
  bool resident_;  ///< The whole filter is transformed first.
  int64_t group_;  ///< The tiles that are multiplied at a time.
  int64_t depth_;  ///< The source channels that are.
  int64_t band_;
  int64_t source_plane_;
  int64_t filter_plane_;
  int64_t result_plane_;
};

/// A weight's gradient: for each point, a product that sums over the tiles.
class Correlation {
 public:
  Correlation(const Convolution& shape, const WeightPass<float>& pass)
      : tiling_(shape, Direction::kForward),
        division_(shape, tiling_),
        pass_(pass),
        inputs_(shape.inputs),
        outputs_(shape.outputs),
        pitch_(staggered(inputs_)),
        band_(std::min(kBand, round_up(outputs_, kLine))),
        group_(even_part(division_.most_tiles(), 128)),
        height_(even_part(inputs_, 4 * kTileRows, kTileRows)) {}

  void run(Allocator& scratch) const {
    const int64_t size = outputs_ * inputs_ * kTaps;

    const int64_t planes[] = {staggered(group_ * pitch_), staggered(group_ * band_),
                              staggered(height_ * band_)};
    const int64_t planes_size = kPoints * (planes[0] + planes[1] + planes[2]);

    const Workspace<float> workspace(scratch, division_.workers(), planes_size);
    const Workspace<float> partial(scratch, division_.down - 1, size);
    const Array zeros = Array::zeros(DType::kFloat32, {std::max(inputs_, band_)}, scratch);
    parallel(division_.workers(), division_.workers(), [&](const Share& share) {
      const Share own = division_.tiles_of(share.worker);
      const Share channels = division_.channels_of(share.worker);
      const int64_t slice = share.worker / division_.across;
      float* const gradient = slice == 0 ? pass_.gradient : partial[slice - 1];
      const Planes sources{workspace[share.worker], planes[0]};
      const Planes cotangents{sources.data + kPoints * planes[0], planes[1]};
      const Planes sums{cotangents.data + kPoints * planes[1], planes[2]};
      for (int64_t first = own.begin; first < own.end; first += group_) {
        const int64_t count = std::min(group_, own.end - first);
        tiling_.transform<kSourceSide>(pass_.input, zeros.as<float>(), first, count, inputs_,
                                       sources, pitch_);
        const Upcoming images[] = {
            tiling_.ahead(pass_.input, tiling_.source, first + count, count),
            tiling_.ahead(pass_.cotangent, tiling_.result, first + count, count)};
        std::span<const Upcoming> upcoming(images);
        for (int64_t column = channels.begin; column < channels.end; column += band_) {
          const int64_t columns = std::min(band_, channels.end - column);
          tiling_.transform<kResultSide>(pass_.cotangent + column, zeros.as<float>(), first, count,
                                         columns, cotangents, band_);
          for (int64_t row = 0; row < inputs_; row += height_) {
            const int64_t rows = std::min(height_, inputs_ - row);
            sum_block(rows, columns, count, sources.at(row), cotangents, sums, first > own.begin,
                      gradient + row * outputs_ + column, std::exchange(upcoming, {}));
          }
        }
      }
    });
    add_partial_sums(partial, division_.down - 1, size, pass_.gradient);
  }

 private:
  /// Writes, or `adds` to, the gradient of `rows` input channels and `columns` output channels.
  void sum_block(int64_t rows, int64_t columns, int64_t count, Planes sources, Planes cotangents,
                 Planes sums, bool adds, float* taps, std::span<const Upcoming> upcoming) const {
    const Block<float> block{.rows = rows,
                             .columns = round_up(columns, tiles<float>().lanes),
                             .depth = count,
                             .a_rows = {1},
                             .a_step = pitch_,
                             .b = {.step = band_},
                             .c_rows = {band_}};
    multiply_points(block, sources, cotangents, sums, false, upcoming);
    const auto gradient = transforms().gradient;
    for (int64_t i = 0; i < rows; ++i)
      gradient(sums.at(i * band_), columns, adds, taps + i * outputs_, inputs_ * outputs_);
  }

  Tiling tiling_;
  Division division_;
  const WeightPass<float>& pass_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t pitch_;   ///< Of a transformed input.
  int64_t band_;    ///< The output channels that are multiplied at a time.
  int64_t group_;   ///< The tiles that are.
  int64_t height_;  ///< The input channels that are.
};

}  // namespace

bool suits_winograd(const Convolution& shape) {
  const auto fits = [](const ops::WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (shape.groups != 1 || shape.geometry.size() != 2 ||
      !std::ranges::all_of(shape.geometry, fits) || std::min(shape.inputs, shape.outputs) < 8) {
    return false;
  }

  const int64_t vectors = divide_up(shape.outputs, tiles<float>().lanes);
  const double direct =
      shape.multiply_adds() / static_cast<double>(shape.outputs) * static_cast<double>(vectors);
  // Its short products run further from the peak, and the direct way skips the padding.
  constexpr double kMargin = 1.4;
  return kMargin * cost_of(Tiling(shape, Direction::kForward).count, shape.inputs, shape.outputs) <
         direct;
}

void convolve_by_winograd(const Convolution& shape, Direction direction, const FilterLayout& layout,
                          const Pass<float>& pass, Allocator& scratch) {
  Filtering(shape, direction, layout, pass).run(scratch);
}

void weight_gradient_by_winograd(const Convolution& shape, const WeightPass<float>& pass,
                                 Allocator& scratch) {
  Correlation(shape, pass).run(scratch);
}

}  // namespace pullback::cpu
