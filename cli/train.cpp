#include <algorithm>
#include <csignal>

#include "data/arrays.h"
#include "data/records.h"
#include "formats/save.h"
#include "process.h"
#include "pullback/transfer.h"
#include "report.h"
#include "tensor/fail.h"
#include "train/examples.h"
#include "train/losses.h"
#include "train_flags.h"
#include "train_outputs.h"

namespace pullback::cli {
namespace {

/// One run of `train`, from its arguments to the file.
class Training {
 public:
  Training(TrainFlags flags, Peers peers)
      : flags_(std::move(flags)), peers_(std::move(peers)), graph_(flags_.common.load()) {}

  void run() {
    if (peers_.rank == 0) replaces_source_ = check_outputs(flags_, graph_);
    load_data();
    objectives_ = flags_.objective.objectives(graph_, *training_);
    if (!flags_.train.empty() || !flags_.freeze.empty())
      parameters_ = flags_.choose_parameters(graph_, objectives_);
    if (flags_.lora > 0) add_lora();
    FitOptions options = fit_options();
    const Tensors trained = describe_task(options);
    if (peers_.rank == 0)
      formats::rehearse_save(result(), flags_.output, lora_ ? adapted_ : trained);
    catch_signals();
    const std::vector<Evaluation> before = measure();
    const auto [schedule, description] = flags_.make_schedule(
        choose_rate(options), options.epochs * divide_up(steps(), flags_.accumulate));
    say("optimizer", fmt::format("{} at {:g}{}, {}", flags_.optimizer, rate_,
                                 flags_.lr ? "" : " (found by a probe)", description));
    const Stopwatch clock;
    const History history = fit(make_trainer(schedule, peers_), options);
    const double seconds = clock.seconds();
    if (peers_.rank == 0) finish(before, measure(), history, seconds);
  }

 private:
  [[nodiscard]] int64_t steps() const { return (training_->size() - 1) / flags_.batch_size + 1; }

  [[nodiscard]] bool is_scaled() const {
    return !train::examples_of(*training_).preparation["scaling"].is_null();
  }

  void say(const std::string& name, const std::string& value) {
    tell("{:<11}{}\n", name + ':', value);
    settings_.push_back({name, value});
  }

  void add_head() {
    const std::vector<train::LabelFacts>& labels = train::examples_of(*training_).labels;
    ObjectiveFlags& objective = flags_.objective;
    if (labels.size() != 1 || !labels[0].output.empty() || objective.outputs.size() > 1) {
      throw UsageError("--new-head makes one output, for one --label without a name");
    }
    const train::LabelFacts& facts = labels[0];
    const train::Task task =
        !objective.losses.empty()                ? train::formula_named(objective.losses[0]).task
        : !facts.whole || !facts.scaling.empty() ? train::Task::kRegression
        : facts.row_shape.empty() || facts.distributions || facts.most > 1 ? train::Task::kClasses
                                                                           : train::Task::kBinary;
    int64_t width = product(facts.row_shape);
    if (task == train::Task::kClasses && facts.whole && !facts.distributions) {
      width = std::max(std::ssize(facts.classes), static_cast<int64_t>(facts.most) + 1);
      if (facts.classes.empty() && width > training_->size() * product(facts.row_shape)) {
        fail("{}: labels up to {} are too many for classes; for values, give --loss mse",
             objective.path, facts.most);
      }
    }
    const Tensors named = objective.named_outputs(graph_);
    graph_ = with_new_head(
        graph_, width,
        {named.empty() ? Tensor() : named[0], flags_.pool, task == train::Task::kClasses});
    objective.outputs.clear();
    say("new head", fmt::format("{} from {}", counted(width, "output"),
                                counted(graph_["head.weight"].dim(0), "feature")));
  }

  /// Moves the training to a copy, where a new head is trained whole beside the thin matrices.
  void add_lora() {
    const auto is_head = [&](const Tensor& weight) {
      return flags_.new_head && weight.name().starts_with("head.");
    };
    adapted_ = flags_.choose_parameters(graph_, objectives_);
    std::erase_if(adapted_, is_head);
    lora_.emplace(
        graph_, flags_.lora,
        LoraOptions{adapted_, flags_.lora_alpha, static_cast<std::uint64_t>(flags_.seed)});
    original_ = std::exchange(graph_, lora_->graph());
    objectives_ = flags_.objective.objectives(graph_, *training_);
    parameters_ = lora_->parameters();
    for (const Tensor& weight : graph_.parameters()) {
      if (is_head(weight)) parameters_->push_back(weight);
    }
    say("LoRA", fmt::format("rank {}, on {}", flags_.lora,
                            counted(std::ssize(lora_->parameters()) / 2, "weight")));
  }

  void load_data() {
    DataOptions options = flags_.objective.data_options(graph_);
    options.new_classes = flags_.new_head;
    training_ = load_with_notes(flags_.objective.path, graph_, options);
    if (flags_.fold_scale && !is_scaled()) throw UsageError("--fold-scale needs --scale");
    if (flags_.new_head) add_head();
    training_->describe_in(graph_);
    const std::optional<data::Numeral> share = data::parse_numeral(flags_.validation, '.');
    if (!share && !flags_.validation.empty()) {
      DataOptions alike = flags_.objective.data_options(graph_);
      alike.test = true;
      validation_ = load_dataset(flags_.validation, graph_, alike);
      return;
    }
    // Fewer examples would say little, and would be missed in training.
    constexpr int64_t kFewest = 100;
    const bool needed = flags_.patience > 0 || flags_.keep_best;
    const auto size = static_cast<double>(training_->size());
    const double fraction = share                                    ? share->value
                            : training_->size() >= kFewest || needed ? std::min(0.1, 10000 / size)
                                                                     : 0;
    if (fraction < 0 || fraction >= 1)
      throw UsageError("--validation: a fraction is at least 0 and below 1");
    if (fraction == 0 && needed)
      throw UsageError("--patience and --keep-best need validation data");
    if (fraction > 0) std::tie(training_, validation_) = training_->split(fraction, flags_.seed);
  }

  [[nodiscard]] FitOptions fit_options() const {
    constexpr int64_t kFewestSteps = 150;
    return {
        .epochs = flags_.epochs.value_or(std::max<int64_t>(3, divide_up(kFewestSteps, steps()))),
        .batch_size = flags_.batch_size,
        .shuffle = !flags_.in_order,
        .validation = validation_,
        .patience = flags_.patience,
        .keep_best = flags_.keep_best,
        .checkpoint = flags_.checkpoint,
        .checkpoint_seconds = flags_.checkpoint_seconds,
        .resume = flags_.resume,
        .validate_every = flags_.validate_every,
        .keep_checkpoints = flags_.keep_checkpoints};
  }

  [[nodiscard]] Trainer make_trainer(const optim::Schedule& rate, const Peers& peers = {}) const {
    const Tensors candidates = parameters_ ? *parameters_
                               : flags_.lr_scales.empty()
                                   ? Tensors()
                                   : flags_.choose_parameters(graph_, objectives_);
    return {graph_,
            objectives_,
            flags_.make_optimizer(rate),
            {.parameters = parameters_,
             .threads = flags_.common.threads,
             .seed = static_cast<std::uint64_t>(flags_.seed),
             .groups = flags_.make_groups(candidates, rate),
             .clip_norm = flags_.clip_norm,
             .clip_value = flags_.clip_value,
             .accumulate = flags_.accumulate,
             .peers = peers}};
  }

  /// Returns the weights that are trained.
  Tensors describe_task(const FitOptions& options) {
    Trainer trainer = make_trainer(0.0);
    for (const std::string& warning : trainer.warnings()) note(warning);
    trainer.fit(*training_, {.epochs = 0});  // It finds the labels that are out of range.
    say("data", fmt::format("{}: {}, {} for validation", flags_.objective.path,
                            counted(training_->size(), "example"),
                            validation_ ? "and " + grouped(validation_->size()) : "and none"));
    for (const Objective& objective : objectives_) say("loss", describe(objective));
    for (const Tensor& parameter : trainer.parameters())
      weights_ += std::max<int64_t>(parameter.size(), 0);
    say("training",
        fmt::format("{} in {}; {} of {} at batch size {}{}", counted(weights_, "parameter"),
                    counted(std::ssize(trainer.parameters()), "tensor"),
                    counted(options.epochs, "epoch"), counted(steps(), "step"), options.batch_size,
                    peers_.count > 1 ? fmt::format(", on {} processes", peers_.count) : ""));
    return trainer.parameters();
  }

  /// On the validation data, or for want of any on a sample of the training data.
  [[nodiscard]] std::vector<Evaluation> measure() const {
    if (peers_.rank != 0) return {};
    constexpr double kSample = 1000;
    const auto size = static_cast<double>(training_->size());
    const Dataset data = validation_          ? *validation_
                         : size > 2 * kSample ? training_->split(kSample / size).second
                                              : *training_;
    return evaluate_visibly(graph_, data, objectives_,
                            {flags_.batch_size, flags_.objective.top_k, flags_.common.threads});
  }

  double choose_rate(FitOptions options) {
    if (flags_.lr) return rate_ = *flags_.lr;
    ProgressBar bar(0);
    int64_t done = 0;
    options.on_step = [&](const Progress& progress) {
      bar.draw(done += progress.examples, "probing for a learning rate:");
      return caught_signal() == 0;
    };
    rate_ = peers_.rank != 0
                ? 0
                : find_rate([&](const optim::Schedule& rate) { return make_trainer(rate); },
                            *training_, options);
    if (peers_.count > 1) peers_.sum(&rate_, 1, DType::kFloat64);
    return rate_;
  }

  History fit(Trainer trainer, FitOptions options) const {
    const int64_t size = training_->size();
    std::optional<ProgressBar> bar;
    Stopwatch clock;
    options.on_step = [&](const Progress& at) {
      const int64_t done = at.epoch * size + std::min(at.step * options.batch_size, size);
      if (!bar) {
        if (done > at.examples)
          note(fmt::format("resuming in epoch {}, at step {}", at.epoch + 1, at.step));
        bar.emplace(options.epochs * size, done);
      }
      if (bar->due())
        bar->draw(done, fmt::format("epoch {}/{}", at.epoch + 1, options.epochs),
                  "loss " + measure_text("loss", at.mean_loss));
      return caught_signal() == 0;
    };
    std::string warned;
    options.on_epoch = [&](const History& history) {
      if (const std::string& error = history.checkpoint_error; !error.empty() && warned.empty())
        tell("warning: {}; the training goes on without this checkpoint\n", warned = error);
      const Epoch& epoch = history.epochs.back();
      std::string line = fmt::format("epoch {}/{}: loss {}", history.epochs.size(), options.epochs,
                                     measure_text("loss", epoch.loss));
      if (epoch.validation_loss)
        line += ", validation loss " + measure_text("loss", *epoch.validation_loss);
      if (epoch.validation_accuracy)
        line += ", accuracy " + measure_text("accuracy", *epoch.validation_accuracy);
      const int64_t every = divide_up(options.epochs, 20);
      if (std::ssize(history.epochs) % every == 0 || clock.seconds() > 5) {
        tell("{} ({})\n", line, duration(std::exchange(clock, {}).seconds()));
      }
      return caught_signal() == 0;
    };
    History history = trainer.fit(*training_, options);
    if (history.interrupted) {
      const std::string& error = history.checkpoint_error;
      throw Interrupted(flags_.checkpoint.empty() ? "stopped; nothing was written"
                        : !error.empty()          ? "stopped, but " + error
                                         : "stopped; --resume goes on from the checkpoint in " +
                                               flags_.checkpoint);
    }
    if (history.resumed_steps > 0 && history.resumed_steps == std::ssize(history.losses))
      note("the checkpoint had reached the end, so no step was taken");
    if (history.stopped_early)
      note(fmt::format("stopped early: nothing was better than epoch {}", *history.best_epoch + 1));
    if (options.keep_best && history.best_epoch)
      note(fmt::format("keeping epoch {}", *history.best_epoch + 1));
    return history;
  }

  /// The graph to save.
  [[nodiscard]] Graph result() const {
    const Graph tuned = original_.value_or(graph_);
    return flags_.fold_scale ? fold_scale(tuned) : tuned;
  }

  void finish(const std::vector<Evaluation>& before, const std::vector<Evaluation>& after,
              const History& history, double seconds) {
    double change = 0;
    for (size_t i = 0; i < after.size(); ++i)
      change += objectives_[i].weight * (after[i]["loss"] - before[i]["loss"]);
    const std::string where = validation_ ? "the validation data" : "training data";
    if (replaces_source_ && !(change < 0)) {
      fail(
          "{}: it is kept, since the tuned model is no better on {}: the loss went from {} to {}; "
          "try a lower --lr, fewer --epochs or --keep-best",
          flags_.output, where, measure_text("loss", before[0]["loss"]),
          measure_text("loss", after[0]["loss"]));
    }
    if (lora_) lora_->merge();
    save_or_rescue(result(), flags_.output);
    if (is_scaled() && !flags_.fold_scale) {
      note("other runtimes must scale the columns alike; --fold-scale puts that into the model");
    }
    const std::string warning = "the tuned model is worse than the original on " + where;
    if (change > 0) {
      tell("warning: {}; try a lower --lr, fewer --epochs or --keep-best\n", warning);
      settings_.push_back({"warning", warning});
    }
    if (!flags_.objective.report.empty()) {
      settings_.push_back({"measured on", where});
      const bool pictures = train::examples_of(*training_).are_pictures();
      data::write_file(
          flags_.objective.report,
          to_html({fmt::format("{}, tuned from {}", flags_.output, flags_.common.model), settings_,
                   training_->notes(), objectives_, before, after, history, pictures}));
    }
    if (flags_.common.json) {
      Json::List epochs;
      for (const Epoch& epoch : history.epochs) {
        epochs.push_back(Json::object({{"loss", epoch.loss},
                                       {"rate", epoch.rate},
                                       {"validation_loss", epoch.validation_loss},
                                       {"validation_accuracy", epoch.validation_accuracy}}));
      }
      return print_json(Json::object({{"file", flags_.output},
                                      {"examples", training_->size()},
                                      {"parameter_count", weights_},
                                      {"optimizer", flags_.optimizer},
                                      {"lr", rate_},
                                      {"seconds", seconds},
                                      {"epochs", epochs},
                                      {"validated", validation_.has_value()},
                                      {"before", to_json(objectives_, before)},
                                      {"after", to_json(objectives_, after)},
                                      {"worse", change > 0}}));
    }
    for (size_t i = 0; i < after.size(); ++i) {
      Table table{
          {fmt::format("{} on {}", objectives_[i].output.name(), where), "before", "after"}};
      for (const auto& [name, value] : after[i].measures) {
        if (name != "loss" && name != "accuracy" && name != "f1" && name != "rmse" && name != "r2")
          continue;
        table.push_back({name, measure_text(name, before[i][name]), measure_text(name, value)});
      }
      print_table(table, "<>");
    }
    print("wrote {} after {} of training\n", flags_.output, duration(seconds));
  }

  TrainFlags flags_;
  Peers peers_;
  Graph graph_;
  /// With LoRA, `graph_` is its copy and this is the graph to save.
  std::optional<Graph> original_;
  std::optional<Lora> lora_;
  Tensors adapted_;  ///< The weights of `original_` that LoRA changes.
  std::optional<Dataset> training_;
  std::optional<Dataset> validation_;
  std::vector<Objective> objectives_;
  std::optional<Tensors> parameters_;
  Table settings_;
  int64_t weights_ = 0;
  double rate_ = 0;
  bool replaces_source_ = false;
};

}  // namespace

void add_train(Command& program) {
  static TrainFlags flags;
  Command command = program.add(
      "train", "Fine-tune a model on labelled data, and write it back",
      "  pullback train model.onnx --data table.csv -o tuned.onnx\n"
      "  pullback train model.onnx --data data.npz --loss mse --lr 1e-4 --epochs 5 -o tuned.onnx\n"
      "  pullback train resnet.onnx --data photos/ --new-head --report report.html -o tuned.onnx\n"
      "  pullback train bert.onnx --data reviews.csv --text body --new-head --lora 8 -o "
      "tuned.onnx\n"
      "  pullback train model.onnx --data big.csv --checkpoint state/ --resume -o tuned.onnx");
  flags.add_to(command);
  command.on_run([] {
    if (flags.resume && flags.checkpoint.empty()) throw UsageError("--resume needs --checkpoint");
    if (!flags.pool.empty() && !flags.new_head) throw UsageError("--pool needs --new-head");
    if (flags.lora_alpha && flags.lora == 0) throw UsageError("--lora-alpha needs --lora");
    // The result is the model, and a reader of the progress that goes away must not cost it.
    std::signal(SIGPIPE, SIG_IGN);
    Training(flags, join_job()).run();
    if (std::fflush(stdout) != 0 && errno == EPIPE) std::clearerr(stdout);
  });
}

}  // namespace pullback::cli
