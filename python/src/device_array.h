#pragma once

#include "arguments.h"
#include "tensor/array.h"

namespace pullback::python {

/// A result that lies on a GPU. It is no `Tensor`, since eager ops read only the host's memory.
struct DeviceArray {
  Array array;
};

/// A view of a `DeviceArray` or of another library's CUDA array, which keeps that alive; for any
/// other object, an undefined array. Later work on that GPU waits for what is writing the array.
Array borrow_from_device(nb::handle object);

void bind_device_array(nb::module_& module);

}  // namespace pullback::python
