#pragma once

#include <functional>

#include "pullback/tensor.h"

namespace pullback {

/// The results of `if_true` or of `if_false`, whichever the one-element `predicate` chooses. Both
/// are called to build the graph; only one runs. Their results must agree in number and dtype.
Tensors cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false);

/// Replaces `state` by `body(state)` for as long as `condition(state)` holds. Shapes may change
/// from step to step, in which case the functions are called again with those axes unknown.
Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, Tensors state);

}  // namespace pullback
