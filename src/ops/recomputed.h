#pragma once

#include <functional>

#include "graph/type.h"

namespace pullback::ops {

/// `function(x)`, which has `type`, for a small frozen `x` that stands for a large matrix. No plan
/// keeps the result: it is computed for the product that reads it, and again for that product's
/// gradient. `function` outlives the call, and must hold no value of a graph.
Tensor recomputed(const Tensor& x, const ir::Type& type,
                  std::function<Tensor(const Tensor&)> function);

/// Another computation of a `recomputed` value, and any other value as it is.
Tensor computed_again(const Tensor& value);

}  // namespace pullback::ops
