#pragma once

#include "arguments.h"

// The parts of the module, each in the file of its name.
namespace pullback::python {

void bind_tensor(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_session(nb::module_& module);
void bind_elementwise(nb::module_& module);
void bind_shape(nb::module_& module);
void bind_reduce(nb::module_& module);
void bind_indexing(nb::module_& module);
void bind_nn(nb::module_& module);

/// `x[index]`, by NumPy's rules.
Tensor subscript(const Tensor& x, nb::handle index);

}  // namespace pullback::python
