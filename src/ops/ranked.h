#pragma once

#include <functional>

#include "pullback/tensor.h"

namespace pullback::ops {

/// `function(inputs)`, for a function that needs the ranks of its inputs and gives a `dtype`. While
/// one is unknown it stays a node, until a plan or the data tells. So `function` may outlive the
/// call, and must hold no value of a graph.
Tensor once_ranked(const Tensors& inputs, DType dtype,
                   std::function<Tensor(const Tensors&)> function);

}  // namespace pullback::ops
