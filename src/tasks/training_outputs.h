#pragma once

#include "pullback/fine_tune.h"
#include "tasks/inputs.h"

// Where `fine_tune` writes. Training is long, so all that can fail there fails first.
namespace pullback::tasks {

/// Checks the model's, the report's and the checkpoints' places.
void check_outputs(const FineTuneOptions& options, const InputSources& sources, const Graph& graph);

/// Fails if `path` asks for a format that has no place for the graph's new head.
void require_place_for_head(const Graph& graph, const std::string& path);

/// Saves a tuned model. If that fails, the model goes to a temporary folder, which the error names.
void save_or_rescue(const Graph& tuned, const std::string& path, const Monitor& monitor);

/// Fails if `path` is the source, and the tuned model has no lower loss.
void require_better_than_source(const FineTuneResult& result, const std::filesystem::path& path);

}  // namespace pullback::tasks
