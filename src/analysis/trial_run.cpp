#include "analysis/trial_run.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/shuffle.h"
#include "graph/all_ops.h"
#include "pullback/error.h"
#include "tensor/elements.h"

namespace pullback::analysis {

TrialRun::TrialRun(const Computation& needed, int64_t open_length) : results_(needed.results) {
  constexpr double kMostElements = 1 << 26;
  double size = 0;
  bool possible = !results_.empty();
  for_each_nested(needed.nodes, [&](const ir::Node& node) {
    possible &=
        node.op->host_kernel == nullptr && (!node.op->has(ir::kEffect) || node.is(ops::kCheck));
  });
  for (const ir::Node* node : needed.nodes) {
    // A made-up value is none of the model's categories, so a category's number is fed instead.
    if (!node->is(ops::kPlaceholder, ops::kFindKeys)) continue;
    const ir::Type& type = node->output()->type;
    if (type.kind != Kind::kArray || !type.shape) continue;
    Dims shape = *type.shape;
    std::ranges::replace(shape, kUnknown, open_length);
    size += std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
    if (size > kMostElements) {
      feeds.clear();
      return;
    }
    const Array one =
        type.dtype == DType::kString ? Array::from_strings({""}, {}) : Array::scalar(1, type.dtype);
    feeds.push_back({node->output(), one.broadcast(shape)});
  }
  if (possible)
    runner_.emplace(results_[0]->node->region->module->shared_from_this(),
                    SessionOptions{.threads = 1, .time_limit = 60});
}

Array TrialRun::random_like(const Array& array, std::uint64_t seed) {
  if (array.dtype == DType::kString) return array;
  const Array numbers = Array::empty(DType::kFloat64, array.shape);
  std::uint64_t index = 0;
  for (double& number : elements(numbers)) {
    number = data::unit_interval(data::mix({seed, index++}));
    if (!is_float(array.dtype)) number = std::round(number);
  }
  return clone(numbers, array.dtype);
}

std::optional<std::vector<Array>> TrialRun::run(std::uint64_t seed) {
  if (!runner_) return std::nullopt;
  std::vector<Array> arrays;
  try {
    std::vector<runtime::Feed> given = feeds;
    for (const Datum& result : runner_->run(given, results_, {.seed = seed})) {
      const auto* array = std::get_if<Array>(&result);
      const bool numbers = array != nullptr && array->dtype != DType::kString;
      arrays.push_back(numbers ? clone(*array, DType::kFloat64) : Array());
    }
  } catch (const Error&) {
    return std::nullopt;
  }
  return arrays;
}

}  // namespace pullback::analysis
