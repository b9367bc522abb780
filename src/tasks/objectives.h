#pragma once

#include <string>
#include <vector>

#include "analysis/stored_loss.h"
#include "pullback/report.h"
#include "tasks/inputs.h"

namespace pullback::tasks {

/// What `fine_tune` and `report` share: labelled data, and the choice of the losses on it.
struct LabelledData {
  /// The loss in the model's file, unless an option asks for another.
  [[nodiscard]] std::optional<analysis::StoredLoss> stored_loss(const Graph& graph) const;
  /// The outputs that the user names, in the order of the labels.
  [[nodiscard]] Tensors named_outputs(const Graph& graph) const;
  [[nodiscard]] DataOptions data_options(const Graph& graph) const;
  /// One for each kind of label in `examples`. Losses that the user leaves open are chosen.
  [[nodiscard]] std::vector<Objective> objectives(const Graph& graph,
                                                  const Dataset& examples) const;

  InputSources sources;
  ObjectiveOptions objective;
};

/// Such as `cross_entropy on "y"`, with where the logits come from.
std::string describe(const Objective& objective);

/// `evaluate`, watched by a monitor.
std::vector<Evaluation> evaluate_visibly(const Graph& graph, const Dataset& data,
                                         const std::vector<Objective>& objectives,
                                         EvaluateOptions options, const Monitor& monitor);

}  // namespace pullback::tasks
