#pragma once

#include "passes/passes.h"

namespace pullback::gpu {

/// Gives products their epilogues, and lays out frozen filters as the kernels read them best.
passes::Program lower_products(const passes::Program& program);

}  // namespace pullback::gpu
