// The backward pass of `linear_cross_entropy` computes the logits again, and with them the losses.
// If its cotangent does not depend on those, as that of a mean does not, it takes the forward
// pass's place. It is also told which of its outputs nothing reads.
#include "passes/merge_cross_entropy.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "ops/cross_entropy.h"
#include "passes/match.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Value;
using At = ops::CrossEntropyOperands;

class CrossEntropyMerger {
 public:
  explicit CrossEntropyMerger(const Program& program) : uses_(program->root()) {}

  std::optional<Tensors> merge(ir::Rewriter& copies, const Node& node, const Tensors& inputs) {
    if (node.fixed) return std::nullopt;
    if (node.is(ops::kLinearCrossEntropyBackward)) {
      const auto found = merged_.find(&node);
      return found != merged_.end() ? found->second : backward(node, inputs, false);
    }
    if (!node.is(ops::kLinearCrossEntropy)) return std::nullopt;
    const Node* twin = backward_of(node);
    if (twin == nullptr || !copy_early(copies, twin->inputs.back(), node)) return std::nullopt;
    merged_[twin] = backward(*twin, copies[twin->inputs], true);
    return Tensors{merged_[twin][At::kLosses]};
  }

 private:
  [[nodiscard]] const Node* backward_of(const Node& forward) const {
    for (const Node* reader : uses_.of(forward.inputs[At::kLabels])) {
      if (reader != nullptr && reader->is(ops::kLinearCrossEntropyBackward) &&
          reader->region == forward.region && reader->id > forward.id &&
          std::ranges::equal(forward.inputs,
                             std::span(reader->inputs).first(reader->inputs.size() - 1))) {
        return reader;
      }
    }
    return nullptr;
  }

  /// Copies `value` ahead of `current`, unless it depends on that or on what must not run twice.
  static bool copy_early(ir::Rewriter& copies, const Value* value, const Node& current) {
    const std::vector<const Node*> nodes =
        schedule(*current.region, {value}, [&](const Value* x) { return copies.reached(x); });
    const auto must_wait = [&](const Node* node) {
      return node == &current || !node->regions.empty() || node->op->has(ir::kEffect) ||
             (node->op->has(ir::kUnique) && !node->is(ops::kStored));
    };
    if (std::ranges::any_of(nodes, must_wait)) return false;
    for (const Node* node : nodes) {
      const Tensors outputs = copies.copy_node(*node, copies[node->inputs]);
      for (const Value& output : node->outputs) copies.replace(&output, outputs[output.index]);
    }
    return true;
  }

  Tensors backward(const Node& node, const Tensors& inputs, bool gives_losses) {
    Dims unused;
    for (const Value& output : node.outputs) {
      if (uses_.of(&output).empty() && !(gives_losses && output.index == At::kLosses))
        unused.push_back(static_cast<int64_t>(output.index));
    }
    return node.op->apply(inputs, {{"unused", unused}});
  }

  Uses uses_;
  std::unordered_map<const Node*, Tensors> merged_;
};

}  // namespace

Program merge_cross_entropy(const Program& program) {
  const auto is_backward = [](const Node& node) {
    return node.is(ops::kLinearCrossEntropyBackward);
  };
  if (!any_node(program, is_backward)) return program;
  CrossEntropyMerger merger(program);
  return rewrite(program, std::bind_front(&CrossEntropyMerger::merge, &merger));
}

}  // namespace pullback::passes
