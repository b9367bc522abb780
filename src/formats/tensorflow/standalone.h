#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "graph/builder.h"

// TensorFlow's ops outside a TensorFlow file, for a format that embeds them or gives its own ops
// the same meaning. Both functions throw `Unsupported` for an op that we lack or that needs a file.
namespace pullback::tensorflow {

struct NamedAttribute {
  std::string_view name;
  /// A single number is a list of one, and a bool is an integer.
  std::variant<Shape, std::vector<float>, std::string_view, DType> value;
};

Tensors import_op(ir::Module& module, std::string_view op, const Tensors& inputs,
                  const std::vector<NamedAttribute>& attributes = {});

/// The same for an encoded `NodeDef`, which need not have a name.
Tensors import_node_def(ir::Module& module, std::string_view encoded, const Tensors& inputs);

/// A string attribute of such a node; empty if it has none.
std::string text_attribute(std::string_view encoded, std::string_view name);

}  // namespace pullback::tensorflow
