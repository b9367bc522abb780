#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "pullback/tensor.h"
#include "tensor/datum.h"

// Passage between NumPy's arrays and ours. NumPy is imported at the first call and no sooner,
// because importing it starts threads.
namespace pullback::python {

namespace nb = nanobind;

/// Whether `object` is a NumPy array.
bool is_array(nb::handle object);

/// Whether `object` is a NumPy number, such as `numpy.float32(1)`.
bool is_numpy_number(nb::handle object);

/// `object` as a NumPy array whose elements are aligned and in this machine's byte order. It is
/// copied only if they are not.
nb::object as_array(nb::handle object);

/// A view of a result of `as_array`, which the caller keeps alive. Strings are copied.
Array borrow_array(nb::handle array);

/// The same, but a cache that a run returned is recognised, so that the next run can extend it.
Array borrow_feed(nb::handle array);

/// `borrow_array`, but the view keeps `array` alive.
Array share_array(nb::object array);

/// A NumPy array that shares the buffer. Strings are copied into an object array, as `str` if all
/// are UTF-8 and otherwise as `bytes`.
nb::object to_numpy(const Array& array);

/// An array, a list or `None`.
nb::object to_python(const Datum& datum);

/// The `numpy.dtype`; for strings, that of objects.
nb::object to_numpy(DType dtype);

/// Fails for a value of a graph. That includes a weight, whose value NumPy would compute with in
/// silence, while no gradient and no later assignment reached the result.
void require_data(const Tensor& x);

/// The dtype that a name, a Python type or a `numpy.dtype` stands for.
DType dtype_from(nb::handle object);

}  // namespace pullback::python
