// A step of decoding reads each cached key and value once. Converting a cache in float16 or
// bfloat16 beforehand would take longer than that, so attention widens it as it is loaded.
#include "backends/cpu/halves.h"
#include "backends/cpu/lowering/passes.h"
#include "graph/all_ops.h"
#include "passes/match.h"

namespace pullback::passes {
namespace {

using ir::Node;

/// Whether `x` is a view of a cast from 16 bits to f32.
bool is_widened(Match x) {
  while (x->node->op->has(ir::kView) && x->node->outputs.size() == 1) x = x[0];
  return x.as(ops::kAstype) && !x->node->fixed && x->type.dtype == DType::kFloat32 &&
         cpu::is_half(x[0]->type.dtype);
}

/// The same view of what was cast.
Tensor unwidened(ir::Rewriter& copies, Match x) {
  Tensors inputs = copies[x->node->inputs];
  if (x.as(ops::kAstype)) return inputs[0];
  inputs[0] = unwidened(copies, x[0]);
  return copies.copy_node(*x->node, inputs)[0];
}

bool reads_half_cache(const Node& node) {
  return node.is(ops::kAttention) && is_widened(node.inputs[1]) && is_widened(node.inputs[2]);
}

}  // namespace

Program keep_half_caches(const Program& program) {
  if (!any_node(program, [](const Node& node) { return reads_half_cache(node); })) return program;
  return rewrite(
      program,
      [](ir::Rewriter& copies, const Node& node, Tensors inputs) -> std::optional<Tensors> {
        if (node.is(ops::kShapeOf) && is_widened(node.inputs[0]))
          return copies.copy_node(node, {unwidened(copies, node.inputs[0])});
        if (!reads_half_cache(node)) return std::nullopt;
        for (const size_t i : {1, 2}) inputs[i] = unwidened(copies, node.inputs[i]);
        return ops::kAttentionOverHalves.apply(inputs, node.attributes);
      });
}

}  // namespace pullback::passes
