#include "tasks/training_scaling.h"

#include <cmath>

#include "analysis/input_scaling.h"
#include "analysis/real_values.h"
#include "analysis/stored_loss.h"
#include "analysis/views.h"
#include "dataset/scaling.h"
#include "eval/evaluate.h"
#include "graph/access.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tasks/training_choices.h"
#include "tasks/training_data.h"
#include "tensor/fail.h"
#include "transform/fold_scale.h"
#include "transform/fold_weights.h"

namespace pullback::tasks {
namespace {

using dataset::ColumnScaling;
using dataset::ColumnStatistics;

constexpr std::string_view kOfTrainingRows = " of the training rows";

/// Whether an objective's labels are values whose units do not matter to its loss.
bool has_scalable_targets(const Objective& objective, const dataset::LabelInfo& labels) {
  if (!labels.classes.empty() || !labels.scaling.empty() || labels.row_shape.size() > 1)
    return false;
  if (objective.loss.name() != analysis::kStoredLoss)
    return dataset::measures_differences(objective.loss.name());
  const bool binary = labels.least >= 0 && labels.most <= 1;
  return !binary &&
         !analysis::StoredLoss::of(*ir::module_of(objective.output))->classifies(objective.output);
}

/// The scaling that brings targets within reach of `output`; none if that is bounded.
ColumnScaling target_scaling(const Tensor& output, ColumnScaling scaling) {
  if (output.name().ends_with(analysis::kRealSuffix)) return {};
  const ir::Node& last = *analysis::behind_views(ir::value_of(output))->node;
  if (last.is(ops::kSigmoid, ops::kTanh, ops::kSoftmax, ops::kLogSoftmax, ops::kClip)) return {};
  if (last.is(ops::kRelu, ops::kSoftplus, ops::kExp, ops::kAbs)) {
    // Centred targets would be negative.
    for (size_t i = 0; i < scaling.scales.size(); ++i)
      scaling.scales[i] = std::hypot(scaling.scales[i], std::exchange(scaling.offsets[i], 0));
  }
  return scaling;
}

/// Whether pictures or sounds are labelled with values that may be scaled.
bool has_media_targets(const dataset::Examples& examples,
                       const std::vector<Objective>& objectives) {
  return (examples.are_pictures() || !examples.preprocessing["sound"].is_null()) &&
         examples.labels.size() == 1 && examples.labels[0].kind != dataset::LabelKind::kKeypoints &&
         has_scalable_targets(objectives[0], examples.labels[0]);
}

/// 0 for a constant prediction, and 1 for a perfect one.
double skill_of(const Graph& graph, const std::vector<Objective>& objectives, const Dataset& data,
                const FineTuneOptions& options) {
  try {
    const EvaluateOptions how{.batch_size = options.batch_size.value_or(kUsualBatchSize),
                              .threads = options.threads,
                              .device = options.device};
    const std::vector<Evaluation> found = evaluate(graph, data, objectives, how);
    for (const auto& [name, value] : found[0].metrics) {
      if (name == "r2" || name == "mcc") return value;
    }
  } catch (const eval::Diverged&) {  // NOLINT(bugprone-empty-catch): no skill at all.
  }
  return 0;
}

void note_scaling(const Monitor& monitor, const std::vector<std::string>& columns,
                  const ColumnScaling& scaling) {
  constexpr size_t kMostNoted = 12;
  for (size_t i = 0; i < std::min({kMostNoted, columns.size(), scaling.scales.size()}); ++i) {
    if (scaling.offsets[i] == 0 && scaling.scales[i] == 1) continue;
    note(monitor, fmt::format("\"{}\" becomes (x - {:.6g}) / {:.6g}", columns[i],
                              scaling.offsets[i], scaling.scales[i]));
  }
}

}  // namespace

/// The examples that a scaling is fitted to. They are read only if one is.
struct TrainingScaling::Rows {
  const dataset::TableStatistics& statistics() { return read ? *read : read.emplace(data); }
  [[nodiscard]] ColumnScaling scaling(const ColumnStatistics& columns) const {
    return columns.scaling(kind, are_all);
  }

  const Dataset& data;
  bool are_all;  ///< Whether the held-out examples are among them.
  std::string kind;
  std::optional<dataset::TableStatistics> read = {};
};

TrainingScaling::TrainingScaling(Graph& graph, const FineTuneOptions& options)
    : options_(options),
      has_scaling_(!dataset::stored_preprocessing(*ir::module_of(graph))["scaling"].is_null() ||
                   !dataset::folded_scaling(*ir::module_of(graph)).inputs.empty()) {
  const std::string& kind = options.data.scale;
  const bool goes_on = kind.empty() || dataset::is_fitted(kind);
  kept_ = goes_on && transform::has_fitted_scaling_outside(graph)
              ? transform::take_outside_scaling(graph)
              : transform::take_scaling_from_weights(graph);
  if (options.new_head) kept_.outputs.clear();
  scaling_ = kept_;
}

std::string TrainingScaling::option_for_reading() const {
  return dataset::is_fitted(options_.data.scale) ? "" : options_.data.scale;
}

bool TrainingScaling::prefers_raw(const Graph& graph, const std::vector<Objective>& objectives,
                                  const Dataset& training) const {
  const Dataset sample = sample_of(training);
  const double raw = skill_of(graph, objectives, sample, options_);
  return raw > 0.1 && !(skill_of(graph, objectives, apply(sample), options_) >= raw);
}

bool TrainingScaling::starts_afresh(const ir::Module& module, const Monitor& monitor) const {
  const bool asked = dataset::is_fitted(options_.data.scale);
  const bool is_new = asked && !has_scaling_ && kept_.empty();
  const bool is_folded = !kept_.empty() || !dataset::folded_scaling(module).empty();
  if (asked ? !is_new : options_.data.scale == "none" && is_folded) {
    note(monitor,
         fmt::format("{} changes nothing, since the model keeps the scaling of its earlier "
                     "training; for targets in other units, use {}",
                     option("scale"), option("new_head")));
  }
  return is_new;
}

void TrainingScaling::fit_inputs(ir::Module& module, Rows& rows, const Monitor& monitor) {
  const dataset::Examples& examples = dataset::examples_of(rows.data);
  for (const auto& [input, columns] : examples.float_columns) {
    if (!rows.are_all && analysis::input_scaling(module.at(input))) {
      note(monitor, fmt::format("the model scales \"{}\" itself", input));
    } else {
      scaling_.inputs[input] = dataset::without_one_hot(
          rows.scaling(rows.statistics().inputs.at(input)), columns, examples.preprocessing);
    }
  }
}

void TrainingScaling::choose_for_labels(ir::Module& module,
                                        const std::vector<Objective>& objectives, Rows& rows,
                                        bool fits_targets) {
  const std::vector<dataset::LabelInfo>& labels = dataset::examples_of(rows.data).labels;
  labels_.resize(labels.size());
  for (size_t i = 0; i < labels_.size(); ++i) {
    const Tensor& output = objectives[i].output;
    const bool fits = fits_targets && has_scalable_targets(objectives[i], labels[i]) &&
                      !dataset::folded_scaling(module).outputs.contains(output.name());
    if (!fits && kept_.outputs.empty()) continue;
    const std::string name = dataset::output_name(module, ir::value_of(output));
    if (kept_.outputs.contains(name)) labels_[i] = kept_.outputs.at(name);
    if (!fits || name.empty()) continue;
    labels_[i] = target_scaling(output, rows.scaling(rows.statistics().labels[i]));
    if (!labels_[i].empty()) scaling_.outputs[name] = labels_[i];
  }
}

void TrainingScaling::keep_function(Graph& graph, const Monitor& monitor) {
  if (!transform::unfold_from_weights(graph, scaling_)) {
    note(monitor, "the model already works on raw values, so they are not scaled");
    scaling_ = {};
  }
  kept_ = scaling_;
}

void TrainingScaling::fit(Graph& graph, const std::vector<Objective>& objectives,
                          const Dataset& all, const Dataset& training,
                          const std::optional<train::EarlierRun>& earlier, const Monitor& monitor) {
  ir::Module& module = *ir::module_of(graph);
  const dataset::Examples& examples = dataset::examples_of(training);
  const bool asked = dataset::is_fitted(options_.data.scale);
  const bool has_targets = has_media_targets(examples, objectives);
  if (asked && examples.float_columns.empty() && examples.preprocessing["text"].is_null() &&
      !has_targets)
    fail("{} is for a table, or an array of rows, that feeds an input of floats", option("scale"));
  // A run goes on with the statistics that it began with. One whose checkpoints say nothing else
  // took them from all rows, unrounded.
  const bool of_all = earlier && !earlier->scaling.ends_with(kOfTrainingRows);
  Rows rows{of_all ? all : training, of_all, asked ? options_.data.scale : "standard"};
  description_ = rows.kind + std::string(of_all ? "" : kOfTrainingRows);

  const bool is_new = starts_afresh(module, monitor);
  // A model that is far worse than the mean may not be in the targets' units at all.
  const bool may_lack_units = has_targets && options_.data.scale.empty() && !options_.new_head &&
                              !has_scaling_ && kept_.empty() &&
                              dataset::folded_scaling(module).empty();
  const double raw_skill =
      may_lack_units ? skill_of(graph, objectives, sample_of(training), options_) : 0;
  const bool is_far_off = raw_skill < -1;
  const bool fits_targets = (is_new || is_far_off || (options_.new_head && !of_all)) &&
                            options_.data.scale_labels != false;
  if (is_new) fit_inputs(module, rows, monitor);
  choose_for_labels(module, objectives, rows, fits_targets);
  if (is_far_off &&
      !(skill_of(graph, objectives, apply(sample_of(training)), options_) > raw_skill + 1))
    scaling_ = {};
  if (is_new && !of_all && !empty() && prefers_raw(graph, objectives, training))
    keep_function(graph, monitor);
  if (empty()) return;
  for (const auto& [input, columns] : examples.float_columns) {
    if (is_new && scaling_.inputs.contains(input))
      note_scaling(monitor, columns, scaling_.inputs.at(input));
  }
  for (size_t i = 0; fits_targets && i < labels_.size(); ++i)
    note_scaling(monitor, examples.labels[i].columns, labels_[i]);
  // Values are looked up by name in the folded graph.
  for (const Objective& objective : objectives)
    dataset::output_name(module, ir::value_of(objective.output));
}

Dataset TrainingScaling::apply(const Dataset& raw) const {
  return empty() ? raw : dataset::scaled(raw, scaling_.inputs, labels_, description_);
}

Graph TrainingScaling::fold(const Graph& plain) const {
  return empty() ? plain : transform::fold(plain, scaling_);
}

Graph TrainingScaling::original(const Graph& plain) const {
  Graph graph = transform::fold(plain, options_.new_head ? scaling_ : kept_);
  dataset::ModelScaling units = dataset::folded_scaling(*ir::module_of(graph));
  units.outputs.insert(scaling_.outputs.begin(), scaling_.outputs.end());
  dataset::store_folded_scaling(*ir::module_of(graph), units);
  return graph;
}

}  // namespace pullback::tasks
