#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "pullback/tensor.h"

// Products, diagonals and triangles. A matrix lies in the last two axes, and any others are a
// batch. A diagonal's `offset` is positive above the main one.
namespace pullback {

/// A sum of products in Einstein's notation, such as "bij,bjk->bik", with NumPy's rules for "..."
/// and for a missing "->". Operands are multiplied from left to right.
Tensor einsum(std::string_view equation, const Tensors& operands);
/// The sum of products over pairs of axes. The other axes of `a` come before those of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, const Shape& a_axes, const Shape& b_axes);
/// The sum of products over the last axis of `a` and the last but one, or the only one, of `b`.
Tensor dot(const Tensor& a, const Tensor& b);
/// Each element of `a` times each element of `b`, as a matrix.
Tensor outer(const Tensor& a, const Tensor& b);
/// The cross product of vectors of length 3 along the last axis.
Tensor cross(const Tensor& a, const Tensor& b);

/// Ones on one diagonal. There are as many columns as rows by default.
Tensor eye(const Operand& rows, const std::optional<Operand>& columns = {},
           const Operand& offset = 0, DType dtype = DType::kFloat32);
/// Ones on and below one diagonal.
Tensor tri(const Operand& rows, const std::optional<Operand>& columns = {},
           const Operand& offset = 0, DType dtype = DType::kFloat32);
/// `x` with zeros above one diagonal.
Tensor tril(const Tensor& x, const Operand& offset = 0);
/// `x` with zeros below one diagonal.
Tensor triu(const Tensor& x, const Operand& offset = 0);
/// `x` with zeros but for so many diagonals below and above the main one. A negative count keeps
/// all.
Tensor band_part(const Tensor& x, const Operand& below, const Operand& above);

/// One diagonal of each matrix.
Tensor diagonal(const Tensor& x, const Operand& offset = 0);
/// `x` with one diagonal of each matrix replaced.
Tensor set_diagonal(const Tensor& x, const Operand& values, const Operand& offset = 0);
/// For each vector along the last axis, the square matrix that has it as a diagonal.
Tensor diagonal_matrix(const Tensor& x, const Operand& offset = 0);
/// `diagonal_matrix` of a vector, or `diagonal` of a matrix.
Tensor diag(const Tensor& x, const Operand& offset = 0);
/// The sum of one diagonal of each matrix.
Tensor trace(const Tensor& x, const Operand& offset = 0);

}  // namespace pullback
