#pragma once

#include <functional>

#include "pullback/tensor.h"

namespace pullback::ops {

/// A quantised op whose file's runtime computes it in integers, and so rounds in a way of its own.
///
/// `meanings` are its results by way of floats, between dequantisers and quantisers. Analyses,
/// training and gradients follow those. A run gets `kernel(operands)` in their place, which has the
/// same types. `kernel` outlives the call, and must hold no value of a graph.
Tensors with_integer_kernel(const Tensors& meanings, const Tensors& operands,
                            std::function<Tensors(const Tensors&)> kernel);

}  // namespace pullback::ops
