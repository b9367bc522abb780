// Following one axis through a graph, without running it.
#include "analysis/axis_trace.h"

#include <algorithm>

#include "analysis/queries.h"
#include "analysis/views.h"
#include "graph/all_ops.h"

namespace pullback::analysis {
namespace {

using ir::Node;
using ir::Value;

constexpr AxisFate kLost{AxisFate::kLost};
constexpr AxisFate kPooled{AxisFate::kPooled};
constexpr AxisFate kMixed{AxisFate::kMixed};

AxisFate at(int64_t axis) { return {AxisFate::kKept, static_cast<size_t>(axis)}; }

bool is_ranked(const Value* value) { return value->type.kind == Kind::kArray && value->type.shape; }

int64_t rank(const Value* value) { return std::ssize(*value->type.shape); }

std::optional<Dims> known(const Value* value) {
  return value->content && !value->content->contains(ir::kUnknownEntry) ? value->content
                                                                        : std::nullopt;
}

/// The axes that an operand lists, counted from the front.
std::optional<Dims> listed_axes(const Value* list, int64_t count) {
  std::optional<Dims> axes = known(list);
  if (!axes) return std::nullopt;
  for (int64_t& axis : *axes) axis += axis < 0 ? count : 0;
  return axes;
}

AxisFate after_removing(const Dims& removed, int64_t axis) {
  if (removed.contains(axis)) return kPooled;
  return at(axis - std::ranges::count_if(removed, [&](int64_t other) { return other < axis; }));
}

/// A reshape keeps the order of the elements, so an axis begins behind as many of them as before.
AxisFate through_reshape(const Dims& from, const Dims& to, size_t axis) {
  if (from == to && std::ranges::count(from, kUnknown) <= 1) return at(static_cast<int64_t>(axis));
  const int64_t before = product(from.sub(0, axis));
  Dims places;
  for (size_t i = 0; before != kUnknown && i < to.size(); ++i) {
    if (product(to.sub(0, i)) == before && (to[i] == 1) == (from[axis] == 1))
      places.push_back(static_cast<int64_t>(i));
  }
  const int64_t behind = product(from.sub(axis + 1));
  // Failing that, it may end before as many of them, and have its old length.
  for (size_t i = 0; places.empty() && from[axis] > 1 && behind != kUnknown && i < to.size(); ++i) {
    if (to[i] == from[axis] && product(to.sub(i + 1)) == behind) return at(static_cast<int64_t>(i));
  }
  if (places.size() != 1) return kLost;
  AxisFate fate = at(places[0]);
  if (from[axis] > 0 && to[fate.axis] % from[axis] != 0) return kLost;
  if (from[axis] != kUnknown) {
    fate.merged = to[fate.axis] != from[axis];
  } else if (to[fate.axis] == kUnknown) {  // Otherwise the exporter has baked the open length in.
    fate.merged = behind == kUnknown || behind != product(to.sub(fate.axis + 1));
  }
  return fate;
}

AxisFate through_slice(const Node& node, int64_t axis) {
  const std::optional<Dims> axes = listed_axes(node.inputs[3], rank(node.output()));
  if (!axes) return kLost;
  const auto i = static_cast<size_t>(std::ranges::find(*axes, axis) - axes->begin());
  if (i == axes->size()) return at(axis);
  const auto entry = [&](size_t operand) {
    const std::optional<Dims>& content = node.inputs[operand]->content;
    return content && i < content->size() ? (*content)[i] : ir::kUnknownEntry;
  };
  const int64_t length = (*node.inputs[0]->type.shape)[axis];
  const bool whole =
      entry(1) == 0 && entry(2) >= (length == kUnknown ? INT32_MAX : length) && entry(4) == 1;
  return whole ? at(axis) : kLost;
}

/// For the ops that rearrange, cut or reduce their first operand, as the others tell them to.
AxisFate through_layout(const Node& node, int64_t axis) {
  const Value* x = node.inputs[0];
  if (node.is(ops::kReshape))
    return through_reshape(*x->type.shape, *node.output()->type.shape, axis);
  if (node.is(ops::kSlice)) return through_slice(node, axis);
  if (node.is(ops::kPad)) {
    const auto is_zero = [&](const Value* widths) {
      return widths->content && std::ssize(*widths->content) == rank(x) &&
             (*widths->content)[axis] == 0;
    };
    return is_zero(node.inputs[2]) && is_zero(node.inputs[3]) ? at(axis) : kLost;
  }
  const std::optional<Dims> axes =
      listed_axes(node.inputs[1], std::max(rank(x), rank(node.output())));
  if (!axes) return kLost;
  if (node.is(ops::kTranspose)) return at(std::ranges::find(*axes, axis) - axes->begin());
  if (node.is(ops::kExpandDims)) {
    for (int64_t i = 0; i <= axis; ++i) axis += axes->contains(i) ? 1 : 0;
    return at(axis);
  }
  const bool keeps_rank = rank(node.output()) == rank(x);
  return keeps_rank && !axes->contains(axis) ? at(axis) : after_removing(*axes, axis);
}

/// For the ops that work along the axis in their attributes.
AxisFate through_axis_op(const Node& node, size_t operand, int64_t axis) {
  if (!is_ranked(node.inputs[0])) return kLost;
  const auto along =
      static_cast<int64_t>(normalize_axis(node.attributes.integer("axis"), rank(node.inputs[0])));
  if (node.is(ops::kTake)) {
    const int64_t added = rank(node.output()) - rank(node.inputs[0]);
    if (operand == 1) return at(along + axis);
    if (axis == along) return added == -1 ? kPooled : kLost;
    return at(axis < along ? axis : axis + added);
  }
  if (node.is(ops::kConcatenate)) return axis == along ? kLost : at(axis);
  if (operand != 0) return kLost;
  if (node.is(ops::kArgmax, ops::kArgmin)) return after_removing({along}, axis);
  if (axis != along) return at(axis);
  return node.is(ops::kSplit) ? kLost : kMixed;
}

AxisFate through_product(const Node& node, size_t operand, int64_t axis) {
  const int64_t own = rank(node.inputs[operand]);
  if (own == 1 || axis == own - 1 - static_cast<int64_t>(operand)) return kMixed;
  const Value* other = node.inputs[1 - operand];
  if (!is_ranked(other)) return kLost;
  const int64_t result = rank(node.output());
  return at(rank(other) == 1 ? std::min(axis, result - 1) : axis + result - own);
}

/// What a node does to an axis of one of its operands.
AxisFate through(const Node& node, size_t operand, int64_t axis) {
  if (!is_ranked(node.output()) || !is_ranked(node.inputs[operand])) return kLost;
  const int64_t own = rank(node.inputs[operand]);
  const AxisFate aligned = at(axis + rank(node.output()) - own);
  if (node.op->has(ir::kElementwise)) return aligned;
  if (node.is(ops::kMatmul)) return through_product(node, operand, axis);
  if (node.is(ops::kRope)) return axis < own - 1 ? aligned : kMixed;
  if (node.is(ops::kAttention))
    return axis < own - (operand == 1 || operand == 2 ? 2 : 1) ? aligned : kMixed;
  if (node.is(ops::kLstm, ops::kGru)) {
    const bool is_state = operand >= (node.is(ops::kLstm) ? 2 : 3);
    if (operand != 0 && !is_state) return kLost;
    return axis == (is_state ? 0 : 1) ? at(1) : kMixed;
  }
  if (node.is(ops::kTake, ops::kConcatenate, ops::kSplit, ops::kSoftmax, ops::kLogSoftmax,
              ops::kArgmax, ops::kArgmin, ops::kSort, ops::kArgsort, ops::kTopIndices, ops::kBlend,
              ops::kExclusiveCumsum, ops::kExclusiveCumprod)) {
    return through_axis_op(node, operand, axis);
  }
  if (operand != 0) return kLost;
  if (node.is(ops::kReshape, ops::kSlice, ops::kPad, ops::kTranspose, ops::kExpandDims,
              ops::kSqueeze, ops::kSum, ops::kMean, ops::kProd, ops::kMax, ops::kMin)) {
    return through_layout(node, axis);
  }
  if (node.is(ops::kConv, ops::kConvTranspose)) {
    if (axis == 1 && node.attributes.integer("groups") > 1) return kLost;
    return axis == 0 ? aligned : kMixed;
  }
  if (node.is(ops::kMaxPool, ops::kSumPool)) return axis < 2 ? aligned : kMixed;
  if (node.is(ops::kStandardize, ops::kForest)) return axis < own - 1 ? aligned : kMixed;
  const bool keeps_axes =
      is_view(node) || node.is(ops::kBroadcastTo, ops::kBatchNorm, ops::kChecked, ops::kQuantize,
                               ops::kAsQuantized, ops::kStopGradient, ops::kFindKeys);
  return keeps_axes ? aligned : kLost;
}

AxisFate step(const Node& node, size_t operand, const AxisFate& before) {
  if (before.kind != AxisFate::kKept) return before;
  AxisFate after = through(node, operand, static_cast<int64_t>(before.axis));
  if (after.kind != AxisFate::kKept) {
    // The node may work on what the axis was merged with.
    return before.merged ? kLost : AxisFate{.kind = after.kind, .cause = &node};
  }
  const int64_t length = (*node.inputs[operand]->type.shape)[before.axis];
  if (length == 1 && (*node.output()->type.shape)[after.axis] > 1) return kLost;
  after.merged |= before.merged;
  after.proven = before.proven;
  return after;
}

/// The fate of an axis of a value that a loop or a branch reads.
AxisFate into_region(const Node& node, const Value* captured, const AxisFate& before) {
  // The less usual cells of ONNX's recurrent ops are loops over [steps, examples, gates].
  const std::string op = foreign_op(node);
  const bool steps = (op == "RNN" || op == "GRU" || op == "LSTM") &&
                     before.kind == AxisFate::kKept && before.axis == 0 && rank(captured) == 3;
  return steps ? AxisFate{.kind = AxisFate::kMixed, .cause = &node} : before;
}

/// The fate in a value that is computed from two others.
AxisFate joined(AxisFate a, AxisFate b) {
  if (a.kind > b.kind) std::swap(a, b);
  if (b.kind == AxisFate::kMixed) return b;
  if (b.kind == AxisFate::kKept && a.axis != b.axis) return kLost;
  a.merged |= b.merged;
  a.proven &= b.kind == AxisFate::kKept && b.proven;
  return a;
}

bool is_broadcast_along(const Value* value, int64_t axis) {
  const Node& node = *value->node;
  if (!node.is(ops::kBroadcastTo) || !is_ranked(node.inputs[0])) return false;
  const int64_t own = axis - (rank(value) - rank(node.inputs[0]));
  return own < 0 || (*node.inputs[0]->type.shape)[own] == 1;
}

/// Whether a constant operand may tell the entries of an axis of the result apart, as a table of
/// positions does.
bool has_constant_along(const Computation& needed, const Node& node, size_t axis) {
  for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
    const Value* input = node.inputs[operand];
    if (needed.fed.contains(input) || !is_ranked(input)) continue;
    for (int64_t own = 0; own < rank(input); ++own) {
      if ((*input->type.shape)[own] <= 1 || is_broadcast_along(input, own)) continue;
      const AxisFate fate = through(node, operand, own);
      if (fate.kind == AxisFate::kKept && fate.axis == axis) return true;
    }
  }
  return false;
}

}  // namespace

Computation::Computation(ir::Values values) : results(std::move(values)) {
  if (!results.empty()) nodes = schedule(results[0]->node->region->module->root(), results);
  for (const Node* node : nodes) {
    bool varies = node->is(ops::kPlaceholder);
    node->for_each_dependency([&](const Value* input) { varies |= fed.contains(input); });
    if (!varies || reads_only_shape(*node)) continue;
    for (const Value& output : node->outputs) fed.insert(&output);
  }
}

AxisTrace trace_axis(const Computation& needed, const Value* value, size_t axis) {
  AxisTrace trace{{value, {AxisFate::kKept, axis}}};
  for (const Node* node : needed.nodes) {
    if (reads_only_shape(*node)) continue;
    std::optional<AxisFate> fate;
    const auto meet = [&](const AxisFate& other) { fate = fate ? joined(*fate, other) : other; };
    const bool reads_first = node->is(ops::kChecked, ops::kIntegerKernel);
    for (size_t i = 0; i < (reads_first ? 1 : node->inputs.size()); ++i) {
      const auto found = trace.find(node->inputs[i]);
      if (found != trace.end()) meet(step(*node, i, found->second));
    }
    for (const Value* captured : node->captures) {
      const auto found = trace.find(captured);
      if (found != trace.end()) meet(into_region(*node, captured, found->second));
    }
    if (!fate) continue;
    if (!node->regions.empty() && fate->kind != AxisFate::kMixed) fate = kLost;
    if (fate->kind == AxisFate::kPooled && fate->cause == node && quantizes_by_batch(*node))
      continue;
    if (fate->kind == AxisFate::kKept && has_constant_along(needed, *node, fate->axis))
      fate->proven = false;
    for (const Value& output : node->outputs) {
      const bool has_axis = is_ranked(&output) && std::cmp_less(fate->axis, rank(&output));
      trace.emplace(&output, fate->kind != AxisFate::kKept || has_axis ? *fate : kLost);
    }
  }
  return trace;
}

bool quantizes_by_batch(const Node& node) {
  return foreign_op(node).find("DynamicQuantize") != std::string::npos;
}

std::optional<size_t> axis_in(const AxisTrace& trace, const Value* value) {
  const auto found = trace.find(value);
  if (found == trace.end() || found->second.kind != AxisFate::kKept) return std::nullopt;
  return found->second.axis;
}

}  // namespace pullback::analysis
