#pragma once

#include <string>

#include "pullback/predict.h"
#include "tensor/datum.h"

namespace pullback::tasks {

/// Adds an array, or a list's elements as "name/0" and so on.
void add_result(Results& results, const std::string& name, const Datum& datum);

/// Fails, before any work, unless `count` results fit a file of that name. It may be empty.
void check_result_name(const std::string& path, size_t count);

/// Whether the arrays all have the same number of rows.
bool is_tabular(const Results& results);

/// The results, which have been written to `path` unless that is empty.
Results delivered(Results results, const std::string& path);

/// Exports, and says what the file takes and gives.
Outcome write_onnx(const Graph& graph, const std::string& path, const ExportOptions& options,
                   const Monitor& monitor);

}  // namespace pullback::tasks
