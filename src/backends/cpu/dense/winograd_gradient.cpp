// The gradient of a 3 x 3 weight, by the adjoints of Winograd's transforms.
#include <atomic>

#include "backends/cpu/dense/winograd.h"

namespace pullback::cpu {
namespace {

using namespace winograd;

/// A weight's gradient: for each point, a product that sums over the tiles.
class Correlation {
 public:
  Correlation(const Convolution& shape, const WeightGradOperands<float>& pass)
      : tiling_(shape, ConvDirection::kForward),
        division_(shape, tiling_),
        pass_(pass),
        inputs_(shape.inputs),
        outputs_(shape.outputs),
        pitch_(staggered(inputs_)),
        band_(std::min(kBand, round_up(outputs_, kLine))),
        group_(even_part(division_.most_tiles(), 128)),
        height_(even_part(inputs_, 4 * kTileRows, kTileRows)) {}

  /// Returns whether all sums were finite. If not, the gradient is of no use.
  [[nodiscard]] bool run(Allocator& scratch) const {
    const int64_t size = outputs_ * inputs_ * kTaps;

    const int64_t planes[] = {staggered(group_ * pitch_), staggered(group_ * band_),
                              staggered(height_ * band_)};
    const int64_t planes_size = kPoints * (planes[0] + planes[1] + planes[2]);

    const Workspace<float> workspace(scratch, division_.workers(), planes_size);
    const Workspace<float> partial(scratch, division_.down - 1, size);
    const Array zeros = Array::zeros(DType::kFloat32, {std::max(inputs_, band_)}, scratch);
    std::atomic<bool> is_finite = true;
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
            if (!sum_block(rows, columns, count, sources.at(row), cotangents, sums,
                           first > own.begin, gradient + row * outputs_ + column,
                           std::exchange(upcoming, {}))) {
              is_finite = false;
              return;
            }
          }
        }
      }
    });
    if (is_finite) add_partial_sums(partial, division_.down - 1, size, pass_.gradient);
    return is_finite;
  }

 private:
  /// Writes, or `adds` to, the gradient of `rows` input channels and `columns` output channels.
  /// Returns false, and stops, at sums that are not finite.
  [[nodiscard]] bool sum_block(int64_t rows, int64_t columns, int64_t count, Planes sources,
                               Planes cotangents, Planes sums, bool adds, float* taps,
                               std::span<const Upcoming> upcoming) const {
    const GemmBlock<float> block{.rows = rows,
                                 .columns = round_up(columns, tiles<float>().lanes),
                                 .depth = count,
                                 .a_rows = {1},
                                 .a_step = pitch_,
                                 .b = {.step = band_},
                                 .c_rows = {band_}};
    multiply_points(block, sources, cotangents, sums, false, upcoming);
    const auto gradient = transforms().gradient;
    for (int64_t i = 0; i < rows; ++i) {
      if (!gradient(sums.at(i * band_), columns, adds, taps + i * outputs_, inputs_ * outputs_))
        return false;
    }
    return true;
  }

  Tiling tiling_;
  Division division_;
  const WeightGradOperands<float>& pass_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t pitch_;   ///< Of a transformed input.
  int64_t band_;    ///< The output channels that are multiplied at a time.
  int64_t group_;   ///< Tiles multiplied at a time.
  int64_t height_;  ///< Input channels multiplied at a time.
};

}  // namespace

void weight_gradient_by_winograd(const Convolution& shape, const WeightGradOperands<float>& pass,
                                 Allocator& scratch) {
  if (!Correlation(shape, pass).run(scratch)) weight_gradient_directly(shape, pass, scratch);
}

}  // namespace pullback::cpu
