#pragma once

#include "graph/module.h"
#include "runtime/runner.h"

namespace pullback::runtime {

/// The type that the feed has once it is cast. Fails if it does not fit its value.
ir::Type checked_type(const ir::Module& graph, const Feed& feed);

/// Makes the feed's data what kernels expect: aligned, and of its value's dtype.
void conform(const ir::Module& graph, Feed& feed, Allocator& allocator);

}  // namespace pullback::runtime
