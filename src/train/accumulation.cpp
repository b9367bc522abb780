// Updates whose gradient is a sum over slices of a batch, over peers and over steps.
//
// An objective's loss is a sum of weighted terms, divided by the sum of their weights: its mass.
// Peers add up their masses before a step, so the step's gradient is that of their whole batch.
// Steps then count by their masses. Those of later steps are not known yet, and need not keep their
// proportions, so each objective has a sum of its own until the update.
#include <algorithm>

#include "tensor/parallel.h"
#include "train/shuffle.h"
#include "train/stepper.h"

namespace pullback::train {
namespace {

using Topic = PeerGroup::Topic;

/// After so many updates, a loss scale that has fallen is doubled again.
constexpr int64_t kUpdatesToGrow = 1000;

double inverse_or_zero(double mass) { return mass > 0 ? 1 / mass : 0; }

}  // namespace

Stepper::Totals Stepper::normalize(const Step& batch, std::vector<Targets>& targets) {
  std::vector<double> counts;
  std::vector<double> masses(criteria.size() + 1);
  const double own_rows = targets.empty() ? 0 : static_cast<double>(batch.rows());
  for (size_t i = 0; i < targets.size(); ++i) {
    counts.push_back(static_cast<double>(criteria[i].count(targets[i], batch.rows())));
    masses[i] = targets[i].mass * counts[i];
  }
  masses.back() = own_rows;
  peers.add_up(Topic::kBatch, masses);
  const double rows = masses.back();
  for (size_t i = 0; i < targets.size(); ++i) {
    targets[i].normalize(masses[i] * own_rows / (counts[i] * rows));
  }
  masses.resize(sum_count());
  // A step that makes an update by itself is weighed against no other.
  if (options.accumulate == 1) masses[0] = rows;
  return {rows, std::move(masses)};
}

double Stepper::accumulate(const Step& batch, const Slices& slices,
                           const std::vector<Targets>& targets, const Totals& totals,
                           size_t first_sum, double& scale, runtime::RunOptions run_options) {
  const auto gradients = [&](std::span<Datum> results, size_t sum) {
    return results.subspan(sum * parameters.size(), parameters.size());
  };
  const auto add = [&](std::span<Datum> results, double factor) {
    for (size_t i = 0; i < sum_count(); ++i) {
      updater->accumulate(gradients(results, i), factor * (totals.masses[i] / totals.rows),
                          first_sum + i);
    }
  };
  double total = 0;
  if (std::optional<Run> run = stack(batch, slices, targets)) {
    const auto rows = static_cast<double>(slices.rows());
    const auto use = [&](std::span<Datum> results) {
      total = checked_loss(results) * rows;
      add(results, rows);
    };
    runner_->run_in_place(run->feeds, *run->fetches, false, use, run_options);
    return total;
  }
  for (int64_t slice = 0; slice < slices.count();) {
    const int64_t rows = slices.whole() ? batch.rows() : slices.rows_in(slice);
    const Program& program = program_for(targets, rows < slices.length());
    std::vector<runtime::Feed> feeds = feeds_with_targets(slices, slice, program.terms, targets);
    const bool scaled = program.loss_scale != nullptr;
    if (scaled) feeds.push_back({program.loss_scale, Array::scalar(scale, DType::kFloat32)});
    run_options.seed = mix({*run_options.seed, static_cast<std::uint64_t>(slice)});
    const auto use = [&](std::span<Datum> results) {
      const double loss = checked_loss(results);
      for (size_t i = 0; scaled && scale > 1 && i < sum_count(); ++i) {
        if (updater->finite(gradients(results, i))) continue;
        scale /= 2;
        return;
      }
      add(results, static_cast<double>(rows) / (scaled ? scale : 1));
      total += loss * static_cast<double>(rows);
      ++slice;
    };
    runner_->run_in_place(feeds, program.fetches, false, use, run_options);
  }
  return total;
}

double Stepper::step_with_sums(const Step& batch, const Slices& slices,
                               std::vector<Targets>& targets,
                               const runtime::RunOptions& run_options) {
  const Totals totals = normalize(batch, targets);
  const bool completes = pending_steps_ + 1 == options.accumulate;
  if (completes) updater->read_schedules();
  // A step that could fail after it has added something keeps its gradient apart until it is over.
  const bool adds_once = peers.alone() && slices.whole() && sum_count() == 1;
  const size_t first_sum = pending() && !adds_once ? sum_count() : 0;
  double scale = pending() ? pending_scale_ : loss_scale;
  double loss = 0;
  try {
    const ThreadLimit limit(options.threads);
    if (!targets.empty())
      loss = accumulate(batch, slices, targets, totals, first_sum, scale, run_options);
    loss = peers.sum(Topic::kLoss, loss);
    for (size_t i = 0; i < first_sum; ++i) updater->move_sum(first_sum + i, 1, i);
  } catch (...) {
    updater->clear_sums(pending() ? sum_count() : 0);
    throw;
  }
  pending_masses_.resize(sum_count());
  for (size_t i = 0; i < sum_count(); ++i) pending_masses_[i] += totals.masses[i];
  pending_scale_ = scale;
  ++pending_steps_;
  if (completes) apply_pending();
  return loss / totals.rows;
}

void Stepper::apply_pending() {
  const ThreadLimit limit(options.threads);
  // If the update fails on only some of the peers, their weights differ from then on.
  peers_agree_ = false;
  try {
    size_t sum = 0;
    double scale = inverse_or_zero(pending_masses_[0]);
    if (sum_count() > 1) {
      sum = sum_count();
      scale = 1;
      for (size_t i = 0; i < sum_count(); ++i)
        updater->move_sum(i, inverse_or_zero(pending_masses_[i]), sum);
    }
    const std::lock_guard lock(module->writer_mutex);
    updater->apply_sum(sum, scale, peers);
  } catch (...) {
    discard();
    throw;
  }
  discard();
  const bool grows = updater->updates % kUpdatesToGrow == 0;
  loss_scale = std::min(pending_scale_ * (grows ? 2 : 1), first_loss_scale());
  peers.add_up(Topic::kUpdated, {});
  peers_agree_ = true;
}

void Stepper::flush() {
  if (!pending()) return;
  updater->read_schedules();
  apply_pending();
}

void Stepper::discard() {
  pending_steps_ = 0;
  pending_masses_.clear();
  updater->clear_sums(0);
}

}  // namespace pullback::train
