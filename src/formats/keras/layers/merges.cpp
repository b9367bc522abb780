// Layers that join several inputs. Keras 2 masks a step that any input masks. Keras 3 masks one
// that all do, and some of its layers leave a masked operand out.
#include <algorithm>

#include "formats/keras/call.h"

namespace pullback::keras {
namespace {

using Binary = Tensor (*)(const Operand&, const Operand&);

bool has_mask(const Masked& input) { return input.mask.defined(); }

/// The inputs with one dtype and one rank. The new axes come after the batch's.
std::vector<Masked> aligned(const LayerCall& call) {
  std::vector<Masked> inputs = call.inputs();
  const bool has_floats = std::ranges::any_of(
      inputs, [](const Masked& input) { return is_float(input.value.dtype()); });
  int64_t rank = call.given().value.rank();
  for (const Masked& input : inputs) rank = std::max(rank, input.value.rank());
  for (Masked& input : inputs) {
    if (has_floats) input.value = astype(input.value, call.dtype());
    while (input.value.rank() < rank) input.value = expand_dims(input.value, 1);
  }
  return inputs;
}

Tensor merged_mask(const LayerCall& call) {
  Tensors masks;
  for (const Masked& input : call.inputs()) {
    if (has_mask(input)) masks.push_back(input.mask);
  }
  if (masks.empty() || (call.is_keras3() && masks.size() < call.inputs().size())) return {};
  return layers::merge(masks, call.is_keras3() ? logical_or : logical_and);
}

Tensors values_of(const std::vector<Masked>& inputs) {
  Tensors values;
  for (const Masked& input : inputs) values.push_back(input.value);
  return values;
}

template <Binary kJoin>
LayerOutputs Merge(const LayerCall& call) {
  if (call.inputs().empty()) fail("it has no inputs");
  return Masked{layers::merge(values_of(aligned(call)), kJoin), merged_mask(call)};
}

LayerOutputs Average(const LayerCall& call) {
  const Masked total = Merge<add>(call).values[0];
  return Masked{total.value / call.inputs().size(), total.mask};
}

LayerOutputs Multiply(const LayerCall& call) {
  if (!call.is_keras3()) return Merge<multiply>(call);
  std::vector<Masked> inputs = aligned(call);
  for (Masked& input : inputs) {
    if (has_mask(input)) input.value = where(expand_dims(input.mask, -1), input.value, 1);
  }
  const Tensor y = layers::merge(values_of(inputs), multiply);
  const Tensor mask = merged_mask(call);
  return Masked{mask.defined() ? where(expand_dims(mask, -1), y, 0) : y, mask};
}

template <Binary kChoose>
LayerOutputs Extreme(const LayerCall& call) {
  if (!call.is_keras3()) return Merge<kChoose>(call);
  const std::vector<Masked> inputs = aligned(call);
  Masked result = inputs[0];
  for (const Masked& next : std::span(inputs).subspan(1)) {
    const auto unless_masked = [](const Masked& x, const Tensor& otherwise) {
      return has_mask(x) ? where(expand_dims(x.mask, -1), x.value, otherwise) : x.value;
    };
    const Tensor other = unless_masked(next, result.value);
    result = {kChoose(unless_masked(result, other), other),
              has_mask(result) && has_mask(next) ? result.mask | next.mask : Tensor()};
  }
  return result;
}

LayerOutputs Concatenate(const LayerCall& call) {
  const std::vector<Masked> inputs = aligned(call);
  const int64_t axis = call.integer("axis", -1);
  const Tensor y = concatenate(values_of(inputs), axis);
  if (std::ranges::none_of(inputs, has_mask)) return y;
  Tensors masks;
  for (const Masked& input : inputs) {
    const Tensor steps = shape_part(input.value, 0, -1);
    Tensor mask = has_mask(input) ? input.mask : ones(steps, DType::kBool);
    if (mask.rank() == input.value.rank()) mask = call.is_keras3() ? any(mask, -1) : all(mask, -1);
    masks.push_back(mask);
  }
  const auto along = static_cast<int64_t>(normalize_axis(axis, y.rank()));
  if (along < y.rank() - 1) return Masked{y, concatenate(masks, along)};
  return Masked{y, layers::merge(masks, call.is_keras3() ? logical_or : logical_and)};
}

/// For each example, the sum of products over one axis of each input. The other axes of the first
/// come before those of the second.
LayerOutputs Dot(const LayerCall& call) {
  const Shape axes = call.per_axis("axes", 2);
  Tensors sides{call.floats(0), call.floats(1)};
  const Tensor batch = size_of(sides[0], 0);
  Tensors rest;
  for (const size_t i : {0, 1}) {
    Tensor& x = sides[i];
    if (normalize_axis(axes[i], x.rank()) == 0) fail("it cannot sum over the examples");
    if (call.flag("normalize"))
      x = layers::l2_normalize(x, {axes[i]}, call.is_keras3() ? 1e-14 : 1e-12);
    x = moveaxis(x, axes[i], -1);
    rest.push_back(shape_part(x, 1, -1));
    if (x.rank() != 3) x = reshape(x, joined({batch, prod(rest[i]), size_of(x, -1)}));
  }
  const Tensor y =
      reshape(matmul(sides[0], swapaxes(sides[1], 1, 2)), joined({batch, rest[0], rest[1]}));
  return y.rank() == 1 ? expand_dims(y, 1) : y;
}

}  // namespace

void add_merges_importers(Importers& table) {
  table.add({
      {"Add", Merge<add>},
      {"Average", Average},
      {"Concatenate", Concatenate},
      {"Dot", Dot},
      {"Maximum", Extreme<maximum>},
      {"Minimum", Extreme<minimum>},
      {"Multiply", Multiply},
      {"Subtract", Merge<subtract>},
  });
}

}  // namespace pullback::keras
