// Resizing, colours and boxes. Images are [batch, height, width, channels].
#include <limits>

#include "formats/tensorflow/node.h"
#include "formats/tensorflow/ops/boxes.h"
#include "pullback/ops/color.h"
#include "pullback/ops/spatial.h"

namespace pullback::tensorflow {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor as_float(const Tensor& x) { return astype(x, DType::kFloat32); }

Alignment alignment_of(const TfNode& node) {
  const bool corners = node.flag("align_corners");
  const bool centers = node.flag("half_pixel_centers");
  if (corners && centers) fail("align_corners and half_pixel_centers exclude each other");
  return corners ? Alignment::kCorners : centers ? Alignment::kCenters : Alignment::kOrigin;
}

TfOutputs ResizeBilinear(const TfNode& node) {
  return resize(as_float(node.input(0, 4)), node.input(1), {1, 2},
                {.alignment = alignment_of(node)});
}

/// One axis of a resize. TensorFlow finds positions in float32, and what it rounds depends on that.
struct Stretch {
  Stretch(const TfNode& node, int64_t axis)
      : axis(axis), alignment(alignment_of(node)), length(size_of(node.input(), axis)) {
    const Tensor count = take(node.indices(1), axis - 1);
    const Tensor ends = astype((count > 1) & (alignment == Alignment::kCorners), DType::kInt64);
    scale = as_float(length - ends) / as_float(count - ends);
    outputs = as_float(arange(0, count));
  }

  [[nodiscard]] Tensor clamped(const Tensor& index) const {
    return clip(astype(index, DType::kInt64), 0, length - 1);
  }

  /// Output `i` is the sum of `weights[i, k]` times the input at `taps[i, k]`.
  [[nodiscard]] Tensor apply(const Tensor& x, const Tensor& taps, const Tensor& weights) const {
    return sum(take(x, clamped(taps), axis) * ops::with_trailing_axes(weights, 3 - axis), axis + 1);
  }

  int64_t axis;
  Alignment alignment;
  Tensor length;
  Tensor scale;
  Tensor outputs;
};

Tensor nearest(const Tensor& x, const Stretch& stretch) {
  Tensor at =
      (stretch.outputs + (stretch.alignment == Alignment::kCenters ? 0.5 : 0)) * stretch.scale;
  if (stretch.alignment == Alignment::kCorners) at = where(at - floor(at) < 0.5, at, ceil(at));
  return take(x, stretch.clamped(floor(at)), stretch.axis);
}

/// TensorFlow looks its weights up in a table, so a position counts only to 1/1024 of a pixel.
Tensor bicubic(const Tensor& x, const Stretch& stretch) {
  constexpr int kTableSize = 1024;
  const bool centers = stretch.alignment == Alignment::kCenters;
  const double slope = centers ? -0.5 : -0.75;
  const double half = centers ? 0.5 : 0;
  const Tensor at = expand_dims((stretch.outputs + half) * stretch.scale - half, 1);
  const Tensor offsets = Tensor::from<float>({-1, 0, 1, 2});
  const Tensor taps = floor(at) + offsets;
  const Tensor d = abs(round((at - floor(at)) * kTableSize) / kTableSize - offsets);
  Tensor weights = where(d <= 1, ((slope + 2) * d - (slope + 3)) * d * d + 1,
                         slope * (((d - 5) * d + 8) * d - 4));
  if (centers) {
    weights = where((taps >= 0) & (taps < as_float(stretch.length)), weights, 0);
    weights = weights / sum(weights, 1, true);
  }
  return stretch.apply(as_float(x), taps, weights);
}

/// The mean of the input over the stretch that each output covers.
Tensor area(const Tensor& x, const Stretch& stretch) {
  const Tensor start = expand_dims(stretch.outputs * stretch.scale, 1);
  const Tensor stop = expand_dims((stretch.outputs + 1) * stretch.scale, 1);
  const Tensor taps = floor(start) + arange(0, ceil(stretch.scale) + 1);
  const Tensor covered = maximum(minimum(taps + 1, stop) - maximum(taps, start), 0);
  return stretch.apply(as_float(x), taps, covered / stretch.scale);
}

template <Tensor (*kAlongAxis)(const Tensor&, const Stretch&)>
TfOutputs Resize(const TfNode& node) {
  return kAlongAxis(kAlongAxis(node.input(0, 4), Stretch(node, 1)), Stretch(node, 2));
}

TfOutputs CropAndResize(const TfNode& node) {
  const bool is_nearest = node.choice("method", {"bilinear", "nearest"}) == 1;
  const Tensor crops = crop_and_resize(
      moveaxis(node.input(0, 4), -1, 1), node.input(1), from_the_start(node.input(2, 1)),
      node.input(3),
      {.interpolation = is_nearest ? Interpolation::kNearest : Interpolation::kLinear,
       .outside = node.number("extrapolation_value", 0)});
  return moveaxis(crops, 1, -1);
}

template <Tensor (*kFunction)(const Tensor&, const Operand&)>
TfOutputs adjust(const TfNode& node) {
  return astype(kFunction(as_float(node.input()), node.input(1)), node.input().dtype());
}

TfOutputs AdjustContrast(const TfNode& node) {
  return clip(adjust_contrast(as_float(node.input()), node.input(1)), node.input(2), node.input(3));
}

Tensor default_colors() {
  return Tensor::from<float>(
      {1,   1,   0, 1, 0,   0, 1, 1, 1, 0, 0,   1, 0, 1, 0, 1, 0.5, 0, 0.5, 1,
       0.5, 0.5, 0, 1, 0.5, 0, 0, 1, 0, 0, 0.5, 1, 0, 1, 1, 1, 1,   0, 1,   1},
      {10, 4});
}

/// Boxes take the colours in turn, and a later box covers an earlier one.
TfOutputs DrawBoundingBoxes(const TfNode& node) {
  const Tensor images = node.input(0, 4);
  const Tensor boxes = node.input(1, 3);
  const bool has_colors = node.input_count() > 2 && node.input(2).size() != 0;
  const Tensor colors =
      slice(has_colors ? node.input(2, 2) : default_colors(), 0, size_of(images, 3), 1);
  // Both are [batch, boxes, height, width] once they are broadcast.
  Tensor inside = scalar(true, DType::kBool);
  Tensor on_edge = scalar(false, DType::kBool);
  for (const int64_t i : {0, 1}) {
    const Tensor length = size_of(images, i + 1);
    const auto edge = [&](int64_t corner) {
      return expand_dims(astype(take(boxes, corner, 2) * as_float(length - 1), DType::kInt64),
                         {2, 3});
    };
    const Tensor at = ops::with_trailing_axes(arange(0, length), 1 - i);
    inside = inside & (at >= edge(i)) & (at <= edge(i + 2));
    on_edge = on_edge | equal(at, edge(i)) | equal(at, edge(i + 2));
  }
  const Tensor numbers = expand_dims(arange(0, size_of(boxes, 1)), {1, 2});
  const Tensor last = maximum(max(where(inside & on_edge, numbers, -1), 1), -1);
  const Tensor drawn = astype(take(colors, last % size_of(colors, 0)), images.dtype());
  return where(expand_dims(last >= 0, -1), drawn, images);
}

Selection select_boxes(const TfNode& node) {
  const Tensor boxes = as_float(node.input(0, 2));
  const Tensor scores = as_float(node.input(1, 1));
  const auto threshold = [&](size_t i, double otherwise) {
    return i < node.input_count() ? as_float(node.input(i)) : scalar(otherwise, DType::kFloat32);
  };
  const Tensor limit = node.indices(2);
  const Tensor overlap = threshold(3, node.number("iou_threshold", 0.5));
  const Tensor least = threshold(4, -kInfinity);
  if (node.is("NonMaxSuppressionWithOverlaps")) {
    return select_greedily(scores, limit, least, [&](const Tensor& left, const Tensor& best) {
      return where(take(boxes, best, 1) > overlap, -kInfinity, left);
    });
  }
  if (node.is("NonMaxSuppressionV5")) {
    const Tensor sigma = threshold(5, 0);
    return select_greedily(scores, limit, least, [&](const Tensor& left, const Tensor& best) {
      const Tensor shared = intersections_over_unions(boxes, best);
      const Tensor weights = exp(-0.5 / where(sigma > 0, sigma, 1) * square(shared));
      return where(sigma > 0, where(isfinite(left), left, 0) * weights,
                   where(shared > overlap, -kInfinity, left));
    });
  }
  const Tensor kept = non_max_suppression(expand_dims(boxes, 0), expand_dims(scores, {0, 1}),
                                          {.limit = limit, .overlap = overlap, .min_score = least});
  return {take(kept, 2, 1), Tensor()};
}

TfOutputs NonMaxSuppression(const TfNode& node) {
  const Selection selection = select_boxes(node);
  const Tensor count = size_of(selection.indices);
  Tensors outputs{astype(selection.indices, DType::kInt32)};
  if (node.is("NonMaxSuppressionV5")) {
    outputs.push_back(astype(selection.scores, node.input(1).dtype()));
  }
  if (node.flag("pad_to_max_output_size")) {
    for (Tensor& output : outputs) output = pad(output, 0, node.indices(2) - count);
  }
  if (node.is("NonMaxSuppressionV4") || node.is("NonMaxSuppressionV5")) {
    outputs.push_back(astype(count, DType::kInt32));
  }
  return outputs;
}

}  // namespace

void add_images_importers(Importers& table) {
  table.add({
      {"ResizeBilinear", ResizeBilinear},
      {"ResizeNearestNeighbor", Resize<nearest>},
      {"ResizeBicubic", Resize<bicubic>},
      {"ResizeArea", Resize<area>},
      {"CropAndResize", CropAndResize},
      {"RGBToHSV", unary<rgb_to_hsv>},
      {"HSVToRGB", unary<hsv_to_rgb>},
      {"AdjustHue", adjust<adjust_hue>},
      {"AdjustSaturation", adjust<adjust_saturation>},
      {"AdjustContrastv2", adjust<adjust_contrast>},
      {"AdjustContrast", AdjustContrast},
      {"DrawBoundingBoxes", DrawBoundingBoxes},
      {"DrawBoundingBoxesV2", DrawBoundingBoxes},
      {"NonMaxSuppression", NonMaxSuppression},
      {"NonMaxSuppressionV2", NonMaxSuppression},
      {"NonMaxSuppressionV3", NonMaxSuppression},
      {"NonMaxSuppressionV4", NonMaxSuppression, nullptr, "selected_indices valid_outputs"},
      {"NonMaxSuppressionV5", NonMaxSuppression, nullptr,
       "selected_indices selected_scores valid_outputs"},
      {"NonMaxSuppressionWithOverlaps", NonMaxSuppression},
  });
}

}  // namespace pullback::tensorflow
