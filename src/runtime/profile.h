#pragma once

#include "graph/ir.h"
#include "runtime/runner.h"

namespace pullback::runtime {

/// Adds one execution of `node` to its entry.
void record(StepProfile& entry, const ir::Node& node, const ir::Types& inputs,
            const ir::Types& outputs, double seconds);

}  // namespace pullback::runtime
