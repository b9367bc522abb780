#pragma once

#include "passes/passes.h"

namespace pullback::passes {

/// Gives a product's frozen weight the form in which a backend's kernels read it.
using ArrangeWeight = FunctionRef<Tensor(const ir::Node& product, const Tensor& weight)>;

/// Gives products their biases, residuals and activations, and folds stored norms into their frozen
/// weights. Nothing is folded into a matrix that the backend `keeps_small`; that may be null.
/// With `takes_slopes`, a convolution with a frozen filter may end in a `leaky_relu`.
Program fuse_epilogues(const Program& program, ArrangeWeight arrange,
                       bool (*keeps_small)(const ir::Value* matrix) = nullptr,
                       bool takes_slopes = false);

}  // namespace pullback::passes
