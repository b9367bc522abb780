// Non-maximum suppression of boxes.
#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/kernels.h"

namespace pullback::cpu {
namespace {

using ir::Call;

using Corners = std::array<double, 4>;

double intersection_over_union(const Corners& a, const Corners& b) {
  double shared = 1;
  for (size_t axis = 0; axis < 2; ++axis) {
    const double low = std::max(std::min(a[axis], a[axis + 2]), std::min(b[axis], b[axis + 2]));
    const double high = std::min(std::max(a[axis], a[axis + 2]), std::max(b[axis], b[axis + 2]));
    shared *= std::max(high - low, 0.0);
  }
  const auto area = [](const Corners& box) {
    return std::fabs((box[2] - box[0]) * (box[3] - box[1]));
  };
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
    const Corners* box = boxes.as<Corners>() + i / classes * count;
    const double* score = scores.as<double>() + i * count;
    std::vector<int64_t> candidates;
    for (int64_t j = 0; j < count; ++j) {
      if (score[j] > lowest) candidates.push_back(j);
    }
    std::stable_sort(candidates.begin(), candidates.end(),
                     [&](int64_t a, int64_t b) { return score[a] > score[b]; });
    std::vector<Corners> kept;
    for (size_t j = 0; j < candidates.size() && std::ssize(kept) < limit; ++j) {
      const auto covers = [&](const Corners& better) {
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

}  // namespace

ir::Kernels nms_kernels() { return {{ops::kNonMaxSuppression, suppression_kernel}}; }

}  // namespace pullback::cpu
