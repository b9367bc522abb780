#pragma once

#include <vector>

#include "pullback/ops/image.h"

// The parts of `resize` and `grid_sample`, for ops that read an image at other positions.
namespace pullback::ops {

/// Where each of `count` outputs reads an axis of `length` that is enlarged by `scale`, as f64.
Tensor aligned_positions(const Tensor& length, const Tensor& count, const Tensor& scale,
                         Alignment alignment);

/// The floats `x` read along `axis` at a vector of `positions`. `scale` matters to antialiasing.
Tensor resample(const Tensor& x, std::int64_t axis, const Tensor& positions, const Tensor& scale,
                const ResizeOptions& options);

/// The pixels along one axis that make up the value at each position, on a new last axis.
struct Taps {
  Tensor indices;
  Tensor weights;
};

Taps taps_at(const Tensor& positions, const Tensor& length, const GridSampleOptions& options = {});

/// An image, ready to be read at many points.
class Pixels {
 public:
  explicit Pixels(const Tensor& image);

  /// Each pixel that a point touches, times its weight: [points..., taps, channels]. `examples`
  /// and the taps of each spatial axis broadcast to the shape of the points.
  [[nodiscard]] Tensor weighted(const Tensor& examples, const std::vector<Taps>& axes) const;

 private:
  Tensor shape_;
  Tensor rows_;
};

}  // namespace pullback::ops
