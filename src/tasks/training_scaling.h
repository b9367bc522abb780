#pragma once

#include "dataset/preprocessing.h"
#include "pullback/fine_tune.h"
#include "train/checkpoint.h"

namespace pullback::tasks {

/// The scaling of the columns in one run of `fine_tune`. The run trains a graph without it on
/// scaled examples, and folds it in at the end.
class TrainingScaling {
 public:
  /// Takes a fitted scaling from `graph`, unless it is in nodes, which training sees through.
  TrainingScaling(Graph& graph, const FineTuneOptions& options);

  /// `DataOptions::scale` for reading the examples, which leaves the fitting to `fit`.
  [[nodiscard]] std::string option_for_reading() const;

  /// Fits what the options and a new head ask for, and what the model does not have yet.
  /// `all` are the examples that were read, and `training` those that are not held out.
  void fit(Graph& graph, const std::vector<Objective>& objectives, const Dataset& all,
           const Dataset& training, const std::optional<train::EarlierRun>& earlier,
           const Monitor& monitor);

  [[nodiscard]] bool empty() const { return scaling_.empty(); }
  [[nodiscard]] Dataset apply(const Dataset& raw) const;
  /// `plain` with the scaling folded in.
  [[nodiscard]] Graph fold(const Graph& plain) const;
  /// The untrained `plain` as its user would run it, but with its loss in the same units.
  [[nodiscard]] Graph original(const Graph& plain) const;

 private:
  struct Rows;

  /// Whether the options ask for a scaling, and the model has none from its earlier training.
  [[nodiscard]] bool starts_afresh(const ir::Module& module, const Monitor& monitor) const;
  void fit_inputs(ir::Module& module, Rows& rows, const Monitor& monitor);
  /// Gives each objective the model's own scaling, or with `fits_targets` a fitted one.
  void choose_for_labels(ir::Module& module, const std::vector<Objective>& objectives, Rows& rows,
                         bool fits_targets);
  /// Makes the weights make up for the scaling, so that the training starts from the same function.
  /// If they cannot, it drops the scaling.
  void keep_function(Graph& graph, const Monitor& monitor);
  /// Whether the model predicts better from raw values than from scaled ones, as it does if it was
  /// trained on those.
  [[nodiscard]] bool prefers_raw(const Graph& graph, const std::vector<Objective>& objectives,
                                 const Dataset& training) const;

  const FineTuneOptions& options_;
  /// Whether the model has a scaling from its training, which then stays.
  bool has_scaling_;
  dataset::ModelScaling kept_;  ///< What the model was trained with before.
  dataset::ModelScaling scaling_;
  std::vector<dataset::ColumnScaling> labels_;  ///< For each objective.
  std::string description_;
};

}  // namespace pullback::tasks
