// The loop over epochs.
#include <chrono>

#include "tensor/fail.h"
#include "train/checkpoint.h"
#include "train/examples.h"
#include "train/metrics.h"
#include "train/shuffle.h"

namespace pullback {
namespace train {
namespace {

using Clock = std::chrono::steady_clock;

class Fit {
 public:
  Fit(Stepper& stepper, const Examples& examples, const FitOptions& options)
      : stepper_(stepper), peers_(stepper.options.peers), examples_(examples), options_(options) {
    if (options.epochs < 0 || options.patience < 0) fail("epochs and patience cannot be negative");
    if (options.validate_every < 1) fail("validate_every must be 1 or more");
    if (options.keep_checkpoints < 0) fail("keep_checkpoints cannot be negative");
    if (!options.validation && (options.patience > 0 || options.keep_best)) {
      fail("early stopping and keeping the best epoch need validation data");
    }
    if (options.resume && options.checkpoint.empty()) fail("resuming needs a checkpoint folder");
    require_same_peers();
    check_labels(examples, stepper.criteria);
    if (options.validation) check_labels(examples_of(*options.validation), stepper.criteria);
    stepper.flush();
    if (!options.checkpoint.empty()) open_checkpoints();
  }

  History run() {
    History& history = state_.history;
    while (state_.position.epoch < options_.epochs && !out_of_patience() && !history.interrupted) {
      history.interrupted = !take_steps() || !end_epoch();
    }
    history.stopped_early = out_of_patience() && state_.position.epoch < options_.epochs;
    if (!history.interrupted && !state_.best.empty()) stepper_.updater->set_weights(state_.best);
    history.losses.resize(state_.position.losses);
    stepper_.peers.add_up(PeerGroup::Topic::kFit, {});  // The others may yet have failed.
    return history;
  }

 private:
  void require_same_peers() const {
    if (stepper_.peers.alone()) return;
    stepper_.require_same_peers();
    const FitOptions& given = options_;
    stepper_.peers.require_same(
        {{"the number of examples", fmt::format("{}", examples_.size)},
         {"the epochs", fmt::format("{}", given.epochs)},
         {"the batch size", fmt::format("{}", given.batch_size)},
         // Peers that make their own batches need no common order.
         {"the seed", examples_.start ? "" : fmt::format("{}", stepper_.options.seed)},
         {"shuffling", fmt::format("{}", given.shuffle)},
         {"validation", fmt::format("{} {} {} {}", given.validation.has_value(),
                                    given.validate_every, given.patience, given.keep_best)},
         {"checkpoints", fmt::format("{} {}", given.checkpoint.empty(), given.resume)}});
  }

  void open_checkpoints() {
    checkpoints_.emplace(stepper_, examples_, options_);
    if (std::optional<FitState> restored =
            options_.resume ? checkpoints_->restore() : std::nullopt) {
      state_ = std::move(*restored);
      state_.history.resumed_steps = std::ssize(state_.history.losses);
    }
    const auto steps = static_cast<double>(state_.history.resumed_steps);
    if (anywhere(sum(steps) != steps * peers_.count)) {
      fail("{}: the peers see different checkpoints; they must share the folder",
           options_.checkpoint.string());
    }
  }

  [[nodiscard]] double sum(double value) const {
    return stepper_.peers.sum(PeerGroup::Topic::kFit, value);
  }

  [[nodiscard]] bool anywhere(bool condition) const { return sum(condition ? 1 : 0) > 0; }

  [[nodiscard]] bool out_of_patience() const {
    const History& history = state_.history;
    return options_.patience > 0 && history.best_epoch && history.epochs.back().validation_loss &&
           std::ssize(history.epochs) - *history.best_epoch > options_.patience;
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
    stepper_.discard();
    save();
  }

  /// Calls back, with a checkpoint if that throws.
  template <class Work>
  auto guarded(Work work) {
    try {
      return work();
    } catch (const Diverged&) {
      throw;
    } catch (...) {
      stop();
      throw;
    }
  }

  bool take_steps() {
    const std::uint64_t seed =
        mix({stepper_.options.seed, static_cast<std::uint64_t>(stepper_.updater->epochs)});
    Position at = state_.position;
    Batches batches(examples_,
                    {options_.batch_size, options_.shuffle ? std::optional(seed) : std::nullopt,
                     seed, peers_.rank, peers_.count},
                    at.step);
    while (const std::optional<Batch> batch = guarded([&] { return batches.next(); })) {
      Step step = resolve(*stepper_.module, *batch);
      const int64_t rows = examples_.start ? step.rows() : batches.rows_in(at.step);
      const double loss = stepper_.step(step);
      state_.history.losses.push_back(static_cast<float>(loss));
      at = {at.epoch, at.step + 1, at.loss_sum + loss * static_cast<double>(rows),
            at.examples + static_cast<double>(rows), at.losses + 1};
      if (!stepper_.pending()) state_.position = at;
      const Progress progress{at.epoch,
                              at.step,
                              batches.count(),
                              rows,
                              loss,
                              at.loss_sum / at.examples,
                              stepper_.updater->rate};
      if (anywhere(options_.on_step && !guarded([&] { return options_.on_step(progress); }))) {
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
    stepper_.flush();
    state_.position = at;
    return true;
  }

  bool end_epoch() {
    const Position at = state_.position;
    History& history = state_.history;
    Epoch epoch{at.loss_sum / at.examples, stepper_.updater->rate};
    const bool due =
        (at.epoch + 1) % options_.validate_every == 0 || at.epoch + 1 == options_.epochs;
    if (options_.validation && due) {
      const std::vector<Evaluation> results =
          evaluate(stepper_.module, stepper_.criteria, examples_of(*options_.validation),
                   {.batch_size = options_.batch_size, .threads = stepper_.options.threads});
      // Peers must come to the same decisions, whatever their rounding.
      epoch.validation_loss = sum(peers_.rank == 0 ? total_loss(stepper_.criteria, results) : 0);
      const Task task = stepper_.criteria[0].task();
      if (task == Task::kClasses || task == Task::kBinary)
        epoch.validation_accuracy = results[0]["accuracy"];
      if (!history.best_epoch ||
          epoch.validation_loss < history.epochs[*history.best_epoch].validation_loss) {
        history.best_epoch = at.epoch;
        if (options_.keep_best) state_.best = stepper_.updater->weights();
      }
    }
    history.epochs.push_back(epoch);
    state_.position = {.epoch = at.epoch + 1, .losses = at.losses};
    ++stepper_.updater->epochs;
    save();
    return !anywhere(options_.on_epoch && !options_.on_epoch(history));
  }

  Stepper& stepper_;
  const Peers& peers_;
  const Examples& examples_;
  const FitOptions& options_;
  FitState state_;
  std::optional<Checkpoints> checkpoints_;
  Clock::time_point saved_ = Clock::now();
};

}  // namespace
}  // namespace train

History Trainer::fit(const Dataset& data, const FitOptions& options) {
  const auto turn = stepper_->take_turn();
  return stepper_->peers.together(
      [&] { return train::Fit(*stepper_, train::examples_of(data), options).run(); });
}

}  // namespace pullback
