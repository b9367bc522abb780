#include "tensor/dims.h"

#include <algorithm>

#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

std::string bracketed(const Dims& values, bool marks_unknown) {
  std::string text = "[";
  for (const int64_t value : values) {
    if (text.size() > 1) text += ',';
    text += marks_unknown && value == -1 ? "?" : std::to_string(value);
  }
  return text + "]";
}

}  // namespace

Dims::Dims(size_t count, int64_t value) {
  reserve(count);
  size_ = static_cast<std::uint32_t>(count);
  std::fill(begin(), end(), value);
}

void Dims::assign(const int64_t* values, size_t count) {
  reserve(count);
  size_ = static_cast<std::uint32_t>(count);
  std::copy_n(values, count, data());
}

void Dims::reserve(size_t count) {
  if (count <= capacity_) return;
  if (count > INT32_MAX) fail("a list of {} axes or lengths is too long", count);
  const size_t capacity = std::max(count, size_t{2} * capacity_);
  // A view can stand for any number of integers.
  if (capacity > 1024) MemoryBudget::require_room(capacity * sizeof(int64_t));
  auto* grown = new int64_t[capacity];
  std::copy(begin(), end(), grown);
  delete[] spilled_;
  spilled_ = grown;
  capacity_ = static_cast<std::uint32_t>(capacity);
}

void Dims::insert(size_t position, int64_t value) {
  reserve(size_ + 1);
  std::copy_backward(begin() + position, end(), end() + 1);
  ++size_;
  (*this)[position] = value;
}

void Dims::erase(size_t position) {
  std::copy(begin() + position + 1, end(), begin() + position);
  --size_;
}

Dims Dims::sub(size_t first, size_t last) const {
  last = std::min(last, size());
  return std::span(begin() + std::min(first, last), begin() + last);
}

bool Dims::contains(int64_t value) const { return std::find(begin(), end(), value) != end(); }

Dims join(Dims first, const Dims& second) {
  for (const int64_t value : second) first.push_back(value);
  return first;
}

int64_t product(const Dims& shape) {
  // Zeros are left out of the overflow check, since strides are products of the other lengths.
  constexpr int64_t kLimit = int64_t{1} << 59;
  int64_t count = 1;
  bool empty = false;
  bool unknown = false;
  for (const int64_t length : shape) {
    empty |= length == 0;
    unknown |= length < 0;
    if (length > 0 && (__builtin_mul_overflow(count, length, &count) || count > kLimit)) {
      fail("the shape {} has too many elements", to_string(shape));
    }
  }
  if (empty) return 0;
  return unknown ? -1 : count;
}

Dims iota(size_t count) {
  Dims values(count, 0);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<int64_t>(i);
  return values;
}

std::string to_string(const Dims& shape) { return bracketed(shape, true); }

std::string list_text(const Dims& values) { return bracketed(values, false); }

size_t normalize_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

Dims normalize_axes(const Dims& axes, size_t rank) {
  Dims result;
  for (const int64_t axis : axes) {
    const auto normal = static_cast<int64_t>(normalize_axis(axis, rank));
    if (result.contains(normal)) fail("the axes {} name axis {} twice", list_text(axes), normal);
    result.push_back(normal);
  }
  return result;
}

}  // namespace pullback
