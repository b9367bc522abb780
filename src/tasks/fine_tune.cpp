#include "pullback/fine_tune.h"

#include <algorithm>

#include "data/arrays.h"
#include "data/records.h"
#include "dataset/examples.h"
#include "eval/losses.h"
#include "formats/save.h"
#include "pullback/transfer.h"
#include "tasks/objectives.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tasks/training_choices.h"
#include "tasks/training_outputs.h"
#include "tensor/fail.h"

namespace pullback {
namespace tasks {
namespace {

/// One run of `fine_tune`.
class FineTuneRun {
 public:
  FineTuneRun(const Graph& graph, const Data& data, const FineTuneOptions& options,
              const Monitor& monitor)
      : options_(options),
        monitor_(monitor),
        labelled_{{data, options.data, options.feed, options.classes}, options.objective},
        graph_(graph.clone()) {}

  FineTuneResult run() {
    const bool writes = options_.peers.rank == 0;
    if (writes) check_outputs(options_, labelled_.sources, graph_);
    load_data();
    objectives_ = labelled_.objectives(graph_, *training_);
    if (!options_.train.empty() || !options_.freeze.empty())
      parameters_ = choose_parameters(options_, graph_, objectives_);
    if (options_.lora > 0) add_lora();
    const FitOptions fitting = fit_options();
    const Tensors trained = describe_task(fitting);
    if (writes && !options_.out.empty())
      formats::rehearse_save(tuned(), options_.out, lora_ ? adapted_ : trained);
    result_.before = measure();
    result_.lr = options_.lr ? *options_.lr : probe_rate(fitting);
    const auto [schedule, description] = make_schedule(
        options_, result_.lr, fitting.epochs * divide_up(steps(), options_.accumulate));
    say("optimizer", fmt::format("{} at {:g}{}, {}", options_.optimizer, result_.lr,
                                 options_.lr ? "" : " (found by a probe)", description));
    const Stopwatch clock;
    result_.history = fit(make_trainer(schedule, options_.peers), fitting);
    result_.seconds = clock.seconds();
    result_.after = measure();
    finish();
    if (writes) write();
    return std::move(result_);
  }

 private:
  [[nodiscard]] int64_t steps() const { return (training_->size() - 1) / options_.batch_size + 1; }

  [[nodiscard]] bool is_scaled() const {
    return !dataset::examples_of(*training_).preprocessing["scaling"].is_null();
  }

  void say(const std::string& name, const std::string& value) {
    tell(monitor_, Monitor::kInfo, fmt::format("{:<11}{}", name + ':', value));
    result_.settings.emplace_back(name, value);
  }

  void add_head() {
    const std::vector<dataset::LabelInfo>& labels = dataset::examples_of(*training_).labels;
    ObjectiveOptions& objective = labelled_.objective;
    if (labels.size() != 1 || !labels[0].output.empty() || objective.outputs.size() > 1) {
      bad_usage("{} makes one output, for one {} without a name", option("new_head"),
                option("label"));
    }
    const dataset::LabelInfo& info = labels[0];
    const eval::TaskType task =
        !objective.losses.empty()              ? eval::loss_named(objective.losses[0]).task
        : !info.whole || !info.scaling.empty() ? eval::TaskType::kRegression
        : info.row_shape.empty() || info.distributions || info.most > 1 ? eval::TaskType::kClasses
                                                                        : eval::TaskType::kBinary;
    int64_t width = product(info.row_shape);
    if (task == eval::TaskType::kClasses && info.whole && !info.distributions) {
      width = std::max(std::ssize(info.classes), static_cast<int64_t>(info.most) + 1);
      if (info.classes.empty() && width > training_->size() * product(info.row_shape)) {
        fail("{}: labels up to {} are too many for classes; for values, choose mse as {}",
             dataset::name_of(labelled_.sources.data), info.most, option("loss"));
      }
    }
    const Tensors named = labelled_.named_outputs(graph_);
    graph_ = with_new_head(
        graph_, width,
        {named.empty() ? Tensor() : named[0], options_.pool, task == eval::TaskType::kClasses});
    objective.outputs.clear();
    say("new head", fmt::format("{} from {}", counted(width, "output"),
                                counted(graph_["head.weight"].dim(0), "feature")));
  }

  /// Moves the training to a copy, where a new head is trained whole beside LoRA's matrices.
  void add_lora() {
    const auto is_head = [&](const Tensor& weight) {
      return options_.new_head && weight.name().starts_with("head.");
    };
    adapted_ = choose_parameters(options_, graph_, objectives_);
    std::erase_if(adapted_, is_head);
    lora_.emplace(
        graph_, options_.lora,
        LoraOptions{adapted_, options_.lora_alpha, static_cast<std::uint64_t>(options_.seed)});
    original_ = std::exchange(graph_, lora_->graph());
    objectives_ = labelled_.objectives(graph_, *training_);
    parameters_ = lora_->parameters();
    for (const Tensor& weight : graph_.parameters()) {
      if (is_head(weight)) parameters_->push_back(weight);
    }
    say("LoRA", fmt::format("rank {}, on {}", options_.lora,
                            counted(std::ssize(lora_->parameters()) / 2, "weight")));
  }

  void load_data() {
    DataOptions options = labelled_.data_options(graph_);
    options.new_classes = options_.new_head;
    training_ = load_with_notes(labelled_.sources.data, graph_, options, monitor_);
    if (options_.fold_scale && !is_scaled())
      bad_usage("{} needs {}", option("fold_scale"), option("scale"));
    if (options_.new_head) add_head();
    training_->describe_in(graph_);
    const std::optional<data::Numeral> share = data::parse_numeral(options_.validation, '.');
    if (options_.validation_data || (!share && !options_.validation.empty())) {
      DataOptions alike = labelled_.data_options(graph_);
      alike.test = true;
      validation_ =
          load_dataset(options_.validation_data.value_or(options_.validation), graph_, alike);
      return;
    }
    // Fewer examples would say little, and would be missed in training.
    constexpr int64_t kFewest = 100;
    const bool needed = options_.patience > 0 || options_.keep_best;
    const auto size = static_cast<double>(training_->size());
    const double fraction = share                                    ? share->value
                            : training_->size() >= kFewest || needed ? std::min(0.1, 10000 / size)
                                                                     : 0;
    if (fraction < 0 || fraction >= 1)
      bad_usage("{}: a fraction is at least 0 and below 1", option("validation"));
    if (fraction == 0 && needed)
      bad_usage("{} and {} need validation data", option("patience"), option("keep_best"));
    if (fraction > 0) std::tie(training_, validation_) = training_->split(fraction, options_.seed);
  }

  [[nodiscard]] FitOptions fit_options() const {
    constexpr int64_t kFewestSteps = 150;
    return {
        .epochs = options_.epochs.value_or(std::max<int64_t>(3, divide_up(kFewestSteps, steps()))),
        .batch_size = options_.batch_size,
        .shuffle = !options_.no_shuffle,
        .validation = validation_,
        .patience = options_.patience,
        .keep_best = options_.keep_best,
        .checkpoint = options_.checkpoint,
        .checkpoint_seconds = options_.checkpoint_seconds,
        .resume = options_.resume,
        .validate_every = options_.validate_every,
        .keep_checkpoints = options_.keep_checkpoints};
  }

  [[nodiscard]] Trainer make_trainer(const optim::Schedule& rate, const Peers& peers = {}) const {
    const Tensors candidates = parameters_ ? *parameters_
                               : options_.lr_scale.empty()
                                   ? Tensors()
                                   : choose_parameters(options_, graph_, objectives_);
    return {graph_,
            objectives_,
            make_optimizer(options_, rate),
            {.parameters = parameters_,
             .threads = options_.threads,
             .seed = static_cast<std::uint64_t>(options_.seed),
             .groups = make_groups(options_, candidates, rate),
             .clip_norm = options_.clip_norm,
             .clip_value = options_.clip_value,
             .accumulate = options_.accumulate,
             .peers = peers}};
  }

  /// Returns the weights that are trained.
  Tensors describe_task(const FitOptions& options) {
    Trainer trainer = make_trainer(0.0);
    for (const std::string& warning : trainer.warnings())
      tell(monitor_, Monitor::kWarning, warning);
    trainer.fit(*training_, {.epochs = 0});  // It finds the labels that are out of range.
    say("data", fmt::format("{}: {}, {} for validation", dataset::name_of(labelled_.sources.data),
                            counted(training_->size(), "example"),
                            validation_ ? "and " + grouped(validation_->size()) : "and none"));
    for (const Objective& objective : objectives_) say("loss", describe(objective));
    for (const Tensor& parameter : trainer.parameters())
      result_.parameter_count += std::max<int64_t>(parameter.size(), 0);
    say("training",
        fmt::format(
            "{} in {}; {} of {} at batch size {}{}", counted(result_.parameter_count, "parameter"),
            counted(std::ssize(trainer.parameters()), "tensor"), counted(options.epochs, "epoch"),
            counted(steps(), "step"), options.batch_size,
            options_.peers.count > 1 ? fmt::format(", on {} processes", options_.peers.count)
                                     : ""));
    return trainer.parameters();
  }

  /// Evaluates on the validation data, or if there is none, on a sample of the training data.
  [[nodiscard]] std::vector<Evaluation> measure() const {
    if (options_.peers.rank != 0) return {};
    constexpr double kSample = 1000;
    const auto size = static_cast<double>(training_->size());
    const Dataset data = validation_          ? *validation_
                         : size > 2 * kSample ? training_->split(kSample / size).second
                                              : *training_;
    return evaluate_visibly(graph_, data, objectives_,
                            {options_.batch_size, options_.objective.top_k, options_.threads},
                            monitor_);
  }

  [[nodiscard]] double probe_rate(FitOptions options) const {
    int64_t done = 0;
    options.on_step = [&](const Progress& progress) {
      return advance(monitor_, {"probing for a learning rate:", done += progress.examples});
    };
    const auto make = [&](const optim::Schedule& rate) { return make_trainer(rate); };
    double rate = options_.peers.rank == 0 ? find_rate(make, *training_, options) : 0;
    if (options_.peers.count > 1) options_.peers.sum(&rate, 1, DType::kFloat64);
    return rate;
  }

  History fit(Trainer trainer, FitOptions options) const {
    const int64_t size = training_->size();
    bool started = false;
    Stopwatch clock;
    options.on_step = [&](const Progress& at) {
      const int64_t done = at.epoch * size + std::min(at.step * options.batch_size, size);
      if (!std::exchange(started, true) && done > at.examples)
        note(monitor_, fmt::format("resuming in epoch {}, at step {}", at.epoch + 1, at.step));
      const std::string title = fmt::format("epoch {}/{}", at.epoch + 1, options.epochs);
      return advance(monitor_, {title, done, options.epochs * size, at.mean_loss});
    };
    std::string warned;
    options.on_epoch = [&](const History& history) {
      if (const std::string& error = history.checkpoint_error; !error.empty() && warned.empty())
        tell(monitor_, Monitor::kWarning,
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
        tell(monitor_, Monitor::kInfo,
             fmt::format("{} ({})", line, duration(std::exchange(clock, {}).seconds())));
      }
      return !monitor_.should_stop || !monitor_.should_stop();
    };
    History history = trainer.fit(*training_, options);
    if (history.interrupted) {
      const std::string& error = history.checkpoint_error;
      throw Interrupted(options_.checkpoint.empty() ? "stopped; nothing was written"
                        : !error.empty()
                            ? "stopped, but " + error
                            : "stopped; " + option("resume") + " goes on from the checkpoint in " +
                                  options_.checkpoint);
    }
    if (history.resumed_steps > 0 && history.resumed_steps == std::ssize(history.losses))
      note(monitor_, "the checkpoint had reached the end, so no step was taken");
    if (history.stopped_early)
      note(monitor_,
           fmt::format("stopped early: nothing was better than epoch {}", *history.best_epoch + 1));
    if (options.keep_best && history.best_epoch)
      note(monitor_, fmt::format("keeping epoch {}", *history.best_epoch + 1));
    return history;
  }

  /// The graph to save.
  [[nodiscard]] Graph tuned() const {
    const Graph whole = original_.value_or(graph_);
    return options_.fold_scale ? fold_scale(whole) : whole;
  }

  void finish() {
    if (lora_) lora_->merge();
    result_.graph = tuned();
    result_.title =
        fmt::format("{}tuned from {}", options_.out.empty() ? "A model " : options_.out + ", ",
                    name_of(graph_));
    result_.notes = training_->notes();
    result_.objectives = objectives_;
    result_.pictures = dataset::examples_of(*training_).picture_files;
    result_.optimizer = options_.optimizer;
    result_.examples = training_->size();
    result_.validated = validation_.has_value();
    result_.worse = loss_change(result_) > 0;
    result_.settings.emplace_back("measured on", measured_on());
    if (result_.worse) result_.settings.emplace_back("warning", warning());
  }

  [[nodiscard]] std::string measured_on() const {
    return validation_ ? "the validation data" : "training data";
  }

  [[nodiscard]] std::string warning() const {
    return "the tuned model is worse than the original on " + measured_on();
  }

  void write() {
    if (!options_.out.empty()) {
      require_better_than_source(result_, options_.out);
      save_or_rescue(result_.graph, result_.file = options_.out, monitor_);
    }
    if (is_scaled() && !options_.fold_scale) {
      note(monitor_,
           fmt::format("other runtimes must scale the columns alike; {} puts that into the model",
                       option("fold_scale")));
    }
    if (result_.worse) tell(monitor_, Monitor::kWarning, warning() + "; " + advice_if_worse());
    if (!options_.report.empty()) platform::write_file(options_.report, result_.to_html());
  }

  const FineTuneOptions& options_;
  const Monitor& monitor_;
  LabelledData labelled_;
  Graph graph_;
  /// With LoRA, `graph_` is its copy and this is the graph to save.
  std::optional<Graph> original_;
  std::optional<Lora> lora_;
  Tensors adapted_;  ///< The weights of `original_` that LoRA changes.
  std::optional<Dataset> training_;
  std::optional<Dataset> validation_;
  std::vector<Objective> objectives_;
  std::optional<Tensors> parameters_;
  FineTuneResult result_;
};

}  // namespace
}  // namespace tasks

using namespace tasks;

FineTuneResult fine_tune(const Graph& graph, const Data& data, const FineTuneOptions& options,
                         const Monitor& monitor) {
  check_options(options);
  const auto needs = [](const char* one, const char* other) {
    bad_usage("{} needs {}", option(one), option(other));
  };
  if (options.resume && options.checkpoint.empty()) needs("resume", "checkpoint");
  if (!options.pool.empty() && !options.new_head) needs("pool", "new_head");
  if (options.lora_alpha && options.lora == 0) needs("lora_alpha", "lora");
  return FineTuneRun(graph, data, options, monitor).run();
}

}  // namespace pullback
