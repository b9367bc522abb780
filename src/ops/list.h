#pragma once

#include <optional>

#include "graph/type.h"

// Lists as values. `indices` is one index, or a vector of them that becomes a leading axis. A
// `position` is an integer of rank 0, and a negative one counts from the end.
//
// The cotangent of a list is a list in which a missing element means zero. So the zero cotangent is
// the empty list, and no gradient rule needs the list itself.
namespace pullback::ops {

struct ListOptions {
  std::optional<Dims> element_shape = {};
  bool growing = true;
  bool write_once = false;
  bool uniform = false;
};

/// A list of `size` unwritten elements. The options mean what they do in `ListData`.
Tensor list_new(const Tensor& size, DType dtype, const ListOptions& options = {});

/// The number of elements, as an int64 of rank 0.
Tensor list_size(const Tensor& list);

/// The elements at `indices`. One that is unwritten reads as zeros, if the list or `element_shape`
/// (a vector with -1 for unknown lengths) tells its shape.
Tensor list_read(const Tensor& list, const Tensor& indices, const Tensor& element_shape = {});

/// The list with `values` at `indices`, which must differ.
Tensor list_write(const Tensor& list, const Tensor& indices, const Tensor& values);

/// All of the elements along a new first axis.
Tensor list_stack(const Tensor& list, const Tensor& element_shape = {});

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

/// `list_read` of a cotangent, in which an element past the end is zero too.
Tensor list_read_or_zero(const Tensor& list, const Tensor& indices,
                         const Tensor& element_shape = {});

/// A cotangent with `values` added at `indices`, which may repeat.
Tensor list_accumulate(const Tensor& list, const Tensor& indices, const Tensor& values);

/// The sum of two cotangents of any kind.
Tensor add_cotangents(const Tensor& a, const Tensor& b);

}  // namespace pullback::ops
