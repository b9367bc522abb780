#include "tasks/training_progress.h"

#include "data/option_names.h"
#include "tasks/text.h"
#include "train/checkpoint_folder.h"
#include "train/find_rate.h"

namespace pullback::tasks {

double search_rate_visibly(const std::function<Trainer(const optim::Schedule&)>& make,
                           const Dataset& data, FitOptions options, int64_t accumulate,
                           const Monitor& monitor) {
  const int64_t steps = train::steps_in_trial(data, options);
  tell(monitor, Monitor::kInfo,
       fmt::format("trying learning rates, for {} each", counted(steps, "step")));
  const int64_t size = std::min(options.batch_size, data.size());
  int64_t done = 0;
  options.on_step = [&](const Progress& at) {
    return advance(monitor, {"trial", done += at.examples, steps * accumulate * size, at.loss});
  };
  const Stopwatch clock;
  const auto on_trial = [&](double rate, double loss) {
    done = 0;
    if (clock.seconds() < 1) return;
    tell(monitor, Monitor::kInfo,
         fmt::format("trial at {:g}: loss {}", rate, metric_text("loss", loss)));
  };
  return train::search_rate(make, data, options, on_trial);
}

History fit_visibly(Trainer& trainer, const Dataset& data, FitOptions options,
                    const Monitor& monitor) {
  const int64_t size = data.size();
  bool started = false;
  Stopwatch clock;
  options.on_step = [&](const Progress& at) {
    const int64_t done = at.epoch * size + std::min(at.step * options.batch_size, size);
    if (!std::exchange(started, true) && done > at.examples)
      note(monitor, fmt::format("resuming in epoch {}, at step {}", at.epoch + 1, at.step));
    const std::string title = fmt::format("epoch {}/{}", at.epoch + 1, options.epochs);
    return advance(monitor, {title, done, options.epochs * size, at.mean_loss});
  };
  std::string warned;
  options.on_epoch = [&](const History& history) {
    if (const std::string& error = history.checkpoint_error; !error.empty() && warned.empty())
      tell(monitor, Monitor::kWarning,
           (warned = error) + "; the training goes on without this checkpoint");
    const Epoch& epoch = history.epochs.back();
    std::string line = fmt::format("epoch {}/{}: loss {}", history.epochs.size(), options.epochs,
                                   metric_text("loss", epoch.loss));
    if (epoch.validation_loss)
      line += ", validation loss " + metric_text("loss", *epoch.validation_loss);
    if (epoch.validation_accuracy)
      line += ", accuracy " + metric_text("accuracy", *epoch.validation_accuracy);
    const int64_t every = divide_up(options.epochs, 20);
    if (std::ssize(history.epochs) % every == 0 || clock.seconds() > 5) {
      tell(monitor, Monitor::kInfo,
           fmt::format("{} ({})", line, duration(std::exchange(clock, {}).seconds())));
    }
    return !monitor.should_stop || !monitor.should_stop();
  };
  const bool had_checkpoints =
      options.resume && !train::CheckpointFolder(options.checkpoint, false).files().empty();
  History history = trainer.fit(data, options);
  if (history.interrupted) {
    const std::string& error = history.checkpoint_error;
    throw Interrupted(options.checkpoint.empty() ? "stopped; nothing was written"
                      : !error.empty()
                          ? "stopped, but " + error
                          : "stopped; " + option("resume") + " goes on from the checkpoint in " +
                                options.checkpoint.string());
  }
  if (history.resumed_steps > 0 && history.resumed_steps == std::ssize(history.losses))
    note(monitor, "the checkpoint had reached the end, so no step was taken");
  if (history.stopped_early)
    note(monitor,
         fmt::format("stopped early: nothing was better than epoch {}", *history.best_epoch + 1));
  if (history.converged)
    note(monitor, fmt::format("converged after {}", counted(std::ssize(history.epochs), "epoch")));
  if (options.resume && history.resumed_steps == 0 && had_checkpoints)
    note(monitor, "no checkpoint held a step that could be read, so the training began afresh");
  if (options.keep_best && history.best_epoch)
    note(monitor, fmt::format("keeping epoch {}", *history.best_epoch + 1));
  return history;
}

}  // namespace pullback::tasks
