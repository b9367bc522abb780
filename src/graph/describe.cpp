#include "graph/describe.h"

#include <fmt/core.h>

#include "graph/module.h"

namespace pullback::ir {

std::string describe(const Node& node) {
  return node.origin ? node.origin->text : fmt::format("the op {}", node.op->name);
}

std::string describe(const Value* value) {
  const std::string name = value->node->region->module->name_of(value);
  return name.empty() ? to_string(value->type) : fmt::format("\"{}\"", name);
}

}  // namespace pullback::ir
