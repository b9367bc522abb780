#pragma once

#include <string>
#include <vector>

#include "data_flags.h"
#include "inputs.h"
#include "output.h"
#include "pullback/evaluation.h"
#include "train/stored_loss.h"

// What `train` and `eval` share: labelled data, the losses on it, and showing how good a model is.
namespace pullback::cli {

struct ObjectiveFlags {
  void add_to(Command& command, bool training);

  /// The arguments that may name a file to read.
  [[nodiscard]] std::vector<std::string> files() const {
    std::vector<std::string> named = data.files(feeds);
    named.push_back(path);
    return named;
  }
  /// The loss in the model's file, unless a flag asks for another.
  [[nodiscard]] std::optional<train::StoredLoss> stored_loss(const Graph& graph) const;
  /// The outputs that the user names, in the order of the labels.
  [[nodiscard]] Tensors named_outputs(const Graph& graph) const;
  [[nodiscard]] DataOptions data_options(const Graph& graph) const;
  /// One for each kind of label in `examples`. Losses that the user leaves open are chosen.
  [[nodiscard]] std::vector<Objective> objectives(const Graph& graph,
                                                  const Dataset& examples) const;

  std::string path;
  DataFlags data;
  std::vector<std::string> feeds;
  std::vector<std::string> outputs;
  std::vector<std::string> losses;
  std::vector<double> loss_weights;
  LossOptions loss_options;
  std::string scores;
  int64_t top_k = 5;
  std::string report;
};

/// Such as `cross_entropy on "y"`, with where the logits come from.
std::string describe(const Objective& objective);

/// `evaluate` with a progress bar, which a caught signal stops.
std::vector<Evaluation> evaluate_visibly(const Graph& graph, const Dataset& data,
                                         const std::vector<Objective>& objectives,
                                         EvaluateOptions options);

/// A measure as people read it: a share as a percentage.
std::string measure_text(std::string_view name, double value);
/// The first objective's results, with those of all under "outputs" if there are several.
Json to_json(const std::vector<Objective>& objectives, const std::vector<Evaluation>& results,
             bool curves = false);

/// Each class's or target's measures, under a row of their names.
Table details_of(const Evaluation& evaluation);

}  // namespace pullback::cli
