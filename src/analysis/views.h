#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "graph/ir.h"

// Recognises the nodes that only pass a value on, or only read its shape.
namespace pullback::analysis {

inline bool is_any(const ir::Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, node.op->name) != names.end();
}

inline bool reads_only_shape(const ir::Node& node) {
  return is_any(node, {"shape_of", "size_of", "rank_of"});
}

/// Whether a node only rearranges or converts its first input.
inline bool is_view(const ir::Node& node) {
  return is_any(node, {"identity", "astype", "reshape", "expand_dims", "squeeze", "transpose",
                       "ensure_shape", "copy", "read_variable"});
}

/// The value that `value` is a view of, through any number of such nodes.
inline const ir::Value* behind_views(const ir::Value* value) {
  while (is_view(*value->node)) value = value->node->inputs[0];
  return value;
}

}  // namespace pullback::analysis
