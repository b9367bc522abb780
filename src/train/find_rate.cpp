// The search for a learning rate.
#include "train/find_rate.h"

#include <algorithm>
#include <cmath>

#include "eval/evaluate.h"
#include "tensor/fail.h"
#include "train/convergence.h"
#include "train/trainer.h"

namespace pullback {
namespace train {
namespace {

/// Tries learning rates, each from the same weights and on the same batches.
class RateTrials {
 public:
  using Make = std::function<Trainer(const optim::Schedule&)>;

  RateTrials(const Make& make, const Dataset& data, const FitOptions& options)
      : make_(make), options_(options), training_(data), validation_(data) {
    if (data.size() == kUnknown) fail("the search for a rate needs a data set that has a size");
    if (options.batch_size < 1)
      fail("the batch size must be 1 or more, not {}", options.batch_size);
    steps_ = steps_in_trial(data, options);
    brief_ = options.epochs * divide_up(data.size(), options.batch_size) >= 4 * steps_;
    const double held_out = std::max<double>(128, static_cast<double>(steps_) * 8);
    if (data.size() >= 50) {
      std::tie(training_, validation_) =
          data.split(std::min(0.25, held_out / static_cast<double>(data.size())));
    }
  }

  /// Whether the training will be much longer than a trial.
  [[nodiscard]] bool brief() const { return brief_; }

  /// The loss below which one trial is as good as another. Known after the first.
  [[nodiscard]] double negligible() const { return negligible_; }

  /// Whether the model is small, and no trial so far has predicted values much better than their
  /// mean does.
  [[nodiscard]] bool small_and_ignorant() const {
    constexpr int64_t kSmall = 1'000'000;
    return size_ < kSmall && best_r2_ && *best_r2_ < 0.1;
  }

  /// The validation loss after a short training whose learning rate peaks at `rate`.
  double loss_at(double rate) {
    const int64_t steps = rate == 0 ? 0 : steps_;
    Trainer trainer = make_(optim::cosine(rate, 3 * steps_ / 2).warm_up(divide_up(steps_, 4)));
    TrainerImpl& impl = impl_of(trainer);
    negligible_ = negligible_loss(impl.criteria, validation_.size());
    size_ = 0;
    for (const Tensor& weight : trainer.parameters()) size_ += weight.size();
    struct Restore {
      Updater& updater;
      ArraysByName weights = updater.weights();
      ~Restore() { updater.set_weights(weights); }
    } restore{*impl.updater};
    const auto go_on = [&](const Progress& progress) {
      if (options_.on_step && !options_.on_step(progress))
        throw Interrupted("the search for a rate was stopped");
      return trainer.updates() < steps;
    };
    try {
      trainer.fit(training_,
                  {.epochs = steps, .batch_size = options_.batch_size, .on_step = go_on});
      const std::vector<Evaluation> found =
          eval::evaluate(impl.module, impl.criteria, dataset::examples_of(validation_),
                         {.batch_size = options_.batch_size,
                          .threads = impl.options.threads,
                          .precision = impl.options.precision,
                          .device = impl.options.device});
      for (const Evaluation& one : found) {
        for (const auto& [name, value] : one.metrics) {
          if (name == "r2") best_r2_ = std::fmax(best_r2_.value_or(value), value);
        }
      }
      return eval::total_loss(impl.criteria, found);
    } catch (const eval::Diverged&) {
      if (trainer.updates() == 0) throw;
      return INFINITY;
    }
  }

 private:
  const Make& make_;
  const FitOptions& options_;
  Dataset training_;
  Dataset validation_;
  int64_t steps_ = 0;
  bool brief_ = false;
  double negligible_ = 0;
  int64_t size_ = 0;
  std::optional<double> best_r2_;
};

}  // namespace

int64_t steps_in_trial(const Dataset& data, const FitOptions& options) {
  return std::clamp<int64_t>(options.epochs * divide_up(data.size(), options.batch_size) / 20, 10,
                             100);
}

double search_rate(const std::function<Trainer(const optim::Schedule&)>& make, const Dataset& data,
                   const FitOptions& options, const TrialObserver& on_trial) {
  constexpr double kRates[] = {1e-7, 3e-7, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4,
                               1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1};
  constexpr int kGentle = 4;
  constexpr int kFirst = 7;
  constexpr int kUsual = 8;
  RateTrials trials(make, data, options);
  std::optional<double> losses[std::size(kRates)];
  const auto loss_at = [&](int index) {
    if (!losses[index]) {
      losses[index] = trials.loss_at(kRates[index]);
      if (on_trial) on_trial(kRates[index], *losses[index]);
    }
    return std::max(*losses[index], trials.negligible());
  };
  const double untrained = trials.loss_at(0);
  if (untrained <= trials.negligible()) return kRates[kGentle];
  int best = kFirst;
  double lowest = loss_at(best);
  const auto climb = [&](int direction) {
    while (best + direction >= 0 && best + direction < std::ssize(kRates)) {
      // Of two learning rates that both fit the data, the lower keeps more of what the model knew.
      const bool fits = lowest == trials.negligible();
      if (fits && (direction > 0 || best <= kGentle)) return;
      const double loss = loss_at(best + direction);
      // Among learning rates that diverge, the losses differ only by chance. So the search goes on
      // downwards until one does not diverge.
      const bool diverges = direction < 0 && !(lowest <= 2 * std::abs(untrained));
      if (!(loss < lowest) && !(fits && loss == lowest) && !diverges) return;
      best += direction;
      lowest = loss;
    }
  };
  if (lowest < untrained) climb(1);
  if (best == kFirst) climb(-1);
  // A short trial favours a learning rate that is barely stable, at which a long run may diverge.
  if (trials.brief()) best = std::max(best - 1, 0);
  // An untrained model learns the mean first, at any rate, so its trials differ only by chance. It
  // has nothing to forget, and would stay at the mean with a low rate.
  if (best < kUsual && trials.small_and_ignorant() && loss_at(kUsual) <= 1.25 * lowest)
    best = kUsual;
  return kRates[best];
}

}  // namespace train

double find_rate(const std::function<Trainer(const optim::Schedule&)>& make, const Dataset& data,
                 const FitOptions& options) {
  return train::search_rate(make, data, options, {});
}

}  // namespace pullback
