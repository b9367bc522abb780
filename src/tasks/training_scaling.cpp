#include "tasks/training_scaling.h"

#include <cmath>

#include "analysis/stored_loss.h"
#include "analysis/views.h"
#include "dataset/scaling.h"
#include "graph/access.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tensor/fail.h"
#include "train/checkpoint.h"
#include "transform/fold_scale.h"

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
  const ir::Node& last = *analysis::behind_views(ir::value_of(output))->node;
  if (last.is(ops::kSigmoid, ops::kTanh, ops::kSoftmax, ops::kLogSoftmax, ops::kClip)) return {};
  if (last.is(ops::kRelu, ops::kSoftplus, ops::kExp, ops::kAbs)) {
    // Centred targets would be negative.
    for (size_t i = 0; i < scaling.scales.size(); ++i)
      scaling.scales[i] = std::hypot(scaling.scales[i], std::exchange(scaling.offsets[i], 0));
  }
  return scaling;
}

void note_scaling(const Monitor& monitor, const std::vector<std::string>& columns,
                  const ColumnScaling& scaling) {
  constexpr size_t kMostNoted = 12;
  for (size_t i = 0; i < std::min({kMostNoted, columns.size(), scaling.scales.size()}); ++i) {
    note(monitor, fmt::format("\"{}\" becomes (x - {:.6g}) / {:.6g}", columns[i],
                              scaling.offsets[i], scaling.scales[i]));
  }
}

}  // namespace

TrainingScaling::TrainingScaling(Graph& graph, const FineTuneOptions& options) : options_(options) {
  const std::string& kind = options.data.scale;
  const bool goes_on = kind.empty() || dataset::is_fitted(kind);
  kept_ = goes_on && transform::has_fitted_scaling_outside(graph)
              ? transform::take_outside_scaling(graph)
              : transform::take_scaling_from_weights(graph);
  if (options.new_head) kept_.outputs.clear();
  scaling_ = kept_;
}

std::string TrainingScaling::option_for_reading() const {
  return dataset::is_fitted(options_.data.scale) ? "none" : options_.data.scale;
}

void TrainingScaling::fit(Graph& graph, const std::vector<Objective>& objectives,
                          const Dataset& all, const Dataset& training, const Monitor& monitor) {
  ir::Module& module = *ir::module_of(graph);
  const dataset::Examples& examples = dataset::examples_of(training);
  const bool asked = dataset::is_fitted(options_.data.scale);
  const std::string kind = asked ? options_.data.scale : "standard";
  if (asked && examples.float_columns.empty() && examples.preprocessing["text"].is_null())
    fail("{} is for a table whose columns feed an input of floats", option("scale"));
  // A model goes on with the statistics that it was trained with.
  const bool is_new = asked && kept_.empty() && dataset::folded_scaling(module).empty();
  // So does a run. One whose checkpoints say nothing else took them from all rows, unrounded.
  const std::optional<train::EarlierRun> earlier =
      options_.resume ? train::earlier_run(options_.checkpoint) : std::nullopt;
  const bool of_all = earlier && !earlier->scaling.ends_with(kOfTrainingRows);
  description_ = kind + std::string(of_all ? "" : kOfTrainingRows);

  std::optional<dataset::TableStatistics> cache;
  const auto statistics = [&]() -> const dataset::TableStatistics& {
    return cache ? *cache : cache.emplace(of_all ? all : training);
  };
  for (const auto& [input, columns] : examples.float_columns) {
    if (!is_new) break;
    scaling_.inputs[input] = statistics().inputs.at(input).scaling(kind, of_all);
    note_scaling(monitor, columns, scaling_.inputs[input]);
  }
  const bool fits_targets =
      (is_new || (options_.new_head && !of_all)) && options_.data.scale_labels != false;
  labels_.resize(examples.labels.size());
  for (size_t i = 0; i < labels_.size(); ++i) {
    const Tensor& output = objectives[i].output;
    const bool fits = fits_targets && has_scalable_targets(objectives[i], examples.labels[i]);
    if (!fits && kept_.outputs.empty()) continue;
    const std::string name = dataset::output_name(module, ir::value_of(output));
    if (kept_.outputs.contains(name)) labels_[i] = kept_.outputs.at(name);
    if (!fits || name.empty()) continue;
    labels_[i] = target_scaling(output, statistics().labels[i].scaling(kind, of_all));
    if (!labels_[i].empty()) scaling_.outputs[name] = labels_[i];
    note_scaling(monitor, examples.labels[i].columns, labels_[i]);
  }
  if (empty()) return;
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
