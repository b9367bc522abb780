#include "transform/boundary.h"

#include <algorithm>
#include <map>

#include "graph/all_ops.h"
#include "pullback/ops/elementwise.h"
#include "tensor/fail.h"
#include "transform/subgraph.h"

namespace pullback::transform {
namespace {

using ir::Value;
using Wrappers = std::map<const Value*, const Wrapper*>;

Wrappers by_value(const ir::Module& module, const std::vector<Wrapper>& wrappers,
                  const ir::Values& among, std::string_view role) {
  Wrappers found;
  for (const Wrapper& wrapper : wrappers) {
    const Value* value = module.at(wrapper.name);
    if (std::ranges::count(among, value) == 0)
      fail("{}: \"{}\" is not an {}", module.label, wrapper.name, role);
    if (!found.emplace(value, &wrapper).second)
      fail("{}: the {} \"{}\" is wrapped twice", module.label, role, wrapper.name);
  }
  return found;
}

/// What a whole copy starts from. A random key's draws depend on how many keys come before it.
ir::Values all_roots(ir::Module& module) {
  ir::Values roots = module.outputs();
  for (const Value* input : module.inputs()) roots.push_back(input);
  for (const auto& entry : module.names()) roots.push_back(entry.second);
  for (const ir::Node* node : module.nodes()) {
    if (node->is(ops::kStored, ops::kRandomKey)) roots.push_back(node->output());
  }
  std::erase_if(roots, [&](const Value* value) { return value->node->region != &module.root(); });
  return roots;
}

/// A value of its own, since each side of a wrapper needs a name.
Tensor applied(const Wrapper& wrapper, const Tensor& x) {
  const Tensor y = wrapper.apply(x);
  return ir::value_of(y) == ir::value_of(x) ? identity(y) : y;
}

}  // namespace

Graph wrapped(const Graph& graph, const std::vector<Wrapper>& inputs,
              const std::vector<Wrapper>& outputs) {
  ir::Module& source = *ir::module_of(graph);
  const ir::Values old_inputs = source.inputs();
  const ir::Values old_outputs = source.outputs();
  const Wrappers before = by_value(source, inputs, old_inputs, "input");
  const Wrappers behind = by_value(source, outputs, old_outputs, "output");

  // What takes the place of each wrapped value, as seen from outside.
  std::map<const Value*, Tensor> outer;
  const auto wrap_input = [&](ir::Rewriter& rewriter, const ir::Node& node,
                              const Tensors& operands) -> std::optional<Tensors> {
    const auto found = before.find(node.output());
    if (found == before.end()) return std::nullopt;
    Tensors results = rewriter.copy_node(node, operands);
    outer[node.output()] = results[0];
    results[0] = applied(*found->second, results[0]);
    return results;
  };
  Subgraph subgraph(source, all_roots(source), wrap_input);
  ir::Module& module = *subgraph.module;
  for (const Wrapper& wrapper : outputs) {
    const Value* value = source.at(wrapper.name);
    if (std::ranges::count(old_inputs, value) > 0)
      fail("{}: the output \"{}\" is an input too", source.label, wrapper.name);
    outer[value] = applied(wrapper, subgraph.copies[value]);
  }

  for (const auto& [name, value] : source.names()) {
    if (outer.contains(value)) module.bind(name, ir::value_of(outer.at(value)));
  }
  for (const Wrappers* wrappers : {&before, &behind}) {
    for (const auto& [value, wrapper] : *wrappers)
      module.bind(wrapper->inner, ir::value_of(subgraph.copies[value]));
  }
  const auto from_outside = [&](ir::Values values) {
    for (const Value*& value : values)
      value = ir::value_of(outer.contains(value) ? outer.at(value) : subgraph.copies[value]);
    return values;
  };
  module.set_inputs(from_outside(old_inputs));
  module.set_outputs(from_outside(old_outputs));
  ir::mark_restructured(module, subgraph.keep_names());
  return ir::wrap(subgraph.module);
}

}  // namespace pullback::transform
