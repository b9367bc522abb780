#include "pullback/ops/image.h"

#include "bindings.h"
#include "pullback/ops/quantize.h"

namespace pullback::python {
namespace {

Interpolation interpolation_of(const std::string& name) {
  return static_cast<Interpolation>(choose("interpolation", name, {"nearest", "linear", "cubic"}));
}

Tensor resize_by_names(const Tensor& x, const Ints& size, const Shape& axes,
                       const std::string& interpolation, const std::string& alignment,
                       const std::string& rounding, double cubic_slope, bool exclude_outside,
                       bool antialias) {
  return resize(
      x, size, axes,
      {interpolation_of(interpolation),
       static_cast<Alignment>(choose("alignment", alignment, {"centers", "corners", "origin"})),
       static_cast<Rounding>(choose("rounding", rounding, {"half_down", "half_up", "down", "up"})),
       cubic_slope, exclude_outside, antialias});
}

Tensor sample_by_names(const Tensor& x, const Tensor& grid, const std::string& interpolation,
                       const std::string& outside, bool align_corners) {
  const int beyond = choose("outside", outside, {"zeros", "edge", "reflect"});
  return grid_sample(
      x, grid, {interpolation_of(interpolation), static_cast<Outside>(beyond), align_corners});
}

Tensor suppress(const Tensor& boxes, const Tensor& scores, Argument<Operand> limit,
                const Operand& overlap, Argument<Operand> min_score) {
  return non_max_suppression(boxes, scores, {limit.optional(), overlap, min_score.optional()});
}

Tensor to_floats(const Tensor& x, const Tensor& scale, Argument<Tensor> zero_point) {
  return dequantize(x, scale, zero_point.optional().value_or(Tensor()));
}

}  // namespace

void bind_image(nb::module_& module) {
  define(
      module, "resize", resize_by_names,
      "`x` with the length `size[i]` along each `axes[i]`.\n\n"
      "`interpolation` is \"nearest\", \"linear\" or \"cubic\". `alignment` says what meets in "
      "the\n"
      "two images: the outer edges (\"centers\"), the outer pixels (\"corners\") or the first\n"
      "pixels (\"origin\"). The nearest pixel is found by `rounding`: \"half_down\", \"half_up\",\n"
      "\"down\" or \"up\".",
      "x"_a, "size"_a, "axes"_a, nb::kw_only(), "interpolation"_a = "linear",
      "alignment"_a = "centers", "rounding"_a = "half_up", "cubic_slope"_a = -0.75,
      "exclude_outside"_a = false, "antialias"_a = false);
  define(module, "grid_sample", sample_by_names,
         "The image `x` read at the points of `grid`, which is [batch, output..., coordinates].\n\n"
         "Coordinates run from -1 to 1, and the last spatial axis comes first. `outside` is\n"
         "\"zeros\", \"edge\" or \"reflect\".",
         "x"_a, "grid"_a, nb::kw_only(), "interpolation"_a = "linear", "outside"_a = "zeros",
         "align_corners"_a = false);
  define(module, "non_max_suppression", suppress,
         "A row of (batch, class, box) for the best of each group of overlapping boxes.\n\n"
         "`boxes` is [batch, count, 4] and `scores` is [batch, classes, count].",
         "boxes"_a, "scores"_a, nb::kw_only(), "limit"_a = nb::none(), "overlap"_a = 0.5,
         "min_score"_a = nb::none());
  define(module, "saturate", saturate,
         "`x` as `dtype`, rounded to the nearest value and clamped to the type's finite range.",
         "x"_a, "dtype"_a);
  define(module, "quantize", quantize,
         "round(x / scale) + zero_point, saturated to the dtype of `zero_point`.", "x"_a, "scale"_a,
         "zero_point"_a);
  define(module, "dequantize", to_floats, "(x - zero_point) * scale, with the dtype of `scale`.",
         "x"_a, "scale"_a, "zero_point"_a = nb::none());
}

}  // namespace pullback::python
