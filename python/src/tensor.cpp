#include <nanobind/stl/string.h>

#include "arrays.h"
#include "bindings.h"
#include "data/text.h"
#include "graph/access.h"
#include "graph/module.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/shape.h"
#include "tensor/exact.h"
#include "tensor/fail.h"

namespace pullback::python {
namespace {

using Binary = Tensor (*)(const Operand&, const Operand&);

struct BinaryOperator {
  const char* name;
  const char* reflected;
  Binary function;
};

constexpr BinaryOperator kOperators[] = {
    {"__add__", "__radd__", add},
    {"__sub__", "__rsub__", subtract},
    {"__mul__", "__rmul__", multiply},
    {"__truediv__", "__rtruediv__", divide},
    {"__floordiv__", "__rfloordiv__", floor_divide},
    {"__mod__", "__rmod__", remainder},
    {"__pow__", "__rpow__", power},
    {"__and__", "__rand__", bitwise_and},
    {"__or__", "__ror__", bitwise_or},
    {"__xor__", "__rxor__", bitwise_xor},
    {"__lshift__", "__rlshift__", left_shift},
    {"__rshift__", "__rrshift__", right_shift},
    {"__lt__", nullptr, less},
    {"__le__", nullptr, less_equal},
    {"__gt__", nullptr, greater},
    {"__ge__", nullptr, greater_equal},
};

nb::object shape_tuple(const Tensor& x) {
  if (!x.has_rank()) return nb::none();
  nb::list lengths;
  for (const int64_t length : x.shape()) {
    lengths.append(length == kUnknown ? nb::none() : nb::cast(length));
  }
  return nb::tuple(lengths);
}

nb::object data_of(const Tensor& x) {
  const ir::Slot* slot = x.has_data() ? nullptr : ir::slot_of(ir::value_of(x));
  if (slot == nullptr) return to_python(ir::datum_of(x));
  return to_numpy(clone(ir::module_of(x)->read(*slot)));
}

nb::object item_of(const Tensor& x) {
  const Array& array = ir::array_of(x);
  if (array.size() != 1) fail("expected one element, but got {}", describe(array));
  return to_numpy(array).attr("item")();
}

int64_t length_of(const Tensor& x) {
  if (x.kind() != Kind::kArray || !x.has_rank() || x.rank() == 0 || x.dim(0) == kUnknown) {
    throw nb::type_error(
        fmt::format("the length of {} is not known", to_string(ir::type_of(x))).c_str());
  }
  return x.dim(0);
}

std::string represent(const Tensor& x) {
  const std::string type = to_string(ir::type_of(x));
  if (x.has_data()) return fmt::format("Tensor({}, {})", nb::str(data_of(x)).c_str(), type);
  const std::string name = data::printable(x.name());
  if (name.empty())
    return fmt::format("<Tensor {} from {}>", type, ir::value_of(x)->node->op->name);
  return fmt::format("<Tensor \"{}\": {}>", name, type);
}

/// A `str` cannot hold bytes that are not UTF-8, so those are escaped.
std::string name_of(const Tensor& x) {
  const std::string name = x.name();
  return data::is_utf8(name) ? name : data::printable(name);
}

/// Data is compared element by element. A graph's values serve as keys and list entries, so for
/// them `==` tells identity, and never says `False` where someone may have meant to compare
/// elements.
template <bool kEqual>
nb::object compare(const Tensor& x, nb::handle object) {
  const bool is_name =
      nb::isinstance<nb::str>(object) && !(x.has_data() && x.dtype() == DType::kString);
  if (object.is_none() || is_name) return nb::bool_(!kEqual);
  const Tensor* other = tensor_in(object);
  if (x.has_data() && (other == nullptr || other->has_data())) {
    return nb::cast((kEqual ? equal : not_equal)(x, Convert<Operand>::from(object)));
  }
  if (other == nullptr || other->has_data() || x.has_data()) {
    throw nb::type_error(
        "== tells whether two values of a graph are the same one; "
        "compare elements with pullback.equal");
  }
  return nb::bool_((ir::value_of(x) == ir::value_of(*other)) == kEqual);
}

/// As in NumPy, an array's integers wrap, but Python's own must fit.
Tensor converted(nb::handle object, DType dtype) {
  if (const Tensor* tensor = tensor_in(object)) return astype(*tensor, dtype);
  const Array array = share_array(as_array(object));
  if (is_integer(dtype) && !nb::hasattr(object, "dtype")) {
    if (is_integer(array.dtype)) return ir::wrap(exactly_as(array, dtype));
    // Among floats, NumPy has rounded them. It does not if it is told the type.
    if (is_float(array.dtype) && dtype <= DType::kUInt64) {
      return ir::wrap(
          share_array(nb::module_::import_("numpy").attr("asarray")(object, to_numpy(dtype))));
    }
  }
  return astype(ir::wrap(array), dtype);
}

void bind_operators(nb::class_<Tensor>& type) {
  for (const BinaryOperator& entry : kOperators) {
    const Binary function = entry.function;
    type.def(entry.name,
             [function](const Tensor& x, Argument<Operand> y) { return function(x, y); });
    if (entry.reflected == nullptr) continue;
    type.def(entry.reflected,
             [function](const Tensor& x, Argument<Operand> y) { return function(y, x); });
  }
  type.def("__matmul__", [](const Tensor& x, Argument<Tensor> y) { return matmul(x, y); })
      .def("__rmatmul__", [](const Tensor& x, Argument<Tensor> y) { return matmul(y, x); })
      .def("__neg__", negative)
      .def("__abs__", [](const Tensor& x) { return abs(x); })
      .def("__invert__", bitwise_not)
      .def("__getitem__", subscript, nb::arg().none())
      .def("__eq__", compare<true>, nb::arg().none(),
           nb::sig("def __eq__(self, other: object, /) -> typing.Any"))
      .def("__ne__", compare<false>, nb::arg().none(),
           nb::sig("def __ne__(self, other: object, /) -> typing.Any"))
      .def("__hash__", [](const Tensor& x) {
        return reinterpret_cast<std::intptr_t>(x.has_data() ? static_cast<const void*>(&x)
                                                            : ir::value_of(x));
      });
  // NumPy then leaves `array + tensor` to the tensor.
  type.attr("__array_ufunc__") = nb::none();
}

void bind_conversions(nb::class_<Tensor>& type) {
  type.def(
          "numpy", data_of, nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"),
          "The data, without a copy. For a weight or variable, a copy of its current value, which\n"
          "is no part of the graph.")
      .def("item", item_of, nb::sig("def item(self) -> typing.Any"), "The only element.")
      .def(
          "__array__",
          [](const Tensor& x, nb::handle dtype, nb::handle copy) {
            require_data(x);
            const char* function = copy.is(Py_True) ? "array" : "asarray";
            return nb::module_::import_("numpy").attr(function)(data_of(x), dtype);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none(),
          nb::sig("def __array__(self, dtype: object = None, copy: bool | None = None) -> "
                  "numpy.typing.NDArray[typing.Any]"))
      .def("__bool__", [](const Tensor& x) { return nb::bool_(item_of(x)); })
      .def("__int__", [](const Tensor& x) { return nb::int_(item_of(x)); })
      .def("__float__", [](const Tensor& x) { return nb::float_(item_of(x)); })
      .def("__len__", length_of)
      .def(
          "__iter__",
          [](const Tensor& x) {
            nb::list rows;
            for (int64_t i = 0, count = length_of(x); i < count; ++i) rows.append(take(x, i));
            return nb::iter(rows);
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Tensor]"))
      .def("__repr__", represent);
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor> type(module, "Tensor",
                          "Either data or a value in a graph.\n\nAn op computes at once when all "
                          "of its operands hold data, and otherwise adds a node\nto their graph.",
                          buffer_slots());
  type.def(
          "__init__",
          [](Tensor* self, Argument<Tensor> data, Argument<DType> dtype) {
            new (self) Tensor(dtype.object.is_none() ? data.get() : converted(data.object, dtype));
          },
          "data"_a, "dtype"_a = nb::none(),
          "Shares the memory of a NumPy array. Python's floats become float32 by default.")
      .def_prop_ro("name", name_of, "The value's name in its graph; empty if it has none.")
      .def_prop_ro(
          "dtype", [](const Tensor& x) { return to_numpy(x.dtype()); },
          nb::sig("def dtype(self) -> numpy.dtype[typing.Any]"),
          "The type of the elements; `object` for strings.")
      .def_prop_ro("shape", shape_tuple,
                   nb::sig("def shape(self) -> tuple[int | None, ...] | None"),
                   "The length of each axis, with `None` for whatever is not known before a run.")
      .def_prop_ro(
          "ndim", [](const Tensor& x) { return x.rank(); }, "The number of axes.")
      .def_prop_ro(
          "kind",
          [](const Tensor& x) {
            constexpr const char* kNames[] = {"array", "list", "none"};
            return kNames[static_cast<size_t>(x.kind())];
          },
          "\"array\", \"list\" or \"none\". A list's dtype and shape describe its elements.")
      .def_prop_ro(
          "has_data", [](const Tensor& x) { return x.has_data(); },
          "True for data, false for a value in a graph.")
      .def_prop_ro(
          "T", [](const Tensor& x) { return transpose(x); }, "The tensor with its axes reversed.")
      .def(
          "astype", [](const Tensor& x, Argument<DType> dtype) { return astype(x, dtype); },
          "dtype"_a, "The tensor converted to `dtype`.");
  bind_operators(type);
  bind_conversions(type);
}

}  // namespace pullback::python
