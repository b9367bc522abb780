#pragma once

#include <optional>
#include <string>
#include <vector>

#include "objectives.h"
#include "pullback/train.h"

namespace pullback::cli {

/// The arguments of `train`, and the settings that follow from them.
struct TrainFlags {
  void add_to(Command& command);

  /// Whether the tuned model has other nodes than the original.
  [[nodiscard]] bool changes_structure() const { return new_head || fold_scale; }
  [[nodiscard]] optim::Optimizer make_optimizer(const optim::Schedule& rate) const;
  /// The rate over `updates` in all, and its description.
  [[nodiscard]] std::pair<optim::Schedule, std::string> make_schedule(double peak,
                                                                      int64_t updates) const;
  /// What `--train` and `--freeze` leave of the weights that the objectives read.
  [[nodiscard]] Tensors choose_parameters(const Graph& graph,
                                          const std::vector<Objective>& objectives) const;
  /// Those of `parameters` that `--lr-scale` names, at their multiples of `rate`.
  [[nodiscard]] std::vector<ParameterGroup> make_groups(const Tensors& parameters,
                                                        const optim::Schedule& rate) const;

  Common common;
  ObjectiveFlags objective;
  std::string output;
  bool fold_scale = false;

  std::optional<int64_t> epochs;
  int64_t batch_size = 32;
  int64_t seed = 0;
  bool in_order = false;
  int64_t accumulate = 1;

  std::string optimizer = "adam";
  std::optional<double> lr;
  std::vector<std::string> lr_scales;
  std::string schedule;
  std::optional<int64_t> warm_up;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  double l1 = 0;
  double clip_norm = 0;
  double clip_value = 0;

  std::string validation;
  int64_t validate_every = 1;
  int64_t patience = 0;
  bool keep_best = false;
  std::string checkpoint;
  double checkpoint_seconds = FitOptions().checkpoint_seconds;
  int64_t keep_checkpoints = FitOptions().keep_checkpoints;
  bool resume = false;

  std::vector<std::string> train;
  std::vector<std::string> freeze;
  bool new_head = false;
  std::string pool;
  int64_t lora = 0;
  std::optional<double> lora_alpha;
};

}  // namespace pullback::cli
