#pragma once

#include <vector>

#include "dataset/micro_batches.h"
#include "dataset/resolved_batch.h"
#include "eval/criterion.h"

// From a batch's labels to the feeds of the losses.
namespace pullback::eval {

/// The checked labels of `batch`, for each criterion.
std::vector<Targets> targets_of(const dataset::ResolvedBatch& batch,
                                const std::vector<Criterion>& criteria);

/// One micro-batch's feeds, with its part of the targets.
std::vector<runtime::Feed> feeds_with_targets(const dataset::MicroBatches& micro_batches,
                                              int64_t index,
                                              const std::vector<const LossGraph*>& loss_graphs,
                                              const std::vector<Targets>& targets);

}  // namespace pullback::eval
