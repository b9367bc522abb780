// Statistics, searches and segments.
#include "pullback/ops/statistics.h"

#include "bindings.h"
#include "pullback/ops/search.h"
#include "results.h"

namespace pullback::python {
namespace {

Tensor weighted(const Tensor& x, const Axes& axes, Argument<Tensor> weights, bool keepdims) {
  return average(x, weights.optional().value_or(Tensor::from<float>({1}, {})), axes, keepdims);
}

Tensor counted(const Tensor& x, Argument<Tensor> weights, const Operand& minlength) {
  return bincount(x, or_undefined(weights), minlength);
}

Tensor confusions(const Tensor& labels, const Tensor& predictions,
                  const std::optional<Operand>& classes, Argument<Tensor> weights) {
  return confusion_matrix(labels, predictions, classes, or_undefined(weights));
}

Tensor unique_values(const Tensor& x, std::optional<int64_t> axis, bool sorted) {
  return unique(x, axis, sorted).values;
}

void bind_summaries(nb::module_& module) {
  const auto axis = "axis"_a = nb::none();
  const auto keepdims = "keepdims"_a = false;
  const nb::kw_only named;
  define(module, "average", weighted, "The mean by `weights`, which broadcast to `x`.", "x"_a, axis,
         "weights"_a = nb::none(), named, keepdims);
  define(module, "ptp", ptp, "The largest element less the smallest.", "x"_a, axis, named,
         keepdims);
  define(module, "count_nonzero", count_nonzero, "The number of elements that are not zero.", "x"_a,
         axis, named, keepdims);
  define(module, "entropy", entropy, "-sum(p log p), in nats. A probability of zero adds nothing.",
         "p"_a, axis, named, keepdims);
  define(module, "quantile", quantile, "The value below which the share `q` of the elements lies.",
         "x"_a, "q"_a, axis);
  define(module, "percentile", percentile, "`quantile` for `q` from 0 to 100.", "x"_a, "q"_a, axis);
  define(module, "median", median, "The quantile at one half.", "x"_a, axis);
  define(module, "cov", cov, "The covariances of the variables that are the rows of `x`.", "x"_a,
         named, "ddof"_a = 1.0);
  define(module, "corrcoef", corrcoef,
         "The correlations of the variables that are the rows of `x`.", "x"_a);
  define_several(module, "histogram", histogram,
                 "The counts in `bins` of one width, and their edges.", "x"_a, "bins"_a = 10,
                 "low"_a = nb::none(), "high"_a = nb::none());
  define(module, "confusion_matrix", confusions,
         "How often each label (a row) met each prediction (a column).", "labels"_a,
         "predictions"_a, "classes"_a = nb::none(), "weights"_a = nb::none());
  define(module, "cosine_similarity", cosine_similarity,
         "The cosine of the angle between `a` and `b`; 0 if either is zero.", "a"_a, "b"_a, axis,
         named, keepdims);
  define(module, "jaccard_distance", jaccard_distance, "1 - sum(min(a, b)) / sum(max(a, b)).",
         "a"_a, "b"_a, axis, named, keepdims);
  define(module, "clip_by_norm", clip_by_norm,
         "`x` scaled down, where need be, to a Euclidean norm of `limit`.", "x"_a, "limit"_a, axis);
}

void bind_searches(nb::module_& module) {
  const auto axis = "axis"_a = nb::none();
  const auto sorted = "sorted"_a = true;
  define_several(
      module, "top_k", top_k,
      "The `k` largest or smallest elements along `axis`, best first, and their indices.", "x"_a,
      "k"_a, "axis"_a = -1, nb::kw_only(), "largest"_a = true);
  define(module, "unique", unique_values,
         "The distinct elements or slices: `sorted`, or in the order in which they first occur.",
         "x"_a, axis, nb::kw_only(), sorted);
  define_several(
      module, "unique_all", unique,
      "`unique`, where each value first occurs, which value each element is, and the counts.",
      "x"_a, axis, nb::kw_only(), sorted);
  define(module, "isin", isin, "Whether each element of `x` is among those of `candidates`.", "x"_a,
         "candidates"_a);
  define(
      module, "searchsorted", searchsorted,
      "Where each of `values` would go in `sorted`: before its equals, or with `right` after them.",
      "sorted"_a, "values"_a, nb::kw_only(), "right"_a = false);
  define(module, "bincount", counted,
         "How often each number from 0 up occurs in `x`, or the sum of its `weights`.", "x"_a,
         "weights"_a = nb::none(), "minlength"_a = 0);
  define(module, "first_index", first_index,
         "The index of the first true element along `axis`, or -1.", "mask"_a, "axis"_a = -1);
  define(module, "last_index", last_index,
         "The index of the last true element along `axis`, or -1.", "mask"_a, "axis"_a = -1);
  define(module, "invert_permutation", invert_permutation, "The permutation that undoes `order`.",
         "order"_a);
  define_several(module, "dynamic_partition", dynamic_partition,
                 "For each id below `count`, the slices of `x` that have it.", "x"_a, "ids"_a,
                 "count"_a);
  define(module, "dynamic_stitch", dynamic_stitch,
         "The slices of each of `values`, placed at its `indices`. The last wins.", "indices"_a,
         "values"_a);
}

struct Segments {
  const char* name;
  decltype(&segment_sum) function;
  const char* doc;
};

constexpr Segments kSegments[] = {
    {"segment_sum", segment_sum,
     "The sum of the slices with each id below `count`. A negative id leaves its slice out."},
    {"segment_prod", segment_prod, "The product of each segment, as for `segment_sum`."},
    {"segment_min", segment_min, "The least of each segment, as for `segment_sum`."},
    {"segment_max", segment_max, "The greatest of each segment, as for `segment_sum`."},
    {"segment_mean", segment_mean, "The mean of each segment, as for `segment_sum`."},
    {"segment_sqrt_n", segment_sqrt_n,
     "`segment_sum` over the square root of each segment's size."},
};

}  // namespace

void bind_statistics(nb::module_& module) {
  bind_summaries(module);
  bind_searches(module);
  for (const Segments& op : kSegments)
    define(module, op.name, op.function, op.doc, "x"_a, "ids"_a, "count"_a = nb::none());
}

}  // namespace pullback::python
