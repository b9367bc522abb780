#pragma once

#include <string>

#include "pullback/tensor.h"

namespace pullback::ops {

/// `x`, whose use fails with `message` unless every element of `condition` holds. Unlike `check` it
/// is no effect: it can be folded, and runs only if its result is needed.
Tensor checked(const Tensor& x, const Tensor& condition, const std::string& message);

}  // namespace pullback::ops
