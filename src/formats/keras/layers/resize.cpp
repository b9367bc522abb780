#include "formats/keras/layers/resize.h"

#include <algorithm>
#include <numbers>

#include "formats/keras/call.h"
#include "formats/tensorflow/standalone.h"
#include "pullback/ops/image.h"

namespace pullback::keras {
namespace {

struct ResizeKernel {
  std::string_view method;
  double radius;
  Tensor (*weight)(const Tensor& distance);
};

template <int kRadius>
Tensor lanczos(const Tensor& d) {
  const Tensor angle = std::numbers::pi * maximum(d, 1e-3);
  return where(d <= 1e-3, 1, kRadius * sin(angle) * sin(angle / kRadius) / square(angle));
}

constexpr ResizeKernel kResizeKernels[] = {
    {"bilinear", 1, [](const Tensor& d) { return 1 - d; }},
    {"bicubic", 2,
     [](const Tensor& d) {
       return where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2);
     }},
    {"mitchellcubic", 2,
     [](const Tensor& d) {
       return where(d < 1, (7.0 / 6 * d - 2) * d * d + 8.0 / 9,
                    ((2 - 7.0 / 18 * d) * d - 10.0 / 3) * d + 16.0 / 9);
     }},
    {"gaussian", 1.5, [](const Tensor& d) { return exp(-2 * square(d)); }},
    {"lanczos3", 3, lanczos<3>},
    {"lanczos5", 5, lanczos<5>}};

Tensor resample(const Tensor& x, int64_t axis, const Tensor& count, const ResizeKernel& kernel,
                bool antialias) {
  const auto floats = [](const Tensor& value) { return astype(value, DType::kFloat64); };
  const Tensor length = size_of(x, axis);
  const Tensor step = floats(length) / floats(count);
  const Tensor stretch = antialias ? maximum(step, 1) : ones_like(step);
  const Tensor centers = expand_dims((floats(arange(0, count)) + 0.5) * step - 0.5, 1);
  const Tensor reach = ceil(kernel.radius * stretch);
  const Tensor taps = floor(centers) + arange(1 - reach, reach + 1);
  const Tensor distance = abs(taps - centers) / stretch;
  const Tensor counts = (distance < kernel.radius) & (taps >= 0) & (taps < floats(length));
  const Tensor weights = where(counts, kernel.weight(distance), 0);
  const Tensor shares = astype(weights / sum(weights, 1, true), x.dtype());
  return sum(take(x, clip(astype(taps, DType::kInt64), 0, length - 1), axis) *
                 ops::with_trailing_axes(shares, 3 - axis),
             axis + 1);
}

}  // namespace

Tensor resize_as_tensorflow(const Tensor& x, const Tensor& size, const std::string& method,
                            bool antialias) {
  if (method == "bilinear" && !antialias) return resize(x, size, {1, 2});
  const auto by_op = [&](std::string_view op,
                         const std::vector<tensorflow::NamedAttribute>& settings) {
    return tensorflow::import_op(*ir::module_of(x), op, {x, size}, settings)[0];
  };
  const tensorflow::NamedAttribute centers{"half_pixel_centers", Shape{1}};
  if (method == "nearest") return by_op("ResizeNearestNeighbor", {centers});
  if (method == "bicubic" && !antialias) return by_op("ResizeBicubic", {centers});
  if (method == "area") return by_op("ResizeArea", {});
  const auto* kernel = std::ranges::find(kResizeKernels, method, &ResizeKernel::method);
  if (kernel == std::end(kResizeKernels))
    throw Unsupported(fmt::format("the interpolation {}", method));
  return resample(resample(x, 1, take(size, 0), *kernel, antialias), 2, take(size, 1), *kernel,
                  antialias);
}

}  // namespace pullback::keras
