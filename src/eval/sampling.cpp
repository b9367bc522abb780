#include "eval/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "data/shuffle.h"

namespace pullback::eval {

std::int64_t choose_token(std::span<const float> logits, const Sampling& sampling,
                          std::int64_t step) {
  const auto best = std::ranges::max_element(logits);
  if (sampling.temperature == 0) return best - logits.begin();

  std::vector<std::int64_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_better = [&](std::int64_t a, std::int64_t b) {
    return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
  };
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(order)) {
    std::ranges::partial_sort(order, order.begin() + sampling.top_k, is_better);
    order.resize(sampling.top_k);
  } else if (sampling.top_p < 1) {
    std::ranges::sort(order, is_better);
  }
  std::vector<double> sums;
  double total = 0;
  for (const std::int64_t token : order)
    sums.push_back(total += std::exp((logits[token] - *best) / sampling.temperature));
  const auto last = std::ranges::lower_bound(sums, sampling.top_p * total);
  const double draw =
      *last * data::unit_interval(data::mix({sampling.seed, static_cast<std::uint64_t>(step)}));
  return order[std::upper_bound(sums.begin(), last, draw) - sums.begin()];
}

}  // namespace pullback::eval
