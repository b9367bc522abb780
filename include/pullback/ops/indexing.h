#pragma once

#include <cstdint>

#include "pullback/tensor.h"

// Reading and writing by index. A negative index counts from the end; one that is out of range is
// an error.
namespace pullback {

/// How a scatter joins an update with what is there. With `kReplace`, the last update wins.
enum class Combine : std::uint8_t { kReplace, kAdd, kMultiply, kMin, kMax };

/// The slices of `x` at `indices` along `axis`, which the axes of `indices` replace.
Tensor take(const Tensor& x, const Tensor& indices, std::int64_t axis = 0);
/// The slice at one index, without `axis`.
Tensor take(const Tensor& x, std::int64_t index, std::int64_t axis = 0);
/// `x` with `updates` written to the places that `take(x, indices, axis)` reads.
Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, std::int64_t axis = 0,
               Combine combine = Combine::kReplace);

/// For each element of `indices`, the element of `x` at the same place but for `axis`, where it is
/// at that index. The result has the shape of `indices`.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis);
/// `x` with `updates` written to the places that `take_along_axis` reads.
Tensor scatter_along_axis(const Tensor& x, const Tensor& indices, const Tensor& updates,
                          std::int64_t axis, Combine combine = Combine::kReplace);

/// The slices of `x` whose leading coordinates lie along the last axis of `indices`. The first
/// `batch_dims` axes are shared by `x` and `indices`.
Tensor gather_nd(const Tensor& x, const Tensor& indices, std::int64_t batch_dims = 0);
/// `x` with `updates` written to the places that `gather_nd` reads.
Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Tensor& updates,
                  Combine combine = Combine::kReplace);

/// The coordinates of the elements that are not zero, one row for each.
Tensor argwhere(const Tensor& x);
/// A new last axis of length `depth` that is 1 at each index. An index outside it gives zeros.
Tensor one_hot(const Tensor& indices, const Operand& depth, DType dtype = DType::kFloat32);

}  // namespace pullback
