#pragma once

#include "graph/builder.h"

// What the builder's own files share.
namespace pullback::ir {

/// The largest array whose elements the graph keeps track of.
inline constexpr int64_t kLargestContent = 64;

/// Whether values of this type have `Value::content`.
bool tracks_content(const Type& type);

/// Sets `Value::content` for a new node's outputs, which is how computed shapes become static.
void infer_content(Node& node);

/// Known content as an array of the value's type.
Array content_array(const Value& value);

/// `value`, or its stand-in, as the current region sees it. A variable is not read.
const Value* visible_value(Module& module, const Value* value);

/// Adds a node to the current region, with given output types. The caller publishes it.
Node& place_node(Module& module, const Op& op, Values inputs, const Attributes& attributes,
                 const Types& types);

/// `add_node` for values that are known to be visible.
Node& add_node(Module& module, const Op& op, Values inputs, const Attributes& attributes);

/// The op of `model` on other inputs. If they are like its own, its types are not inferred again.
Node& add_like(Module& module, const Node& model, Values inputs);

/// A copy for a graph to keep.
Array private_copy(const Array& array);

}  // namespace pullback::ir
