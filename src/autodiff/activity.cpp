#include "autodiff/activity.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "graph/located.h"
#include "tensor/fail.h"

namespace pullback::autodiff {
namespace {

using ir::Node;
using ir::Region;
using ir::Value;
using ir::Values;

std::vector<const Node*> nodes_between(const Region& innermost, Values roots, const Values& wrt) {
  size_t oldest = SIZE_MAX;
  for (const Value* value : wrt) oldest = std::min(oldest, value->node->id);
  const auto too_old = [&](const Value* value) { return value->node->id < oldest; };
  std::vector<const Node*> nodes;
  for (const Region* region = &innermost; region != nullptr; region = region->parent) {
    const std::vector<const Node*> own = schedule(*region, roots, too_old);
    for (const Node* node : own) {
      node->for_each_dependency([&](const Value* value) {
        if (value->node->region != region) roots.push_back(value);
      });
    }
    nodes.insert(nodes.begin(), own.begin(), own.end());
  }
  return nodes;
}

}  // namespace

Activity::Activity(const Region& region, const Values& of, const Values& wrt, bool straight_through)
    : straight_through_(straight_through),
      nodes_(nodes_between(region, of, wrt)),
      varied_(wrt.begin(), wrt.end()) {
  spread_forward(nodes_);
  spread_backward(of);
}

bool Activity::reads_varied(const Node& node) const {
  return std::ranges::any_of(node.inputs,
                             [&](const Value* input) { return varied_.contains(input); });
}

bool Activity::passes(const Node& node) const {
  return !node.op->has(ir::kStopsGradient) || (straight_through_ && node.op->has(ir::kQuantizes));
}

/// Whether an output holds a quantiser's integers, or what arithmetic has made of them.
bool Activity::stands_for_floats(const Value& output) const {
  const Node& node = *output.node;
  if (!straight_through_ || !is_integer(output.type.dtype)) return false;
  return node.op->has(ir::kQuantizes) || std::ranges::any_of(node.inputs, [&](const Value* input) {
           return varied_.contains(input) && !input->type.differentiable();
         });
}

void Activity::spread_forward(const std::vector<const Node*>& nodes) {
  const auto pass = [&](const Value* from, const Value* to) {
    return varied_.contains(from) && varied_.insert(to).second;
  };
  for (const Node* node : nodes) {
    const size_t count = node->outputs.size();
    if (node->is(ops::kIf)) {
      for (const Region* arm : node->regions) {
        spread_forward(schedule(*arm));
        for (size_t i = 0; i < count; ++i) pass(arm->results[i], node->output(i));
      }
    } else if (node->is(ops::kWhile)) {
      const Region& body = *node->regions[0];
      const std::vector<const Node*> members = schedule(body);
      for (size_t i = 0; i < count; ++i) pass(node->inputs[i + 1], body.parameters[i]);
      for (bool grew = true; std::exchange(grew, false);) {
        spread_forward(members);
        for (size_t i = 0; i < count; ++i) grew |= pass(body.results[i + 1], body.parameters[i]);
      }
      for (size_t i = 0; i < count; ++i) pass(body.parameters[i], node->output(i));
    } else if (passes(*node) && reads_varied(*node)) {
      for (const Value& output : node->outputs) {
        if (output.type.differentiable() || stands_for_floats(output)) varied_.insert(&output);
      }
    }
  }
}

void Activity::spread_backward(Values pending) {
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!varied_.contains(value) || !active_.insert(value).second) continue;
    const Node& node = *value->node;
    if (node.is(ops::kIf)) {
      for (const Region* arm : node.regions) pending.push_back(arm->results[value->index]);
    } else if (node.is(ops::kWhile)) {
      pending.push_back(node.regions[0]->parameters[value->index]);
    } else if (node.is(ops::kParameter)) {
      // Inside its own loop a parameter is an independent variable, so the search stops.
      const Region& body = *node.region;
      if (body.owner == nullptr) continue;
      const size_t i = std::ranges::find(body.parameters, value) - body.parameters.begin();
      pending.insert(pending.end(), {body.owner->inputs[i + 1], body.results[i + 1]});
    } else if (passes(node)) {
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    }
  }
}

void Activity::require_rules() const {
  for_each_nested(nodes_, [&](const Node& node) {
    const ir::Op& op = *node.op;
    if (!reads_varied(node)) return;
    if (op.has(ir::kQuantizes) && !straight_through_) {
      fail_at(node.origin,
              "this op quantises to integers, so the gradient through it would be wrong; "
              "use the model from before it was quantised, or ask for a straight-through gradient");
    }
    if (op.vjp != nullptr || op.expand != nullptr) return;
    if (op.has(ir::kStructural) || op.has(ir::kStopsGradient)) return;
    for (const Value& output : node.outputs) {
      if (active_.contains(&output))
        fail_at(node.origin, fmt::format("{} has no gradient", op.name));
    }
  });
}

}  // namespace pullback::autodiff
