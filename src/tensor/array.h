#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pullback/dtype.h"
#include "tensor/buffer.h"
#include "tensor/dims.h"

namespace pullback {

/// An element of a string array. It points into text that the array's buffer keeps; null is "".
/// So strings move like any other 8-byte type, and `own_strings` then copies the text.
using StringRef = const std::string*;

/// A strided view of a shared buffer.
struct Array {
  DType dtype = DType::kFloat32;
  Dims shape;
  Dims strides;  ///< In elements; zero where broadcast, negative where reversed.
  std::byte* data = nullptr;
  BufferRef buffer;

  /// Uninitialised and row-major.
  static Array empty(DType dtype, const Dims& shape, Allocator& allocator = heap());
  /// Uninitialised, with `strides` that leave no gaps.
  static Array empty(DType dtype, const Dims& shape, const Dims& strides, Allocator& allocator);
  static Array zeros(DType dtype, const Dims& shape, Allocator& allocator = heap());
  /// A row-major copy of `data`, which need not be aligned.
  static Array from(const void* data, DType dtype, const Dims& shape);
  static Array from_ints(const Dims& values);
  static Array from_strings(std::vector<std::string> values, const Dims& shape);
  /// `value` as `dtype`, with rank 0.
  static Array scalar(double value, DType dtype);
  /// A row-major, read-only view of memory that `owner` keeps alive.
  static Array borrow(const void* data, DType dtype, const Dims& shape,
                      std::shared_ptr<const void> owner);

  [[nodiscard]] bool defined() const { return buffer.get() != nullptr; }
  /// Null if the host can read the elements.
  [[nodiscard]] Device* device() const { return defined() ? buffer->device : nullptr; }
  [[nodiscard]] size_t rank() const { return shape.size(); }
  [[nodiscard]] int64_t size() const {
    std::uint64_t count = 1;
    for (const int64_t length : shape) count *= static_cast<std::uint64_t>(length);
    return static_cast<int64_t>(count);
  }
  [[nodiscard]] size_t byte_size() const { return static_cast<size_t>(size()) * item_size(dtype); }

  template <class T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(data);
  }

  /// Whether the elements lie in row-major order with no gaps.
  [[nodiscard]] bool contiguous() const;
  /// Whether the elements fill their span of memory, in any order of the axes.
  [[nodiscard]] bool dense() const;
  /// Whether `data` is a multiple of the element size. Only weights mapped from a file are not.
  [[nodiscard]] bool aligned() const;

  /// The bytes from the lowest element to the end of the highest.
  [[nodiscard]] std::span<std::byte> extent() const;

  /// The same buffer seen another way, starting `offset` elements further on.
  [[nodiscard]] Array view(Dims new_shape, Dims new_strides, int64_t offset = 0) const;
  [[nodiscard]] Array transposed(const Dims& axes) const;
  /// Indices `start` to `start + length` of one axis.
  [[nodiscard]] Array narrowed(size_t axis, int64_t start, int64_t length) const;
  /// One index of one axis, without that axis.
  [[nodiscard]] Array at(size_t axis, int64_t index) const;
  [[nodiscard]] Array broadcast(const Dims& target) const;
  /// A view if the strides allow one, else a copy.
  [[nodiscard]] Array reshaped(const Dims& target, Allocator& allocator = heap()) const;

  /// The elements in row-major order.
  [[nodiscard]] Dims to_ints() const;
  [[nodiscard]] std::vector<std::string> to_strings() const;
  /// The only element.
  [[nodiscard]] double item() const;
};

inline std::string_view text_of(StringRef element) {
  return element != nullptr ? std::string_view(*element) : std::string_view();
}

/// An array's type as "f32[2,3]".
std::string describe(const Array& array);

/// Writes `source`, broadcast and converted, through the view `destination`. They must not overlap,
/// and may lie on any devices. Of strings only the pointers are copied.
void copy(const Array& source, const Array& destination);

/// Sets the elements of an array without gaps to zero.
void fill_zeros(const Array& array);

/// A new row-major array with the elements of `source`, as `dtype` if that is given.
Array clone(const Array& source, std::optional<DType> dtype = {}, Allocator& allocator = heap());

/// `source` itself if it is row-major and on the allocator's device, else its clone.
Array contiguous(const Array& source, Allocator& allocator = heap());

/// Makes a new string array keep its own copy of the text that its elements point to.
void own_strings(const Array& array);

}  // namespace pullback
