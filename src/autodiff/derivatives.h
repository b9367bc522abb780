#pragma once

#include "graph/op.h"

namespace pullback::autodiff {

/// What replaces a node named "mapped" that has these inputs, once the gradients before it are
/// expanded. In a user's graph it stands for `map_rows`, as "gradient" does for a backward pass.
Tensors expand_mapped(const Tensors& inputs, const ir::Attributes& attributes);

/// The cotangents that a user's rule gave for `inputs`, checked and in the inputs' shapes.
Tensors checked_cotangents(Tensors cotangents, const Tensors& inputs);

}  // namespace pullback::autodiff
