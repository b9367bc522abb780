// Ensembles of decision trees.
#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels.h"
#include "ops/forest.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;
using ops::Forest;

bool passes(const Forest& forest, const Forest::Node& node, double value) {
  if (node.nan_passes && std::isnan(value)) return true;
  switch (node.test) {
    case Forest::Test::kLessEqual:
      return value <= node.threshold;
    case Forest::Test::kLess:
      return value < node.threshold;
    case Forest::Test::kGreaterEqual:
      return value >= node.threshold;
    case Forest::Test::kGreater:
      return value > node.threshold;
    case Forest::Test::kEqual:
      return value == node.threshold;
    case Forest::Test::kNotEqual:
      return value != node.threshold;
    default:
      const double* members = forest.members.data();
      return std::find(members + node.begin, members + node.end, value) != members + node.end;
  }
}

/// A least or greatest vote starts as NaN.
void add_votes(const Forest& forest, int64_t root, const double* features, double* totals) {
  const Forest::Node* node = &forest.nodes[root];
  while (node->test != Forest::Test::kLeaf) {
    node = &forest.nodes[node->children[passes(forest, *node, features[node->feature]) ? 1 : 0]];
  }
  for (size_t i = node->begin; i < node->end; ++i) {
    const double weight = forest.votes[i].weight;
    double& total = totals[forest.votes[i].target];
    if (forest.aggregate == Forest::Aggregate::kMin) {
      total = std::fmin(total, weight);
    } else if (forest.aggregate == Forest::Aggregate::kMax) {
      total = std::fmax(total, weight);
    } else {
      total += weight;
    }
  }
}

void forest_kernel(Call& call) {
  constexpr int64_t kCyclesPerTree = 100;
  constexpr int64_t kBlock = 128;  // Rows that visit a tree while it is in the cache.
  const Forest& forest = call.cached([&] { return ops::forest_of(call.attributes); });
  const Array x = clone(call.input(), DType::kFloat64, *call.environment.scratch);
  const Array result = call.scratch(DType::kFloat64, call.shape());
  const std::span<double> totals(result.as<double>(), result.size());
  const bool picks = forest.aggregate >= Forest::Aggregate::kMin;
  std::fill(totals.begin(), totals.end(), picks ? NAN : 0);
  parallel_for(x.shape[0], kCyclesPerTree * std::ssize(forest.roots), [&](const Share& share) {
    for (int64_t first = share.begin; first < share.end; first += kBlock) {
      for (const int64_t root : forest.roots) {
        for (int64_t row = first; row < std::min(first + kBlock, share.end); ++row) {
          add_votes(forest, root, x.as<double>() + row * x.shape[1],
                    totals.data() + row * forest.target_count);
        }
      }
    }
  });
  for (double& total : totals) {
    if (picks && std::isnan(total)) total = 0;
    if (forest.aggregate == Forest::Aggregate::kAverage)
      total /= static_cast<double>(forest.roots.size());
  }
  copy(result, call.allocate());
}

}  // namespace

ir::Kernels tree_ensemble_kernels() { return {{ops::kForest, forest_kernel}}; }

}  // namespace pullback::cpu
