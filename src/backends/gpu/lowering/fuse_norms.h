#pragma once

#include "passes/passes.h"

namespace pullback::gpu {

/// Gives a layer norm or an RMS norm the sum before it and the scale and shift after it, and does
/// the same in the backward pass.
passes::Program fuse_norms(const passes::Program& program);

}  // namespace pullback::gpu
