#include "arguments.h"

#include <algorithm>
#include <cmath>

#include "arrays.h"
#include "bindings.h"
#include "graph/access.h"
#include "pullback/ops/shape.h"
#include "pullback/tensor_array.h"
#include "tensor/fail.h"

namespace pullback::python {
namespace {

int64_t integer_from(nb::handle object) {
  const int64_t value = PyLong_AsLongLong(object.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

Operand integer_operand(nb::handle object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return value;
  std::uint64_t large = 0;
  if (nb::try_cast(object, large)) return large;
  // Rounding must not bring it back into the range of int64.
  const auto rounded = nb::cast<double>(object);
  return overflow < 0 ? std::min(rounded, std::nextafter(-0x1p63, -0x1p64)) : rounded;
}

}  // namespace

const Tensor* tensor_in(nb::handle object) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<const Tensor*>(object);
  if (!nb::isinstance<TensorArray>(object)) return nullptr;
  return &static_cast<const Tensor&>(nb::cast<const TensorArray&>(object));
}

void wrong_type(std::string_view what, nb::handle object) {
  throw nb::type_error(
      fmt::format("expected {}, but got {}", what, nb::inst_name(object).c_str()).c_str());
}

int choose(std::string_view what, std::string_view name,
           std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find(choices, name);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string listed;
  for (const std::string_view choice : choices) {
    listed += fmt::format("{}\"{}\"", listed.empty() ? "" : ", ", choice);
  }
  fail("{} is \"{}\", but must be one of {}", what, name, listed);
}

TensorList to_list(const Tensors& tensors) {
  nb::list list;
  for (const Tensor& tensor : tensors) list.append(tensor);
  return nb::borrow<TensorList>(list);
}

Tensor Convert<Tensor>::from(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) return *tensor;
  const Array array = share_array(as_array(object));
  const bool untyped = PyFloat_CheckExact(object.ptr()) || is_sequence(object);
  if (untyped && array.dtype == DType::kFloat64) return ir::wrap(clone(array, DType::kFloat32));
  return ir::wrap(array);
}

Tensors Convert<Tensors>::from(nb::handle object) {
  if (!is_sequence(object)) wrong_type("a list of tensors", object);
  Tensors tensors;
  for (const nb::handle element : object) tensors.push_back(Convert<Tensor>::from(element));
  return tensors;
}

Operand Convert<Operand>::from(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) return *tensor;
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyLong_Check(object.ptr())) return integer_operand(object);
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (is_numpy_number(object)) return from(object.attr("item")());
  return Convert<Tensor>::from(object);
}

Ints Convert<Ints>::from(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) return *tensor;
  if (is_array(object)) return Convert<Tensor>::from(object);
  if (!is_sequence(object)) return integer_from(object);
  bool computed = false;
  for (const nb::handle element : object) computed |= tensor_in(element) != nullptr;
  if (!computed) return Convert<Shape>::from(object);
  Tensors parts;
  for (const nb::handle element : object) parts.push_back(from(element).tensor());
  return concatenate(parts);
}

Axes Convert<Axes>::from(nb::handle object) {
  return object.is_none() ? Axes() : Axes(Convert<Ints>::from(object));
}

Shape Convert<Shape>::from(nb::handle object) {
  if (!is_sequence(object)) wrong_type("a list of integers", object);
  Shape shape;
  for (const nb::handle element : object) shape.push_back(integer_from(element));
  return shape;
}

DType Convert<DType>::from(nb::handle object) { return dtype_from(object); }

std::string Convert<std::string>::from(nb::handle object) {
  if (!PyUnicode_Check(object.ptr())) wrong_type("a str", object);
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) throw nb::python_error();
  return {text, static_cast<size_t>(size)};
}

}  // namespace pullback::python
