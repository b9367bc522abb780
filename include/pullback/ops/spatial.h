#pragma once

#include <cstdint>

#include "pullback/ops/image.h"
#include "pullback/ops/nn.h"

// Rearranging and filtering images, which are [batch, channels, spatial...].
namespace pullback {

/// Moves each block of `block` pixels a side into the channels. The position in the block varies
/// more slowly than the old channel.
Tensor space_to_depth(const Tensor& x, std::int64_t block);
/// The inverse of `space_to_depth`.
Tensor depth_to_space(const Tensor& x, std::int64_t block);

/// Moves each block, of length `blocks[i]` along `axes[i]`, into the first axis. The position in
/// the block varies more slowly than the old index.
Tensor space_to_batch(const Tensor& x, const Ints& blocks, const Shape& axes);
/// The inverse of `space_to_batch`.
Tensor batch_to_space(const Tensor& x, const Ints& blocks, const Shape& axes);

/// What each window sees, as [batch, channels, kernel..., output...]. Padding is zero.
Tensor extract_patches(const Tensor& x, const Shape& kernel, const Window& window = {});

/// Morphological dilation: the largest sum of a pixel and its entry of `filter`, which is
/// [channels, kernel...], in each window.
Tensor dilation(const Tensor& x, const Tensor& filter, const Window& window = {});

struct ResponseNormOptions {
  double alpha = 1e-4;
  double beta = 0.75;
  double bias = 1;
};

/// x / (bias + alpha * m) ** beta, where m is the mean square over `size` neighbouring channels.
/// Those beyond the edge count as zeros.
Tensor local_response_norm(const Tensor& x, std::int64_t size,
                           const ResponseNormOptions& options = {});

struct CropOptions {
  /// Nearest or linear.
  Interpolation interpolation = Interpolation::kLinear;
  /// The value of a point outside the image.
  double outside = 0;
};

/// For each row (top, left, bottom, right) of `boxes`, that part of the two-dimensional image
/// `x[images[i]]` at the given `size`. Coordinates run from 0 at the first pixel to 1 at the last.
Tensor crop_and_resize(const Tensor& x, const Tensor& boxes, const Tensor& images, const Ints& size,
                       const CropOptions& options = {});

}  // namespace pullback
