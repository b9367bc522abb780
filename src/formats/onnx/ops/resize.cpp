// Resize and Upsample.
#include "formats/onnx/ops/shared.h"
#include "ops/sampling.h"
#include "pullback/control.h"
#include "pullback/ops/quantize.h"
#include "tensor/budget.h"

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
  kCrop,
  /// No value of the attribute: how the nearest pixel was chosen before there was one.
  kOldNearest
};

/// What Resize does to each of its axes.
struct Resizing {
  std::optional<Shape> axes;  ///< Nothing stands for all, while their number is unknown.
  Tensor scales;              ///< As f64.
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
    case Mapping::kOldNearest: {
      // A shrinking axis rounds up, but not for the rounding error in a float32 scale.
      const Tensor positions = aligned(Alignment::kOrigin);
      return where(scale < 1, ceil(positions * (1 - 0x1p-24)), positions);
    }
    default:
      const Tensor start = take(resizing.box, i);
      const Tensor end = take(resizing.box, i + std::ssize(*resizing.axes));
      const Tensor last = exact(length - 1);
      return start * last +
             (end - start) * where(count > 1, aligned(Alignment::kCorners), last / 2);
  }
}

Tensor resized_along_axes(const Tensor& x, const Resizing& resizing) {
  const bool blends = resizing.options.interpolation != Interpolation::kNearest;
  Tensor y = !blends ? x : is_float(x.dtype()) ? widened(x) : exact(x);
  Tensor is_outside = scalar(false, DType::kBool);
  for (int64_t i = std::ssize(*resizing.axes); i-- > 0;) {  // In the order that `resize` takes.
    const int64_t axis = (*resizing.axes)[i];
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

Tensor resized(const Tensor& x, Resizing resizing) {
  if (resizing.axes) return resized_along_axes(x, resizing);
  Tensors operands{x, std::exchange(resizing.scales, {}), std::exchange(resizing.counts, {})};
  if (resizing.box.defined()) operands.push_back(std::exchange(resizing.box, {}));
  return ops::once_ranked(operands, x.dtype(), [resizing](const Tensors& in) {
    Resizing whole = resizing;
    whole.axes = iota(in[0].rank()).to_vector();
    whole.scales = in[1];
    whole.counts = in[2];
    if (in.size() > 3) whole.box = in[3];
    return resized_along_axes(in[0], whole);
  });
}

Resizing along_axes(const OnnxNode& node, const Tensor& per_axis) {
  const int64_t count = per_axis.size();
  require_within(Limit::kRank, count);
  if (node.has("axes")) {
    const Shape axes = node.integers("axes");
    if (count != kUnknown && count != std::ssize(axes)) {
      fail("it has {} scales or sizes for the axes {}", count, list_text(axes));
    }
    if (node.input().has_rank()) normalize_axes(axes, node.input().rank());
    return {axes};
  }
  if (count != kUnknown) return {iota(count).to_vector()};
  if (node.input().has_rank()) return {iota(node.input().rank()).to_vector()};
  return {};
}

Tensor lengths_of(const OnnxNode& node, const Resizing& resizing) {
  const Tensor shape = shape_of(node.input());
  if (!resizing.axes) return exact(shape);
  return exact(node.has("axes") ? take(shape, Tensor::from(*resizing.axes))
                                : ops::ensure_shape(shape, {std::ssize(*resizing.axes)}));
}

Resizing by_scales(const OnnxNode& node, const Tensor& scales) {
  Resizing resizing = along_axes(node, scales);
  resizing.scales = exact(scales);
  // The margin is a float32's rounding, so that 10 * 0.7 is 7.
  resizing.counts =
      astype(lengths_of(node, resizing) * resizing.scales * (1 + 0x1p-24), DType::kInt64);
  return resizing;
}

Resizing by_sizes(const OnnxNode& node, const Tensor& sizes) {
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
OpOutputs Upsample(const OnnxNode& node) {
  Tensor scales = node.has("scales") ? node.tensor("scales") : node.optional_input(1);
  if (!scales.defined())
    scales = Tensor::from(
        std::vector{1.0, 1.0, node.number("height_scale"), node.number("width_scale")});
  Resizing resizing = by_scales(node, scales);
  const bool is_nearest = node.choice("mode", {"nearest", "linear", "bilinear"}) == 0;
  if (is_nearest) resizing.mapping = Mapping::kOldNearest;
  resizing.options = {
      .interpolation = is_nearest ? Interpolation::kNearest : Interpolation::kLinear,
      .rounding = Rounding::kDown};
  return resized(node.input(), resizing);
}

OpOutputs Resize(const OnnxNode& node) {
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

}  // namespace

void add_resize_importers(Importers& table) {
  table.add(kDefaultDomain, {{"Resize", Resize}, {"Upsample", Upsample}});
}

}  // namespace pullback::onnx
