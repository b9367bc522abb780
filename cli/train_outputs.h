#pragma once

#include <string>

#include "pullback/graph.h"
#include "train_flags.h"

// Where `train` writes. Training is long, so all that can fail there fails first.
namespace pullback::cli {

/// Checks the model's, the report's and the checkpoints' places. Returns whether the tuned model
/// is to replace its source.
bool check_outputs(const TrainFlags& flags, const Graph& graph);

/// Saves a tuned model and prints the notes. If that fails, the model goes to a temporary folder,
/// which the error names.
void save_or_rescue(const Graph& tuned, const std::string& path);

}  // namespace pullback::cli
