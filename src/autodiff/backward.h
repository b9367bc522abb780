#pragma once

#include "graph/ir.h"

namespace pullback::autodiff {

/// Adds the backward pass from `of`, weighted by `cotangents`, to the current region, and returns
/// the cotangent of each of `wrt`: undefined where it is zero. Loops and branches on the way are
/// extended in place, so the graph must be a plan's own.
Tensors pull_back(const ir::Values& of, const Tensors& cotangents, const ir::Values& wrt,
                  bool straight_through = false);

}  // namespace pullback::autodiff
