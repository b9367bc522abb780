#pragma once

#include <deque>
#include <mutex>
#include <span>

#include "eval/targets.h"
#include "pullback/evaluation.h"
#include "train/access.h"
#include "train/running_statistics.h"
#include "train/updater.h"
#include "transform/training_mode.h"

namespace pullback::train {

/// The implementation of `Trainer`: it runs the forward and backward pass, and calls the updater.
class TrainerImpl {
 public:
  TrainerImpl(std::shared_ptr<ir::Module> graph, const std::vector<Objective>& objectives,
              const optim::Optimizer& optimizer, const TrainerOptions& given);

  /// Consumes the feeds. A peer whose share of the batch is empty passes an empty `ResolvedBatch`.
  double step(dataset::ResolvedBatch& batch, const runtime::RunOptions& run_options = {});
  /// Applies the gradients accumulated so far, though they are from fewer than `accumulate` steps.
  void flush();
  /// Drops the accumulated gradients.
  void discard();
  /// Whether there are accumulated gradients that no update has used.
  [[nodiscard]] bool pending() const { return pending_steps_ > 0; }
  /// The initial `loss_scale`, which is also its upper bound.
  [[nodiscard]] double first_loss_scale() const { return may_scale_ ? 65536 : 1; }
  /// A gradient may be too large for float16 even as it is, as that of a loss in pixels.
  static constexpr double kLeastLossScale = 1.0 / 65536;
  [[nodiscard]] const analysis::BatchAxes& batch_axes() const { return criteria[0].batch_axes(); }
  /// Locks the trainer against other threads, for one step or a whole `fit`.
  [[nodiscard]] std::unique_lock<platform::TurnMutex> take_turn();
  /// Fails on all peers unless they have the same model and options.
  void require_same_peers();

  const std::shared_ptr<ir::Module> module;
  const TrainerOptions options;
  PeerGroup peers;
  std::vector<eval::Criterion> criteria;
  std::vector<std::string> warnings;
  std::vector<OptimizerSpec> methods;
  ir::Values parameters;
  transform::TrainingMode mode;
  std::optional<Updater> updater;
  /// Tells checkpoints of this model from others; empty until one is needed.
  std::string fingerprint;
  /// Loss scaling: if gradients pass through float16, the loss is multiplied by this so that they
  /// do not underflow. It changes only with an update.
  double loss_scale = 1;
  /// If set, it measures an epoch instead: the graph that is trained may only stand in for the one
  /// that is saved.
  std::function<std::vector<Evaluation>()> validate;

 private:
  /// The loss and its gradients for one form of targets.
  struct Program {
    std::vector<const eval::LossGraph*> loss_graphs;
    ir::Values inner_feeds;
    /// The parameters, or their float32 forms where the graph only reads those.
    ir::Values wrt;
    const ir::Value* loss_scale = nullptr;  ///< Null if the loss is not scaled.
    /// The gradients for each sum, the loss, checks, and then the sums of each norm that trains.
    ir::Values fetches;
  };

  /// A `Program` for all micro-batches of a batch at once.
  struct Stacked {
    const Program* one;
    ir::Values fed;
    /// For each of `fed`: the input that takes its micro-batches, stacked along a new first axis. A
    /// value that is not cut stands for itself.
    ir::Values inputs;
    ir::Values fetches;  ///< Empty if the micro-batches must run one by one.
  };

  struct Run {
    std::vector<runtime::Feed> feeds;
    const ir::Values* fetches;
  };

  /// One step's batch, over all peers.
  struct Totals {
    double rows;
    std::vector<double> total_weights;  ///< The step's weight in each sum of gradients.
  };

  /// How many sums of gradients are kept until an update.
  [[nodiscard]] size_t sum_count() const { return options.accumulate > 1 ? criteria.size() : 1; }
  void choose_parameters();
  const Program& program_for(const std::vector<eval::Targets>& targets, bool trims);
  const Stacked& stacked_for(const Program& one, const std::vector<runtime::Feed>& feeds,
                             const std::vector<bool>& cut);
  /// One run that computes all micro-batches, if they can be stacked. It shares the arrays of
  /// `targets`.
  std::optional<Run> stack(const dataset::ResolvedBatch& batch,
                           const dataset::MicroBatches& micro_batches,
                           const std::vector<eval::Targets>& targets);
  /// The run for a batch that needs no micro-batches. It consumes the feeds.
  std::optional<Run> run_whole(dataset::ResolvedBatch& batch,
                               const std::vector<eval::Targets>& targets);
  double checked_loss(std::span<Datum> results) const;
  double take_step(dataset::ResolvedBatch& batch, const runtime::RunOptions& run_options);
  /// Scales the targets' weights so that the peers' losses add up to that of their whole batch.
  Totals normalize(const dataset::ResolvedBatch& batch, std::vector<eval::Targets>& targets);
  /// Adds a batch's gradients to the sums from `first_sum` on, and halves `scale` while they
  /// overflow. Returns the loss times the rows.
  double accumulate(const dataset::ResolvedBatch& batch, const dataset::MicroBatches& micro_batches,
                    const std::vector<eval::Targets>& targets, const Totals& totals,
                    size_t first_sum, double& scale, runtime::RunOptions run_options);
  double step_with_sums(const dataset::ResolvedBatch& batch,
                        const dataset::MicroBatches& micro_batches,
                        std::vector<eval::Targets>& targets,
                        const runtime::RunOptions& run_options);
  void apply_pending();

  platform::TurnMutex turn_;
  /// Owns the losses and their gradients, so that they leave the graph with the trainer.
  const std::shared_ptr<ir::Overlay> overlay_ = module->add_overlay();
  std::optional<runtime::Runner> runner_;
  RunningStatistics statistics_;
  /// The values other than inputs that this step feeds. A copy in training mode must read them.
  ir::Values inner_feeds_;
  std::deque<Program> programs_;
  std::deque<Stacked> stacked_;
  bool may_scale_ = false;
  bool peers_agree_ = false;
  int64_t pending_steps_ = 0;
  std::vector<double> pending_weights_;
  double pending_scale_ = 1;
};

}  // namespace pullback::train
