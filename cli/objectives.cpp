#include "objectives.h"

#include <algorithm>
#include <cmath>

#include "graph/access.h"
#include "process.h"
#include "tensor/fail.h"
#include "train/assembly.h"
#include "train/losses.h"

namespace pullback::cli {
namespace {

using train::Head;
using train::Task;

std::string likely_loss(const Tensor& output, const train::LabelFacts& labels) {
  const Head head = train::head_of(output);
  const std::optional<Dims> shape = ir::type_of(head.logits).shape;
  const int64_t width = shape && !shape->empty() ? product(shape->sub(1)) : kUnknown;
  const bool same_size = width == kUnknown ? shape && shape->size() == labels.row_shape.size() + 1
                                           : width == product(labels.row_shape);
  const bool shares = labels.least >= 0 && labels.most <= 1 && labels.scaling.empty();
  if (head.argmax || head.kind == Head::kSoftmax || head.kind == Head::kLogSoftmax)
    return "cross_entropy";
  if (!same_size) return labels.whole && labels.scaling.empty() ? "cross_entropy" : "mse";
  if (!labels.classes.empty() || (shares && head.kind == Head::kSigmoid))
    return "binary_cross_entropy";
  if (!shares || !labels.whole) return "mse";
  return labels.distributions ? "cross_entropy" : "binary_cross_entropy";
}

/// The one output that the model was last trained on, or else the default.
Tensor usual_output(ir::Module& module) {
  const std::vector<train::LabelFacts> known =
      train::remembered_labels(train::remembered_by(module));
  const ir::Value* trained = known.size() == 1 ? train::output_for(module, known[0]) : nullptr;
  return trained != nullptr ? ir::wrap(trained) : train::default_output(module);
}

/// Entry `i` of a list that has one for each output, or one for all.
template <class T>
T entry_for(const std::vector<T>& list, size_t i, size_t count, const char* option,
            const T& otherwise) {
  if (list.size() > 1 && list.size() != count) {
    throw UsageError(
        fmt::format("{} has {} entries for {}", option, list.size(), counted(count, "label")));
  }
  return list.empty() ? otherwise : list[std::min(i, list.size() - 1)];
}

Json to_json(const Objective& objective, const Evaluation& evaluation, bool curves) {
  Json::Members members{{"output", objective.output.name()},
                        {"loss_name", objective.loss.name()},
                        {"examples", evaluation.examples}};
  members.insert(members.end(), evaluation.measures.begin(), evaluation.measures.end());
  members.emplace_back("names", evaluation.names);
  members.emplace_back("details",
                       Json::Members(evaluation.details.begin(), evaluation.details.end()));
  if (!evaluation.confusion.empty()) members.emplace_back("confusion", evaluation.confusion);
  if (!evaluation.reliability.empty()) members.emplace_back("reliability", evaluation.reliability);
  Json::List points;
  for (const Evaluation::Curve& curve : evaluation.curves) {
    points.push_back(Json::object({{"thresholds", curve.thresholds},
                                   {"false_alarm_rate", curve.false_alarm_rate},
                                   {"recall", curve.recall},
                                   {"precision", curve.precision}}));
  }
  if (curves && !points.empty()) members.emplace_back("curves", points);
  return members;
}

}  // namespace

void ObjectiveFlags::add_to(Command& command, bool training) {
  DataOptions& options = data.given;
  command.option("--report", report, "FILE", "Write the results as one HTML page");
  command.group("Data");
  command.option("--data", path, "PATH", "A table, an .npz, or a folder of IDX, .npy or pictures")
      .required();
  command.option("--label", options.labels, "[OUTPUT=]COLUMNS",
                 "The labels' columns or array; once for each output");
  command.option("--input", options.input, "NAME", "The value that the data feeds");
  command.option("--output", outputs, "NAME", "The value that the labels are for");
  command.option("-i,--feed", feeds, "NAME=FILE|VALUE",
                 "Another input: for each example, or for all");
  command.option("--mask", options.mask, "COLUMN", "How much each example counts");
  data.add_to(command, training);
  command.group("Loss");
  command
      .option("--loss", losses, "NAME", "cross_entropy, binary_cross_entropy, mse, mae, huber, ...")
      .one_of(loss_names());
  command.option("--loss-weights", loss_weights, "X,X...", "One for each output").at_least(0);
  command.option("--class-weights", loss_options.class_weights, "X,X...", "One for each class")
      .at_least(0);
  command
      .option("--label-smoothing", loss_options.label_smoothing, "X",
              "The share spread over all classes")
      .at_least(0);
  command.option("--ignore-index", loss_options.ignore_index, "N",
                 "A label that does not count; for ctc, the blank");
  command.option("--delta", loss_options.delta, "X", "Where huber turns into a line (default: 1)");
  command.option("--scores", scores, "KIND", "The output holds logits, or probabilities")
      .one_of({"logits", "probabilities"});
  command.option("--top-k", top_k, "N", "For the top-k accuracy").at_least(1);
}

Tensors ObjectiveFlags::named_outputs(const Graph& graph) const {
  Tensors values;
  for (const std::string& name : outputs) values.push_back(graph[name]);
  return values;
}

std::optional<train::StoredLoss> ObjectiveFlags::stored_loss(const Graph& graph) const {
  const bool chooses_another = !losses.empty() || !outputs.empty() || !scores.empty() ||
                               data.given.labels.size() > 1 || !data.given.mask.empty() ||
                               !loss_options.class_weights.empty() ||
                               loss_options.label_smoothing != 0 || loss_options.ignore_index;
  return chooses_another ? std::nullopt : train::StoredLoss::of(*ir::module_of(graph));
}

DataOptions ObjectiveFlags::data_options(const Graph& graph) const {
  ir::Module& module = *ir::module_of(graph);
  DataOptions options = data.options();
  options.outputs = named_outputs(graph);
  for (const std::string& spec : options.labels) {
    const std::string name = train::split_assignment(spec).first;
    if (graph.contains(name)) options.outputs.push_back(graph[name]);
  }
  const size_t remembered = train::remembered_labels(train::remembered_by(module)).size();
  if (options.outputs.empty() && std::max(options.labels.size(), remembered) <= 1) {
    options.outputs = {usual_output(module)};
  }
  if (const std::optional<train::StoredLoss> stored = stored_loss(graph)) {
    options.labelled = stored->labels() != nullptr;
    options.outputs = ir::wrap(train::needed_inputs(module, stored->parts(), {stored->labels()}));
  }
  options.feeds = read_inputs(graph, feeds, {}, false).feeds;
  if (losses.size() == 1) {
    const Task task = train::formula_named(losses[0]).task;
    options.scale_labels = task == Task::kRegression;
  }
  return options;
}

std::vector<Objective> ObjectiveFlags::objectives(const Graph& graph,
                                                  const Dataset& examples) const {
  if (stored_loss(graph)) {
    return {{std::string(train::kStoredLoss), train::default_output(*ir::module_of(graph))}};
  }
  const std::vector<train::LabelFacts>& labels = train::examples_of(examples).labels;
  if (outputs.size() > labels.size()) throw UsageError("give one --label for each --output");
  const Tensors candidates = outputs.empty() ? graph.outputs() : named_outputs(graph);
  std::vector<Objective> chosen;
  for (size_t i = 0; i < labels.size(); ++i) {
    Tensor output;
    if (!labels[i].output.empty() && i >= outputs.size()) {
      output = graph[labels[i].output];
    } else if (outputs.empty() && labels.size() == 1) {
      output = usual_output(*ir::module_of(graph));
    } else if (candidates.size() == labels.size()) {
      output = candidates[i];
    } else {
      fail(
          "there are {} kinds of labels for {}; join columns with commas, or give each as "
          "OUTPUT=COLUMNS",
          labels.size(), counted(std::ssize(candidates), "output"));
    }
    const std::string name =
        entry_for(losses, i, labels.size(), "--loss", likely_loss(output, labels[i]));
    const Task task = train::formula_named(name).task;
    if (task == Task::kRegression && !labels[i].classes.empty()) {
      fail("{}: the labels are names of classes, but {} needs numbers", path, name);
    }
    // Among several losses, these options are for those that take them.
    const bool plain = labels.size() > 1 && task != Task::kClasses && task != Task::kSequences;
    chosen.push_back({Loss(name, plain ? LossOptions() : loss_options), output,
                      scores.empty() || plain ? std::nullopt : std::optional(scores == "logits"),
                      entry_for(loss_weights, i, labels.size(), "--loss-weights", 1.0)});
  }
  return chosen;
}

std::string describe(const Objective& objective) {
  const std::string& name = objective.loss.name();
  std::string text = fmt::format(
      "{} on {}", name.empty() || name == train::kStoredLoss ? "the model's own loss" : name,
      train::describe(ir::value_of(objective.output)));
  const Task task = name.empty() ? Task::kOther : train::formula_named(name).task;
  const Head head = train::head_of(objective.output);
  if (task == Task::kRegression || task == Task::kOther || objective.from_logits == true)
    return text;
  constexpr const char* kLast[] = {"ArgMax", "Softmax", "LogSoftmax", "Sigmoid"};
  if (head.kind == Head::kNone && !head.argmax) return text;
  return fmt::format("{}, from the logits behind its {}", text, kLast[head.kind]);
}

std::vector<Evaluation> evaluate_visibly(const Graph& graph, const Dataset& data,
                                         const std::vector<Objective>& objectives,
                                         EvaluateOptions options) {
  ProgressBar bar(data.size());
  options.on_batch = [&](int64_t done) {
    if (caught_signal() != 0) throw Interrupted("stopped");
    bar.draw(done, "evaluating");
  };
  return evaluate(graph, data, objectives, options);
}

std::string measure_text(std::string_view name, double value) {
  if (std::isnan(value)) return "-";
  if (name == "support") return grouped(static_cast<int64_t>(value));
  return name.ends_with("accuracy") ? fmt::format("{:.2f}%", 100 * value)
                                    : fmt::format("{:#.4g}", value);
}

Table details_of(const Evaluation& evaluation) {
  Table table{{""}};
  for (const auto& entry : evaluation.details) table[0].push_back(entry.first);
  for (size_t i = 0; i < evaluation.names.size(); ++i) {
    table.push_back({evaluation.names[i]});
    for (const auto& [name, values] : evaluation.details)
      table.back().push_back(measure_text(name, values[i]));
  }
  return table;
}

Json to_json(const std::vector<Objective>& objectives, const std::vector<Evaluation>& results,
             bool curves) {
  Json::List all;
  for (size_t i = 0; i < results.size(); ++i)
    all.push_back(to_json(objectives[i], results[i], curves));
  Json json = all[0];
  if (all.size() > 1) json.set("outputs", all);
  return json;
}

}  // namespace pullback::cli
