#pragma once

#include <cstdint>
#include <optional>

#include "pullback/tensor.h"

// Reading images between their pixels, and choosing among boxes.
namespace pullback {

enum class Interpolation : std::uint8_t { kNearest, kLinear, kCubic };

/// Where output `i` of `m` reads an input of length `n`.
enum class Alignment : std::uint8_t {
  kCenters,  ///< (i + 0.5) * n / m - 0.5: the outer edges of the two images meet.
  kCorners,  ///< i * (n - 1) / (m - 1): their first and last pixels meet.
  kOrigin,   ///< i * n / m: only their first pixels meet.
};

/// Which pixel `Interpolation::kNearest` takes.
enum class Rounding : std::uint8_t { kHalfDown, kHalfUp, kDown, kUp };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::kLinear;
  Alignment alignment = Alignment::kCenters;
  Rounding rounding = Rounding::kHalfUp;
  /// The slope of the cubic kernel at 1: -0.75 in PyTorch and OpenCV, -0.5 in Pillow.
  double cubic_slope = -0.75;
  /// Leave out what lies beyond an edge, rather than repeat the edge.
  bool exclude_outside = false;
  /// When shrinking, widen the kernel so that every pixel counts.
  bool antialias = false;
};

/// `x` with the length `size[i]` along each `axes[i]`. Integers are rounded.
Tensor resize(const Tensor& x, const Ints& size, const Shape& axes,
              const ResizeOptions& options = {});

/// What lies beyond the edge of an image.
enum class Outside : std::uint8_t { kZeros, kEdge, kReflect };

struct GridSampleOptions {
  Interpolation interpolation = Interpolation::kLinear;
  Outside outside = Outside::kZeros;
  /// Whether -1 and 1 are the centres of the outer pixels, rather than their edges.
  bool align_corners = false;
};

/// The image `x`, [batch, channels, spatial...], read at the points of `grid`, which is [batch,
/// output..., coordinates]. Coordinates run from -1 to 1, and the last spatial axis comes first.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

struct SuppressionOptions {
  /// The most boxes to keep for each class.
  std::optional<Operand> limit = {};
  /// A box is dropped if its intersection over union with a better one is above this.
  Operand overlap = 0.5;
  /// Only boxes that score above this are kept.
  std::optional<Operand> min_score = {};
};

/// Keeps the best of each group of overlapping boxes. `boxes` is [batch, count, 4], each two
/// opposite corners, and `scores` is [batch, classes, count]. The result has an int64 row of
/// (batch, class, box) for each box that is kept, the best of each class first.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores,
                           const SuppressionOptions& options = {});

}  // namespace pullback
