#include <algorithm>

#include "ops/rules.h"
#include "pullback/explain.h"
#include "pullback/ops/image.h"
#include "pullback/ops/quantize.h"

namespace pullback {
namespace {

/// The longest that a channel axis of a picture is.
constexpr int64_t kMostChannels = 4;

/// One example as f32[height, width, channels].
Tensor as_pixels(Tensor x, std::string_view what) {
  if (x.rank() == 4 && x.dim(0) == 1) x = take(x, 0);
  if (x.rank() == 2) x = expand_dims(x, 2);
  if (x.rank() != 3 || x.size() == 0 || std::min(x.dim(0), x.dim(2)) > kMostChannels) {
    fail("{} must have a height, a width and perhaps channels, unlike {}", what,
         to_string(ir::type_of(x)));
  }
  return astype(x.dim(2) > kMostChannels || x.dim(0) < x.dim(2) ? moveaxis(x, 0, 2) : x,
                DType::kFloat32);
}

}  // namespace

Tensor heat_map(const Tensor& picture, const Tensor& attributions) {
  if (!picture.has_data() || !attributions.has_data()) fail("a heat map is made from data");
  Tensor pixels = as_pixels(picture, "a picture");
  if (picture.dtype() != DType::kUInt8) {
    pixels = pixels - min(pixels, {0, 1}, true);
    pixels = 255 * pixels / maximum(max(pixels, {0, 1}, true), 1e-30);
  }
  pixels = slice(pixels, 0, pixels.dim(2) < 3 ? 1 : 3, 2);

  // A few pixels often dwarf the rest, so the scale ends at the 99th percentile.
  Tensor heat = sum(abs(as_pixels(attributions, "attributions")), 2, true);
  const Tensor ordered = sort(ravel(heat));
  const Tensor high = take(ordered, ordered.size() * 99 / 100);
  heat = minimum(heat / maximum(where(high > 0, high, take(ordered, -1)), 1e-30), 1);
  heat = resize(heat, {pixels.dim(0), pixels.dim(1)}, {0, 1},
                {.interpolation = Interpolation::kLinear});

  // From clear through red to yellow.
  const Tensor color =
      255 * clip(heat * Tensor::from<float>({3, 2, 0}) - Tensor::from<float>({0, 1, 0}), 0, 1);
  const Tensor cover = 0.3 + 0.4 * heat;
  return saturate(pixels * (1 - cover) + color * cover, DType::kUInt8);
}

}  // namespace pullback
