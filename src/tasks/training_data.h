#pragma once

#include "pullback/fine_tune.h"
#include "tasks/objectives.h"

// The examples of a run of `fine_tune`, and the head that their labels ask for.
namespace pullback::tasks {

struct TrainingSplit {
  Dataset training;
  std::optional<Dataset> validation = {};
};

/// Reads the validation data as `graph` remembers its training data, or holds some of `all` out.
TrainingSplit split_for_training(const Dataset& all, const Graph& graph,
                                 const LabelledData& labelled, const FineTuneOptions& options);

/// About 1,000 of the examples, always the same, or all if there are not twice as many.
Dataset sample_of(const Dataset& data);

/// A copy of `graph` with a new head that fits the labels of `data`.
Graph with_head_for(const Dataset& data, const Graph& graph, const LabelledData& labelled,
                    const std::string& pool);

/// Refuses the options that only pairs of texts have a use for, or that leave those none to
/// compare.
void check_pair_options(const Dataset& data, const FineTuneOptions& options,
                        const Monitor& monitor);

}  // namespace pullback::tasks
