#pragma once

#include <string>
#include <vector>

#include "data/output_guard.h"
#include "pullback/graph.h"

namespace pullback::tasks {

/// Protects what arguments such as "FILE" and "NAME=FILE" may name.
void protect_arguments(data::OutputGuard& guard, const std::vector<std::string>& arguments);

/// Protects a model's files, and the tokeniser that may lie beside it.
void protect_model(data::OutputGuard& guard, const Graph& graph);

/// A guard that protects both.
data::OutputGuard guard_of(const Graph& graph, const std::vector<std::string>& arguments);

}  // namespace pullback::tasks
