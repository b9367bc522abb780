#pragma once

#include <deque>
#include <mutex>
#include <span>

#include "train/access.h"
#include "train/step.h"
#include "train/updater.h"

namespace pullback::train {

/// What stands behind a `Trainer`.
class Stepper {
 public:
  Stepper(std::shared_ptr<ir::Module> graph, const std::vector<Objective>& objectives,
          const optim::Optimizer& optimizer, const TrainerOptions& given);

  /// Consumes the feeds. A peer whose share of the batch is empty passes an empty `Step`.
  double step(Step& batch, const runtime::RunOptions& run_options = {});
  /// Updates the parameters by the steps that still wait for more.
  void flush();
  /// Forgets those steps instead.
  void discard();
  /// Whether any step waits so.
  [[nodiscard]] bool pending() const { return pending_steps_ > 0; }
  /// Where `loss_scale` starts. It stays between 1 and this.
  [[nodiscard]] double first_loss_scale() const { return may_scale_ ? 65536 : 1; }
  /// Keeps other threads out, through a step or a whole `fit`.
  [[nodiscard]] std::unique_lock<platform::TurnMutex> take_turn();
  /// Fails on all peers unless they have the same model and options.
  void require_same_peers();

  const std::shared_ptr<ir::Module> module;
  const TrainerOptions options;
  PeerGroup peers;
  std::vector<Criterion> criteria;
  std::vector<std::string> warnings;
  std::vector<Method> methods;
  ir::Values parameters;
  std::optional<Updater> updater;
  /// Tells checkpoints of this model from others; empty until one is needed.
  std::string fingerprint;
  /// A gradient that passes through float16 is that of this multiple of the loss, so that it does
  /// not underflow. It changes only with an update.
  double loss_scale = 1;

 private:
  /// The loss and its gradients for one form of targets.
  struct Program {
    std::vector<const Terms*> terms;
    const ir::Value* loss_scale = nullptr;  ///< Null if the loss is not scaled.
    ir::Values fetches;  ///< The gradients for each sum, the loss, and then checks.
  };

  /// A `Program` for all slices of a batch at once.
  struct Stacked {
    const Program* one;
    ir::Values fed;
    /// For each of `fed`: what takes its slices along a new first axis, or itself if it is not cut.
    ir::Values inputs;
    ir::Values fetches;  ///< Empty if the slices must run one by one.
  };

  struct Run {
    std::vector<runtime::Feed> feeds;
    const ir::Values* fetches;
  };

  /// One step's batch, over all peers.
  struct Totals {
    double rows;
    std::vector<double> masses;  ///< What the step counts for in each sum.
  };

  /// The sums of gradients that wait for an update.
  [[nodiscard]] size_t sum_count() const { return options.accumulate > 1 ? criteria.size() : 1; }
  void choose_parameters();
  const Program& program_for(const std::vector<Targets>& targets, bool trims);
  const Stacked& stacked_for(const Program& one, const std::vector<runtime::Feed>& feeds,
                             const std::vector<bool>& cut);
  /// The one run that serves for all slices, if there is one. It shares the arrays of `targets`.
  std::optional<Run> stack(const Step& batch, const Slices& slices,
                           const std::vector<Targets>& targets);
  /// The same for a batch that the graph takes whole. It consumes the feeds.
  std::optional<Run> run_whole(Step& batch, const std::vector<Targets>& targets);
  double checked_loss(std::span<Datum> results) const;
  double take_step(Step& batch, const runtime::RunOptions& run_options);
  /// Weighs the targets as parts of the batch of all peers.
  Totals normalize(const Step& batch, std::vector<Targets>& targets);
  /// Adds a batch's gradients to the sums from `first_sum` on, and halves `scale` while they
  /// overflow. Returns the loss times the rows.
  double accumulate(const Step& batch, const Slices& slices, const std::vector<Targets>& targets,
                    const Totals& totals, size_t first_sum, double& scale,
                    runtime::RunOptions run_options);
  double step_with_sums(const Step& batch, const Slices& slices, std::vector<Targets>& targets,
                        const runtime::RunOptions& run_options);
  void apply_pending();

  platform::TurnMutex turn_;
  /// Owns the losses and their gradients, so that they leave the graph with the trainer.
  const std::shared_ptr<ir::Overlay> overlay_ = module->add_overlay();
  std::optional<runtime::Runner> runner_;
  std::deque<Program> programs_;
  std::deque<Stacked> stacked_;
  bool may_scale_ = false;
  bool peers_agree_ = false;
  int64_t pending_steps_ = 0;
  std::vector<double> pending_masses_;
  double pending_scale_ = 1;
};

}  // namespace pullback::train
