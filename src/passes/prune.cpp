// Files carry weights through loops unchanged, and stack outputs that nobody fetches; a gradient
// leaves tapes that it turns out not to read.
#include <algorithm>
#include <unordered_set>

#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "passes/passes.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Region;
using ir::Rewriter;
using ir::Value;
using ir::Values;
using ir::ValueSet;

/// The values that the results and effects need. A loop's state is needed through its parameter.
ValueSet needed_values(const Region& root) {
  ValueSet needed;
  Values pending = root.results;
  const auto reach = [&](const Values& values) {
    pending.insert(pending.end(), values.begin(), values.end());
  };
  std::unordered_set<const Node*> running;
  const auto run = [&](const Node& node) {
    if (!running.insert(&node).second) return;
    if (node.regions.empty()) return reach(node.inputs);
    reach({node.inputs[0]});
    if (node.is(ops::kWhile)) reach({node.regions[0]->results[0]});
    for (const Region* region : node.regions) reach(region->effects);
  };
  reach(root.effects);
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!needed.insert(value).second) continue;
    const Node& node = *value->node;
    run(node);
    if (node.is(ops::kIf)) {
      for (const Region* arm : node.regions) reach({arm->results[value->index]});
    } else if (node.is(ops::kWhile)) {
      reach({node.regions[0]->parameters[value->index]});
    } else if (node.is(ops::kParameter)) {
      const Region& body = *node.region;
      const size_t i = std::ranges::find(body.parameters, value) - body.parameters.begin();
      reach({body.owner->inputs[i + 1], body.results[i + 1]});
    }
  }
  return needed;
}

/// The parameters of the loops around each gradient node. The gradient holds them fixed, which it
/// would not do with the values that they start as.
ValueSet held_parameters(const Region& root) {
  ValueSet held;
  for_each_nested(schedule(root), [&](const Node& node) {
    if (!node.is(ops::kGradient)) return;
    for (const Region* region = node.region; region != &root; region = region->parent) {
      for (const Value* parameter : region->parameters) {
        if (parameter->type.differentiable()) held.insert(parameter);
      }
    }
  });
  return held;
}

/// The value from outside that may stand for output `i` of an `if` or `while`, or null.
const Value* passed_through(const Node& node, size_t i, const ValueSet& held) {
  const Region& first = *node.regions[0];
  if (node.is(ops::kWhile)) {
    const Value* parameter = first.parameters[i];
    return first.results[i + 1] == parameter && !held.contains(parameter) ? node.inputs[i + 1]
                                                                          : nullptr;
  }
  return first.results[i] == node.regions[1]->results[i] ? first.results[i] : nullptr;
}

/// Which outputs of an `if` or `while` stay. One that has effects keeps an output to stand for
/// them.
std::vector<size_t> kept_outputs(const Node& node, const ValueSet& needed, const ValueSet& held) {
  std::vector<size_t> kept;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Value* value = node.is(ops::kWhile) ? node.regions[0]->parameters[i] : node.output(i);
    if (needed.contains(value) && passed_through(node, i, held) == nullptr) kept.push_back(i);
  }
  return kept.empty() ? std::vector<size_t>{0} : kept;
}

Tensors copy_kept(Rewriter& rewriter, const Node& node, const Tensors& inputs,
                  const ValueSet& needed, const ValueSet& held) {
  const std::vector<size_t> kept = kept_outputs(node, needed, held);
  // What is dropped gets a stand-in, which only nodes that are dropped too can read.
  Tensors outputs;
  for (const Value& output : node.outputs) {
    const Value* same = passed_through(node, output.index, held);
    outputs.push_back(same != nullptr ? rewriter[same]
                                      : placeholder(rewriter.target(), output.type));
  }
  const auto spread = [&](const Tensors& few) {
    Tensors all = outputs;
    for (size_t i = 0; i < kept.size(); ++i) all[kept[i]] = few[i];
    return all;
  };
  // A loop's inputs and results begin with its condition.
  const size_t offset = node.is(ops::kWhile) ? 1 : 0;
  const auto choose = [&](const Tensors& all) {
    Tensors few(all.begin(), all.begin() + static_cast<int64_t>(offset));
    for (const size_t i : kept) few.push_back(all[i + offset]);
    return few;
  };
  if (node.is(ops::kIf)) {
    const auto arm = [&](size_t i) { return choose(rewriter.copy_guarded(*node.regions[i])); };
    return spread(build_if(
        rewriter.target(), inputs[0], [&] { return arm(0); }, [&] { return arm(1); }));
  }
  const Tensors first = choose(inputs);
  return spread(build_while(rewriter.target(), first[0], {first.begin() + 1, first.end()},
                            [&](const Tensors& state) {
                              return choose(rewriter.copy_guarded(*node.regions[0], spread(state)));
                            }));
}

}  // namespace

Program prune(Program program) {
  while (any_node(program, [](const Node& node) { return !node.regions.empty(); })) {
    const ValueSet needed = needed_values(program->root());
    const ValueSet held = held_parameters(program->root());
    const auto shrinks = [&](const Node& node) {
      return !node.regions.empty() && kept_outputs(node, needed, held).size() < node.outputs.size();
    };
    if (!any_node(program, shrinks)) break;
    program = rewrite(program, [&](Rewriter& rewriter, const Node& node, const Tensors& inputs) {
      if (!shrinks(node)) return std::optional<Tensors>();
      return std::optional(copy_kept(rewriter, node, inputs, needed, held));
    });
  }
  return program;
}

}  // namespace pullback::passes
