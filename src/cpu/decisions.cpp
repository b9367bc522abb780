// Kernels that choose by their data: boxes, trees, optionals and maps.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/kernel.h"
#include "ops/forest.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;
using ops::Forest;

using Box = std::array<double, 4>;

double intersection_over_union(const Box& a, const Box& b) {
  double shared = 1;
  for (size_t axis = 0; axis < 2; ++axis) {
    const double low = std::max(std::min(a[axis], a[axis + 2]), std::min(b[axis], b[axis + 2]));
    const double high = std::min(std::max(a[axis], a[axis + 2]), std::max(b[axis], b[axis + 2]));
    shared *= std::max(high - low, 0.0);
  }
  const auto area = [](const Box& box) { return std::fabs((box[2] - box[0]) * (box[3] - box[1])); };
  return shared > 0 ? shared / (area(a) + area(b) - shared) : 0;
}

void suppression_kernel(Call& call) {
  const Array boxes = clone(call.input(0), DType::kFloat64, *call.environment.scratch);
  const Array scores = clone(call.input(1), DType::kFloat64, *call.environment.scratch);
  const bool is_single = call.input(1).dtype != DType::kFloat64;
  const double overlap = call.input(2).item();
  const double lowest = call.input(3).item();
  const int64_t limit = call.input(4).to_ints()[0];
  const int64_t classes = scores.shape[1];
  const int64_t count = scores.shape[2];
  std::vector<int64_t> rows;
  for (int64_t i = 0; i < scores.shape[0] * classes; ++i) {
    const Box* box = boxes.as<Box>() + i / classes * count;
    const double* score = scores.as<double>() + i * count;
    std::vector<int64_t> candidates;
    for (int64_t j = 0; j < count; ++j) {
      if (score[j] > lowest) candidates.push_back(j);
    }
    std::stable_sort(candidates.begin(), candidates.end(),
                     [&](int64_t a, int64_t b) { return score[a] > score[b]; });
    std::vector<Box> kept;
    for (size_t j = 0; j < candidates.size() && std::ssize(kept) < limit; ++j) {
      const auto covers = [&](const Box& better) {
        // Rounded as the threshold was, so that a ratio of exactly 0.7 is not above 0.7.
        const double ratio = intersection_over_union(better, box[candidates[j]]);
        return (is_single ? static_cast<float>(ratio) : ratio) > overlap;
      };
      if (std::any_of(kept.begin(), kept.end(), covers)) continue;
      kept.push_back(box[candidates[j]]);
      rows.insert(rows.end(), {i / classes, i % classes, candidates[j]});
    }
  }
  call.outputs[0] = Array::from(rows.data(), DType::kInt64, {std::ssize(rows) / 3, 3});
}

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

void optional_has_kernel(Call& call) {
  *call.allocate().as<bool>() = !std::holds_alternative<std::monostate>(call.inputs[0]);
}

void optional_get_kernel(Call& call) { call.outputs[0] = std::move(call.inputs[0]); }

void map_new_kernel(Call& call) {
  List& list = std::get<List>(call.inputs[0]);
  if (call.input(1).shape != Dims{std::ssize(list->elements)}) {
    fail("a map of {} values cannot have the keys {}", list->elements.size(),
         describe(call.input(1)));
  }
  list.edit().keys = clone(call.input(1));
  call.outputs[0] = std::move(list);
}

void map_keys_kernel(Call& call) {
  const ListData& map = *std::get<List>(call.inputs[0]);
  const DType dtype = call.types[0].dtype;
  if (!map.elements.empty() && (!map.keys.defined() || map.keys.dtype != dtype)) {
    fail("expected a map with keys of type {}", dtype_name(dtype));
  }
  call.outputs[0] = map.elements.empty() ? Array::empty(dtype, {0}) : map.keys;
}

const ir::Kernels kKernels = {
    {"non_max_suppression", suppression_kernel},
    {"forest", forest_kernel},
    {"optional_has", optional_has_kernel},
    {"optional_get", optional_get_kernel},
    {"map_new", map_new_kernel},
    {"map_keys", map_keys_kernel},
};

}  // namespace
}  // namespace pullback::cpu
