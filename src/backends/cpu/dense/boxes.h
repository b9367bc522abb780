#pragma once

#include <vector>

#include "backends/cpu/dense/microkernel.h"
#include "ops/window.h"

// A convolution's result, cut into boxes of pixels that meet the image at the same taps. Inside a
// box there is no padding and no stride to skip, so each is a plain product.
namespace pullback::cpu {

/// A convolution reads its input and writes its output. Its transpose goes the other way.
enum class ConvDirection : std::uint8_t { kForward, kBackward };

struct PixelBox {
  /// For the batch and each spatial axis.
  Dims counts;
  Dims source_steps;
  Dims result_steps;
  int64_t result = 0;  ///< The offset of the first pixel.
  int64_t pixels = 0;
  /// For each tap, its offset from a pixel's source and its row-major index in the kernel.
  std::vector<Segment> taps;
  /// How many taps in a row differ only along the last axis.
  int64_t line = 1;
};

/// The boxes that cover a result, the largest first. The strides are those of images.
std::vector<PixelBox> boxes_of(const ops::Geometry& geometry, ConvDirection direction,
                               int64_t batch, const Dims& source_strides,
                               const Dims& result_strides);

/// Some pixels of a box, by their offsets in both images.
struct PixelOffsets {
  int64_t count;
  const int64_t* source;
  const int64_t* result;
};

/// Visits one of `parts` even parts of a box, at most `most` pixels at a time.
void for_pixels(const PixelBox& box, int64_t part, int64_t parts, int64_t most,
                FunctionRef<void(const PixelOffsets&)> visit);

inline constexpr int64_t kMostPixels = 64 * kTileRows;

}  // namespace pullback::cpu
