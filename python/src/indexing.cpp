#include "bindings.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/subscript.h"

namespace pullback::python {
namespace {

using std::int64_t;

Index entry_from(nb::handle entry) {
  if (int64_t position = 0; PyLong_CheckExact(entry.ptr()) && nb::try_cast(entry, position))
    return position;
  if (entry.is_none()) return NewAxis();
  if (entry.is(Py_Ellipsis)) return Ellipsis();
  if (!PySlice_Check(entry.ptr())) {
    const Tensor positions = Convert<Tensor>::from(entry);
    return PyList_Check(entry.ptr()) && positions.size() == 0 ? astype(positions, DType::kInt64)
                                                              : positions;
  }
  const auto* range = reinterpret_cast<PySliceObject*>(entry.ptr());
  int64_t step = 1;
  if (range->step != Py_None && !nb::try_cast(nb::handle(range->step), step))
    wrong_type("an integer step", range->step);
  return Slice{Argument<Operand>{range->start}.optional(),
               Argument<Operand>{range->stop}.optional(), step};
}

std::vector<Index> entries_from(nb::handle index) {
  std::vector<Index> entries;
  if (!PyTuple_Check(index.ptr())) {
    entries.push_back(entry_from(index));
    return entries;
  }
  entries.reserve(nb::len(index));
  for (const nb::handle entry : nb::borrow<nb::tuple>(index)) entries.push_back(entry_from(entry));
  return entries;
}

Tensor replaced(const Tensor& x, nb::handle index, Argument<Operand> values) {
  return replace_at(x, entries_from(index), operand_for(x, values.object));
}

void set_item(const Tensor& x, nb::handle index, Argument<Operand> values) {
  assign_at(x, entries_from(index), operand_for(x, values.object));
}

}  // namespace

Tensor subscript(const Tensor& x, nb::handle index) { return at(x, entries_from(index)); }

void bind_indexing(nb::module_& module) {
  nb::borrow<nb::class_<Tensor>>(nb::type<Tensor>())
      .def("__setitem__", set_item, nb::arg().none(), nb::arg());
  define(module, "replace_at", replaced,
         "A copy of `x` with `values` where `x[index]` reads. Unlike `x[index] = values`, it works "
         "in a graph.",
         "x"_a, "index"_a.none(), "values"_a);
}

}  // namespace pullback::python
