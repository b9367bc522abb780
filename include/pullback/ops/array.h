#pragma once

#include <cstdint>
#include <optional>

#include "pullback/tensor.h"

// More ways to make and rearrange arrays, under NumPy's names.
namespace pullback {

/// `value` with the shape and dtype of `x`.
Tensor full_like(const Tensor& x, const Operand& value);
/// `count` evenly spaced numbers from `start` to `stop`, along a new first axis.
Tensor linspace(const Operand& start, const Operand& stop, const Operand& count,
                bool endpoint = true, DType dtype = DType::kFloat32);

enum class Indexing : std::uint8_t {
  kCartesian,  ///< The first vector runs along the columns, and the second along the rows.
  kMatrix,     ///< Vector `i` runs along axis `i`.
};

/// Views that repeat each vector over the grid that all of them span.
Tensors meshgrid(const Tensors& vectors, Indexing indexing = Indexing::kCartesian);

/// The bytes of `x` read as `dtype`. A narrower type adds a last axis, and a wider one uses it up.
Tensor bitcast(const Tensor& x, DType dtype);
/// A copy of `x` in column-major order.
Tensor asfortranarray(const Tensor& x);

/// `x` moved `shift` places along `axis`. What leaves one end comes in at the other.
Tensor roll(const Tensor& x, const Operand& shift, std::int64_t axis);
/// Each slice along `axis` repeated: all by one count, or each by its own.
Tensor repeat(const Tensor& x, const Ints& counts, std::int64_t axis);
/// A view that is turned `turns` quarter turns, from axis `from` toward axis `to`.
Tensor rot90(const Tensor& x, std::int64_t turns = 1, std::int64_t from = 0, std::int64_t to = 1);
/// Each slice along `axis` less the one before it.
Tensor diff(const Tensor& x, std::int64_t axis = -1);

/// Views of the slices along `axis`, whose length must be known.
Tensors unstack(const Tensor& x, std::int64_t axis = 0);
/// Views of `count` pieces along `axis`. If they cannot be equal, the first are one longer.
Tensors array_split(const Tensor& x, std::int64_t count, std::int64_t axis = 0);
/// The arrays side by side: joined along their second axis, or their only one.
Tensor hstack(const Tensors& parts);
/// The arrays joined along their first axis, with vectors as rows.
Tensor vstack(const Tensors& parts);

/// For each axis, the indices of the elements that are not zero.
Tensors nonzero(const Tensor& x);
/// The slices of `x` where `mask` holds. It spans axes from `axis` on, which become one.
Tensor compress(const Tensor& mask, const Tensor& x, std::int64_t axis = 0);
/// A last axis of `length` that is true before each of `lengths`; by default the largest of them.
Tensor sequence_mask(const Tensor& lengths, const std::optional<Operand>& length = {});

}  // namespace pullback
