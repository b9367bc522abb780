#pragma once

#include "graph/op.h"

namespace pullback::gpu {

/// The order in memory in which the kernels read a filter of this shape best.
Dims filter_order(const Dims& shape);

}  // namespace pullback::gpu
