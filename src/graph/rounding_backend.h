#pragma once

#include "graph/backend.h"

namespace pullback::ir {

/// The CPU with products that round their operands to bfloat16. On a processor where that gains
/// nothing, it is `cpu_backend()`.
const Backend& rounding_cpu_backend();

}  // namespace pullback::ir
