#include "formats/onnx/export/list_history.h"

#include <algorithm>
#include <set>

#include "graph/all_ops.h"
#include "graph/op.h"
#include "passes/match.h"

namespace pullback::onnx {
namespace {

using ir::Value;
using passes::Match;

/// The values that a region's parameter or a node's output may be, if it only passes them on.
ir::Values passed_on(const Value* value) {
  const ir::Node& node = *value->node;
  if (node.is(ops::kIf)) {
    return {node.regions[0]->results[value->index], node.regions[1]->results[value->index]};
  }
  if (node.is(ops::kWhile)) return {node.regions[0]->parameters[value->index]};
  if (!node.is(ops::kParameter)) return {};
  const ir::Region& body = *node.region;
  const size_t i = std::ranges::find(body.parameters, value) - body.parameters.begin();
  return {body.owner->inputs[i + 1], body.results[i + 1]};
}

/// The claim that a count always equals the size of a list, as (list, count).
using SizeClaim = std::pair<const Value*, const Value*>;

/// Whether the claim holds if those that this adds to `premises` do.
bool follows(const Value* list, const Value* count, std::vector<SizeClaim>& premises) {
  const ir::Node& node = *list->node;
  if (node.is(ops::kListNew)) return Match(node.inputs[0]).equals(0) && Match(count).equals(0);
  if (node.is(ops::kListWrite)) {
    premises.emplace_back(node.inputs[0], node.inputs[1]);
    return node.inputs[1]->type.shape == Dims() &&
           Match(count).as(ops::kAdd).beside(1).same(node.inputs[1]);
  }
  const bool together = node.is(ops::kParameter)
                            ? count->node->is(ops::kParameter) && count->node->region == node.region
                            : count->node == &node;
  const ir::Values lists = passed_on(list);
  if (!together || lists.empty()) return false;
  const ir::Values numbers = passed_on(count);
  for (size_t i = 0; i < lists.size(); ++i) premises.emplace_back(lists[i], numbers[i]);
  return true;
}

/// The type of the elements that a node adds to a list, if it adds any.
std::optional<ir::Type> added_type(const ir::Node& node) {
  if (node.is(ops::kListSplit)) {
    ir::Type type = node.inputs[0]->type;
    if (type.shape)
      (*type.shape)[normalize_axis(node.attributes.integer("axis"), type.shape->size())] = kUnknown;
    return type;
  }
  if (!node.op->has(ir::kListOp)) return ir::Type{node.output()->type.dtype};
  if (node.inputs.size() < 3) return std::nullopt;
  const ir::Type& values = node.inputs[2]->type;
  const std::optional<Dims>& indices = node.inputs[1]->type.shape;
  if (!values.shape || !indices) return ir::Type{values.dtype};
  return ir::Type{values.dtype, values.shape->sub(indices->size())};
}

/// The shape that the writes to a list show its elements to have, for a read that knows none.
std::optional<Dims> inferred_shape(const ir::Node& node) {
  if (!node.is(ops::kListRead, ops::kListConcatenate) || node.output()->type.shape ||
      (node.is(ops::kListRead) && !node.inputs[1]->type.shape) ||
      node.inputs.size() > (node.is(ops::kListRead) ? 2 : 1)) {
    return std::nullopt;
  }
  const ir::Types elements = history_of(node.inputs[0]).elements;
  if (elements.empty()) return std::nullopt;
  ir::Type all = elements[0];
  for (const ir::Type& type : elements) all = ir::widen(all, type).value_or(ir::Type());
  return all.shape;
}

}  // namespace

// By induction over the steps of loops: a claim that comes up again is assumed.
bool appends(const ir::Node& write) {
  if (write.inputs[1]->type.shape != Dims()) return false;
  std::set<SizeClaim> assumed;
  for (std::vector<SizeClaim> pending{SizeClaim(write.inputs[0], write.inputs[1])};
       !pending.empty();) {
    const SizeClaim claim = pending.back();
    pending.pop_back();
    if (assumed.insert(claim).second && !follows(claim.first, claim.second, pending)) return false;
  }
  return true;
}

ListHistory history_of(const Value* list) {
  ListHistory history;
  std::set<const Value*> seen;
  for (ir::Values pending{list}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    const ir::Node& node = *value->node;
    if (const ir::Values sources = passed_on(value); !sources.empty()) {
      pending.insert(pending.end(), sources.begin(), sources.end());
      continue;
    }
    if (const std::optional<ir::Type> type = added_type(node)) history.elements.push_back(*type);
    if (node.is(ops::kListNew, ops::kListSplit)) {
      history.has_gaps |= node.is(ops::kListNew) && !Match(node.inputs[0]).equals(0);
      history.uniform |= node.attributes.flag("uniform");
      history.growing |= node.attributes.flag("growing");
    } else if (node.is(ops::kPlaceholder)) {
      history.growing = true;
    } else {
      const bool fills = (node.is(ops::kListWrite) && appends(node)) || node.is(ops::kListErase) ||
                         (node.is(ops::kListInsert) && node.inputs.size() > 2);
      history.has_gaps |= !fills;
      history.growing |= !node.op->has(ir::kListOp);
      for (const Value* input : node.inputs) {
        if (input->type.kind == Kind::kList) pending.push_back(input);
      }
    }
  }
  return history;
}

passes::Program with_element_shapes(passes::Program program) {
  const auto gains = [](const ir::Node& node) { return inferred_shape(node).has_value(); };
  while (passes::any_node(program, gains)) {
    program = passes::rewrite(
        program, [](ir::Rewriter&, const ir::Node& node, Tensors inputs) -> std::optional<Tensors> {
          const std::optional<Dims> shape = inferred_shape(node);
          if (!shape) return std::nullopt;
          inputs.push_back(Tensor::from(shape->to_vector()));
          return node.op->apply(inputs, node.attributes);
        });
  }
  return program;
}

}  // namespace pullback::onnx
