#include "tasks/objectives.h"

#include <algorithm>
#include <cmath>

#include "dataset/builder.h"
#include "eval/losses.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tensor/fail.h"

namespace pullback::tasks {
namespace {

using analysis::Head;
using eval::TaskType;

std::string likely_loss(const Tensor& output, const dataset::LabelInfo& labels) {
  const Head head = analysis::head_of(output);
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
  const std::vector<dataset::LabelInfo> known =
      dataset::stored_labels(dataset::stored_preprocessing(module));
  const ir::Value* trained = known.size() == 1 ? dataset::output_for(module, known[0]) : nullptr;
  return trained != nullptr ? ir::wrap(trained) : analysis::default_output(module);
}

/// Entry `i` of a list that has one for each output, or one for all.
template <class T>
T entry_for(const std::vector<T>& list, size_t i, size_t count, const char* name,
            const T& otherwise) {
  if (list.size() > 1 && list.size() != count) {
    bad_usage("{} has {} entries for {}", option(name), list.size(), counted(count, "label"));
  }
  return list.empty() ? otherwise : list[std::min(i, list.size() - 1)];
}

}  // namespace

Tensors LabelledData::named_outputs(const Graph& graph) const {
  Tensors values;
  for (const std::string& name : objective.outputs) values.push_back(graph[name]);
  return values;
}

std::optional<analysis::StoredLoss> LabelledData::stored_loss(const Graph& graph) const {
  const bool chooses_another =
      !objective.losses.empty() || !objective.outputs.empty() || !objective.scores.empty() ||
      sources.given.labels.size() > 1 || !sources.given.mask.empty() ||
      !objective.loss_options.class_weights.empty() ||
      objective.loss_options.label_smoothing != 0 || objective.loss_options.ignore_index;
  return chooses_another ? std::nullopt : analysis::StoredLoss::of(*ir::module_of(graph));
}

DataOptions LabelledData::data_options(const Graph& graph) const {
  ir::Module& module = *ir::module_of(graph);
  DataOptions options = sources.options();
  options.outputs = named_outputs(graph);
  options.ignore_index = objective.loss_options.ignore_index;
  for (const std::string& spec : options.labels) {
    const std::string name = dataset::split_assignment(spec).first;
    if (graph.contains(name)) options.outputs.push_back(graph[name]);
  }
  const size_t remembered = dataset::stored_labels(dataset::stored_preprocessing(module)).size();
  if (options.outputs.empty() && std::max(options.labels.size(), remembered) <= 1) {
    options.outputs = {usual_output(module)};
  }
  if (const std::optional<analysis::StoredLoss> stored = stored_loss(graph)) {
    options.labelled = stored->labels() != nullptr;
    options.outputs =
        ir::wrap(analysis::needed_inputs(module, stored->parts(), {stored->labels()}));
  }
  options.feeds = read_inputs(graph, {{}, sources.given, sources.feed}, {}, false).feeds;
  if (objective.losses.size() == 1) {
    const TaskType task = eval::loss_named(objective.losses[0]).task;
    options.scale_labels = task == TaskType::kRegression;
    options.labels_are_classes = task == TaskType::kClasses || task == TaskType::kBinary;
  }
  return options;
}

std::vector<Objective> LabelledData::objectives(const Graph& graph, const Dataset& examples) const {
  if (stored_loss(graph)) {
    return {{std::string(analysis::kStoredLoss), analysis::default_output(*ir::module_of(graph))}};
  }
  const std::vector<dataset::LabelInfo>& labels = dataset::examples_of(examples).labels;
  if (objective.outputs.size() > labels.size())
    bad_usage("give one {} for each {}", option("label"), option("output"));
  const Tensors candidates = objective.outputs.empty() ? graph.outputs() : named_outputs(graph);
  std::vector<Objective> chosen;
  for (size_t i = 0; i < labels.size(); ++i) {
    Tensor output;
    if (!labels[i].output.empty() && i >= objective.outputs.size()) {
      output = graph[labels[i].output];
    } else if (objective.outputs.empty() && labels.size() == 1) {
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
        entry_for(objective.losses, i, labels.size(), "loss", likely_loss(output, labels[i]));
    const TaskType task = eval::loss_named(name).task;
    if (task == TaskType::kRegression && !labels[i].classes.empty()) {
      fail("{}: the labels are names of classes, but {} needs numbers",
           dataset::name_of(sources.data), name);
    }
    // Among several losses, these options are for those that take them.
    const bool plain =
        labels.size() > 1 && task != TaskType::kClasses && task != TaskType::kSequences;
    chosen.push_back({Loss(name, plain ? LossOptions() : objective.loss_options), output,
                      objective.scores.empty() || plain
                          ? std::nullopt
                          : std::optional(objective.scores == "logits"),
                      entry_for(objective.weights, i, labels.size(), "loss_weights", 1.0)});
  }
  return chosen;
}

std::string describe(const Objective& objective) {
  const std::string& name = objective.loss.name();
  std::string text = fmt::format(
      "{} on {}", name.empty() || name == analysis::kStoredLoss ? "the model's own loss" : name,
      describe(ir::value_of(objective.output)));
  const TaskType task = name.empty() ? TaskType::kOther : eval::loss_named(name).task;
  const Head head = analysis::head_of(objective.output);
  if (task == TaskType::kRegression || task == TaskType::kOther || objective.from_logits == true)
    return text;
  constexpr const char* kLast[] = {"ArgMax", "Softmax", "LogSoftmax", "Sigmoid"};
  if (head.kind == Head::kNone && !head.argmax) return text;
  return fmt::format("{}, from the logits behind its {}", text, kLast[head.kind]);
}

std::vector<Evaluation> evaluate_visibly(const Graph& graph, const Dataset& data,
                                         const std::vector<Objective>& objectives,
                                         EvaluateOptions options, const Monitor& monitor) {
  options.on_batch = [&](int64_t done) {
    advance_or_stop(monitor, {"evaluating", done, data.size()});
  };
  return evaluate(graph, data, objectives, options);
}

}  // namespace pullback::tasks
