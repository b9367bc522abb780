#include "runtime/plan.h"

#include <algorithm>
#include <unordered_set>

#include "graph/all_ops.h"
#include "passes/match.h"

namespace pullback::runtime {
namespace {

using ir::Node;
using ir::Region;
using ir::Value;
using ir::Values;
using ir::ValueSet;

bool is_step(const Node& node) {
  return !node.fixed && !node.is(ops::kStored, ops::kPlaceholder, ops::kParameter);
}

bool appends_to_feed(const Node& node) {
  if (!node.is(ops::kConcatenate)) return false;
  const passes::Match first = node.inputs[0];
  const passes::Match whole = first.as(ops::kSlice) ? first[0] : first;
  return static_cast<bool>(whole.as(ops::kPlaceholder, ops::kParameter));
}

/// The values that the node would rather overwrite than copy.
Values overwritten_by(const Node& node) {
  if (node.op->has(ir::kUpdates)) return {node.inputs[0]};
  Values values;
  if (node.is(ops::kWhile)) values.assign(node.inputs.begin() + 1, node.inputs.end());
  if (node.is(ops::kIf)) values = node.captures;
  return values;
}

/// The steps of a region. Whatever can read a value before it is overwritten does so, and a shape
/// is taken at once, so that it does not keep its array alive.
std::vector<const Node*> order_steps(const Region& region, const passes::Uses& uses) {
  std::vector<const Node*> order;
  std::unordered_set<const Node*> placed;
  const auto is_pending = [&](const Node* node) {
    return node != nullptr && node->region == &region && !placed.contains(node);
  };
  const auto place = [&](const Node* node) {
    if (!placed.insert(node).second) return;
    if (is_step(*node)) order.push_back(node);
    for (const Value& output : node->outputs) {
      for (const Node* reader : uses.of(&output)) {
        if (!is_pending(reader) || !reader->is(ops::kShapeOf)) continue;
        placed.insert(reader);
        if (is_step(*reader)) order.push_back(reader);
      }
    }
  };
  const auto is_placed = [&](const Value* value) { return placed.contains(value->node); };
  for (const Node* node : schedule(region)) {
    for (const Value* value : is_pending(node) ? overwritten_by(*node) : Values()) {
      if (value->node->fixed) continue;
      for (const Node* reader : uses.of(value)) {
        if (reader == node || !is_pending(reader)) continue;
        const std::vector<const Node*> first = schedule(region, {reader->output()}, is_placed);
        const auto must_wait = [&](const Node* other) {
          return other == node || other->has_effect() || other->is(ops::kWhile);
        };
        if (std::ranges::none_of(first, must_wait)) std::ranges::for_each(first, place);
      }
    }
    place(node);
  }
  return order;
}

class Compiler {
 public:
  explicit Compiler(Plan& plan) : plan_(plan), uses_(plan.extract.program->root()) {}

  /// Works backwards, so the first use that it meets is the last. The block may consume its own
  /// values and those in `inherited`, which nothing after it reads.
  PlanBlock compile(const Region& region, const Values& inherited) {
    Liveness live{region, {inherited.begin(), inherited.end()}};
    PlanBlock block;
    block.results = operands(region.results, live);
    const std::vector<const Node*> nodes = order_steps(region, uses_);
    plan_.step_count += nodes.size();
    std::uint32_t number = plan_.step_count;
    for (size_t i = nodes.size(); i-- > 0;) {
      block.steps.push_back(compile(*nodes[i], --number, live));
    }
    std::ranges::reverse(block.steps);
    for (const Value* parameter : region.parameters) block.parameters.push_back(slot(parameter));
    for (const Values* given : {&region.parameters, &inherited}) {
      for (const Value* value : *given) {
        if (!live.read_later.contains(value)) block.unread.push_back(slot(value));
      }
    }
    return block;
  }

  /// What `Plan::uploads` lists, once all is compiled.
  Slots uploads() {
    Values given = plan_.extract.program->root().parameters;
    for (const auto& pin : plan_.pins) given.push_back(pin.first);
    Slots slots;
    for (const Value* value : given) {
      if (value->type.kind == Kind::kArray && plan_.backend.supports(value->type.dtype) &&
          value->type.dtype != DType::kString && is_read_on_device(value))
        slots.push_back(slot(value));
    }
    return slots;
  }

 private:
  /// Whether a kernel of the backend may read the value or a view of it.
  bool is_read_on_device(const Value* value) const {
    Values pending{value};
    while (!pending.empty()) {
      const Value* next = pending.back();
      pending.pop_back();
      for (const Node* reader : uses_.of(next)) {
        if (reader == nullptr) continue;
        if (!reader->op->has(ir::kView)) {
          if (plan_.backend.kernel(*reader->op) != nullptr || reader->is(ops::kWhile) ||
              reader->op->has(ir::kListOp))
            return true;
        } else if (reader->inputs[0] == next) {
          for (const Value& output : reader->outputs) pending.push_back(&output);
        }
      }
    }
    return false;
  }

  struct Liveness {
    const Region& region;
    ValueSet inherited;
    ValueSet read_later = {};

    /// Notes a use, and says whether the value may be dropped after it.
    bool is_last(const Value* value) {
      const bool owned = value->node->region == &region || inherited.contains(value);
      return owned && !value->node->fixed && read_later.insert(value).second;
    }
  };

  PlanStep compile(const Node& node, std::uint32_t number, Liveness& live) {
    PlanStep step{.node = &node, .number = number, .delivers = true};
    for (const Value& output : node.outputs) {
      step.outputs.push_back(slot(&output));
      if (!live.read_later.contains(&output)) step.expired.push_back(slot(&output));
      step.delivers &= is_fetched(&output);
    }
    step.appends = step.delivers && appends_to_feed(node);
    Values ending;
    for (const Value* capture : node.captures) {
      if (live.is_last(capture)) ending.push_back(capture);
    }
    if (node.is(ops::kWhile)) {
      for (const Value* value : std::exchange(ending, {})) step.expired.push_back(slot(value));
    }
    for (const Region* inner : node.regions) step.blocks.push_back(compile(*inner, ending));
    step.inputs = operands(node.inputs, live);
    return step;
  }

  /// Whether the caller gets the value, perhaps reshaped. Its readers must have been asked about.
  bool is_fetched(const Value* value) {
    const auto passes_it_on = [&](const Node* reader) {
      return reader == nullptr || (reader->is(ops::kReshape) && reader->inputs[0] == value &&
                                   fetched_.contains(reader->output()));
    };
    const bool is_top_level = value->node->region->parent == nullptr;
    if (!is_top_level || std::ranges::none_of(uses_.of(value), passes_it_on)) return false;
    fetched_.insert(value);
    return true;
  }

  std::vector<StepInput> operands(const Values& values, Liveness& live) {
    std::vector<StepInput> result(values.size());
    for (size_t i = values.size(); i-- > 0;) {
      const Value* value = values[i];
      if (value->node->fixed) {
        const auto entry = numbers_.try_emplace(value, plan_.constants.size());
        if (entry.second) plan_.constants.push_back(value);
        result[i] = {entry.first->second, StepInput::kConstant};
      } else {
        result[i] = {slot(value), live.is_last(value) ? StepInput::kLast : StepInput::kShared};
      }
    }
    return result;
  }

  std::uint32_t slot(const Value* value) {
    const auto entry = numbers_.try_emplace(value, plan_.slot_count);
    if (entry.second) {
      if (value->node->is(ops::kStored)) plan_.pins.emplace_back(value, plan_.slot_count);
      ++plan_.slot_count;
    }
    return entry.first->second;
  }

  Plan& plan_;
  passes::Uses uses_;
  ValueSet fetched_;
  std::unordered_map<const Value*, std::uint32_t> numbers_;
};

}  // namespace

Plan::Plan(passes::Extract source, const ir::Backend& backend)
    : backend(backend), extract(std::move(source)) {
  Compiler compiler(*this);
  main = compiler.compile(extract.program->root(), {});
  if (backend.device() != nullptr) uploads = compiler.uploads();
  ++counters().plans_built;
}

}  // namespace pullback::runtime
