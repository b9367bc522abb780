#include "eval/targets.h"

#include <algorithm>

#include "tensor/fail.h"

namespace pullback::eval {

std::vector<Targets> targets_of(const dataset::ResolvedBatch& batch,
                                const std::vector<Criterion>& criteria) {
  const auto& [feeds, labels, masks] = batch;
  if (labels.size() > criteria.size() || masks.size() > criteria.size()) {
    fail("there are {} arrays of labels or masks for {} losses",
         std::max(labels.size(), masks.size()), criteria.size());
  }
  const Array none;
  const int64_t rows = batch.rows(criteria[0].batch_axes());
  std::vector<Targets> result;
  result.reserve(criteria.size());
  for (size_t i = 0; i < criteria.size(); ++i) {
    result.push_back(criteria[i].prepare(i < labels.size() ? labels[i] : none,
                                         i < masks.size() ? masks[i] : none, rows));
  }
  return result;
}

std::vector<runtime::Feed> feeds_with_targets(const dataset::MicroBatches& micro_batches,
                                              int64_t index,
                                              const std::vector<const LossGraph*>& loss_graphs,
                                              const std::vector<Targets>& targets) {
  const auto part = [&](const Array& array) {
    if (!array.defined() || micro_batches.whole()) return array;
    if (array.rank() == 0 || array.shape[0] != micro_batches.rows()) {
      fail("there are {} examples, but the labels are {}", micro_batches.rows(), describe(array));
    }
    return micro_batches.part(array, index);
  };
  std::vector<runtime::Feed> feeds = micro_batches.feeds(index);
  for (size_t i = 0; i < loss_graphs.size(); ++i) {
    loss_graphs[i]->add_feeds(part(targets[i].labels), part(targets[i].weights), feeds);
  }
  return feeds;
}

}  // namespace pullback::eval
