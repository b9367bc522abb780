#pragma once

#include <string>

#include "graph/ir.h"

namespace pullback::ir {

/// A node as messages name it.
std::string describe(const Node& node);

/// A value's name in quotes, or its type if it has none.
std::string describe(const Value* value);

}  // namespace pullback::ir
