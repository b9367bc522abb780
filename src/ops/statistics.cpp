#include "pullback/ops/statistics.h"

#include "ops/rules.h"
#include "pullback/ops/array.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/search.h"
#include "pullback/ops/subscript.h"

namespace pullback {
namespace {

using namespace ops;

Tensor fractional(const Tensor& x) { return is_float(x.dtype()) ? x : astype(x, DType::kFloat32); }

/// float16 would overflow in a sum of squares.
Tensor widened(const Tensor& x) {
  return x.dtype() == DType::kFloat64 ? x : astype(x, DType::kFloat32);
}

Tensor exact(const Operand& value) {
  return astype(ir::as_tensor(value, DType::kFloat64), DType::kFloat64);
}

Tensor degrees_of_freedom(const Tensor& x, const Axes& axes, double ddof) {
  return astype(maximum(exact(prod(take(shape_of(x), resolve_axes(x, axes)))) - ddof, 0),
                x.dtype());
}

}  // namespace

Tensor var(const Tensor& x, const Axes& axes, bool keepdims, double ddof) {
  const Tensor wide = widened(x);
  Tensor distances = wide - mean(wide, axes, true);
  const Tensor squares = sum(distances *= distances, axes, keepdims);
  return astype(squares / degrees_of_freedom(wide, axes, ddof), fractional(x).dtype());
}

Tensor stddev(const Tensor& x, const Axes& axes, bool keepdims, double ddof) {
  const Tensor variance = var(widened(x), axes, keepdims, ddof);
  const Tensor is_zero = equal(variance, 0);
  return astype(where(is_zero, 0, sqrt(where(is_zero, 1, variance))), fractional(x).dtype());
}

Tensor average(const Tensor& x, const Tensor& weights, const Axes& axes, bool keepdims) {
  const Tensor values = fractional(x);
  const Tensor shares = broadcast_to(astype(weights, values.dtype()), shape_of(x));
  return sum(values * shares, axes, keepdims) / sum(shares, axes, keepdims);
}

Tensor ptp(const Tensor& x, const Axes& axes, bool keepdims) {
  return max(x, axes, keepdims) - min(x, axes, keepdims);
}

Tensor count_nonzero(const Tensor& x, const Axes& axes, bool keepdims) {
  return sum(astype(astype(x, DType::kBool), DType::kInt64), axes, keepdims);
}

Tensor entropy(const Tensor& p, const Axes& axes, bool keepdims) {
  return sum(-p * log(where(equal(p, 0), 1, p)), axes, keepdims);
}

Tensor quantile(const Tensor& x, const Operand& q, std::optional<int64_t> axis) {
  const Tensor sorted = sort(axis ? moveaxis(fractional(x), *axis, 0) : ravel(fractional(x)), 0);
  const Tensor last = size_of(sorted, 0) - 1;
  const Tensor share =
      checked(exact(q), (exact(q) >= 0) & (exact(q) <= 1), "a quantile must be from 0 to 1");
  const Tensor position = share * exact(checked(last, last >= 0, "no elements have no quantile"));
  const Tensor below = take(sorted, astype(floor(position), DType::kInt64));
  const Tensor above = take(sorted, astype(ceil(position), DType::kInt64));
  const Tensor new_axes = arange(0, early_rank(sorted) - 1) + early_rank(position);
  const Tensor weight = astype(expand_dims(position - floor(position), new_axes), sorted.dtype());
  const Tensor largest = take(sorted, -1);
  return where(isnan(largest), largest,
               where(equal(weight, 0), below, below * (1 - weight) + above * weight));
}

Tensor percentile(const Tensor& x, const Operand& q, std::optional<int64_t> axis) {
  return quantile(x, exact(q) / 100, axis);
}

Tensor median(const Tensor& x, std::optional<int64_t> axis) { return quantile(x, 0.5, axis); }

Tensor cov(const Tensor& x, double ddof) {
  if (x.has_rank() && x.rank() == 1) return var(x, {}, false, ddof);
  const Tensor wide = widened(x);
  const Tensor centered = wide - mean(wide, -1, true);
  return astype(matmul(centered, swapaxes(centered, -1, -2)) / degrees_of_freedom(wide, -1, ddof),
                fractional(x).dtype());
}

Tensor corrcoef(const Tensor& x) {
  const Tensor products = cov(x);
  if (x.has_rank() && x.rank() == 1) return products / products;
  const Tensor scales = rsqrt(diagonal(products));
  return products * expand_dims(scales, -1) * expand_dims(scales, -2);
}

Histogram histogram(const Tensor& x, const Operand& bins, const std::optional<Operand>& low,
                    const std::optional<Operand>& high) {
  const Tensor values = ravel(fractional(x));
  const Tensor is_empty = equal(size_of(x), 0);
  const Tensor first = low ? exact(*low) : where(is_empty, 0, exact(min(values)));
  const Tensor last = high ? exact(*high) : where(is_empty, 1, exact(max(values)));
  const Tensor given = scalar(bins, DType::kInt64);
  const Tensor count = checked(given, (given > 0) & isfinite(last - first) & (first <= last),
                               "a histogram needs bins, and a finite range");
  const Tensor margin = exact(equal(first, last)) / 2;
  const Tensor edges = linspace(first - margin, last + margin, count + 1, true, values.dtype());
  const Tensor ids = minimum(searchsorted(edges, values, true), count) - 1;
  return {segment_sum(astype(values <= take(edges, -1), DType::kInt64), ids, count), edges};
}

Tensor confusion_matrix(const Tensor& labels, const Tensor& predictions,
                        const std::optional<Operand>& classes, const Tensor& weights) {
  const Tensor pairs = stack({Ints(labels).tensor(), Ints(predictions).tensor()}, 1);
  const Tensor side = classes ? scalar(*classes, DType::kInt64) : maximum(max(pairs), -1) + 1;
  const Tensor terms = weights.defined() ? ravel(weights) : scalar(1, DType::kInt64);
  return scatter_nd(zeros(stack({side, side}), terms.dtype()),
                    checked(pairs, pairs >= 0, "a class cannot be negative"), terms, Combine::kAdd);
}

Tensor first_index(const Tensor& mask, int64_t axis) {
  const Tensor rows = moveaxis(mask, axis, -1);
  return where(any(rows, -1), min(where(rows, arange(0, size_of(rows, -1)), INT64_MAX), -1), -1);
}

Tensor last_index(const Tensor& mask, int64_t axis) {
  const Tensor rows = moveaxis(mask, axis, -1);
  return maximum(max(where(rows, arange(0, size_of(rows, -1)), -1), -1), -1);
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, const Axes& axes, bool keepdims) {
  const Tensor products = widened(a) * widened(b);
  const auto length = [&](const Tensor& x) {
    return linalg::norm(broadcast_to(widened(x), shape_of(products)), 2, axes, keepdims);
  };
  const Tensor scale = length(a) * length(b);
  return astype(sum(products, axes, keepdims) / where(equal(scale, 0), 1, scale),
                fractional(a).dtype());
}

Tensor jaccard_distance(const Tensor& a, const Tensor& b, const Axes& axes, bool keepdims) {
  return 1 - sum(fractional(minimum(a, b)), axes, keepdims) /
                 sum(fractional(maximum(a, b)), axes, keepdims);
}

Tensor clip_by_norm(const Tensor& x, const Operand& limit, const Axes& axes) {
  const Tensor length = linalg::norm(x, 2, axes, true);
  const Tensor too_long = length > limit;
  return x * where(too_long, limit / where(too_long, length, 1), 1);
}

}  // namespace pullback
