#pragma once

#include "ops/list.h"

// Cutting arrays into lists, joining them again, and changing a list's length. A position is an
// integer of rank 0, and a negative one counts from the end.
namespace pullback::ops {

/// The slices of `x` along its first axis.
Tensor list_unstack(const Tensor& x, const ListOptions& options = {});

/// Consecutive pieces of `x` with these lengths, which add up to the length of `axis`.
Tensor list_split(const Tensor& x, const Tensor& lengths, int64_t axis = 0,
                  const ListOptions& options = {});

struct Concatenation {
  Tensor values;
  Tensor lengths;  ///< Of each element along the axis, as an int64 vector.
};

/// The elements joined along an axis that they have. `element_shape` serves as in `list_read`, and
/// also gives the other axes of the result when the list is empty.
Concatenation list_concatenate(const Tensor& list, int64_t axis = 0,
                               const Tensor& element_shape = {});

/// The list with `value` before the element at `position`; at the end if that is undefined.
Tensor list_insert(const Tensor& list, const Tensor& value, const Tensor& position = {});

/// The list without the element at `position`; without the last if that is undefined.
Tensor list_erase(const Tensor& list, const Tensor& position = {});

/// The list cut to `size`, or extended to it with unwritten elements.
Tensor list_resize(const Tensor& list, const Tensor& size);

}  // namespace pullback::ops
