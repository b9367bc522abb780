#pragma once

#include <string>
#include <vector>

#include "data/output_guard.h"
#include "pullback/graph.h"

namespace pullback::tasks {

/// Protects what arguments such as "FILE" and "NAME=FILE" may name.
void protect_arguments(data::OutputGuard& guard, const std::vector<std::string>& arguments);

/// Protects a model's files, and the companions that may lie beside it.
void protect_model(data::OutputGuard& guard, const Graph& graph);

/// Whether `path` names the file or the folder that `graph` was loaded from.
bool is_source(const Graph& graph, const std::filesystem::path& path);

/// Claims the files that saving `graph` to `path` writes. If that is its source, the model's own
/// files may be replaced, although they are protected.
void claim_model(data::OutputGuard& guard, const Graph& graph, const std::filesystem::path& path);

/// A guard that protects a model and the arguments.
data::OutputGuard guard_of(const Graph& graph, const std::vector<std::string>& arguments);

}  // namespace pullback::tasks
