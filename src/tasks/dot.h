#pragma once

#include <string>

#include "graph/module.h"

namespace pullback::tasks {

/// Where a node came from, without the file's name.
std::string short_origin(const ir::Node& node);

}  // namespace pullback::tasks
