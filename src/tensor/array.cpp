#include "tensor/array.h"

#include <cstring>

#include "tensor/budget.h"
#include "tensor/convert.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

namespace pullback {
namespace {

size_t checked_bytes(DType dtype, const Dims& shape) {
  for (const int64_t length : shape) {
    if (length < 0) fail("the shape {} has a negative length", list_text(shape));
  }
  return static_cast<size_t>(product(shape)) * item_size(dtype);
}

void point_to(const Array& array, std::vector<std::string> text) {
  auto kept = std::make_shared<const std::vector<std::string>>(std::move(text));
  for (size_t i = 0; i < kept->size(); ++i) array.as<StringRef>()[i] = &(*kept)[i];
  array.buffer->keep = std::move(kept);
}

}  // namespace

Array Array::empty(DType dtype, const Dims& shape, Allocator& allocator) {
  BufferRef buffer = allocator.allocate(checked_bytes(dtype, shape));
  return {dtype, shape, row_major_strides(shape), buffer->data, std::move(buffer)};
}

Array Array::empty(DType dtype, const Dims& shape, const Dims& strides, Allocator& allocator) {
  BufferRef buffer = allocator.allocate(checked_bytes(dtype, shape));
  return {dtype, shape, strides, buffer->data, std::move(buffer)};
}

Array Array::zeros(DType dtype, const Dims& shape, Allocator& allocator) {
  Array array = empty(dtype, shape, allocator);
  fill_zeros(array);
  return array;
}

Array Array::from(const void* data, DType dtype, const Dims& shape) {
  Array array = empty(dtype, shape);
  if (array.size() != 0) std::memcpy(array.data, data, array.byte_size());
  return array;
}

Array Array::from_ints(const Dims& values) {
  return from(values.data(), DType::kInt64, {static_cast<int64_t>(values.size())});
}

Array Array::from_strings(std::vector<std::string> values, const Dims& shape) {
  if (product(shape) != static_cast<int64_t>(values.size())) {
    fail("{} strings do not fill the shape {}", values.size(), to_string(shape));
  }
  Array array = empty(DType::kString, shape);
  point_to(array, std::move(values));
  return array;
}

Array Array::scalar(double value, DType dtype) {
  Array array = zeros(dtype, {});
  if (dtype != DType::kString || value != 0) convert(&value, DType::kFloat64, array.data, dtype, 1);
  return array;
}

Array Array::borrow(const void* data, DType dtype, const Dims& shape,
                    std::shared_ptr<const void> owner) {
  checked_bytes(dtype, shape);
  return {dtype, shape, row_major_strides(shape), static_cast<std::byte*>(const_cast<void*>(data)),
          BufferRef::borrow(std::move(owner), false)};
}

bool Array::contiguous() const {
  int64_t expected = 1;
  for (size_t i = rank(); i-- > 0;) {
    if (shape[i] != 1 && strides[i] != expected) return size() == 0;
    expected *= shape[i];
  }
  return true;
}

bool Array::dense() const {
  return contiguous() ||
         same_layout(shape, strides, strides_in_order(shape, memory_order(shape, strides)));
}

bool Array::aligned() const {
  return (reinterpret_cast<std::uintptr_t>(data) & (item_size(dtype) - 1)) == 0;
}

std::span<std::byte> Array::extent() const {
  if (size() == 0) return {data, data};
  const auto width = static_cast<int64_t>(item_size(dtype));
  std::byte* begin = data;
  std::byte* end = data + width;
  for (size_t i = 0; i < rank(); ++i)
    (strides[i] < 0 ? begin : end) += (shape[i] - 1) * strides[i] * width;
  return {begin, end};
}

Array Array::view(Dims new_shape, Dims new_strides, int64_t offset) const {
  if (new_shape.contains(0)) offset = 0;
  return {dtype, std::move(new_shape), std::move(new_strides),
          data + offset * static_cast<int64_t>(item_size(dtype)), buffer};
}

Array Array::transposed(const Dims& axes) const {
  Array result = *this;
  for (size_t i = 0; i < rank(); ++i) {
    result.shape[i] = shape[axes[i]];
    result.strides[i] = strides[axes[i]];
  }
  return result;
}

Array Array::narrowed(size_t axis, int64_t start, int64_t length) const {
  Dims narrow = shape;
  narrow[axis] = length;
  return view(std::move(narrow), strides, start * strides[axis]);
}

Array Array::at(size_t axis, int64_t index) const {
  Array result = narrowed(axis, index, 1);
  result.shape.erase(axis);
  result.strides.erase(axis);
  return result;
}

Array Array::broadcast(const Dims& target) const {
  return view(target, broadcast_strides(shape, strides, target));
}

Array Array::reshaped(const Dims& target, Allocator& allocator) const {
  if (product(target) != size()) {
    fail("cannot reshape {} to {}", describe(*this), list_text(target));
  }
  if (contiguous()) return view(target, row_major_strides(target));
  if (auto in_place = reshape_strides(shape, strides, target)) return view(target, *in_place);
  return clone(*this, {}, allocator).reshaped(target);
}

Dims Array::to_ints() const {
  Dims values(static_cast<size_t>(size()), 0);
  if (contiguous() && aligned() && device() == nullptr) {
    convert(data, dtype, values.data(), DType::kInt64, size());
    return values;
  }
  return clone(*this).to_ints();
}

std::vector<std::string> Array::to_strings() const {
  if (dtype != DType::kString) fail("expected strings, but got {}", describe(*this));
  const Array pointers = empty(dtype, shape);
  copy(*this, pointers);
  // Many elements may point to one long text.
  size_t bytes = 0;
  for (int64_t i = 0; i < size(); ++i) {
    bytes += sizeof(std::string) + text_of(pointers.as<StringRef>()[i]).size();
  }
  MemoryBudget::require_room(bytes);
  std::vector<std::string> values;
  values.reserve(static_cast<size_t>(size()));
  for (int64_t i = 0; i < size(); ++i) values.emplace_back(text_of(pointers.as<StringRef>()[i]));
  return values;
}

double Array::item() const {
  if (size() != 1) fail("expected one element, but got {}", describe(*this));
  if (!aligned() || device() != nullptr) return clone(*this).item();
  double value = 0;
  convert(data, dtype, &value, DType::kFloat64, 1);
  return value;
}

std::string describe(const Array& array) {
  return std::string(short_name(array.dtype)) + to_string(array.shape);
}

void fill_zeros(const Array& array) {
  if (array.device() != nullptr) return copy(Array::zeros(array.dtype, {}), array);
  std::memset(array.data, 0, array.byte_size());
}

Array clone(const Array& source, std::optional<DType> dtype, Allocator& allocator) {
  Array result = Array::empty(dtype.value_or(source.dtype), source.shape, allocator);
  copy(source, result);
  if (result.dtype == DType::kString) own_strings(result);
  return result;
}

Array contiguous(const Array& source, Allocator& allocator) {
  const bool fits =
      source.contiguous() && source.aligned() && source.device() == allocator.device();
  return fits ? source : clone(source, {}, allocator);
}

void own_strings(const Array& array) {
  const Array flat = array.view({array.size()}, {1});
  point_to(flat, flat.to_strings());
}

}  // namespace pullback
