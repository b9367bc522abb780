#include "tasks/objectives.h"

#include <algorithm>
#include <cmath>

#include "analysis/named_loss.h"
#include "analysis/views.h"
#include "dataset/builder.h"
#include "dataset/embedding_pairs.h"
#include "eval/losses.h"
#include "graph/access.h"
#include "graph/builder.h"
#include "graph/describe.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/reduce.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tensor/fail.h"

namespace pullback::tasks {
namespace {

using eval::TaskType;

/// Whether the model says that an output holds values, and not the scores of classes.
bool is_regression(const Tensor& output) {
  const ir::Module& module = *ir::module_of(output);
  for (const auto& entry : dataset::folded_scaling(module).outputs) {
    if (module.find(entry.first) == ir::value_of(output)) return true;
  }
  return analysis::foreign_op(*analysis::behind_views(ir::value_of(output))->node)
      .ends_with("Regressor");
}

/// Whether there is a label for each of an example's scores.
bool has_label_for_each(const Tensor& scores, const Dims& labels) {
  const std::optional<Dims> shape = ir::type_of(scores).shape;
  if (!shape || shape->empty()) return false;
  const Dims example = shape->sub(1);
  if (!example.contains(kUnknown)) return product(example) == product(labels);
  const auto long_axes = [](const Dims& lengths) {
    return std::ssize(lengths) - std::ranges::count(lengths, 1);
  };
  return example.size() == labels.size() || long_axes(example) == long_axes(labels);
}

/// Whether the labels give each pixel or token a distribution over the classes.
bool are_distributions(const analysis::Scores& scores, const dataset::LabelInfo& labels) {
  if (labels.row_shape.size() < 2) return labels.distributions;
  return !labels.extremes.empty() && std::ranges::all_of(labels.extremes, [&](const auto& extreme) {
    const Array example = clone(extreme.second, DType::kFloat64);
    if (!scores.values.has_rank() || std::cmp_not_equal(example.rank(), scores.values.rank()))
      return false;
    const int64_t axis = analysis::class_axis(scores, example);
    const Tensor shares = ir::wrap(example);
    return shares.dim(axis) > 1 && all(abs(sum(shares, axis) - 1) < 1e-3).item<bool>();
  });
}

std::string likely_loss(const Tensor& output, std::optional<bool> from_logits,
                        const dataset::LabelInfo& labels) {
  if (labels.kind == dataset::LabelKind::kTranscripts) return "ctc";
  if (labels.kind == dataset::LabelKind::kKeypoints) return "mse";
  if (labels.kind == dataset::LabelKind::kMasks)
    return labels.details["channels"].integer() == 1 ? "binary_cross_entropy" : "cross_entropy";
  if (labels.kind == dataset::LabelKind::kNextTokens) return "cross_entropy";
  if (is_regression(output) && labels.classes.empty()) return "mse";
  const ir::Scope temporary(ir::temporary_nodes(*ir::module_of(output)));
  analysis::Scores scores = analysis::scores_of(output, from_logits).value;
  if (scores.exclusive) return "cross_entropy";
  const ir::Value* values = ir::value_of(scores.values);
  scores =
      analysis::with_examples_first(scores, analysis::BatchAxes({values}).of(values).value_or(0));
  if (!has_label_for_each(scores.values, labels.row_shape))
    return labels.whole && labels.scaling.empty() ? "cross_entropy" : "mse";
  const bool shares = labels.least >= 0 && labels.most <= 1 && labels.scaling.empty();
  if (!labels.classes.empty() || (shares && scores.activated)) return "binary_cross_entropy";
  if (shares && are_distributions(scores, labels)) return "cross_entropy";
  return shares && labels.whole ? "binary_cross_entropy" : "mse";
}

/// Whether the file's loss shows that an output holds values, even if the labels are 0 and 1.
bool is_named_regression(const Tensor& output) {
  const std::optional<analysis::DeclaredLoss> named = analysis::named_loss(ir::value_of(output));
  if (!named || eval::loss_named(named->name).task != TaskType::kRegression) return false;
  const ir::Scope temporary(ir::temporary_nodes(*ir::module_of(output)));
  return analysis::head_of(output).kind == analysis::Head::kNone;
}

/// The loss that the file names for an output, if it can take these labels; else the `likely` one.
analysis::DeclaredLoss suitable_loss(const Tensor& output, const dataset::LabelInfo& labels,
                                     const std::string& likely) {
  const std::optional<analysis::DeclaredLoss> named = analysis::named_loss(ir::value_of(output));
  if (!named || labels.kind != dataset::LabelKind::kPlain) return {likely, {}};
  const eval::NamedLoss& loss = eval::loss_named(named->name);
  const bool takes_values = loss.task != TaskType::kClasses && labels.classes.empty() &&
                            (loss.own_shape || has_label_for_each(output, labels.row_shape));
  if (takes_values || loss.task == eval::loss_named(likely).task) return *named;
  return {likely, {}};
}

/// The loss for embeddings with these labels. What the user `asked` for must mean that one.
std::string pair_loss(dataset::LabelKind kind, const std::vector<std::string>& asked) {
  const bool has_scores = kind == dataset::LabelKind::kSimilarities;
  std::string name = has_scores ? "cosine_similarity" : "contrastive";
  for (const std::string& other : asked) {
    if (other != name && !(has_scores && (other == "cosine" || other == "mse")))
      bad_usage("the embeddings of these pairs take the loss {}, not {}", name, other);
  }
  return name;
}

/// Masks leave out their ignored value themselves, and transcripts know their blank.
LossOptions suited(LossOptions options, const dataset::LabelInfo& labels) {
  if (labels.kind == dataset::LabelKind::kMasks) options.ignore_index.reset();
  if (labels.kind == dataset::LabelKind::kTranscripts)
    options.ignore_index = labels.details["blank"].integer();
  return options;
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
  for (const std::string& name : objective.outputs)
    values.push_back(analysis::unzipped(graph[name]));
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
    if (task == TaskType::kPairs && options.task.empty())
      options.task = objective.losses[0] == "contrastive" ? "contrastive" : "similarity";
    options.scale_labels = task == TaskType::kRegression;
    options.labels_are_classes = task == TaskType::kClasses || task == TaskType::kBinary;
  } else if (options.task == "classification" || options.task == "regression") {
    options.scale_labels = options.task == "regression";
    options.labels_are_classes = options.task == "classification";
  } else if (options.task.empty() && objective.losses.empty() && options.classes.empty() &&
             options.outputs.size() == 1 && is_named_regression(options.outputs[0])) {
    options.labels_are_classes = false;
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
    if (dataset::compares_embeddings(labels[i].kind))
      return {{Loss(pair_loss(labels[i].kind, objective.losses), objective.loss_options), output}};
    const std::optional<bool> from_logits =
        objective.scores.empty() ? std::nullopt : std::optional(objective.scores == "logits");
    // A softmax chooses one class, even if the loss is to take its probabilities for logits.
    analysis::DeclaredLoss loss{entry_for(objective.losses, i, labels.size(), "loss", {}), {}};
    if (objective.losses.empty()) {
      const std::optional<bool> known = from_logits == false ? from_logits : std::nullopt;
      loss = suitable_loss(
          output, labels[i],
          sources.given.task == "regression" ? "mse" : likely_loss(output, known, labels[i]));
    }
    const std::string& name = loss.name;
    const TaskType task = eval::loss_named(name).task;
    if (labels[i].kind == dataset::LabelKind::kNextTokens && name != "cross_entropy")
      bad_usage("a language model's loss is cross_entropy, not {}", name);
    if (task == TaskType::kRegression && !labels[i].classes.empty()) {
      fail("{}: the labels are names of classes, but {} needs numbers",
           dataset::name_of(sources.data), name);
    }
    // Among several losses, these options are for those that take them.
    const bool plain =
        labels.size() > 1 && task != TaskType::kClasses && task != TaskType::kSequences;
    LossOptions options = plain ? LossOptions() : suited(objective.loss_options, labels[i]);
    if (options.class_weights.empty()) options.class_weights = loss.class_weights;
    chosen.push_back({Loss(name, options), output, plain ? std::nullopt : from_logits,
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
  if (task == TaskType::kRegression || task == TaskType::kPairs || task == TaskType::kOther)
    return text;
  const ir::Scope temporary(ir::temporary_nodes(*ir::module_of(objective.output)));
  const auto [scores, source] = analysis::scores_of(objective.output, objective.from_logits);
  return scores.activated || scores.exclusive ? fmt::format("{}, from {}", text, source) : text;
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
