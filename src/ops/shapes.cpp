#include "ops/shapes.h"

#include "ops/rules.h"

namespace pullback::ops {

Tensor axes_after(const Tensor& x, int64_t axis) {
  normalize_axis(axis, INT32_MAX);  // This works for any rank.
  return axis < 0 ? scalar(-1 - axis, DType::kInt64) : early_rank(x) - (axis + 1);
}

Tensor joined(std::initializer_list<Ints> parts) {
  Tensors vectors;
  for (const Ints& part : parts) vectors.push_back(part.tensor());
  return concatenate(vectors);
}

Tensor as_scalar(const Tensor& x) { return scalar(x, x.dtype()); }

Tensor merge_from(const Tensor& x, int64_t first) {
  return reshape(x, joined({shape_part(x, 0, first), prod(shape_part(x, first))}));
}

Tensor with_trailing_axes(const Tensor& x, const Operand& count) {
  return expand_dims(x, arange(-scalar(count, DType::kInt64), 0));
}

Tensor positions_along(const Tensor& x, int64_t axis) {
  return with_trailing_axes(arange(0, size_of(x, axis)), axes_after(x, axis));
}

Tensor repeat_each(const Tensor& x, const Ints& times, int64_t axis) {
  const Tensor end = early_rank(x) - axes_after(x, axis);
  const Tensor after = shape_part(x, end);
  const Tensor spread =
      broadcast_to(expand_dims(x, end), joined({shape_part(x, 0, end), times, after}));
  return reshape(spread,
                 joined({shape_part(x, 0, axis), size_of(x, axis) * times.tensor(), after}));
}

Tensors split_evenly(const Tensor& x, int64_t count, int64_t axis) {
  return split(x, broadcast_to(floor_divide(size_of(x, axis), count), count), axis);
}

}  // namespace pullback::ops
