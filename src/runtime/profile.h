#pragma once

#include "graph/ir.h"
#include "runtime/runner.h"

namespace pullback::runtime {

/// Adds one execution of `node` to its entry. Products count the multiplications and additions of
/// the direct method, whichever the kernel uses.
void record(StepProfile& entry, const ir::Node& node, const ir::Types& inputs,
            const ir::Types& outputs, double seconds);

}  // namespace pullback::runtime
