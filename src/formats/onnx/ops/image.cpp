// Resizing, sampling and detection.
#include "data/image.h"

#include <cmath>

#include "formats/onnx/ops/shared.h"
#include "ops/sampling.h"
#include "pullback/control.h"
#include "pullback/ops/quantize.h"

namespace pullback::onnx {
namespace {

Tensor exact(const Tensor& x) { return astype(x, DType::kFloat64); }

/// The values of `coordinate_transformation_mode`.
enum class Mapping : std::uint8_t {
  kHalfPixel,
  kSymmetric,
  kPyTorch,
  kCorners,
  kAsymmetric,
  kTensorFlowNearest,
  kCrop
};

/// What Resize does to each of its axes.
struct Resizing {
  Shape axes;
  Tensor scales;  ///< As f64.
  Tensor counts;
  Mapping mapping = Mapping::kAsymmetric;
  ResizeOptions options;
  Tensor box;  ///< For a crop: the starts and then the ends, as shares of the lengths.
  double outside = 0;
};

Tensor source_positions(const Resizing& resizing, int64_t i, const Tensor& length) {
  const Tensor count = take(resizing.counts, i);
  const Tensor scale = take(resizing.scales, i);
  const auto aligned = [&](Alignment alignment) {
    return ops::aligned_positions(length, count, scale, alignment);
  };
  switch (resizing.mapping) {
    case Mapping::kHalfPixel:
      return aligned(Alignment::kCenters);
    case Mapping::kSymmetric:
      return aligned(Alignment::kCenters) + (exact(length) - exact(count) / scale) / 2;
    case Mapping::kPyTorch:
      return where(count > 1, aligned(Alignment::kCenters), 0);
    case Mapping::kCorners:
      return aligned(Alignment::kCorners);
    case Mapping::kAsymmetric:
      return aligned(Alignment::kOrigin);
    case Mapping::kTensorFlowNearest:
      return aligned(Alignment::kCenters) + 0.5;
    default:
      const Tensor start = take(resizing.box, i);
      const Tensor end = take(resizing.box, i + std::ssize(resizing.axes));
      const Tensor last = exact(length - 1);
      return start * last +
             (end - start) * where(count > 1, aligned(Alignment::kCorners), last / 2);
  }
}

Tensor resized(const Tensor& x, const Resizing& resizing) {
  const bool blends = resizing.options.interpolation != Interpolation::kNearest;
  Tensor y = !blends ? x : is_float(x.dtype()) ? widened(x) : exact(x);
  Tensor is_outside = scalar(false, DType::kBool);
  for (int64_t i = std::ssize(resizing.axes); i-- > 0;) {  // In the order that `resize` takes.
    const int64_t axis = resizing.axes[i];
    const Tensor length = size_of(x, axis);
    const Tensor scale = take(resizing.scales, i);
    const Tensor positions = source_positions(resizing, i, length);
    const auto moved = [&] {
      return Tensors{ops::resample(y, axis, positions, scale, resizing.options)};
    };
    if (resizing.mapping == Mapping::kCrop) {
      const Tensor beyond = (positions < 0) | (positions > exact(length - 1));
      is_outside = is_outside | with_trailing_axes(beyond, ops::axes_after(x, axis));
      y = moved()[0];
    } else {
      // Files list the batch and the channels too, which nearly always stay as they are.
      y = cond(
          equal(scale, 1), [&] { return Tensors{y}; }, moved)[0];
    }
  }
  if (resizing.mapping == Mapping::kCrop)
    y = where(is_outside, astype(scalar(resizing.outside, DType::kFloat32), y.dtype()), y);
  return blends && !is_float(x.dtype()) ? saturate(y, x.dtype()) : astype(y, x.dtype());
}

Resizing along_axes(const Node& node, const Tensor& per_axis) {
  if (node.has("axes")) return {node.integers("axes")};
  return {iota(per_axis.size() != kUnknown ? per_axis.size() : node.input().rank()).to_vector()};
}

Tensor lengths_of(const Node& node, const Resizing& resizing) {
  const Tensor shape = shape_of(node.input());
  return exact(node.has("axes") ? take(shape, Tensor::from(resizing.axes))
                                : ops::ensure_shape(shape, {std::ssize(resizing.axes)}));
}

Resizing by_scales(const Node& node, const Tensor& scales) {
  Resizing resizing = along_axes(node, scales);
  resizing.scales = exact(scales);
  // The margin is a float32's rounding, so that 10 * 0.7 is 7.
  resizing.counts =
      astype(lengths_of(node, resizing) * resizing.scales * (1 + 0x1p-24), DType::kInt64);
  return resizing;
}

Resizing by_sizes(const Node& node, const Tensor& sizes) {
  Resizing resizing = along_axes(node, sizes);
  const Tensor lengths = lengths_of(node, resizing);
  resizing.counts = sizes;
  resizing.scales = where(equal(exact(sizes), lengths), 1, exact(sizes) / lengths);
  const size_t policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0) return resizing;
  resizing.scales =
      broadcast_to(policy == 1 ? min(resizing.scales) : max(resizing.scales), shape_of(sizes));
  resizing.counts = astype(lengths * resizing.scales + 0.5, DType::kInt64);
  return resizing;
}

/// Also Resize at opset 10.
Outputs Upsample(const Node& node) {
  Tensor scales = node.has("scales") ? node.tensor("scales") : node.optional_input(1);
  if (!scales.defined())
    scales = Tensor::from(
        std::vector{1.0, 1.0, node.number("height_scale"), node.number("width_scale")});
  Resizing resizing = by_scales(node, scales);
  const bool is_nearest = node.choice("mode", {"nearest", "linear", "bilinear"}) == 0;
  resizing.options = {
      .interpolation = is_nearest ? Interpolation::kNearest : Interpolation::kLinear,
      .rounding = Rounding::kDown};
  return resized(node.input(), resizing);
}

Outputs Resize(const Node& node) {
  if (node.opset() < 11) return Upsample(node);
  // An operand that is left out may also be an empty tensor.
  const auto given = [&](size_t i) { return node.has_input(i) && node.input(i).size() != 0; };
  node.ignore("keep_aspect_ratio_policy");
  if (given(2) == given(3) && (!given(2) || node.input(2).size() != kUnknown))
    fail("it needs either scales or sizes");
  Resizing resizing = given(3) ? by_sizes(node, node.input(3)) : by_scales(node, node.input(2));
  resizing.mapping = static_cast<Mapping>(
      node.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  resizing.options = {
      .interpolation =
          static_cast<Interpolation>(node.choice("mode", {"nearest", "linear", "cubic"})),
      .rounding = static_cast<Rounding>(node.choice(
          "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
      .cubic_slope = node.number("cubic_coeff_a", -0.75),
      .exclude_outside = node.flag("exclude_outside"),
      .antialias = node.flag("antialias")};
  resizing.outside = node.number("extrapolation_value", 0);
  if (given(1) || resizing.mapping == Mapping::kCrop) resizing.box = exact(node.input(1));
  return resized(node.input(), resizing);
}

Outputs GridSample(const Node& node) {
  constexpr Interpolation kModes[] = {Interpolation::kLinear, Interpolation::kCubic,
                                      Interpolation::kNearest};
  const size_t mode = node.choice("mode", {"linear", "cubic", "nearest", "bilinear", "bicubic"});
  const size_t outside = node.choice("padding_mode", {"zeros", "border", "reflection"});
  return grid_sample(node.input(0), node.input(1),
                     {kModes[mode % 3], static_cast<Outside>(outside), node.flag("align_corners")});
}

Outputs AffineGrid(const Node& node) {
  const Tensor theta = widened(node.input(0));
  const Tensor size = node.input(1);
  const int64_t spatial = size.size() != kUnknown ? size.size() - 2 : theta.dim(1);
  if (spatial != 2 && spatial != 3) fail("its grid must be known to have 2 or 3 spatial axes");
  const bool corners = node.flag("align_corners");
  const auto column = [&](int64_t i) {
    return expand_dims(take(theta, i, 2), arange(1, spatial + 1));
  };
  Tensor grid = column(spatial);
  for (int64_t i = 0; i < spatial; ++i) {
    const Tensor count = astype(take(size, -1 - i), theta.dtype());
    const Tensor steps = 2 * arange(0, count);
    const Tensor coordinates =
        corners ? steps / maximum(count - 1, 1) - 1 : (steps + 1) / count - 1;
    grid = grid + with_trailing_axes(coordinates, i + 1) * column(i);
  }
  return astype(grid, node.input().dtype());
}

/// Stacks what `pool` gives for each region of input 1, which is [channels, height, width].
Tensor for_each_region(const Node& node, int64_t height, int64_t width,
                       FunctionRef<Tensor(const Tensor&)> pool) {
  const Tensor x = with_rank(node.input(), 4);
  if (height < 1 || width < 1) fail("its output cannot be {} by {}", height, width);
  return ops::scan_steps(size_of(node.input(1), 0), {},
                         {{x.dtype(), Dims{kUnknown, height, width}}},
                         {joined({size_of(x, 1), height, width})},
                         [&](const Tensor& region, const Tensors& /*state*/) {
                           return Tensors{astype(pool(region), x.dtype())};
                         })[0];
}

Outputs RoiAlign(const Node& node) {
  const Tensor x = widened(with_rank(node.input(), 4));
  const int64_t bins[] = {node.integer("output_height", 1), node.integer("output_width", 1)};
  const int64_t ratio = node.integer("sampling_ratio", 0);
  const bool averages = node.choice("mode", {"avg", "max"}) == 0;
  const bool centers = node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                                         {"half_pixel", "output_half_pixel"}) == 0;
  const Tensor boxes =
      widened(node.input(1)) * node.number("spatial_scale", 1) - (centers ? 0.5 : 0);
  const ops::Pixels pixels(x);
  return for_each_region(node, bins[0], bins[1], [&](const Tensor& region) {
    const Tensor box = take(boxes, region);
    std::vector<ops::Taps> axes;
    Tensor count = scalar(1, x.dtype());
    for (int64_t i = 0; i < 2; ++i) {
      const Tensor start = take(box, 1 - i);
      const Tensor extent = take(box, 3 - i) - start;
      const Tensor bin = (centers ? extent : maximum(extent, 1)) / bins[i];
      const Tensor samples = ratio > 0 ? scalar(ratio, x.dtype()) : ceil(bin);
      const Tensor firsts = expand_dims(astype(arange(0, bins[i]), x.dtype()), 1);
      const Tensor positions = with_trailing_axes(
          start + bin * (firsts + (arange(0, samples) + 0.5) / samples), 2 - 2 * i);
      const Tensor length = size_of(x, i + 2);
      const Tensor end = astype(length, x.dtype());
      ops::Taps& taps = axes.emplace_back(
          ops::taps_at(clip(positions, 0, end - 1), length, {.outside = Outside::kEdge}));
      taps.weights = where(expand_dims((positions < -1) | (positions > end), -1), 0, taps.weights);
      count = count * maximum(samples, 0);
    }
    // [height, samples, width, samples, taps, channels]
    const Tensor parts = pixels.weighted(take(node.input(2), region), axes);
    return moveaxis(averages ? sum(parts, {1, 3, 4}) / maximum(count, 1)
                             : where(count > 0, max(parts, {1, 3, 4}), 0),
                    2, 0);
  });
}

Outputs MaxRoiPool(const Node& node) {
  const Shape bins = node.integers("pooled_shape");
  if (bins.size() != 2) fail("pooled_shape must hold 2 lengths");
  const Tensor boxes = widened(node.input(1));
  const Tensor scaled_boxes = boxes * node.number("spatial_scale", 1);
  const Tensor corners = astype(scaled_boxes + 0.5 * sign(scaled_boxes), DType::kInt64);
  return for_each_region(node, bins[0], bins[1], [&](const Tensor& region) {
    const Tensor box = take(corners, region);
    Tensor pooled = take(node.input(), astype(take(take(boxes, region), 0), DType::kInt64));
    for (int64_t i = 0; i < 2; ++i) {
      const Tensor start = take(box, 2 - i);
      const Tensor extent = maximum(take(box, 4 - i) - start + 1, 1);
      const Tensor bin = expand_dims(arange(0, bins[i]), 1);
      const Tensor offsets = arange(0, size_of(pooled, 1)) - start;
      const Tensor inside = (offsets >= floor_divide(bin * extent, bins[i])) &
                            (offsets * bins[i] < (bin + 1) * extent);
      pooled = max(where(inside, expand_dims(swapaxes(pooled, 1, 2), 2), -HUGE_VAL), 3);
    }
    return where(equal(pooled, -HUGE_VAL), 0, pooled);
  });
}

Outputs DeformConv(const Node& node) {
  const Tensor weight = widened(node.input(1));
  const int64_t spatial = weight.rank() - 2;
  const int64_t groups = node.integer("group", 1);
  const int64_t fields = node.integer("offset_group", 1);
  const Window window = window_of(node);
  node.ignore("kernel_shape");
  const Tensor x = widened(with_rank(node.input(0), weight.rank()));
  const Tensor batch = size_of(x, 0);
  const Tensor kernel = shape_part(weight, 2);
  const Tensor size = shape_part(node.input(2), 2);
  // Each field of offsets moves its own channels, which count as an example of their own.
  const Tensor images =
      reshape(x, joined({batch * fields, floor_divide(size_of(x, 1), fields), shape_part(x, 2)}));
  const Tensor points = joined({batch * fields, kernel, size});
  const Tensor offsets =
      reshape(widened(node.input(2)), joined({batch * fields, kernel, spatial, size}));
  std::vector<ops::Taps> axes;
  for (int64_t i = 0; i < spatial; ++i) {
    const auto entry = [&](const Shape& values, int64_t otherwise) {
      return i < std::ssize(values) ? values[i] : otherwise;
    };
    const Tensor own = take(offsets, i, 1 + spatial);
    const Tensor regular = ops::positions_along(own, 1 + i) * entry(window.dilations, 1) +
                           ops::positions_along(own, 1 + spatial + i) * entry(window.strides, 1) -
                           entry(window.before, 0);
    axes.push_back(ops::taps_at(own + astype(regular, own.dtype()), size_of(x, i + 2)));
  }
  const Tensor examples = with_trailing_axes(arange(0, batch * fields), 2 * spatial);
  Tensor samples = sum(ops::Pixels(images).weighted(examples, axes), -2);
  if (node.has_input(4)) samples = samples * reshape(widened(node.input(4)), joined({points, 1}));
  const Tensor columns = reshape(moveaxis(samples, -1, 1),
                                 joined({batch, groups, prod(shape_part(weight, 1)), prod(size)}));
  const Tensor filters = reshape(weight, joined({groups, -1, size_of(columns, 2)}));
  const Tensor y = reshape(matmul(filters, columns), joined({batch, size_of(weight, 0), size}));
  return astype(node.has_input(3) ? y + per_channel(widened(node.input(3)), y) : y,
                node.input().dtype());
}

Outputs NonMaxSuppression(const Node& node) {
  Tensor boxes = node.input(0);
  if (node.flag("center_point_box")) {
    const Tensors parts = split(boxes, {2, 2}, -1);
    boxes = concatenate({parts[0] - parts[1] / 2, parts[0] + parts[1] / 2}, -1);
  }
  SuppressionOptions options{.limit = 0, .overlap = 0};
  if (node.has_input(2)) options.limit = node.input(2);
  if (node.has_input(3)) options.overlap = node.input(3);
  if (node.has_input(4)) options.min_score = node.input(4);
  return non_max_suppression(boxes, node.input(1), options);
}

Outputs ImageDecoder(const Node& node) {
  const Tensor image = data::decode_image(node.input());
  const size_t format = node.choice("pixel_format", {"RGB", "BGR", "Grayscale"});
  if (format != 2) return format == 0 ? image : flip(image, 2);
  // The weights of ITU-R 601, in 16 bits.
  const Tensor weighted =
      widened(image) * Tensor::from(std::vector<std::int32_t>{19595, 38470, 7471});
  return astype(right_shift(sum(weighted, 2, true) + (1 << 15), 16), DType::kUInt8);
}

const Importers kImages(kDefaultDomain,
                        {
                            {"AffineGrid", AffineGrid},
                            {"DeformConv", DeformConv},
                            {"GridSample", GridSample},
                            {"ImageDecoder", ImageDecoder, "decode_image"},
                            {"MaxRoiPool", MaxRoiPool},
                            {"NonMaxSuppression", NonMaxSuppression, "non_max_suppression"},
                            {"Resize", Resize},
                            {"RoiAlign", RoiAlign},
                            {"Upsample", Upsample},
                        });

}  // namespace
}  // namespace pullback::onnx
