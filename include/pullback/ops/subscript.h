#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "pullback/tensor.h"

// NumPy's subscripts and in-place arithmetic.
namespace pullback {

/// `start:stop:step`. A bound that is left out is the end of the axis.
struct Slice {
  std::optional<Operand> start = {};
  std::optional<Operand> stop = {};
  std::int64_t step = 1;
};

/// A new axis of length 1.
struct NewAxis {};

/// All of as many axes as the other entries leave.
struct Ellipsis {};

/// One entry of a subscript. A tensor holds indices, or is a bool mask.
using Index = std::variant<std::int64_t, Slice, NewAxis, Ellipsis, Tensor>;

/// `x[indices]` by NumPy's rules: a view, unless there is a mask or an array of indices.
Tensor at(const Tensor& x, const std::vector<Index>& indices);

/// A copy of `x` with `values`, broadcast and converted, where `at(x, indices)` reads.
Tensor replace_at(const Tensor& x, const std::vector<Index>& indices, const Operand& values);

/// `x[indices] = values` for data, which every view of it sees.
void assign_at(const Tensor& x, const std::vector<Index>& indices, const Operand& values);

// These write into data, through its view. If either side is a value of a graph, `x` is made to
// stand for the result instead. The result must have the shape and dtype of `x`.

/// x = x + y.
Tensor& operator+=(Tensor& x, const Operand& y);
/// x = x - y.
Tensor& operator-=(Tensor& x, const Operand& y);
/// x = x * y.
Tensor& operator*=(Tensor& x, const Operand& y);
/// x = x / y.
Tensor& operator/=(Tensor& x, const Operand& y);

}  // namespace pullback
