#include "ops/batching.h"

#include <algorithm>

#include "ops/rules.h"
#include "ops/shapes.h"

namespace pullback {

using namespace ops;

bool Batching::shares_from(size_t first) const {
  return std::find(batched.begin() + static_cast<int64_t>(std::min(first, batched.size())),
                   batched.end(), true) == batched.end();
}

Tensor Batching::row_rank(size_t i) const { return early_rank(inputs[i]) - (batched[i] ? 1 : 0); }

Tensor Batching::rows(size_t i) const {
  return batched[i] ? inputs[i] : broadcast_to(inputs[i], leading(shape_of(inputs[i])));
}

Tensor Batching::aligned(size_t i, const Tensor& rank) const {
  if (!batched[i]) return inputs[i];
  const Tensor added = arange(1, 1 + rank - row_rank(i));
  return added.size() == 0 ? inputs[i] : expand_dims(inputs[i], added);
}

Tensor Batching::leading(const Tensor& shape) const { return joined({count, shape}); }

Tensors Batching::apply() const {
  const auto is_axis = [](const ir::AttributeSpec& spec) { return spec.name == "axis"; };
  const bool moves = std::ranges::any_of(op.attributes, is_axis) && attributes.integer("axis") >= 0;
  return op.apply(inputs,
                  moves ? attributes.with("axis", attributes.integer("axis") + 1) : attributes);
}

Tensor ops::past_batch(const Tensor& axes) { return where(axes < 0, axes, axes + 1); }

Tensor ops::length_of(const Tensor& vector) {
  return vector.size() != kUnknown ? scalar(vector.size(), DType::kInt64) : size_of(vector, 0);
}

Tensors ops::batch_elementwise(Batching& batch) {
  Tensor rank = batch.row_rank(0);
  for (size_t i = 1; i < batch.inputs.size(); ++i) rank = maximum(rank, batch.row_rank(i));
  for (size_t i = 0; i < batch.inputs.size(); ++i) batch.inputs[i] = batch.aligned(i, rank);
  return batch.apply();
}

Tensors ops::batch_leading(Batching& batch) {
  for (size_t i = 0; i < batch.inputs.size(); ++i) batch.inputs[i] = batch.rows(i);
  return batch.apply();
}

Tensors ops::batch_along_axes(Batching& batch) {
  if (!batch.shares_from(1)) return {};
  batch.inputs[1] = past_batch(batch.inputs[1]);
  return batch.apply();
}

Tensors ops::batch_merged(Batching& batch,
                          std::initializer_list<std::optional<int64_t>> operand_axes,
                          std::initializer_list<int64_t> result_axes) {
  if (!batch.shares_from(operand_axes.size())) return {};
  Tensor own;
  size_t i = 0;
  for (const std::optional<int64_t>& axis : operand_axes) {
    if (!axis && batch.batched[i]) return {};
    if (axis) {
      const Tensor x = moveaxis(batch.rows(i), 0, *axis);
      own = size_of(x, *axis + 1);
      batch.inputs[i] = reshape(
          x, joined({shape_part(x, 0, *axis), batch.count * own, shape_part(x, *axis + 2)}));
    }
    ++i;
  }
  Tensors results = batch.apply();
  auto result = results.begin();
  for (const int64_t axis : result_axes) {
    const Tensor shape =
        joined({shape_part(*result, 0, axis), batch.count, own, shape_part(*result, axis + 1)});
    *result = moveaxis(reshape(*result, shape), axis, 0);
    ++result;
  }
  return results;
}

Tensors ops::batch_images(Batching& batch) { return batch_merged(batch, {0}, {0}); }

}  // namespace pullback
