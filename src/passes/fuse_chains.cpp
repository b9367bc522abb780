// Elementwise ops that follow each other become one pass over memory.
//
// A group runs where its last member stood. Walking backwards, a node joins the group that is the
// first to read it, so every other reader comes after that group and no cycle can form.
#include <algorithm>

#include "graph/access.h"
#include "graph/all_ops.h"
#include "ops/chain.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Value;

/// The members of each group, last first, by its last member.
using Groups = std::unordered_map<const Node*, std::vector<const Node*>>;

bool is_fusible(const Node& node) {
  const auto is_plain = [](const Value* value) {
    return value->type.dtype != DType::kString && !value->type.optional;
  };
  // An op that may fail stays alone, so that its error names it.
  return node.op->has(ir::kElementwise) && !node.fixed && !may_fail(node) &&
         (node.attributes.entries().empty() || node.is(ops::kAstype)) &&
         std::ranges::all_of(node.inputs, is_plain);
}

/// The inputs and outputs of a chain of `members` and `next`.
size_t count_arrays(std::vector<const Node*> members, const Node& next, const Uses& uses) {
  members.push_back(&next);
  const auto is_member = [&](const Node* node) { return std::ranges::count(members, node) != 0; };
  ir::ValueSet arrays;
  for (const Node* member : members) {
    for (const Value* input : member->inputs) {
      if (!is_member(input->node)) arrays.insert(input);
    }
    if (!std::ranges::all_of(uses.of(member->output()), is_member)) arrays.insert(member->output());
  }
  return arrays.size();
}

void find_groups(const ir::Region& region, const Uses& uses, const ChainLimits& limits,
                 Groups& groups) {
  constexpr size_t kLongest = 48;
  const std::vector<const Node*> nodes = schedule(region);
  std::unordered_map<const Node*, size_t> runs_at;
  for (size_t position = nodes.size(); position-- > 0;) {
    const Node& node = *nodes[position];
    runs_at[&node] = position;
    for (const ir::Region* inner : node.regions) find_groups(*inner, uses, limits, groups);
    if (!is_fusible(node) || (limits.admits != nullptr && !limits.admits(node))) continue;
    size_t first = SIZE_MAX;
    size_t last = 0;
    for (const Node* reader : uses.of(node.output())) {
      if (reader != nullptr && reader->region != &region)
        continue;  // The `if` or `while` around it is listed too.
      const size_t at = reader != nullptr ? runs_at.at(reader) : nodes.size();
      first = std::min(first, at);
      last = std::max(last, at);
    }
    const auto group = first < nodes.size() ? groups.find(nodes[first]) : groups.end();
    // Every output gets the shape of the last, so shapes that only look alike cannot both be one.
    const ir::Type& type = node.output()->type;
    if (group != groups.end() && group->second.size() < kLongest &&
        type.shape == group->first->output()->type.shape && (first == last || type.is_static()) &&
        (limits.most_arrays == SIZE_MAX ||
         count_arrays(group->second, node, uses) <= limits.most_arrays)) {
      group->second.push_back(&node);
      runs_at[&node] = first;
    } else {
      groups[&node] = {&node};
    }
  }
}

Tensor build_chain(ir::Rewriter& copies, const std::vector<const Node*>& members,
                   const Uses& uses) {
  const auto is_member = [&](const Node* node) { return std::ranges::count(members, node) != 0; };
  ir::Values numbered;
  for (const Node* member : members) {
    for (const Value* input : member->inputs) {
      if (!is_member(input->node) && std::ranges::count(numbered, input) == 0) {
        numbered.push_back(input);
      }
    }
  }
  const Tensors inputs = copies[numbered];
  auto chain = std::make_shared<ops::Chain>();
  chain->input_count = inputs.size();
  ir::Values outputs;
  for (size_t i = members.size(); i-- > 0;) {
    const Node& member = *members[i];
    ops::Chain::Instruction instruction{member.op, member.output()->type.dtype};
    for (const Value* input : member.inputs) {
      instruction.operands.push_back(std::ranges::find(numbered, input) - numbered.begin());
    }
    chain->instructions.push_back(std::move(instruction));
    if (!std::ranges::all_of(uses.of(member.output()), is_member)) {
      chain->outputs.push_back(numbered.size());
      outputs.push_back(member.output());
    }
    numbered.push_back(member.output());
  }
  const Tensors results = ops::kChain.apply(inputs, {{"chain", std::move(chain)}});
  for (size_t i = 0; i < outputs.size(); ++i) copies.replace(outputs[i], results[i]);
  return results.back();
}

}  // namespace

Program fuse_chains(const Program& program, const ChainLimits& limits) {
  const Uses uses(program->root());
  Groups groups;
  find_groups(program->root(), uses, limits, groups);
  std::erase_if(groups, [](const auto& group) { return group.second.size() < 2; });
  if (groups.empty()) return program;
  return rewrite(program, [&](ir::Rewriter& copies, const Node& node, const Tensors&) {
    const auto found = groups.find(&node);
    if (found == groups.end()) return std::optional<Tensors>();
    return std::optional(Tensors{build_chain(copies, found->second, uses)});
  });
}

}  // namespace pullback::passes
