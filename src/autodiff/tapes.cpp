#include "autodiff/tapes.h"

#include <algorithm>

#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "graph/content.h"
#include "ops/list.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/shape.h"
#include "tensor/fail.h"

namespace pullback::autodiff {

using ir::Node;
using ir::Region;
using ir::Scope;
using ir::Value;

Tapes::Threaded Tapes::thread(Region& target, const Tensor& first,
                              FunctionRef<Tensor(const Tensor&)> step) {
  std::vector<Region*> path;  // From the target outwards.
  for (Region* region = &target; region != outermost_.region; region = region->parent) {
    path.push_back(region);
  }
  const Scope outside(*outermost_.region, Scope::kWithoutControl);
  const Value* carried = import_value(*target.module, first);
  const ir::Type type = carried->type;
  ir::Values entering(path.size());
  for (size_t i = path.size(); i-- > 0;) {
    entering[i] = carried;
    if (!path[i]->owner->is(ops::kWhile)) continue;
    path[i]->owner->inputs.push_back(carried);
    carried = add_parameter(*path[i], type);
  }
  const Scope inside(target);
  carried = ir::value_of(step(wrap(carried)));
  Threaded threaded{.before = entering[0]};
  for (size_t i = 0; i < path.size(); ++i) {
    Node& node = *path[i]->owner;
    for (Region* region : node.regions) {
      region->results.push_back(region == path[i] ? carried : entering[i]);
    }
    carried = add_output(node, type);
    if (i == 0) threaded.after = carried;
  }
  threaded.last = carried;
  return threaded;
}

const Tapes::Visits& Tapes::visits(Region& region) {
  const auto [entry, is_new] = visits_.try_emplace(&region);
  Visits& visits = entry->second;
  if (is_new) {
    const Threaded counter = thread(region, scalar(0, DType::kInt64), [&](const Tensor& count) {
      visits.current = count;
      return count + 1;
    });
    visits.before = wrap(counter.before);
    visits.after = wrap(counter.after);
  }
  return visits;
}

const Tensor& Tapes::tape_of(const Value* value) {
  if (const auto found = tapes_.find(value); found != tapes_.end()) return found->second;
  const ir::Type& type = value->type;
  if (type.kind != Kind::kArray) {
    fail("the gradient of a loop or branch cannot save a {}", to_string(type));
  }
  Region& home = *value->node->region;
  const Tensor visit = visits(home).current;
  const Tensor empty =
      ops::list_new(scalar(0, DType::kInt64), type.dtype, {.element_shape = type.shape});
  const Threaded tape = thread(
      home, empty, [&](const Tensor& list) { return ops::list_write(list, visit, wrap(value)); });
  return tapes_[value] = wrap(tape.last);
}

/// If the value is a view of something from outside its region, how many steps it takes to make it
/// again, which costs less than to save it. Both this and that recurse, so at most `most` are
/// tried.
std::optional<int> Tapes::steps_to_remake(const Value* value, int most) {
  const Node& node = *value->node;
  if (const auto found = remade_.find(&node); found != remade_.end()) return found->second;
  const bool is_view = (node.op->has(ir::kMovesData) && !node.is(ops::kConcatenate)) ||
                       node.is(ops::kIdentity, ops::kShapeOf);
  if (!is_view || most == 0) return {};
  int steps = 1;
  for (const Value* input : node.inputs) {
    if (input->node->region != node.region) continue;
    const std::optional<int> before = steps_to_remake(input, most - 1);
    if (!before || *before == kLongestRemake) return remade_[&node] = std::nullopt;
    steps = std::max(steps, *before + 1);
  }
  return remade_[&node] = steps;
}

Tensor Tapes::recall(const Value* value, const Tensor& visit) {
  const Node& node = *value->node;
  if (ir::known_ints(wrap(value))) return literal(*node.region->module, content_array(*value));
  if (steps_to_remake(value)) {
    return node.op->apply(wrap(node.inputs), node.attributes)[value->index];
  }
  return ops::list_read(tape_of(value), visit);
}

Tensors Tapes::mirror(Region& forward, const Tensor& visit, FunctionRef<Tensors()> build) {
  Region& backward = current_region(*forward.module);
  std::unordered_map<const Value*, const Value*> recalled;
  backward.mirrors = &forward;
  backward.recall = [&](const Value* value) {
    if (const auto found = recalled.find(value); found != recalled.end()) return found->second;
    const Scope here(backward);
    return recalled[value] = ir::value_of(recall(value, visit));
  };
  Tensors results = build();
  backward.mirrors = nullptr;
  backward.recall = nullptr;
  return results;
}

void Tapes::finish() {
  // An inner node is older than the one around it, and comes first.
  std::vector<Node*> extended;
  for (const auto& entry : visits_) extended.push_back(entry.first->owner);
  std::ranges::sort(extended, {}, &Node::id);
  for (Node* node : extended) update_captures(*node);
}

}  // namespace pullback::autodiff
