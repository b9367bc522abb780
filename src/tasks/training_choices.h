#pragma once

#include <string>
#include <utility>
#include <vector>

#include "pullback/fine_tune.h"

// The optimizer, the schedule and the parameters that follow from the options of `fine_tune`.
namespace pullback::tasks {

optim::Optimizer make_optimizer(const FineTuneOptions& options, const optim::Schedule& rate);

/// The learning rate over `updates` in all, and its description.
std::pair<optim::Schedule, std::string> make_schedule(const FineTuneOptions& options, double peak,
                                                      int64_t updates);

/// The numbers in those of `weights` whose size is known.
int64_t parameter_count(const Tensors& weights);

/// The learning rate for the pretrained `body` below a new head, if it should have one of its own.
std::optional<double> body_rate(const FineTuneOptions& options, const Tensors& body);

inline constexpr int64_t kUsualBatchSize = 32;
int64_t batch_size_for(const FineTuneOptions& options, const Dataset& training);

/// The usual learning rate for a language model, if it is so large that trials would be costly.
std::optional<double> language_model_rate(const FineTuneOptions& options, const Graph& graph,
                                          const Dataset& training);

/// The steps that a run takes by default, however few the examples, unless it converges.
int64_t fewest_steps(const Graph& graph, const Dataset& training, bool keeps_best);

/// What `train` and `freeze` leave of the weights that the objectives read.
Tensors choose_parameters(const FineTuneOptions& options, const Graph& graph,
                          const std::vector<Objective>& objectives);

/// Those of `parameters` that `lr_scale` names, at their multiples of `rate`.
std::vector<ParameterGroup> make_groups(const FineTuneOptions& options, const Tensors& parameters,
                                        const optim::Schedule& rate);

}  // namespace pullback::tasks
