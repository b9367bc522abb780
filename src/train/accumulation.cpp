// Gradient accumulation: updates whose gradient is a sum over micro-batches, peers and steps.
//
// An objective's loss is a weighted sum of terms, divided by their total weight. Peers add up their
// total weights before a step, so that the step's gradient is that of their whole batch. Each step
// then counts in proportion to its total weight. Those proportions can differ between objectives,
// and are known only after the last step, so each objective has its own sum of gradients.
#include <algorithm>

#include "data/option_names.h"
#include "data/shuffle.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"
#include "train/trainer.h"

namespace pullback::train {
namespace {

using Topic = PeerGroup::Topic;

/// After this many updates, a loss scale that has fallen is doubled again.
constexpr int64_t kUpdatesToGrow = 1000;

double inverse_or_zero(double weight) { return weight > 0 ? 1 / weight : 0; }

}  // namespace

TrainerImpl::Totals TrainerImpl::normalize(const dataset::ResolvedBatch& batch,
                                           std::vector<eval::Targets>& targets) {
  std::vector<double> counts;
  std::vector<double> total_weights(criteria.size() + 1);
  const double own_rows = targets.empty() ? 0 : static_cast<double>(batch.rows(batch_axes()));
  for (size_t i = 0; i < targets.size(); ++i) {
    counts.push_back(static_cast<double>(criteria[i].count(targets[i], batch.rows(batch_axes()))));
    total_weights[i] = targets[i].mean_weight * counts[i];
  }
  total_weights.back() = own_rows;
  peers.all_reduce(Topic::kBatch, total_weights);
  const double rows = total_weights.back();
  for (size_t i = 0; i < targets.size(); ++i) {
    targets[i].normalize(total_weights[i] * own_rows / (counts[i] * rows));
  }
  total_weights.resize(sum_count());
  // Without accumulation the step is the whole update, so any positive weight will do.
  if (options.accumulate == 1) total_weights[0] = rows;
  return {rows, std::move(total_weights)};
}

double TrainerImpl::accumulate(const dataset::ResolvedBatch& batch,
                               const dataset::MicroBatches& micro_batches,
                               const std::vector<eval::Targets>& targets, const Totals& totals,
                               size_t first_sum, double& scale, runtime::RunOptions run_options) {
  const auto gradients = [&](std::span<Datum> results, size_t sum) {
    return results.subspan(sum * parameters.size(), parameters.size());
  };
  const auto add = [&](std::span<Datum> results, double factor) {
    for (size_t i = 0; i < sum_count(); ++i) {
      updater->accumulate(gradients(results, i), factor * (totals.total_weights[i] / totals.rows),
                          first_sum + i);
    }
    statistics_.add(results);
  };
  double total = 0;
  if (std::optional<Run> run = stack(batch, micro_batches, targets)) {
    const auto rows = static_cast<double>(micro_batches.rows());
    const auto use = [&](std::span<Datum> results) {
      total = checked_loss(results) * rows;
      add(results, rows);
    };
    runner_->run_in_place(run->feeds, *run->fetches, false, use, run_options);
    return total;
  }
  if (micro_batches.length() == 1 && !mode.norms().empty()) {
    fail(
        "{} needs a batch's examples together, but this model can only take them one by one; "
        "export it with a dynamic batch size",
        option("train_norms"));
  }
  for (int64_t index = 0; index < micro_batches.count();) {
    const int64_t rows =
        micro_batches.whole() ? batch.rows(batch_axes()) : micro_batches.rows_in(index);
    const Program& program = program_for(targets, rows < micro_batches.length());
    std::vector<runtime::Feed> feeds =
        eval::feeds_with_targets(micro_batches, index, program.loss_graphs, targets);
    const bool scaled = program.loss_scale != nullptr;
    if (scaled) feeds.push_back({program.loss_scale, Array::scalar(scale, DType::kFloat32)});
    run_options.seed = data::mix({*run_options.seed, static_cast<std::uint64_t>(index)});
    const auto use = [&](std::span<Datum> results) {
      const double loss = checked_loss(results);
      for (size_t i = 0; scaled && scale > kLeastLossScale && i < sum_count(); ++i) {
        if (updater->finite(gradients(results, i))) continue;
        scale /= 2;
        return;
      }
      add(results, static_cast<double>(rows) / (scaled ? scale : 1));
      total += loss * static_cast<double>(rows);
      ++index;
    };
    runner_->run_in_place(feeds, program.fetches, false, use, run_options);
  }
  return total;
}

double TrainerImpl::step_with_sums(const dataset::ResolvedBatch& batch,
                                   const dataset::MicroBatches& micro_batches,
                                   std::vector<eval::Targets>& targets,
                                   const runtime::RunOptions& run_options) {
  const Totals totals = normalize(batch, targets);
  const bool completes = pending_steps_ + 1 == options.accumulate;
  if (completes) updater->read_schedules();
  // A step that could fail after it has added something keeps its gradient apart until it is over.
  const bool adds_once = peers.alone() && micro_batches.whole() && sum_count() == 1;
  const size_t first_sum = pending() && !adds_once ? sum_count() : 0;
  double scale = pending() ? pending_scale_ : loss_scale;
  double loss = 0;
  try {
    const ThreadLimit limit(options.threads);
    if (!targets.empty())
      loss = accumulate(batch, micro_batches, targets, totals, first_sum, scale, run_options);
    loss = peers.sum(Topic::kLoss, loss);
    for (size_t i = 0; i < first_sum; ++i) updater->move_sum(first_sum + i, 1, i);
  } catch (...) {
    updater->clear_sums(pending() ? sum_count() : 0);
    throw;
  }
  pending_weights_.resize(sum_count());
  for (size_t i = 0; i < sum_count(); ++i) pending_weights_[i] += totals.total_weights[i];
  pending_scale_ = scale;
  statistics_.end_step();
  ++pending_steps_;
  if (completes) apply_pending();
  return loss / totals.rows;
}

void TrainerImpl::apply_pending() {
  const ThreadLimit limit(options.threads);
  // If the update fails on only some of the peers, their weights differ from then on.
  peers_agree_ = false;
  try {
    size_t sum = 0;
    double scale = inverse_or_zero(pending_weights_[0]);
    if (sum_count() > 1) {
      sum = sum_count();
      scale = 1;
      for (size_t i = 0; i < sum_count(); ++i)
        updater->move_sum(i, inverse_or_zero(pending_weights_[i]), sum);
    }
    const std::lock_guard lock(module->writer_mutex);
    statistics_.share(peers);
    updater->apply_sum(sum, scale, peers);
  } catch (...) {
    discard();
    throw;
  }
  discard();
  const bool grows = updater->updates % kUpdatesToGrow == 0;
  loss_scale = std::min(pending_scale_ * (grows ? 2 : 1), first_loss_scale());
  peers.all_reduce(Topic::kUpdated, {});
  peers_agree_ = true;
}

void TrainerImpl::flush() {
  if (!pending()) return;
  updater->read_schedules();
  apply_pending();
}

void TrainerImpl::discard() {
  pending_steps_ = 0;
  pending_weights_.clear();
  statistics_.discard();
  updater->clear_sums(0);
}

}  // namespace pullback::train
