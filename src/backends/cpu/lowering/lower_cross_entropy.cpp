// A fused cross-entropy's frozen matrices are packed once, each in the forms that the step reads.
#include "backends/cpu/lowering/ops.h"
#include "backends/cpu/lowering/passes.h"
#include "backends/cpu/lowering/small_weights.h"
#include "graph/all_ops.h"
#include "ops/cross_entropy.h"
#include "passes/merge_cross_entropy.h"

namespace pullback::passes {
namespace {

using ir::Node;
using At = ops::CrossEntropyOperands;

bool is_frozen(const Tensor& matrix) {
  return ir::value_of(matrix)->node->fixed && matrix.dtype() == DType::kFloat32;
}

Tensors packed(WeightPacker& packer, const Node& node, Tensors inputs) {
  const bool is_backward = node.is(ops::kLinearCrossEntropyBackward);
  for (size_t i = 0; i < At(inputs.size(), is_backward).products; ++i) {
    Tensor& matrix = inputs[At::matrix(i)];
    Tensor& transposed = inputs[At::transposed(i)];
    if (!is_frozen(matrix) || !is_frozen(transposed)) continue;
    const ir::Scope once(ir::module_of(matrix)->root());
    matrix = packer.pack(matrix, kUnknown);
    const bool is_read = is_backward && !node.attributes.get<Dims>("unused").contains(
                                            static_cast<int64_t>(At::rows_output(i)));
    // A view takes no memory, where the transposed matrix itself would be computed and kept.
    transposed = is_read ? packer.pack(transposed, kUnknown) : ops::transpose_packed(matrix);
  }
  return inputs;
}

}  // namespace

Program lower_cross_entropy(const Program& program, bool rounds) {
  const auto is_loss = [](const Node& node) {
    return node.is(ops::kLinearCrossEntropy, ops::kLinearCrossEntropyBackward);
  };
  if (!any_node(program, is_loss)) return program;
  WeightPacker packer(rounds);
  return rewrite(
      merge_cross_entropy(program),
      [&](ir::Rewriter&, const Node& node, const Tensors& inputs) -> std::optional<Tensors> {
        if (!is_loss(node) || node.fixed) return std::nullopt;
        return node.op->apply(packed(packer, node, inputs), node.attributes);
      });
}

}  // namespace pullback::passes
