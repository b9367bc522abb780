// What makes a tensor feel like a NumPy array: methods, in-place operators and shared memory.
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "bindings.h"
#include "dlpack.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "ops/writes.h"
#include "pullback/ops/array.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/shape.h"
#include "pullback/print.h"
#include "results.h"
#include "tensor/budget.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::python {
namespace {

struct Update {
  const char* method;
  const ir::Op& op;
  Tensor (*function)(const Operand&, const Operand&);
};

constexpr Update kUpdates[] = {
    {"__iadd__", ops::kAdd, add},
    {"__isub__", ops::kSubtract, subtract},
    {"__imul__", ops::kMultiply, multiply},
    {"__itruediv__", ops::kDivide, divide},
    {"__ifloordiv__", ops::kFloorDivide, floor_divide},
    {"__imod__", ops::kRemainder, remainder},
    {"__ipow__", ops::kPower, power},
    {"__iand__", ops::kBitwiseAnd, bitwise_and},
    {"__ior__", ops::kBitwiseOr, bitwise_or},
    {"__ixor__", ops::kBitwiseXor, bitwise_xor},
    {"__ilshift__", ops::kLeftShift, left_shift},
    {"__irshift__", ops::kRightShift, right_shift},
};

nb::object to_dlpack(nb::handle self, const nb::kwargs& options) {
  Array array = ir::array_of(nb::cast<const Tensor&>(self));
  const bool repeats = array.strides.contains(0) && !array.dense();
  nb::object owner = nb::borrow(self);
  if (nb::object(options.get("copy", nb::none())).is(Py_True)) {
    array = clone(array);
    owner = nb::cast(ir::wrap(array));
    nb::del(options["copy"]);
  } else if (!array.buffer->writable || repeats) {
    return exporter_of<nb::ro>(array, owner).attr("__dlpack__")(**options);
  }
  return exporter_of(array, owner).attr("__dlpack__")(**options);
}

template <class Foreign>
std::optional<Tensor> imported(nb::handle object) {
  auto foreign = std::make_shared<Foreign>();
  if (!nb::try_cast(object, *foreign, false)) return std::nullopt;
  const size_t rank = foreign->ndim();
  return Tensor::view(foreign->data(), dtype_from(foreign->dtype()),
                      {foreign->shape_ptr(), foreign->shape_ptr() + rank},
                      {foreign->stride_ptr(), foreign->stride_ptr() + rank}, foreign);
}

Tensor from_dlpack(nb::handle object) {
  if (auto tensor = imported<nb::ndarray<nb::device::cpu>>(object)) return *tensor;
  if (auto tensor = imported<nb::ndarray<nb::device::cpu, nb::ro>>(object)) return *tensor;
  wrong_type("an array in main memory that speaks DLPack", object);
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  try {
    const Array& array = ir::array_of(nb::cast<const Tensor&>(nb::handle(self)));
    if (array.dtype >= DType::kString || array.dtype == DType::kBFloat16)
      fail("a buffer cannot hold {}", dtype_name(array.dtype));
    return PyObject_GetBuffer(to_numpy(array).ptr(), view, flags);
  } catch (const std::exception& error) {
    view->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, error.what());
    return -1;
  }
}

/// `object`, with the tensors in it as NumPy arrays.
nb::object without_tensors(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) {
    require_data(*tensor);
    return object.attr("numpy")();
  }
  if (!is_sequence(object)) return nb::borrow(object);
  nb::list entries;
  for (const nb::handle entry : object) entries.append(without_tensors(entry));
  return PyList_Check(object.ptr()) ? nb::object(entries) : nb::tuple(entries);
}

/// Whether a function of NumPy's reads only the shape and dtype of its first argument.
bool reads_only_type(nb::handle function) {
  const std::string name = nb::str(nb::getattr(function, "__name__", nb::str(""))).c_str();
  return name == "shape" || name == "ndim" || name == "size" || name.ends_with("_like");
}

/// Otherwise `numpy.sum` would call the method `sum`, with arguments that it does not take.
nb::object call_numpy(const Tensor& /*self*/, nb::handle function, nb::handle /*types*/,
                      nb::handle arguments, const nb::dict& options) {
  nb::dict plain;
  for (const auto& [name, value] : options) plain[name] = without_tensors(value);
  nb::list given(arguments);
  if (given.size() > 0 && tensor_in(given[0]) != nullptr && reads_only_type(function)) {
    given[0] = given[0].attr("numpy")();
  }
  // The dispatcher would come back here for a tensor inside some other kind of sequence.
  return nb::getattr(function, "__wrapped__", function)(*without_tensors(given), **plain);
}

Tensor copy_in(const Tensor& x, const std::string& order) {
  return choose("order", order, {"C", "F"}) == 0 ? copy(x) : asfortranarray(x);
}

Tensor shared_array(Argument<Tensor> data, Argument<DType> dtype) {
  return nb::cast<Tensor>(nb::type<Tensor>()(data.object, dtype.object));
}

Tensor new_array(Argument<Tensor> data, Argument<DType> dtype, const std::string& order) {
  return copy_in(shared_array(data, dtype), order);
}

/// NumPy's methods take integers one by one, or as one sequence.
Ints spread_ints(const nb::args& values) {
  return Convert<Ints>::from(values.size() == 1 ? nb::handle(values[0]) : nb::handle(values));
}

Tensor reshaped(const Tensor& x, const nb::args& shape) {
  // Passing a few plain lengths to the op as a tensor would take longer than making the view.
  Dims lengths;
  for (const nb::handle entry : shape) {
    if (int64_t length = 0; nb::try_cast(entry, length, false) && length >= 0)
      lengths.push_back(length);
  }
  if (lengths.size() != shape.size() || !x.has_data()) return reshape(x, spread_ints(shape));
  require_within(Limit::kRank, std::ssize(lengths));
  return ir::wrap(ir::array_of(x).reshaped(lengths));
}

std::string printed(const Tensor& x, int precision, int64_t threshold, int64_t edge_items,
                    int64_t line_width) {
  return to_string(x, {precision, threshold, edge_items, line_width});
}

void bind_methods(nb::class_<Tensor> type) {
  for (const Update& entry : kUpdates) {
    type.def(entry.method, [&entry](Tensor x, Argument<Operand> y) {
      return ops::update(x, y, entry.op, entry.function);
    });
  }
  type.def("reshape", reshaped, "The same elements in another shape: a view if possible.")
      .def(
          "transpose",
          [](const Tensor& x, const nb::args& axes) {
            return axes.size() == 0 ? transpose(x) : transpose(x, spread_ints(axes));
          },
          "A view with the axes in this order, or reversed.")
      .def(
          "tolist", [](nb::handle x) { return x.attr("numpy")().attr("tolist")(); },
          nb::sig("def tolist(self) -> typing.Any"), "The elements as nested lists.")
      .def_prop_ro(
          "size",
          [](const Tensor& x) {
            return x.size() == kUnknown ? std::nullopt : std::optional(x.size());
          },
          "The number of elements, or `None` if that is not known before a run.")
      .def_prop_ro(
          "mT", [](const Tensor& x) { return swapaxes(x, -1, -2); },
          "The tensor with its last two axes exchanged.")
      .def("__pos__", [](const Tensor& x) { return copy(x); })
      .def("__str__", [](const Tensor& x) { return to_string(x); })
      .def("__array_function__", call_numpy)
      .def("__dlpack__", to_dlpack)
      .def("__dlpack_device__",
           [](const Tensor&) { return nb::make_tuple(nb::device::cpu::value, 0); });
  define_method("copy", copy_in, "A copy in row-major (\"C\") or column-major (\"F\") order.",
                "order"_a = "C");
}

}  // namespace

nb::type_slots buffer_slots() {
  static const PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                                      {0, nullptr}};
  return nb::type_slots(slots);
}

void bind_ndarray(nb::module_& module) {
  bind_methods(nb::borrow<nb::class_<Tensor>>(nb::type<Tensor>()));
  const auto dtype = "dtype"_a = nb::none();
  const PrintOptions print;
  define(module, "array", new_array,
         "A copy of `data` in row-major (\"C\") or column-major (\"F\") order.", "data"_a, dtype,
         nb::kw_only(), "order"_a = "C");
  define(module, "asarray", shared_array, "`data` as a tensor, which shares its memory if it can.",
         "data"_a, dtype);
  define(module, "from_dlpack", from_dlpack,
         "A tensor that shares the memory of another library's array.", "array"_a);
  define(module, "to_string", printed,
         "The elements in nested brackets. With more than `threshold`, only the ends of each axis.",
         "x"_a, nb::kw_only(), "precision"_a = print.precision, "threshold"_a = print.threshold,
         "edge_items"_a = print.edge_items, "line_width"_a = print.line_width);
}

}  // namespace pullback::python
