#pragma once

#include "pullback/tensor.h"

// Optionals and maps. An optional is its value or nothing; a map is a list with keys.
namespace pullback::ops {

/// Whether `x` is anything but nothing, as a bool of rank 0.
Tensor optional_has(const Tensor& x);

/// `x`, which fails if it is nothing.
Tensor optional_get(const Tensor& x);

/// The map from a vector of `keys` to the elements of `list`.
Tensor map_new(const Tensor& list, const Tensor& keys);

/// The keys of a map, in the order of its elements. They must have type `dtype`.
Tensor map_keys(const Tensor& map, DType dtype);

}  // namespace pullback::ops
