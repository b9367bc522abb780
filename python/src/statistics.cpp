// The statistics and searches whose Python forms follow NumPy.
#include "pullback/ops/statistics.h"

#include "bindings.h"
#include "pullback/ops/search.h"
#include "results.h"

namespace pullback::python {
namespace {

Tensor weighted(const Tensor& x, const Axes& axes, Argument<Tensor> weights, bool keepdims) {
  return average(x, weights.optional().value_or(Tensor::from<float>({1}, {})), axes, keepdims);
}

Tensor unique_values(const Tensor& x, std::optional<int64_t> axis, bool sorted) {
  return unique(x, axis, sorted).values;
}

}  // namespace

void bind_statistics(nb::module_& module) {
  const auto axis = "axis"_a = nb::none();
  const auto sorted = "sorted"_a = true;
  define(module, "average", weighted, "The mean by `weights`, which broadcast to `x`.", "x"_a, axis,
         "weights"_a = nb::none(), nb::kw_only(), "keepdims"_a = false);
  define(module, "unique", unique_values,
         "The distinct elements or slices: `sorted`, or in the order in which they first occur.",
         "x"_a, axis, nb::kw_only(), sorted);
  define_several(
      module, "unique_all", unique,
      "`unique`, where each value first occurs, which value each element is, and the counts.",
      "x"_a, axis, nb::kw_only(), sorted);
}

}  // namespace pullback::python
