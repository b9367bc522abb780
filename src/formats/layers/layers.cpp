#include "formats/layers/layers.h"

#include <algorithm>
#include <numeric>

#include "ops/internal.h"
#include "ops/shapes.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "pullback/ops/spatial.h"
#include "tensor/fail.h"

namespace pullback::layers {
namespace {

using ops::joined;

Shape axes_from(int64_t first, int64_t end) {
  Shape axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// Entry `i` of one of a window's lists.
int64_t entry(const Shape& list, size_t i, int64_t otherwise) {
  return i < list.size() ? list[i] : otherwise;
}

/// How far the last tap of `filter` lies from its first, along spatial axis `i`.
int64_t reach(const Tensor& filter, const Window& window, size_t i) {
  return product({filter.dim(static_cast<int64_t>(i) + 2) - 1, entry(window.dilations, i, 1)});
}

void require_spatial(const Tensor& image, const Shape& list) {
  if (std::ssize(list) != image.rank() - 2)
    fail("{} lengths do not fit an input of {} axes", list.size(), image.rank());
  if (std::ranges::any_of(list, [](int64_t length) { return length < 0; }))
    fail("a length cannot be negative: {}", list_text(list));
}

}  // namespace

Tensor channels_first(const Tensor& x) { return x.rank() > 2 ? moveaxis(x, -1, 1) : x; }

Tensor channels_last(const Tensor& image) {
  return image.rank() > 2 ? moveaxis(image, 1, -1) : image;
}

Tensor along_axes(const Tensor& values, const Tensor& x, const Shape& axes) {
  const Dims kept = normalize_axes(axes, x.rank());
  if (kept.empty()) return values;
  Shape others = axes_from(*std::ranges::min_element(kept), x.rank());
  const int64_t first = others[0];
  std::erase_if(others, [&](int64_t axis) { return kept.contains(axis); });
  for (int64_t& axis : others) axis -= first;
  return others.empty() ? values : expand_dims(values, others);
}

Tensor flatten(const Tensor& x) { return x.rank() == 2 ? x : ops::merge_from(x, 1); }

Tensor dense(const Tensor& x, const Tensor& kernel, const Tensor& bias) {
  const Tensor y = matmul(x, kernel);
  return bias.defined() ? y + bias : y;
}

Tensor add_channel_bias(const Tensor& image, const Tensor& bias) {
  return bias.defined() ? image + along_axes(bias, image, {1}) : image;
}

Tensor filter_from_kernel(const Tensor& kernel) {
  const int64_t spatial = kernel.rank() - 2;
  return transpose(kernel, join({spatial + 1, spatial}, axes_from(0, spatial)).to_vector());
}

Tensor depthwise_conv(const Tensor& image, const Tensor& kernel, const Window& window) {
  const Dims shape = kernel.shape();
  const int64_t outputs = product({kernel.dim(-2), kernel.dim(-1)});
  const Dims merged = join(shape.sub(0, shape.size() - 2), {1, outputs});
  return conv(image, filter_from_kernel(reshape(kernel, merged.to_vector())), window,
              kernel.dim(-2));
}

Window causal(Window window, const Tensor& filter) {
  window.padding = Padding::kExplicit;
  window.after = window.before = Shape(filter.rank() - 2);
  for (size_t i = 0; i < window.before.size(); ++i) window.before[i] = reach(filter, window, i);
  return window;
}

Tensor transposed_conv(const Tensor& image, const Tensor& filter, const Window& window,
                       const Shape& extra) {
  Tensors lengths;
  for (size_t i = 0; i + 2 < static_cast<size_t>(filter.rank()); ++i) {
    const Tensor input = size_of(image, static_cast<int64_t>(i) + 2);
    const int64_t stride = entry(window.strides, i, 1);
    lengths.push_back(window.padding != Padding::kExplicit
                          ? input * stride
                          : (input - 1) * stride + reach(filter, window, i) + 1 -
                                entry(window.before, i, 0) - entry(window.after, i, 0) +
                                entry(extra, i, 0));
  }
  return conv_transpose(image, filter, stack(lengths), window);
}

Tensor locally_connected(const Tensor& image, const Tensor& weights, const Window& window) {
  const Dims shape = weights.shape();
  if (weights.rank() != image.rank() + 1)
    fail("weights of shape {} do not fit an input of {} axes", to_string(shape), image.rank());
  const Dims seen = shape.sub(1, shape.size() - 1);
  const Tensor patches = extract_patches(image, seen.sub(1).to_vector(), window);
  const Tensor batch = size_of(image, 0);
  const Tensor rows = reshape(patches, joined({batch, product(seen), shape[0]}));
  const Tensor y =
      matmul(transpose(rows, {2, 0, 1}), reshape(weights, {shape[0], product(seen), shape.back()}));
  const Tensor size = slice(shape_of(patches), image.rank(), patches.rank(), 0);
  return reshape(transpose(y, {1, 2, 0}), joined({batch, shape.back(), size}));
}

Tensor upsample(const Tensor& image, const Shape& factors) {
  require_spatial(image, factors);
  const Tensor size = slice(shape_of(image), 2, image.rank(), 0) * Tensor::from(factors);
  return resize(image, size, axes_from(2, image.rank()),
                {.interpolation = Interpolation::kNearest});
}

Tensor zero_pad(const Tensor& image, const Shape& before, const Shape& after) {
  require_spatial(image, before);
  require_spatial(image, after);
  return pad(image, join({0, 0}, before).to_vector(), join({0, 0}, after).to_vector());
}

Tensor crop(const Tensor& image, const Shape& before, const Shape& after) {
  require_spatial(image, before);
  require_spatial(image, after);
  Shape stops = after;
  for (int64_t& stop : stops) stop = stop == 0 ? INT64_MAX : -stop;
  return slice(image, before, stops, axes_from(2, image.rank()));
}

Tensor standardize(const Tensor& x, const Shape& axes, double epsilon) {
  if (normalize_axes(axes, x.rank()) == Dims{x.rank() - 1}) return layer_norm(x, {}, {}, epsilon);
  const Tensor centered = x - mean(x, Ints(axes), true);
  return centered * rsqrt(mean(square(centered), Ints(axes), true) + epsilon);
}

Tensor l2_normalize(const Tensor& x, const Shape& axes, double epsilon) {
  return x * rsqrt(maximum(sum(square(x), Ints(axes), true), epsilon));
}

Tensor merge(const Tensors& parts, Tensor (*join)(const Operand&, const Operand&)) {
  if (parts.empty()) fail("there is nothing to merge");
  return std::accumulate(parts.begin() + 1, parts.end(), parts[0], join);
}

}  // namespace pullback::layers
