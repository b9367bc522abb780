#pragma once

#include <string>

#include "pullback/graph.h"

namespace pullback::cli {

bool is_onnx_path(const std::string& path);

/// Exports, and prints the notes and what the file takes and gives.
void write_onnx(const Graph& graph, const std::string& path, ExportOptions options, bool json);

}  // namespace pullback::cli
