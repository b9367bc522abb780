#pragma once

#include <cstdint>
#include <optional>

#include "pullback/tensor.h"

// Selecting, counting and grouping. Indices and counts are int64, and NaN is the largest number.
namespace pullback {

struct TopK {
  Tensor values;
  Tensor indices;
};

/// The `k` largest or smallest elements along `axis`, best first. Of equals the first comes first.
TopK top_k(const Tensor& x, const Operand& k, std::int64_t axis = -1, bool largest = true);

struct Unique {
  Tensor values;
  Tensor first;    ///< Where each value first occurs.
  Tensor inverse;  ///< For each element or slice, which value it is.
  Tensor counts;
};

/// The distinct elements of `x`, or its distinct slices along `axis`: in ascending order, or else
/// in the order in which they first occur. All NaNs are one value.
Unique unique(const Tensor& x, std::optional<std::int64_t> axis = {}, bool sorted = true);

/// Whether each element of `x` is among those of `candidates`.
Tensor isin(const Tensor& x, const Tensor& candidates);

/// Where each of `values` would go in the last axis of `sorted`: before its equals, or with `right`
/// after them. Unless `sorted` is a vector, the two share their other axes.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right = false);

/// How often each number from 0 up occurs in `x`, or the sum of its `weights`.
Tensor bincount(const Tensor& x, const Tensor& weights = {}, const Operand& minlength = 0);

/// The permutation that undoes `order`, in its dtype.
Tensor invert_permutation(const Tensor& order);

/// For each id below `count`, the slices of `x` that have it. `ids` has the leading axes of `x`.
Tensors dynamic_partition(const Tensor& x, const Tensor& ids, std::int64_t count);

/// The slices of each of `values`, placed at its `indices`. The last wins, and a gap is zero.
Tensor dynamic_stitch(const Tensors& indices, const Tensors& values);

// A segment op joins the slices of `x` that have the same id. `ids` has the leading axes of `x`,
// need not be sorted, and leaves a slice out with a negative id. There are `count` segments, by
// default one more than the largest id. An empty one holds what reducing no elements gives.

/// The sum of each segment.
Tensor segment_sum(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count = {});
/// The product of each segment.
Tensor segment_prod(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count = {});
/// The least of each segment.
Tensor segment_min(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count = {});
/// The greatest of each segment.
Tensor segment_max(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count = {});
/// The mean of each segment; 0 for an empty one.
Tensor segment_mean(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count = {});
/// The sum of each segment over the square root of its size; 0 for an empty one.
Tensor segment_sqrt_n(const Tensor& x, const Tensor& ids, const std::optional<Operand>& count = {});

}  // namespace pullback
