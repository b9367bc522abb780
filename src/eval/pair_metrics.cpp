#include <algorithm>
#include <cmath>
#include <numeric>

#include "eval/metrics.h"
#include "eval/pair_losses.h"
#include "eval/text_metrics.h"
#include "graph/access.h"
#include "pullback/ops/shape.h"

namespace pullback::eval {
namespace {

constexpr size_t kMostRanked = size_t{1} << 22;

std::vector<double> numbers_in(const Array& array) {
  const Array wide = clone(array, DType::kFloat64);
  return {wide.as<double>(), wide.as<double>() + wide.size()};
}

/// Equal values share the mean of their ranks.
Tensor ranks_of(const std::vector<double>& values) {
  std::vector<size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return values[i]; });
  std::vector<double> ranks(values.size());
  for (size_t first = 0, end = 0; first < order.size(); first = end) {
    while (++end < order.size() && values[order[end]] == values[order[first]]) {
    }
    for (size_t i = first; i < end; ++i) ranks[order[i]] = static_cast<double>(first + end - 1) / 2;
  }
  return expand_dims(Tensor::from(ranks), 1);
}

class SimilarityMetrics final : public ExampleMetrics {
 public:
  void add(const Array& pairs, const Array& labels, const Array& weights) override {
    const Array found = ir::array_of(cosines(ir::wrap(pairs)));
    values_->add_all(found, labels, weights);
    ranks_.add(found, labels, weights);
    cosines_ = numbers_in(found);
    labels_ = numbers_in(labels);
  }

  [[nodiscard]] std::pair<std::string, std::string> describe(int64_t row) const override {
    return {fmt::format("{:.3f}", labels_[row]), fmt::format("{:.3f}", cosines_[row])};
  }

  void finish(Evaluation& evaluation) override {
    Evaluation ordinary;
    values_->finish(ordinary);
    evaluation.names.clear();
    evaluation.metrics.emplace_back("spearman", ranks_.spearman());
    evaluation.metrics.emplace_back("pearson", ordinary["pearson"]);
  }

 private:
  std::unique_ptr<Metrics> values_ = Metrics::make(TaskType::kRegression, 1, 1);
  RankCorrelation ranks_;
  std::vector<double> cosines_;
  std::vector<double> labels_;
};

/// Searches among blocks of pairs, so that the result does not depend on the size of a batch, and
/// the cost grows only as the data does.
class RetrievalMetrics final : public ExampleMetrics {
 public:
  void add(const Array& pairs, const Array& hashes, const Array& weights) override {
    constexpr size_t kBlock = 1000;
    cosines_ = numbers_in(ir::array_of(cosines(ir::wrap(pairs))));
    const Array own_pairs = clone(pairs);
    const Array own_hashes = clone(hashes);
    for (int64_t row = 0; row < pairs.shape[0]; ++row) {
      if (weights.defined() && weights.at(0, row).at(0, 0).item() == 0) continue;
      pairs_.push_back(ir::wrap(own_pairs.at(0, row)));
      hashes_.push_back(ir::wrap(own_hashes.at(0, row)));
      if (pairs_.size() == kBlock) search_block();
    }
  }

  [[nodiscard]] std::pair<std::string, std::string> describe(int64_t row) const override {
    return {"a match", fmt::format("{:.3f}", cosines_[row])};
  }

  void finish(Evaluation& evaluation) override {
    if (!pairs_.empty()) search_block();
    evaluation.names.clear();
    evaluation.metrics.emplace_back("retrieval_accuracy", found_ / count_);
    evaluation.metrics.emplace_back("mrr", reciprocal_ranks_ / count_);
  }

 private:
  void search_block() {
    const size_t size = pairs_.size();
    const std::vector<double> all = numbers_in(ir::array_of(all_cosines(stack(pairs_))));
    const std::vector<double> known = numbers_in(ir::array_of(known_matches(stack(hashes_))));
    for (size_t i = 0; i < size; ++i) {
      // A tie counts against the model, which could otherwise give every text the same vector.
      int64_t rank = 1;
      for (size_t at = i * size; at < (i + 1) * size; ++at)
        rank += known[at] == 0 && all[at] >= all[i * size + i] ? 1 : 0;
      found_ += rank == 1 ? 1 : 0;
      reciprocal_ranks_ += 1 / static_cast<double>(rank);
      ++count_;
    }
    pairs_.clear();
    hashes_.clear();
  }

  Tensors pairs_;
  Tensors hashes_;
  std::vector<double> cosines_;
  double count_ = 0;
  double found_ = 0;
  double reciprocal_ranks_ = 0;
};

}  // namespace

void RankCorrelation::add(const Array& predictions, const Array& labels, const Array& weights) {
  const std::vector<double> found = numbers_in(predictions);
  const std::vector<double> wanted = numbers_in(labels);
  const std::vector<double> counts =
      weights.defined() ? numbers_in(weights) : std::vector<double>();
  for (size_t i = 0; i < found.size() && labels_.size() <= kMostRanked; ++i) {
    if (!counts.empty() && counts[i] == 0) continue;
    predictions_.push_back(found[i]);
    labels_.push_back(wanted[i]);
  }
}

double RankCorrelation::spearman() const {
  if (labels_.empty() || labels_.size() > kMostRanked) return NAN;
  return measure_values(ranks_of(predictions_), ranks_of(labels_))["pearson"];
}

std::unique_ptr<ExampleMetrics> retrieval_metrics() { return std::make_unique<RetrievalMetrics>(); }

std::unique_ptr<ExampleMetrics> similarity_metrics() {
  return std::make_unique<SimilarityMetrics>();
}

}  // namespace pullback::eval
