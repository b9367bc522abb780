#pragma once

#include "passes/passes.h"

namespace pullback::passes {

/// Marks the frozen filters that are not to be rounded, because Winograd's method in f32 is faster
/// on their images than the direct one in bfloat16.
Program keep_winograd(const Program& program);

}  // namespace pullback::passes
