#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "pullback/tensor.h"

// Reductions keep their operand's dtype, and with `keepdims` leave reduced axes at length 1.
namespace pullback {

/// The axes to reduce: all of them by default, and none for an empty list.
class Axes {
 public:
  Axes() = default;
  Axes(std::initializer_list<std::int64_t> axes) : axes_(Ints(axes)) {}

  template <class T>
  requires std::is_constructible_v<Ints, T> Axes(T axes) : axes_(Ints(std::move(axes))) {}

 private:
  friend struct detail::Access;

  std::optional<Ints> axes_;
};

/// The sum.
Tensor sum(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The product.
Tensor prod(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The largest element; of none, the dtype's lowest value. Ties share the gradient.
Tensor max(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The smallest element; of none, the dtype's highest value. Ties share the gradient.
Tensor min(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The mean. That of integers is rounded toward zero.
Tensor mean(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The mean squared distance from the mean.
Tensor var(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// log(sum(exp(x))), without overflow.
Tensor logsumexp(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// Whether every element is true or nonzero.
Tensor all(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// Whether some element is true or nonzero.
Tensor any(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The sum over the axes along which `shape` broadcasts to the shape of `x`.
Tensor sum_to_shape(const Tensor& x, const Ints& shape);

/// The int64 index of the first largest element along `axis`. NaN counts as largest.
Tensor argmax(const Tensor& x, std::int64_t axis, bool keepdims = false);
/// The int64 index of the first smallest element along `axis`. NaN counts as smallest.
Tensor argmin(const Tensor& x, std::int64_t axis, bool keepdims = false);

struct CumulativeOptions {
  /// Leave each element out of its own result.
  bool exclusive = false;
  /// Start from the end of the axis.
  bool reverse = false;
};

/// The running sum along `axis`.
Tensor cumsum(const Tensor& x, std::int64_t axis, const CumulativeOptions& options = {});
/// The running product along `axis`.
Tensor cumprod(const Tensor& x, std::int64_t axis, const CumulativeOptions& options = {});

/// The int64 indices that sort `x` along `axis`. Equal elements keep their order; NaN is largest.
Tensor argsort(const Tensor& x, std::int64_t axis = -1, bool descending = false);
/// `x` sorted along `axis`.
Tensor sort(const Tensor& x, std::int64_t axis = -1, bool descending = false);

}  // namespace pullback
