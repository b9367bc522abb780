// Every rule here keeps values and gradients alike, so the pass runs on both sides of
// differentiation.
#include <algorithm>

#include "graph/all_ops.h"
#include "graph/content.h"
#include "graph/kernel.h"
#include "ops/rules.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Region;
using ir::Value;

/// The outputs of a node that reads only literals, if they are small. Larger ones are computed when
/// the plan first runs, and shared between plans.
std::optional<Tensors> folded(const Node& node) {
  constexpr int64_t kLargest = 1024;
  ir::Module& program = *node.region->module;
  if (node.outputs.size() == 1 && Match(node.output()).ints()) {
    return Tensors{literal(program, content_array(*node.output()))};
  }
  for (const Value& output : node.outputs) {
    if (!output.type.is_static() || product(*output.type.shape) > kLargest) return std::nullopt;
  }
  std::vector<Datum> inputs;
  for (const Value* input : node.inputs) {
    if (literal_of(input) == nullptr) return std::nullopt;
    inputs.emplace_back(*literal_of(input));
  }
  try {
    Tensors outputs;
    for (Datum& output : evaluate(*node.op, node.attributes, std::move(inputs))) {
      outputs.push_back(literal(program, std::get<Array>(std::move(output))));
    }
    return outputs;
  } catch (const Error&) {
    return std::nullopt;  // The node may never run. If it does, it fails then.
  }
}

/// The outermost region in which the node can run as well as in its own. It leaves a loop whose
/// state it does not read; a branch only if it is then computed once for the whole plan.
Region& home_for(const Node& node) {
  const auto is_static = [](const Value* value) { return value->type.is_static(); };
  Region* home = node.region;
  if (may_fail(node) || !std::ranges::all_of(node.inputs, is_static) || !is_static(node.output())) {
    return *home;
  }
  const bool fixed =
      std::ranges::all_of(node.inputs, [](const Value* input) { return input->node->fixed; });
  const auto defines_input = [&](const Value* input) { return input->node->region == home; };
  while (home->parent != nullptr && std::ranges::none_of(node.inputs, defines_input) &&
         (!home->parameters.empty() || fixed)) {
    home = home->parent;
  }
  return *home;
}

class Simplifier {
 public:
  std::optional<Tensors> operator()(ir::Rewriter& rewriter, const Node& node,
                                    const Tensors& inputs) {
    if (node.is(ops::kIf)) {
      const Region* arm = known_arm(node, inputs[0]);
      return arm != nullptr ? std::optional(rewriter.inline_region(*arm)) : std::nullopt;
    }
    if (node.is(ops::kStored) || node.op->has(ir::kUnique) || node.op->has(ir::kEffect)) {
      return std::nullopt;
    }
    return simplified(*ir::value_of(rewriter.copy_node(node, inputs)[0])->node);
  }

 private:
  /// What stands for a node of the new program.
  Tensors simplified(const Node& node) {
    if (const Array* array = literal_of(node.output())) {
      return array->size() <= ir::kLargestContent ? merged(node) : outputs_of(node);
    }
    if (std::optional<Tensors> literals = folded(node)) {
      for (Tensor& value : *literals) value = simplified(*ir::value_of(value)->node)[0];
      return *literals;
    }
    if (const Tensor other = node.outputs.size() == 1 ? simpler(node) : Tensor(); other.defined()) {
      const Node& source = *ir::value_of(other)->node;
      return {source.id > node.id ? simplified(source)[ir::value_of(other)->index] : other};
    }
    if (const Tensor gated = gated_while_pooled(node); gated.defined()) return {gated};
    Region& home = home_for(node);
    if (&home == node.region) return merged(node);
    const ir::Scope outside(home);
    return merged(add_node(*home.module, *node.op, node.inputs, node.attributes));
  }

  /// The gradient of a relu before a max pool. Only a window's maximum gets a cotangent, so that
  /// can be gated while it is still pooled.
  Tensor gated_while_pooled(const Node& node) {
    const Match choice = Match(node.output()).as(ops::kWhere);
    const Match test = choice[0].as(ops::kLessEqual);
    const Match spread = choice[2].as(ops::kMaxUnpool);
    if (!choice[1].equals(0) || !test[1].equals(0) || !test[0].same(spread[0]) ||
        !spread->type.is_static() || choice->type != spread->type) {
      return {};
    }
    const Tensor image = wrap(spread[0].value());
    const ir::Attributes& window = spread->node->attributes;
    const Tensor pooled = merged(*ir::value_of(ops::kMaxPool({image}, window))->node)[0];
    return (*spread->node->op)({image, where(pooled <= 0, 0, wrap(spread[1].value()))}, window);
  }

  /// The outputs of an earlier node that does the same, or else the node's own.
  Tensors merged(const Node& node) {
    std::string key(node.op->name);
    key.append(reinterpret_cast<const char*>(node.inputs.data()),
               node.inputs.size() * sizeof(void*));
    node.attributes.append_key(key);
    const Node*& twin = seen_[key];
    if (twin == nullptr || !twin->region->encloses(node.region)) twin = &node;
    return outputs_of(*twin);
  }

  std::unordered_map<std::string, const Node*> seen_;
};

}  // namespace

Program simplify(const Program& program) { return rewrite(program, Simplifier()); }

}  // namespace pullback::passes
