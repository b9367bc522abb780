// 3 x 3 convolutions with a quarter of the multiplications. Tiles and filter are transformed, and
// multiplied in one small product for each of 36 points.
//
// A transformed filter is four times as large, so none is kept between calls: it is made anew from
// the packed one, and if it is large, a piece at a time that never leaves the cache.
//
// The transforms mix a whole tile, and so would spread an infinity or a NaN over it. Results that
// meet one are computed directly instead.
#include "backends/cpu/dense/winograd.h"

namespace pullback::cpu {
namespace {

using namespace winograd;

/// The largest filter that is transformed whole, and the weights of each tap in a piece of another.
constexpr int64_t kMostResidentBytes = 10 << 20;
constexpr int64_t kPiece = 2048;

/// A convolution or its transpose.
class Filtering {
 public:
  Filtering(const Convolution& shape, ConvDirection direction, const FilterLayout& layout,
            const ConvOperands<float>& pass)
      : tiling_(shape, direction),
        division_(shape, tiling_),
        layout_(layout),
        pass_(pass),
        flipped_(direction == ConvDirection::kBackward),
        width_(tiles<float>().width_at(0, layout.results)),
        pitch_(round_up(layout.sources, kLine)) {
    const int64_t whole_bytes = bytes_of<float>(kPoints * layout.sources * layout.results);
    constexpr int64_t kMostTiles = 11 * kTileRows;
    resident_ = division_.most_tiles() > kMostTiles && whole_bytes <= kMostResidentBytes;
    if (resident_) {
      // Few enough tiles to stay in the cache; but more, if the filter is too large to stay there.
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
             {pass_.epilogue.addend, pass_.epilogue.gate, &std::as_const(*pass_.result)}) {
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
    const WeightPointer<float> panel = pass_.filter + column * layout_.height;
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
    GemmBlock<float> block{.rows = count,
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
        upcoming = size > 0 ? (pass_.filter + ahead).upcoming(size) : Upcoming{};
      }
      multiply_points(block, sources.at(first), filter, sums, first > 0,
                      resident_ && !images.empty() ? images : std::span(&upcoming, 1));
    }
  }

  void write_results(int64_t first, int64_t count, int64_t channel, int64_t channels,
                     Planes sums) const {
    const auto output = transforms().output;
    const Epilogue<float> epilogue = pass_.epilogue.at(channel, channel);
    int64_t offsets[kResultSide * kResultSide];
    for (int64_t i = 0; i < count; ++i) {
      tiling_.for_tile<kResultSide>(
          first + i, [&](int64_t pixel, int64_t offset) { offsets[pixel] = offset; });
      const int64_t done =
          output(sums.at(i * band_), channels, epilogue, pass_.result + channel, offsets);
      epilogue.activate(pass_.result + channel, {.offsets = offsets}, 0, std::size(offsets), done);
      if (done < channels) write_directly(first + i, channel + done, channel + channels, offsets);
    }
  }

  /// Computes the channels from `begin` to `end` of one tile with no transforms. Its pixels lie at
  /// `results`.
  void write_directly(int64_t tile, int64_t begin, int64_t end, const int64_t* results) const {
    int64_t sources[kPoints];
    tiling_.for_tile<kSourceSide>(tile,
                                  [&](int64_t pixel, int64_t offset) { sources[pixel] = offset; });
    for (int64_t pixel = 0; pixel < kResultSide * kResultSide; ++pixel) {
      if (results[pixel] < 0) continue;
      const int64_t* corner = sources + pixel / kResultSide * kSourceSide + pixel % kResultSide;
      Segment taps[kTaps];
      size_t count = 0;
      for (int64_t tap = 0; tap < kTaps; ++tap) {
        const int64_t source = corner[tap / 3 * kSourceSide + tap % 3];
        if (source >= 0) taps[count++] = {source, layout_.row(0, flipped_ ? kTaps - 1 - tap : tap)};
      }
      for (int64_t column = begin; column < end; column = round_up(column + 1, width_))
        write_pixel({taps, count}, results[pixel], column);
    }
  }

  /// The sum over `taps` for the pixel at `offset`, from `column` to the end of its panel.
  void write_pixel(std::span<const Segment> taps, int64_t offset, int64_t column) const {
    const int64_t panel = column - column % width_;
    const int64_t width = tiles<float>().width_at(panel, layout_.results);
    const WeightPointer<float> weights = pass_.filter + panel * layout_.height + (column - panel);
    const Epilogue<float> epilogue = pass_.epilogue.at(offset + column, column);
    GemmBlock<float> block{.rows = 1,
                           .columns = std::min(panel + width, layout_.results) - column,
                           .segments = taps,
                           .c = pass_.result + offset + column};
    for (int64_t first = 0; first < layout_.sources; first += layout_.chunk) {
      block.depth = std::min(layout_.chunk, layout_.sources - first);
      block.a = pass_.source + first;
      block.b = {.data = weights + layout_.row(first, 0) * width, .step = width};
      block.epilogue = epilogue.pass(first == 0, first + block.depth == layout_.sources, block.c);
      tiles<float>().multiply(block);
    }
  }

  Tiling tiling_;
  Division division_;
  const FilterLayout& layout_;
  const ConvOperands<float>& pass_;
  bool flipped_;
  int64_t width_;  ///< Of a panel.
  int64_t pitch_;  ///< Of a transformed source.
  bool resident_;  ///< The whole filter is transformed first.
  int64_t group_;  ///< The tiles that are multiplied at a time.
  int64_t depth_;  ///< Source channels multiplied at a time.
  int64_t band_;
  int64_t source_plane_;
  int64_t filter_plane_;
  int64_t result_plane_;
};

}  // namespace

bool suits_winograd(const Convolution& shape, double speedup) {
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
  // Winograd's short products are less efficient, and direct convolution skips the padding.
  constexpr double kMargin = 1.4;
  return kMargin * speedup *
             cost_of(Tiling(shape, ConvDirection::kForward).count, shape.inputs, shape.outputs) <
         direct;
}

void convolve_by_winograd(const Convolution& shape, ConvDirection direction,
                          const FilterLayout& layout, const ConvOperands<float>& pass,
                          Allocator& scratch) {
  Filtering(shape, direction, layout, pass).run(scratch);
}

}  // namespace pullback::cpu
