#include "pullback/ops/layers.h"

#include <limits>

#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/grad.h"
#include "pullback/ops/matrix.h"

namespace pullback {
namespace {

using namespace ops;

constexpr double kNever = -std::numeric_limits<double>::infinity();

Tensor as_bias(const Tensor& mask, DType dtype) {
  return mask.dtype() == DType::kBool ? where(mask, 0, scalar(kNever, dtype)) : mask;
}

Tensor split_heads(const Tensor& x, int64_t heads) {
  return swapaxes(
      reshape(x, joined({shape_part(x, 0, -1), heads, floor_divide(size_of(x, -1), heads)})), -2,
      -3);
}

}  // namespace

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options) {
  const DType dtype = queries.dtype();
  Tensor scores = matmul(queries, swapaxes(keys, -1, -2));
  if (options.scale) {
    scores = scores * *options.scale;
  } else {
    scores = scores * astype(rsqrt(astype(size_of(queries, -1), DType::kFloat64)), dtype);
  }
  Tensor bias = options.mask.defined() ? as_bias(options.mask, dtype) : Tensor();
  if (options.causal) {
    const Tensor earlier =
        as_bias(tri(size_of(queries, -2), size_of(keys, -2), 0, DType::kBool), dtype);
    bias = bias.defined() ? bias + earlier : earlier;
  }
  if (!options.mask.defined())
    return matmul(softmax(bias.defined() ? scores + bias : scores), values);
  const Tensor sees_none = all(equal(bias, kNever), -1, true);
  return where(sees_none, 0, matmul(softmax(scores + where(sees_none, 0, bias)), values));
}

Tensor multi_head_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                            int64_t heads, const AttentionOptions& options) {
  if (heads < 1) fail("attention cannot have {} heads", heads);
  const Tensor each = attention(split_heads(queries, heads), split_heads(keys, heads),
                                split_heads(values, heads), options);
  return merge_from(swapaxes(each, -2, -3), -2);
}

Tensor fold_patches(const Tensor& patches, const Ints& size, const Window& window) {
  // A transposed convolution, in which each tap of the kernel has a filter that is 1 at that tap.
  const Tensor end = size_of(size.tensor(), 0) + 2;
  const Tensor kernel = shape_part(patches, 2, end);
  const Tensor taps = prod(kernel);
  const Tensor planes =
      reshape(patches, joined({prod(shape_part(patches, 0, 2)), taps, shape_part(patches, end)}));
  const Tensor filters = reshape(eye(taps, {}, 0, patches.dtype()), joined({taps, 1, kernel}));
  return reshape(conv_transpose(planes, filters, size, window),
                 joined({shape_part(patches, 0, 2), size}));
}

Tensor max_pool_indices(const Tensor& x, const Shape& kernel, const Window& window) {
  const Tensor plane = shape_part(x, 2);
  const Tensor places = reshape(astype(arange(0, prod(plane)), DType::kFloat64), plane);
  const Tensor exact = astype(stop_gradient(x), DType::kFloat64);
  return astype(max_select(exact, broadcast_to(places, shape_of(x)), kernel, window),
                DType::kInt64);
}

Tensor reverse_steps(const Tensor& x, const Tensor& lengths, int64_t time_axis,
                     int64_t batch_axis) {
  const Tensor steps = positions_along(x, time_axis);
  const Tensor ends =
      with_trailing_axes(wrap_index(lengths, size_of(x, time_axis) + 1), axes_after(x, batch_axis));
  const Tensor sources = where(steps < ends, ends - 1 - steps, steps);
  return take_along_axis(x, broadcast_to(sources, shape_of(x)), time_axis);
}

}  // namespace pullback
