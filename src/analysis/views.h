#pragma once

#include "graph/all_ops.h"
#include "graph/ir.h"

// Recognises the nodes that only pass a value on, or only read its shape.
namespace pullback::analysis {

inline bool reads_only_shape(const ir::Node& node) { return node.is(ops::kShapeOf); }

/// Whether a node only rearranges or converts its first input.
inline bool is_view(const ir::Node& node) {
  return node.op->has(ir::kRearranges) || node.is(ops::kAstype);
}

/// Whether `value` is known to have one element.
inline bool is_single(const ir::Value* value) {
  return value->type.shape && product(*value->type.shape) == 1;
}

/// The value that `value` is a view of, through any number of such nodes.
inline const ir::Value* behind_views(const ir::Value* value) {
  while (is_view(*value->node)) value = value->node->inputs[0];
  return value;
}

}  // namespace pullback::analysis
