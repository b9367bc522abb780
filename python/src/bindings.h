#pragma once

#include "arguments.h"
#include "pullback/ops/indexing.h"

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
void bind_image(nb::module_& module);
void bind_spatial(nb::module_& module);
void bind_control(nb::module_& module);
void bind_state(nb::module_& module);
void bind_internal(nb::module_& module);

/// `x[index]`, by NumPy's rules.
Tensor subscript(const Tensor& x, nb::handle index);

Combine combine_named(const std::string& name);

/// A shape in which an axis, or the whole, may be `None`.
std::optional<Shape> partial_shape(nb::handle shape);

/// `object` as a tensor. Python's own numbers, and lists of them, take the dtype of `destination`.
Tensor operand_for(const Tensor& destination, nb::handle object);

}  // namespace pullback::python
