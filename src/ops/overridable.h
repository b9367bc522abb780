#pragma once

#include <optional>

#include "pullback/tensor.h"
#include "tensor/dims.h"

namespace pullback::ops {

/// `x`, of which the graph knows only `shape`, so that any array of that shape may be fed instead.
Tensor overridable(const Tensor& x, const std::optional<Dims>& shape);

}  // namespace pullback::ops
