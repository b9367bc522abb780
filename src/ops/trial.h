#pragma once

#include <memory>

#include "graph/builder.h"

// A loop or a map over data calls its body on that data, until the body turns out to involve a
// graph. It is then traced, and its arguments are values of that graph.
namespace pullback::ops {

/// Calls `body`, and returns the graph of its results or of its effects, or null.
std::shared_ptr<ir::Module> graph_found_by(FunctionRef<Tensors()> body);

/// Whether such a call is under way. Its results are dropped if they are values of a graph.
bool in_trial();

}  // namespace pullback::ops
