#pragma once

#include <cstdint>
#include <optional>

#include "pullback/ops/reduce.h"
#include "pullback/tensor.h"

// Statistics and distances. Those that need fractions take integers as float32, as `divide` does.
namespace pullback {

/// The sum of squared distances from the mean, over the number of elements less `ddof`.
Tensor var(const Tensor& x, const Axes& axes, bool keepdims, double ddof);
/// The square root of `var`. It is `std` in Python. Where all are equal the gradient is zero.
Tensor stddev(const Tensor& x, const Axes& axes = {}, bool keepdims = false, double ddof = 0);
/// The mean by `weights`, which broadcast to `x`.
Tensor average(const Tensor& x, const Tensor& weights, const Axes& axes = {},
               bool keepdims = false);
/// The largest element less the smallest.
Tensor ptp(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The int64 number of elements that are not zero.
Tensor count_nonzero(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// -sum(p log p), in nats. A probability of zero adds nothing.
Tensor entropy(const Tensor& p, const Axes& axes = {}, bool keepdims = false);

/// The value below which the share `q` of the elements lies, interpolated between its neighbours.
/// The axes of `q` come first in the result. A NaN among the elements gives NaN.
Tensor quantile(const Tensor& x, const Operand& q, std::optional<std::int64_t> axis = {});
/// `quantile` for `q` from 0 to 100.
Tensor percentile(const Tensor& x, const Operand& q, std::optional<std::int64_t> axis = {});
/// The quantile at one half.
Tensor median(const Tensor& x, std::optional<std::int64_t> axis = {});

/// The covariances of the variables that are the rows of `x`.
Tensor cov(const Tensor& x, double ddof = 1);
/// Their correlations.
Tensor corrcoef(const Tensor& x);

struct Histogram {
  Tensor counts;
  Tensor edges;
};

/// The elements counted in `bins` of one width, which span them by default. The last bin includes
/// its upper edge, and elements outside the bins are left out.
Histogram histogram(const Tensor& x, const Operand& bins = 10,
                    const std::optional<Operand>& low = {},
                    const std::optional<Operand>& high = {});

/// How often, or with what sum of `weights`, each label (a row) met each prediction (a column).
Tensor confusion_matrix(const Tensor& labels, const Tensor& predictions,
                        const std::optional<Operand>& classes = {}, const Tensor& weights = {});

/// The index of the first true element along `axis`, or -1.
Tensor first_index(const Tensor& mask, std::int64_t axis = -1);
/// The index of the last true element along `axis`, or -1.
Tensor last_index(const Tensor& mask, std::int64_t axis = -1);

/// The cosine of the angle between `a` and `b`; 0 if either is zero.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, const Axes& axes = {},
                         bool keepdims = false);
/// 1 - sum(min(a, b)) / sum(max(a, b)).
Tensor jaccard_distance(const Tensor& a, const Tensor& b, const Axes& axes = {},
                        bool keepdims = false);
/// `x` scaled down, where need be, to a Euclidean norm of `limit`.
Tensor clip_by_norm(const Tensor& x, const Operand& limit, const Axes& axes = {});

}  // namespace pullback
