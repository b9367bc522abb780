#pragma once

#include "passes/passes.h"

namespace pullback::passes {

/// Runs a fused cross-entropy and its backward pass as one step.
Program merge_cross_entropy(const Program& program);

}  // namespace pullback::passes
