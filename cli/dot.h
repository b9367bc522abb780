#pragma once

#include <string>

#include "graph/module.h"

namespace pullback::cli {

/// What the outputs need, in Graphviz's language. Loops and branches are boxes around their ops.
std::string to_dot(ir::Module& module);

/// Where a node came from, without the file's name.
std::string short_origin(const ir::Node& node);

}  // namespace pullback::cli
