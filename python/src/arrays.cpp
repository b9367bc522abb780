#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

#include "bindings.h"
#include "data/text.h"
#include "gil.h"
#include "graph/access.h"
#include "graph/module.h"
#include "tensor/cache_heap.h"
#include "tensor/fail.h"

namespace pullback::python {
namespace {

// In the order of `DType`. The types that it lacks a number for come from `ml_dtypes`.
constexpr std::array kTypeNumbers = {NPY_BOOL,   NPY_INT8,    NPY_INT16,   NPY_INT32,  NPY_INT64,
                                     NPY_UINT8,  NPY_UINT16,  NPY_UINT32,  NPY_UINT64, NPY_FLOAT16,
                                     NPY_NOTYPE, NPY_FLOAT32, NPY_FLOAT64, NPY_OBJECT};

bool is_from_ml_dtypes(DType dtype) { return dtype == DType::kBFloat16 || dtype > DType::kString; }

void import_numpy() {
  if (PyArray_API == nullptr && _import_array() < 0) throw nb::python_error();
}

template <class T>
nb::object checked(T* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(reinterpret_cast<PyObject*>(result));
}

PyArrayObject* raw(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

/// A new reference, for the NumPy functions that steal one.
PyArray_Descr* new_descriptor(DType dtype) {
  import_numpy();
  if (!is_from_ml_dtypes(dtype)) {
    return PyArray_DescrFromType(kTypeNumbers[static_cast<size_t>(dtype)]);
  }
  const nb::object type =
      nb::module_::import_("ml_dtypes").attr(std::string(dtype_name(dtype)).c_str());
  PyArray_Descr* descriptor = nullptr;
  if (PyArray_DescrConverter(type.ptr(), &descriptor) == 0) throw nb::python_error();
  return descriptor;
}

DType dtype_of(PyArray_Descr* descriptor) {
  const int number = descriptor->type_num;
  const auto* found = std::ranges::find(kTypeNumbers, number);
  if (found != kTypeNumbers.end()) return static_cast<DType>(found - kTypeNumbers.begin());
  if (number == NPY_LONGLONG) return DType::kInt64;
  if (number == NPY_ULONGLONG) return DType::kUInt64;
  if (descriptor->kind == 'S' || descriptor->kind == 'U' || descriptor->kind == 'T') {
    return DType::kString;
  }
  const nb::str name(nb::handle(reinterpret_cast<PyObject*>(descriptor)));
  for (auto i = static_cast<int>(DType::kBFloat16); i <= static_cast<int>(DType::kFloat6E3M2);
       ++i) {
    if (dtype_name(static_cast<DType>(i)) == name.c_str()) return static_cast<DType>(i);
  }
  fail("arrays of {} are not supported", name.c_str());
}

std::string text_from(nb::handle element) {
  if (PyBytes_Check(element.ptr())) {
    const auto bytes = nb::borrow<nb::bytes>(element);
    return {bytes.c_str(), bytes.size()};
  }
  if (!PyUnicode_Check(element.ptr())) {
    fail("expected an array of numbers or strings, but it holds a {}",
         nb::inst_name(element).c_str());
  }
  return Convert<std::string>::from(element);
}

Array copy_strings(nb::handle array, const Dims& shape) {
  std::vector<std::string> texts;
  const nb::object elements = array.attr("ravel")().attr("tolist")();
  for (const nb::handle element : elements) texts.push_back(text_from(element));
  return Array::from_strings(std::move(texts), shape);
}

nb::object strings_to_numpy(const Array& array) {
  import_numpy();
  const std::vector<std::string> texts = array.to_strings();
  nb::object result = checked(PyArray_Empty(static_cast<int>(array.rank()), array.shape.data(),
                                            new_descriptor(DType::kString), 0));
  auto** elements = static_cast<PyObject**>(PyArray_DATA(raw(result)));
  const auto fill = [&](PyObject* (*make)(const char*, Py_ssize_t)) {
    for (size_t i = 0; i < texts.size(); ++i) {
      PyObject* element = make(texts[i].data(), static_cast<Py_ssize_t>(texts[i].size()));
      if (element == nullptr) return false;
      Py_XDECREF(std::exchange(elements[i], element));
    }
    return true;
  };
  if (!fill(PyUnicode_FromStringAndSize)) {
    PyErr_Clear();
    if (!fill(PyBytes_FromStringAndSize)) throw nb::python_error();
  }
  return result;
}

constexpr const char* kBufferCapsule = "pullback.buffer";

/// A Python object that holds one reference to the buffer.
nb::object owner_of(const BufferRef& buffer) {
  nb::object owner = checked(PyCapsule_New(buffer.get(), kBufferCapsule, [](PyObject* capsule) {
    const BufferRef released(static_cast<Buffer*>(PyCapsule_GetPointer(capsule, kBufferCapsule)));
  }));
  buffer->references.fetch_add(1, std::memory_order_relaxed);
  return owner;
}

/// The buffer of a cache that a run returned, of which `array` is a view; or null.
Buffer* cache_behind(PyArrayObject* array) {
  PyObject* base = PyArray_BASE(array);
  while (base != nullptr && PyArray_Check(base)) base = PyArray_BASE(raw(base));
  if (base == nullptr || PyCapsule_IsValid(base, kBufferCapsule) == 0) return nullptr;
  auto* buffer = static_cast<Buffer*>(PyCapsule_GetPointer(base, kBufferCapsule));
  return buffer->allocator == &cache_heap() ? buffer : nullptr;
}

/// A dict, or if the elements are columns, a list with a dict for each row.
nb::object map_to_python(const ListData& map) {
  const nb::object zip = nb::module_::import_("builtins").attr("zip");
  const nb::object dict = nb::module_::import_("builtins").attr("dict");
  const nb::object keys = to_numpy(map.keys).attr("tolist")();
  nb::list values;
  for (const Array& element : map.elements) values.append(to_numpy(element).attr("tolist")());
  if (map.elements.empty() || map.elements[0].rank() == 0) return dict(zip(keys, values));
  nb::list rows;
  for (const nb::handle row : zip(*values)) rows.append(dict(zip(keys, row)));
  return rows;
}

bool usable_in_place(PyArrayObject* array) {
  return PyArray_ISALIGNED(array) && PyArray_ISNOTSWAPPED(array);
}

/// Whether `object` is an integer of Python's, or holds only those in nested lists and tuples.
bool holds_only_integers(nb::handle object) {
  if (!is_sequence(object)) return PyLong_Check(object.ptr());
  for (const nb::handle element : object) {
    if (!holds_only_integers(element)) return false;
  }
  return true;
}

}  // namespace

bool is_array(nb::handle object) {
  import_numpy();
  return PyArray_Check(object.ptr());
}

bool is_numpy_number(nb::handle object) {
  import_numpy();
  return PyArray_IsScalar(object.ptr(), Generic) && !PyArray_IsScalar(object.ptr(), Flexible) &&
         !PyArray_IsScalar(object.ptr(), ComplexFloating);
}

nb::object as_array(nb::handle object) {
  if (is_array(object) && usable_in_place(raw(object))) return nb::borrow(object);
  const auto convert = [&](PyArray_Descr* dtype) {
    return checked(PyArray_CheckFromAny(object.ptr(), dtype, 0, 0,
                                        NPY_ARRAY_ALIGNED | NPY_ARRAY_NOTSWAPPED, nullptr));
  };
  nb::object array = convert(nullptr);
  // NumPy makes floats of integers if only some are beyond int64.
  const bool rounded = PyArray_TYPE(raw(array)) == NPY_FLOAT64 && PyArray_SIZE(raw(array)) > 0 &&
                       holds_only_integers(object);
  if (!rounded) return array;
  const bool is_signed = nb::float_(array.attr("min")()) < nb::float_(0.0);
  if (is_signed) fail("no integer type holds both negative numbers and those from 2^63 up");
  return convert(new_descriptor(DType::kUInt64));
}

Array borrow_array(nb::handle array) {
  PyArrayObject* source = raw(array);
  const auto rank = static_cast<size_t>(PyArray_NDIM(source));
  Array view{.dtype = dtype_of(PyArray_DESCR(source)),
             .shape = std::span<const int64_t>(PyArray_DIMS(source), rank)};
  if (view.dtype == DType::kString) return copy_strings(array, view.shape);
  // NumPy leaves any stride on an axis of length 1. Row-major ones let equal feeds share a plan.
  view.strides = view.shape;
  const bool row_major = PyArray_IS_C_CONTIGUOUS(source);
  const auto width = static_cast<int64_t>(item_size(view.dtype));
  int64_t dense = 1;
  for (size_t i = rank; i-- > 0;) {
    const bool free = row_major || view.shape[i] == 1;
    view.strides[i] = free ? dense : PyArray_STRIDES(source)[i] / width;
    dense *= std::max<int64_t>(view.shape[i], 1);
  }
  view.data = static_cast<std::byte*>(PyArray_DATA(source));
  view.buffer = BufferRef::borrow({}, false);
  return view;
}

Array borrow_feed(nb::handle array) {
  Array view = borrow_array(array);
  if (Buffer* cache = cache_behind(raw(array))) {
    cache->references.fetch_add(1, std::memory_order_relaxed);
    view.buffer = BufferRef(cache);
  }
  return view;
}

Array share_array(nb::object array) {
  Array view = borrow_array(array);
  if (view.dtype == DType::kString) return view;
  view.buffer->writable = PyArray_ISWRITEABLE(raw(array));
  view.buffer->keep = std::shared_ptr<PyObject>(array.release().ptr(), [](PyObject* object) {
    if (!nb::is_alive()) return;
    const HoldGil held;
    Py_DECREF(object);
  });
  return view;
}

nb::object to_numpy(const Array& array) {
  if (array.dtype == DType::kString) return strings_to_numpy(array);
  Dims strides = array.strides;
  const auto width = static_cast<int64_t>(item_size(array.dtype));
  bool writable = array.buffer->writable;
  for (size_t i = 0; i < strides.size(); ++i) {
    if (strides[i] == 0 && array.shape[i] > 1 && array.size() > 0) writable = false;
    strides[i] *= width;
  }
  PyArray_Descr* descriptor = new_descriptor(array.dtype);
  nb::object result = checked(PyArray_NewFromDescr(
      &PyArray_Type, descriptor, static_cast<int>(array.rank()), array.shape.data(), strides.data(),
      array.data, writable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (PyArray_SetBaseObject(raw(result), owner_of(array.buffer).release().ptr()) < 0) {
    throw nb::python_error();
  }
  return result;
}

nb::object to_python(const Datum& datum) {
  if (const auto* array = std::get_if<Array>(&datum)) return to_numpy(*array);
  const auto* list = std::get_if<List>(&datum);
  if (list == nullptr) return nb::none();
  if ((*list)->keys.defined()) return map_to_python(**list);
  nb::list elements;
  for (const Array& element : (*list)->elements) {
    elements.append(element.defined() ? to_numpy(element) : nb::none());
  }
  return elements;
}

nb::object to_numpy(DType dtype) { return checked(new_descriptor(dtype)); }

void require_data(const Tensor& x) {
  if (!x.has_data() && ir::slot_of(ir::value_of(x)) != nullptr) {
    fail(
        "NumPy would take {} out of its graph, as a constant without a gradient; use Pullback's "
        "functions, or read the value with .numpy()",
        x.name().empty() ? "this weight" : '"' + data::printable(x.name()) + '"');
  }
  ir::datum_of(x);
}

DType dtype_from(nb::handle object) {
  if (nb::isinstance<nb::str>(object)) return parse_dtype(nb::borrow<nb::str>(object).c_str());
  import_numpy();
  PyArray_Descr* descriptor = nullptr;
  if (PyArray_DescrConverter(object.ptr(), &descriptor) == 0) throw nb::python_error();
  const nb::object owner = checked(descriptor);
  return dtype_of(descriptor);
}

}  // namespace pullback::python
