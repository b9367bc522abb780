// The backward pass of `linear_cross_entropy` computes the logits again, and with them the losses.
// If its cotangent does not depend on those, as that of a mean does not, it takes the forward
// pass's place. It is also told which of its outputs nothing reads.
#include <algorithm>

#include "backends/cpu/lowering/ops.h"
#include "backends/cpu/lowering/passes.h"
#include "backends/cpu/lowering/small_weights.h"
#include "graph/all_ops.h"
#include "ops/cross_entropy.h"
#include "passes/match.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Value;
using At = ops::CrossEntropyOperands;

bool is_frozen(const Tensor& matrix) {
  return ir::value_of(matrix)->node->fixed && matrix.dtype() == DType::kFloat32;
}

class CrossEntropyLowering {
 public:
  CrossEntropyLowering(const Program& program, bool rounds)
      : uses_(program->root()), packer_(rounds) {}

  std::optional<Tensors> lower(ir::Rewriter& copies, const Node& node, const Tensors& inputs) {
    if (node.fixed) return std::nullopt;
    if (node.is(ops::kLinearCrossEntropyBackward)) {
      const auto found = merged_.find(&node);
      return found != merged_.end() ? found->second : backward(node, inputs, false);
    }
    if (!node.is(ops::kLinearCrossEntropy)) return std::nullopt;
    const Node* twin = backward_of(node);
    if (twin == nullptr || !copy_early(copies, twin->inputs.back(), node))
      return node.op->apply(packed(inputs, At(inputs.size(), false), {}));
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
    return node.op->apply(packed(inputs, At(inputs.size(), true), unused), {{"unused", unused}});
  }

  /// `unused` is missing in the forward pass.
  Tensors packed(Tensors inputs, const At& at, const std::optional<Dims>& unused) {
    for (size_t i = 0; i < at.products; ++i) {
      Tensor& matrix = inputs[At::matrix(i)];
      Tensor& transposed = inputs[At::transposed(i)];
      if (!is_frozen(matrix) || !is_frozen(transposed)) continue;
      const ir::Scope once(ir::module_of(matrix)->root());
      matrix = packer_.pack(matrix, kUnknown);
      const bool is_read = unused && !unused->contains(static_cast<int64_t>(At::rows_output(i)));
      // A view takes no memory, where the transposed matrix itself would be computed and kept.
      transposed = is_read ? packer_.pack(transposed, kUnknown) : ops::transpose_packed(matrix);
    }
    return inputs;
  }

  Uses uses_;
  WeightPacker packer_;
  std::unordered_map<const Node*, Tensors> merged_;
};

}  // namespace

Program lower_cross_entropy(const Program& program, bool rounds) {
  const auto is_loss = [](const Node& node) {
    return node.is(ops::kLinearCrossEntropy, ops::kLinearCrossEntropyBackward);
  };
  if (!any_node(program, is_loss)) return program;
  CrossEntropyLowering lowering(program, rounds);
  return rewrite(program, std::bind_front(&CrossEntropyLowering::lower, &lowering));
}

}  // namespace pullback::passes
