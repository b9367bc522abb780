#pragma once

#include <string>

#include "pullback/graph.h"

namespace pullback::cli {

/// Exports, and prints the notes and what the file takes and gives.
void write_onnx(const Graph& graph, const std::string& path, const ExportOptions& options,
                bool json);

}  // namespace pullback::cli
