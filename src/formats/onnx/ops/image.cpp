// Sampling images between their pixels, and detection.
#include "data/image.h"

#include <algorithm>
#include <cmath>

#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "ops/sampling.h"

namespace pullback::onnx {
namespace {

OpOutputs GridSample(const OnnxNode& node) {
  constexpr Interpolation kModes[] = {Interpolation::kLinear, Interpolation::kCubic,
                                      Interpolation::kNearest};
  const size_t mode = node.choice("mode", {"linear", "cubic", "nearest", "bilinear", "bicubic"});
  const size_t outside = node.choice("padding_mode", {"zeros", "border", "reflection"});
  return grid_sample(node.input(0), node.input(1),
                     {kModes[mode % 3], static_cast<Outside>(outside), node.flag("align_corners")});
}

OpOutputs AffineGrid(const OnnxNode& node) {
  const Tensor theta = widened(with_rank(node.input(0), 3));
  const Tensor size = slice(Ints(node.input(1)).tensor(), 2, INT64_MAX, 0);
  const Tensor counts = astype(size, theta.dtype());
  // A row for each point of the grid.
  const Tensor steps = 2 * astype(argwhere(ones(size, DType::kBool)), theta.dtype());
  const Tensor points =
      node.flag("align_corners") ? steps / maximum(counts - 1, 1) - 1 : (steps + 1) / counts - 1;
  const Tensor moved = matmul(pad_last(flip(points, 1), 0, 1, {.value = 1}), swapaxes(theta, 1, 2));
  return astype(reshape(moved, joined({size_of(theta, 0), size, size_of(size)})),
                node.input().dtype());
}

/// Stacks what `pool` gives for each region of input 1, which is [channels, height, width].
Tensor for_each_region(const OnnxNode& node, int64_t height, int64_t width,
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

OpOutputs RoiAlign(const OnnxNode& node) {
  const Tensor x = widened(with_rank(node.input(), 4));
  const int64_t bins[] = {node.count("output_height", 1), node.count("output_width", 1)};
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
      const Tensor samples = ratio > 0 ? node.literal(scalar(ratio, x.dtype())) : ceil(bin);
      const Tensor firsts = expand_dims(astype(arange(0, node.literal(bins[i])), x.dtype()), 1);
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

OpOutputs MaxRoiPool(const OnnxNode& node) {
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
      const Tensor bin = expand_dims(arange(0, node.literal(bins[i])), 1);
      const Tensor offsets = arange(0, size_of(pooled, 1)) - start;
      const Tensor inside = (offsets >= floor_divide(bin * extent, bins[i])) &
                            (offsets * bins[i] < (bin + 1) * extent);
      pooled = max(where(inside, expand_dims(swapaxes(pooled, 1, 2), 2), -HUGE_VAL), 3);
    }
    return where(equal(pooled, -HUGE_VAL), 0, pooled);
  });
}

/// Takes the image, the weight, the offsets and, optionally, the mask.
Tensor deformed(const Tensors& in, const Window& window, int64_t groups, int64_t fields) {
  const Tensor& weight = in[1];
  const int64_t spatial = weight.rank() - 2;
  const size_t listed =
      std::max({window.strides.size(), window.dilations.size(), window.before.size()});
  if (spatial < 1 || (listed != 0 && listed != static_cast<size_t>(spatial))) {
    fail("its window does not fit the weight {}", to_string(ir::type_of(weight)));
  }
  const Tensor x = with_rank(in[0], weight.rank());
  const Tensor batch = size_of(x, 0);
  const Tensor kernel = shape_part(weight, 2);
  const Tensor size = shape_part(in[2], 2);
  // Each field of offsets moves its own channels, which count as an example of their own.
  const Tensor images =
      reshape(x, joined({batch * fields, floor_divide(size_of(x, 1), fields), shape_part(x, 2)}));
  const Tensor points = joined({batch * fields, kernel, size});
  const Tensor offsets = reshape(in[2], joined({batch * fields, kernel, spatial, size}));
  std::vector<ops::Taps> axes;
  for (int64_t i = 0; i < spatial; ++i) {
    const auto entry = [&](const Shape& values, int64_t otherwise) {
      return values.empty() ? otherwise : values[i];
    };
    const Tensor own = take(offsets, i, 1 + spatial);
    const Tensor regular = ops::positions_along(own, 1 + i) * entry(window.dilations, 1) +
                           ops::positions_along(own, 1 + spatial + i) * entry(window.strides, 1) -
                           entry(window.before, 0);
    axes.push_back(ops::taps_at(own + astype(regular, own.dtype()), size_of(x, i + 2)));
  }
  const Tensor examples = with_trailing_axes(arange(0, batch * fields), 2 * spatial);
  Tensor samples = sum(ops::Pixels(images).weighted(examples, axes), -2);
  if (in.size() > 3) samples = samples * reshape(in[3], joined({points, 1}));
  const Tensor columns = reshape(moveaxis(samples, -1, 1),
                                 joined({batch, groups, prod(shape_part(weight, 1)), prod(size)}));
  const Tensor filters = reshape(weight, joined({groups, -1, size_of(columns, 2)}));
  return reshape(matmul(filters, columns), joined({batch, size_of(weight, 0), size}));
}

OpOutputs DeformConv(const OnnxNode& node) {
  Tensors operands{widened(node.input(0)), widened(checked_weight(node, node.input(1))),
                   widened(node.input(2))};
  if (node.has_input(4)) operands.push_back(widened(node.input(4)));
  const auto convolve = [window = explicit_window_of(node), groups = node.count("group", 1),
                         fields = node.count("offset_group", 1)](const Tensors& in) {
    return deformed(in, window, groups, fields);
  };
  const Tensor y = operands[1].has_rank()
                       ? convolve(operands)
                       : ops::once_ranked(operands, operands[0].dtype(), convolve);
  return astype(node.has_input(3) ? y + per_channel(widened(node.input(3)), y) : y,
                node.input().dtype());
}

OpOutputs NonMaxSuppression(const OnnxNode& node) {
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

OpOutputs ImageDecoder(const OnnxNode& node) {
  const Tensor image = data::decode_image(node.input());
  const size_t format = node.choice("pixel_format", {"RGB", "BGR", "Grayscale"});
  if (format != 2) return format == 0 ? image : flip(image, 2);
  // The weights of ITU-R 601, in 16 bits.
  const Tensor weighted =
      widened(image) * Tensor::from(std::vector<std::int32_t>{19595, 38470, 7471});
  return astype(right_shift(sum(weighted, 2, true) + (1 << 15), 16), DType::kUInt8);
}

}  // namespace

void add_image_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"AffineGrid", AffineGrid},
                                {"DeformConv", DeformConv},
                                {"GridSample", GridSample},
                                {"ImageDecoder", ImageDecoder, &ops::kDecodeImage},
                                {"MaxRoiPool", MaxRoiPool},
                                {"NonMaxSuppression", NonMaxSuppression, &ops::kNonMaxSuppression},
                                {"RoiAlign", RoiAlign},
                            });
}

}  // namespace pullback::onnx
