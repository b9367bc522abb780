// In a user's graph a gradient is one node, named "gradient". A plan replaces it with the backward
// pass once it knows the feeds, the ranks and the patterns that have fast kernels.
#pragma once

#include "graph/ir.h"

namespace pullback::autodiff {

/// The values by which a gradient node differentiates.
ir::Values wrt_of(const ir::Node& gradient);

/// `x` behind a node named "watch", which no pass folds, merges or matches a pattern across.
Tensor watch(const Tensor& x);

/// The backward pass for a gradient node with these inputs.
Tensors expand_gradient(const Tensors& inputs, const ir::Attributes& attributes);

}  // namespace pullback::autodiff
