// Identities by which one node equals something cheaper. Each keeps values and gradients alike.
#include <algorithm>

#include "graph/all_ops.h"
#include "graph/builder.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace pullback::passes {
namespace {

using ir::Node;

bool same_shape(Match a, Match b) {
  if (!a || !b) return false;
  return a.same(b) ||
         (a->type.is_static() && b->type.is_static() && a->type.shape == b->type.shape);
}

/// Whether the one-element operand leaves the shape of `x` as it is.
bool adds_no_axes(Match operand, Match x) {
  const size_t rank = operand->type.shape->size();
  return rank == 0 || (x->type.shape && rank <= x->type.shape->size());
}

Tensor simpler_arithmetic(const Node& node) {
  const Match result = node.output();
  const auto unchanged_by = [&](size_t i, double neutral) {
    return result[i].equals(neutral) && adds_no_axes(result[i], result[1 - i]);
  };
  const auto operand = [&](size_t i) { return wrap(node.inputs[i]); };
  const bool exact = !is_float(result->type.dtype);  // A float's -0 + 0 is not -0.
  for (const size_t i : {0, 1}) {
    if (node.is(ops::kMultiply) && unchanged_by(i, 1)) return operand(1 - i);
    if (node.is(ops::kAdd) && exact && unchanged_by(i, 0)) return operand(1 - i);
  }
  if (node.is(ops::kDivide, ops::kPower) && unchanged_by(1, 1)) return operand(0);
  if (node.is(ops::kPower) && unchanged_by(1, 2)) return square(operand(0));
  if (node.is(ops::kPower) && unchanged_by(1, 3)) return square(operand(0)) * operand(0);
  return {};
}

/// An elementwise op broadcasts for itself, which lets a chain read the small operand.
Tensor without_broadcasts(const Node& node) {
  if (!node.output()->type.is_static()) return {};
  Tensors inputs = wrap(node.inputs);
  bool changed = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Match source = Match(node.inputs[i]).as(ops::kBroadcastTo)[0];
    if (!source || !source->type.is_static()) continue;
    inputs[i] = wrap(source.value());
    changed = true;
  }
  if (!changed) return {};
  const Tensor small = (*node.op)(inputs, node.attributes);
  const Dims& shape = *node.output()->type.shape;
  return ir::type_of(small).shape == shape ? small : broadcast_to(small, shape.to_vector());
}

Tensor simpler_transpose(const Node& node) {
  const Match result = node.output();
  const std::optional<Dims> given = result[1].ints();
  if (!given || !result[0]->type.shape) return {};
  Dims axes = normalize_axes(*given, given->size());
  Match source = result[0];
  if (const std::optional<Dims> earlier = source.as(ops::kTranspose)[1].ints()) {
    for (int64_t& axis : axes) axis = normalize_axes(*earlier, earlier->size())[axis];
    source = source[0];
  }
  if (axes == iota(axes.size())) return wrap(source.value());
  // The gradient of a weight that is used transposed is then made in the weight's own layout.
  const Match left = source.as(ops::kMatmul)[0].as(ops::kTranspose);
  const auto is_live_matrix = [](Match x) {
    return x->type.shape && x->type.shape->size() == 2 && !x->node->fixed;
  };
  if (left && left[1].ints() == Dims{1, 0} && is_live_matrix(left) && is_live_matrix(source[1])) {
    return matmul(transpose(wrap(source[1].value())), wrap(left[0].value()));
  }
  return source.same(result[0]) ? Tensor() : transpose(wrap(source.value()), axes.to_vector());
}

/// Exporters look positions up in a table with 0, 1, 2, ..., which is a view of it.
Tensor take_as_slice(const Node& node) {
  const Array* indices = literal_of(node.inputs[1]);
  const ir::Type& table = node.inputs[0]->type;
  if (indices == nullptr || indices->size() < 2 || !table.is_static()) return {};
  const Dims positions = indices->to_ints();
  const auto axis =
      static_cast<int64_t>(normalize_axis(node.attributes.integer("axis"), table.shape->size()));
  for (size_t i = 1; i < positions.size(); ++i) {
    if (positions[i - 1] == INT64_MAX || positions[i] != positions[i - 1] + 1) return {};
  }
  if (positions[0] < 0 || positions.back() >= (*table.shape)[axis]) return {};
  return reshape(slice(wrap(node.inputs[0]), positions[0], positions.back() + 1, axis),
                 node.output()->type.shape->to_vector());
}

/// Whether `x` is a convolution's result, or follows from one by a few elementwise ops.
bool follows_convolution(Match x, int depth = 4) {
  if (x.as(ops::kConv, ops::kConvTranspose)) return true;
  return depth > 0 && x->node->op->has(ir::kElementwise) && follows_convolution(x[0], depth - 1);
}

/// The shape of a layer's result follows from its operand's. Read there, it leaves the result with
/// one reader, which can then be fused with it.
Tensor earlier_shape(Match x) {
  if (x.as(ops::kLinearCrossEntropy)) return shape_of(wrap(x[0].value()));
  if (x.as(ops::kMatmul)) {
    const std::optional<Dims>& left = x[0]->type.shape;
    const ir::Type& weight = x[1]->type;
    if (!left || left->size() < 2 || !weight.is_static() || weight.shape->size() != 2) return {};
    return ops::joined({ops::shape_part(wrap(x[0].value()), 0, -1), weight.shape->back()});
  }
  // Reshaping a broadcast may copy it, unless it repeats one number.
  if (const Match spread = x.as(ops::kReshape)[0].as(ops::kBroadcastTo)) {
    if (spread[0]->type.shape == Dims()) return {};
    const Tensor hollow = broadcast_to(scalar(0, DType::kBool), shape_of(wrap(spread.value())));
    return shape_of(reshape(hollow, wrap(x[1].value())));
  }
  // The shape would end up being read from a convolution, and would part that from its epilogue.
  if (!x->node->op->has(ir::kElementwise) || may_fail(*x->node) || follows_convolution(x))
    return {};
  const ir::Values& operands = x->node->inputs;
  for (const ir::Value* largest : operands) {
    const auto fits = [&](const ir::Value* operand) { return broadcasts_to(operand, largest); };
    if (!largest->type.optional && std::ranges::all_of(operands, fits))
      return shape_of(wrap(largest));
  }
  return {};
}

/// A convolution skips its own padding, where zeros that were written out must be multiplied.
Tensor with_own_padding(const Node& conv) {
  const Match image = conv.inputs[0];
  const Match padded = (image.as(ops::kTranspose) ? image[0] : image).as(ops::kPad);
  std::optional<Dims> amounts[] = {padded[2].ints(), padded[3].ints()};
  if (!padded[1].equals(0) || !amounts[0] || !amounts[1] || !image->type.shape ||
      conv.attributes.integer("padding") != static_cast<int64_t>(Padding::kExplicit)) {
    return {};
  }
  const size_t rank = image->type.shape->size();
  const std::optional<Dims> order = image.same(padded) ? iota(rank) : image[1].ints();
  if (!order) return {};
  ir::Attributes attributes = conv.attributes;
  for (const size_t side : {0, 1}) {
    const char* name = side == 0 ? "before" : "after";
    Dims total = attributes.get<Dims>(name);
    if (total.empty()) total = Dims(rank - 2, 0);
    for (size_t axis = 0; axis < rank; ++axis) {
      const int64_t amount = (*amounts[side])[normalize_axis((*order)[axis], rank)];
      if (amount < 0 || amount > (axis < 2 ? 0 : INT16_MAX)) return {};
      if (axis >= 2) total[axis - 2] += amount;
    }
    attributes = attributes.with(name, total);
  }
  const Tensor bare = wrap(padded[0].value());
  return (*conv.op)(
      {image.same(padded) ? bare : transpose(bare, order->to_vector()), wrap(conv.inputs[1])},
      attributes);
}

}  // namespace

Tensor simpler(const Node& node) {
  const Match result = node.output();
  if (node.inputs.empty()) return {};
  const Match x = result[0];
  const bool keeps_shape = same_shape(result, x);
  const auto shape_is_own = [&] { return result[1].as(ops::kShapeOf)[0].same(x); };
  if (node.is(ops::kIdentity) || (node.is(ops::kConcatenate) && node.inputs.size() == 1) ||
      (node.is(ops::kEnsureShape) && result->type == x->type) ||
      (node.is(ops::kAstype) && result->type.dtype == x->type.dtype)) {
    return wrap(x.value());
  }
  if (node.is(ops::kBroadcastTo, ops::kSumToShape, ops::kReshape)) {
    if (keeps_shape || shape_is_own()) return wrap(x.value());
  }
  if (node.op->has(ir::kReshapes) && x->node->op->has(ir::kReshapes) && result->type.is_static() &&
      x[0]->type.is_static()) {
    const Tensor source = wrap(x[0].value());
    return same_shape(result, x[0]) ? source : reshape(source, result->type.shape->to_vector());
  }
  if (node.is(ops::kSlice) && keeps_shape && result[4].ints() &&
      std::ranges::all_of(*result[4].ints(), [](int64_t step) { return step == 1; })) {
    return wrap(x.value());
  }
  if (node.is(ops::kShapeOf)) return earlier_shape(x);
  if (node.is(ops::kTranspose)) return simpler_transpose(node);
  if (node.is(ops::kConv)) return with_own_padding(node);
  if (node.is(ops::kTake)) return take_as_slice(node);
  if (!node.op->has(ir::kElementwise)) return {};
  Tensor plain = node.inputs.size() == 2 ? simpler_arithmetic(node) : Tensor();
  return plain.defined() ? plain : without_broadcasts(node);
}

}  // namespace pullback::passes
