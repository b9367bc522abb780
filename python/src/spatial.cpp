#include "pullback/ops/spatial.h"

#include "bindings.h"
#include "pullback/ops/color.h"

namespace pullback::python {
namespace {

Tensor normalize(const Tensor& x, std::int64_t size, double alpha, double beta, double bias) {
  return local_response_norm(x, size, {alpha, beta, bias});
}

Tensor crop(const Tensor& x, const Tensor& boxes, const Tensor& images, const Ints& size,
            const std::string& interpolation, double outside) {
  const int chosen = choose("interpolation", interpolation, {"nearest", "linear"});
  return crop_and_resize(x, boxes, images, size, {static_cast<Interpolation>(chosen), outside});
}

void bind_colors(nb::module_& module) {
  define(module, "rgb_to_hsv", rgb_to_hsv,
         "Hue, saturation and value, from colours along the last axis. The hue runs from 0 to 1.",
         "x"_a);
  define(module, "hsv_to_rgb", hsv_to_rgb, "The inverse of `rgb_to_hsv`.", "x"_a);
  define(module, "rgb_to_yiq", rgb_to_yiq, "Luma and the two chroma components of NTSC television.",
         "x"_a);
  define(module, "yiq_to_rgb", yiq_to_rgb, "The inverse of `rgb_to_yiq`.", "x"_a);
  define(module, "rgb_to_yuv", rgb_to_yuv, "Luma and the two chroma components of PAL television.",
         "x"_a);
  define(module, "yuv_to_rgb", yuv_to_rgb, "The inverse of `rgb_to_yuv`.", "x"_a);
  define(module, "adjust_hue", adjust_hue,
         "Turns the hue of RGB colours by `delta`, where 1 is a whole turn.", "x"_a, "delta"_a);
  define(module, "adjust_saturation", adjust_saturation,
         "Multiplies the saturation of RGB colours by `factor`, up to 1.", "x"_a, "factor"_a);
  define(module, "adjust_contrast", adjust_contrast,
         "Multiplies each pixel's distance from its channel's mean by `factor`.\n\n"
         "`x` is [..., height, width, channels].",
         "x"_a, "factor"_a);
}

}  // namespace

void bind_spatial(nb::module_& module) {
  define(module, "space_to_depth", space_to_depth,
         "Moves each block of `block` pixels a side into the channels, which are axis 1.", "x"_a,
         "block"_a);
  define(module, "depth_to_space", depth_to_space, "The inverse of `space_to_depth`.", "x"_a,
         "block"_a);
  define(module, "space_to_batch", space_to_batch,
         "Moves each block, of length `blocks[i]` along `axes[i]`, into the first axis.", "x"_a,
         "blocks"_a, "axes"_a);
  define(module, "batch_to_space", batch_to_space, "The inverse of `space_to_batch`.", "x"_a,
         "blocks"_a, "axes"_a);
  define(
      module, "local_response_norm", normalize,
      "x / (bias + alpha * m) ** beta, where m is the mean square of `size` neighbouring channels.",
      "x"_a, "size"_a, nb::kw_only(), "alpha"_a = 1e-4, "beta"_a = 0.75, "bias"_a = 1.0);
  define(
      module, "crop_and_resize", crop,
      "For each row (top, left, bottom, right) of `boxes`, that part of `x[images[i]]` at "
      "`size`.\n\n"
      "Coordinates run from 0 at the first pixel to 1 at the last. `interpolation` is \"nearest\"\n"
      "or \"linear\", and a point beyond the image has the value `outside`.",
      "x"_a, "boxes"_a, "images"_a, "size"_a, nb::kw_only(), "interpolation"_a = "linear",
      "outside"_a = 0.0);
  bind_colors(module);
}

}  // namespace pullback::python
