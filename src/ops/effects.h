#pragma once

#include <memory>

#include "pullback/tensor.h"
#include "tensor/function_ref.h"

namespace pullback::ir {
class Module;
}

namespace pullback::ops {

/// Calls `build`, and returns the graph to which it added a write or an assertion, or null. A loop
/// over data learns so that its body belongs in a graph, even if no result does.
std::shared_ptr<ir::Module> graph_affected_by(FunctionRef<void()> build);

}  // namespace pullback::ops
