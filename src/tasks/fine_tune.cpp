#include "pullback/fine_tune.h"

#include <algorithm>

#include "analysis/embeddings.h"
#include "analysis/named_loss.h"
#include "dataset/examples.h"
#include "formats/save.h"
#include "graph/access.h"
#include "graph/edited_source.h"
#include "pullback/transfer.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tasks/training_choices.h"
#include "tasks/training_data.h"
#include "tasks/training_outputs.h"
#include "tasks/training_progress.h"
#include "tasks/training_quantized.h"
#include "tasks/training_scaling.h"
#include "tasks/training_verdict.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"
#include "train/checkpoint.h"
#include "train/trainer.h"
#include "transform/dense_weights.h"
#include "transform/fold_scale.h"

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
        graph_(graph.clone()),
        scaling_(graph_, options) {}

  FineTuneResult run() {
    const bool writes = options_.peers.rank == 0;
    if (writes) check_outputs(options_, labelled_.sources, graph_);
    if (options_.resume) earlier_ = train::earlier_run(options_.checkpoint);
    load_data();
    if (QuantizedRun::applies_to(graph_)) {
      train_float_twin();
    } else if (!options_.train.empty() || !options_.freeze.empty() || options_.lora > 0) {
      parameters_ = choose_parameters(options_, graph_, objectives_);
    }
    if (options_.lora > 0) add_lora();
    const FitOptions fitting = fit_options();
    const Tensors trained = describe_task(fitting);
    if (writes && !options_.out.empty())
      rehearse_save(quantized_ ? quantized_->chosen() : lora_ ? adapted_ : trained);
    result_.before = measure(scaling_.empty() ? measured() : scaling_.original(whole()));
    const Stopwatch clock;
    result_.history = fit(choose_rates(fitting, trained), fitting);
    result_.seconds = clock.seconds();
    finish();
    if (writes) write();
    return std::move(result_);
  }

 private:
  [[nodiscard]] int64_t batch_size() const { return batch_size_for(options_, *training_); }
  [[nodiscard]] int64_t steps() const { return (training_->size() - 1) / batch_size() + 1; }

  /// The graph that gets the trained weights.
  [[nodiscard]] const Graph& whole() const {
    return quantized_ ? quantized_->graph() : original_ ? *original_ : graph_;
  }
  /// Rounding changes what a quantised graph has learned, so that is measured as it is written.
  /// So is a language model, since LoRA's copy lacks the decoder that takes a cache.
  [[nodiscard]] const Graph& measured() const {
    return quantized_ || dataset::examples_of(*training_).language ? whole() : graph_;
  }

  /// Gives `whole` what has been learned so far.
  void update_whole() {
    if (lora_) lora_->merge();
    if (quantized_) quantized_->update(*training_, batch_size());
  }

  void say(const std::string& name, const std::string& value) {
    tell(monitor_, Monitor::kInfo, fmt::format("{:<11}{}", name + ':', value));
    result_.settings.emplace_back(name, value);
  }

  [[nodiscard]] bool is_head(const Tensor& weight) const {
    return options_.new_head && (weight.name() == "head.weight" || weight.name() == "head.bias");
  }

  void train_float_twin() {
    const ThreadLimit limit(options_.threads);
    check_output_ranges(objectives_, *training_, monitor_);
    quantized_.emplace(graph_, objectives_, options_, monitor_);
    graph_ = quantized_->twin();
    objectives_ = quantized_->objectives();
    parameters_ = quantized_->parameters();
    say("quantised", quantized_->description());
  }

  /// Moves the training to a copy, where a new head is trained whole beside LoRA's matrices.
  void add_lora() {
    adapted_ = *parameters_;
    std::erase_if(adapted_, [&](const Tensor& weight) { return is_head(weight); });
    // Quantised weights have their matrices already.
    parameters_ = quantized_ ? quantized_->thin_matrices() : Tensors();
    if (parameters_->empty() || transform::has_lora_layers(graph_, adapted_, options_.lora)) {
      lora_.emplace(
          graph_, options_.lora,
          LoraOptions{adapted_, options_.lora_alpha, static_cast<std::uint64_t>(options_.seed)});
      original_ = std::exchange(graph_, lora_->graph());
      objectives_ = labelled_.objectives(graph_, *training_);
      for (Tensor& thin : *parameters_) thin = graph_[thin.name()];
      for (const Tensor& thin : lora_->parameters()) parameters_->push_back(thin);
    }
    say("LoRA", fmt::format("rank {}, on {}", options_.lora,
                            counted(std::ssize(*parameters_) / 2, "weight")));
    for (const Tensor& weight : options_.new_head ? graph_.parameters() : Tensors()) {
      if (is_head(weight)) parameters_->push_back(weight);
    }
  }

  void load_data() {
    labelled_.sources.given.scale = scaling_.option_for_reading();
    if (options_.new_head) analysis::forget_named_losses(*ir::module_of(graph_));
    DataOptions options = labelled_.data_options(graph_);
    options.new_classes = options_.new_head;
    if (!options_.pool.empty() && !options_.new_head)
      ir::set_metadata(*ir::module_of(graph_), analysis::kPoolingKey, options_.pool);
    const Dataset all = load_with_notes(labelled_.sources.data, graph_, options, monitor_);
    check_pair_options(all, options_, monitor_);
    if (options_.new_head) {
      graph_ = with_head_for(all, graph_, labelled_, options_.pool);
      require_place_for_head(graph_, options_.out);
      labelled_.objective.outputs.clear();
      const Tensor weight = graph_["head.weight"];
      const int64_t outputs = graph_["head.bias"].dim(0);
      say("new head", fmt::format("{} from {}", counted(outputs, "output"),
                                  counted(weight.dim(0) * weight.dim(1) / outputs, "feature")));
    }
    all.describe_in(graph_);
    objectives_ = labelled_.objectives(graph_, all);
    raw_ = split_for_training(all, graph_, labelled_, options_);
    scaling_.fit(graph_, objectives_, all, raw_->training, earlier_, monitor_);
    if (options_.fold_scale && scaling_.empty() &&
        dataset::examples_of(all).preprocessing["scaling"].is_null() &&
        dataset::folded_scaling(*ir::module_of(graph_)).empty()) {
      bad_usage("{} needs {}", option("fold_scale"), option("scale"));
    }
    training_ = scaling_.apply(raw_->training);
    if (raw_->validation) validation_ = scaling_.apply(*raw_->validation);
  }

  [[nodiscard]] FitOptions fit_options() const {
    const bool keep_best = options_.keep_best || (validation_ && !options_.keep_last &&
                                                  (!earlier_ || earlier_->keep_best));
    const int64_t fewest = fewest_steps(graph_, *training_, keep_best);
    return {.epochs = options_.epochs.value_or(std::max<int64_t>(3, divide_up(fewest, steps()))),
            .batch_size = batch_size(),
            .shuffle = !options_.no_shuffle,
            .validation = validation_,
            .patience = options_.patience,
            .keep_best = keep_best,
            .checkpoint = options_.checkpoint,
            .checkpoint_seconds = options_.checkpoint_seconds,
            .resume = options_.resume,
            .validate_every = options_.validate_every,
            .keep_checkpoints = options_.keep_checkpoints,
            .stop_when_converged = !options_.epochs};
  }

  [[nodiscard]] TrainerOptions trainer_options(const optim::Schedule& rate) const {
    const Tensors candidates = parameters_ ? *parameters_
                               : options_.lr_scale.empty()
                                   ? Tensors()
                                   : choose_parameters(options_, graph_, objectives_);
    return {.parameters = parameters_,
            .threads = options_.threads,
            .seed = static_cast<std::uint64_t>(options_.seed),
            .groups = make_groups(options_, candidates, rate),
            .clip_norm = options_.clip_norm,
            .clip_value = options_.clip_value,
            .accumulate = options_.accumulate,
            .device = options_.device,
            .precision = options_.precision,
            .dropout = options_.dropout,
            .train_norms = options_.train_norms};
  }

  [[nodiscard]] Trainer make_trainer(const optim::Schedule& rate, const TrainerOptions& how) const {
    return {graph_, objectives_, make_optimizer(options_, rate), how};
  }

  /// Returns the trainer for the run itself.
  Trainer choose_rates(const FitOptions& fitting, const Tensors& trained) {
    Tensors head;
    Tensors body;
    for (const Tensor& weight : trained) (is_head(weight) ? head : body).push_back(weight);
    // A run that began with one learning rate goes on with one.
    const bool may_split = !head.empty() && (!earlier_ || earlier_->optimizers > 1);
    const std::optional<double> gentle = may_split ? body_rate(options_, body) : std::nullopt;
    const std::optional<double> known =
        options_.lr ? options_.lr : language_model_rate(options_, graph_, *training_);
    const double found =
        known ? *known : search_rate(fitting, gentle ? std::optional(head) : parameters_);
    result_.lr = std::min(found, gentle.value_or(found));

    const int64_t updates = fitting.epochs * divide_up(steps(), options_.accumulate);
    const auto [schedule, description] = make_schedule(options_, result_.lr, updates);
    TrainerOptions how = trainer_options(schedule);
    how.peers = options_.peers;
    std::string rates = fmt::format("{:g}{}", found, known ? "" : " (found by trials)");
    if (gentle) {
      how.groups = {
          {head, make_optimizer(options_, make_schedule(options_, found, updates).first)}};
      rates += fmt::format(" for the head and {:g} for the rest", result_.lr);
    }
    say("optimizer", fmt::format("{} at {}, {}", options_.optimizer, rates, description));
    return make_trainer(schedule, how);
  }

  /// Returns the weights that are trained.
  Tensors describe_task(const FitOptions& options) {
    Trainer trainer = make_trainer(0.0, trainer_options(0.0));
    for (const std::string& warning : trainer.warnings())
      tell(monitor_, Monitor::kWarning, warning);
    trainer.fit(*training_, {.epochs = 0});  // It finds the labels that are out of range.
    say("data", fmt::format("{}: {}, {} for validation", dataset::name_of(labelled_.sources.data),
                            counted(training_->size(), "example"),
                            validation_ ? "and " + grouped(validation_->size()) : "and none"));
    for (const Objective& objective : objectives_) say("loss", describe(objective));
    result_.parameter_count = parameter_count(trainer.parameters());
    say("training",
        fmt::format("{} in {}; {}{} of {} at batch size {}{}",
                    counted(result_.parameter_count, "parameter"),
                    counted(std::ssize(trainer.parameters()), "tensor"),
                    options.stop_when_converged ? "up to " : "", counted(options.epochs, "epoch"),
                    counted(steps(), "step"), options.batch_size,
                    options_.peers.count > 1
                        ? fmt::format(", on {} processes", options_.peers.count)
                        : ""));
    const transform::TrainingMode& mode = train::impl_of(trainer).mode;
    if (options_.dropout) say("dropout", counted(mode.dropouts(), "layer"));
    if (options_.train_norms)
      say("norms", counted(std::ssize(mode.norms()), "layer") + " on each batch's statistics");
    return trainer.parameters();
  }

  /// Evaluates on the validation data, or if there is none, on a sample of the training data.
  /// `graph` takes the data's own units, as the user will run it.
  [[nodiscard]] std::vector<Evaluation> measure(const Graph& graph) const {
    if (options_.peers.rank != 0) return {};
    const Dataset data = raw_->validation ? *raw_->validation : sample_of(raw_->training);
    std::vector<Objective> objectives = objectives_;
    for (Objective& objective : objectives) {
      if (ir::module_of(objective.output) != ir::module_of(graph).get())
        objective.output = graph[objective.output.name()];
    }
    return evaluate_visibly(graph, data, objectives,
                            {.batch_size = batch_size(),
                             .top_k = options_.objective.top_k,
                             .threads = options_.threads,
                             .device = options_.device},
                            monitor_);
  }

  [[nodiscard]] double search_rate(const FitOptions& options,
                                   const std::optional<Tensors>& parameters) const {
    const auto make = [&](const optim::Schedule& rate) {
      TrainerOptions how = trainer_options(rate);
      how.parameters = parameters;
      return make_trainer(rate, how);
    };
    double rate = options_.peers.rank == 0 ? search_rate_visibly(make, *training_, options,
                                                                 options_.accumulate, monitor_)
                                           : 0;
    if (options_.peers.count > 1) options_.peers.sum(&rate, 1, DType::kFloat64);
    return rate;
  }

  History fit(Trainer trainer, const FitOptions& options) {
    if (quantized_ && validation_) {
      train::impl_of(trainer).validate = [&] {
        update_whole();
        return quantized_->evaluate(*validation_, batch_size());
      };
    }
    return fit_visibly(trainer, *training_, options, monitor_);
  }

  /// The graph to save, from the one with the fitted scaling folded in.
  [[nodiscard]] Graph tuned(const Graph& folded) const {
    return options_.fold_scale ? fold_scale(folded) : folded;
  }

  void rehearse_save(const Tensors& changing) const {
    const Graph graph = tuned(scaling_.fold(whole()));
    transform::require_place_for_scaling(graph, options_.out);
    formats::rehearse_save(graph, options_.out, changing);
  }

  void finish() {
    update_whole();
    const Graph folded = scaling_.fold(whole());
    result_.graph = tuned(folded);
    result_.after = measure(scaling_.empty() ? measured() : folded);
    result_.title =
        fmt::format("{}tuned from {}", options_.out.empty() ? "A model " : options_.out + ", ",
                    name_of(graph_));
    result_.notes = training_->notes();
    result_.objectives = objectives_;
    result_.pictures = dataset::examples_of(*training_).picture_file != nullptr;
    result_.optimizer = options_.optimizer;
    result_.examples = training_->size();
    result_.validated = validation_.has_value();
    result_.worse = is_worse(result_);
    result_.settings.emplace_back("measured on", measured_on(result_));
    warnings_ = useless_outputs(result_, *training_, options_);
    if (result_.worse) {
      warnings_.push_back(fmt::format("the tuned model is worse than the original on {}; {}",
                                      measured_on(result_), advice_if_worse()));
    }
    for (const std::string& warning : warnings_) result_.settings.emplace_back("warning", warning);
  }

  void write() {
    if (!options_.out.empty()) {
      require_better_than_source(result_, options_.out);
      save_or_rescue(result_.graph, result_.file = options_.out, monitor_);
    }
    for (const std::string& warning : warnings_) tell(monitor_, Monitor::kWarning, warning);
    if (!options_.report.empty()) platform::write_file(options_.report, result_.to_html());
  }

  const FineTuneOptions& options_;
  const Monitor& monitor_;
  LabelledData labelled_;
  Graph graph_;
  TrainingScaling scaling_;
  /// A resumed run keeps the choices that it began with.
  std::optional<train::EarlierRun> earlier_;
  /// With a quantised graph, `graph_` is its float twin.
  std::optional<QuantizedRun> quantized_;
  /// With LoRA, `graph_` is its copy of this graph.
  std::optional<Graph> original_;
  std::optional<Lora> lora_;
  Tensors adapted_;  ///< The weights of `original_` that LoRA changes.
  std::optional<TrainingSplit> raw_;
  /// The same examples, scaled.
  std::optional<Dataset> training_;
  std::optional<Dataset> validation_;
  std::vector<Objective> objectives_;
  std::optional<Tensors> parameters_;
  FineTuneResult result_;
  std::vector<std::string> warnings_;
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
  if (options.lora_alpha && options.lora == 0) needs("lora_alpha", "lora");
  if (options.keep_best && options.keep_last)
    bad_usage("{} contradicts {}", option("keep_best"), option("keep_last"));
  if (options.train_norms && options.batch_size && *options.batch_size < 2 * options.peers.count) {
    bad_usage("{} needs a {} of two examples or more for each process", option("train_norms"),
              option("batch_size"));
  }
  return FineTuneRun(graph, data, options, monitor).run();
}

}  // namespace pullback
