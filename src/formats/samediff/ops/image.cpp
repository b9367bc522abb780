// Colours, resizing and boxes. Images are [batch, height, width, channels].
#include <cmath>

#include "formats/samediff/node.h"
#include "ops/sampling.h"
#include "pullback/ops/color.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/spatial.h"

namespace pullback::samediff {
namespace {

using namespace ops;

/// The argument is the axis of the three components.
template <Tensor (*kConvert)(const Tensor&)>
OpOutputs Convert(const SdNode& node) {
  const int64_t axis = node.integer(0, -1);
  return moveaxis(kConvert(moveaxis(node.input(), axis, -1)), -1, axis);
}

/// ND4J's matrix is not quite the inverse of the one that it uses the other way.
Tensor from_yiq(const Tensor& x) {
  const std::vector<double> matrix{1,           1,         1,           0.95598634, -0.27201283,
                                   -1.10674021, 0.6208248, -0.64720424, 1.70423049};
  return matmul(x, astype(Tensor::from(matrix, {3, 3}), x.dtype()));
}

template <Tensor (*kAdjust)(const Tensor&, const Operand&)>
OpOutputs Adjust(const SdNode& node) {
  const int64_t axis = node.integer(0, -1);
  return moveaxis(kAdjust(moveaxis(node.input(), axis, -1), node.input_or_real(1, 0)), -1, axis);
}

Tensor exact(const Tensor& x) { return astype(x, DType::kFloat64); }

Tensor pixels(const SdNode& node) {
  return is_float(node.input().dtype()) ? node.input() : astype(node.input(), DType::kFloat32);
}

/// The flags say whether to align the corners, or else the centres of the pixels.
Alignment alignment_of(const SdNode& node) {
  if (node.flag(0)) return Alignment::kCorners;
  return node.flag(1) ? Alignment::kCenters : Alignment::kOrigin;
}

Tensor resized(const SdNode& node, const Tensor& x, const ResizeOptions& options) {
  return resize(x, node.indices_or_integers(1), {-3, -2}, options);
}

OpOutputs ResizeLinear(const SdNode& node) {
  return resized(node, pixels(node), {.alignment = alignment_of(node)});
}

OpOutputs ResizeNearest(const SdNode& node) {
  const Alignment alignment = alignment_of(node);
  const Rounding rounding = alignment == Alignment::kOrigin ? Rounding::kDown : Rounding::kHalfUp;
  return resized(node, node.input(), {Interpolation::kNearest, alignment, rounding});
}

/// ND4J reads the kernel from a table, which rounds the positions.
Tensor cubic(const SdNode& node, Alignment alignment) {
  constexpr int kTableSize = 1024;
  const bool is_centered = alignment == Alignment::kCenters;
  const ResizeOptions options{.interpolation = Interpolation::kCubic,
                              .cubic_slope = is_centered ? -0.5 : -0.75,
                              .exclude_outside = is_centered};
  Tensor x = pixels(node);
  for (const int64_t axis : {-3, -2}) {
    const Tensor length = size_of(x, axis);
    const Tensor count = take(node.indices(1), axis + 3);
    const Tensor scale = exact(count) / exact(length);
    const Tensor positions = aligned_positions(length, count, scale, alignment);
    x = resample(x, axis, round(positions * kTableSize) / kTableSize, scale, options);
  }
  return x;
}

OpOutputs ResizeCubic(const SdNode& node) { return cubic(node, alignment_of(node)); }

/// The weight of a pixel at a `distance` from the centre of a result that is `width` pixels wide.
using ResizeFilter = Tensor (*)(const Tensor& distance, const Tensor& width);

Tensor overlap(const Tensor& distance, const Tensor& width) {
  return relu(minimum(distance + 0.5, width / 2) - maximum(distance - 0.5, -width / 2));
}

Tensor gaussian(const Tensor& distance, const Tensor& width) {
  return where(distance < 1.5 * width, exp(-2 * square(distance / width)), 0);
}

template <int kRadius>
Tensor lanczos(const Tensor& distance, const Tensor& width) {
  const Tensor angle = M_PI * maximum(distance / width, 1e-9);
  return where(distance <= kRadius * width,
               kRadius * sin(angle) * sin(angle / kRadius) / square(angle), 0);
}

Tensor mitchell(const Tensor& distance, const Tensor& width) {
  const Tensor x = distance / width;
  return where(x < 1, (21 * x - 36) * square(x) + 16, (8 - 7 * x) * square(minimum(x - 2, 0))) / 18;
}

/// Resizes by a matrix of weights along each axis.
Tensor filtered(const SdNode& node, ResizeFilter kernel, bool narrows, bool widens) {
  Tensor x = pixels(node);
  for (const int64_t axis : {-3, -2}) {
    const Tensor length = size_of(x, axis);
    const Tensor count = take(node.indices(1), axis + 3);
    const Tensor step = exact(length) / exact(count);
    const Tensor centers = (exact(arange(0, count)) + 0.5) * step - 0.5;
    const Tensor distances = abs(expand_dims(exact(arange(0, length)), 1) - centers);
    const Tensor weights =
        kernel(distances, clip(step, narrows ? 0.0 : 1.0, widens ? HUGE_VAL : 1.0));
    const Tensor shares = astype(weights / sum(weights, 0), x.dtype());
    x = moveaxis(matmul(moveaxis(x, axis, -1), shares), -1, axis);
  }
  return x;
}

/// TensorFlow 2's resize. The flags say whether to keep the aspect ratio, and to antialias.
OpOutputs Resize(const SdNode& node) {
  enum Method : std::uint8_t { kLinear, kNearest, kCubic, kArea, kFirstKernel };
  constexpr ResizeFilter kKernels[] = {gaussian, lanczos<3>, lanczos<5>, mitchell};
  if (node.flag(0)) fail("it keeps the aspect ratio");
  if (node.integer_count() > 1) fail("it has a mode for its coordinates");
  const bool antialias = node.flag(1);
  const int64_t method = node.integer(0, kLinear);
  if (method < 0 || method >= kFirstKernel + std::ssize(kKernels)) {
    fail("there is no method number {}", method);
  }
  switch (method) {
    case kLinear:
      return resized(node, pixels(node), {.exclude_outside = true, .antialias = antialias});
    case kNearest:
      return resized(node, node.input(), {Interpolation::kNearest});
    case kCubic:
      if (!antialias) return cubic(node, Alignment::kCenters);
      return resized(node, pixels(node),
                     {Interpolation::kCubic, Alignment::kCenters, {}, -0.5, true, antialias});
    case kArea:
      return filtered(node, overlap, true, true);
    default:
      return filtered(node, kKernels[method - kFirstKernel], false, antialias);
  }
}

OpOutputs CropAndResize(const SdNode& node) {
  constexpr Interpolation kMethods[] = {Interpolation::kLinear, Interpolation::kNearest};
  const CropOptions options{choose(kMethods, node.integer(0, 0), "method"), node.real(0, 0)};
  return channels_last(crop_and_resize(channels_first(node.input()), node.input(1), node.indices(2),
                                       node.indices(3), options));
}

OpOutputs Suppress(const SdNode& node) {
  const Tensor kept = non_max_suppression(
      expand_dims(node.input(), 0), expand_dims(node.input_like_first(1), {0, 1}),
      {node.index_or_integer(2, 0), node.input_or_real(3, 0, 0.5),
       node.input_or_real(4, 1, -HUGE_VAL)});
  return take(kept, 2, 1);
}

}  // namespace

void add_image_importers(Importers& table) {
  table.add({
      {"rgb_to_hsv", Convert<rgb_to_hsv>},
      {"hsv_to_rgb", Convert<hsv_to_rgb>},
      {"rgb_to_yiq", Convert<rgb_to_yiq>},
      {"yiq_to_rgb", Convert<from_yiq>},
      {"rgb_to_yuv", Convert<rgb_to_yuv>},
      {"yuv_to_rgb", Convert<yuv_to_rgb>},
      {"adjust_hue", Adjust<adjust_hue>},
      {"adjust_saturation", Adjust<adjust_saturation>},
      {"adjust_contrast", Adjust<adjust_contrast>},
      {"adjust_contrast_v2", Adjust<adjust_contrast>},
      {"resize_bilinear", ResizeLinear},
      {"resize_nearest_neighbor", ResizeNearest},
      {"resize_bicubic", ResizeCubic},
      {"image_resize", Resize},
      {"crop_and_resize", CropAndResize},
      {"non_max_suppression", Suppress},
      {"non_max_suppression_v3", Suppress},
  });
}

Tensor channels_first(const Tensor& x) { return transpose(x, {0, 3, 1, 2}); }
Tensor channels_last(const Tensor& x) { return transpose(x, {0, 2, 3, 1}); }

}  // namespace pullback::samediff
