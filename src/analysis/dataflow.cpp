#include "analysis/dataflow.h"

#include <algorithm>

#include "analysis/views.h"

namespace pullback::analysis {

using ir::Node;
using ir::Value;

ir::Values forwarded_to(const Value& value) {
  const Node& node = *value.node;
  if (node.is(ops::kIf))
    return {node.regions[0]->results[value.index], node.regions[1]->results[value.index]};
  if (!node.is(ops::kParameter)) return {};
  const ir::Region& body = *node.region;
  const size_t i = std::ranges::find(body.parameters, &value) - body.parameters.begin();
  const Value* result = body.results[i + 1];
  while (result->node->is(ops::kIdentity)) result = result->node->inputs[0];
  return result == &value ? ir::Values{body.owner->inputs[i + 1]} : ir::Values();
}

bool is_layer(const Node& node) {
  return node.is(ops::kMatmul, ops::kConv, ops::kConvTranspose, ops::kLstm, ops::kGru);
}

Dataflow::Dataflow(ir::Module& module, const ir::Values& outputs) {
  for_each_nested(schedule(module.root(), outputs), [&](const Node& node) {
    nodes_.push_back(&node);
    for (const Value& output : node.outputs) {
      if (gives_data(output)) data_.insert(&output);
    }
  });
  for (const Value* output : outputs) consumers_[output] = kToOther;
  for (size_t n = nodes_.size(); n-- > 0;) {
    const Node& node = *nodes_[n];
    unsigned onward = 0;
    for (const Value& output : node.outputs) {
      onward |= consumers(&output);
      for (const Value* source : forwarded_to(output)) consumers_[source] |= consumers(&output);
    }
    if (reads_only_shape(node)) continue;
    const bool is_loop = node.is(ops::kWhile);
    const unsigned layer = is_loop || is_layer(node) ? unsigned{kToLayer} : onward & kToLayer;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      consumers_[node.inputs[i]] |= layer | consumers_through(node, i, onward);
    for (size_t i = 0; is_loop && i < node.regions[0]->results.size(); ++i)
      consumers_[node.regions[0]->results[i]] |= layer | kToOther;
  }
}

unsigned Dataflow::consumers(const Value* value) const {
  const auto found = consumers_.find(value);
  return found == consumers_.end() ? 0 : found->second;
}

bool Dataflow::gives_data(const Value& output) const {
  const Node& node = *output.node;
  const auto any_data = [&](const ir::Values& values) {
    return std::ranges::any_of(values, [&](const Value* value) { return is_data(value); });
  };
  if (const ir::Values sources = forwarded_to(output); !sources.empty()) return any_data(sources);
  return node.is(ops::kPlaceholder, ops::kParameter, ops::kWhile) ||
         (!reads_only_shape(node) && any_data(node.inputs));
}

unsigned Dataflow::consumers_through(const Node& node, size_t operand, unsigned onward) const {
  if (is_view(node) || node.op->has(ir::kMovesData)) return onward;
  if (node.is(ops::kSin)) return kToSine;
  if (node.is(ops::kCos)) return kToCosine;
  if (node.is(ops::kAbs, ops::kPower)) return kToDistance;
  if (node.is(ops::kSoftmax)) return kToSoftmax | kToOther;
  if (node.is(ops::kSum)) return kToMerge | kToOther;
  if (node.is(ops::kWhere)) return kToMerge | kToOther | (onward & kToSoftmax);
  if (!node.is(ops::kAdd, ops::kSubtract, ops::kMultiply, ops::kDivide)) return kToOther;
  const Value* other = node.inputs[1 - operand];
  if (node.is(ops::kAdd, ops::kSubtract))
    return (is_data(other) ? kToMerge | kToOther : +kToOther) | (onward & kToSoftmax);
  if (other == node.inputs[operand]) return kToDistance;
  if (is_data(other)) return kToOther;
  return is_single(other) ? onward : onward | kToFactors;
}

}  // namespace pullback::analysis
