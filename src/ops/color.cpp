#include "pullback/ops/color.h"

#include "ops/rules.h"
#include "pullback/ops/linalg.h"

namespace pullback {
namespace {

struct Hue {
  Tensor hue;
  Tensor largest;  ///< Of the three components.
  Tensor range;    ///< The largest less the smallest.
};

Tensors components(const Tensor& x) { return split(x, {1, 1, 1}, -1); }

Hue hue_of(const Tensor& x) {
  const Tensors rgb = components(x);
  const Tensor largest = max(x, -1, true);
  const Tensor range = largest - min(x, -1, true);
  const Tensor unit = where(range > 0, range, 1);
  const Tensor sixths = where(
      equal(rgb[0], largest), (rgb[1] - rgb[2]) / unit,
      where(equal(rgb[1], largest), (rgb[2] - rgb[0]) / unit + 2, (rgb[0] - rgb[1]) / unit + 4));
  return {where(sixths < 0, sixths / 6 + 1, sixths / 6), largest, range};
}

Tensor rgb_of(const Hue& color) {
  const Tensor sixths = color.hue * 6;
  const Tensor levels =
      concatenate({abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)}, -1);
  return color.largest - color.range * (1 - clip(levels, 0, 1));
}

Tensor saturation_of(const Hue& color) {
  const Tensor is_lit = color.largest > 0;
  return where(is_lit, color.range / where(is_lit, color.largest, 1), 0);
}

// Row `i` is what the colour's component `i` adds. The figures are those that TensorFlow uses.
const std::vector<double> kYiq{0.299,       0.59590059, 0.2115,      0.587,     -0.27455667,
                               -0.52273617, 0.114,      -0.32134392, 0.31119955};
const std::vector<double> kYuv{0.299,       -0.14714119, 0.61497538, 0.587,      -0.28886916,
                               -0.51496512, 0.114,       0.43601035, -0.10001026};

Tensor mixed(const Tensor& x, const std::vector<double>& mixture, bool inverse) {
  if (!is_float(x.dtype())) fail("colours must be floats, not {}", dtype_name(x.dtype()));
  const Tensor matrix = Tensor::from(mixture, {3, 3});
  return matmul(x, astype(inverse ? linalg::inv(matrix) : matrix, x.dtype()));
}

}  // namespace

Tensor rgb_to_yiq(const Tensor& x) { return mixed(x, kYiq, false); }
Tensor yiq_to_rgb(const Tensor& x) { return mixed(x, kYiq, true); }
Tensor rgb_to_yuv(const Tensor& x) { return mixed(x, kYuv, false); }
Tensor yuv_to_rgb(const Tensor& x) { return mixed(x, kYuv, true); }

Tensor rgb_to_hsv(const Tensor& x) {
  const Hue color = hue_of(x);
  return concatenate({color.hue, saturation_of(color), color.largest}, -1);
}

Tensor hsv_to_rgb(const Tensor& x) {
  const Tensors hsv = components(x);
  return rgb_of({hsv[0], hsv[2], hsv[1] * hsv[2]});
}

Tensor adjust_hue(const Tensor& x, const Operand& delta) {
  const Hue color = hue_of(x);
  return rgb_of({(color.hue + delta) % 1, color.largest, color.range});
}

Tensor adjust_saturation(const Tensor& x, const Operand& factor) {
  const Hue color = hue_of(x);
  return rgb_of(
      {color.hue, color.largest, clip(saturation_of(color) * factor, 0, 1) * color.largest});
}

Tensor adjust_contrast(const Tensor& x, const Operand& factor) {
  const Tensor middle = mean(x, {-3, -2}, true);
  return (x - middle) * factor + middle;
}

}  // namespace pullback
