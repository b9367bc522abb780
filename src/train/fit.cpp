// The loop over epochs.
#include <chrono>

#include "data/shuffle.h"
#include "dataset/examples.h"
#include "eval/evaluate.h"
#include "tensor/fail.h"
#include "train/checkpoint.h"
#include "train/convergence.h"

namespace pullback {
namespace train {
namespace {

using Clock = std::chrono::steady_clock;

class Fit {
 public:
  Fit(TrainerImpl& trainer, const dataset::Examples& examples, const FitOptions& options)
      : trainer_(trainer), peers_(trainer.options.peers), examples_(examples), options_(options) {
    if (options.epochs < 0 || options.patience < 0) fail("epochs and patience cannot be negative");
    if (options.validate_every < 1) fail("validate_every must be 1 or more");
    if (options.keep_checkpoints < 0) fail("keep_checkpoints cannot be negative");
    if (!options.validation && (options.patience > 0 || options.keep_best)) {
      fail("early stopping and keeping the best epoch need validation data");
    }
    if (options.resume && options.checkpoint.empty()) fail("resuming needs a checkpoint folder");
    require_same_peers();
    eval::check_labels(examples, trainer.criteria);
    if (options.validation)
      eval::check_labels(dataset::examples_of(*options.validation), trainer.criteria);
    trainer.flush();
    if (!options.checkpoint.empty()) open_checkpoints();
  }

  History run() {
    History& history = state_.history;
    const auto is_unfinished = [&] { return state_.position.epoch < options_.epochs; };
    while (is_unfinished() && !out_of_patience() && !converged() && !history.interrupted) {
      history.interrupted = !take_steps() || !end_epoch();
    }
    history.stopped_early = is_unfinished() && out_of_patience();
    history.converged = is_unfinished() && !history.stopped_early && converged();
    if (!history.interrupted && !state_.best.empty()) trainer_.updater->set_weights(state_.best);
    history.losses.resize(state_.position.losses);
    trainer_.peers.all_reduce(PeerGroup::Topic::kFit, {});  // Another peer may still fail.
    return history;
  }

 private:
  void require_same_peers() const {
    if (trainer_.peers.alone()) return;
    trainer_.require_same_peers();
    const FitOptions& given = options_;
    trainer_.peers.require_same(
        {{"the number of examples", fmt::format("{}", examples_.size)},
         {"the epochs", fmt::format("{}", given.epochs)},
         {"the batch size", fmt::format("{}", given.batch_size)},
         // Peers that make their own batches need no common order.
         {"the seed", examples_.start ? "" : fmt::format("{}", trainer_.options.seed)},
         {"shuffling", fmt::format("{}", given.shuffle)},
         {"validation",
          fmt::format("{} {} {} {} {}", given.validation.has_value(), given.validate_every,
                      given.patience, given.keep_best, given.stop_when_converged)},
         {"checkpoints", fmt::format("{} {}", given.checkpoint.empty(), given.resume)}});
  }

  void open_checkpoints() {
    checkpoints_.emplace(trainer_, examples_, options_);
    if (std::optional<FitState> restored =
            options_.resume ? checkpoints_->restore() : std::nullopt) {
      state_ = std::move(*restored);
      state_.history.resumed_steps = std::ssize(state_.history.losses);
    }
    const auto steps = static_cast<double>(state_.history.resumed_steps);
    if (on_any_peer(sum(steps) != steps * peers_.count)) {
      fail("{}: the peers see different checkpoints; they must share the folder",
           options_.checkpoint.string());
    }
  }

  [[nodiscard]] double sum(double value) const {
    return trainer_.peers.sum(PeerGroup::Topic::kFit, value);
  }

  [[nodiscard]] bool on_any_peer(bool condition) const { return sum(condition ? 1 : 0) > 0; }

  [[nodiscard]] bool out_of_patience() const {
    const History& history = state_.history;
    return options_.patience > 0 && history.best_epoch && history.epochs.back().validation_loss &&
           std::ssize(history.epochs) - *history.best_epoch > options_.patience;
  }

  [[nodiscard]] bool converged() const {
    return options_.stop_when_converged && state_.position.step == 0 &&
           has_converged(state_.history, negligible_loss(trainer_.criteria, examples_.size),
                         options_.epochs);
  }

  /// A checkpoint is there to save work, so one that fails does not end the training.
  void save() {
    state_.history.checkpoint_error.clear();
    try {
      if (checkpoints_ && peers_.rank == 0) checkpoints_->save(state_, options_.keep_checkpoints);
    } catch (const Error& error) {
      state_.history.checkpoint_error = error.what();
    }
    saved_ = Clock::now();
  }

  /// Goes back to the last update, which is the last point that a checkpoint can hold.
  void stop() {
    trainer_.discard();
    save();
  }

  /// Calls the user's code, and saves a checkpoint if that throws.
  template <class Work>
  auto saving_on_error(Work work) {
    try {
      return work();
    } catch (const eval::Diverged&) {
      throw;
    } catch (...) {
      stop();
      throw;
    }
  }

  bool take_steps() {
    const std::uint64_t seed =
        data::mix({trainer_.options.seed, static_cast<std::uint64_t>(trainer_.updater->epochs)});
    FitPosition at = state_.position;
    dataset::DataLoader batches(
        examples_,
        {options_.batch_size, options_.shuffle ? std::optional(seed) : std::nullopt, seed,
         peers_.rank, peers_.count},
        at.step);
    while (const std::optional<Batch> batch = saving_on_error([&] { return batches.next(); })) {
      dataset::ResolvedBatch step = dataset::resolve(*trainer_.module, *batch);
      const int64_t rows =
          examples_.start ? step.rows(trainer_.batch_axes()) : batches.rows_in(at.step);
      const double loss = trainer_.step(step);
      state_.history.losses.push_back(static_cast<float>(loss));
      at = {at.epoch, at.step + 1, at.loss_sum + loss * static_cast<double>(rows),
            at.examples + static_cast<double>(rows), at.losses + 1};
      if (!trainer_.pending()) state_.position = at;
      const Progress progress{at.epoch,
                              at.step,
                              batches.count(),
                              rows,
                              loss,
                              at.loss_sum / at.examples,
                              trainer_.updater->rate};
      if (on_any_peer(options_.on_step &&
                      !saving_on_error([&] { return options_.on_step(progress); }))) {
        stop();
        return false;
      }
      if (checkpoints_ && std::chrono::duration<double>(Clock::now() - saved_).count() >=
                              options_.checkpoint_seconds) {
        save();
      }
    }
    if (at.step == 0)
      fail("epoch {} has no batches; a generator serves for only one", at.epoch + 1);
    trainer_.flush();
    state_.position = at;
    return true;
  }

  [[nodiscard]] std::vector<Evaluation> validate() const {
    if (trainer_.validate) return trainer_.validate();
    return eval::evaluate(trainer_.module, trainer_.criteria,
                          dataset::examples_of(*options_.validation),
                          {.batch_size = options_.batch_size,
                           .threads = trainer_.options.threads,
                           .precision = trainer_.options.precision,
                           .device = trainer_.options.device});
  }

  bool end_epoch() {
    const FitPosition at = state_.position;
    History& history = state_.history;
    Epoch epoch{at.loss_sum / at.examples, trainer_.updater->rate};
    const bool due =
        (at.epoch + 1) % options_.validate_every == 0 || at.epoch + 1 == options_.epochs;
    if (options_.validation && due) {
      const std::vector<Evaluation> results = validate();
      // Peers must come to the same decisions, whatever their rounding.
      epoch.validation_loss =
          sum(peers_.rank == 0 ? eval::total_loss(trainer_.criteria, results) : 0);
      for (const auto& [name, value] : results[0].metrics) {
        if (name == "accuracy") epoch.validation_accuracy = value;
      }
      if (!history.best_epoch ||
          epoch.validation_loss < history.epochs[*history.best_epoch].validation_loss) {
        history.best_epoch = at.epoch;
        if (options_.keep_best) state_.best = trainer_.updater->weights();
      }
    }
    history.epochs.push_back(epoch);
    state_.position = {.epoch = at.epoch + 1, .losses = at.losses};
    ++trainer_.updater->epochs;
    save();
    return !on_any_peer(options_.on_epoch && !options_.on_epoch(history));
  }

  TrainerImpl& trainer_;
  const Peers& peers_;
  const dataset::Examples& examples_;
  const FitOptions& options_;
  FitState state_;
  std::optional<Checkpoints> checkpoints_;
  Clock::time_point saved_ = Clock::now();
};

}  // namespace
}  // namespace train

History Trainer::fit(const Dataset& data, const FitOptions& options) {
  const auto turn = impl_->take_turn();
  return impl_->peers.together(
      [&] { return train::Fit(*impl_, dataset::examples_of(data), options).run(); });
}

}  // namespace pullback
