#pragma once

#include <nanobind/ndarray.h>

#include "arguments.h"
#include "tensor/array.h"

// What arrays on the host and on a GPU share of DLPack.
namespace pullback::python {

/// DLPack's description of a dtype. Raises BufferError if it has none.
nb::dlpack::dtype exchange_type(DType dtype);

/// The dtype that DLPack's description stands for.
DType dtype_from(nb::dlpack::dtype exchanged);

/// An object whose `__dlpack__` gives the array, and keeps `owner` alive while that is in use.
template <class... Flags>
nb::object exporter_of(const Array& array, nb::handle owner, int device = nb::device::cpu::value,
                       int index = 0) {
  const std::vector<size_t> shape(array.shape.begin(), array.shape.end());
  return nb::cast(nb::ndarray<nb::array_api, Flags...>(array.data, shape.size(), shape.data(),
                                                       owner, array.strides.data(),
                                                       exchange_type(array.dtype), device, index));
}

}  // namespace pullback::python
