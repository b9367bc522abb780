#pragma once

#include "arguments.h"

// The parts of the module, each in the file of its name.
namespace pullback::python {

/// Whether `object` is a list or a tuple.
inline bool is_sequence(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

/// Issues a UserWarning.
void warn(const std::string& text);

void bind_tensor(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_session(nb::module_& module);
void bind_indexing(nb::module_& module);
void bind_ndarray(nb::module_& module);
void bind_numpy_forms(nb::module_& module);
void bind_random(nb::module_& module);
void bind_optim(nb::module_& parent);
void bind_data(nb::module_& module);
void bind_train(nb::module_& module);
void bind_explain(nb::module_& module);
void bind_control(nb::module_& module);
void bind_state(nb::module_& module);
void bind_derivatives(nb::module_& module);
void bind_registry(nb::module_& module);

/// The public array functions, which python/generator/bind.py binds from their headers.
void bind_functions(nb::module_& module);

/// Binds a function with the keyword `out`.
void define_elementwise(nb::module_& module, const char* name, Tensor (*function)(const Tensor&),
                        const char* doc);
void define_elementwise(nb::module_& module, const char* name,
                        Tensor (*function)(const Operand&, const Operand&), const char* doc);

/// `x[index]`, by NumPy's rules.
Tensor subscript(const Tensor& x, nb::handle index);

/// A shape in which an axis, or the whole, may be `None`.
std::optional<Shape> partial_shape(nb::handle shape);

/// `object` as a tensor. Python's own numbers, and lists of them, take the dtype of `destination`.
Tensor operand_for(const Tensor& destination, nb::handle object);

/// A tensor or array to write to. A list is refused: it would be converted, and the write lost.
Tensor destination_from(nb::handle object);

/// The slots through which a tensor speaks the buffer protocol.
nb::type_slots buffer_slots();

}  // namespace pullback::python
