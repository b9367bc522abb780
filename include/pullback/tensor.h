#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "pullback/dtype.h"

namespace pullback {

namespace detail {
struct Access;
struct TensorState;
}  // namespace detail

/// The length of each axis.
using Shape = std::vector<std::int64_t>;

/// The length of an axis that is not known until the graph runs.
inline constexpr std::int64_t kUnknown = -1;

/// What a `Tensor` is.
enum class Kind : std::uint8_t {
  kArray,  ///< An n-dimensional array.
  kList,   ///< A list of arrays. Its dtype and shape describe the elements.
  kNone,   ///< Nothing: an empty optional, or the result of `no_op`.
};

/// Either data or a value in a graph. An op computes at once when all of its operands hold data,
/// and otherwise adds a node to their graph. Copying a `Tensor` copies the handle, not the data.
class Tensor {
 public:
  /// An undefined tensor, which stands for an operand that is left out.
  Tensor() = default;

  /// Copies `count` elements, given in row-major order.
  static Tensor from_data(const void* data, std::size_t count, DType dtype, const Shape& shape);

  /// Copies `values`, given in row-major order.
  template <class T>
  static Tensor from(const std::vector<T>& values, const Shape& shape) {
    if constexpr (std::is_same_v<T, std::string>) {
      return from_strings(values, shape);
    } else if constexpr (std::is_same_v<T, bool>) {
      const std::vector<std::uint8_t> bytes(values.begin(), values.end());
      return from_data(bytes.data(), bytes.size(), DType::kBool, shape);
    } else {
      return from_data(values.data(), values.size(), dtype_of<T>(), shape);
    }
  }

  /// Copies `values` into a vector.
  template <class T>
  static Tensor from(const std::vector<T>& values) {
    return from(values, {static_cast<std::int64_t>(values.size())});
  }

  /// Views memory that `owner` keeps alive. Strides count elements; none means row-major.
  static Tensor view(void* data, DType dtype, const Shape& shape, const Shape& strides = {},
                     std::shared_ptr<const void> owner = {});

  /// The same, for memory that must not be written.
  static Tensor view(const void* data, DType dtype, const Shape& shape, const Shape& strides = {},
                     std::shared_ptr<const void> owner = {});

  /// A list of arrays that hold data, all of type `dtype`.
  static Tensor list(const std::vector<Tensor>& elements, DType dtype);

  /// An empty optional.
  static Tensor none();

  /// False for a default-constructed tensor, on which nothing else may be called.
  [[nodiscard]] bool defined() const { return state_ != nullptr; }

  /// True for data, false for a value in a graph.
  [[nodiscard]] bool has_data() const;

  /// Whether this is an array, a list or nothing.
  [[nodiscard]] Kind kind() const;

  /// The type of the elements.
  [[nodiscard]] DType dtype() const;

  /// Whether the number of axes is known. If not, `rank`, `shape` and `dim` throw.
  [[nodiscard]] bool has_rank() const;

  /// The number of axes.
  [[nodiscard]] std::int64_t rank() const;

  /// The length of each axis, or `kUnknown`.
  [[nodiscard]] Shape shape() const;

  /// The length of one axis, or `kUnknown`. A negative axis counts from the end.
  [[nodiscard]] std::int64_t dim(std::int64_t axis) const;

  /// The number of elements, or `kUnknown`.
  [[nodiscard]] std::int64_t size() const;

  /// The value's name in its graph; empty if it has none.
  [[nodiscard]] std::string name() const;

  /// The address of the first element of a numeric array.
  [[nodiscard]] const void* data() const;

  /// How many elements apart the neighbours along each axis lie.
  [[nodiscard]] Shape strides() const;

  /// The elements in row-major order, converted to `T`.
  template <class T>
  [[nodiscard]] std::vector<T> to_vector() const {
    if constexpr (std::is_same_v<T, std::string>) {
      return to_strings();
    } else if constexpr (std::is_same_v<T, bool>) {
      std::vector<std::uint8_t> bytes(element_count());
      copy_to(bytes.data(), bytes.size(), DType::kBool);
      return {bytes.begin(), bytes.end()};
    } else {
      std::vector<T> values(element_count());
      copy_to(values.data(), values.size(), dtype_of<T>());
      return values;
    }
  }

  /// The only element, converted to `T`.
  template <class T>
  [[nodiscard]] T item() const {
    T value{};
    copy_to(&value, 1, dtype_of<T>());
    return value;
  }

  /// The elements of a list that holds data. One that was never written is `none()`.
  [[nodiscard]] std::vector<Tensor> elements() const;

 private:
  friend struct detail::Access;

  static Tensor from_strings(const std::vector<std::string>& values, const Shape& shape);
  [[nodiscard]] std::vector<std::string> to_strings() const;
  [[nodiscard]] std::size_t element_count() const;
  void copy_to(void* out, std::size_t count, DType dtype) const;

  std::shared_ptr<const detail::TensorState> state_;
};

using Tensors = std::vector<Tensor>;

/// A tensor, or a number that adopts the dtype of the tensors beside it.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}

  template <class T>
  requires std::is_arithmetic_v<T> Operand(T number)
      : number_(widened(number)), natural_(natural<T>()) {}

 private:
  friend struct detail::Access;

  /// A double alone would not hold every 64-bit integer.
  using Number = std::variant<double, std::int64_t, std::uint64_t>;

  template <class T>
  static constexpr Number widened(T number) {
    using Integer = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
    return static_cast<std::conditional_t<std::is_integral_v<T>, Integer, double>>(number);
  }

  template <class T>
  static constexpr DType natural() {
    if (std::is_same_v<T, bool>) return DType::kBool;
    return std::is_integral_v<T> ? DType::kInt64 : DType::kFloat32;
  }

  Tensor tensor_;
  Number number_;
  DType natural_ = DType::kFloat32;
};

/// A shape, axes or bounds: numbers, or an integer tensor that may be computed by the graph.
class Ints {
 public:
  Ints(Tensor tensor) : tensor_(std::move(tensor)) {}
  Ints(const std::vector<std::int64_t>& values) : tensor_(Tensor::from(values)) {}
  Ints(std::initializer_list<std::int64_t> values) : Ints(std::vector<std::int64_t>(values)) {}

  template <class T>
  requires std::is_integral_v<T> Ints(T value)
      : Ints(std::vector<std::int64_t>{static_cast<std::int64_t>(value)}) {}

  /// The numbers as an int64 vector.
  [[nodiscard]] Tensor tensor() const;

 private:
  Tensor tensor_;
};

}  // namespace pullback
